import base64

import cv2
import numpy as np
import pytest
from support import jpegs

from framewatch.models.fod import DebrisMonitor, DebrisState, Detector, Zone
from framewatch.models.fod.changes import Changes, reduce_for_changes
from framewatch.models.fod.tiles import plan_tiles
from framewatch.models.images import decode, resize
from framewatch.models.monitor import Frame
from framewatch.streams.state import PartitionStates
from framewatch.training.fod.synthesis.cutouts import Cutout
from framewatch.training.simulator import sprites
from framewatch.training.simulator.faults import FAULTS
from framewatch.training.simulator.pavement import drop_screwdriver, pavement

GROUND = pavement(np.random.default_rng(7), (480, 270))


def littered(*places, ground=GROUND):
    pixels = ground.copy()
    for place in places:
        drop_screwdriver(pixels, place, 70, 0.6)
    return pixels


ONE = littered((300, 170))


@pytest.fixture(scope="module")
def detector():
    return Detector()


def watch(detector, frames, state=None, start=0, seconds=0.5, **options):
    """Each frame is a sample."""
    monitor, state = DebrisMonitor(detector, **options), state or DebrisState()
    samples = [Frame("runway", image, seq, 1.8e9 + seq * seconds) for seq, image in enumerate(jpegs(frames), start)]
    return [alert for outcome in monitor.process(samples, [state] * len(samples)) for alert in outcome.alerts]


def story(alerts):
    return [(alert.state, alert.seq) for alert in alerts]


def test_debris_is_sampled_by_capture_time_and_is_one_incident(detector):
    frames = [Frame("runway", ONE if 20 <= seq < 60 else GROUND, seq, 1.8e9 + seq / 10) for seq in range(100)]
    outcomes = DebrisMonitor(detector).process(frames, [DebrisState()] * 100)
    assert [outcome.result.seq for outcome in outcomes if outcome.result] == list(range(0, 100, 5))
    opened, resolved = alerts = [alert for outcome in outcomes for alert in outcome.alerts]
    assert story(alerts) == [("opened", 30), ("resolved", 80)]
    assert (opened.incident, resolved.evidence["reason"]) == (resolved.incident, "removed")
    crop = decode(base64.b64decode(opened.evidence["picture"].split(",")[1])).pixels.astype(int)
    assert (crop[..., 2] - crop[..., 1] > 80).mean() > 0.01, "the red handle is in the picture"


def test_each_object_has_its_own_incident(detector):
    alerts = watch(detector, [littered((300, 170), (110, 80))] * 4 + [ONE] * 6 + [GROUND] * 6)
    assert story(alerts) == [("opened", 2), ("opened", 2), ("resolved", 8), ("resolved", 14)]
    places = {alert.incident: alert.evidence["detections"][0].box[0] for alert in alerts[:2]}
    assert places[alerts[2].incident] < 200 < places[alerts[3].incident]


def test_a_glimpse_and_a_passer_by_are_no_incident(detector):
    assert watch(detector, [GROUND, ONE, ONE] + [GROUND] * 5 + [littered((x, 170)) for x in range(60, 420, 45)]) == []


@pytest.mark.parametrize("fault", ["black", "white", "covered", "dazzled", "blurred", "noise", "solid_colour"])
def test_a_blinded_camera_resolves_nothing(detector, fault):
    """The object is taken away behind the fault, which lasts over ten minutes."""
    blinded = FAULTS[fault](GROUND, np.random.default_rng(1))
    alerts = watch(detector, [ONE] * 4 + [blinded] * 70 + [GROUND] * 6, seconds=10)
    assert story(alerts) == [("opened", 2), ("resolved", 78)]


