"""The stages between their topics, without a broker."""

import itertools
import json
from types import SimpleNamespace

import cv2
import msgspec
import numpy as np
import pytest
from support import features, jpegs, street

from framewatch.models.camera import Verdict
from framewatch.models.drift import Baseline, FeatureSet
from framewatch.models.drift.embedding import Embedding
from framewatch.models.drift.extractors import NETWORKS
from framewatch.models.errors import InputError
from framewatch.models.monitor import Frame, Outcome
from framewatch.models.runtime import Compute
from framewatch.streams.control import Controls
from framewatch.streams.idle_timers import IdleTimers
from framewatch.streams.monitors import camera_stages, drift_stages
from framewatch.streams.previews import CPU_SHARE, Previews
from framewatch.streams.settings import Settings
from framewatch.streams.state import PartitionStates
from framewatch.streams.topics import Topics
from framewatch.streams.wire import Incoming, read_dataset_image, read_frame

TOPICS = Topics("t")


def camera_stage(saved=None, **settings):
    (stage,) = camera_stages(Settings(topic_prefix="t", **settings), Compute("cpu", 1), Controls())
    stage.partitions = {0: PartitionStates(stage.state_type, saved or {}), 1: PartitionStates(stage.state_type, {})}
    return stage


def record(offset, value=b"", key=b"bus", partition=0, **headers):
    encoded = {name: text if isinstance(text, bytes | None) else str(text).encode() for name, text in headers.items()}
    return Incoming(TOPICS.frames, partition, offset, 1.8e9 + offset / 10, key, value, encoded)


def on(topic, outputs):
    return [json.loads(output.value) for output in outputs if output.topic == topic]


def compact(log):
    return {key: value for key, value in {change.key: change.value for change in log}.items() if value is not None}


@pytest.fixture(scope="module")
def attacked():
    frames = list(street(count=220))
    frames[40:50], frames[190] = [frames[0] * 0] * 10, frames[60]
    # At one frame a second, history expires within the clip.
    return [record(offset, image)._replace(timestamp=1.8e9 + offset) for offset, image in enumerate(jpegs(frames))]


@pytest.mark.parametrize("seed", range(6))
def test_a_crash_anywhere_in_a_checkpoint_changes_no_output(attacked, seed):
    rng, expected = np.random.default_rng(seed), camera_stage().process(attacked)
    outputs, log, committed = [], [], 0
    while committed < len(attacked):
        stage, end = camera_stage(compact(log)), committed + rng.integers(1, 60)
        outputs += stage.process(attacked[committed:end])
        changes = stage.take_state_changes()
        crashed = rng.random() < 0.5
        log += changes[: rng.integers(len(changes) + 1)] if crashed else changes
        committed = committed if crashed else end
    ours, undisturbed = ({each.value for each in run if each.topic != TOPICS.previews} for run in (outputs, expected))
    assert ours == undisturbed
    assert [alert["kind"] for alert in on(TOPICS.alerts, expected) if alert["state"] == "opened"] == ["black", "replay"]


def test_history_is_saved_once_and_deleted_when_it_expires(attacked):
    stage, log = camera_stage(), []
    for each in attacked:
        stage.process([each])
        log += stage.take_state_changes()
    written = [change.key for change in log if change.key != b"bus" and change.value]
    assert len(written) == len(set(written)) > len(compact(log)) - 1
    assert max(len(change.value or b"") for change in log) < 36_000


def test_a_record_sent_twice_is_scored_once_but_copied_headers_hide_nothing():
    images, stage = jpegs(street()[:40]), camera_stage()
    stage.process([record(seq, image, seq=seq, session="s") for seq, image in enumerate(images)])
    assert stage.process([record(40, images[20], seq=20, session="s")]) == []
    forged = [record(41, jpegs([street()[0] * 0])[0], seq=21, session="s"), record(42, images[20], seq=42, session="s")]
    assert [verdict["kind"] for verdict in on(TOPICS.verdicts, stage.process(forged))] == ["black", "replay"]


def test_a_topic_created_anew_is_not_taken_for_redelivery():
    images, stage = jpegs(street()[:6]), camera_stage()
    stage.process([record(offset, image) for offset, image in enumerate(images[:5])])
    assert len(stage.process([record(0, images[5])._replace(timestamp=1.9e9)])) == 1


def test_a_future_timestamp_does_not_make_a_new_topic_look_like_redelivery():
    images = jpegs(street()[:2])
    stage = camera_stage()
    stage.process([record(7, images[0])._replace(timestamp=4e9)])
    stage.partitions[0].discard_offsets_from(1)
    assert len(on(TOPICS.verdicts, stage.process([record(0, images[1])]))) == 1


