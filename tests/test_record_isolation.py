"""An unexpected exception costs its record and nothing else. A failure of the machine ends the worker."""

import errno
import json

import cv2
import msgspec
import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from poisoned_cli import MONITOR_CLASSES, OUT_OF_MEMORY_MARKER, POISON_MARKER, add_bug
from support import POISONED_FRAMEWATCH, jpegs, runway, street, wait_for

from framewatch.models.camera import CameraMonitor
from framewatch.models.drift.embedding import Embedding
from framewatch.models.runtime import Compute
from framewatch.streams.control import Controls
from framewatch.streams.failures import is_machine_failure
from framewatch.streams.idle_timers import IdleTimers
from framewatch.streams.monitors import STAGES
from framewatch.streams.settings import Settings
from framewatch.streams.state import PartitionStates
from framewatch.streams.topics import Topics
from framewatch.streams.wire import Incoming, dataset_headers, frame_headers

TOPICS = Topics("t")


@pytest.fixture
def planted_bug(monkeypatch):
    for monitor_class in MONITOR_CLASSES:
        monkeypatch.setattr(monitor_class, "process", add_bug(monitor_class.process))


def build_stage(monitor, index=0):
    settings = Settings(topic_prefix="t", drift={"extractor": "mobilenet"})
    stage = STAGES[monitor](settings, Compute("cpu", 1), Controls())[index]
    stage.partitions[0] = PartitionStates(stage.state_type, {})
    return stage


def make_record(offset, camera, seq, image, fps=10):
    headers = dict(frame_headers("s", seq, 1.8e9 + seq / fps, pavement=True))
    return Incoming(TOPICS.frames, 0, offset, 1.8e9 + seq / fps, camera.encode(), image, headers)


def get_values(outputs, topic):
    return [output.value for output in outputs if output.topic == topic]


@pytest.mark.parametrize("seed", range(4))
def test_poison_records_change_no_other_output(planted_bug, seed):
    rng = np.random.default_rng(seed)
    frames = list(street()[:60])
    frames[30:35] = [frames[0] * 0] * 5
    pairs = [(camera, seq, image) for seq, image in enumerate(jpegs(frames)) for camera in ("bus", "van")]
    records = [make_record(offset, *pair) for offset, pair in enumerate(pairs)]
    poisoned_offsets = sorted(rng.choice(len(records), 5, replace=False).tolist())
    expected = build_stage("camera").process([record for record in records if record.offset not in poisoned_offsets])
    for offset in poisoned_offsets:
        records[offset] = records[offset]._replace(value=records[offset].value + POISON_MARKER)
    stage = build_stage("camera")
    batch_size = rng.integers(2, 33)
    outputs = []
    for start in range(0, len(records), batch_size):
        outputs += stage.process(records[start : start + batch_size])
    for topic in (TOPICS.verdicts, TOPICS.alerts):
        assert get_values(expected, topic)
        assert sorted(get_values(outputs, topic)) == sorted(get_values(expected, topic))
    letters = [json.loads(value) for value in get_values(outputs, TOPICS.dead_letters)]
    assert sorted(letter["offset"] for letter in letters) == poisoned_offsets
    assert {letter["reason"] for letter in letters} == {"internal error: ZeroDivisionError: planted bug"}


@pytest.mark.parametrize(("monitor", "topic"), [("fod", TOPICS.detections), ("drift", TOPICS.embeddings)])
def test_sampling_monitors_write_their_own_dead_letter(planted_bug, monitor, topic):
    images = runway(4)
    images[1] += POISON_MARKER
    outputs = build_stage(monitor).process([make_record(seq, "runway", seq, images[seq], fps=1) for seq in range(4)])
    (letter,) = map(json.loads, get_values(outputs, TOPICS.dead_letters))
    assert (letter["monitor"], letter["source"], letter["seq"]) == (monitor, "runway", 1)
    assert len(get_values(outputs, topic)) == 3


