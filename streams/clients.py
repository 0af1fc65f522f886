"""Connecting to Kafka, with the same security for every client, and the ways in which we read it."""

import logging
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NoReturn

from kafka import KafkaAdminClient, KafkaConsumer
from kafka.errors import KafkaError, RetriableError  # pyright: ignore[reportAttributeAccessIssue]
from kafka.structs import TopicPartition

from ..models.errors import InputError
from . import header_names  # noqa: F401
from .sections import KafkaSettings
from .settings import Settings
from .wire import Incoming

CONNECT_TIMEOUT_MS = 10_000
STALL_SECONDS = 30
FOREVER_MS = 2**31 - 1
RECONNECT_MS = 2000
RETRY_BACKOFF_SECONDS = 0.5
CLOSE_TIMEOUT_MS = 3000

Admin = Any
Consumer = Any
"""A KafkaAdminClient and a KafkaConsumer. Published type stubs still describe kafka-python 2."""

log = logging.getLogger(__name__)


class BrokerUnavailableError(InputError):
    """The broker did not answer. Unlike other input errors, a retry with the same settings can succeed."""


def connection(settings: Settings) -> dict[str, Any]:
    """Options that kafka-python and aiokafka both take."""
    kafka = settings.kafka
    options = {"bootstrap_servers": settings.servers, "ssl_context": _tls_context(kafka) if kafka.uses_tls else None}
    transport = "SSL" if kafka.uses_tls else "PLAINTEXT"
    if not kafka.password:
        return options | {"security_protocol": transport}
    login = {"sasl_plain_username": kafka.username, "sasl_plain_password": kafka.password.get_secret_value()}
    return options | login | {"security_protocol": f"SASL_{transport}", "sasl_mechanism": kafka.mechanism}


@contextmanager
def admin_client(settings: Settings) -> Iterator[Admin]:
    options: dict[str, Any] = connection(settings) | {"bootstrap_timeout_ms": CONNECT_TIMEOUT_MS}
    try:
        client = KafkaAdminClient(**options)
    except KafkaError as error:
        raise BrokerUnavailableError(_diagnose(settings)) from error
    with closing(client):
        yield client


def open_consumer(settings: Settings, **options: Any) -> Consumer:
    usual: dict[str, Any] = {
        "bootstrap_timeout_ms": CONNECT_TIMEOUT_MS,
        "fetch_max_wait_ms": 100,
        "enable_auto_commit": False,
        "auto_offset_reset": "earliest",
        "reconnect_backoff_max_ms": RECONNECT_MS,
    }
    return KafkaConsumer(**connection(settings), **usual | options)


def partitions_of(consumer: Consumer, topic: str) -> list[TopicPartition]:
    return [TopicPartition(topic, index) for index in sorted(consumer.partitions_for_topic(topic))]


def poll(consumer: Consumer, seconds: float) -> list[Incoming]:
    """Return no records while the broker is unreachable; the consumer reconnects by itself."""
    try:
        batches = consumer.poll(timeout_ms=int(seconds * 1000))
    except RetriableError as error:
        log.debug("poll failed: %s", error)
        time.sleep(seconds)
        return []
    return [
        Incoming(
            each.topic, each.partition, each.offset, each.timestamp / 1000, each.key, each.value, dict(each.headers)
        )
        for records in batches.values()
        for each in records
    ]


def get_position(consumer: Consumer, partition: TopicPartition) -> int:
    """Return the next offset to read, or 0 if it is unknown because the broker is unreachable."""
    return consumer.position(partition, timeout_ms=CONNECT_TIMEOUT_MS) or 0


def read_from(consumer: Consumer, partition: TopicPartition, offset: int) -> Iterator[Incoming]:
    """What a partition holds now, from `offset` or the first record that it still has after that.

    Records that arrive meanwhile are left for the consumer's next poll.
    """
    consumer.assign([partition])
    consumer.seek(partition, max(offset, consumer.beginning_offsets([partition])[partition]))
    end, heard_at = consumer.end_offsets([partition])[partition], time.monotonic()
    while get_position(consumer, partition) < end:
        for record in poll(consumer, 0.5):
            if record.offset >= end:
                consumer.seek(partition, record.offset)
                return
            yield record
            heard_at = time.monotonic()
        if time.monotonic() - heard_at > STALL_SECONDS:
            raise TimeoutError(f"the broker sent nothing for {STALL_SECONDS} s")


def find_first_since(consumer: Consumer, partition: TopicPartition, timestamp: float) -> tuple[int, float] | None:
    """Return the offset and timestamp of the first record at or after `timestamp`. May reassign `consumer`."""
    if found := consumer.offsets_for_times({partition: max(0, int(timestamp * 1000))})[partition]:
        return found.offset, found.timestamp / 1000
    # Kafka also finds nothing if the match is in a segment that is evicted but not yet deleted.
    oldest = next(read_from(consumer, partition, 0), None)
    if oldest is None or oldest.timestamp < timestamp:
        return None
    return oldest.offset, oldest.timestamp


def follow(
    settings: Settings, group: str, topics: list[str], handle: Callable[[Sequence[Incoming]], None], batch: int = 500
) -> NoReturn:
    """Commit records after `handle` has returned. It is called with none while there are none, or no broker."""
    options = {"max_poll_records": batch, "max_poll_interval_ms": FOREVER_MS, "session_timeout_ms": 10_000}
    while True:
        try:
            consumer = open_consumer(settings, group_id=group, **options)
            break
        except RetriableError as error:
            log.warning("waiting for the broker: %s", error)
        handle([])
    try:
        consumer.subscribe(topics)
        while True:
            handle(records := poll(consumer, 0.3))
            try:
                if records:
                    consumer.commit(timeout_ms=CONNECT_TIMEOUT_MS)
            except KafkaError as error:
                log.warning("could not commit, so some records may come again: %s", error)
    finally:
        consumer.close(timeout_ms=CLOSE_TIMEOUT_MS)


def _tls_context(kafka: KafkaSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=kafka.ca_file)
        if kafka.cert_file:
            context.load_cert_chain(kafka.cert_file, kafka.key_file)
    except OSError as error:
        raise InputError(f"cannot read kafka.ca_file, cert_file or key_file as PEM: {error}") from error
    return context


def _diagnose(settings: Settings) -> str:
    """The client reports a failed handshake or login as no answer."""
    where, kafka = settings.servers[0], settings.kafka
    host, _, port = where.rpartition(":")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), 3) as plain:
            if kafka.uses_tls:
                _tls_context(kafka).wrap_socket(plain, server_hostname=host.strip("[]")).close()
    except ssl.SSLCertVerificationError as error:
        return (
            f"{where}: its certificate is not trusted ({error.verify_message}); check kafka.ca_file and the host name"
        )
    except (ssl.SSLError, ConnectionResetError):
        return f"{where} does not speak TLS; use another port, or set kafka.tls = false"
    except (OSError, OverflowError, UnicodeError):
        return f"no Kafka broker answers at {','.join(settings.servers)}; run `framewatch up`, or pass --broker"
    if kafka.username:
        return f"{where} refused the login of {kafka.username!r}; check kafka.password and kafka.mechanism"
    return f"no Kafka broker answers at {where}, though the port is open; it may need TLS or a login under [kafka]"