@pytest.mark.parametrize("timestamp", [0, 4e9])
def test_a_camera_with_false_record_timestamps_expires_on_time(timestamp, monkeypatch):
    stage = camera_stage()
    monkeypatch.setattr("time.time", lambda: 1.8e9)
    stage.process([record(0, jpegs(street()[:1])[0])._replace(timestamp=timestamp)])
    stage.partitions[0].entries[b"bus"].heard_at -= 3601
    for days, expected_keys in ((29, [b"bus"]), (31, [])):
        monkeypatch.setattr("time.time", lambda days=days: 1.8e9 + days * 86_400)
        IdleTimers(stage).evict_expired_sources()
        assert list(stage.partitions[0].entries) == expected_keys


def test_a_camera_on_another_partition_leaves_its_state_alone(attacked):
    stage = camera_stage()
    outputs = stage.process(attacked[:100])
    stage.process([record(5000, jpegs(street(53)[:1])[0], partition=1)])
    outputs += stage.process(attacked[100:])
    # Previews follow the wall clock, so a slow run has more of them.
    runs = (outputs, camera_stage().process(attacked))
    actual, expected = ([output for output in run if output.topic != TOPICS.previews] for run in runs)
    assert actual == expected


def test_sensitivity_can_be_set_per_camera():
    frames = [*street()[:60], cv2.GaussianBlur(street()[60], (0, 0), 1.2)]
    stage = camera_stage(camera={"sensitivity": 0}, cameras={"gate-*": {"sensitivity": 1}})
    for key, expected in ((b"bus", False), (b"gate-1", True)):
        outputs = stage.process([record(offset, image, key) for offset, image in enumerate(jpegs(frames))])
        assert on(TOPICS.verdicts, outputs)[-1]["anomalous"] is expected


def test_silence_is_reported_only_after_the_backlog_is_read(attacked):
    stage = camera_stage()
    stage.process(attacked[:10])
    assert IdleTimers(stage).find_idle_sources() == {}
    stage.partitions[0].entries[b"bus"].heard_at -= 11
    assert IdleTimers(stage).find_idle_sources() == {0: [b"bus"]}
    assert IdleTimers(stage).report_idle_sources(0, [b"bus"], position=10, end=500) == []
    (alert,) = on(TOPICS.alerts, IdleTimers(stage).report_idle_sources(0, [b"bus"], position=500, end=900))
    assert (alert["kind"], IdleTimers(stage).find_idle_sources()) == ("signal_loss", {})


def test_timers_restart_without_iterating_the_entries_that_a_batch_is_changing(attacked):
    class GrowingEntries(dict):
        def values(self):
            for entry in super().values():
                self[b"new camera"] = entry
                yield entry

    stage = camera_stage()
    stage.process(attacked[:10])
    stage.partitions[0].entries = GrowingEntries(stage.partitions[0].entries)
    stage.partitions[0].entries[b"bus"].heard_at -= 11
    timers = IdleTimers(stage)
    assert timers.find_idle_sources() == {0: [b"bus"]}
    timers.restart_timers()
    assert timers.find_idle_sources() == {}


@pytest.mark.parametrize(
    "stamp",
    ["2027-01-15T08:00:00Z", "2027-01-15t08:00:00z", "2027-01-15 09:00:00.000000000+01:00", " 2027-01-15T08:00:00Z\n"],
)
def test_capture_times_as_clients_write_them(stamp):
    assert read_frame(record(7, captured_at=stamp)).captured_at == 1.8e9


