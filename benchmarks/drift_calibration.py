"""False alarms of the drift monitor on real pictures and video: `drift_calibration.py [inception|mobilenet]`."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import cv2
import numpy as np
from common import DATA, print_table

from framewatch.models.drift import Baseline, Extractor, FeatureSet, Observer
from framewatch.models.drift.embedding import Embedding
from framewatch.models.drift.monitor import DriftMonitor, DriftState, Watch
from framewatch.models.drift.observations import Observation
from framewatch.models.drift.reading import observe_shots, read_images
from framewatch.models.runtime import Compute
from framewatch.models.sources import Source, list_images
from framewatch.training.datasets import read_dataset

SPLITS, WINDOWS = 20, 50
FRAMES, BASELINE_FRAMES, DARK_FRAMES = 384, 256, 48
CLIPS = ["udacity_highway_day", "postech_road_overcast", "motorway_sunny", "drone_down_checker"]
CLIPS += ["intel_room_fixed", "opencv_vtest_fixed", "station_platform_fixed"]


def independent(name: str, pool: np.ndarray, sizes: list[int]) -> Iterator[list[object]]:
    """Each split makes half the pool a baseline, and draws windows from the other half."""
    rng, results = np.random.default_rng(0), {size: [] for size in sizes}
    for _ in range(SPLITS):
        seen, unseen = np.array_split(rng.permutation(pool), 2)
        baseline = Baseline(FeatureSet(seen))
        for size in sizes:
            results[size] += [baseline.compare(FeatureSet(rng.permutation(unseen)[:size])) for _ in range(WINDOWS)]
    for size, scores in results.items():
        rfids, alarms = [each.rfid for each in scores], sum(each.drifted for each in scores)
        yield [name, size, f"{alarms} of {len(scores)}", f"{np.mean(rfids):.2f} ± {np.std(rfids):.2f}"]


def watch(baseline: Baseline | None, *stretches: FeatureSet) -> str:
    """Drifted windows and incidents, as a worker would report them."""
    monitor, state, outcomes = DriftMonitor(lambda *_: Watch(baseline)), DriftState(), []
    for each in stretches:
        for features, traits in zip(each.features, each.traits, strict=True):
            place = {"source": "camera", "session": "", "seq": state.samples, "captured_at": state.samples}
            packed = Observation(features, traits, b"").pack()
            embedding = Embedding(**place, features=packed, recipe=each.recipe, dimensions=len(features))
            outcomes += monitor.process([embedding], [state])
    verdicts = [each.result.drifted for each in outcomes if each.result and each.result.drifted is not None]
    opened = sum(alert.state == "opened" for each in outcomes for alert in each.alerts)
    return f"{sum(verdicts)} of {len(verdicts)}, {opened}"


def contiguous(name: str, observer: Observer) -> list[str]:
    (path,) = (DATA / "video").glob(f"*/{name}.mp4")
    shots = list(islice(Source(path, FRAMES / Source(path).duration()), FRAMES))
    clip = observe_shots(shots, observer, name, contiguous=True)
    dimmed = (replace(shot, picture=cv2.convertScaleAbs(shot.picture, alpha=0.15)) for shot in shots[-DARK_FRAMES:])
    dark = observe_shots(dimmed, observer, name, contiguous=True)
    first, rest = (
        replace(clip, features=clip.features[part], traits=clip.traits[part], thumbnails=())
        for part in (slice(BASELINE_FRAMES), slice(BASELINE_FRAMES, None))
    )
    baselines = (Baseline(first), Baseline(replace(first, contiguous=False)))
    unchanged = [*(watch(each, rest) for each in baselines), watch(None, clip)]
    return [name, *unchanged, watch(baselines[0], dark), watch(None, clip, dark, rest, dark)]


def main(name: str = "inception") -> None:
    compute = Compute(threads=1)
    compute.limit_libraries()
    observer = Observer(Extractor(compute, name=name))
    columns = ["Unchanged: video baseline", "folder baseline", "learned", "Darkened: video baseline", "learned, twice"]
    print_table(["Clip", *columns], (contiguous(clip, observer) for clip in CLIPS))
    pools = {
        "FOD-A": ([image.path for image in read_dataset(DATA / "fod" / "foda_voc", "train")[::3]], [16, 32, 128]),
        "Webcams by day": (list_images(DATA / "conditions" / "webcam_day"), [16, 32]),
    }
    rows = (
        row
        for pool, (files, sizes) in pools.items()
        for row in independent(pool, read_images(files, observer, pool).features, sizes)
    )
    print_table(["Pictures", "Window", "False alarms", "RFID"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
