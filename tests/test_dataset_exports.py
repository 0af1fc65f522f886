"""Labelling tools' exports that are read correctly or rejected with their cause, and class ids in `fod convert`."""

import json

import cv2
import numpy as np
import pytest
import yaml
from test_datasets import BOLT, PICTURE, coco, lay_out, xml
from typer.testing import CliRunner

from framewatch.cli.fod_data import app
from framewatch.models.errors import InputError
from framewatch.training.datasets import read_dataset, write_dataset

BOX_ROW = "0 .5 .5 .5 .5"


def build_rotated_export(format, degrees):
    """Return CVAT's files for a box of 60 by 20 pixels centered at (100, 50)."""
    if format == "coco":
        return {"a.json": coco(bbox=[70, 40, 60, 20], attributes={"occluded": False, "rotation": degrees})}
    attribute = f"<attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
    return {"a.xml": xml(70.0, 40.0, 130.0, 60.0).replace("</attributes>", attribute)}


def read_yolo_rows(root, rows, config=""):
    files = {"data.yaml": f"train: images\nnames: [Bolt]\n{config}", "images/a.jpg": PICTURE, "labels/a.txt": rows}
    (image,) = read_dataset(lay_out(root, files))
    return image


def run_convert(dataset, output_directory, format, *options):
    arguments = ["convert", str(dataset), "-o", str(output_directory), "--format", format, *options]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0
    return output_directory


def read_written_classes(root):
    """Return the class names by id and the class id of each object, without the project's readers."""
    if (root / "data.yaml").exists():
        names = yaml.safe_load((root / "data.yaml").read_text())["names"]
        rows = [row for file in root.glob("labels/*.txt") for row in file.read_text().splitlines()]
        return dict(enumerate(names)), [int(row.split()[0]) for row in rows]
    (file,) = root.glob("annotations/*.json")
    content = json.loads(file.read_text())
    names = {category["id"]: category["name"] for category in content["categories"]}
    return names, [annotation["category_id"] for annotation in content["annotations"]]


@pytest.mark.parametrize("degrees", [0.0, 30.0, 90.0, 135.5, 180.0, 270.0, -20.0])
@pytest.mark.parametrize("format", ["coco", "voc"])
def test_a_rotated_cvat_box_is_read_as_its_enclosing_box(tmp_path, format, degrees):
    (image,) = read_dataset(lay_out(tmp_path, {"a.jpg": PICTURE} | build_rotated_export(format, degrees)))
    corners = cv2.boxPoints(((100, 50), (60, 20), degrees))
    np.testing.assert_allclose(image.xyxy, [[*corners.min(0), *corners.max(0)]], atol=1e-3)


@pytest.mark.parametrize("degrees", ["left", "nan"])
@pytest.mark.parametrize("format", ["coco", "voc"])
def test_a_rotation_that_is_not_an_angle_is_rejected(tmp_path, format, degrees):
    with pytest.raises(InputError, match=r"line \d.*(rotation|'left')"):
        read_dataset(lay_out(tmp_path, {"a.jpg": PICTURE} | build_rotated_export(format, degrees)))


@pytest.mark.parametrize(
    "fields",
    [{"iscrowd": value} for value in (0.0, "0", False, None)]
    + [{"image_id": 0.0, "category_id": 7.0}, {"attributes": []}, {"attributes": {"color": "red"}}],
    ids=str,
)
def test_coco_fields_as_other_tools_write_them_give_the_same_object(tmp_path, fields):
    (image,) = read_dataset(lay_out(tmp_path, {"a.jpg": PICTURE, "a.json": coco(**fields)}))
    assert image.objects == BOLT


@pytest.mark.parametrize("iscrowd", [1, 1.0, "1", True], ids=repr)
def test_a_coco_crowd_flag_of_any_type_gives_a_crowd(tmp_path, iscrowd):
    (image,) = read_dataset(lay_out(tmp_path, {"a.jpg": PICTURE, "a.json": coco(iscrowd=iscrowd)}))
    assert image.crowds == BOLT