def test_without_headers_the_offset_and_timestamp_serve():
    assert read_frame(record(7))[2:] == (7, 1.8e9 + 0.7, "", (0, 7), 1.8e9 + 0.7)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"key": None}, "key"),
        ({"key": b"\xff"}, "UTF-8"),
        ({"key": b"a\0b"}, "control"),
        ({"key": b"x" * 256}, "over the limit"),
        ({"seq": "-1"}, "'seq'"),
        ({"seq": None}, "'seq'"),
        ({"captured_at": "yesterday"}, "RFC 3339"),
        ({"captured_at": "2027-01-15T08:00:00"}, "time zone"),
        ({"value": None}, "empty"),
        ({"value": bytes(2**24 + 1)}, "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_record_is_one_dead_letter(fields, reason):
    outputs = camera_stage().process([record(3, **{"value": jpegs(street()[:1])[0], **fields})])
    (letter,) = on(TOPICS.dead_letters, outputs)
    assert reason in letter["reason"]
    assert (letter["offset"], on(TOPICS.verdicts, outputs)) == (3, [])


def test_wild_clocks_and_sequences_harm_no_later_frame():
    stage, images = camera_stage(), jpegs(street())
    wild = {50: {"captured_at": "9999-12-31T23:59:59Z", "seq": "9" * 19}, 51: {"captured_at": "0001-01-01T00:00:00Z"}}
    records = [record(offset, image, **wild.get(offset, {})) for offset, image in enumerate([*images[:70], images[50]])]
    assert [verdict["kind"] for verdict in on(TOPICS.verdicts, stage.process(records))] == [None] * 70 + ["replay"]
    assert stage.take_state_changes()


@pytest.mark.parametrize("headers", [{"index": 9}, {"count": 0}, {"count": 10**7}, {"batch": None}])
def test_bad_dataset_headers_are_refused(headers):
    with pytest.raises(InputError, match=next(iter(headers))):
        read_dataset_image(record(0, **{"dataset": "d", "batch": "b", "index": 0, "count": 5, **headers}))


def test_a_camera_that_has_gone_for_good_is_forgotten_with_its_incident(attacked, monkeypatch):
    stage = camera_stage()
    monkeypatch.setattr("time.time", lambda: 1.8e9)
    (opened,) = on(TOPICS.alerts, stage.process(attacked[:45]))
    stage.process([record(0, attacked[0].value, b"van")._replace(timestamp=1.8e9 + 5 * 86_400)])
    log = stage.take_state_changes()
    monkeypatch.setattr("time.time", lambda: 1.8e9 + 31 * 86_400)
    assert IdleTimers(stage).evict_expired_sources() == []
    for entry in stage.partitions[0].entries.values():
        entry.heard_at -= 3601
    (resolved,) = on(TOPICS.alerts, IdleTimers(stage).evict_expired_sources())
    assert (resolved["incident"], resolved["state"]) == (opened["incident"], "resolved")
    assert resolved["reason"] == "expired"
    assert (len(compact(log)) > 2, compact(log + stage.take_state_changes()).keys()) == (True, {b"van"})


def test_each_drift_window_gets_features_in_the_precision_of_its_baseline(tmp_path):
    """So a new int8 baseline for some cameras costs the others nothing that they have stored or learnt."""
    for precision in ("int8", "float32"):
        recipe = msgspec.structs.replace(NETWORKS["inception"].recipe, precision=precision)
        Baseline(FeatureSet(features(16, 2048), recipe)).save(tmp_path / precision)
    settings = Settings(
        topic_prefix="t",
        cameras={"new": {"baseline": "int8"}, "old": {"baseline": "float32"}},
        groups={"all": {"cameras": ["old", "learning"], "baseline": "int8"}},
    )
    stage, *_ = drift_stages(settings, Compute("cpu", 1), Controls())
    stage.partitions = {0: PartitionStates(stage.state_type, {})}
    (image,) = jpegs(street()[:1])
    outputs = stage.process([record(n, image, key) for n, key in enumerate((b"new", b"old", b"learning"))])
    made = [msgspec.msgpack.decode(output.value, type=Embedding) for output in outputs]
    assert [(each.subject, each.recipe.precision) for each in made] == [
        *[("new", "int8"), ("old", "float32"), ("all", "int8")],
        *[("learning", "float32"), ("all", "int8")],
    ]
    assert len({each.features[: 4 * 2048] for each in made}) == 2


def test_previews_come_first_at_once_and_then_spread_out_at_a_bounded_rate(monkeypatch):
    previews, clock, shown = Previews("t"), SimpleNamespace(now=0), []
    each_takes = 0.001
    fake = SimpleNamespace(monotonic=lambda: clock.now, thread_time=itertools.count(0, each_takes).__next__)
    monkeypatch.setattr("framewatch.streams.previews.time", fake)
    outcome, pixels = Outcome(Verdict("", 0, False, None, None, None, "watching")), np.zeros((8, 8, 3), np.uint8)
    for tick in range(300):
        clock.now = tick / 5
        shown.append([each.key for n in range(200) for each in previews.of(Frame(str(n), pixels, 0, 0), outcome)])
    later = shown[100:]
    assert len(shown[0]) == len({key for keys in later for key in keys}) == 200
    assert max(map(len, later)) < 25
    assert sum(map(len, later)) / 40 == pytest.approx(CPU_SHARE / each_takes, rel=0.15)
