import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from support import framewatch
from torchvision.datasets import VOCDetection

from framewatch.models.errors import InputError
from framewatch.models.images import decode, encode_jpeg, upright_size
from framewatch.training.datasets import Label, read_dataset, write_dataset

PICTURE = encode_jpeg(np.zeros((100, 200, 3), np.uint8))
FORMATS = ["voc", "yolo", "coco"]
NAMES = ["Bolt", "no", "007", "Écrou <M8> & co: #1"]
YAML = "train: ../train/images\nval: ../valid/images\nnames: [Bolt, Nut]\n"
BOLT = [Label("Bolt", (50, 25, 150, 75))]


def lay_out(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def xml(*box, size="<size><width>200</width><height>100</height><depth/></size>"):
    corners = "".join(
        f"<{tag}>{value}</{tag}>\n" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    )
    nested = "<attributes><attribute><name>track</name></attribute></attributes>"
    return f"<annotation>{size}\n<object>{nested}<name>Bolt</name><bndbox>\n{corners}</bndbox></object></annotation>"


def coco(file_name="a.jpg", **changes):
    annotation = {"id": 1, "image_id": 0, "category_id": 7, "bbox": [50, 25, 100, 50], "segmentation": []} | changes
    images = [{"id": 0, "file_name": file_name, "width": 200, "height": 100}]
    lists = {"images": images, "categories": [{"id": 7, "name": "Bolt"}], "annotations": [annotation]}
    return "{\n" + ",\n".join(f'"{key}": {json.dumps(value)}' for key, value in lists.items()) + "}"


def turned(orientation, kind="JPEG"):
    exif, file = Image.Exif(), io.BytesIO()
    exif[274] = orientation
    Image.new("RGB", (200, 100)).save(file, kind, exif=exif)
    return file.getvalue()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("format", FORMATS)
def test_what_is_written_reads_back(tmp_path, format, seed):
    rng, items = np.random.default_rng(seed), []
    for index in range(6):
        corners = [
            np.sort(rng.integers(1, 50, (2, 2)), 0) + np.array([[0], [rng.integers(1, 50)]]) for _ in range(index)
        ]
        items.append(
            (
                f"shot {index}.v2.jpg",
                PICTURE,
                [Label(str(rng.choice(NAMES)), tuple(map(float, each.ravel()))) for each in corners],
                [],
            )
        )
    write_dataset(tmp_path / "set", format, "train", items)
    for image, (name, _, objects, _) in zip(read_dataset(tmp_path / "set"), items, strict=True):
        assert (image.path.name, image.labels) == (name, [label.name for label in objects])
        np.testing.assert_allclose(image.xyxy.ravel(), np.ravel([label.xyxy for label in objects]), atol=0.01)


def test_other_programs_read_what_is_written(tmp_path):
    write_dataset(tmp_path / "coco", "coco", "train", [("a.jpg", PICTURE, BOLT, [])])
    assert COCO(tmp_path / "coco/annotations/instances_train.json").loadAnns(1)[0]["bbox"] == [50, 25, 100, 50]
    write_dataset(tmp_path / "VOCdevkit/VOC2012", "voc", "train", [("a.jpg", PICTURE, BOLT, [])])
    (found,) = VOCDetection(tmp_path)[0][1]["annotation"]["object"]
    assert (found["name"], [*map(float, found["bndbox"].values())]) == ("Bolt", [50, 25, 150, 75])


EXPORTS = {
    "VOC, 1-based": {
        "JPEGImages/a.jpg": PICTURE,
        "Annotations/a.xml": xml(51, 26, 150, 75),
        "ImageSets/Main/val.txt": "a",
    },
    "VOC, decimals, list from Windows": {
        "JPEGImages/a b.JPG": PICTURE,
        "Annotations/a b.xml": "\ufeff" + xml(50.0, 25, 150, 75, size=""),
        "ImageSets/Main/val.txt": "\ufeffa b\r\n\r\n",
    },
    "VOC, a class's list": {
        "JPEGImages/a.jpg": PICTURE,
        "Annotations/a.xml": xml(51, 26, 150, 75),
        "ImageSets/Main/val.txt": "a  1",
    },
    "VOC, side by side": {"a.jpg": PICTURE, "a.xml": xml(51, 26, 150, 75), "._a.xml": "junk"},
    "VOC, Roboflow": {"valid/a.jpg": PICTURE, "valid/a.xml": xml(51, 26, 150, 75)},
    "YOLO, missing folder": {"data.yaml": YAML, "valid/images/a.jpg": PICTURE, "valid/labels/a.txt": "0 .5 .5 .5 .5"},
    "YOLO, polygon": {
        "data.yaml": YAML,
        "valid/images/a.jpg": PICTURE,
        "valid/labels/a.txt": "0 .25 .5 .5 .25 .75 .75\r\n",
    },
    "YOLO, another machine's paths": {
        "my.yml": "path: C:\\sets\\fod\nval: C:\\sets\\fod\\images\\val\ntest:\nnames:\n  0: Bolt\n",
        "images/val/a.jpg": PICTURE,
        "labels/val/a.txt": "0.0\t.5 .5 .5 .5 0.93",
    },
    "YOLO, a list of pictures": {
        "data.yaml": "val: val.txt\nnames: [Bolt]",
        "val.txt": "data/images/val/a.jpg",
        "images/train/a.jpg": PICTURE,
        "images/val/a.jpg": PICTURE,
        "labels/val/a.txt": "0 .5 .5 .5 .5",
    },
    "YOLO, labelImg": {"classes.txt": "Bolt\n", "a.jpg": PICTURE, "a.txt": "0 .5 .5 .5 .5"},
    "COCO, official": {"annotations/instances_val2017.json": coco(), "val2017/a.jpg": PICTURE, "train2017/a.jpg": b""},
    "COCO, Roboflow": {"valid/_annotations.coco.json": coco(iscrowd=0), "valid/a.jpg": PICTURE, "train/a.jpg": b""},
    "COCO, Label Studio": {
        "result.json": "\ufeff" + coco("..\\upload\\a.jpg", bbox=["50", 25, 100, 50]),
        "images/a.jpg": PICTURE,
    },
}


@pytest.mark.parametrize("name", EXPORTS)
def test_real_exports_give_the_same_box(tmp_path, name):
    (image,) = read_dataset(lay_out(tmp_path, EXPORTS[name]), default="val")
    assert image.objects == BOLT


def test_pictures_without_labels_are_empty_ground(tmp_path):
    files = {
        "data.yaml": YAML,
        "valid/images/a.jpg": PICTURE,
        "valid/images/b.jpg": PICTURE,
        "valid/labels/a.txt": "\n",
    }
    assert [image.objects for image in read_dataset(lay_out(tmp_path, files), "val")] == [[], []]


def test_training_does_not_fall_back_on_a_validation_split(tmp_path):
    with pytest.raises(InputError, match="no split 'train'; choose from val"):
        read_dataset(lay_out(tmp_path, EXPORTS["YOLO, polygon"]))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xml", xml(5.0, 5, 5, 9), "line 2: the box has no area"),
        ("a.xml", xml(5, "5,5", 9, 9), "line 4: bndbox/ymin is '5,5'"),
        ("a.xml", xml(0, 0, "nan", 9), "line 2: the box has no area"),
        ("a.xml", xml(300, 0, 400, 9), "line 2: the box lies outside"),
        ("a.xml", xml(1, 1, 9, 9)[:-9], "line 7: not readable"),
        ("a.txt", "0 .5 .5 .5 .5\n\n1 .5 .5 .5 .5", "line 3: class 1 is not one"),
        ("a.txt", "0 0,5 0,5 0,5 0,5", "line 1: expected numbers"),
        ("a.txt", "0 100 50 20 20", "line 1: .* not pixels"),
        ("a.txt", "0 .5 .5", "line 1: expected a box"),
        ("a.txt", "0 nan .5 .5 .5", "line 1: the box has no area"),
        ("a.json", coco(bbox=[1, 2, 3]), r"line 4 \(annotation 1\)"),
        ("a.json", coco(category_id=3), "line 4 .*no category 3"),
        ("a.json", coco("b.jpg"), "line 2 .*no picture named 'b.jpg'"),
        ("a.json", coco().replace('"Bolt"', "Bolt"), "line 3: not a COCO file"),
    ],
)
def test_a_bad_label_names_its_file_and_line(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}, {message}"):
        read_dataset(lay_out(tmp_path, {"a.jpg": PICTURE, "classes.txt": "Bolt", name: content}))


