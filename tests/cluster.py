"""Workers as real processes, driven and read through a plain kafka-python client."""

import json
import re
import subprocess
from collections import defaultdict
from datetime import UTC, datetime

import httpx
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from prometheus_client.parser import text_string_to_metric_families
from support import FRAMEWATCH, framewatch, wait_for

from framewatch.infra import processes
from framewatch.infra.broker import free_port
from framewatch.streams.clients import admin_client
from framewatch.streams.progress import lag
from framewatch.streams.settings import Settings
from framewatch.streams.topics import create_topics

PARTITIONS = 4


class Cluster:
    def __init__(self, broker, prefix, folder):
        self.broker, self.prefix, self._log = broker, prefix, folder / "workers.log"
        self.settings = Settings(broker=broker, topic_prefix=prefix, partitions=PARTITIONS, data_dir=folder / "data")
        self.env = {
            "FRAMEWATCH_BROKER": broker,
            "FRAMEWATCH_TOPIC_PREFIX": prefix,
            "FRAMEWATCH_DATA_DIR": str(folder / "data"),
            "FRAMEWATCH_CONSOLE__PORT": str(free_port()),
            "FRAMEWATCH_THREADS": "1",
            "FRAMEWATCH_CAMERA__SIGNAL_LOSS_SECONDS": "600",
        }
        self.command = FRAMEWATCH
        self._workers, self._consumers, self._records = [], {}, defaultdict(list)

    def __enter__(self):
        create_topics(self.settings)
        self.producer = self._connect()
        return self

    def reconnect(self):
        self.producer.close()
        self.producer = self._connect()

    def _connect(self):
        return KafkaProducer(bootstrap_servers=self.settings.servers, max_request_size=17 * 2**20)

    def __exit__(self, *_):
        for worker in self._workers:
            worker.kill()
            worker.wait()
        for client in (self.producer, *self._consumers.values()):
            client.close()
        print(self.log())

    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    def worker(self, *arguments, **env) -> subprocess.Popen:
        return self.start("worker", *arguments, **env)

    def address_of(self, service, index=0):
        """Where a service's metrics and health check are."""
        return wait_for(lambda: re.findall(rf"{service} serves (http\S+)/metrics", self.log())[index:])[0]

    def get_health(self, service, index=0):
        return httpx.get(f"{self.address_of(service, index)}/health")

    def metric(self, service, name, index=0):
        text = httpx.get(f"{self.address_of(service, index)}/metrics").text
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return {
            tuple(sample.labels.values()): sample.value for sample in samples if sample.name == f"framewatch_{name}"
        }

    def start(self, *arguments, **env) -> subprocess.Popen:
        with self._log.open("ab") as log:
            self._workers.append(processes.spawn([*self.command, *map(str, arguments)], log, self.env | env))
        return self._workers[-1]

    def run(self, *arguments, status=0):
        return framewatch(*arguments, status=status, env=self.env)

    def send(self, topic, key, value, partition=None, **headers):
        pairs = [(name, str(text).encode()) for name, text in headers.items()]
        return self.producer.send(f"{self.prefix}.{topic}", value, key and key.encode(), pairs, partition)

    def send_frames(self, camera, images, first=0, fps=10, **headers):
        futures = []
        for seq, image in enumerate(images, first):
            stamp = datetime.fromtimestamp(1.8e9 + seq / fps, UTC).isoformat()
            futures.append(self.send("frames", camera, image, seq=seq, session="s", captured_at=stamp, **headers))
        return [future.get(60) for future in futures]

    def records(self, topic):
        """Everything on a topic so far."""
        name = f"{self.prefix}.{topic}"
        if topic not in self._consumers:
            consumer = KafkaConsumer(
                bootstrap_servers=self.settings.servers, auto_offset_reset="earliest", fetch_max_wait_ms=50
            )
            consumer.assign([TopicPartition(name, index) for index in consumer.partitions_for_topic(name)])
            self._consumers[topic] = consumer
        consumer = self._consumers[topic]
        ends = consumer.end_offsets(list(consumer.assignment()))
        while any(consumer.position(partition) < end for partition, end in ends.items()):
            for batch in consumer.poll(100).values():
                self._records[topic] += batch
        return self._records[topic]

    def read(self, topic):
        return [json.loads(record.value) for record in self.records(topic)]

    def lag(self, monitor):
        with admin_client(self.settings) as admin:
            return lag(admin, self.settings, monitor)

    def drain(self, monitor):
        self.producer.flush()
        wait_for(lambda: self.lag(monitor) == 0, 180)
