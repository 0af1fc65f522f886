"""`make bench [ARGS="PART..."]`, on an idle Linux machine with two cores or more. Exits with 1 if a target is missed.

A run of all parts writes its tables into docs/speed.md and docs/sizing.md.
"""

import os
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from common import as_markdown

from . import camera, debris, drift, kafka, sizing, tools
from .timing import CORES, ONE_CORE, ROOT, Results

PARTS = {"camera": camera, "kafka": kafka, "debris": debris, "drift": drift, "tools": tools}


def write_docs(tables: dict[str, list[list[str]]]) -> None:
    """Each table replaces the one under its marker."""
    for page in (ROOT / "docs" / name for name in ("speed.md", "sizing.md")):
        marked = r"(<!-- table: (\w+) -->\n)(?:\|.*\n)*"
        page.write_text(re.sub(marked, lambda found: found[1] + as_markdown(tables[found[2]]), page.read_text()))


def main(chosen: list[str]) -> int:
    if not PARTS.keys() >= set(chosen):
        sys.exit(f"the parts are {', '.join(PARTS)}")
    if len(CORES) < 2:
        sys.exit("two cores are needed")
    os.sched_setaffinity(0, CORES[-1:])
    ONE_CORE.limit_libraries()
    with TemporaryDirectory() as scratch, kafka.BROKERS:
        results = Results(Path(scratch))
        for name in chosen or PARTS:
            PARTS[name].measure(results)
    tables = {"targets": [["Work", "Framewatch", "Opponent", "Result", "Target"], *results.targets], **results.tables}
    if not chosen:
        write_docs(tables := tables | {"sizing": sizing.table(results.costs)})
    print(*map(as_markdown, tables.values()), sep="\n")
    return results.missed


sys.exit(main(sys.argv[1:]))
