from pathlib import Path

import numpy as np
import pytest
import torch
from support import framewatch, json_lines
from torchvision.ops import box_iou, nms

from framewatch.models.errors import InputError
from framewatch.models.fod import Detector, Zone
from framewatch.models.fod.tiles import OVERLAP, SUPPRESSION_OVERLAP, plan_tiles, suppress
from framewatch.models.images import encode_jpeg, resize
from framewatch.streams.settings import Settings
from framewatch.training.datasets import read_dataset
from framewatch.training.fod.evaluate import evaluate
from framewatch.training.fod.synthesis.cutouts import Cutout
from framewatch.training.simulator import sprites
from framewatch.training.simulator.pavement import drop_screwdriver, pavement

EMPTY = pavement(np.random.default_rng(7), (480, 270))
LITTERED = EMPTY.copy()
drop_screwdriver(LITTERED, (300, 170), 80, 0.6)


@pytest.fixture(scope="module")
def detector():
    return Detector()


@pytest.fixture(scope="module")
def keen():
    """Where a box lies is tested apart from whether a drawing scores as a photograph would."""
    return Detector(min_score=0.25)


def overlap(detection, xyxy):
    return box_iou(torch.tensor(detection.xyxy[None]), torch.tensor(np.array([xyxy], float))).item()


@pytest.mark.parametrize("seed", range(10))
def test_suppression_equals_torchvision(seed):
    rng = np.random.default_rng(seed)
    xyxy, scores = rng.uniform(10, 100, (80, 2, 2)).cumsum(1).reshape(-1, 4), rng.uniform(0.1, 1, 80)
    expected = nms(torch.tensor(xyxy), torch.tensor(scores), SUPPRESSION_OVERLAP)
    assert suppress(xyxy, scores, 100).tolist() == expected.tolist()


@pytest.mark.parametrize("seed", range(20))
def test_every_small_object_is_whole_in_some_fine_tile(seed):
    rng = np.random.default_rng(seed)
    size_wh = tuple(rng.integers(50, 4096, 2).tolist())
    tiles = plan_tiles(size_wh, (320, 320), 16)
    assert tiles[-1].level_wh[0] >= 0.84 * size_wh[0]
    places = np.array([tile.to_source(tile.xyxy, size_wh) for tile in tiles if tile.level_wh == tiles[-1].level_wh])
    corners = rng.uniform(0, np.subtract(size_wh, OVERLAP), (200, 1, 2))
    assert ((places[:, :2] <= corners) & (corners + OVERLAP - 1 <= places[:, 2:])).all(2).any(1).all()


@pytest.mark.parametrize("scale", [0.7, 1, 4])
@pytest.mark.parametrize("portrait", [False, True])
def test_boxes_are_in_source_pixels(keen, scale, portrait):
    pixels, truth = resize(LITTERED, (round(480 * scale), round(270 * scale))), np.array([262, 142, 336, 196]) * scale
    if portrait:
        pixels, truth = pixels.transpose(1, 0, 2), truth[[1, 0, 3, 2]]
    found = keen.detect([keen.prepare(encode_jpeg(pixels))])[0][0]
    assert overlap(found, truth) > 0.6


def test_16_pixel_objects_are_found_in_4k_also_on_seams(keen):
    pixels, places = (
        pavement(np.random.default_rng(1), (3840, 2160)),
        [(320, 320), (271, 1000), (3000, 263), (3820, 2140)],
    )
    for place in places:
        drop_screwdriver(pixels, place, 18, 0.6)
    (found,) = keen.detect([keen.prepare(encode_jpeg(pixels))])
    centres = np.array([each.xyxy.reshape(2, 2).mean(0) for each in found])
    assert [(np.abs(centres - place).max(1) < 12).sum() for place in places] == [1] * 4


@pytest.mark.parametrize("size_wh", [(1, 1), (5000, 2), (3, 700)])
def test_odd_shapes_hold_no_debris(detector, size_wh):
    assert detector.detect([detector.prepare(encode_jpeg(resize(EMPTY[:9, :9], size_wh)))]) == [[]]


def test_traffic_is_not_debris(detector):
    flagged = 0
    for seed in range(9000, 9030):
        pixels = EMPTY.copy()
        Cutout(sprites.traffic(np.random.default_rng(seed))).turned(0.7, 5).paste(pixels, np.array([120, 30]))
        flagged += bool(detector.detect([detector.prepare(pixels)])[0])
    assert flagged <= 1


def test_the_command_goes_on_after_a_bad_path(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encode_jpeg(LITTERED))
    done = framewatch("fod", "detect", "missing.jpg", "a.jpg", "--json", status=2)
    (line,) = json_lines(done)
    assert "missing.jpg" in done.stderr
    assert (line["image"], set(line["detections"][0])) == ("a.jpg", {"label", "unknown", "score", "box"})
    assert json_lines(framewatch("fod", "detect", "a.jpg", "--min-score", 0.999, "--json"))[0]["detections"] == []


def test_a_cameras_zone_comes_from_the_settings_file(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encode_jpeg(LITTERED))
    Path("framewatch.toml").write_text(
        '[cameras."rwy-*"]\nground_points = [[0, 0, 0, 0], [480, 0, 48, 0], [480, 270, 48, 27], [0, 270, 0, 27]]\n'
        "[cameras.rwy-2]\nexclude = [[[200, 100], [400, 100], [400, 250], [200, 250]]]\n"
    )
    first, second = (
        json_lines(framewatch("fod", "detect", "a.jpg", "--camera", camera, "--json"))[0]["detections"]
        for camera in ("rwy-1", "rwy-2")
    )
    assert (first[0]["metres"][:2], second) == (pytest.approx([30, 17], abs=0.6), [])


def test_metres_follow_perspective_in_map_coordinates():
    """A camera 10 m up with a focal length of 1,000 px and the horizon at y = 100."""

    def point(east, north):
        return 500 + 1000 * east / north, 100 + 10_000 / north, 512_000 + east, 5_400_000 + north

    zone = Zone(ground_points=[point(-5, 20), point(5, 20), point(-8, 90), point(9, 70), point(0, 33)])
    x, y, *place = point(3, 50)
    assert zone.metres(np.array([x - 2, y - 1, x + 2, y + 1])) == pytest.approx((*place, 0.2, 0.5), abs=0.002)
    assert zone.metres(np.array([10, 10, 20, 20])) is None


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("include = [[[0, 0], [9, 9]]]", "include.*at least 3"),
        ("ground_points = [[0, 0, 0, 0]]", "four or more"),
        ("ground_points = [[0, 0, 0, 0], [1, 1, 1, 0], [2, 2, 1, 1], [0, 5, 0, 1]]", "on a line"),
        ("ground_points = [[0, 0, 0, 0], [9, 0, 9, 0], [9, 9, 0, 9], [0, 9, 9, 9]]", "swapped"),
    ],
)
def test_a_bad_zone_is_refused_at_the_start(setting, message):
    Path("framewatch.toml").write_text(f"[cameras.runway]\n{setting}")
    with pytest.raises(InputError, match=rf"cameras\.runway.*{message}"):
        Settings.load()


def test_finds_and_names_real_debris_from_other_videos(detector, data):
    result = evaluate(detector, read_dataset(data / "fod" / "foda_voc", "val")[::4])
    assert (result.any_class.ap50 > 0.9, result.named.ap50 > 0.6, result.flagged > 0.8) == (True,) * 3