def test_a_poison_dataset_image_counts_as_unreadable(planted_bug):
    (image,) = jpegs(street()[:1])
    records = [
        Incoming(TOPICS.dataset_images, 0, index, 1.8e9, None, value, dict(dataset_headers("set", "batch", index, 2)))
        for index, value in enumerate([image + POISON_MARKER, image])
    ]
    outputs = build_stage("drift", 1).process(records)
    embeddings = [msgspec.msgpack.decode(value, type=Embedding) for value in get_values(outputs, TOPICS.embeddings)]
    assert [(embedding.seq, bool(embedding.features)) for embedding in embeddings] == [(0, False), (1, True)]
    assert len(get_values(outputs, TOPICS.dead_letters)) == 1


def test_a_poison_record_is_skipped_on_redelivery_and_scored_on_replay(monkeypatch):
    record = make_record(0, "bus", 0, jpegs(street()[:1])[0] + POISON_MARKER)
    stage = build_stage("camera")
    with monkeypatch.context() as patch:
        patch.setattr(CameraMonitor, "process", add_bug(CameraMonitor.process))
        stage.process([record])
        assert stage.process([record]) == []
    assert len(get_values(stage.process([record._replace(offset=1)]), TOPICS.verdicts)) == 1


def test_state_that_cannot_be_saved_fails_its_record_and_not_the_checkpoint(monkeypatch):
    def overflow_state(monitor, frames, states):
        for state in states:
            state.skipped = 2**70
        return process(monitor, frames, states)

    process = CameraMonitor.process
    monkeypatch.setattr(CameraMonitor, "process", overflow_state)
    stage = build_stage("camera")
    (letter,) = get_values(stage.process([make_record(0, "bus", 0, b"no image")]), TOPICS.dead_letters)
    assert "OverflowError" in json.loads(letter)["reason"]
    assert len(stage.take_state_changes()) == 1


def test_a_failing_idle_timeout_spares_the_other_cameras(monkeypatch):
    def fail_for_bus(monitor, source, state):
        outcomes = on_silence(monitor, source, state)
        assert source != "bus"
        return outcomes

    on_silence = CameraMonitor.on_silence
    monkeypatch.setattr(CameraMonitor, "on_silence", fail_for_bus)
    stage = build_stage("camera")
    stage.process([make_record(index, name, 0, jpegs(street()[:1])[0]) for index, name in enumerate(["bus", "van"])])
    outputs = IdleTimers(stage).report_idle_sources(0, [b"bus", b"van"], position=2, end=2)
    assert [output.key for output in outputs] == [b"van"]
    assert stage.partitions[0].entries[b"bus"].state.open_kinds() == []


def capture_error(function):
    with pytest.raises(cv2.error) as raised:
        function()
    return raised.value


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (MemoryError(), True),
        (OSError(errno.ENOSPC, "No space left on device"), True),
        (Fail("CUDA failure 700: an illegal memory access was encountered"), True),
        (Fail("Failed to allocate memory for requested buffer of size 1073741824"), True),
        (Fail("Reshape: The input tensor cannot be reshaped to the requested shape"), False),
        (OSError("broken data stream when reading image file"), False),
        (ValueError("camera 'gpu-room' has no device"), False),
    ],
)
def test_machine_failures_are_told_from_failures_on_a_record(error, expected):
    assert is_machine_failure(error) is expected


def test_opencv_allocation_failures_are_machine_failures():
    assert is_machine_failure(capture_error(lambda: cv2.resize(np.zeros((2, 2, 4)), (2**27, 2**27))))
    assert not is_machine_failure(capture_error(lambda: cv2.resize(np.zeros((2, 2)), (0, 0))))


def test_a_worker_passes_a_poison_record_and_exits_when_memory_runs_out(cluster):
    images = jpegs(street()[:6])
    images[2] += POISON_MARKER
    cluster.command = POISONED_FRAMEWATCH
    cluster.send_frames("bus", images[:5])
    worker = cluster.worker("camera")
    cluster.drain("camera")
    assert [verdict["seq"] for verdict in cluster.read("verdicts")] == [0, 1, 3, 4]
    wait_for(lambda: cluster.metric("camera", "dead_letters_total") == {("camera",): 1})
    cluster.send_frames("bus", [images[5] + OUT_OF_MEMORY_MARKER], first=5)
    assert worker.wait(60) == 70
    assert [letter["seq"] for letter in cluster.read("dead-letters")] == [2]
    assert cluster.lag("camera") == 1
