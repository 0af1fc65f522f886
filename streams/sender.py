"""Sending frames and dataset images."""

import math
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Self

import loky
from kafka.errors import KafkaError

from ..models.drift.embedding import MAX_BATCH_IMAGES
from ..models.errors import InputError
from ..models.images import MAX_IMAGE_BYTES, Picture, to_image_file
from ..models.sources import Source, readable
from .clients import admin_client
from .disk_budget import DiskBudget, estimate_pending_dataset_bytes, get_partition_sizes
from .outbox import Outbox
from .settings import Settings
from .topics import MAX_RECORD_BYTES, Topics, create_topics, topic_configs
from .wire import Outgoing, check_size, dataset_headers, frame_headers, read_name

_HEADER_ROOM = 2048
_DATASET_REMEDY = "raise its disk_budget_gib, or let a drift worker process the earlier batches"


class Sender:
    """Use it in a `with` block: leaving it waits until the broker has confirmed every record."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._topics = Topics(settings.topic_prefix)
        # A login may have access to only one topic, so the others matter only when a record is sent to them.
        self._topic_errors = create_topics(settings, required=())
        limits = _get_image_limits(settings, self._topics)
        self._encode_frame = partial(_encode_image, max_bytes=limits[self._topics.frames])
        self._max_dataset_image_bytes = limits[self._topics.dataset_images]
        self.outbox = Outbox(settings, None if self._topics.frames in self._topic_errors else self._topics.frames)
        self._threads = settings.threads or loky.cpu_count()
        self._session = uuid.uuid4().hex[:12]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            while failure is None and self.outbox.buffered_bytes:
                self.outbox.flush()
        finally:
            self.outbox.close()

    def can_write(self, topic: str) -> bool:
        """Ask the broker whether `topic` exists and this login may write to it. A rejected record breaks the sender."""
        if topic in self._topic_errors:
            return False
        with admin_client(self._settings) as admin:
            (description,) = admin.describe_topics([topic])
        operations = description.get("authorized_operations")
        return operations is None or "WRITE" in operations

    def send_frame(
        self, camera: str, picture: Picture, seq: int, captured_at: float, *, pavement: bool = False, session: str = ""
    ) -> None:
        headers = frame_headers(session or self._session, seq, captured_at, pavement=pavement)
        self.send(Outgoing(self._topics.frames, _name(camera, "the camera id"), self._encode_frame(picture), headers))

    def send_camera(self, camera: str, source: Source, *, pavement: bool = False, realtime: bool = False) -> int:
        """Send a source as one camera, and give the number of frames."""
        return sum(1 for _ in self.stream(camera, source, pavement=pavement, realtime=realtime))

    def stream(self, camera: str, source: Source, *, pavement: bool = False, realtime: bool = False) -> Iterator[int]:
        """The same, frame by frame. A live source cannot wait for the broker, so its frames may be dropped."""
        self._require_topic(self._topics.frames)
        key, session, started = _name(camera, "the camera id"), uuid.uuid4().hex[:12], None
        threads = 1 if source.live or realtime else self._threads
        for seq, (shot, image) in enumerate(readable(source, self._encode_frame, source.name, threads)):
            started = started or time.time() - shot.seconds
            if realtime:
                time.sleep(max(0, started + shot.seconds - time.time()))
            headers = frame_headers(session, seq, started + shot.seconds, pavement=pavement)
            (self.outbox.offer if source.live else self.send)(Outgoing(self._topics.frames, key, image, headers))
            yield seq

    def send_dataset(self, dataset: str, source: Source) -> int:
        """Send a source as one batch, and give the number of images."""
        _name(dataset, "the dataset name")
        if source.live:
            raise InputError(f"{source.name}: a dataset needs an end; send a live source with --camera")
        self._require_topic(self._topics.dataset_images)
        available_bytes = self._get_available_dataset_bytes()
        # Every record carries the count, so the source is read twice rather than held in memory.
        names = {shot.name: size for shot, size in readable(source, self._get_max_encoded_size, source.name)}
        image_count = len(source.files) or len(names)
        if image_count > MAX_BATCH_IMAGES:
            raise InputError(
                f"{source.name}: {image_count:,} images are over the limit of {MAX_BATCH_IMAGES:,} a batch"
            )
        if sum(names.values()) > available_bytes:
            batch_bytes = sum(len(to_image_file(shot.picture)) for shot in source if shot.name in names)
            if batch_bytes > available_bytes:
                sizes = f"{batch_bytes / 2**20:,.0f} MiB, but the broker has {available_bytes / 2**20:,.0f} MiB left"
                raise InputError(f"{source.name}: the batch has {sizes} for datasets; {_DATASET_REMEDY}")
        batch = uuid.uuid4().hex[:12]
        for index, shot in enumerate(shot for shot in source if source.files or shot.name in names):
            headers = dataset_headers(dataset, batch, index, image_count)
            # Keys that differ spread one batch over all workers.
            key = f"{batch}/{index}".encode()
            # An unreadable file is sent as an empty record, so that the batch's result counts it.
            image = _encode_image(shot.picture, self._max_dataset_image_bytes) if shot.name in names else b""
            self.send(Outgoing(self._topics.dataset_images, key, image, headers))
        return len(names)

    def send(self, record: Outgoing) -> None:
        """Waits while too much is unconfirmed."""
        self._require_topic(record.topic)
        self.outbox.put(record)

    def _require_topic(self, topic: str) -> None:
        if topic in self._topic_errors:
            raise InputError(self._topic_errors[topic])

    def _get_max_encoded_size(self, image: Picture) -> int:
        """Return an upper bound in bytes. Pixels that would fit as they are need no trial encoding."""
        if isinstance(image, bytes) or image.nbytes > self._max_dataset_image_bytes:
            return len(_encode_image(image, self._max_dataset_image_bytes))
        return image.nbytes

    def _get_available_dataset_bytes(self) -> float:
        """Return how large a batch the embedded broker's disk budget allows now. Raise InputError if it allows none."""
        with admin_client(self._settings) as admin:
            budget = DiskBudget.from_broker(admin)
            if budget is None:
                return math.inf
            pending_bytes = estimate_pending_dataset_bytes(admin, self._topics, get_partition_sizes(admin))
        if pending_bytes >= budget.dataset_bytes or self._max_dataset_image_bytes <= 0:
            raise InputError(f"the broker has no space left for datasets; {_DATASET_REMEDY}")
        return budget.dataset_bytes - pending_bytes


def _encode_image(image: Picture, max_bytes: int) -> bytes:
    """The size is checked here, because one rejected record breaks the producer for every camera."""
    encoded = to_image_file(image)
    check_size(encoded, max_bytes)
    return encoded


def _get_image_limits(settings: Settings, topics: Topics) -> dict[str, int]:
    """Return the maximum image size in bytes of each input topic."""
    names = [topics.frames, topics.dataset_images]
    described = {}
    with suppress(KafkaError, KeyError), admin_client(settings) as admin:
        described = topic_configs(admin, names)
    limits = {}
    for name in names:
        # Without the DescribeConfigs permission, the broker returns no config, and the settings are the only source.
        config = described.get(name) or settings.topics.get_overrides(topics.short(name)).config
        limits[name] = min(MAX_IMAGE_BYTES, int(config.get("max.message.bytes", MAX_RECORD_BYTES)) - _HEADER_ROOM)
    return limits


def _name(text: str, what: str) -> bytes:
    raw = text.encode(errors="surrogateescape")
    read_name(raw, what)
    return raw
