"""A study's results as a folder of tables and plots, and as text."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np
from matplotlib.figure import Figure

from ...models.drift.accuracy import COVERAGE
from ...models.drift.extractors import Recipe
from ...models.errors import InputError
from ...models.files import new_folder
from ..datasets.labelled import read_text
from .analysis import MEASURES, Analysis, Row

STUDY_FORMAT = 1
STUDY_FILE = "study.json"
_TITLES = {"ap": "AP", "ap_small": "AP small", "ap_medium": "AP medium", "ap_large": "AP large"}
_TITLES |= {"rfid": "RFID", "rkid": "RKID", "rkid_paper": "RKID (paper)", "shift": "Shift", "confidence": "Confidence"}


class _Measured(msgspec.Struct):
    format: int
    recipe: Recipe
    rows: list[Row]
    """This site's own."""


def publish(folder: Path, recipe: Recipe, rows: list[Row], analysis: Analysis) -> None:
    content = msgspec.structs.asdict(_Measured(STUDY_FORMAT, recipe, rows)) | {"analysis": analysis}
    with new_folder(folder) as scratch:
        (scratch / STUDY_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(content)))
        with (scratch / "table.csv").open("w", newline="", encoding="utf-8-sig") as file:
            lines = ([_as_cell(value) for value in msgspec.structs.astuple(row)] for row in analysis.rows)
            csv.writer(file).writerows([Row.__struct_fields__, *lines])
        _draw_correlations(analysis).savefig(scratch / "correlations.png")
        _draw_predictions(analysis).savefig(scratch / "predictions.png")


def read_rows(folder: Path, recipe: Recipe) -> list[Row]:
    try:
        study = msgspec.json.decode(read_text(folder / STUDY_FILE), type=_Measured)
    except msgspec.DecodeError as error:
        raise InputError(f"{folder}: not the output of `drift study`: {error}") from error
    if study.format > STUDY_FORMAT:
        raise InputError(f"{folder}: study format {study.format} needs a newer Framewatch")
    # A study measures shifts as ratios, which the precision does not change.
    if msgspec.structs.replace(study.recipe, precision=recipe.precision) != recipe:
        raise InputError(f"{folder}: was measured with {study.recipe}, but the baseline holds {recipe}")
    if not study.rows or study.rows[0].kind is not None or study.rows[0].ap <= 0:
        raise InputError(f"{folder}: its first row must be the set without drift")
    return study.rows


def describe(analysis: Analysis) -> Iterator[str]:
    """As Markdown tables."""
    sets = ([row.site, row.name, *(getattr(row, name) for name in _TITLES)] for row in analysis.rows)
    yield from _table(["Site", "Set", *_TITLES.values()], list(sets))
    lines = [
        [_TITLES[each.measure], _TITLES[each.score], each.pearson, f"{each.slope:.3g} x {each.intercept:+.3f}"]
        for each in analysis.correlations
    ]
    yield from _table(["Drop in", "Score", "Pearson", "Line"], lines)
    checks = [
        [each.predictors, len(each.true), each.pearson, each.absolute_error, f"{each.coverage:.0%}", each.width]
        for each in analysis.validations
    ]
    columns = [
        "Leaving one kind out",
        "Sets",
        "Pearson",
        "Absolute error",
        f"In the {COVERAGE:.0%} interval",
        "Its width",
    ]
    yield from _table(columns, checks)


def _table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    for row in (columns, ["---"] * len(columns), *rows):
        cells = ("-" if cell is None else f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
    yield ""


def _as_cell(value: object) -> object:
    """A spreadsheet would run a name that looks like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _draw_correlations(analysis: Analysis) -> Figure:
    figure, scores = Figure((14, 7), layout="constrained"), ("rfid", "rkid")
    grid = figure.subplots(len(scores), len(MEASURES))
    for each in analysis.correlations:
        if each.score in scores:
            axes, (x, y) = grid[scores.index(each.score), MEASURES.index(each.measure)], np.transpose(each.points)
            axes.scatter(x, y)
            axes.axline((x.mean(), each.intercept + each.slope * x.mean()), slope=each.slope, color="C1")
            axes.set(
                xlabel=_TITLES[each.score], ylabel=f"drop in {_TITLES[each.measure]}", title=f"r = {each.pearson:.2f}"
            )
    return figure


def _draw_predictions(analysis: Analysis) -> Figure:
    figure = Figure((11, 5), layout="constrained")
    figure.suptitle("Each kind of condition, predicted from the others")
    for axes, each in zip(figure.subplots(1, 2, sharey=True), analysis.validations, strict=True):
        value, low, high = np.array([(drop.value, drop.low, drop.high) for drop in each.predicted]).T
        axes.errorbar(each.true, value, (value - low, high - value), fmt="o", elinewidth=0.7)
        axes.axline((0, 0), slope=1, color="grey")
        axes.set(xlabel="true AP drop", ylabel="predicted AP drop", title=each.predictors)
    return figure
