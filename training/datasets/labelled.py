"""Labelled images, whatever format they came in."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeVar

import numpy as np

from ...models.errors import InputError
from ...models.images import Decoded, decode, upright_size
from ...models.sources import IMAGE_SUFFIXES, OTHER_PICTURE_SUFFIXES, list_images, read_image_file

T = TypeVar("T")


class Label(NamedTuple):
    name: str
    xyxy: tuple[float, ...]
    """Pixels from the upright picture's top left corner."""


@dataclass(frozen=True)
class LabelledImage:
    path: Path
    size_wh: tuple[int, int]
    objects: Sequence[Label]
    crowds: Sequence[Label] = ()
    """COCO's regions of objects that were not labelled one by one."""

    @property
    def xyxy(self) -> np.ndarray:
        return np.array([label.xyxy for label in self.objects], np.float32).reshape(-1, 4)

    @property
    def labels(self) -> list[str]:
        return [label.name for label in self.objects]


Splits = dict[str, Callable[[], list[LabelledImage]] | None]
"""A dataset's splits by name, each read only when called. None is a split that is declared but not on disk."""

UNSPLIT = "all"
STANDARD_SPLITS = ("train", "val", "valid", "test")
_REPLACEABLE_SUFFIXES = {*IMAGE_SUFFIXES, *OTHER_PICTURE_SUFFIXES, ".xml"}


def class_names(images: Iterable[LabelledImage]) -> list[str]:
    return sorted({name for image in images for name in image.labels})


def load(path: Path, at_least_wh: tuple[int, int] | None = None) -> Decoded:
    return read_picture(path, lambda data: decode(data, at_least_wh=at_least_wh))


def measure(picture: Path, declared_wh: Sequence[float] = (0, 0), where: str = "") -> tuple[int, int]:
    """A picture's upright size. Labels made for another size would all be misplaced, so that is an error."""
    size_wh = read_picture(picture, upright_size)
    if all(declared_wh) and tuple(declared_wh) != size_wh:
        cause = "labelled without its EXIF rotation" if tuple(declared_wh) == size_wh[::-1] else "resized since"
        raise InputError(
            f"{where}: the labels are for {declared_wh[0]:g}x{declared_wh[1]:g} pixels, "
            f"but {picture.name} is {size_wh[0]}x{size_wh[1]}. Was it {cause}?"
        )
    return size_wh


def checked_label(name: str, xyxy: Sequence[float], size_wh: tuple[int, int], where: str) -> Label:
    """The box cut to the picture, as labelling tools let it hang over the edge."""
    if not name:
        raise InputError(f"{where}: the object has no name")
    if not all(map(math.isfinite, xyxy)) or xyxy[2] <= xyxy[0] or xyxy[3] <= xyxy[1]:
        raise InputError(f"{where}: the box has no area")
    left, top, right, bottom = (
        float(min(max(value, 0), limit)) for value, limit in zip(xyxy, size_wh * 2, strict=True)
    )
    if right <= left or bottom <= top:
        raise InputError(f"{where}: the box lies outside the {size_wh[0]}x{size_wh[1]} picture")
    return Label(name, (left, top, right, bottom))


def enclose_rotated_box(xyxy: Sequence[float], degrees: float, location: str) -> Sequence[float]:
    """Return the axis-aligned box around `xyxy` rotated about its center, which is how CVAT stores a rotated box."""
    if not math.isfinite(degrees):
        raise InputError(f"{location}: the rotation is {degrees}, not an angle in degrees")
    left, top, right, bottom = xyxy
    width = right - left
    height = bottom - top
    # An inverted box stays as it is, for `checked_label` to reject.
    if degrees % 180 == 0 or min(width, height) <= 0:
        return xyxy
    # Rounded, so that a right angle gives exact coordinates.
    cosine = abs(round(math.cos(math.radians(degrees)), 12))
    sine = abs(round(math.sin(math.radians(degrees)), 12))
    x_margin = (width * cosine + height * sine - width) / 2
    y_margin = (width * sine + height * cosine - height) / 2
    return left - x_margin, top - y_margin, right + x_margin, bottom + y_margin


def reject_conflicting_labels(images: Sequence[LabelledImage], locations: Iterable[str]) -> None:
    """Raise InputError if two entries with different labels resolve to one file, since one of them has no image."""
    first_entries: dict[Path, tuple[LabelledImage, str]] = {}
    for image, location in zip(images, locations, strict=True):
        first_image, first_location = first_entries.setdefault(image.path, (image, location))
        if image != first_image:
            raise InputError(f"{location} and {first_location} both label {image.path}; is an image missing?")


def read_text(path: Path) -> str:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: must be saved as UTF-8") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    return text


def numbered_lines(path: Path) -> list[tuple[str, str]]:
    """Each line that is not blank, after the words that say where it is."""
    lines = enumerate(read_text(path).split("\n"), 1)
    return [(f"{path}, line {number}", line.strip()) for number, line in lines if line.strip()]


def visible_files(folder: Path, suffix: str) -> list[Path]:
    found = (path for path in folder.rglob("*") if path.suffix.lower() == suffix)
    return sorted(path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts))


class Pictures:
    """Finds a picture under a folder by the name that a label gives, which is often another machine's path."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._by_stem = folder, defaultdict(list)
        for path in list_images(folder):
            self._by_stem[path.stem].append(path)

    def find(self, name: str, where: str, near: Sequence[str] = ()) -> Path:
        """Among pictures of one name, the closest path wins, then one in a folder named in `near`."""
        given = PurePosixPath(name.replace("\\", "/"))
        found = self._by_stem.get(given.name)
        # In "frame.2", the text after the dot is part of the stem.
        if not found and given.suffix.lower() in _REPLACEABLE_SUFFIXES:
            found = self._by_stem.get(given.stem)
        if not found:
            raise InputError(f"{where}: {self._folder} holds no picture named {given.name!r}")

        def closeness(path: Path) -> tuple[int, bool, int]:
            folders = set(path.relative_to(self._folder).parent.parts)
            return len(folders & set(given.parent.parts)), path.name == given.name, len(folders & set(near))

        best, *others = sorted(found, key=closeness, reverse=True)
        if others and closeness(others[0]) == closeness(best):
            raise InputError(f"{where}: {given.name!r} could be {best} or {others[0]}")
        return best


def read_picture(path: Path, reader: Callable[[bytes], T]) -> T:
    try:
        return reader(read_image_file(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
