"""Each does its harm, and returns when its cause is gone."""

import signal
import subprocess
import sys
import time
from http import HTTPStatus
from itertools import count

import numpy as np
import psutil
from cluster import PARTITIONS
from delay_proxy import run_delay_proxy
from kafka.admin import ConfigResource
from poisoned_cli import POISON_MARKER
from support import jpegs, runway, street, wait_for

from framewatch.infra.broker import free_port
from framewatch.models.drift import Baseline
from framewatch.streams.clients import admin_client
from framewatch.streams.sender import Sender
from framewatch.streams.topics import MAX_RECORD_BYTES, MONITORS, partition_of
from framewatch.streams.wire import Outgoing, frame_headers
from framewatch.streams.worker import SHUTDOWN_SECONDS

from .rig import FPS


def processes_of(rig):
    return [process for _, process in rig.workers]


def kill(rig, rng):
    """One worker of each monitor."""
    for process in rng.permutation(processes_of(rig)):
        time.sleep(rng.uniform(0, 0.3))
        process.kill()


def join_and_leave(rig, rng):
    ready, leaving = rig.cluster.log().count("is ready"), list(rig.workers)
    for monitor in MONITORS:
        rig.add_worker(monitor)
    wait_for(lambda: rig.cluster.log().count("is ready") >= ready + 2 * len(MONITORS))
    time.sleep(rng.uniform(0, 2))
    with rig.lock:
        for slot in leaving:
            rig.workers.remove(slot)
            slot[1].terminate()
    assert [process.wait(30) for _, process in leaving] == [0] * len(leaving)


def freeze(rig, rng):
    """Others take over, and then the frozen ones wake."""
    frozen = list(rig.workers)
    for monitor, process in frozen:
        process.send_signal(signal.SIGSTOP)
        rig.add_worker(monitor)
    rig.seconds_to_catch_up()
    time.sleep(rng.uniform(0, 2))
    for _, process in frozen:
        process.send_signal(signal.SIGCONT)
    rig.seconds_to_catch_up()
    time.sleep(3)
    with rig.lock:
        for slot in frozen:
            rig.workers.remove(slot)
            slot[1].terminate()


def broker_restart(rig, rng):
    """For longer than a camera may be silent."""
    rig.brokers[0].process.send_signal(rng.choice([signal.SIGKILL, signal.SIGTERM]))
    time.sleep(rng.uniform(3, 14))
    rig.restart_broker(rig.brokers[0])


def broker_loss(rig, rng):
    """Work goes on without it. One that was lost earlier comes back first."""
    for broker in rig.brokers:
        if broker.process.poll() is not None:
            rig.restart_broker(broker)
            time.sleep(10)
    rig.brokers[rng.integers(len(rig.brokers))].process.kill()


def rejected_writes(rig, rng):
    topics = rig.topics
    chosen = [
        (topics.verdicts, topics.detections, topics.embeddings),
        (topics.camera_state, topics.fod_state, topics.drift_state),
    ]

    def limit(size):
        with admin_client(rig.settings) as admin:
            admin.alter_configs([ConfigResource("TOPIC", name, {"max.message.bytes": str(size)}) for name in names])

    names, running = chosen[rng.integers(2)], processes_of(rig)
    limit(80)
    assert [process.wait(60) for process in running] == [70] * len(running)
    limit(MAX_RECORD_BYTES)


def full_disk(rig, _):
    """With no room for any file to grow, the broker's next write fails as on a full disk, and it halts."""
    psutil.Process(rig.brokers[0].process.pid).rlimit(psutil.RLIMIT_FSIZE, (1, 1))
    rig.brokers[0].process.wait(60)
    rig.restart_broker(rig.brokers[0])


def stop_without_broker(rig, _):
    rig.brokers[0].process.kill()
    with rig.lock:
        for process in processes_of(rig):
            process.terminate()
        for process in processes_of(rig):
            process.wait(SHUTDOWN_SECONDS + 10)
        rig.restart_broker(rig.brokers[0])


REWRITING = """
from pathlib import Path
from framewatch.models.drift import Baseline
from framewatch.models.files import replacing
baseline, model = Baseline.load(Path("day.baseline")), Path("model.onnx").read_bytes()
print(flush=True)
while True:
    baseline.save(Path("day.baseline"))
    with replacing(Path("model.onnx")) as scratch:
        scratch.write_bytes(model)
"""


