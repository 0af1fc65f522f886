"""What fleets of three sizes need, worked out from the measured costs."""

import math
from collections.abc import Mapping

from .timing import digits

FLEETS = (10, 1000, 100_000)
FPS, DEBRIS_SAMPLES, DRIFT_SAMPLES, PAVEMENT_SHARE = 5, 2, 1, 0.1
LOAD = 0.7
"""Of each core, so that a backlog can be cleared."""
FEWEST_PARTITIONS, PARTITIONS_A_WORKER = 16, 4
GPU_TILES, GPU_EMBEDDINGS = 5000, 2500
"""A second. Assumed, not measured."""


def needs(cameras: int, costs: Mapping[str, float]) -> dict[str, float]:
    def cores(per_second: float, cost: str) -> float:
        return per_second * costs[cost] / 1000 / LOAD

    frames, samples, embeddings = cameras * FPS, cameras * PAVEMENT_SHARE * DEBRIS_SAMPLES, cameras * DRIFT_SAMPLES
    megabytes, watching = frames * costs["frame_bytes"] / 1e6, cores(frames, "camera_ms")
    workers = max(watching, cores(samples, "still_debris_ms"), cores(embeddings, "drift_ms"))
    return {
        "Frames a second": frames,
        "Cores: camera workers": watching,
        "Cores: debris workers, still views": cores(samples, "still_debris_ms"),
        "Cores: debris workers, moving views": cores(samples, "moving_debris_ms"),
        "Cores: drift workers": cores(embeddings, "drift_ms"),
        "Cores: reading video, for cameras that send no JPEG": cores(frames, "send_ms"),
        "Partitions": max(FEWEST_PARTITIONS, math.ceil(workers), PARTITIONS_A_WORKER * math.ceil(watching)),
        "MB a second into the brokers": megabytes,
        "MB a second out of them, to three monitors": 3 * megabytes,
        "GPUs in place of the networks of moving debris views (assumed speed)": samples
        * costs["tiles"]
        / GPU_TILES
        / LOAD,
        "GPUs in place of drift's network (assumed speed)": embeddings / GPU_EMBEDDINGS / LOAD,
    }


def table(costs: Mapping[str, float]) -> list[list[str]]:
    columns = [needs(cameras, costs) for cameras in FLEETS]
    rows = ([name, *(digits(float(f"{each[name]:.2g}")) for each in columns)] for name in columns[0])
    return [["Extrapolated", *(f"{cameras:,} cameras" for cameras in FLEETS)], *rows]
