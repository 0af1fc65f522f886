"""The embedded broker's disk budget, at a small scale. benchmarks/disk_budget.py measures the peak at full rate."""

import random
import re
import time
from contextlib import closing, contextmanager

import pytest
from cluster import Cluster
from kafka.admin import ConfigResource, OffsetSpec
from kafka.errors import MessageSizeTooLargeError
from kafka.structs import OffsetAndMetadata, TopicPartition
from support import jpegs, street, wait_for, write_images

from framewatch.infra import doctor
from framewatch.infra.broker import EmbeddedBroker
from framewatch.infra.eviction import DiskUsage, Segment, select_evictions
from framewatch.models.errors import InputError
from framewatch.models.sources import Source
from framewatch.streams.clients import admin_client, find_first_since, open_consumer
from framewatch.streams.sender import Sender
from framewatch.streams.settings import Settings
from framewatch.streams.topics import Topics, topic_configs

MIB = 2**20
TOPICS = Topics("framewatch")
IMAGE = jpegs(street(count=1))[0].ljust(MIB)
HEADROOM_MIB = 32


@contextmanager
def run_broker(directory, budget_mib):
    # model_copy skips the validation of the setting's minimum, which is meant for the real headroom.
    settings = Settings(data_dir=directory / "kafka").model_copy(update={"disk_budget_gib": budget_mib / 1024})
    with (
        EmbeddedBroker.from_settings(settings) as broker,
        Cluster(broker.address, TOPICS.prefix, directory) as cluster,
        admin_client(cluster.settings) as admin,
    ):
        wait_for(lambda: get_config(admin, TOPICS.frames)["retention.bytes"] == "-1")
        yield cluster, admin
        broker.check()


def get_config(admin, topic):
    return topic_configs(admin, [topic])[topic]


def get_start_offset(admin, partition):
    return admin.list_partition_offsets({partition: OffsetSpec.EARLIEST})[partition].offset


def measure_mib(directory):
    while True:
        try:
            return sum(path.stat().st_blocks * 512 for path in directory.rglob("*")) / MIB
        except FileNotFoundError:  # The broker deleted a segment during the scan.
            continue


def send_images(cluster, topic, count):
    for _ in range(count):
        cluster.send(topic, "gate", IMAGE, partition=0).get(30)


def test_frames_are_evicted_and_alerts_state_and_unprocessed_datasets_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("framewatch.streams.disk_budget.MIN_HEADROOM_BYTES", HEADROOM_MIB * MIB)
    dataset = TopicPartition(TOPICS.dataset_images, 0)
    with run_broker(tmp_path, 256) as (cluster, admin):
        for topic in ("alerts", "camera-state"):
            cluster.send(topic, "gate", b"oldest record").get(30)
        send_images(cluster, "dataset-images", 70)
        started_at = time.time()
        send_images(cluster, "frames", 300)
        wait_for(lambda: measure_mib(tmp_path / "kafka") <= 256 - HEADROOM_MIB + 1)
        # One partition gets all that is left, to within a segment.
        assert measure_mib(tmp_path / "kafka" / "logs" / "framewatch.frames-0") > 256 - HEADROOM_MIB - 70 - 20

        findings = {finding.subject: finding for finding in doctor._cluster(admin, cluster.settings)}
        assert findings["topics"].level == "ok"
        minutes = float(re.search(r"holds ([\d.]+) minutes of frames", findings["disk"].text)[1])
        assert minutes <= (time.time() - started_at) / 60 + 0.1

        # Datasets may take half of the 224 MiB, and 70 MiB of them wait.
        image_directory = write_images(tmp_path / "images", [IMAGE] * 45)
        with Sender(cluster.settings) as sender, pytest.raises(InputError, match=r"45 MiB.* 42 MiB left.*disk_budget"):
            sender.send_dataset("june", Source(str(image_directory)))

    with run_broker(tmp_path, 128) as (cluster, admin):
        wait_for(lambda: measure_mib(tmp_path / "kafka") <= 128 - HEADROOM_MIB + 1)
        assert get_start_offset(admin, dataset) == 0
        assert [record.value for record in cluster.records("alerts")] == [b"oldest record"]
        assert [record.value for record in cluster.records("camera-state")] == [b"oldest record"]

        # A client that does not check the budget gets an error from the broker.
        wait_for(lambda: get_config(admin, TOPICS.dataset_images)["max.message.bytes"] == "0")
        with pytest.raises(MessageSizeTooLargeError):
            send_images(cluster, "dataset-images", 1)
        cluster.reconnect()

        with closing(open_consumer(cluster.settings, group_id=TOPICS.group("drift"))) as consumer:
            consumer.commit({dataset: OffsetAndMetadata(70, "", -1)})
        wait_for(lambda: get_config(admin, TOPICS.dataset_images)["max.message.bytes"] != "0")
        send_images(cluster, "frames", 40)
        wait_for(lambda: get_start_offset(admin, dataset) > 0)
        with Sender(cluster.settings) as sender:
            assert sender.send_dataset("june", Source(str(image_directory / "frame0.jpg"))) == 1


