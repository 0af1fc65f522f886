"""Start-up, and the work around the monitors, each on a small and a large input."""

import subprocess
import sys
import time
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import cv2
import numpy as np
from common import DATA

from framewatch.models.camera import Verdict
from framewatch.models.camera.report import Report
from framewatch.models.drift import Baseline, FeatureSet
from framewatch.models.drift.report import write_report
from framewatch.models.images import decode, encode_jpeg
from framewatch.models.incidents import Alert
from framewatch.models.sources import Source, list_images
from framewatch.streams.console.app import make_app
from framewatch.streams.console.history import History
from framewatch.streams.previews import Preview
from framewatch.streams.settings import Settings
from framewatch.training.camera.samples import AugmentedSampler, read_clip
from framewatch.training.datasets import read_dataset
from framewatch.training.fod.finder import FinderSampler
from framewatch.training.fod.masks import draw_masks, otsu
from framewatch.training.fod.synthesis import sria
from framewatch.training.fod.synthesis.closeups import closeup
from framewatch.training.fod.synthesis.cutouts import cut_out
from framewatch.training.fod.synthesis.photos import Augmentation
from framewatch.training.fod.synthesis.scenes import Material, SceneMaker

from . import kafka
from .timing import FRAMEWATCH, FULL_HD, SMALL, Results, command_line, each_of, footage, ms, race, timed

HEAVY = {"numpy", "cv2", "onnxruntime", "torch", "faust", "kafka", "pydantic", "scipy", "matplotlib"}


def start_up(results: Results) -> None:
    log = subprocess.run(
        [sys.executable, "-X", "importtime", *FRAMEWATCH[1:], "--help"], capture_output=True, text=True
    )
    heavy = HEAVY & {line.rpartition("|")[2].strip() for line in log.stderr.splitlines()}
    cost = race({"help": command_line(1, "--help")})["help"]
    results.outcome("`--help`", ms(cost), "-", f"heavy imports: {', '.join(heavy) or 'none'}", "none", not heavy)


def video(results: Results, size_wh: tuple[int, int]) -> dict[str, float]:
    path, images = results.scratch / f"clip-{size_wh[0]}.mp4", footage(size_wh)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 30, size_wh)
    for image in images:
        writer.write(decode(image).pixels)
    writer.release()
    settings = kafka.new_topics(results)
    where = {"broker": str(settings.broker), "topic_prefix": settings.topic_prefix}
    contestants = {
        "Decode alone": timed(lambda: [None for _ in Source(path)], len(images)),
        "`camera scan`": command_line(len(images), "camera", "scan", path, "--json"),
        "Decode and JPEG encoding alone": timed(
            lambda: [len(encode_jpeg(s.picture)) for s in Source(path)], len(images)
        ),
        "`send --camera`": command_line(len(images), "send", path, "--camera", "bus", **where),
        "`send --dataset`": command_line(len(images), "send", path, "--dataset", "drive", **where),
        "Reading it for `train camera`": timed(lambda: read_clip(path), len(images)),
    }
    return race(contestants, rounds=1)


def training(every: int, side: int, clip: Path) -> dict[str, float]:
    images, grounds = read_dataset(DATA / "fod" / "foda_voc")[::every], list_images(DATA / "fod" / "backgrounds")
    cutouts = cut_out(zip(images, draw_masks(images, otsu), strict=True))
    maker, pasted = (
        SceneMaker(Material(images, grounds, cutouts), Augmentation()),
        sria.synthesize(cutouts, grounds, side, 0, 65),
    )
    samplers = {"finder": FinderSampler(maker), "namer": lambda rng: closeup(rng, maker)}
    samplers["camera predictor"] = AugmentedSampler([read_clip(clip)], 3)
    rngs = [np.random.default_rng(seed) for seed in range(200)]
    contestants = {f"A training sample of the {name}": each_of(sampler, rngs) for name, sampler in samplers.items()}
    return race(
        contestants | {"An image of `fod synthesize`": each_of(lambda _: encode_jpeg(next(pasted).pixels), range(100))}
    )


def reports(scratch: Path, times: int) -> dict[str, float]:
    def scan_report() -> None:
        report = Report("bus")
        for seq in range(1000 * times):
            report.add(seq / 30, Verdict("bus", seq, seq % 97 == 0, None, seq % 50, 0.9, "watching"), [])
        report.write(scratch / "scan.html")

    rng = np.random.default_rng(0)
    first, second = (FeatureSet(rng.random((50 * times, 2048), np.float32)) for _ in "ab")
    comparison = (baseline := Baseline(first)).compare(second)
    drift_report = timed(lambda: write_report(scratch / "drift.html", baseline, second, comparison, ""))
    return race({"The report of `camera scan`": timed(scan_report), "The report of `drift compare`": drift_report})


def console(scratch: Path, times: int) -> dict[str, float]:
    history, numbers, now = History(scratch / f"console-{times}.sqlite"), count(), time.time()

    def add_incident(camera: int) -> None:
        common = {"incident": str(number := next(numbers)), "monitor": "camera", "source": f"bus-{camera}", "seq": 1}
        for state in ("opened", "resolved")[: 1 + bool(number % 100)]:
            moment = datetime.fromtimestamp(now + number, UTC)
            history.add_alert(Alert(id=f"{number}{state}", kind="black", state=state, time=moment, **common), now)

    with history.writing():
        storing = each_of(add_incident, [*range(100 * times)] * 10)()
        for camera in range(100 * times):
            history.add_preview(Preview(f"bus-{camera}", "watching", bytes(4000)), now)
    client = make_app(Settings(), history).test_client()

    def load(path: str) -> None:
        assert client.get(f"/api/{path}").status_code == 200

    pages = {"the cameras": "cameras", "the incidents": "incidents", "a search of incidents": "incidents?search=bus-77"}
    return {"Console: storing an incident": storing} | race(
        {f"Console: {name}": each_of(load, [path] * 5) for name, path in pages.items()}
    )


def measure(results: Results) -> None:
    start_up(results)
    videos = {"640x320": video(results, SMALL), "1080p, upscaled": video(results, FULL_HD)}
    results.table("video", "A video, ms a frame", videos)
    results.costs["send_ms"] = videos["1080p, upscaled"]["`send --camera`"]
    scratch = results.scratch
    columns = {
        "Small": training(20, 300, scratch / "clip-640.mp4") | reports(scratch, 1) | console(scratch, 1),
        "Large": training(1, 1280, scratch / "clip-1920.mp4") | reports(scratch, 100) | console(scratch, 100),
    }
    results.table("tools", "Milliseconds", columns)
