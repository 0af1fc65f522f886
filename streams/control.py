"""What operators have decided, kept on a compacted topic that every worker reads whole.

It is apart from the frames, so that whoever can send frames cannot have an attack accepted.
"""

import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import msgspec
from kafka.structs import TopicPartition
from msgspec import Struct

from .clients import open_consumer, poll, read_from
from .sections import matches
from .sender import Sender
from .settings import Settings
from .topics import Topics, create_topics
from .wire import Incoming, Outgoing, read_json, read_name


class Accept(Struct, tag="accept"):
    camera: str
    id: str


class Spot(Struct, tag="spot"):
    """A place where detections are not debris."""

    camera: str
    incident: str
    xyxy: tuple[float, float, float, float]
    image_size: tuple[int, int] | None = None
    """Width and height, in pixels, of the frame in which `xyxy` was measured."""


class Mute(Struct, tag="mute"):
    pattern: str
    start: float
    end: float


class Version(Struct, frozen=True):
    """A file on the models topic."""

    name: str
    sha256: str
    chunks: int
    offset: int
    """At or before its first chunk."""

    def __str__(self) -> str:
        return f"{self.name}@{self.sha256[:12]}"


class Deployment(Struct, tag="deployment"):
    """A slot's history is the `versions` of all its records, in the order of the control topic."""

    slot: str
    """A monitor's name, or `drift/FILE` for a baseline that some cameras have of their own."""
    versions: list[Version]
    """The one in use is last."""
    id: str = ""
    """Part of the key, so that concurrent deployments do not overwrite each other. Empty in release 0.4.0."""


Control = Accept | Spot | Mute | Deployment


def key_of(control: Control) -> bytes:
    if isinstance(control, Spot):
        return f"spot\t{control.camera}\t{control.incident}".encode()
    if isinstance(control, Deployment) and control.id:
        return f"deployment\t{control.slot}\t{control.id}".encode()
    return f"{control.__struct_config__.tag}\t{msgspec.structs.astuple(control)[0]}".encode()


class Controls:
    """Any thread may read it while one applies changes."""

    def __init__(self) -> None:
        self._by_key: dict[bytes | None, Control] = {}
        self._accepted: Mapping[str, str] = {}
        self._spots: Mapping[str, Mapping[str, tuple[float, ...]]] = {}
        self._spot_sizes: Mapping[str, Mapping[str, tuple[int, int]]] = {}
        self._mutes: list[Mute] = []
        self.deployment_records: Sequence[Deployment] = []
        """Of all slots, oldest first."""
        self.deployments: Mapping[str, list[Version]] = {}

    def accepted(self, camera: str) -> str:
        return self._accepted.get(camera, "")

    def spots(self, camera: str) -> Mapping[str, tuple[float, ...]]:
        return self._spots.get(camera, {})

    def get_spot_sizes(self, camera: str) -> Mapping[str, tuple[int, int]]:
        """Return `Spot.image_size` by incident id, for the camera's spots that have one."""
        return self._spot_sizes.get(camera, {})

    def is_muted(self, camera: str, moment: float) -> bool:
        return any(mute.start <= moment < mute.end and matches(camera, [mute.pattern]) for mute in self._mutes)

    def apply(self, records: Iterable[Incoming]) -> None:
        kind: Any = Control
        for record in records:
            if record.value is None:
                self._by_key.pop(record.key, None)
            elif control := read_json(record, kind):
                # Reinserted, so that the order is the same before and after the topic is compacted.
                self._by_key.pop(record.key, None)
                self._by_key[record.key] = control
        controls, spots = self._by_key.values(), {}
        spot_sizes: dict[str, dict[str, tuple[int, int]]] = {}
        for spot in (each for each in controls if isinstance(each, Spot)):
            spots.setdefault(spot.camera, {})[spot.incident] = spot.xyxy
            if spot.image_size is not None:
                spot_sizes.setdefault(spot.camera, {})[spot.incident] = spot.image_size
        # Assigned before `_spots`, so that another thread never sees a new spot without its size.
        self._spot_sizes = spot_sizes
        self._spots, self._mutes = spots, [each for each in controls if isinstance(each, Mute)]
        self._accepted = {each.camera: each.id for each in controls if isinstance(each, Accept)}
        self.deployment_records = [control for control in controls if isinstance(control, Deployment)]
        versions_by_slot: dict[str, list[Version]] = {}
        for deployment in self.deployment_records:
            versions_by_slot.setdefault(deployment.slot, []).extend(deployment.versions)
        self.deployments = versions_by_slot


class ControlReader(Controls):
    """Up to date once it is connected, or entered. `poll` keeps it so."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings

    def connect(self) -> Self:
        create_topics(self._settings)
        self._consumer = open_consumer(self._settings, fetch_max_wait_ms=300)
        self.apply(read_from(self._consumer, TopicPartition(Topics(self._settings.topic_prefix).control, 0), 0))
        return self

    __enter__ = connect

    def __exit__(self, *_: object) -> None:
        self._consumer.close()

    def poll(self, seconds: float) -> None:
        if records := poll(self._consumer, seconds):
            self.apply(records)


def publish(settings: Settings, controls: Iterable[Control] = (), withdrawn: Iterable[Control] = ()) -> None:
    topic = Topics(settings.topic_prefix).control
    with Sender(settings) as sender:
        for control in controls:
            sender.send(Outgoing(topic, key_of(control), msgspec.json.encode(control), partition=0))
        for control in withdrawn:
            sender.send(Outgoing(topic, key_of(control), None, partition=0))


def accept_camera(settings: Settings, camera: str) -> None:
    """Its silenced spots belonged to the old view, so they go too."""
    read_name(camera.encode(errors="surrogateescape"), "the camera id")
    with ControlReader(settings) as controls:
        spots = [Spot(camera, incident, (0, 0, 0, 0)) for incident in controls.spots(camera)]
    publish(settings, [Accept(camera, uuid.uuid4().hex)], withdrawn=spots)


def mute(settings: Settings, pattern: str, seconds: float) -> None:
    read_name(pattern.encode(errors="surrogateescape"), "the camera id or pattern")
    publish(settings, [Mute(pattern, time.time(), time.time() + seconds)])