def test_a_timestamp_in_an_evicted_segment_finds_the_oldest_remaining_record(cluster):
    frames = TopicPartition(f"{cluster.prefix}.frames", 0)
    with admin_client(cluster.settings) as admin, closing(open_consumer(cluster.settings)) as consumer:
        admin.alter_configs([ConfigResource("TOPIC", frames.topic, {"segment.bytes": str(3 * MIB // 2)})])
        wait_for(lambda: get_config(admin, frames.topic)["segment.bytes"] == str(3 * MIB // 2))
        send_images(cluster, "frames", 3)
        admin.delete_records({frames: 2})
        assert find_first_since(consumer, frames, 0)[0] == 2
        assert find_first_since(consumer, frames, time.time() + 60) is None


def make_usage(rng):
    usage = DiskUsage()
    for topic in (*TOPICS.configs, "other-application.frames"):
        for index in range(2):
            partition = TopicPartition(topic, index)
            times = sorted(rng.random() for _ in range(rng.randrange(6)))
            usage.segments[partition] = [
                Segment(time, partition, end_offset, rng.randrange(1, 100)) for end_offset, time in enumerate(times, 1)
            ]
            usage.total_bytes += sum(segment.size_bytes for segment in usage.segments[partition])
    return usage


def test_eviction_reaches_the_target_with_only_the_oldest_evictable_segments():
    rng = random.Random(0)
    always_evictable = {TOPICS.frames, TOPICS.verdicts, TOPICS.detections, TOPICS.drift, TOPICS.dead_letters}
    for _ in range(300):
        usage = make_usage(rng)
        commits = {key: rng.randrange(6) for key in usage.segments}
        target_bytes = int(usage.total_bytes * rng.uniform(0.5, 1.1))
        evictable = {
            segment
            for key, segments in usage.segments.items()
            for segment in segments
            if key.topic in always_evictable
            or (key.topic in (TOPICS.dataset_images, TOPICS.embeddings) and segment.end_offset <= commits[key])
        }
        evictions = select_evictions(usage, target_bytes, commits)
        remaining_bytes = usage.total_bytes - sum(segment.size_bytes for segment in evictions)
        assert set(evictions) <= evictable
        assert remaining_bytes <= target_bytes or set(evictions) == evictable
        if evictions:
            assert remaining_bytes + evictions[-1].size_bytes > target_bytes
        for key, segments in usage.segments.items():
            evicted = [segment for segment in evictions if segment.partition == key]
            assert evicted == segments[: len(evicted)]


def test_results_within_their_fraction_outlive_newer_frames():
    verdicts = TopicPartition(TOPICS.verdicts, 0)
    frames = TopicPartition(TOPICS.frames, 0)
    segments = {
        TopicPartition(TOPICS.camera_state, 0): [],
        verdicts: [Segment(1, verdicts, 1, 40), Segment(2, verdicts, 2, 40)],
        frames: [Segment(3, frames, 1, 500), Segment(4, frames, 2, 500)],
    }
    assert select_evictions(DiskUsage(1080, segments), 1000, {}) == [segments[verdicts][0], segments[frames][0]]
