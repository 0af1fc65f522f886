"""Brokers, supervised workers, and a fleet that keeps sending whatever happens to them."""

import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import count

from cluster import Cluster
from kafka.errors import KafkaError
from receiver import run_receiver
from support import POISONED_FRAMEWATCH, jpegs, runway, street, wait_for

from framewatch.infra.broker import EmbeddedBroker, free_port
from framewatch.models.drift import Baseline, Extractor, Observer
from framewatch.models.errors import InputError
from framewatch.streams.clients import admin_client, open_consumer, partitions_of
from framewatch.streams.progress import positions
from framewatch.streams.sender import Sender
from framewatch.streams.settings import Settings
from framewatch.streams.topics import MONITORS, Topics
from framewatch.streams.wire import Outgoing, dataset_headers, frame_headers

FPS = 5
BATCH_IMAGES = 20
SETTINGS = """
threads = 1
[drift]
baseline = "day.baseline"
window = 16
every_seconds = 0.4
[webhook]
gather_seconds = 0
"""


def make_brokers(folder, nodes):
    ports, voters, cluster_id = [free_port() for _ in range(nodes)], [free_port() for _ in range(nodes)], uuid.uuid4()
    for node, (port, voter) in enumerate(zip(ports, voters, strict=True)):
        properties = {
            "node.id": node,
            "controller.quorum.voters": ",".join(f"{index}@127.0.0.1:{each}" for index, each in enumerate(voters)),
            "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{voter}",
            "default.replication.factor": nodes,
            "offsets.topic.replication.factor": nodes,
            "min.insync.replicas": nodes // 2 + 1,
        }
        broker = EmbeddedBroker(folder / f"kafka-{node}", port, properties)
        broker.cluster_id = cluster_id
        yield broker, properties


