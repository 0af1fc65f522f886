"""What other producers and Kafka itself do that could stop a worker or lose frames unnoticed."""

import json
import time

import pytest
from kafka import KafkaProducer, TopicPartition
from kafka.admin import ConfigResource
from support import jpegs, json_lines, street, wait_for

from framewatch.models.errors import InputError
from framewatch.streams.clients import admin_client
from framewatch.streams.sender import Sender
from framewatch.streams.topics import MAX_RECORD_BYTES, Topics, partition_of, topic_configs

(IMAGE,) = jpegs(street()[:1])


class RawName(str):
    """A header name that is not UTF-8, as a C client can send."""

    def encode(self, *_):
        return b"\xff\xfe"


def seqs(cluster, camera):
    return [verdict["seq"] for verdict in cluster.read("verdicts") if verdict["camera"] == camera]


def test_no_record_stops_a_worker_or_harms_the_frames_after_it(cluster):
    frames = f"{cluster.prefix}.frames"
    for codec in (None, "gzip", "snappy", "lz4", "zstd"):
        producer = KafkaProducer(bootstrap_servers=cluster.broker, compression_type=codec, linger_ms=50)
        for seq in range(3):
            headers = [("seq", b"%d" % seq), *[(RawName("xx"), b"1")] * (seq == 1)]
            producer.send(frames, IMAGE + bytes(20_000), str(codec).encode(), headers)
        producer.close()
    cluster.send("frames", None, IMAGE)
    cluster.send("frames", "no value", None)
    cluster.send("frames", "bad header", IMAGE, seq="-1")
    cluster.send("frames", "../../etc/passwd", b"file:///etc/passwd")
    for seq, image in enumerate(jpegs(street()[:60])):
        year = 8999 if seq == 30 else 2027
        cluster.send("frames", "clock", image, seq=seq, captured_at=f"{year}-01-01T00:00:{seq / 10:04.1f}Z")
    workers = [cluster.worker(monitor, FRAMEWATCH_DRIFT__EXTRACTOR="mobilenet") for monitor in ("camera", "drift")]
    for monitor in ("camera", "drift"):
        cluster.drain(monitor)
    assert [seqs(cluster, str(codec)) for codec in (None, "gzip", "snappy", "lz4", "zstd")] == [[0, 1, 2]] * 5
    assert [verdict["anomalous"] for verdict in cluster.read("verdicts") if verdict["camera"] == "clock"] == [
        False
    ] * 60
    assert sum(record.key == b"camera\tclock" for record in cluster.records("embeddings")) == 7
    assert {letter["source"] for letter in cluster.read("dead-letters")} == {
        None,
        "no value",
        "bad header",
        "../../etc/passwd",
    }
    assert len(cluster.records("frames")) == 79
    assert [worker.poll() for worker in workers] == [None, None]


def test_frames_that_retention_deleted_unread_are_an_alert_with_their_count(cluster):
    def delete_up_to(partition, offset):
        with admin_client(cluster.settings) as admin:
            admin.delete_records({TopicPartition(f"{cluster.prefix}.frames", partition): offset})

    def send(partition, count):
        for _ in range(count):
            cluster.send("frames", f"bus-{partition}", IMAGE, partition).get(30)

    send(0, 5)
    worker = cluster.worker("camera")
    cluster.drain("camera")
    worker.terminate()
    worker.wait(20)
    for partition, count, deleted in ((0, 10, 12), (1, 4, 4)):
        send(partition, count)
        delete_up_to(partition, deleted)
    # A transaction's marker takes an offset too, and is no loss.
    marked = KafkaProducer(bootstrap_servers=cluster.broker, transactional_id=cluster.prefix)
    marked.init_transactions()
    for _ in range(2):
        marked.begin_transaction()
        marked.send(f"{cluster.prefix}.frames", IMAGE, b"bus-2", partition=2)
        marked.commit_transaction()
    marked.close()
    cluster.worker("camera")
    wait_for(lambda: len(cluster.read("alerts")) >= 4 and len(seqs(cluster, "bus-2")) == 2)
    cluster.drain("camera")
    losses = {(each["source"][-2:], each["kind"], each["evidence"]["count"]) for each in cluster.read("alerts")}
    assert (losses, seqs(cluster, "bus-0")) == (
        {("/0", "frames_lost", 7), ("/1", "frames_lost", 4)},
        [*range(5), 12, 13, 14],
    )