def crash_while_writing(rig, rng):
    """The workers then start from the baseline that is left."""
    (rig.folder / "model.onnx").write_bytes(model := rng.bytes(2**20))
    for _ in range(5):
        with subprocess.Popen([sys.executable, "-c", REWRITING], stdout=subprocess.PIPE) as writer:
            assert writer.stdout.readline()
            time.sleep(rng.uniform(0, 0.1))
            writer.kill()
        assert (
            len(Baseline.load(rig.folder / "day.baseline").looks["default"]),
            (rig.folder / "model.onnx").read_bytes(),
        ) == (30, model)
    for process in processes_of(rig):
        process.terminate()


def poison_record(rig, rng):
    """Every monitor raises an exception on one frame of the pavement camera, after changing its state."""
    workers = processes_of(rig)
    seq = int(rng.integers(10**9, 2 * 10**9))
    letters = {(monitor, "runway", seq) for monitor in MONITORS}
    rig.poisoned |= letters
    rig.cluster.send("frames", "runway", runway(1)[0] + POISON_MARKER, seq=seq, session="poison", pavement="true")
    wait_for(
        lambda: len({letter["monitor"] for letter in rig.cluster.read("dead-letters") if letter["seq"] == seq}) == 3
    )
    assert [process.poll() for process in workers] == [None] * len(workers)


def delayed_broker(rig, _):
    """With 150 ms of delay each way, a camera that stops is reported, and those that go on are not."""
    broker = rig.brokers[0]
    proxy_port = free_port()
    # Catching up needs a new frame on every partition that has any, so this camera must share one that goes on.
    names = (f"gate-{number}" for number in count(len(rig.sent)))
    runway_partition = partition_of(b"runway", PARTITIONS)
    camera = next(name for name in names if partition_of(name.encode(), PARTITIONS) == runway_partition)
    # The proxy stays, because clients learn the broker's next address through it.
    broker_port = int(broker.address.rpartition(":")[2])
    proxy = rig.exit_stack.enter_context(run_delay_proxy(proxy_port, broker_port, delay_seconds=0.15))
    rig.broker_properties[broker]["advertised.listeners"] = f"PLAINTEXT://127.0.0.1:{proxy_port}"
    rig.restart_broker(broker)
    with Sender(rig.settings) as sender:
        for seq, image in enumerate(jpegs(street()[:10])):
            headers = frame_headers("s", seq, time.time() + seq / FPS, pavement=False)
            rig.sent.append(record := Outgoing(rig.topics.frames, camera.encode(), image, headers))
            sender.send(record)
    wait_for(lambda: any(alert["source"] == camera for alert in rig.cluster.read("alerts")), 60)
    proxy.delay_seconds = 0
    del rig.broker_properties[broker]["advertised.listeners"]
    rig.restart_broker(broker)


def stuck_clock(rig, rng):
    """All cameras repeat one capture time. Sampling goes on, through a crash of every worker."""

    def count_samples():
        detections = {detection["seq"] for detection in rig.cluster.read("detections")}
        return np.array(
            [len(detections), sum(record.key == b"camera\trunway" for record in rig.cluster.records("embeddings"))]
        )

    rig.stuck_at = time.time()
    rig.seconds_to_catch_up()
    initial_counts = count_samples()
    wait_for(lambda: (count_samples() >= initial_counts + 10).all(), 30)
    kill(rig, rng)
    rig.stuck_at = None


def undeliverable_notification(rig, _):
    """The receiver rejects one alert. Later ones arrive, and so does that one when it is retried."""

    def get_status(alert):
        if not rejected_ids:
            rejected_ids.append(alert["id"])
        return HTTPStatus.FORBIDDEN if alert["id"] in rejected_ids else HTTPStatus.NO_CONTENT

    rejected_ids = []
    accepted_count = len(rig.receiver.accepted)
    rig.receiver.get_status = get_status
    wait_for(lambda: rejected_ids and len(rig.receiver.accepted) > accepted_count + 2)
    wait_for(lambda: "held" in rig.cluster.get_health("webhook").text)
    assert rejected_ids[0] in rig.cluster.run("notifications", "--json").stdout
    rig.receiver.get_status = lambda _: HTTPStatus.NO_CONTENT
    rig.cluster.run("notifications", "--retry", "--all")
    wait_for(lambda: rejected_ids[0] in rig.receiver.get_accepted_ids())
    wait_for(lambda: rig.cluster.get_health("webhook").status_code == HTTPStatus.OK)


ON_ONE_BROKER = [
    kill,
    join_and_leave,
    freeze,
    broker_restart,
    rejected_writes,
    full_disk,
    stop_without_broker,
    crash_while_writing,
    poison_record,
    delayed_broker,
    stuck_clock,
    undeliverable_notification,
]
SCENARIOS = {scenario.__name__: scenario for scenario in (*ON_ONE_BROKER, broker_loss)}