def footage():
    """Loops with faults, debris that comes and goes, nightfall, and a frame that cannot be read."""
    buses = {f"bus-{number}": list(street(50 + number, count=150)) for number in range(4)}
    for number, frames in enumerate(buses.values()):
        frames[30 + 20 * number : 45 + 20 * number] = [frames[0] * 0] * 15
    buses["bus-0"][70:] = [frame // 5 for frame in buses["bus-0"][70:]]
    # Bare for 12 s: an object that returns sooner is judged by recent pictures, which a restart does not keep.
    loops = {camera: jpegs(frames) for camera, frames in buses.items()} | {"runway": runway(60, []) + runway(30)}
    loops["bus-1"][20] = b"not a picture"
    return loops


class Rig:
    """Its folder must be the current one."""

    def __init__(self, folder, nodes=1):
        self.folder = folder
        self.topics = Topics("faults")
        self.broker_properties = dict(make_brokers(folder, nodes))
        """A change takes effect when the broker restarts."""
        self.brokers = list(self.broker_properties)
        self.stuck_at = None
        """While set, it is every frame's capture time."""
        self.poisoned = set()
        """The monitor, camera and seq of each dead letter that a scenario caused."""
        self.workers, self.exits, self.sent, self.batches = [], 0, [], []
        self.lock, self._ended, self._loops = threading.Lock(), threading.Event(), footage()

    def __enter__(self):
        observer = Observer(Extractor(name="mobilenet"))
        Baseline(observer.gather(map(observer.prepare, self._loops["bus-0"][:30]), True)).save(
            self.folder / "day.baseline"
        )
        (self.folder / "framewatch.toml").write_text(SETTINGS)
        with ExitStack() as stack:
            # A quorum's nodes wait for each other. A child lives only as long as the thread that started it.
            self._threads = stack.enter_context(ThreadPoolExecutor(len(self.brokers) + 3))
            list(self._threads.map(lambda broker: broker.__enter__(), self.brokers))
            for broker in self.brokers:
                stack.callback(broker.__exit__)
            address = ",".join(broker.address for broker in self.brokers)
            self.cluster = stack.enter_context(Cluster(address, self.topics.prefix, self.folder))
            self.cluster.env["FRAMEWATCH_CAMERA__SIGNAL_LOSS_SECONDS"] = "10"
            self.settings = Settings.load(broker=address, topic_prefix=self.topics.prefix)
            self.cluster.command = POISONED_FRAMEWATCH
            for monitor in MONITORS:
                self.add_worker(monitor)
            # The forwarder also runs the coverage watchdog, so the audit sees any false `monitor_down`.
            self.receiver = stack.enter_context(run_receiver())
            self.forwarder = self.cluster.start("alerts", "--webhook", self.receiver.url)
            self._feeding, self._supervising = (self._threads.submit(job) for job in (self._feed, self._supervise))
            stack.callback(self._ended.set)
            wait_for(lambda: self.cluster.records("frames"))
            self.seconds_to_catch_up()
            self.exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self.exit_stack.close()

    def add_worker(self, monitor):
        with self.lock:
            self.workers.append([monitor, self.cluster.worker(monitor)])
            return self.workers[-1]

    def restart_broker(self, broker):
        broker.__exit__()
        broker.__enter__()

    def finish(self):
        """Stop sending, and let the workers finish."""
        self._ended.set()
        self._feeding.result(120)
        self._supervising.result()
        for monitor in MONITORS:
            self.cluster.drain(monitor)

    def wait_for_notifications(self, alerts):
        """Return the ids of those `alerts` that reach the webhook in time."""
        expected_ids = {alert["id"] for alert in alerts}
        with suppress(AssertionError):
            wait_for(lambda: expected_ids <= set(self.receiver.get_accepted_ids()), 30)
        return expected_ids & set(self.receiver.get_accepted_ids())

    def seconds_to_catch_up(self):
        """Until every monitor has committed, on every camera's partition, a frame that is sent after now."""
        started, targets = time.monotonic(), {}

        def caught_up():
            for job in (self._feeding, self._supervising):
                assert not job.done(), job.exception()
            with (
                suppress(KafkaError, InputError, OSError),
                admin_client(self.settings) as admin,
                closing(open_consumer(self.settings)) as consumer,
            ):
                partitions = partitions_of(consumer, self.topics.frames) + partitions_of(
                    consumer, self.topics.embeddings
                )
                found = {
                    (monitor, partition): place
                    for monitor in MONITORS
                    for partition, place in positions(admin, consumer, self.topics.group(monitor), partitions).items()
                    if partition.topic == self.topics.frames or monitor == "drift"
                }
                for key, (_, end) in found.items():
                    targets.setdefault(key, end + (end > 0 and key[1].topic == self.topics.frames))
                return any(targets.values()) and all(done >= targets[key] for key, (done, _) in found.items())
            return False

        wait_for(lambda: caught_up() or time.sleep(0.3), 180)
        return time.monotonic() - started

    def _supervise(self):
        """As `up` does."""
        while not self._ended.wait(0.2):
            with self.lock:
                for slot in self.workers:
                    if slot[1].poll() is not None:
                        slot[1], self.exits = self.cluster.worker(slot[0]), self.exits + 1

    def _feed(self):
        started = time.time()
        with Sender(self.settings) as sender:
            for seq in count():
                if self._ended.wait(started + seq / FPS - time.time()):
                    return
                for camera, images in self._loops.items():
                    headers = frame_headers("s", seq, self.stuck_at or started + seq / FPS, pavement=camera == "runway")
                    self.sent.append(Outgoing(self.topics.frames, camera.encode(), images[seq % len(images)], headers))
                    sender.send(self.sent[-1])
                if seq % (5 * FPS) == 0:
                    self.batches.append(batch := str(seq))
                    for index, image in enumerate(self._loops["bus-3"][:BATCH_IMAGES]):
                        headers = dataset_headers("shots", batch, index, BATCH_IMAGES)
                        sender.send(Outgoing(self.topics.dataset_images, f"{batch}/{index}".encode(), image, headers))
