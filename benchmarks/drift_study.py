"""The drift paper's study on simulated approaches and on FOD-A: `drift_study.py FOLDER [simulated|recovery|real]`.

The simulated parts need FOLDER from `drift_approaches.py`. Each study's tables and plots go in FOLDER/results.
"""

import logging
import shutil
import sys
from pathlib import Path

import numpy as np
from common import DATA, print_table
from drift_approaches import RECOVERIES, RECOVERY_SITE

from framewatch.models.drift import Baseline, Extractor, Observer
from framewatch.models.drift.extractors import NETWORKS
from framewatch.models.drift.reading import read_images
from framewatch.models.fod import Detector
from framewatch.models.fod.detector import Findings
from framewatch.models.images import Decoded
from framewatch.models.runtime import Compute
from framewatch.training.datasets import LabelledImage, read_dataset
from framewatch.training.drift.analysis import Row, analyse
from framewatch.training.drift.degradations import write_degraded
from framewatch.training.drift.measuring import measure
from framewatch.training.drift.publishing import describe, publish
from framewatch.training.fod.evaluate import evaluate
from framewatch.training.simulator.airport import SITES
from framewatch.training.simulator.cockpit import CONDITIONS

COMPUTE, EXACT = Compute(threads=1), Compute(threads=1, precision="float32")


class Remembering(Detector):
    """Both extractors see the same pictures, and searching them is the slow part."""

    def __init__(self, model: Path | None, compute: Compute) -> None:
        super().__init__(model, compute)
        self._found: dict[int, Findings] = {}

    def search(self, picture: Decoded, **options: float) -> Findings:
        if (key := hash(picture.pixels.tobytes())) not in self._found:
            self._found[key] = super().search(picture, **options)
        return self._found[key]


Site = tuple[str, Detector, list[LabelledImage], dict[str, list[LabelledImage]]]


def study(folder: Path, sites: list[Site], compute: Compute) -> None:
    """With each extractor, and how the cheaper one's scores track Inception's."""
    drifted: dict[str, list[Row]] = {}
    for name in NETWORKS:
        extractor, rows = Extractor(compute, name=name), []
        for site, detector, training, sets in sites:
            features = read_images([image.path for image in training], Observer(extractor), site)
            rows += measure(site, Baseline({"training": features}), "training", Observer(extractor, detector), sets)
        shutil.rmtree(folder / name, ignore_errors=True)
        publish(folder / name, extractor.recipe, rows, analysis := analyse(rows))
        print(f"{name}:\n", *describe(analysis), sep="\n")
        drifted[name] = [row for row in rows if row.kind]
    tracking = []
    for score in ("rfid", "rkid", "shift"):
        ours, cheap = np.array([[getattr(row, score) for row in rows] for rows in drifted.values()])
        tracking.append([score, f"{np.corrcoef(ours, cheap)[0, 1]:.2f}", f"{np.median(cheap / ours):.2f}"])
    print_table(["Score", "Pearson, MobileNet with Inception", "Median ratio"], tracking)


def simulated(folder: Path) -> None:
    def site(name: str) -> Site:
        sets = {condition: read_dataset(folder / name / condition, "val") for condition in CONDITIONS}
        detector = Remembering(folder / f"{name}.onnx", EXACT)
        return name, detector, read_dataset(folder / name / "clear", "train"), sets

    study(folder / "results" / "simulated", [site(name) for name in SITES], EXACT)


def recovery(folder: Path) -> None:
    def row(model: str, trained_on: list[str]) -> list[str]:
        detector = Detector(folder / f"{model}.onnx", EXACT)
        sets = (read_dataset(folder / RECOVERY_SITE / condition, "val") for condition in CONDITIONS)
        return [", ".join(trained_on), *(f"{evaluate(detector, images).named.ap50_95:.3f}" for images in sets)]

    models = {RECOVERY_SITE: ["clear"]} | {f"{RECOVERY_SITE}-{name}": each for name, each in RECOVERIES.items()}
    print_table(["Trained on", *CONDITIONS], (row(*model) for model in models.items()))


def real(folder: Path) -> None:
    foda, degraded = DATA / "fod" / "foda_voc", folder / "degraded"
    sets = {"undegraded": read_dataset(foda, "val_same_videos")[::2]}
    if not degraded.exists():
        write_degraded(degraded, sets["undegraded"])
    sets |= {path.name: read_dataset(path, "val") for path in sorted(degraded.iterdir())}
    sets |= {"other videos": read_dataset(foda, "val")[::2], "dark hall": read_dataset(foda, "ood_dark")[::2]}
    site = "FOD-A", Remembering(None, COMPUTE), read_dataset(foda, "train")[::3], sets
    study(folder / "results" / "real", [site], COMPUTE)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("framewatch.training.drift").setLevel(logging.INFO)
    COMPUTE.limit_libraries()
    for part in (simulated, recovery, real):
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            part(Path(sys.argv[1]))