def test_an_incident_outlasts_a_vehicle_and_changing_light(detector):
    passing = []
    for seed in range(6):
        vehicle, pixels = Cutout(sprites.traffic(np.random.default_rng(9000 + seed))), ONE.copy()
        vehicle.paste(pixels, np.array([300, 170]) - vehicle.size_wh // 2)
        passing += [pixels] * 7
    boxed = cv2.rectangle(ONE.copy(), (200, 0), (480, 270), (230, 230, 230), -1)
    dusk = [cv2.convertScaleAbs(ONE, alpha=gain) for gain in np.geomspace(1.6, 0.04, 20)]
    shadow = np.vstack([ONE[:170], ONE[170:] // 3])
    alerts = watch(detector, [ONE] * 4 + passing + [boxed] * 8 + dusk + [shadow] * 8 + [ONE] * 4)
    assert story(alerts) == [("opened", 2)]


@pytest.mark.parametrize("step", [3, 20, 60])
def test_a_moving_camera_keeps_each_object_even_out_of_view(detector, step):
    apron = littered((400, 170), (700, 90), ground=pavement(np.random.default_rng(3), (1200, 270)))
    lefts = [*range(0, 12 * step, step), *range(12 * step, -1, -step)]
    alerts = watch(detector, [apron[:, left : left + 480] for left in lefts])
    assert [alert.state for alert in alerts] == ["opened"] * (1 if step == 3 else 2)


def test_a_faint_object_counts_only_where_the_ground_was_bare(detector):
    ground = pavement(np.random.default_rng(3), (960, 540))
    faint = ground.copy()
    drop_screwdriver(faint, (500, 300), 16, 0.6)
    glimpse, *_ = detector.search(detector.prepare(jpegs([faint])[0]), min_score=0.25).detections
    strict = Detector(min_score=min(1, 1.5 * glimpse.score))
    assert watch(strict, [faint] * 18) == []
    assert story(watch(strict, [ground] * 14 + [faint] * 4)) == [("opened", 16)]


def test_past_the_limit_the_oldest_incident_makes_room(detector, monkeypatch):
    monkeypatch.setattr("framewatch.models.fod.monitor.MAX_INCIDENTS", 1)
    first, _, dropped = watch(detector, [ONE] * 3 + [littered((300, 170), (110, 80))] * 3)
    assert (dropped.incident, dropped.evidence["reason"]) == (first.incident, "crowded_out")


def test_a_place_long_out_of_sight_is_resolved_as_lost(detector):
    elsewhere = pavement(np.random.default_rng(7), (480, 270))[::-1, ::-1]
    _, resolved = watch(detector, [ONE] * 4 + [elsewhere] * 62, seconds=10)
    assert (resolved.seq, resolved.evidence["reason"]) == (63, "lost")


def test_an_incident_carries_on_after_a_restart_at_another_resolution(detector):
    states = PartitionStates(DebrisState, {})
    (opened,) = watch(detector, [ONE] * 4, states.entry(b"runway").state)
    states.entry(b"runway").unsaved = True
    restored = PartitionStates(DebrisState, dict(states.take_changes())).entry(b"runway").state
    larger = [resize(pixels, (720, 405)) for pixels in [ONE] * 6 + [GROUND] * 6]
    (resolved,) = watch(detector, larger, restored, start=4)
    assert (resolved.incident, resolved.seq) == (opened.incident, 14)


def test_polygons_choose_what_counts_and_ground_points_give_metres(detector):
    zone = Zone(
        include=[[(0, 0), (480, 0), (480, 220), (0, 220)]],
        exclude=[[(50, 30), (170, 30), (110, 140)]],
        ground_points=[(0, 0, 0, 0), (480, 0, 4.8, 0), (480, 270, 4.8, 2.7), (0, 270, 0, 2.7)],
    )
    (alert,) = watch(detector, [littered((300, 170), (110, 80), (90, 240))] * 4, zone_of=lambda _: zone)
    np.testing.assert_allclose(alert.evidence["detections"][0].metres, (3, 1.7, 0.65, 0.47), atol=0.15)


@pytest.mark.parametrize("seed", range(5))
def test_only_tiles_with_something_new_are_searched_again(seed):
    rng, changes, tiles = np.random.default_rng(seed), Changes(), plan_tiles((1920, 1080), (320, 320), 16)
    ground = pavement(rng, (1920, 1080))
    x, y = rng.integers(0, (1900, 1060))
    bolt = ground.copy()
    bolt[y : y + 4, x : x + 16] = bolt[y : y + 4, x : x + 16] // 3 * 2
    frames = jpegs([ground] * 3 + [cv2.convertScaleAbs(ground, alpha=0.9), bolt])
    *_, dimmed, dropped = (changes.stale(reduce_for_changes(decode(each).pixels, tiles[-1]), tiles) for each in frames)
    assert dimmed == []
    boxes = np.array([tile.to_source(tile.xyxy, (1920, 1080)) for tile in dropped])
    assert ((boxes[:, :2] < (x + 20, y + 8)) & (boxes[:, 2:] > (x - 4, y - 4))).all()
    assert any(tile.level_wh == tiles[-1].level_wh for tile in dropped)


def test_a_still_view_is_not_decoded_in_full_but_an_object_that_comes_and_goes_is_seen(detector, monkeypatch):
    decoded, prepare = [], detector.prepare
    monkeypatch.setattr(detector, "prepare", lambda picture: decoded.append(1) or prepare(picture))
    alerts = watch(detector, [GROUND] * 25 + [ONE] * 25 + [GROUND] * 25)
    assert story(alerts) == [("opened", 27), ("resolved", 54)]
    assert len(decoded) < 20


def test_a_settled_view_repeats_its_detections_and_still_hears_an_operator(detector):
    spots, state = {}, DebrisState()
    monitor = DebrisMonitor(detector, spots_of=lambda _: spots)
    frames = [Frame("runway", image, seq, seq) for seq, image in enumerate(jpegs([ONE] * 12))]
    outcomes = monitor.process(frames[:10], [state] * 10)
    assert [len(outcome.result.detections) for outcome in outcomes] == [1] * 10
    spots[state.tracks[0].incident.open_id] = state.tracks[0].xyxy
    answered, later = monitor.process(frames[10:], [state] * 2)
    assert ([alert.evidence["reason"] for alert in answered.alerts], later.result.detections) == (["not_debris"], [])
