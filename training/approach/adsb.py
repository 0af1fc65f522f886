"""OpenSky state vectors, filtered to the approaches to one runway."""

import csv
import gzip
import logging
import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO

import numpy as np

from ...models.errors import InputError
from .funnel import BINS, NAUTICAL_MILE
from .runway import Runway

COLUMNS = {
    "aircraft": ("icao24",),
    "time": ("time", "time_position"),
    "latitude": ("lat", "latitude"),
    "longitude": ("lon", "longitude"),
    "track": ("heading", "true_track"),
    "altitude": ("geoaltitude", "geo_altitude", "baroaltitude", "baro_altitude"),
}
"""As the historical database and the REST API name them. Of several, the first that is there is used."""
ON_GROUND = ("onground", "on_ground")
FLIGHT_GAP_SECONDS = 120
OFF_COURSE_DEGREES = 20
CONE_DEGREES = 10
STEEPEST_DEGREES = 6
LINED_UP_METRES = 100
"""Less than half the spacing of the closest parallel runways."""
DELIMITERS = ",;\t|"
MAX_HEADER_LINE = 20
"""Titles, comments and Excel's `sep=` line can precede the header."""
MAX_HEADER_CHARACTERS = 10_000
TIME_UNITS_PER_SECOND = (1, 10**3, 10**6, 10**9)
MIN_GROUND_SPEED = 10
MAX_GROUND_SPEED = 1000
"""In metres per second. The range is narrower than the step between two time units, so at most one unit fits."""
MIN_AIRBORNE_HEIGHT_METRES = 100
SPEED_STEP = 4
"""Speed is measured between reports this far apart, because consecutive ones can share a time in whole seconds."""
_BLANK = {"", "null", "none", "nan", "na", "n/a"}

log = logging.getLogger(__name__)


def read_approaches(paths: Sequence[Path], runway: Runway) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each position's metres before the threshold, right of the centreline and above the runway."""
    by_aircraft = defaultdict(set)
    for path in paths:
        file_reports = defaultdict(set)
        for aircraft, numbers in _nearby(path, runway):
            file_reports[aircraft].add(numbers)
        units_per_second = _infer_time_unit(file_reports.values(), path, runway)
        for aircraft, reports in file_reports.items():
            by_aircraft[aircraft].update((time / units_per_second, *values) for time, *values in reports)
    approaches = [flight for reports in by_aircraft.values() for flight in _flights(np.array(sorted(reports)), runway)]
    if not approaches:
        raise InputError(
            f"no approach to this runway among {len(by_aircraft)} aircraft near it; "
            "give the landing threshold, the true heading, and the elevation and altitudes in metres"
        )
    distances, laterals, heights = np.concatenate(approaches).T
    log.info("%d approaches, %d positions", len(approaches), len(distances))
    return distances, laterals, heights


def _infer_time_unit(reports_by_aircraft: Iterable[set[tuple[float, ...]]], path: Path, runway: Runway) -> int:
    """Return the time column's units per second: the value that gives the aircraft a plausible median ground speed."""
    speeds = []
    for reports in reports_by_aircraft:
        times, latitudes, longitudes, _, altitudes = _remove_repeated_positions(np.array(sorted(reports))).T
        positions = np.transpose(runway.locate(latitudes, longitudes))
        distances = np.linalg.norm(positions[SPEED_STEP:] - positions[:-SPEED_STEP], axis=1)
        durations = times[SPEED_STEP:] - times[:-SPEED_STEP]
        airborne = altitudes[SPEED_STEP:] > runway.elevation + MIN_AIRBORNE_HEIGHT_METRES
        with np.errstate(divide="ignore", invalid="ignore"):
            speeds.extend((distances / durations)[airborne & (distances > 0)])
    if not speeds:
        return 1
    median_speed = np.median(speeds)
    for units_per_second in TIME_UNITS_PER_SECOND:
        if MIN_GROUND_SPEED <= median_speed * units_per_second <= MAX_GROUND_SPEED:
            return units_per_second
    raise InputError(
        f"{path}: the times give a median ground speed of {median_speed:.3g} m per time unit; expected seconds, "
        "milliseconds, microseconds or nanoseconds. Did a spreadsheet round them?"
    )


def _remove_repeated_positions(reports: np.ndarray) -> np.ndarray:
    """A position is repeated until the next one is received."""
    return reports[np.r_[True, np.diff(reports[:, 1:3], axis=0).any(1)]]


