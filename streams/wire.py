"""The wire format: Kafka records to typed values, and back."""

import logging
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple, TypeVar
from urllib.parse import quote

import msgspec

from ..models.drift.embedding import MAX_BATCH_IMAGES, DatasetImage
from ..models.errors import InputError
from ..models.images import MAX_IMAGE_BYTES
from ..models.incidents import Alert
from ..models.monitor import Frame

MAX_NAME_BYTES = 255
_LATEST_TIME = datetime(9000, 1, 1, tzinfo=UTC).timestamp()

Headers = list[tuple[str, bytes]]
T = TypeVar("T")

log = logging.getLogger(__name__)


class Incoming(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp: float
    key: bytes | None
    value: bytes | None
    headers: Mapping[str, bytes | None]


class Outgoing(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes]] = ()
    partition: int | None = None


class DeadLetter(msgspec.Struct):
    """Why a record could not be used. The record itself stays at its topic, partition and offset."""

    monitor: str
    reason: str
    source: str | None
    seq: int | None
    topic: str
    partition: int
    offset: int


def read_frame(record: Incoming) -> Frame:
    headers = record.headers
    return Frame(
        source=read_name(record.key, "the key (camera id)"),
        picture=record.value or b"",
        seq=_read_number(headers, "seq") if "seq" in headers else record.offset,
        captured_at=_read_time(headers["captured_at"]) if "captured_at" in headers else _record_time(record),
        session=read_name(headers["session"], "header 'session'") if headers.get("session") else "",
        origin=(record.partition, record.offset),
        # Kafka marks a record without a timestamp with -1.
        received_at=_record_time(record) if record.timestamp > 0 else None,
    )


def frame_headers(session: str, seq: int, captured_at: float, *, pavement: bool) -> Headers:
    stamp = datetime.fromtimestamp(captured_at, UTC).isoformat()
    texts = {"session": session, "seq": str(seq), "captured_at": stamp} | ({"pavement": "true"} if pavement else {})
    return _encode(texts)


def marked_as_pavement(record: Incoming) -> bool:
    return (record.headers.get("pavement") or b"").strip().lower() in (b"true", b"1", b"yes")


def read_dataset_image(record: Incoming) -> DatasetImage:
    dataset, batch = (read_name(record.headers.get(name), f"header {name!r}") for name in ("dataset", "batch"))
    index, count = (_read_number(record.headers, name) for name in ("index", "count"))
    if not 1 <= count <= MAX_BATCH_IMAGES:
        raise InputError(f"header 'count' must be from 1 to {MAX_BATCH_IMAGES:,}, got {count}")
    if index > count:
        raise InputError(f"header 'index' is {index}, beyond the batch's count of {count}")
    return DatasetImage(
        dataset, record.value or b"", batch, index, count, _record_time(record), (record.partition, record.offset)
    )


def dataset_headers(dataset: str, batch: str, index: int, count: int) -> Headers:
    return _encode({"dataset": dataset, "batch": batch, "index": str(index), "count": str(count)})


def read_json(record: Incoming, kind: type[T]) -> T | None:
    """A record that is something else is logged and passed over."""
    try:
        return msgspec.json.decode(record.value or b"", type=kind)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        log.warning("passed over %s partition %d offset %d: %s", record.topic, record.partition, record.offset, error)
        return None


def event_attributes(alert: Alert) -> dict[str, str]:
    """Those of the alert as a CloudEvent."""
    return {
        "specversion": "1.0",
        "id": alert.id,
        "source": f"/framewatch/{alert.monitor}/{quote(alert.source, safe='')}",
        "type": f"framewatch.{alert.monitor}.incident.{alert.state}",
        "subject": alert.source,
        "time": alert.time.isoformat(),
    }


def alert_record(topic: str, alert: Alert) -> Outgoing:
    """A CloudEvent in binary mode."""
    attributes = {f"ce_{name}": text for name, text in event_attributes(alert).items()}
    attributes["content-type"] = "application/json"
    return Outgoing(topic, alert.source.encode(), msgspec.json.encode(alert), _encode(attributes))


def check_size(image: bytes, limit: int = MAX_IMAGE_BYTES) -> None:
    if len(image) > limit:
        raise InputError(f"the image has {len(image):,} bytes, over the limit of {limit:,}")


def read_name(raw: bytes | None, what: str) -> str:
    if not raw:
        raise InputError(f"{what} is missing")
    if len(raw) > MAX_NAME_BYTES:
        raise InputError(f"{what} has {len(raw)} bytes, over the limit of {MAX_NAME_BYTES}")
    try:
        name = raw.decode()
    except UnicodeDecodeError as error:
        raise InputError(f"{what} is not UTF-8 text") from error
    if re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        raise InputError(f"{what} holds a control character: {name!r}")
    return name


def _read_number(headers: Mapping[str, bytes | None], name: str) -> int:
    raw = headers.get(name)
    if raw is None:
        raise InputError(f"header {name!r} is missing")
    if not re.fullmatch(rb"\s*\d{1,19}\s*", raw):
        raise InputError(f"header {name!r} must be a decimal number of up to 19 digits, got {raw[:40]!r}")
    return int(raw)


def _read_time(raw: bytes | None) -> float:
    problem = f"header 'captured_at' must be RFC 3339, like 2027-01-02T08:30:00Z, got {(raw or b'')[:60]!r}"
    try:
        moment = datetime.fromisoformat((raw or b"").decode().strip().upper())
    except ValueError as error:
        raise InputError(problem) from error
    if moment.tzinfo is None:
        raise InputError(f"{problem}, which has no time zone")
    return _plausible(moment.timestamp())


def _record_time(record: Incoming) -> float:
    return _plausible(record.timestamp)


def _plausible(seconds: float) -> float:
    """Cameras with unset clocks are still watched; only the range of dates must hold."""
    return min(max(seconds, 0), _LATEST_TIME)


def _encode(texts: Mapping[str, str]) -> Headers:
    return [(name, text.encode()) for name, text in texts.items()]
