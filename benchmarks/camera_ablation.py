"""What the predictor adds where a frame is neither blank nor a copy, so only its error can tell."""

from collections.abc import Iterator

import numpy as np
from common import DATA, print_table

from framewatch.models.camera import Predictor
from framewatch.models.images import resize
from framewatch.models.runtime import Compute
from framewatch.training.camera.evaluation import Tally
from framewatch.training.camera.feeds import Footage, Sent, read_footage, transmit
from framewatch.training.camera.watchers import monitor_watcher

FRAMES, SPACING = 900, 20
ATTACKS = ("another camera's frame", "view shifted by a quarter")


def feed(clip: Footage, other: Footage, attack: str) -> Iterator[Sent]:
    rng = np.random.default_rng(0)
    for place, pixels in enumerate(clip.frames[:FRAMES]):
        attacked = place >= 30 and place % SPACING == 10
        if attacked and attack == ATTACKS[0]:
            pixels = resize(other.frames[rng.integers(len(other))], pixels.shape[1::-1])
        elif attacked:
            pixels = np.roll(pixels, np.array(pixels.shape[:2]) // 4, (0, 1))
        yield transmit(pixels, clip.seconds[place], attack if attacked else None, rng)


def rows() -> Iterator[list[str]]:
    compute = Compute("cpu", 1)
    compute.limit_libraries()
    watchers = [monitor_watcher(Predictor(name, compute)) for name in ("default", "previous-frame")]
    for fps in (None, 6, 2):
        clips = read_footage([DATA / "video" / "val"], fps)
        for attack in ATTACKS:
            tallies = [Tally() for _ in watchers]
            for clip, other in zip(clips, np.roll(np.arange(len(clips)), 2), strict=True):
                sent = list(feed(clip, clips[other], attack))
                for watch, tally in zip(watchers, tallies, strict=True):
                    for frame in watch(sent):
                        if frame.truth:
                            tally.add(frame.flagged)
            yield [str(fps or "own"), attack, *(f"{tally.hits}/{tally.total}" for tally in tallies)]


if __name__ == "__main__":
    print_table(["fps", "Single frames of", "Caught with the predictor", "With the previous frame"], rows())