YOLO_PAIR = {"images/a.jpg": PICTURE, "labels/a.txt": BOX_ROW}
YOLO_ORPHAN = YOLO_PAIR | {"images/b_1.jpg": PICTURE, "labels/b.txt": BOX_ROW}
ORPHAN_EXPORTS = {
    "YOLO, class list": (YOLO_ORPHAN | {"classes.txt": "Bolt"}, r"labels/b\.txt: has no image"),
    "YOLO, YAML": (YOLO_ORPHAN | {"data.yaml": "train: images\nnames: [Bolt]"}, r"labels/b\.txt: has no image"),
    "YOLO, image list": (
        YOLO_ORPHAN | {"data.yaml": "train: train.txt\nnames: [Bolt]", "train.txt": "images/a.jpg\nimages/b_1.jpg"},
        r"labels/b\.txt: has no image",
    ),
    "YOLO, side by side": (
        {"classes.txt": "Bolt", "a.jpg": PICTURE, "a.txt": BOX_ROW, "b.txt": "\ufeff\r\n" + BOX_ROW},
        r"b\.txt: has no image",
    ),
    "VOC, name in two directories": (
        {"x/a.xml": xml(1, 1, 9, 9), "y/a.xml": xml(2, 2, 9, 9), "y/a.jpg": PICTURE},
        r"y/a\.xml and .*x/a\.xml both label",
    ),
    "VOC, dot in the stem": (
        {"a.xml": xml(1, 1, 9, 9), "a.2.xml": xml(2, 2, 9, 9), "a.jpg": PICTURE},
        r"a\.2\.xml: .* no picture named 'a\.2'",
    ),
    "COCO, name in two directories": (
        {
            "a.json": coco("x/a.jpg").replace("100}]", '100}, {"id": 1, "file_name": "y/a.jpg"}]'),
            "y/a.jpg": PICTURE,
        },
        r"\(image 2\) and .*\(image 1\) both label",
    ),
    "COCO, category id used twice": (
        {"a.json": coco().replace('"Bolt"}', '"Bolt"}, {"id": 7, "name": "Nut"}'), "a.jpg": PICTURE},
        "a second category has the id 7",
    ),
    "COCO, file name in two directories": (
        {"x/result.json": coco(), "y/result.json": coco("b.jpg"), "x/a.jpg": PICTURE, "y/b.jpg": PICTURE},
        r"choose from result, y/result\.json",
    ),
}


@pytest.mark.parametrize("name", ORPHAN_EXPORTS)
def test_labels_that_would_be_lost_are_reported(tmp_path, name):
    files, message = ORPHAN_EXPORTS[name]
    with pytest.raises(InputError, match=message):
        read_dataset(lay_out(tmp_path, files))


def test_text_files_without_label_rows_are_not_orphans(tmp_path):
    other_files = {"classes.txt": "Bolt", "README.txt": "2 images", "train.txt": "1\n2\n3\n4\n5", "labels/b.txt": ""}
    (image,) = read_dataset(lay_out(tmp_path, YOLO_PAIR | other_files))
    assert image.objects == BOLT


def test_labels_outside_an_image_list_are_not_orphans(tmp_path):
    files = YOLO_ORPHAN | {"data.yaml": "train: train.txt\nnames: [Bolt]", "train.txt": "images/a.jpg"}
    (image,) = read_dataset(lay_out(tmp_path, files))
    assert image.objects == BOLT


@pytest.mark.parametrize(
    ("row", "config"),
    [
        (f"{BOX_ROW} .4 .4 .6 .6", "kpt_shape: [2, 2]\nflip_idx: [1, 0]"),
        (f"{BOX_ROW} .4 .4 2 0 0 0", "kpt_shape: [2, 3]"),
        (f"{BOX_ROW} .4 .4 .98 .87 3", "kpt_shape: [1, 3]"),
        ("0 .25 .5 .5 .25 .75 .5 .5 .75", ""),
        (f"{BOX_ROW} .87", ""),
    ],
    ids=["pose", "pose with visibility", "tracked pose", "oriented box", "prediction"],
)
def test_yolo_rows_of_other_tasks_give_their_box(tmp_path, row, config):
    assert read_yolo_rows(tmp_path, row, config).objects == BOLT


@pytest.mark.parametrize(
    ("rows", "config", "message"),
    [
        ("0 .7 .6 .2 .1 .65 .6 .75 .62", "", "keypoints, not polygons"),
        ("0 .7 .6 .2 .1 .65 .6 1 0 0 0", "", "keypoints, not polygons"),
        (f"{BOX_ROW} .4 .4 2 .6 .6 2", "", "keypoints, not polygons"),
        (f"{BOX_ROW} .4 .4", "kpt_shape: [2, 3]", "needs 10 numbers"),
        (f"{BOX_ROW} .87 1", "", "track id"),
        (f"{BOX_ROW} 1.57", "", "rotated box"),
        (f"{BOX_ROW} -0.4", "", "rotated box"),
        ("0 .93 .5 .5 .2 .2", "", "confidence seems to precede"),
        ("0 .25 .5 .5 .25 .75 .5 .5 .75 .87", "", "cannot have a confidence"),
    ],
)
def test_ambiguous_yolo_rows_are_rejected_with_their_cause(tmp_path, rows, config, message):
    with pytest.raises(InputError, match=rf"a\.txt, line 1: .*{message}"):
        read_yolo_rows(tmp_path, rows, config)


