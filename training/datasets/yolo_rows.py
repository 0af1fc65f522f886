"""The rows of YOLO label files. A row does not name its task, so ambiguous layouts are checked over a whole split."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...models.errors import InputError
from .labelled import Label, checked_label

BOX_VALUE_COUNT = 4
MIN_POLYGON_VALUE_COUNT = 6
MAX_PREDICTION_VALUE_COUNT = 2
"""A predicted row can end in a confidence and a track id."""
MAX_OVERHANG_FRACTION = 0.5
"""Of the image size. Coordinates further outside the image are not normalized."""
TOLERANCE_FRACTION = 0.01
"""Of the image size, in tests of whether a point lies inside a box or the image."""
MIN_ENCLOSED_KEYPOINT_FRACTION = 0.9
MIN_OUTLIER_ROW_FRACTION = 0.25
VISIBLE_KEYPOINT_FLAG = 2


class Row(NamedTuple):
    location: str
    """The file and line, for error messages."""
    class_name: str
    values: np.ndarray


def parse_row(location: str, line: str, names: Mapping[int, str]) -> Row:
    try:
        index, *values = map(float, line.split())
    except ValueError as error:
        raise InputError(f"{location}: expected numbers with spaces between them, got {line[:60]!r}") from error
    if not index.is_integer() or int(index) not in names:
        raise InputError(f"{location}: class {index:g} is not one of the {len(names)} named classes")
    return Row(location, names[int(index)], np.array(values))


def remove_keypoints(row: Row, keypoint_value_count: int) -> Row:
    """Return only the box of a pose row."""
    expected_count = BOX_VALUE_COUNT + keypoint_value_count
    is_pose = expected_count <= len(row.values) <= expected_count + MAX_PREDICTION_VALUE_COUNT
    if not is_pose and len(row.values) != BOX_VALUE_COUNT:
        raise InputError(
            f"{row.location}: `kpt_shape` needs {expected_count} numbers after the class, got {len(row.values)}"
        )
    return row._replace(values=row.values[:BOX_VALUE_COUNT])


def reject_other_layouts(rows: Sequence[Row]) -> None:
    """Raise InputError if a split's rows have the length of a box or polygon but another meaning."""
    finite_rows = [row for row in rows if np.isfinite(row.values).all()]
    scored_rows = [row for row in finite_rows if len(row.values) == BOX_VALUE_COUNT + 1]
    if _has_leading_confidence(scored_rows):
        raise InputError(
            f"{scored_rows[0].location}: the confidence seems to precede the box; it must be the last number"
        )
    long_rows = [row for row in finite_rows if len(row.values) >= MIN_POLYGON_VALUE_COUNT]
    if not long_rows:
        return
    if _has_visibility_flags(long_rows) or any(_has_keypoints(long_rows, dimensions) for dimensions in (2, 3)):
        raise InputError(
            f"{long_rows[0].location}: the rows look like boxes followed by keypoints, not polygons; "
            "set `kpt_shape` in the dataset's YAML file"
        )
    if all(_has_track_id(row.values) for row in long_rows):
        raise InputError(f"{long_rows[0].location}: the rows seem to end in a confidence and a track id; remove both")


def convert_to_label(row: Row, size_wh: tuple[int, int]) -> Label:
    """Return the row's box, or the box that encloses its polygon or oriented box, in pixels."""
    value_count = len(row.values)
    if value_count == BOX_VALUE_COUNT + 1 and not 0 <= row.values[-1] <= 1:
        raise InputError(
            f"{row.location}: {row.values[-1]:g} after the box is not a confidence from 0 to 1; "
            "remove a track id, and give a rotated box as its 4 corners"
        )
    if value_count in (BOX_VALUE_COUNT, BOX_VALUE_COUNT + 1):
        corners = _get_box_corners(row.values)
    elif value_count >= MIN_POLYGON_VALUE_COUNT and value_count % 2 == 0:
        points = row.values.reshape(-1, 2)
        corners = np.array([points.min(0), points.max(0)])
    else:
        raise InputError(
            f"{row.location}: expected a box of 4 numbers or a polygon of 3 or more points, got {value_count} numbers; "
            "keypoints need `kpt_shape` in the dataset's YAML file, and a polygon cannot have a confidence"
        )
    if np.abs(corners - 0.5).max() > 0.5 + MAX_OVERHANG_FRACTION:
        raise InputError(f"{row.location}: coordinates must be fractions of the image size from 0 to 1, not pixels")
    return checked_label(row.class_name, (corners * size_wh).ravel().tolist(), size_wh, row.location)


def _get_box_corners(values: np.ndarray) -> np.ndarray:
    """Read the first four values as the box's center and size."""
    center = values[:2]
    half_size = values[2:4] / 2
    return np.array([center - half_size, center + half_size])


def _is_box_inside_image(values: np.ndarray) -> bool:
    return bool(np.abs(_get_box_corners(values) - 0.5).max() <= 0.5 + TOLERANCE_FRACTION)


def _are_inside_box(points: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.asarray((np.abs(points - values[:2]) <= values[2:4] / 2 + TOLERANCE_FRACTION).all(axis=-1))


def _has_leading_confidence(rows: Sequence[Row]) -> bool:
    """Return whether the boxes fit the image only if the first value is skipped."""
    fit_from_first_value = all(_is_box_inside_image(row.values) for row in rows)
    fit_from_second_value = all(_is_box_inside_image(row.values[1:]) for row in rows)
    return fit_from_second_value and not fit_from_first_value


def _has_track_id(values: np.ndarray) -> bool:
    confidence, track_id = values[-2:]
    return bool(0 < confidence < 1 and track_id >= 1 and track_id.is_integer())


def _has_visibility_flags(rows: Sequence[Row]) -> bool:
    """Return whether every third value after the box is one of COCO's visibility flags."""
    if any((len(row.values) - BOX_VALUE_COUNT) % 3 for row in rows):
        return False
    flags = np.concatenate([row.values[BOX_VALUE_COUNT + 2 :: 3] for row in rows])
    return bool(np.isin(flags, (0, 1, VISIBLE_KEYPOINT_FLAG)).all() and VISIBLE_KEYPOINT_FLAG in flags)


def _has_keypoints(rows: Sequence[Row], dimensions: int) -> bool:
    """Return whether each row is a box that encloses the points after it, of `dimensions` values each.

    A small polygon can pass that test too. It differs in that its second vertex, which a pose row uses for the box's
    size, lies near its other vertices.
    """
    enclosed = []
    for row in rows:
        if (len(row.values) - BOX_VALUE_COUNT) % dimensions or not _is_box_inside_image(row.values):
            return False
        points = row.values[BOX_VALUE_COUNT:].reshape(-1, dimensions)[:, :2]
        # A keypoint that was not labelled is at (0, 0).
        enclosed.extend(_are_inside_box(points[points.any(axis=1)], row.values))
    outlier_count = sum(not _are_inside_box(row.values[2:4], row.values) for row in rows)
    encloses_points = sum(enclosed) >= MIN_ENCLOSED_KEYPOINT_FRACTION * len(enclosed)
    return encloses_points and outlier_count >= MIN_OUTLIER_ROW_FRACTION * len(rows)