def _flights(reports: np.ndarray, runway: Runway) -> Iterator[np.ndarray]:
    """One aircraft's passes down the funnel that descend and end low on the centreline."""
    times, latitudes, longitudes, tracks, altitudes = _remove_repeated_positions(reports).T
    (distances, laterals), heights = runway.locate(latitudes, longitudes), altitudes - runway.elevation
    inside = (distances >= 0) & (distances < BINS * NAUTICAL_MILE)
    inside &= np.abs((tracks - runway.heading + 180) % 360 - 180) < OFF_COURSE_DEGREES
    inside &= np.abs(laterals) < LINED_UP_METRES + distances * math.tan(math.radians(CONE_DEGREES))
    inside &= (heights > -100) & (heights < 100 + distances * math.tan(math.radians(STEEPEST_DEGREES)))
    points = np.transpose([distances, laterals, heights])[inside]
    for flight in np.split(points, np.flatnonzero(np.diff(times[inside]) > FLIGHT_GAP_SECONDS) + 1):
        if len(flight) < 3:
            continue
        (first_distance, _, first_height), (distance, lateral, height) = flight[0], flight[-1]
        descends = first_height - height > 0.02 * (first_distance - distance) > 0
        if descends and distance < 2 * NAUTICAL_MILE and abs(lateral) < LINED_UP_METRES:
            yield flight


def _nearby(path: Path, runway: Runway) -> Iterator[tuple[str, tuple[float, ...]]]:
    try:
        # Only call signs could hold more than ASCII, and they are not read.
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        with opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="") as file:
            yield from _read_rows(file, path, runway)
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise InputError(f"{path}: cannot be read as CSV: {error}") from error


def _read_rows(file: TextIO, path: Path, runway: Runway) -> Iterator[tuple[str, tuple[float, ...]]]:
    header, delimiter, header_line = _read_header(file, path)
    rows = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
    aircraft, *numeric = (_column(header, names, path) for names in COLUMNS.values())
    grounded = [header.index(name) for name in ON_GROUND if name in header]
    reach = (BINS + 1) / 60
    reach_across = reach / max(math.cos(math.radians(runway.latitude)), 1e-3)

    def number(row: list[str], column: int) -> float:
        try:
            return float(row[column].replace(",", "."))
        except ValueError:
            if row[column].strip().lower() in _BLANK:
                return math.nan
            if column == numeric[0]:
                with suppress(ValueError):
                    return _parse_iso_time(row[column])
            expected = "a number or an ISO 8601 time" if column == numeric[0] else "a number"
            raise InputError(
                f"{path}, line {header_line + rows.line_num}: {header[column]} is {row[column]!r}, not {expected}"
            ) from None

    for row in rows:
        if len(row) != len(header):
            if "".join(row).strip():
                raise InputError(
                    f"{path}, line {header_line + rows.line_num}: has {len(row)} fields, the header {len(header)}"
                )
        elif abs(number(row, numeric[1]) - runway.latitude) < reach:
            numbers = tuple(number(row, column) for column in numeric)
            near = abs((numbers[2] - runway.longitude + 180) % 360 - 180) < reach_across
            flying = not any(row[column].strip().lower() in ("true", "1") for column in grounded)
            if near and flying and all(map(math.isfinite, numbers)):
                yield row[aircraft].strip().lower(), numbers


def _read_header(file: TextIO, path: Path) -> tuple[list[str], str, int]:
    """Read up to and including the header. Return its column names, its delimiter and its line number."""
    for line_number in range(1, MAX_HEADER_LINE + 1):
        line = file.readline(MAX_HEADER_CHARACTERS)
        if "\0" in line:
            raise InputError(f"{path}: must be a CSV file saved as UTF-8")
        delimiter = max(DELIMITERS, key=line.count)
        fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        header = [name.strip().lower() for name in fields]
        if sum(any(name in header for name in names) for names in COLUMNS.values()) > len(COLUMNS) / 2:
            return header, delimiter, line_number
    expected = ", ".join(names[0] for names in COLUMNS.values())
    raise InputError(f"{path}: has no column names in its first {MAX_HEADER_LINE} lines; expected OpenSky's {expected}")


def _parse_iso_time(text: str) -> float:
    """Return Unix seconds. A time without a zone is UTC, as all of OpenSky's are."""
    time = datetime.fromisoformat(text.strip())
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def _column(header: list[str], names: Sequence[str], path: Path) -> int:
    if found := [header.index(name) for name in names if name in header]:
        return found[0]
    raise InputError(f"{path}: has no column {' or '.join(names)}; expected OpenSky state vectors, in metres")