def test_a_frame_too_large_for_the_topic_is_refused_before_it_can_break_the_producer(cluster):
    with admin_client(cluster.settings) as admin:
        admin.alter_configs([ConfigResource("TOPIC", f"{cluster.prefix}.frames", {"max.message.bytes": "100000"})])
        wait_for(
            lambda: topic_configs(admin, [f"{cluster.prefix}.frames"]).popitem()[1]["max.message.bytes"] == "100000"
        )
    with Sender(cluster.settings) as sender:
        with pytest.raises(InputError, match="over the limit"):
            sender.send_frame("bus", IMAGE + bytes(100_000), 0, time.time())
        sender.send_frame("bus", IMAGE, 1, time.time())
    assert len(cluster.records("frames")) == 1


def test_capture_times_never_become_record_timestamps_which_retention_and_the_broker_judge(cluster):
    with Sender(cluster.settings) as sender:
        for days in (-40, 40):
            sender.send_frame("bus", IMAGE, 0, time.time() + days * 86_400)
    assert [record.timestamp / 1000 for record in cluster.records("frames")] == pytest.approx(
        [time.time()] * 2, abs=600
    )


def test_a_limit_on_bytes_comes_with_segments_that_let_it_work(cluster):
    topics = Topics(cluster.prefix)
    with admin_client(cluster.settings) as admin:
        configs = topic_configs(admin, topics.configs)
    bounded = {name: config for name, config in configs.items() if int(config["retention.bytes"]) > 0}
    assert all(int(config["segment.bytes"]) <= int(config["retention.bytes"]) for config in bounded.values())
    assert int(bounded[topics.frames]["segment.bytes"]) > MAX_RECORD_BYTES


def test_a_camera_on_another_partition_leaves_its_state_alone_and_a_flood_starves_no_other(cluster):
    images, home = jpegs(street()[:41]), partition_of(b"bus", 4)
    for _ in range(6000):
        cluster.send("frames", "flood", IMAGE, (home + 1) % 4)
    cluster.send_frames("bus", images[:40])
    cluster.send("frames", "bus", images[0], (home + 2) % 4, seq=900)
    cluster.send_frames("bus", images[5:6], first=40)
    cluster.worker("camera")
    cluster.drain("camera")
    records = sorted(cluster.records("verdicts"), key=lambda record: record.timestamp)
    ours = {
        json.loads(record.value)["seq"]: (place, json.loads(record.value))
        for place, record in enumerate(records)
        if record.key == b"bus"
    }
    assert (ours[900][1]["status"], ours[40][1]["kind"]) == ("warming_up", "replay")
    assert max(place for place, _ in ours.values()) < len(records) / 4


def test_cameras_beyond_the_limit_get_dead_letters_which_can_be_listed_and_replayed(cluster):
    for camera in ("first", "<second>"):
        cluster.send("frames", camera, IMAGE, 0, seq=7)
    cluster.send("frames", "first", b"broken", 0, seq=8)
    worker = cluster.worker("camera", FRAMEWATCH_MAX_CAMERAS="1")
    cluster.drain("camera")
    worker.terminate()
    (letter,) = json_lines(cluster.run("dead-letters", "--json", "--reason", "max_cameras"))
    assert (letter["source"], cluster.run("dead-letters").stdout.count("\n")) == ("<second>", 2)
    cluster.send(
        "dead-letters", "x", json.dumps(letter | {"topic": f"{cluster.prefix}.verdicts", "offset": 0}).encode()
    ).get(30)
    for _ in range(2):
        assert "sent 1 records" in cluster.run("dead-letters", "--replay", "--source", "<*").stderr
    cluster.worker("camera")
    cluster.drain("camera")
    assert seqs(cluster, "<second>") == [7]
