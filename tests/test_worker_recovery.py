"""A worker on a broker that is distant, has lost its offsets or topics, or has a stale second writer."""

import asyncio
import time
from types import SimpleNamespace

from cluster import PARTITIONS, Cluster
from delay_proxy import run_delay_proxy
from kafka import TopicPartition
from kafka.structs import OffsetAndMetadata
from support import jpegs, street, wait_for

from framewatch.infra.broker import EmbeddedBroker, free_port
from framewatch.models.runtime import Compute
from framewatch.streams.agent import AgentLoop
from framewatch.streams.changelog import Changelog
from framewatch.streams.clients import admin_client
from framewatch.streams.control import Controls
from framewatch.streams.monitors import camera_stages
from framewatch.streams.settings import Settings
from framewatch.streams.topics import create_topics, partition_of
from framewatch.streams.wire import Incoming
from framewatch.streams.worker import make_app

IMAGES = jpegs(street()[:40])


def get_seqs(cluster):
    return [verdict["seq"] for verdict in cluster.read("verdicts")]


def read_state(cluster, partition):
    async def read_partition():
        return [saved async for _, saved in Changelog(cluster.settings).read(topic, [partition])]

    topic = f"{cluster.prefix}.camera-state"
    return asyncio.run(read_partition())[0]