def test_labels_made_without_the_exif_rotation_are_refused(tmp_path):
    with pytest.raises(InputError, match="EXIF"):
        read_dataset(lay_out(tmp_path, {"a.jpg": turned(6), "a.xml": xml(1, 1, 9, 9)}))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_the_header_gives_the_decoded_size(kind, orientation):
    assert upright_size(turned(orientation, kind)) == decode(turned(orientation, kind)).source_wh


def test_convert_keeps_pictures_of_one_name_apart_and_replaces_nothing(tmp_path):
    files = {"classes.txt": "Bolt", "x/a.jpg": PICTURE, "y/a.jpg": PICTURE, "y/a.txt": "0 .5 .5 .5 .5"}
    arguments = ("fod", "convert", lay_out(tmp_path / "in", files), "-o", "out", "--format", "voc")
    framewatch(*arguments)
    assert "exists already" in framewatch(*arguments, status=2).stderr
    assert [image.objects for image in read_dataset(tmp_path / "out")] == [[], BOLT]


def test_the_real_sets_have_their_published_counts(data):
    tools, screws = (
        read_dataset(data / "fod/ood_tools_yolo", "val"),
        read_dataset(data / "fod/ood_screws_yolo", "val,test"),
    )
    assert [(len(each), sum(len(image.objects) for image in each)) for each in (tools, screws)] == [(61, 215), (30, 92)]
