"""What the benchmarks share: where the data is, and how tables are printed."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

DATA = Path(os.environ.get("FRAMEWATCH_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")


def as_markdown(rows: Sequence[Sequence[object]]) -> str:
    """The first row is the heading."""
    return "".join(map(_line, [rows[0], ["---"] * len(rows[0]), *rows[1:]]))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, row by row as they are measured."""
    print(as_markdown([columns]), end="")
    for row in rows:
        print(_line(row), end="", flush=True)
    print()


def _line(row: Sequence[object]) -> str:
    return f"| {' | '.join(map(str, row))} |\n"