@pytest.mark.parametrize("seed", range(10))
def test_random_oriented_boxes_are_read_and_random_poses_are_rejected(tmp_path, seed):
    rng = np.random.default_rng(seed)
    boxes = [(rng.uniform(0.2, 0.8, 2), rng.uniform(0.02, 0.25, 2)) for _ in range(5)]
    polygons = [cv2.boxPoints((center.tolist(), size.tolist(), rng.uniform(0, 180))) for center, size in boxes]
    poses = [np.array([center, size, *(center + size * rng.uniform(-0.5, 0.5, (2, 2)))]) for center, size in boxes]

    def format_rows(shapes):
        return "\n".join("0 " + " ".join(map(str, points.ravel())) for points in shapes)

    expected = [np.ravel([points.min(0), points.max(0)]) * (200, 100, 200, 100) for points in polygons]
    np.testing.assert_allclose(read_yolo_rows(tmp_path, format_rows(polygons)).xyxy, expected, atol=1e-3)
    with pytest.raises(InputError, match="kpt_shape"):
        read_yolo_rows(tmp_path, format_rows(poses))


SPLIT_IMAGES = {"train/a.jpg": PICTURE, "val/b.jpg": PICTURE}
SPLIT_LABELS = {
    "yolo": {
        "data.yaml": "train: train\nval: val\nnames: [Wrench, Unused, Bolt]",
        "train/a.txt": "2 .5 .5 .5 .5",
        "val/b.txt": BOX_ROW,
    },
    "coco": {
        "train.json": coco(),
        "val.json": coco("b.jpg", category_id=3).replace('7, "name": "Bolt"', '3, "name": "Wrench"'),
    },
    "voc": {"train/a.xml": xml(1, 1, 9, 9), "val/b.xml": xml(1, 1, 9, 9).replace("Bolt", "Wrench")},
}


@pytest.mark.parametrize(
    ("input_format", "output_format", "expected_classes"),
    [
        ("yolo", "yolo", {0: "Wrench", 1: "Unused", 2: "Bolt"}),
        ("yolo", "coco", {1: "Wrench", 2: "Unused", 3: "Bolt"}),
        ("coco", "coco", {3: "Wrench", 7: "Bolt"}),
        ("coco", "yolo", {0: "Wrench", 1: "Bolt"}),
        ("voc", "yolo", {0: "Bolt", 1: "Wrench"}),
        ("voc", "coco", {1: "Bolt", 2: "Wrench"}),
    ],
)
def test_convert_gives_all_splits_the_same_class_ids(tmp_path, input_format, output_format, expected_classes):
    dataset = lay_out(tmp_path / "input", SPLIT_IMAGES | SPLIT_LABELS[input_format])
    for split, expected_name in [("train", "Bolt"), ("val", "Wrench")]:
        classes, class_ids = read_written_classes(
            run_convert(dataset, tmp_path / split, output_format, "--split", split)
        )
        assert classes == expected_classes
        assert [classes[class_id] for class_id in class_ids] == [expected_name]


def test_convert_keeps_a_class_that_has_only_crowds(tmp_path):
    dataset = lay_out(tmp_path / "input", {"a.jpg": PICTURE, "a.json": coco(iscrowd=1)})
    (image,) = read_dataset(run_convert(dataset, tmp_path / "output", "coco"))
    assert image.crowds == BOLT


@pytest.mark.parametrize(("split", "default"), [("val", "train"), ("test", "val"), ("train", "val")])
@pytest.mark.parametrize("format", ["voc", "yolo", "coco"])
def test_a_datasets_only_split_is_the_default(tmp_path, format, split, default):
    write_dataset(tmp_path / "set", format, split, [("a.jpg", PICTURE, BOLT, [])])
    (image,) = read_dataset(tmp_path / "set", default=default)
    assert image.objects == BOLT


def test_convert_keeps_the_name_of_the_only_split_on_disk(tmp_path):
    files = {"data.yaml": "train: train\nval: val\nnames: [Bolt]", "val/a.jpg": PICTURE, "val/a.txt": BOX_ROW}
    output_directory = run_convert(lay_out(tmp_path / "input", files), tmp_path / "output", "coco")
    assert [file.name for file in output_directory.glob("annotations/*")] == ["instances_val.json"]
