"""The debris monitor on a fixed 4K camera: `fod_sequence.py [MINUTES] [SEED] [MODEL]`.

The ground is `empty_val` at its own resolution, and the objects come from `val` and the tools set, so training saw
neither. An hour's light always passes, however short the run: clouds, a sinking sun and a hard shadow.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from common import DATA, print_table

from framewatch.models.fod import DebrisMonitor, DebrisState, Detector
from framewatch.models.images import encode_jpeg
from framewatch.models.incidents import Alert
from framewatch.models.monitor import Frame
from framewatch.models.sources import list_images
from framewatch.training.datasets import load, read_dataset
from framewatch.training.fod.masks import draw_masks, otsu, read_masks
from framewatch.training.fod.synthesis.cutouts import Cutout, cut_out
from framewatch.training.simulator import sprites

FOD = DATA / "fod"
WIDTH, HEIGHT, BLEND = 3840, 2160, 60
FPS, OBJECT_PIXELS, OBJECTS, LYING_SECONDS, DEADLINE_SECONDS = 2, 16, 120, 40, 10
NOISE = 2


@dataclass
class Drop:
    cutout: Cutout
    corner: np.ndarray
    start: float

    def shows_on(self, ground: np.ndarray) -> bool:
        """Thin grey things vanish at this size: it must move 12 pixels by 15 grey levels or more."""
        x, y = self.corner
        bare = ground[y : y + 20, x : x + 20]
        littered = bare.copy()
        self.cutout.paste(littered, np.zeros(2, int))
        return np.count_nonzero(cv2.absdiff(bare, littered).max(2) >= 15) >= 12

    def is_reported_by(self, alert: Alert) -> bool:
        box = alert.evidence["detections"][0].xyxy
        near = np.abs((box[:2] + box[2:]) / 2 - self.corner - self.cutout.size_wh / 2).max() < OBJECT_PIXELS
        return bool(near) and 0 <= alert.time.timestamp() - self.start <= LYING_SECONDS


def unseen_ground(rng: np.random.Generator) -> np.ndarray:
    """Photographs side by side, faded into each other."""
    total, weights = (
        np.zeros((HEIGHT + 840, WIDTH + 2048, 3), np.float32),
        np.zeros((HEIGHT + 840, WIDTH + 2048, 1), np.float32),
    )
    files = iter(rng.permutation(list_images(FOD / "empty_val")))
    for top in range(0, HEIGHT - BLEND, 420 - BLEND):
        for left in range(0, WIDTH - BLEND, 1024 - BLEND):
            pixels = load(next(files)).pixels
            ramps = (np.minimum(np.arange(size), np.arange(size)[::-1]).clip(0.01, BLEND) for size in pixels.shape[:2])
            weight, window = np.outer(*ramps)[..., None], np.s_[top : top + len(pixels), left : left + pixels.shape[1]]
            total[window] += pixels * weight
            weights[window] += weight
    return (total[:HEIGHT, :WIDTH] / weights[:HEIGHT, :WIDTH]).round().astype(np.uint8)


def plan_drops(rng: np.random.Generator, seconds: float) -> list[Drop]:
    """Objects of every class alike, with no regard to how well they show where they land."""
    val, tools = read_dataset(FOD / "foda_voc", "val"), read_dataset(FOD / "ood_tools_yolo", "val")
    groups = [
        *cut_out(zip(val, draw_masks(val, otsu), strict=True), keep=0.3).values(),
        *cut_out(read_masks(FOD / "ood_tools_yolo" / "masks", tools)).values(),
    ]
    drops = []
    for number, start in enumerate(np.linspace(15, seconds - LYING_SECONDS - 10, OBJECTS).round()):
        group = groups[number % len(groups)]
        cutout = group[rng.integers(len(group))].turned(1, rng.uniform(0, 360))
        small = cutout.turned((OBJECT_PIXELS - 0.5) / cutout.size_wh.max(), 0)
        drops.append(Drop(small, rng.integers(0, (WIDTH - 20, HEIGHT - 20)), start))
    return drops


def frames(rng: np.random.Generator, ground: np.ndarray, drops: list[Drop], seconds: float) -> Iterator[Frame]:
    vehicle = Cutout(sprites.traffic(np.random.default_rng(7003))).turned(3, 0)
    noise = rng.normal(0, NOISE, (HEIGHT + 64, WIDTH, 3)).round().astype(np.int8)
    for seq in range(round(seconds * FPS)):
        now, pixels = seq / FPS, ground.copy()
        hour = now / seconds
        for drop in drops:
            if 0 <= now - drop.start < LYING_SECONDS:
                drop.cutout.paste(pixels, drop.corner)
        if now % 120 > 108:
            vehicle.paste(pixels, np.array([round((now % 120 - 108) * 400) - 900, int(now // 120 * 517 % 1700)]))
        sun = (1.25 - 0.55 * hour) * (1 - 0.3 * np.clip(3 * np.sin(45 * hour), 0, 1)) * np.array([1 - 0.2 * hour, 1, 1])
        lit, shaded = (
            (np.arange(256)[:, None] * gain).clip(0, 255).astype(np.uint8)[None] for gain in (sun, 0.5 * sun)
        )
        for top in range(0, HEIGHT, 4):
            edge, rows = round(hour * 2600 + top / 4), pixels[top : top + 4]
            rows[:, edge : edge + 600] = cv2.LUT(rows[:, edge : edge + 600], shaded)
            for part in (rows[:, :edge], rows[:, edge + 600 :]):
                if part.size:
                    cv2.LUT(part, lit, part)
        pixels = cv2.add(pixels, noise[rng.integers(64) :][:HEIGHT], dtype=cv2.CV_8U)
        yield Frame("runway", encode_jpeg(pixels, 85), seq, now)


def main(minutes: float, seed: int, model: Path | None) -> None:
    rng, monitor, state = np.random.default_rng(seed), DebrisMonitor(Detector(model)), DebrisState()
    drops, ground = plan_drops(rng, 60 * minutes), unseen_ground(rng)
    alerts = [
        alert
        for frame in frames(rng, ground, drops, 60 * minutes)
        for alert in monitor.process([frame], [state])[0].alerts
    ]
    opened = [alert for alert in alerts if alert.state == "opened"]
    ends = {alert.incident: alert.time.timestamp() for alert in alerts if alert.state == "resolved"}
    reported = [(drop, own) for drop in drops if (own := [alert for alert in opened if drop.is_reported_by(alert)])]
    delays = [own[0].time.timestamp() - drop.start for drop, own in reported]
    after_removal = [ends.get(own[0].incident, np.inf) - drop.start - LYING_SECONDS for drop, own in reported]
    false = [alert for alert in opened if not any(drop.is_reported_by(alert) for drop in drops)]
    in_time = [drop for (drop, _), delay in zip(reported, delays, strict=True) if delay <= DEADLINE_SECONDS]
    showing = [sum(drop.shows_on(ground) for drop in group) for group in (in_time, drops)]
    cleared = sum(0 <= delay <= DEADLINE_SECONDS for delay in after_removal)
    results = {
        "Minutes": f"{minutes:g}",
        f"Objects reported within {DEADLINE_SECONDS} s": f"{len(in_time)} of {OBJECTS}",
        "The same, of those that show against their ground": f"{showing[0]} of {showing[1]}",
        "Median delay": f"{np.median(delays):.1f} s",
        "Objects with more than one incident": sum(len(own) > 1 for _, own in reported),
        "Resolved while still there": sum(delay < 0 for delay in after_removal),
        f"Resolved within {DEADLINE_SECONDS} s of removal": f"{cleared} of {len(reported)}",
        "False incidents": len(false),
    }
    print_table(["4K sequence", "Result"], results.items())
    for alert in false:
        print(f"false at {alert.time.timestamp():.0f} s: {alert.summary}", file=sys.stderr)


if __name__ == "__main__":
    given = [*sys.argv[1:], *["60", "0", ""][len(sys.argv) - 1 :]]
    main(float(given[0]), int(given[1]), Path(given[2]) if given[2] else None)
