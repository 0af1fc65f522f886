"""Masks, synthesis, training, evaluation and explanation."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from skimage.filters import threshold_otsu
from support import framewatch, json_lines
from torchmetrics.detection import MeanAveragePrecision

from framewatch.models.fod import Detection, Detector
from framewatch.models.fod.detector import Findings
from framewatch.models.images import encode_jpeg
from framewatch.models.runtime import AUTO
from framewatch.training.datasets import Label, LabelledImage, load, read_dataset, write_dataset
from framewatch.training.fod import boxinst
from framewatch.training.fod.evaluate import score
from framewatch.training.fod.explain import EigenCam, first_component, within_boxes
from framewatch.training.fod.masks import otsu
from framewatch.training.fod.synthesis import sria
from framewatch.training.fod.synthesis.cutouts import Cutout
from framewatch.training.fod.synthesis.photos import Augmentation, labelled_view
from framewatch.training.simulator.pavement import drop_screwdriver, pavement


@pytest.fixture
def shapes(tmp_path):
    """Slanted bars on pavement, with their true masks."""
    rng, items = np.random.default_rng(0), []
    for folder in ("truth", "empty"):
        (tmp_path / folder).mkdir()
    for index in range(12):
        pixels, mask = pavement(rng, (200, 160)), np.zeros((160, 200), np.uint8)
        cv2.imwrite(f"empty/{index}.png", pixels)
        cv2.fillPoly(mask, [cv2.boxPoints(((100, 80), (90, 22), rng.uniform(25, 65))).astype(np.int32)], 255)
        pixels[mask > 0] = [(200, 30, 30), (30, 30, 200)][index % 2]
        cv2.imwrite(f"truth/shot {index}.png", mask)
        x, y, width, height = cv2.boundingRect(mask)
        label = Label(["Bolt", "Nut"][index % 2], (x, y, x + width, y + height))
        items.append((f"shot {index}.jpg", encode_jpeg(pixels), [label], []))
    write_dataset(tmp_path / "shapes", "yolo", "train", items)
    return tmp_path / "shapes"


def test_masks_are_learnt_from_boxes_and_feed_synthesis(shapes):
    done = framewatch("fod", "masks", shapes, "--steps", 60, "--truth", "truth", "--json")
    dice = {line["method"]: line["dice"] for line in json_lines(done)}
    assert (set(dice), dice["boxinst"] > 0.8) == ({"otsu", "boxinst"}, True), "the box itself scores 0.5"
    for output in ("a", "b"):
        framewatch(
            "fod", "synthesize", shapes, "--masks", "masks", "--backgrounds", "empty", "--per-batch", 2, "-o", output
        )
    first, second = read_dataset(Path("a")), read_dataset(Path("b"))
    assert 12 <= len(first) <= 24
    assert [(each.objects, each.path.read_bytes()) for each in first] == [
        (each.objects, each.path.read_bytes()) for each in second
    ]
    assert load(Path("a/contact-sheet.jpg")).pixels.any()


def test_otsu_equals_scikit_image():
    grey = np.random.default_rng(0).normal(170, 12, (60, 80))
    grey[20:40, 25:55] -= 90
    grey = grey.astype(np.uint8)
    mask, box = otsu(cv2.merge([grey] * 3), np.array([10, 10, 70, 50])), grey[10:50, 10:70]
    assert np.array_equal(mask[10:50, 10:70], box <= threshold_otsu(box))
    assert mask.sum() == mask[10:50, 10:70].sum()


def test_boxinsts_losses_follow_their_definitions():
    rng = np.random.default_rng(0)
    logits, lab, box = rng.normal(0, 2, (9, 9)), rng.normal(0, 1.2, (9, 9, 3)), np.zeros((9, 9))
    box[1:6, 3:8] = 1
    mask, terms = 1 / (1 + np.exp(-logits)), []
    for here in map(tuple, np.argwhere(box)):
        for there in map(tuple, here + 2 * (np.argwhere(np.ones((3, 3))) - 1)):
            if (
                there != here
                and 0 <= min(there) <= max(there) < 9
                and np.exp(-np.linalg.norm(lab[here] - lab[there]) / 2) >= 0.3
            ):
                terms.append(-np.log(mask[here] * mask[there] + (1 - mask[here]) * (1 - mask[there])))
    tensors = [torch.tensor(each[None]) for each in (logits, lab, box)]
    assert boxinst.pairwise_loss(*tensors).item() == pytest.approx(np.mean(terms))
    diagonal = torch.tensor(np.roll(np.diag([0, 1, 1, 1, 1, 1, 0, 0, 0.0]), 2, 1)[None])
    assert boxinst.projection_loss(diagonal, tensors[2]).item() == pytest.approx(0, abs=1e-4)
    assert boxinst.projection_loss(1 - tensors[2], tensors[2]).item() > 0.5


@pytest.mark.parametrize("seed", range(3))
def test_algorithm_1_keeps_to_its_ranges(seed):
    cv2.imwrite("grey.png", np.full((300, 400, 3), 100, np.uint8))
    bar = Cutout(np.full((20, 60, 4), 255, np.uint8), "Bar")
    images = list(sria.synthesize({"Bar": [bar]}, [Path("grey.png")], 300, seed, 65))
    for number, batch in enumerate(sria.BATCHES, 1):
        own = [image for image in images if f"batch{number}" in image.name]
        assert 1 <= len(own) <= 65
        for _, pixels, objects in own:
            assert 1 <= len(objects) <= (6 if batch.instances else 2)
            assert set(np.unique(pixels)) == {100, 255}, "nothing is blended"
            boxes, boxed = np.array([label.xyxy for label in objects], int), np.zeros((300, 300), bool)
            for left, top, right, bottom in boxes:
                boxed[top:bottom, left:right], white = True, pixels[top:bottom, left:right, 0] == 255
                assert all(edge.any() for edge in (white[0], white[-1], white[:, 0], white[:, -1])), "boxes are tight"
            assert (pixels[~boxed] == 100).all()
            sizes = boxes[:, 2:] - boxes[:, :2]
            assert sizes.max() <= (0.6 * 300 if batch.scale else 60) * (1.15 if batch.rotate else 1) + 2
            assert batch.scale or batch.rotate or (sizes.prod(1) >= 0.25 * 20 * 60).all()


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("augmentation", [Augmentation(), Augmentation(rotation=45, shear=20, perspective=0.001)])
def test_augmented_boxes_stay_on_their_objects(seed, augmentation):
    pixels = np.full((200, 300, 3), 180, np.uint8)
    pixels[50:90, 100:180] = 0
    image = LabelledImage(Path(), (300, 200), [Label("Bolt", (100, 50, 180, 90))])
    scene = labelled_view(np.random.default_rng(seed), image, pixels, (256, 288), (0.4, 1.5), augmentation)
    rows, columns = np.nonzero(scene.pixels.max(2) < 90)
    np.testing.assert_allclose([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], scene.boxes[0], atol=4)


def test_train_fod_exports_one_file_that_serves_and_resumes(shapes, tmp_path):
    arguments = ["train", "fod", shapes, "--backgrounds", "empty", "--traffic", shapes, "-o", "out/model.onnx"]
    options = ["--steps", 3, "--batch-size", 2, "--mixup", 0.5, "--rotation", 10]
    assert "from step 0" in framewatch(*arguments, *options).stderr
    detector = Detector(tmp_path / "out" / "model.onnx", min_score=0)
    assert (detector.classes, detector.model.metadata["thresholds"]["min_score"] > 0) == (["Bolt", "Nut"], True)
    assert detector.detect([detector.prepare(Path("empty/0.png").read_bytes())])[0]
    assert (tmp_path / "out" / "model.finder.curves.png").is_file()
    assert "training on" not in framewatch(*arguments, *options, "--resume", "--min-score", 0.9).stderr
    assert Detector(tmp_path / "out" / "model.onnx").min_score == 0.9


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_torchmetrics(seed):
    rng, images, found = np.random.default_rng(seed), [], []
    # Its own recall steps are rounded to float32.
    reference = MeanAveragePrecision(rec_thresholds=np.linspace(0, 1, 101).tolist())
    for _ in range(20):
        boxes, classes = rng.uniform(8, 150, (4, 2, 2)).cumsum(1).reshape(-1, 4), rng.integers(3, size=4)
        guesses, scores = boxes + rng.normal(0, 2, boxes.shape), rng.random(4)
        guessed = np.where(rng.random(4) < 0.8, classes, 0)
        images.append(
            LabelledImage(
                Path(), (300, 300), [Label("abc"[c], tuple(box)) for c, box in zip(classes[1:], boxes[1:], strict=True)]
            )
        )
        rows = zip(guessed, scores, guesses, strict=True)
        detections = [Detection("abc"[c], False, s, (*box[:2], *box[2:] - box[:2])) for c, s, box in rows]
        found.append(Findings(detections, list(np.eye(3)[guessed])))
        reference.update(
            [{"boxes": torch.tensor(guesses), "scores": torch.tensor(scores), "labels": torch.tensor(guessed)}],
            [{"boxes": torch.tensor(boxes[1:]), "labels": torch.tensor(classes[1:])}],
        )
    ours, theirs = score(images, found, "abc", 0.5).named, reference.compute()
    expected = [theirs[name].item() for name in ("map_50", "map", "map_small", "map_medium", "map_large")]
    assert [ours.ap50, ours.ap50_95, ours.ap_small, ours.ap_medium, ours.ap_large] == pytest.approx(expected, abs=1e-4)


def test_evaluate_counts_hits_misses_and_false_alarms(tmp_path):
    empty = pavement(np.random.default_rng(7), (480, 270))
    littered, box = empty.copy(), [Label("driver", (262, 142, 336, 196))]
    drop_screwdriver(littered, (300, 170), 80, 0.6)
    pairs = [(littered, box), (littered, []), (empty, box), (empty, box)]
    write_dataset(
        tmp_path / "set", "coco", "val", [(f"{n}.jpg", encode_jpeg(p), b, []) for n, (p, b) in enumerate(pairs)]
    )
    done = framewatch("fod", "evaluate", "set", "--empty", "set/images", "--curves", "pr.png", "--json")
    (result,) = json_lines(done)
    assert (result["any_class"]["precision"], result["any_class"]["recall"]) == (0.5, 0.3333)
    assert result["empty"] == {"images": 4, "flagged": 0.5, "detections": 2}
    assert "no class named 'driver'" in done.stderr
    assert load(tmp_path / "pr.png").pixels.std() > 0


def test_eigen_cam_is_the_first_singular_vector():
    activations = np.random.default_rng(0).exponential(1, (8, 6, 7)) * np.arange(1, 9)[:, None, None]
    cells = activations.reshape(8, -1).T
    left, values, _ = np.linalg.svd(cells - cells.mean(0))
    expected = left[:, 0] * values[0] * np.sign((left[:, 0] ** 3).sum())
    np.testing.assert_allclose(first_component([activations])[0].ravel(), expected.clip(0), atol=1e-8)


def test_the_heat_is_on_the_object(tmp_path):
    detector, pixels = Detector(), pavement(np.random.default_rng(7), (480, 270))
    drop_screwdriver(pixels, (300, 170), 80, 0.6)
    picture = detector.prepare(pixels)
    heat = EigenCam(detector, AUTO).heat(picture)
    assert heat[142:196, 262:336].mean() > 3 * heat.mean()
    boxed = within_boxes(heat, detector.detect([picture])[0], 1)
    assert (boxed.max(), boxed[:, :240].max()) == (1, 0)
    cv2.imwrite("a.png", pixels)
    framewatch("fod", "explain", "a.png")
    assert sorted(file.name for file in Path("explained").iterdir()) == ["1-a.boxes.jpg", "1-a.whole.jpg"]
