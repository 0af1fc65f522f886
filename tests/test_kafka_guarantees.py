"""Whatever happens to the workers, the outputs equal those of an undisturbed run."""

import signal
import time

import msgspec
import pytest
from kafka import TopicPartition
from kafka.admin import ConfigResource
from kafka.structs import OffsetAndMetadata
from support import jpegs, street, wait_for

from framewatch.models.camera import CameraMonitor, CameraState
from framewatch.models.monitor import Frame
from framewatch.streams.clients import admin_client

CAMERAS = [f"bus-{number}" for number in range(8)]


@pytest.fixture(scope="module")
def images():
    """Each disturbance falls inside the black stretch, and the replay reaches back across it."""
    frames = list(street(count=220))
    frames[50:150], frames[200] = [frames[0] * 0] * 100, frames[20]
    return jpegs(frames)


@pytest.fixture
def check(cluster, images, predictor):
    def check(cameras=CAMERAS):
        cluster.drain("camera")
        verdicts, alerts = [], []
        for camera in cameras:
            frames = [Frame(camera, image, seq, 1.8e9 + seq / 10, "s") for seq, image in enumerate(images)]
            for outcome in CameraMonitor(predictor).process(frames, [CameraState()] * len(frames)):
                verdicts.append(msgspec.json.encode(outcome.result))
                alerts += [alert.id.encode() for alert in outcome.alerts]
        assert len(alerts) == 4 * len(cameras)
        assert {record.value for record in cluster.records("verdicts")} == set(verdicts)
        assert {dict(record.headers)["ce_id"] for record in cluster.records("alerts")} == set(alerts)
        assert "retention deleted" not in cluster.log()

    return check


def send(cluster, images, start, end, cameras=CAMERAS):
    for first in range(start, end, 10):
        for camera in cameras:
            cluster.send_frames(camera, images[first : first + 10], first)


def test_state_survives_a_clean_restart_without_duplicates(cluster, images, check):
    send(cluster, images, 0, 100)
    worker = cluster.worker("camera")
    wait_for(lambda: cluster.read("verdicts"))
    worker.terminate()
    assert worker.wait(20) == 0
    send(cluster, images, 100, 220)
    cluster.worker("camera")
    check()
    assert len(cluster.read("verdicts")) == len(CAMERAS) * len(images)


def test_kill_loses_and_changes_nothing(cluster, images, check):
    worker = cluster.worker("camera")
    send(cluster, images, 0, 60)
    cluster.drain("camera")
    send(cluster, images, 60, 140)
    worker.kill()
    send(cluster, images, 140, 220)
    cluster.worker("camera")
    check()


def test_state_moves_with_its_partition_under_a_backlog(cluster, images, check):
    cameras = [f"bus-{number}" for number in range(24)]
    send(cluster, images, 0, 140, cameras)
    first = cluster.worker("camera")
    time.sleep(1)
    cluster.worker("camera")
    wait_for(lambda: cluster.log().count("with 2 partitions") == 2)
    send(cluster, images, 140, 180, cameras)
    first.terminate()
    send(cluster, images, 180, 220, cameras)
    check(cameras)


def test_a_frozen_worker_that_wakes_overwrites_nothing(cluster, images, check):
    sleeper = cluster.worker("camera")
    send(cluster, images, 0, 40)
    cluster.drain("camera")
    send(cluster, images, 40, 70)
    sleeper.send_signal(signal.SIGSTOP)
    cluster.worker("camera")
    send(cluster, images, 70, 180)
    cluster.drain("camera")
    sleeper.send_signal(signal.SIGCONT)
    wait_for(lambda: sleeper.poll() is not None or cluster.log().count("with 2 partitions") == 2)
    send(cluster, images, 180, 220)
    check()


def test_redelivery_raises_nothing_new(cluster, images, check):
    send(cluster, images, 0, 220)
    worker = cluster.worker("camera")
    cluster.drain("camera")
    worker.terminate()
    worker.wait(20)
    counts = len(cluster.read("verdicts")), len(cluster.read("alerts"))
    with admin_client(cluster.settings) as admin:
        rewound = {
            TopicPartition(f"{cluster.prefix}.frames", index): OffsetAndMetadata(0, "", -1) for index in range(4)
        }
        admin.alter_group_offsets(f"{cluster.prefix}.camera", rewound)
    assert cluster.lag("camera") == len(CAMERAS) * len(images)
    send(cluster, images, 30, 220)
    cluster.worker("camera")
    check()
    assert (len(cluster.read("verdicts")), len(cluster.read("alerts"))) == counts


@pytest.mark.parametrize("topic", ["verdicts", "camera-state"])
def test_nothing_is_committed_while_the_broker_rejects_writes(cluster, images, check, topic):
    def limit(size):
        with admin_client(cluster.settings) as admin:
            admin.alter_configs(
                [ConfigResource("TOPIC", f"{cluster.prefix}.{topic}", {"max.message.bytes": str(size)})]
            )

    limit(80)
    send(cluster, images, 0, 220, CAMERAS[:2])
    assert cluster.worker("camera").wait(90) == 70
    assert cluster.lag("camera") == 2 * len(images)
    limit(2**24)
    cluster.worker("camera")
    check(CAMERAS[:2])


def test_repartitioning_keeps_cameras_with_their_state(cluster, images, check):
    send(cluster, images, 0, 100)
    worker = cluster.worker("camera")
    cluster.drain("camera")
    assert "stop them first" in cluster.run("repartition", 7, status=2).stderr
    worker.terminate()
    worker.wait(20)
    assert "moved 0" not in cluster.run("repartition", 7).stderr
    cluster.reconnect()
    send(cluster, images, 100, 220)
    cluster.worker("camera")
    check()
    assert max(record.partition for record in cluster.records("frames")) > 3
