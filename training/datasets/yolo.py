"""YOLO: one text file per picture, with a box or a polygon on each line."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import yaml

from ...models.errors import InputError
from ...models.sources import find_images, list_images
from .labelled import (
    STANDARD_SPLITS,
    UNSPLIT,
    LabelledImage,
    Pictures,
    Splits,
    measure,
    numbered_lines,
    read_text,
    visible_files,
)
from .yolo_rows import convert_to_label, parse_row, reject_other_layouts, remove_keypoints

PICTURE_FOLDER = "images"
FIRST_CLASS_ID = 0
NAME_LISTS = ("classes.txt", "obj.names", "labels/classes.txt", "_darknet.labels")
_LABEL_ROW = re.compile(rb"(\xef\xbb\xbf)?\s*\d[\d.]*([ \t]+[-+.\d][-+.\deE]*){4}")
"""Matches the start of a label file, but not of an image list or a README."""


def find_splits(path: Path) -> Splits:
    """From a YAML file, a folder with one, or a folder with a list of class names."""
    if config_file := _find_config_file(path):
        return _configured_splits(config_file)
    if names := read_classes(path):
        return {UNSPLIT: partial(_read, path, [path], names, 0)}
    return {}


def read_classes(path: Path) -> dict[int, str]:
    """Return the class names by id, or nothing if `path` has neither a YAML file nor a list of names."""
    if config_file := _find_config_file(path):
        return dict(sorted(_class_names(config_file, _load_config(config_file)).items()))
    for name in NAME_LISTS:
        if (path / name).is_file():
            return dict(enumerate(line for _, line in numbered_lines(path / name)))
    return {}


def write(root: Path, split: str, images: Sequence[LabelledImage], classes: Mapping[int, str]) -> None:
    class_ids = {name: class_id for class_id, name in classes.items()}
    (root / "labels").mkdir(parents=True, exist_ok=True)
    for image in images:
        rows = []
        for name, xyxy in image.objects:
            corners = np.reshape(xyxy, (2, 2)) / image.size_wh
            numbers = " ".join(f"{value:.7f}" for value in (*corners.mean(0), *np.ptp(corners, axis=0)))
            rows.append(f"{class_ids[name]} {numbers}\n")
        (root / "labels" / f"{image.path.stem}.txt").write_text("".join(rows), "utf-8")
    has_consecutive_ids = list(classes) == list(range(len(classes)))
    names = list(classes.values()) if has_consecutive_ids else dict(classes)
    config = {split: PICTURE_FOLDER, "nc": len(classes), "names": names}
    (root / "data.yaml").write_text(yaml.safe_dump(config, allow_unicode=True, sort_keys=False), "utf-8")


def _find_config_file(path: Path) -> Path | None:
    if path.is_file():
        return path
    return min(sorted(path.glob("[!.]*.y*ml")), key=lambda file: file.stem != "data", default=None)


def _load_config(file: Path) -> Any:
    try:
        # BaseLoader keeps a class called "no" or "007" as text.
        return yaml.load(read_text(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{file}: {' '.join(str(error).split())}") from error


def _configured_splits(file: Path) -> Splits:
    config = _load_config(file)
    names = _class_names(file, config)
    keypoint_value_count = _get_keypoint_value_count(file, config)
    splits: Splits = {}
    for split, entries in config.items():
        entries = [entries] if isinstance(entries, str) else entries
        if split in ("path", "names", "nc", "download", "kpt_shape", "flip_idx") or not isinstance(entries, list):
            continue
        if not (entries := [entry for entry in entries if entry and isinstance(entry, str) and len(entry) < 255]):
            continue
        places = [place for entry in entries if (place := _locate(file.parent, str(config.get("path", "")), entry))]
        if len(places) == len(entries):
            splits[split] = partial(_read, file.parent, places, names, keypoint_value_count)
        elif split in STANDARD_SPLITS:
            splits[split] = None
    if not any(splits.values()):
        raise InputError(f"{file}: none of the folders that it names is there")
    return splits


def _class_names(file: Path, config: Any) -> dict[int, str]:
    names = config.get("names") if isinstance(config, dict) else None
    numbered = list(enumerate(names) if isinstance(names, list) else names.items() if isinstance(names, dict) else [])
    if not numbered or not all(str(index).isdecimal() and isinstance(name, str) for index, name in numbered):
        raise InputError(f"{file}: needs `names`, a list of the class names")
    return {int(index): name for index, name in numbered}


def _get_keypoint_value_count(file: Path, config: Mapping[str, Any]) -> int:
    """Return how many values follow the box in each row of a pose dataset, or 0 for other tasks."""
    match config.get("kpt_shape"):
        case None | "":
            return 0
        case [str(keypoint_count), "2" | "3" as dimensions] if keypoint_count.isdecimal():
            return int(keypoint_count) * int(dimensions)
        case shape:
            raise InputError(f"{file}: `kpt_shape` is {shape!r}, expected [number of keypoints, 2 or 3]")


def _locate(folder: Path, base: str, entry: str) -> Path | None:
    """Exports name folders from one level down ("../train/images") or as they were on another machine."""
    given = PurePosixPath(entry.replace("\\", "/"))
    # A lone last part, such as "images", could be another split's folder.
    tails = [folder.joinpath(*given.parts[start:]) for start in range(1, len(given.parts) - (given.name == "images"))]
    places = [folder / base / given, folder / given]
    return next(
        (place for place in (tails + places if given.parts[:1] == ("..",) else places + tails) if place.exists()), None
    )


def _read(
    root: Path, sources: Sequence[Path], names: Mapping[int, str], keypoint_value_count: int
) -> list[LabelledImage]:
    paths = [path for source in sources for path in _list_source_images(root, source)]
    files = [_find_label_file(path) for path in paths]
    if not any(files):
        raise InputError(f"{sources[0]}: no picture has a .txt label beside it or in a matching `labels` folder")
    # A list of images can be any subset, so the labels around it matter only where a listed image has none.
    directories = {source for source in sources if source.is_dir()}
    unlabelled_directories = {path.parent for path, file in zip(paths, files, strict=True) if file is None}
    directories |= {
        directory for directory in unlabelled_directories if not any(map(directory.is_relative_to, directories))
    }
    _reject_orphan_labels(sorted(directories))
    rows_by_image = [[parse_row(*line, names) for line in numbered_lines(file)] if file else [] for file in files]
    if keypoint_value_count:
        rows_by_image = [[remove_keypoints(row, keypoint_value_count) for row in rows] for rows in rows_by_image]
    reject_other_layouts([row for rows in rows_by_image for row in rows])
    images = []
    for path, rows in zip(paths, rows_by_image, strict=True):
        size_wh = measure(path)
        images.append(LabelledImage(path, size_wh, [convert_to_label(row, size_wh) for row in rows]))
    return images


def _list_source_images(root: Path, source: Path) -> list[Path]:
    """`source` is a directory, or a text file that lists images under `root`."""
    if source.suffix != ".txt":
        return list_images(source)
    pictures = Pictures(root)
    return [pictures.find(line, location) for location, line in numbered_lines(source)]


def _get_label_locations(path: Path) -> list[Path]:
    """Return `path` with its last `images` component replaced by `labels`, if it has one, and then `path` itself."""
    parts = path.absolute().parts
    swapped = [
        Path(*parts[:index], "labels", *parts[index + 1 :])
        for index, part in enumerate(parts)
        if part == PICTURE_FOLDER
    ]
    return [*swapped[-1:], Path(*parts)]


def _find_label_file(image_path: Path) -> Path | None:
    """None stands for an image without objects."""
    return next((file for file in _get_label_locations(image_path.with_suffix(".txt")) if file.is_file()), None)


def _reject_orphan_labels(image_directories: Iterable[Path]) -> None:
    """Raise InputError for a label file that has rows but no image, since its objects would be lost."""
    for image_directory in image_directories:
        expected_files = {
            file for image in find_images(image_directory) for file in _get_label_locations(image.with_suffix(".txt"))
        }
        files = [
            file for directory in _get_label_locations(image_directory) for file in visible_files(directory, ".txt")
        ]
        unmatched_files = [file for file in files if file not in expected_files]
        # On a file system that ignores case, A.txt is the label of a.jpg.
        found_names = {str(file).casefold() for file in expected_files.difference(files) if file.is_file()}
        orphans = [
            file for file in unmatched_files if str(file).casefold() not in found_names and _has_label_rows(file)
        ]
        if orphans:
            raise InputError(
                f"{orphans[0]}: has no image named {orphans[0].stem!r}; restore the image, or rename or delete the "
                f"label file (label files without an image: {len(orphans)})"
            )


def _has_label_rows(file: Path) -> bool:
    return file.is_file() and _LABEL_ROW.match(file.read_bytes()) is not None
