"""Drift scores and features, beside torchmetrics."""

import json
import time
from pathlib import Path

import numpy as np
from common import DATA

from framewatch.models.drift import Baseline, Extractor, FeatureSet, Observer
from framewatch.models.drift.embedding import Embedding
from framewatch.models.drift.monitor import DriftMonitor, DriftState, Watch
from framewatch.training.datasets import read_dataset

from . import kafka
from .timing import FRAMEWATCH, FULL_HD, ONE_CORE, SMALL, Results, as_folder, footage, ms, opponent, race, run, timed

WEBCAMS = [DATA / "conditions" / name for name in ("webcam_day", "webcam_night")]


def rolling(window: int) -> dict[str, float]:
    """The cost does not depend on the values, so random features serve."""
    rng, state, scores = np.random.default_rng(0), DriftState(), 8
    baseline = Baseline(FeatureSet(rng.random((1000, 2048), np.float32), state.recipe))
    monitor = DriftMonitor(lambda *_: Watch(baseline, window))

    def feed(count: int) -> float:
        rows = rng.random((count, 2048), np.float32)
        arrivals = [Embedding(source="a", session="", seq=0, captured_at=0, features=row.tobytes()) for row in rows]
        started = time.perf_counter()
        scored = sum(bool(outcome.result) for outcome in monitor.process(arrivals, [state] * count))
        return 1000 * (time.perf_counter() - started) / scored

    first = {"First, with calibration": feed(window)}
    contestants = {
        "Later": lambda: feed(scores * window // 4),
        "torchmetrics": lambda: float(opponent("torchmetrics_scores", window)),
    }
    return first | race(contestants)


def two_folders(results: Results, first: Path, second: Path) -> dict[str, float]:
    def ours(precision: str) -> float:
        file = results.scratch / f"{precision}.baseline"
        run(*FRAMEWATCH, "drift", "baseline", first, "-o", file, precision=precision)
        return json.loads(run(*FRAMEWATCH, "drift", "compare", file, second, "--json"))["rfid"]

    rfids = {}
    contestants = {
        "Seconds: Framewatch": timed(lambda: rfids.update(int8=ours("auto")), 1000),
        "Seconds: torchmetrics": timed(lambda: opponent("torchmetrics_scores", first, second), 1000),
        "Seconds: Framewatch in float32": timed(lambda: rfids.update(float32=ours("float32")), 1000),
    }
    return race(contestants, rounds=1) | {f"RFID in {name}": value for name, value in rfids.items()}


def features(results: Results, size_wh: tuple[int, int]) -> dict[str, float]:
    images, contestants = footage(size_wh)[:40], {}
    for title, options in (("int8", {}), ("float32", {"int8": False}), ("MobileNet", {"name": "mobilenet"})):
        observer = Observer(Extractor(ONE_CORE, **options))
        gather = timed(lambda observer=observer: observer.gather(map(observer.prepare, images), False), len(images))
        contestants[f"Library, {title}"] = gather
    settings, file = kafka.backlog(results, footage(size_wh), 8, 120, 1), results.scratch / "int8.baseline"
    through = kafka.pace(settings, kafka.worker("drift", "--baseline", file), "embeddings", 8 * 120)
    return race(contestants) | {"Worker through Kafka, int8, with scores": 1000 / through.frames_a_second}


def measure(results: Results) -> None:
    windows = {f"Window of {size}": rolling(size) for size in (32, 512)}
    results.table("scores", "FID and KID against 1,000 images, ms", windows)
    ours, theirs = (windows["Window of 512"][name] for name in ("Later", "torchmetrics"))
    work = "Rolling FID and KID, window 512, baseline 1,000"
    results.target(work, ms(ours), f"torchmetrics `compute()`: {ms(theirs)}", theirs / ours, 100)

    pavement = [
        as_folder(results.scratch / split, (each.path.read_bytes() for each in images[:: max(1, len(images) // 300)]))
        for split in ("train", "ood_dark")
        for images in [read_dataset(DATA / "fod" / "foda_voc", split)]
    ]
    folders = {
        f"{sum(len([*each.iterdir()]) for each in pair)} {what}": two_folders(results, *pair)
        for what, pair in (("webcam pictures", WEBCAMS), ("FOD-A frames", pavement))
    }
    results.table("folders", "Two folders to FID and KID", folders)
    name, times = min(
        folders.items(), key=lambda each: each[1]["Seconds: torchmetrics"] / each[1]["Seconds: Framewatch"]
    )
    ours, theirs = times["Seconds: Framewatch"], times["Seconds: torchmetrics"]
    results.target(
        f"Two folders to FID and KID, {name}", f"{ours:.1f} s", f"torchmetrics: {theirs:.1f} s", theirs / ours, 4
    )
    apart = max(abs(each["RFID in int8"] / each["RFID in float32"] - 1) for each in folders.values())
    results.outcome("RFID in int8, worse of two pairs", "-", "float32", f"{apart:.1%} apart", "5%", apart <= 0.05)

    (results.scratch / "auto.baseline").rename(results.scratch / "int8.baseline")
    columns = {"640x320": features(results, SMALL), "1080p, upscaled": features(results, FULL_HD)}
    results.table("features", "Drift features, ms a sample", columns)
    results.costs["drift_ms"] = columns["1080p, upscaled"]["Worker through Kafka, int8, with scores"]
