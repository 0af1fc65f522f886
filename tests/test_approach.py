import csv
import gzip
import re
from datetime import UTC, datetime

import numpy as np
import pytest
from support import framewatch

from framewatch.models.errors import InputError
from framewatch.training.approach.adsb import read_approaches
from framewatch.training.approach.funnel import Funnel, Pose
from framewatch.training.approach.runway import Runway
from framewatch.training.simulator.airport import SITES, Airport
from framewatch.training.simulator.cockpit import CONDITIONS, SIDE, render

RUNWAY = Runway(59.6372, 17.9132, 10.4, 30)
HEADER = "time,icao24,lat,lon,velocity,heading,vertrate,callsign,onground,baroaltitude,geoaltitude"


def flight(name, start, offset=0.0, slope=0.0524, floor=15, outbound=False):
    distances = np.arange(16_000, -500, -70.0)[:: -1 if outbound else 1]
    places = zip(distances, *RUNWAY.place(distances, np.full(len(distances), offset)), strict=True)
    heading = (RUNWAY.heading + 180 * outbound) % 360
    return [
        f"{start + second},{name},{lat:.6f},{lon:.6f},70,{heading},-3.7,SAS1  ,False,,{30 + floor + slope * away:.1f}"
        for second, (away, lat, lon) in enumerate(places)
    ]


LANDINGS = flight("a", 0, -10) + flight("b", 100, 30) + flight("a", 9000, 10)
OTHERS = flight("parallel", 0, 230) + flight("level", 0, slope=0, floor=90) + flight("high", 0, floor=2000)
OTHERS += [*flight("departure", 0, outbound=True), "5,lost,,,,,,,False,,", "5,far,10,10,70,10,0,X,False,100,100"]
TABLE = "\n".join([HEADER, *sorted(LANDINGS + OTHERS, key=lambda line: int(line.partition(",")[0]))]) + "\n"


def replace_times(table, format_time):
    return re.sub(r"(?m)^\d+", lambda match: str(format_time(int(match[0]))), table)


def approaches(tmp_path, content, name="states.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return np.array(read_approaches([tmp_path / name], RUNWAY))


def test_positions_agree_with_the_length_of_a_minute_of_arc():
    """At 45°, WGS 84 gives 1,852.2 m along a meridian and 1,314.1 m along a parallel."""
    north = Runway(45, 179.99, 0, 0).locate(np.array([45 - 1 / 60, 45]), np.array([179.99, -180 + 1 / 60 - 0.01]))
    np.testing.assert_allclose(north, [[1852.2, 0], [0, 1314.1]], atol=0.2)


def test_only_landings_on_the_runway_shape_the_funnel(tmp_path):
    funnel = Funnel.fit(*approaches(tmp_path, TABLE))
    np.testing.assert_allclose(funnel.lateral_mean, 10, atol=0.1)
    np.testing.assert_allclose(funnel.lateral_spread, np.std([-10, 10, 30]), atol=0.2)
    np.testing.assert_allclose(funnel.height_mean, Funnel.glide_path().height_mean, atol=2)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("excel.csv", lambda text: "\ufeff" + text.replace("\n", "\r\n") + ",,,\r\n\r\n"),
        ("german.csv", lambda text: text.replace(",", ";").replace(".", ",").replace("SAS", "SÄS").encode("cp1252")),
        ("tabs.txt", lambda text: text.replace(",", "\t").upper()),
        ("spaced.csv", lambda text: text.replace(",", ", ")),
        ("rest.csv", lambda text: text.replace("lat,lon", "latitude,longitude").replace("heading", "true_track")),
        ("title.csv", lambda text: "Arrivals; 2 January, by icao24,,,\n\n# from OpenSky\n" + text),
        ("sep.csv", lambda text: "sep=;\r\n" + text.replace(",", ";")),
        ("pipes.csv", lambda text: "sep=|\n" + text.replace(",", "|")),
        ("milliseconds.csv", lambda text: replace_times(text, lambda seconds: (1_800_000_000 + seconds) * 1000)),
        ("elapsed-milliseconds.csv", lambda text: replace_times(text, lambda seconds: seconds * 1000)),
        ("nanoseconds.csv", lambda text: replace_times(text, lambda seconds: (1_800_000_000 + seconds) * 10**9)),
        ("iso.csv", lambda text: replace_times(text, lambda seconds: datetime.fromtimestamp(1.8e9 + seconds, UTC))),
        ("hour.csv.gz", lambda text: gzip.compress(text.encode())),
    ],
)
def test_tables_as_people_save_them_give_the_same_positions(tmp_path, name, save):
    expected = approaches(tmp_path, TABLE)
    np.testing.assert_array_equal(np.sort(approaches(tmp_path, save(TABLE), name)), np.sort(expected))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE.replace("lat,", "x,"), "no column lat or latitude"),
        (TABLE + "1,a,north,1,1,1,1,X,False,1,1\n", "lat is 'north'"),
        (TABLE + "1,a,59.6\n", "3 fields"),
        (TABLE.encode("utf-16"), "UTF-8"),
        ("\n".join([HEADER, *OTHERS]), "no approach"),
        ("", "no column"),
        ("Arrivals\n\n" + HEADER + "\n1,a,north,1,1,1,1,X,False,1,1\n", "line 4: lat is 'north'"),
        (replace_times(TABLE, lambda seconds: f"{(1.8e9 + seconds) * 1000:.5E}"), "round"),
        (replace_times(TABLE, lambda seconds: 46_000 + seconds / 86_400), "expected seconds"),
        (replace_times(TABLE, lambda seconds: "01/02/2027 10:00"), "time is '01/02/2027 10:00', not .* ISO 8601"),
    ],
    ids=range(10),
)
def test_bad_tables_name_their_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        approaches(tmp_path, content)


