"""The camera monitor beside the paper's model and rule and beside ffmpeg, on the validation clips.

Needs ffmpeg on the PATH. Exits with 1 if the monitor misses a target.
"""

import argparse
import math
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator

from common import DATA, print_table

from framewatch.models.camera import Predictor
from framewatch.models.runtime import Compute
from framewatch.training.camera.evaluation import HEADLINE, Evaluation, Tally, evaluate
from framewatch.training.camera.feeds import NORMAL, Sent, read_footage
from framewatch.training.camera.watchers import Seen, Watcher, monitor_watcher, paper_watcher

F1_TARGETS = {5: 0.97, 150: 0.99}
NORMAL_TARGET, LASTING_TARGET = 0.999, 0.9
ONE_CORE = Compute("cpu", 1)


def ffmpeg_watcher(freeze_options: str) -> Watcher:
    """Whole intervals count as flagged, although ffmpeg reports them only after their minimum length."""

    def watch(feed: Iterable[Sent]) -> Iterator[Seen]:
        sent = list(feed)
        fps = (len(sent) - 1) / (sent[-1].seconds - sent[0].seconds)
        filters = f"blackdetect=d=0,freezedetect{freeze_options}"
        command = f"ffmpeg -nostats -threads 1 -f mjpeg -framerate {fps} -i - -vf {filters} -f null -"
        log = subprocess.run(
            command.split(), input=b"".join(frame.image for frame in sent), capture_output=True, check=True
        )
        spans = []
        for name in ("black", "freeze"):
            starts, ends = (re.findall(rf"{name}_{edge}: ?([\d.]+)", log.stderr.decode()) for edge in ("start", "end"))
            spans += zip(map(float, starts), [*map(float, ends), math.inf], strict=False)
        for index, frame in enumerate(sent):
            yield Seen(frame.truth, frame.seconds, any(start < (index + 0.5) / fps < end for start, end in spans))

    return watch


WATCHERS = {
    "framewatch": lambda: monitor_watcher(Predictor("default", ONE_CORE)),
    "no-predictor": lambda: monitor_watcher(Predictor("previous-frame", ONE_CORE)),
    "paper-rule": lambda: paper_watcher(Predictor("default", ONE_CORE)),
    "paper-rule-no-predictor": lambda: paper_watcher(Predictor("previous-frame", ONE_CORE)),
    "paper": lambda: paper_watcher(Predictor("paper", ONE_CORE)),
    "ffmpeg": lambda: ffmpeg_watcher(""),
    "ffmpeg-tuned": lambda: ffmpeg_watcher("=n=0.01:d=0.5"),
}


def pooled(tallies: Iterable[Tally]) -> Tally:
    counted = list(tallies)
    return Tally(sum(tally.hits for tally in counted), sum(tally.total for tally in counted))


def normal_passed(result: Evaluation) -> Tally:
    return pooled(table.classes[NORMAL] for table in result.injections)


def meets_targets(result: Evaluation) -> bool:
    return (
        all((table.f1_macro or 0) >= F1_TARGETS[table.how_past] for table in result.injections)
        and normal_passed(result).share >= NORMAL_TARGET
        and not any(clip.incidents for clip in result.untouched)
        and all(min(run.flagged.share, run.prompt.share) >= LASTING_TARGET for run in result.lasting.values())
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "watchers", nargs="*", default=[name for name in WATCHERS if name != "paper"], help=", ".join(WATCHERS)
    )
    parser.add_argument("--fps", type=float, action="append", help="0 is the clips' own rate; default: 0, 6 and 2")
    parser.add_argument("--how-past", type=int, action="append", choices=HEADLINE)
    parser.add_argument("--injections", type=int, default=100)
    parser.add_argument("--lasting", type=int, default=5)
    options, missed = parser.parse_args(), []
    ONE_CORE.limit_libraries()

    def rows() -> Iterator[list[object]]:
        for fps in options.fps or (0, 6, 2):
            clips = read_footage([DATA / "video" / "val"], fps or None)
            for name in options.watchers:
                result = evaluate(
                    WATCHERS[name](), clips, options.how_past or HEADLINE, options.injections, options.lasting
                )
                if name == "framewatch" and not meets_targets(result):
                    missed.append(fps)
                f1 = {table.how_past: f"{table.f1_macro:.4f}" for table in result.injections if table.f1_macro}
                prompt, harmless = (
                    pooled(run.prompt for run in result.lasting.values()),
                    pooled(result.harmless.values()),
                )
                yield [
                    f"{fps:g}" if fps else "own",
                    name,
                    *(f1.get(how_past, "-") for how_past in (150, 5)),
                    f"{normal_passed(result).share:.3%}",
                    sum(clip.incidents for clip in result.untouched),
                    " / ".join(f"{100 * run.flagged.share:.0f}" for run in result.lasting.values()),
                    *(f"{tally.hits}/{tally.total}" for tally in (prompt, harmless)),
                    " / ".join(f"{clip.mean_mse:.1f}" for clip in result.untouched if clip.mean_mse) or "-",
                ]

    columns = ["fps", "Method", "F1, 150 back", "F1, 5 back", "Normal passed", "Untouched incidents"]
    print_table(
        [*columns, "% flagged: freeze / loop / blur / cover / dazzle", "Open in 1 s", "Harmless passed", "MSE by clip"],
        rows(),
    )
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
