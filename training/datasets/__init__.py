"""Reading and writing detection datasets as VOC, YOLO and COCO."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Literal

from ...models.errors import InputError
from ...models.files import new_folder
from ...models.images import upright_size
from . import coco, voc, yolo
from .labelled import STANDARD_SPLITS, Label, LabelledImage, Splits, class_names, load

__all__ = [
    "Format",
    "Item",
    "Label",
    "LabelledImage",
    "class_names",
    "convert_dataset",
    "load",
    "read_classes",
    "read_dataset",
    "write_dataset",
    "write_splits",
]

Format = Literal["voc", "yolo", "coco"]
Item = tuple[str, bytes, Sequence[Label], Sequence[Label]]
"""A file name, an image file, its objects and its crowds."""

_FORMATS = {"voc": voc, "yolo": yolo, "coco": coco}
_READERS_BY_SUFFIX = {".json": [coco], ".yaml": [yolo], ".yml": [yolo]}
_SYNONYMS = {"val": "valid", "valid": "val"}

log = logging.getLogger(__name__)


def read_dataset(path: Path, split: str | None = None, default: str = "train") -> list[LabelledImage]:
    """The images of `split`, which may name several with commas between.

    Without `split` it is `default`, or else the dataset's only split. If the dataset declares `default` and its files
    are missing, that is an error, so that an incomplete copy does not train on its validation images.
    """
    _, splits = _find_splits(path)
    if split is None:
        is_declared = default in splits or _SYNONYMS.get(default) in splits
        split = default if is_declared else _get_only_split(splits) or default
    return _read_splits(path, splits, split)


def read_classes(path: Path, format: Format) -> dict[int, str]:
    """Return the class names of all splits, by the id that each gets in a copy of the dataset in `format`."""
    reader, _ = _find_splits(path)
    classes = reader.read_classes(path)
    if reader is _FORMATS[format]:
        return classes
    return dict(enumerate(classes.values(), _FORMATS[format].FIRST_CLASS_ID))


def convert_dataset(path: Path, root: Path, format: Format, split: str | None = None) -> int:
    """Copy `split` of the dataset at `path` to the new dataset `root`, and return the number of images.

    The default is the only split, or else `train`. All splits of a dataset get the same class ids.
    """
    _, splits = _find_splits(path)
    input_split = split or _get_only_split(splits) or "train"
    output_split = split or (input_split if input_split in STANDARD_SPLITS else "train")
    images = _read_splits(path, splits, input_split)
    classes = read_classes(path, format)
    items = ((image.path.name, image.path.read_bytes(), image.objects, image.crowds) for image in images)
    return write_dataset(root, format, output_split.replace(",", "-").replace(" ", ""), items, classes)


def write_dataset(
    root: Path, format: Format, split: str, items: Iterable[Item], classes: Mapping[int, str] | None = None
) -> int:
    """Write a new dataset, whole or not at all. Names that are not in `classes` get the next ids, in sorted order."""
    with new_folder(root) as scratch:
        return _write_split(scratch, format, split, items, set(), classes or {})


def write_splits(root: Path, splits: Mapping[str, Iterable[Item]]) -> None:
    """The same for several splits, as COCO."""
    with new_folder(root) as scratch:
        taken: set[str] = set()
        for split, items in splits.items():
            _write_split(scratch, "coco", split, items, taken, {})


def _get_only_split(splits: Splits) -> str | None:
    names = [name for name, read in splits.items() if read]
    return names[0] if len(names) == 1 else None


def _read_splits(path: Path, splits: Splits, split: str) -> list[LabelledImage]:
    images: dict[Path, LabelledImage] = {}
    for name in map(str.strip, split.split(",")):
        read = splits.get(name) or splits.get(_SYNONYMS.get(name, ""))
        if not read:
            choices = ", ".join(sorted(filter(splits.get, splits)))
            raise InputError(f"{path}: has no split {name!r}; choose from {choices}")
        images |= {image.path: image for image in read()}
    if not images:
        raise InputError(f"{path}: the split {split!r} lists no images")
    log.info("%s, %s: %d images", path, split, len(images))
    return list(images.values())


def _write_split(
    root: Path, format: Format, split: str, items: Iterable[Item], taken: set[str], classes: Mapping[int, str]
) -> int:
    if not re.fullmatch(r"[\w-]+", split):
        raise InputError(f"the split's name {split!r} may hold only letters, digits, _ and -")
    writer, images = _FORMATS[format], []
    (root / writer.PICTURE_FOLDER).mkdir(exist_ok=True)
    for name, content, objects, crowds in items:
        path = root / writer.PICTURE_FOLDER / name
        # Labels are found by stem, also on disks that ignore case.
        while path.stem.casefold() in taken:
            path = path.with_stem(f"{path.stem}-{len(images)}")
        taken.add(path.stem.casefold())
        path.write_bytes(content)
        images.append(LabelledImage(path, upright_size(content), objects, crowds))
    if format != "coco" and (crowds := sum(len(image.crowds) for image in images)):
        log.warning("left out %d crowd regions, which only COCO can hold", crowds)
    new_names = [name for name in class_names(images) if name not in classes.values()]
    next_class_id = max(classes) + 1 if classes else writer.FIRST_CLASS_ID
    writer.write(root, split, images, {**classes, **dict(enumerate(new_names, next_class_id))})
    return len(images)


def _find_splits(path: Path) -> tuple[ModuleType, Splits]:
    """Return the module that reads the dataset's format, and the dataset's splits."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    readers = _READERS_BY_SUFFIX.get(path.suffix.lower(), []) if path.is_file() else [voc, coco, yolo]
    for reader in readers:
        if splits := reader.find_splits(path):
            return reader, splits
    raise InputError(f"{path}: not a dataset; expected VOC's .xml files, COCO's .json or YOLO's data.yaml")
