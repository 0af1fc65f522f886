import csv
import json

import msgspec
import numpy as np
import pytest
import torch
from support import embeddings, features, framewatch, json_lines
from torchvision.models.detection import fasterrcnn_resnet50_fpn

from framewatch.models.drift import Baseline, FeatureSet
from framewatch.models.drift.accuracy import Signals
from framewatch.models.drift.monitor import DriftMonitor, DriftState, Watch
from framewatch.models.fod import Detector
from framewatch.models.images import encode_jpeg
from framewatch.training.datasets import Label, load, read_dataset, write_dataset
from framewatch.training.drift import rcnn
from framewatch.training.drift.analysis import Row, analyse, correlate, fit_accuracy
from framewatch.training.drift.measuring import kind_of, name_sets
from framewatch.training.loop import Run
from framewatch.training.simulator.pavement import drop_screwdriver, pavement

# Lindén et al., "Evaluating the Robustness of ML Models to Out-of-Distribution Data", Table 1.
TABLE_1 = """
Arlanda - 68.8 59.2 86.0 90.2 1.0 1.0
Arlanda night 9.6 4.1 10.2 55.8 14.6 539.1
Arlanda clouds 58.2 49.2 75.1 92.1 2.9 39.5
Arlanda both 8.8 4.0 12.8 57.6 15.7 635.0
Arlanda dusk 34.2 26.7 42.5 82.3 6.6 158.7
Doha - 83.2 75.5 89.4 90.4 1.0 1.0
Doha night 36.6 29.0 41.2 45.8 21.7 333.0
Doha clouds 75.1 60.4 84.8 85.8 6.7 92.3
Doha both 36.6 29.3 38.3 51.3 25.5 448.5
Orly07 - 79.5 70.4 93.0 94.9 1.0 1.0
Orly07 night 29.4 28.4 31.8 34.3 19.9 775.5
Orly07 clouds 64.5 54.3 75.1 92.8 3.3 56.0
Orly07 both 28.0 26.7 29.2 39.4 21.6 913.8
Orly25 - 77.5 69.2 90.6 89.8 1.0 1.0
Orly25 night 34.5 32.2 48.2 31.6 20.6 841.6
Orly25 clouds 74.6 67.9 84.6 88.3 2.6 60.3
Orly25 both 33.7 29.8 50.6 29.6 21.7 971.8
"""


def test_the_papers_table_gives_the_papers_correlations():
    columns = ("ap", "ap_small", "ap_medium", "ap_large", "rfid", "rkid")
    rows = [
        Row(site=site, name=kind, kind=kind.strip("-") or None, **dict(zip(columns, map(float, numbers), strict=True)))
        for site, kind, *numbers in map(str.split, TABLE_1.strip().splitlines())
    ]
    found = {(each.measure, each.score): round(each.pearson, 2) for each in correlate(rows)}
    assert [found[measure, score] for measure in ("ap", "ap_large") for score in ("rfid", "rkid")] == [
        0.81,
        0.77,
        0.93,
        0.94,
    ]


def invented(seed, kinds=8, noise=0.05):
    """A detector that loses half its shift, plus an error that each kind has as its own."""
    rng, unused = np.random.default_rng(seed), dict.fromkeys(("ap_small", "ap_medium", "ap_large"))
    sets = [(None, 0, 0)]
    for kind, error in enumerate(rng.normal(0, noise, kinds)):
        sets += [(f"kind{kind}", shift, 0.5 * shift + error) for shift in rng.uniform(0.3, 1.2, 3)]
    return [
        Row(
            site="s",
            name="",
            kind=kind,
            ap=0.8 * (1 - lost),
            rfid=shift,
            rkid=shift,
            shift=shift,
            confidence=0.6 * (1 - lost),
            **unused,
        )
        for kind, shift, lost in sets
    ]


def test_intervals_cover_nine_in_ten_sets_of_an_unseen_kind():
    assert np.mean([analyse(invented(seed)).validations[0].coverage for seed in range(40)]) == pytest.approx(
        0.9, abs=0.04
    )


def test_a_kind_does_not_help_to_predict_itself():
    rows = invented(0, noise=0)
    for row in rows[1:4]:
        row.ap -= 0.2
    by_shift = analyse(rows).validations[0]
    assert [drop.value for drop in by_shift.predicted[:3]] == pytest.approx(
        np.subtract(by_shift.true[:3], 0.2), abs=1e-3
    )


def test_a_fit_says_when_it_extrapolates_and_trusts_only_its_own_detectors_confidence():
    fit = fit_accuracy(invented(0, noise=0), "default", "ours")
    near, far, unsure = (fit.predict(signals, None) for signals in (Signals(0.6), Signals(3), Signals(0.6, 0.1)))
    assert (near.value, near.extrapolating, far.value, far.extrapolating) == (0.24, False, 0.8, True)
    assert unsure.low < near.low <= near.high < unsure.high
    signals = Signals(0.6, 0, 0.42)
    assert [fit.predict(signals, name).uses_confidence for name in ("ours", "another")] == [True, False]


