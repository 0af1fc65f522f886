"""Renders the simulated approaches and trains a detector for each site: `drift_approaches.py FOLDER`.

`drift_study.py` reads the folder. What is in it already is kept.
"""

import logging
import sys
from pathlib import Path

from framewatch.models.runtime import Compute
from framewatch.training.approach.funnel import Funnel
from framewatch.training.approach.rendering import write_approaches
from framewatch.training.fod.material import Sources
from framewatch.training.fod.synthesis.photos import Augmentation
from framewatch.training.fod.train import train_fod
from framewatch.training.loop import Run
from framewatch.training.simulator.airport import SITES
from framewatch.training.simulator.cockpit import CONDITIONS

SIZES = {"train": 500, "val": 256}
STEPS = 500
RECOVERY_SITE = "forest"
RECOVERIES = {"three": ["clear", "cloudy", "night"], "all": list(CONDITIONS)}


def train(output: Path, datasets: list[Path]) -> None:
    if not output.exists():
        run = Run(output, STEPS, batch_size=16, compute=Compute(threads=1))
        train_fod(Sources(datasets), Augmentation(randomise=False), run, min_score=0.4)


def main(folder: Path) -> None:
    for site in SITES:
        missing = [name for name in CONDITIONS if not (folder / site / name).exists()]
        write_approaches(folder, Funnel.glide_path(), [site], missing, SIZES)
        train(folder / f"{site}.onnx", [folder / site / "clear"])
    for name, conditions in RECOVERIES.items():
        train(folder / f"{RECOVERY_SITE}-{name}.onnx", [folder / RECOVERY_SITE / each for each in conditions])


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("framewatch").setLevel(logging.INFO)
    main(Path(sys.argv[1]))
