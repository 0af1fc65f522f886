"""Pascal VOC: one XML file per picture."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, TreeBuilder, indent
from xml.parsers import expat

from ...models.errors import InputError
from .labelled import (
    STANDARD_SPLITS,
    UNSPLIT,
    LabelledImage,
    Pictures,
    Splits,
    checked_label,
    enclose_rotated_box,
    measure,
    numbered_lines,
    reject_conflicting_labels,
    visible_files,
)

CORNERS = ("xmin", "ymin", "xmax", "ymax")
PICTURE_FOLDER = "JPEGImages"
FIRST_CLASS_ID = 0


def find_splits(root: Path) -> Splits:
    """The lists in ImageSets/Main, or else the folders train, val and test, or else everything."""
    if lists := visible_files(root / "ImageSets" / "Main", ".txt"):
        return {listing.stem: partial(_read_listed, root, listing) for listing in lists}
    folders = {name: root / name for name in STANDARD_SPLITS if (root / name).is_dir()}
    return {
        name: partial(_read_folder, folder)
        for name, folder in (folders or {UNSPLIT: root}).items()
        if visible_files(folder, ".xml")
    }


def read_classes(root: Path) -> dict[int, str]:
    """VOC has no class ids, so the names in all annotation files are numbered in sorted order."""
    directories = [root / name for name in ("Annotations", *STANDARD_SPLITS) if (root / name).is_dir()]
    files = [file for directory in directories or [root] for file in visible_files(directory, ".xml")]
    names = {(name.text or "").strip() for file in files for name in _parse(file).iterfind("object/name")}
    return dict(enumerate(sorted(names - {""}), FIRST_CLASS_ID))


def write(root: Path, split: str, images: Sequence[LabelledImage], classes: Mapping[int, str]) -> None:
    """`classes` is unused, because VOC stores names."""
    for folder in ("Annotations", "ImageSets/Main"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for image in images:
        annotation = Element("annotation")
        SubElement(annotation, "filename").text = image.path.name
        _add_fields(SubElement(annotation, "size"), ("width", "height", "depth"), (*image.size_wh, 3))
        for name, xyxy in image.objects:
            item = SubElement(annotation, "object")
            _add_fields(item, ("name", "difficult"), (name, 0))
            _add_fields(SubElement(item, "bndbox"), CORNERS, [f"{value:.2f}" for value in xyxy])
        indent(annotation)
        ElementTree(annotation).write(root / "Annotations" / f"{image.path.stem}.xml", "utf-8")
    listing = root / "ImageSets" / "Main" / f"{split}.txt"
    listing.write_text("".join(f"{image.path.stem}\n" for image in images), "utf-8")


def _add_fields(parent: Element, tags: Sequence[str], values: Sequence[object]) -> None:
    for tag, value in zip(tags, values, strict=True):
        SubElement(parent, tag).text = str(value)


def _read_listed(root: Path, listing: Path) -> list[LabelledImage]:
    folder, pairs = root / PICTURE_FOLDER, []
    pictures = Pictures(folder if folder.is_dir() else root)
    for where, line in numbered_lines(listing):
        try:
            picture = pictures.find(line, where)
        except InputError:
            # The lists for one class end each line with 1, 0 or -1.
            picture = pictures.find(re.sub(r"\s+(-1|0|1)$", "", line), where)
        name = picture.relative_to(folder) if folder.is_dir() else Path(picture.name)
        pairs.append((root / "Annotations" / name.with_suffix(".xml"), picture))
    return _read_pairs(pairs)


def _read_folder(folder: Path) -> list[LabelledImage]:
    pictures = Pictures(folder)
    files = visible_files(folder, ".xml")
    return _read_pairs([(file, pictures.find(file.stem, str(file), file.parent.parts)) for file in files])


def _read_pairs(pairs: Sequence[tuple[Path, Path]]) -> list[LabelledImage]:
    annotations = [_parse(file) for file, _ in pairs]
    texts = (
        item.findtext(tag, "").strip()
        for each in annotations
        for item in each.iterfind("object/bndbox")
        for tag in CORNERS
    )
    # The format counts whole pixels from 1. Tools that write decimals or a 0 measure from the picture's edge.
    one_based = all(text.isdecimal() and int(text) > 0 for text in texts)
    images = [_read_image(*pair, annotation, one_based) for pair, annotation in zip(pairs, annotations, strict=True)]
    reject_conflicting_labels(images, (str(file) for file, _ in pairs))
    return images


def _parse(file: Path) -> Element:
    """Each element carries its place in the file as the attribute `where`."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler = lambda tag, _: builder.start(
        tag, {"where": f"{file}, line {parser.CurrentLineNumber}"}
    )
    parser.EndElementHandler, parser.CharacterDataHandler = builder.end, builder.data
    try:
        parser.Parse(file.read_bytes(), True)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise InputError(f"{file}, line {parser.CurrentLineNumber}: not readable as XML ({error})") from error
    annotation = builder.close()
    if annotation.tag != "annotation":
        raise InputError(f"{file}, line 1: expected VOC's <annotation>, got <{annotation.tag}>")
    return annotation


def _read_image(file: Path, picture: Path, annotation: Element, one_based: bool) -> LabelledImage:
    declared = [
        _number(annotation, f"size/{side}") if annotation.findtext(f"size/{side}") else 0
        for side in ("width", "height")
    ]
    size_wh, objects = measure(picture, declared, str(file)), []
    for item in annotation.iterfind("object"):
        left, top, right, bottom = (_number(item, f"bndbox/{corner}") for corner in CORNERS)
        xyxy = (left - one_based, top - one_based, right, bottom)
        rotation = item.find("attributes/attribute[name='rotation']")
        if rotation is not None:
            xyxy = enclose_rotated_box(xyxy, _number(rotation, "value"), rotation.attrib["where"])
        objects.append(checked_label(item.findtext("name", "").strip(), xyxy, size_wh, item.attrib["where"]))
    return LabelledImage(picture, size_wh, objects)


def _number(parent: Element, path: str) -> float:
    element = parent.find(path)
    if element is None:
        raise InputError(f"{parent.attrib['where']}: <{parent.tag}> has no {path}")
    try:
        return float(element.text or "")
    except ValueError as error:
        raise InputError(f"{element.attrib['where']}: {path} is {element.text!r}, not a number") from error
