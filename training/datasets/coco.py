"""COCO: one JSON file per split."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ...models.errors import InputError
from .labelled import (
    UNSPLIT,
    LabelledImage,
    Pictures,
    Splits,
    checked_label,
    enclose_rotated_box,
    measure,
    read_text,
    reject_conflicting_labels,
)

PICTURE_FOLDER = "images"
FIRST_CLASS_ID = 1

T = TypeVar("T")


class _File(msgspec.Struct):
    images: list[msgspec.Raw]
    categories: list[msgspec.Raw]
    annotations: list[msgspec.Raw]


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(msgspec.Struct):
    id: int | str
    name: str


class _Attributes(msgspec.Struct):
    rotation: float | None = None
    """CVAT's, in degrees. The annotation's `bbox` is the box before rotation."""


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    iscrowd: bool | float | None = None
    attributes: _Attributes | list[Any] | str | None = None


def find_splits(path: Path) -> Splits:
    """A JSON file, or those in a folder and one level below it."""
    if path.is_file():
        return {UNSPLIT: partial(_read, path, path.parent.parent if path.parent.name == "annotations" else path.parent)}
    splits: Splits = {}
    for file in _find_annotation_files(path):
        relative_path = file.relative_to(path).as_posix()
        standard_names = re.findall(r"(?<![a-z])(train|valid|val|test)(?![a-z])", relative_path.lower())
        name = next(name for name in (*standard_names[:1], file.stem, relative_path) if name not in splits)
        splits[name] = partial(_read, file, path)
    return splits


def read_classes(path: Path) -> dict[int, str]:
    """Return the categories of all splits by id. If ids are text or differ in meaning, sorted names are numbered."""
    categories = set()
    for file in [path] if path.is_file() else _find_annotation_files(path):
        categories.update(_read_categories(file, *_decode_file(file)).items())
    names_by_id = {int(category_id): name for category_id, name in categories if category_id.isdecimal()}
    if len(names_by_id) == len(categories):
        return dict(sorted(names_by_id.items()))
    return dict(enumerate(sorted({name for _, name in categories}), FIRST_CLASS_ID))


def write(root: Path, split: str, images: Sequence[LabelledImage], classes: Mapping[int, str]) -> None:
    (root / "annotations").mkdir(parents=True, exist_ok=True)
    content = _build_document(images, classes)
    (root / "annotations" / f"instances_{split}.json").write_bytes(msgspec.json.encode(content))


def as_coco(images: Sequence[LabelledImage], classes: Sequence[str]) -> dict[str, Any]:
    """Ids count from 1, in the order given."""
    return _build_document(images, dict(enumerate(classes, FIRST_CLASS_ID)))


def _build_document(images: Sequence[LabelledImage], classes: Mapping[int, str]) -> dict[str, Any]:
    category_ids = {name: category_id for category_id, name in classes.items()}
    labels = [
        (image_id, crowd, label)
        for image_id, image in enumerate(images, 1)
        for crowd, group in enumerate((image.objects, image.crowds))
        for label in group
        if label.name in category_ids
    ]
    return {
        "info": {},
        "images": [
            {"id": number, "file_name": image.path.name, "width": image.size_wh[0], "height": image.size_wh[1]}
            for number, image in enumerate(images, 1)
        ],
        "categories": [{"id": number, "name": name} for number, name in classes.items()],
        "annotations": [
            {"id": number, "image_id": image_id, "category_id": category_ids[name], "iscrowd": crowd}
            | {"bbox": [left, top, right - left, bottom - top], "area": (right - left) * (bottom - top)}
            for number, (image_id, crowd, (name, (left, top, right, bottom))) in enumerate(labels, 1)
        ],
    }


def _find_annotation_files(directory: Path) -> list[Path]:
    files = []
    for file in sorted([*directory.glob("[!.]*.json"), *directory.glob("[!.]*/[!.]*.json")]):
        content = file.read_bytes()
        if b'"annotations"' in content and b'"categories"' in content:
            files.append(file)
    return files


def _decode_file(file: Path) -> tuple[bytes, _File]:
    data = read_text(file).encode()
    try:
        return data, msgspec.json.decode(data, type=_File)
    except (msgspec.DecodeError, RecursionError) as error:
        byte = re.search(r"byte (\d+)", str(error))
        line = 1 + data.count(b"\n", 0, int(byte[1])) if byte else 1
        raise InputError(f"{file}, line {line}: not a COCO file: {error}") from error


def _read_categories(file: Path, data: bytes, content: _File) -> dict[str, str]:
    names: dict[str, str] = {}
    for location, category in _entries(file, data, content.categories, _Category):
        name = category.name.strip()
        if names.setdefault(str(category.id), name) != name:
            raise InputError(f"{location}: a second category has the id {category.id}")
    return names


def _read(file: Path, root: Path) -> list[LabelledImage]:
    data, content = _decode_file(file)
    names = _read_categories(file, data, content)
    pictures, images, groups = Pictures(root), {}, {}
    near = [file.parent.name, *re.split(r"[_.]", file.stem)]
    image_entries = _entries(file, data, content.images, _Image)
    for where, each in image_entries:
        if (key := str(each.id)) in images:
            raise InputError(f"{where}: a second image has the id {each.id}")
        path, groups[key] = pictures.find(each.file_name, where, near), ([], [])
        images[key] = LabelledImage(path, measure(path, (each.width or 0, each.height or 0), where), *groups[key])
    for where, each in _entries(file, data, content.annotations, _Annotation):
        key, name = str(each.image_id), names.get(str(each.category_id))
        if key not in images or name is None:
            missing = f"category {each.category_id}" if name is None else f"image {each.image_id}"
            raise InputError(f"{where}: the file has no {missing}")
        x, y, width, height = each.bbox
        xyxy = (x, y, x + width, y + height)
        if isinstance(each.attributes, _Attributes):
            xyxy = enclose_rotated_box(xyxy, each.attributes.rotation or 0, where)
        if each.iscrowd not in (None, 0, 1):
            raise InputError(f"{where}: iscrowd is {each.iscrowd}, expected 0 or 1")
        groups[key][bool(each.iscrowd)].append(checked_label(name, xyxy, images[key].size_wh, where))
    reject_conflicting_labels(list(images.values()), (location for location, _ in image_entries))
    return list(images.values())


def _entries(file: Path, data: bytes, raws: Sequence[msgspec.Raw], kind: type[T]) -> list[tuple[str, T]]:
    """Each entry of a list, after the words that say where it is."""
    entries, position, line = [], 0, 1
    for number, raw in enumerate(raws, 1):
        start = data.find(bytes(raw), position)
        position, line = start, line + data.count(b"\n", position, start)
        where = f"{file}, line {line} ({kind.__name__[1:].lower()} {number})"
        try:
            entries.append((where, msgspec.json.decode(raw, type=kind, strict=False)))
        except msgspec.DecodeError as error:
            raise InputError(f"{where}: {error}") from error
    return entries
