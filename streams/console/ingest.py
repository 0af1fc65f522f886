"""From the topics into the console's history."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NoReturn

import msgspec
from kafka.errors import KafkaError
from kafka.structs import TopicPartition

from ...models.drift.batch_scoring import UNUSUAL_IMAGES
from ...models.drift.evidence import Unusual
from ...models.drift.monitor import DriftResult
from ...models.incidents import Alert
from ..clients import Consumer, follow, open_consumer, partitions_of, read_from
from ..previews import Preview
from ..settings import Settings
from ..topics import Topics
from ..wire import Incoming, read_json
from .history import History

PRUNE_SECONDS = 600

log = logging.getLogger(__name__)


def ingest(settings: Settings, history: History) -> NoReturn:
    topics, prune_at = Topics(settings.topic_prefix), 0.0

    def handle(records: Sequence[Incoming]) -> None:
        nonlocal prune_at
        drifted = []
        with history.writing():
            for record in records:
                if record.topic == topics.previews and (preview := read_json(record, Preview)):
                    history.add_preview(preview, record.timestamp)
                elif record.topic == topics.drift and (result := read_json(record, DriftResult)):
                    history.add_drift(result, record.timestamp)
                elif record.topic == topics.alerts and (alert := read_json(record, Alert)):
                    drifted += [alert] * (history.add_alert(alert, record.timestamp) and "unusual" in alert.evidence)
        for alert in drifted:
            _keep_frames(pictures, topics, alert, history)
        if time.monotonic() > prune_at:
            history.prune(settings.console.retention_days, settings.console.max_incidents)
            prune_at = time.monotonic() + PRUNE_SECONDS

    with closing(open_consumer(settings)) as pictures:
        follow(settings, topics.group(f"console.{history.id}"), [topics.alerts, topics.drift, topics.previews], handle)


def _keep_frames(consumer: Consumer, topics: Topics, alert: Alert, history: History) -> None:
    """The unusual images at full size, before retention takes them."""
    topic = topics.dataset_images if alert.evidence.get("scope") == "dataset" else topics.frames
    with suppress(msgspec.ValidationError, KafkaError, TimeoutError):
        known = partitions_of(consumer, topic)
        for index, offset in (
            each.origin for each in msgspec.convert(alert.evidence["unusual"], list[Unusual])[:UNUSUAL_IMAGES]
        ):
            if (partition := TopicPartition(topic, index)) in known:
                record = next(read_from(consumer, partition, offset), None)
                if record and record.offset == offset and record.value:
                    history.add_frame(alert.incident, f"{index}/{offset}", record.value)
