"""The debris detector beside YOLO, and the monitor on large cameras."""

from collections.abc import Sequence
from itertools import count, cycle, islice

import cv2
import numpy as np
from fod_sequence import FOD, NOISE, frames, unseen_ground

from framewatch.models.fod import DebrisMonitor, DebrisState, Detector
from framewatch.models.fod.changes import REFRESH_SAMPLES
from framewatch.models.images import decode, encode_jpeg, resize
from framewatch.models.monitor import Frame
from framewatch.models.runtime import Compute, Model
from framewatch.training.datasets import read_dataset
from framewatch.training.fod.evaluate import evaluate

from . import kafka
from .timing import FULL_HD, ONE_CORE, Results, Timed, as_folder, command_line, each_of, ms, opponent, race, timed

YOLOS = {"yolov5m": ("YOLOv5m", 20, 8), "yolo26n": ("YOLO26n", 2, 60)}
"""The name in print, the target, and the runs in a turn."""
ALL_TILES, STILL = "Library, every tile", "Monitor, still view"
SETTLING = 25


def against_yolo(results: Results, detector: Detector) -> None:
    val = read_dataset(FOD / "foda_voc", "val")
    images = [encode_jpeg(resize(decode(image.path.read_bytes()).pixels, (320, 320))) for image in val[::3]]
    opponent("export_yolo", *YOLOS, cwd=results.scratch)
    contestants = {"ours": each_of(lambda image: detector.search(detector.prepare(image)), images)}
    planes = decode(images[0]).pixels.transpose(2, 0, 1)[None].astype(np.float32, order="C") / 255
    for name, (_, _, runs) in YOLOS.items():
        model = Model(results.scratch / f"{name}.onnx", "fod", ONE_CORE, foreign=True)
        contestants[name] = each_of(model.run, [planes] * runs)
    times, work = race(contestants, rounds=9), "Debris at 320 px: decode, NMS and naming"
    for name, (title, least, _) in YOLOS.items():
        theirs = f"{title}, network only: {ms(times[name])}"
        results.target(work, ms(times["ours"]), theirs, times[name] / times["ours"], least)
        work = "The same"
    exact, losses = Detector(None, Compute("cpu", 1, "float32")), []
    for split in ("val_same_videos", "val", "ood_dark"):
        labelled = read_dataset(FOD / "foda_voc", split)
        losses.append(evaluate(exact, labelled).named.ap50 - evaluate(detector, labelled).named.ap50)
    worst = max(losses)
    results.outcome("mAP50 lost to int8, worst of three sets", "-", "float32", f"{worst:.3f}", "0.01", worst <= 0.01)


def watching(detector: Detector, images: Sequence[bytes], samples: int) -> Timed:
    """One camera, after its first samples."""
    monitor, state, feed = DebrisMonitor(detector), DebrisState(), zip(count(), cycle(images))

    def watch(samples: int) -> None:
        for seq, image in islice(feed, samples):
            monitor.process([Frame("runway", image, seq, seq / 2)], [state])

    watch(SETTLING)
    return timed(lambda: watch(samples), samples)


def column(results: Results, detector: Detector, still: list[bytes], busy: list[bytes], few: int) -> dict[str, float]:
    source_wh = decode(still[0]).source_wh
    folder = as_folder(results.scratch / f"debris-{source_wh[0]}", busy[:few])
    contestants = {
        "Full decode alone": each_of(decode, busy[:few]),
        ALL_TILES: each_of(lambda image: detector.search(detector.prepare(image)), busy[:few]),
        "`fod detect`": command_line(few, "fod", "detect", folder, "--json"),
        # Each tile is searched anew once in this many samples.
        STILL: watching(detector, still, REFRESH_SAMPLES),
    }
    times = {"Tiles": len(detector.tiles(source_wh))} | race(contestants)
    times["Monitor, changing view"] = watching(detector, busy, len(busy) - SETTLING)()
    samples = max(240, few * 8)
    settings = kafka.backlog(results, still, 1, samples, 2)
    through = kafka.pace(settings, kafka.worker("fod"), "detections", samples)
    return times | {"Worker through Kafka, still view": 1000 / through.frames_a_second}


def with_noise(pixels: np.ndarray, rng: np.random.Generator) -> list[bytes]:
    noise = rng.normal(0, NOISE, (len(pixels) + 120, *pixels.shape[1:])).round().astype(np.int8)
    return [encode_jpeg(cv2.add(pixels, noise[row:][: len(pixels)], dtype=cv2.CV_8U), 85) for row in range(0, 120, 2)]


def measure(results: Results) -> None:
    detector, rng = Detector(None, ONE_CORE), np.random.default_rng(2)
    against_yolo(results, detector)
    ground = unseen_ground(rng)
    jumping = [image.path.read_bytes() for image in read_dataset(FOD / "foda_voc", "val")[:300]]
    shadowed = [frame.picture for frame in islice(frames(rng, ground, [], 3600), 2 * SETTLING)]
    halved = [encode_jpeg(resize(decode(image).pixels, FULL_HD), 85) for image in shadowed]
    columns = {
        "300x300": column(results, detector, with_noise(decode(jumping[0]).pixels, rng), jumping, 300),
        "1080p": column(results, detector, with_noise(resize(ground, FULL_HD), rng), halved, 20),
        "4K": column(results, detector, with_noise(ground, rng), shadowed, 8),
    }
    results.table("debris", "Debris, ms a sample", columns)
    still, every = columns["4K"][STILL], columns["4K"][ALL_TILES]
    results.target("Debris on a still 4K camera", ms(still), f"all tiles anew: {ms(every)}", every / still, 10)
    results.costs |= {
        "still_debris_ms": columns["1080p"]["Worker through Kafka, still view"],
        "moving_debris_ms": columns["1080p"][ALL_TILES],
        "tiles": columns["1080p"]["Tiles"],
    }