def test_results_and_alerts_carry_the_drop_from_the_look_that_was_trained_on(tmp_path):
    looks = {"day": FeatureSet(features(300)), "night": FeatureSet(features(300, shift=0.3, seed=1))}
    Baseline(looks, fit=fit_accuracy(invented(0), "day", None)).save(tmp_path / "base")
    baseline = Baseline.load(tmp_path / "base")
    day, night = (baseline.compare(FeatureSet(features(64, shift=shift, seed=2))) for shift in (0, 0.3))
    assert (day.drifted, night.drifted) == (False, False)
    assert day.expected_ap_drop.value < 0.05 < 0.2 < night.expected_ap_drop.value
    arrivals = embeddings(features(20, shift=2), 20)
    (alert,) = DriftMonitor(lambda *_: Watch(baseline)).process(arrivals, [DriftState()] * 20)[-1].alerts
    assert json.loads(msgspec.json.encode(alert))["evidence"]["expected_ap_drop"]["extrapolating"] is True
    assert "beyond the study's range" in alert.summary


def test_sets_are_named_and_grouped_by_their_folders(tmp_path):
    names = name_sets([tmp_path / name for name in ("north/fog-2", "south/fog-2", "north/cloudy-night", "x/2024")])
    assert list(map(kind_of, names)) == ["fog", "fog", "cloudy-night", "2024"]


def screwdrivers(root, count, seed):
    rng, items = np.random.default_rng(seed), []
    for index in range(count):
        pixels = (ground := pavement(rng, (160, 160))).copy()
        drop_screwdriver(pixels, (80, 80), 70, rng.uniform(0, 3))
        rows, columns = np.nonzero((pixels != ground).any(2))
        box = tuple(map(float, (columns.min(), rows.min(), columns.max(), rows.max())))
        items.append((f"{index}.jpg", encode_jpeg(pixels), [Label("Screwdriver", box)], []))
    write_dataset(root, "coco", "val", items)


def test_the_study_from_labelled_sets_to_a_drop_in_every_comparison(tmp_path):
    screwdrivers(tmp_path / "train", 40, 0)
    screwdrivers(tmp_path / "=clean", 20, 1)
    framewatch("drift", "baseline", "train", "--split", "val", "-o", "base", "--extractor", "mobilenet")
    framewatch("drift", "degrade", "=clean", "-o", "sets")
    sets = [f"sets/{kind}-{grade}" for kind in ("blur", "noise") for grade in (1, 3)]
    assert "2 kinds" in framewatch("drift", "study", "base", "=clean", *sets[:2], status=2).stderr
    (analysis,) = json_lines(framewatch("drift", "study", "base", "=clean", *sets, "--json"))
    rows = {row["name"]: row for row in analysis["rows"]}
    assert rows["blur-3"]["ap"] < rows["=clean"]["ap"] - 0.1
    assert rows["blur-3"]["rfid"] > 1.3 * rows["=clean"]["rfid"]
    with (tmp_path / "study" / "table.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["name"] == "'=clean"
    assert {path.name for path in (tmp_path / "study").glob("*.png")} == {"correlations.png", "predictions.png"}

    (line,) = json_lines(framewatch("drift", "compare", "base", "sets/blur-3", "--detector", "default", "--json"))
    drop = line["expected_ap_drop"]
    assert drop["low"] <= rows["=clean"]["ap"] - rows["blur-3"]["ap"] <= drop["high"]
    assert (drop["uses_confidence"], drop["extrapolating"]) == (True, False)
    (pooled,) = json_lines(
        framewatch("drift", "study", "base", "=clean", sets[0], "--pool", "study", "-o", "more", "--json")
    )
    assert len(pooled["validations"][0]["true"]) == 5


def test_torchvisions_faster_rcnn_exports_and_finds_the_same_boxes_in_simulated_approaches(tmp_path):
    framewatch("drift", "simulate", "--site", "city", "--condition", "dusk", "--train", 4, "--val", 2)
    train, val = (read_dataset(tmp_path / "approaches" / "city" / "dusk", split) for split in ("train", "val"))
    assert (len(train), len(val), val[1].labels) == (4, 2, ["runway"])
    torch.manual_seed(0)
    network = fasterrcnn_resnet50_fpn(weights_backbone=None, num_classes=2, min_size=150, max_size=150).eval()
    for name, module in network.named_modules():
        # Untrained residual branches would blow the features up.
        if name.endswith("bn3"):
            torch.nn.init.constant_(module.weight, 0.1)
    torch.save(network.state_dict(), "weights.pt")
    framewatch("train", "faster-rcnn", "approaches/city/dusk", "--weights", "weights.pt", "--steps", 0, "--side", 150)

    detector = Detector(tmp_path / "faster-rcnn.onnx", min_score=0.05)
    pixels = load(val[1].path, (150, 150)).pixels
    with torch.no_grad():
        (expected,) = network([torch.from_numpy(pixels[..., ::-1].copy()).permute(2, 0, 1) / 255])
    best = detector.search(detector.prepare(val[1].path.read_bytes())).detections[0]
    assert (best.label, best.score) == ("runway", pytest.approx(expected["scores"][0].item(), abs=1e-3))
    np.testing.assert_allclose(best.xyxy, 4 * expected["boxes"][0], atol=0.5)


def test_faster_rcnn_learns_from_labelled_boxes(tmp_path):
    screwdrivers(tmp_path / "set", 2, 0)
    network = rcnn.Wrapped(1, 64)
    for name, tensor in network.state_dict().items():
        if name.endswith("bn3.weight"):
            tensor.fill_(0.1)
    run = Run(tmp_path / "rcnn.onnx", steps=4, batch_size=1)
    torch.manual_seed(0)
    rcnn._train(network, read_dataset(tmp_path / "set", "val"), ["Screwdriver"], 64, run)
    losses = [loss for _, loss, _ in torch.load(run.checkpoint)["curve"]]
    assert losses[-1] < 0.9 * losses[0]