def test_signal_loss_fires_with_a_distant_broker(tmp_path):
    port = free_port()
    proxy_port = free_port()
    direct_port = free_port()
    controller = f"127.0.0.1:{free_port()}"
    properties = {
        "controller.quorum.voters": f"1@{controller}",
        "listeners": f"PLAINTEXT://127.0.0.1:{port},DISTANT://127.0.0.1:{direct_port},CONTROLLER://{controller}",
        "advertised.listeners": f"PLAINTEXT://127.0.0.1:{port},DISTANT://127.0.0.1:{proxy_port}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,DISTANT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    }
    with (
        EmbeddedBroker(tmp_path / "kafka", port, properties) as broker,
        run_delay_proxy(proxy_port, direct_port, delay_seconds=0.22),
        Cluster(broker.address, "t", tmp_path) as cluster,
    ):
        cluster.send_frames("gate", IMAGES[:10])
        cluster.worker(
            "camera", FRAMEWATCH_BROKER=f"127.0.0.1:{proxy_port}", FRAMEWATCH_CAMERA__SIGNAL_LOSS_SECONDS="3"
        )
        (alert,) = wait_for(lambda: cluster.read("alerts"))
        assert (alert["source"], alert["kind"]) == ("gate", "signal_loss")


def test_expired_offsets_report_only_frames_that_were_really_unread(cluster):
    def stop_and_expire_offsets(worker):
        cluster.drain("camera")
        worker.terminate()
        worker.wait(20)
        with admin_client(cluster.settings) as admin:
            admin.delete_groups([f"{cluster.prefix}.camera"])

    for partition in (0, 1):
        for image in IMAGES[:5]:
            cluster.send("frames", f"bus-{partition}", image, partition).get(30)
    stop_and_expire_offsets(cluster.worker("camera"))
    for image in IMAGES[5:8]:
        cluster.send("frames", "bus-1", image, 1).get(30)
    with admin_client(cluster.settings) as admin:
        frames = f"{cluster.prefix}.frames"
        admin.delete_records({TopicPartition(frames, 0): 5, TopicPartition(frames, 1): 8})
    for partition in (0, 1):
        cluster.send("frames", f"bus-{partition}", IMAGES[8], partition).get(30)
    cluster.worker("camera")
    cluster.drain("camera")
    alerts = [(alert["source"][-2:], alert["evidence"]["count"], alert["reason"]) for alert in cluster.read("alerts")]
    assert alerts == [("/1", 3, None), ("/1", 3, "expired")]


def test_a_recreated_frames_topic_fails_health_and_is_read_after_a_restart(cluster):
    frames = f"{cluster.prefix}.frames"
    cluster.send_frames("bus", IMAGES[:20])
    worker = cluster.worker("camera", FRAMEWATCH_COVERAGE__MAX_LAG_SECONDS="12")
    cluster.drain("camera")
    with admin_client(cluster.settings) as admin:
        admin.delete_topics([frames])
        wait_for(lambda: "does not exist" in cluster.get_health("camera").text)
        create_topics(cluster.settings)
        assert worker.wait(60) == 70
        assert "was deleted and created again" in cluster.log()
        # The old worker can commit its old position to the new topic before it notices.
        stale = {TopicPartition(frames, partition_of(b"bus", PARTITIONS)): OffsetAndMetadata(20, "", -1)}
        wait_for(lambda: not admin.describe_groups([f"{cluster.prefix}.camera"]).popitem()[1]["members"])
        admin.alter_group_offsets(f"{cluster.prefix}.camera", stale)
    cluster.reconnect()
    cluster.send_frames("bus", IMAGES[20:25], first=20)
    cluster.worker("camera")
    wait_for(lambda: len(get_seqs(cluster)) >= 25)
    assert get_seqs(cluster) == list(range(25))


def test_a_stale_workers_state_is_ignored_and_then_overwritten(cluster):
    def get_heads():
        return [record for record in cluster.records("camera-state") if record.key == b"bus"]

    def run_worker(first, end):
        cluster.send_frames("bus", IMAGES[first:end], first)
        worker = cluster.worker("camera")
        cluster.drain("camera")
        return worker

    def write_stale_head():
        cluster.producer.send(stale.topic, stale.value, stale.key, stale.headers, stale.partition).get(30)

    worker = run_worker(0, 10)
    worker.terminate()
    worker.wait(20)
    stale = get_heads()[-1]
    worker = run_worker(10, 40)
    current = get_heads()[-1]
    head_count = len(get_heads())
    write_stale_head()
    # Compaction keeps only the last record of a key, so the owner must write after the stale one.
    wait_for(lambda: len(get_heads()) == head_count + 2)
    assert get_heads()[-1].value == current.value
    worker.kill()
    write_stale_head()
    assert read_state(cluster, stale.partition)[b"bus"] == current.value


def test_a_dataset_backlog_does_not_delay_live_frames(cluster):
    def count_dataset_embeddings(records):
        return sum(record.key.startswith(b"dataset") for record in records)

    for index in range(2000):
        cluster.send("dataset-images", str(index), IMAGES[0], dataset="large", batch="1", index=index, count=2000)
    cluster.producer.flush()
    cluster.worker("drift")
    wait_for(lambda: cluster.records("embeddings"))
    sent_at = cluster.send_frames("gate", IMAGES[:5], fps=1)[-1].timestamp
    wait_for(lambda: sum(record.key == b"camera\tgate" for record in cluster.records("embeddings")) == 5)
    records = cluster.records("embeddings")
    embedded_at = max(record.timestamp for record in records if record.key == b"camera\tgate")
    assert count_dataset_embeddings(record for record in records if sent_at < record.timestamp < embedded_at) < 64
    # The dataset is paused and resumed several times on the way.
    wait_for(lambda: count_dataset_embeddings(cluster.records("embeddings")) > 150)


def test_latency_is_observed_only_after_the_broker_confirms():
    async def run_agent():
        (stage,) = camera_stages(Settings(), Compute("cpu", 1), Controls())
        stage.process = lambda records: ["output"]
        confirmation = asyncio.get_running_loop().create_future()
        sent = asyncio.Event()

        async def start_sending(records):
            sent.set()
            return [confirmation]

        counted = []
        meter = SimpleNamespace(count=lambda records, outputs: counted.extend(records))
        agent = AgentLoop(make_app("test", Settings()), stage, meter, has_live_work=lambda: False)
        agent._start_sending = start_sending
        agent._next_offsets[0] = 0
        agent._waiting.put_nowait((0, Incoming("frames", 0, 0, time.time(), b"bus", b"", {})))
        task = asyncio.create_task(agent.process_batches())
        await sent.wait()
        await asyncio.sleep(0.05)
        assert counted == []
        confirmation.set_result(None)
        await asyncio.sleep(0.05)
        assert len(counted) == 1
        task.cancel()

    asyncio.run(run_agent())
