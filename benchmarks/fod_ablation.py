"""The paper's five training regimes and ours, on one budget: `fod_ablation.py FOLDER [STEPS]`.

Everything is made by the `framewatch` commands. FOLDER keeps the masks, images and models, so a run can be continued.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from common import print_table
from fod_accuracy import FOD, validation_sets

from framewatch.models.fod import Detector
from framewatch.models.runtime import Compute
from framewatch.training.fod.evaluate import evaluate, false_alarms

ADDED = ["--mixup", 0.2, "--rotation", 45, "--shear", 45, "--perspective", 0.001]
EVERY = 3
"""Of the FOD-A sets, every third frame is scored: neighbours are nearly the same."""


def make(output: Path, *arguments: object) -> Path:
    if not output.exists():
        command = [sys.executable, "-m", "framewatch.cli", *map(str, arguments), "-o", str(output)]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return output


def rows(folder: Path, steps: int) -> Iterator[list[object]]:
    source, backgrounds = FOD / "foda_voc", ["--backgrounds", FOD / "backgrounds"]
    truth = ["--truth", FOD / "ood_tools_yolo" / "masks", "--truth-dataset", FOD / "ood_tools_yolo"]
    masks = ["--masks", make(folder / "masks", "fod", "masks", source, *truth)]
    synthetic = make(folder / "synthetic", "fod", "synthesize", source, *masks, *backgrounds)
    regimes = {
        "Source": [source, "--no-randomise"],
        "Source, added augmentation": [source, "--no-randomise", *ADDED],
        "Synthetic only": [synthetic, "--no-randomise"],
        "Source and synthetic, added augmentation": [source, synthetic, "--no-randomise", *ADDED],
        "Source and synthetic (SRIA)": [source, synthetic, "--no-randomise"],
        "Randomised while training (the default)": [source, *masks, *backgrounds],
    }
    sets = validation_sets()
    for number, (name, arguments) in enumerate(regimes.items()):
        model = make(folder / f"{number}.onnx", "train", "fod", *arguments, "--steps", steps, "--resume")
        detector = Detector(model, Compute(precision="float32"))
        results = [evaluate(detector, images[:: EVERY if len(images) > 100 else 1]) for images in sets.values()]
        scores = [f"{result.named.ap50:.2f} / {result.any_class.ap50:.2f}" for result in results]
        yield [name, *scores, f"{false_alarms(detector, FOD / 'empty_val').flagged:.0%}"]


if __name__ == "__main__":
    columns = ["Regime", "`val_same_videos`", "`val`", "`ood_dark`", "Tools", "Screws", "`empty_val` flagged"]
    print_table(columns, rows(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 500))