def test_poses_follow_the_papers_distributions():
    funnel = Funnel.glide_path()
    poses = np.array(funnel.draw(np.random.default_rng(0), 16_000))
    for index in range(8):
        distance, lateral, height, *attitude = poses[poses[:, 0] // 1852 == index].T
        assert (len(distance), np.std(distance)) == (2000, pytest.approx(1852 / 12**0.5, rel=0.05))
        assert (lateral.std(), height.mean()) == pytest.approx(
            (funnel.lateral_spread[index], funnel.height_mean[index]), rel=0.06
        )
        tilt = 15 * (index == 0)
        np.testing.assert_allclose(
            [np.min(attitude, 1), np.max(attitude, 1)], [[-3, -3 - tilt, -10], [3, 3 - tilt, 10]], atol=0.1
        )


def test_the_command_moves_fitted_poses_to_another_runway(tmp_path):
    (tmp_path / "states.csv").write_text(TABLE)
    there = ["--move-to", "-33.9292,151.1716,168,6"]
    framewatch("drift", "poses", "--adsb", "states.csv", "--runway", "59.6372,17.9132,10.4,30", *there, "--count", 800)
    with (tmp_path / "poses.csv").open() as file:
        rows = list(csv.DictReader(file))
    column = {name: np.array([float(row[name]) for row in rows]) for name in rows[0]}
    located = Runway(-33.9292, 151.1716, 168, 6).locate(column["latitude"], column["longitude"])
    np.testing.assert_allclose(located, [column["distance_m"], column["lateral_m"]], atol=0.05)
    np.testing.assert_allclose(column["altitude_m"] - column["height_m"], 6, atol=0.02)
    assert (column["lateral_m"].mean(), column["heading"].mean()) == pytest.approx((10, 168), abs=2)
    assert (column["latitude"] > -33.9292).mean() > 0.99


@pytest.fixture(scope="module")
def airport():
    return Airport(SITES["desert"])


def test_the_box_is_where_a_pinhole_camera_sees_the_runway_and_where_it_is_drawn(airport):
    pixels, box = render(airport, Pose(3000, 0, 170, 0, 0, 0), CONDITIONS["clear"], np.random.default_rng(0))
    focal, below = SIDE / 2 / np.tan(np.radians(5)), np.arctan(170 / np.array([7250, 3000])) - np.radians(3)
    top, bottom = SIDE / 2 + focal * np.tan(below)
    assert box == pytest.approx((SIDE / 2 - focal / 100, top, SIDE / 2 + focal / 100, bottom), abs=0.2)
    across = pixels[round(bottom) - 6].mean(1)
    paved = 200 + np.flatnonzero(across[200:345] < 125)
    assert (paved.min(), paved.max()) == pytest.approx((box[0], box[2]), abs=5)


@pytest.mark.parametrize(("attitude", "moves"), [((2, 0, 0), (-1, 0)), ((0, 2, 0), (0, 1)), ((0, 0, 10), (1, 0))])
def test_attitude_has_the_signs_of_aviation(airport, attitude, moves):
    level, turned = (
        np.reshape(render(airport, Pose(6000, 0, 330, *each), CONDITIONS["night"], np.random.default_rng(0))[1], (2, 2))
        for each in ((0, 0, 0), attitude)
    )
    assert tuple(np.sign(np.fix((turned - level).mean(0) / 10))) == moves


def test_conditions_differ_in_light_and_a_runway_out_of_view_has_no_box(airport):
    views = [
        render(airport, Pose(6000, 0, 330, 20, 0, 0), each, np.random.default_rng(0)) for each in CONDITIONS.values()
    ]
    clear, cloudy, dusk, night, cloudy_night = (pixels.mean() for pixels, _ in views)
    assert clear > cloudy > 1.5 * dusk > 3 * max(night, cloudy_night)
    assert {box for _, box in views} == {None}
