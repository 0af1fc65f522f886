"""Replacing a model or baseline on a running fleet. The file travels through Kafka, so workers share no disk."""

import hashlib
import logging
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import cache
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NoReturn

import numpy as np
from kafka.errors import KafkaError
from kafka.structs import TopicPartition

from ..models.drift import Baseline
from ..models.errors import InputError
from ..models.monitor import Frame
from ..models.runtime import Compute
from .clients import open_consumer, read_from
from .control import ControlReader, Controls, Deployment, Version, publish
from .monitors import STAGES
from .sender import Sender
from .settings import Settings
from .stage import Stage
from .topics import Topics
from .wire import Outgoing

CHUNK_BYTES = 4 * 2**20
MAX_MODEL_BYTES = 512 * 2**20
KEPT_VERSIONS = 5
INITIAL_RETRY_SECONDS = 5
MAX_RETRY_SECONDS = 600

SlotVersion = tuple[str, Version]

log = logging.getLogger(__name__)


def deploy(settings: Settings, compute: Compute, slot: str, file: Path) -> Version:
    if not file.is_file() or file.stat().st_size > MAX_MODEL_BYTES:
        raise InputError(f"{file}: must be a file of at most {MAX_MODEL_BYTES // 2**20} MiB")
    if slot.startswith("drift"):
        if not Baseline.load(file).extractor_name:
            raise InputError(f"{file}: was not made from pictures, so workers cannot use it")
    else:
        build_stages(slot, settings, compute, Controls(), {slot: file.absolute()})
    content, topic = file.read_bytes(), TopicPartition(Topics(settings.topic_prefix).models, 0)
    with Sender(settings) as sender, closing(open_consumer(settings)) as consumer:
        starts, digest = range(0, len(content), CHUNK_BYTES), hashlib.sha256(content).hexdigest()
        version = Version(file.name, digest, len(starts), consumer.end_offsets([topic])[topic])
        for key, start in zip(_chunk_keys(version), starts, strict=True):
            sender.send(Outgoing(topic.topic, key, content[start : start + CHUNK_BYTES], partition=0))
    publish(settings, [Deployment(slot, [version], uuid.uuid4().hex)])
    _delete_old_deployments(settings, slot)
    return version


def roll_back(settings: Settings, slot: str) -> Version | None:
    """Give the version that is now in use; `None` is the one that each worker's settings name."""
    records = _read_deployments(settings, slot)
    if not records:
        raise InputError(f"nothing has been deployed to {slot}, so there is nothing to roll back")
    newest = records[-1]
    if len(newest.versions) > 1:
        publish(settings, [Deployment(slot, newest.versions[:-1], newest.id)])
    else:
        publish(settings, withdrawn=[newest])
    _delete_unused_chunks(settings, newest.versions[-1:])
    history = [version for record in records for version in record.versions]
    return history[-2] if len(history) > 1 else None


def _read_deployments(settings: Settings, slot: str) -> list[Deployment]:
    """Return the slot's records that hold a version, oldest first."""
    with ControlReader(settings) as controls:
        return [record for record in controls.deployment_records if record.slot == slot and record.versions]


def _delete_old_deployments(settings: Settings, slot: str) -> None:
    """Delete each record that is followed by at least KEPT_VERSIONS newer versions."""
    expired: list[Deployment] = []
    newer_version_count = 0
    for record in reversed(_read_deployments(settings, slot)):
        if newer_version_count >= KEPT_VERSIONS:
            expired.append(record)
        newer_version_count += len(record.versions)
    if expired:
        publish(settings, withdrawn=expired)
        _delete_unused_chunks(settings, [version for record in expired for version in record.versions])


def _delete_unused_chunks(settings: Settings, versions: Iterable[Version]) -> None:
    """Concurrent deployments of one file can share chunk keys, so keys that any slot still uses are kept."""
    unused_keys = {key for version in versions for key in _chunk_keys(version)}
    with ControlReader(settings) as controls:
        for version in chain.from_iterable(controls.deployments.values()):
            unused_keys.difference_update(_chunk_keys(version))
    with Sender(settings) as sender:
        for key in unused_keys:
            sender.send(Outgoing(Topics(settings.topic_prefix).models, key, None, partition=0))


def _chunk_keys(version: Version) -> list[bytes]:
    count = min(version.chunks, MAX_MODEL_BYTES // CHUNK_BYTES)
    return [f"{version.sha256}/{version.offset}/{index}".encode() for index in range(count)]


def _download(settings: Settings, version: Version, directory: Path) -> Path:
    chunks = dict.fromkeys(_chunk_keys(version), b"")
    with closing(open_consumer(settings)) as consumer:
        for record in read_from(consumer, TopicPartition(Topics(settings.topic_prefix).models, 0), version.offset):
            if record.key in chunks and record.value:
                chunks[record.key] = record.value
            if all(chunks.values()):
                break
    content = b"".join(chunks.values())
    if hashlib.sha256(content).hexdigest() != version.sha256:
        raise InputError(f"{version} is incomplete on the models topic")
    try:
        path = Path(mkdtemp(dir=directory), Path(version.name).name)
        path.write_bytes(content)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot store {version}: {error}") from error
    return path


def build_stages(
    monitor: str, settings: Settings, compute: Compute, controls: Controls, files: Mapping[str, Path]
) -> list[Stage]:
    """With `files`, by slot, in place of those in the settings. A model must also get through a few frames."""
    settings = settings.model_copy(deep=True)
    for entry in (settings.drift, *settings.cameras.values(), *settings.groups.values()):
        entry.baseline = entry.baseline and files.get(f"drift/{entry.baseline.name}", entry.baseline)
    settings.camera.model = str(files.get("camera", settings.camera.model))
    settings.fod.model = files.get("fod", settings.fod.model)
    settings.drift.baseline = files.get("drift", settings.drift.baseline)
    try:
        stages = STAGES[monitor](settings, compute, controls)
        if monitor in files and monitor != "drift":
            _try_out(stages[0])
    except InputError:
        raise
    except Exception as error:  # A model can fail in any way, and ONNX Runtime's errors share no narrower base.
        if not files:
            raise
        raise InputError(f"{', '.join(file.name for file in files.values())}: does not run: {error!r}") from error
    return stages


def _try_out(stage: Stage) -> None:
    pixels = np.broadcast_to(np.arange(320, dtype=np.uint16)[:, None] * 7 % 200, (240, 320, 3)).astype(np.uint8)
    frames = [Frame("", np.roll(pixels, seq, 1), seq, seq) for seq in range(3)]
    with np.errstate(invalid="raise"):
        stage.monitor.process(frames, [stage.state_type()] * len(frames))


class ModelSwitch:
    """Keeps a worker's stages on the newest deployed version that works, in each slot.

    A full disk or a busy GPU fails a load just as a bad file does, so every failed load is retried with backoff.
    """

    def __init__(self, monitor: str, settings: Settings, compute: Compute) -> None:
        self._monitor, self._settings, self._compute = monitor, settings, compute
        self._controls = ControlReader(settings)
        self._running: dict[str, Version] = {}
        self._attempted_history: list[SlotVersion] = []
        self._retry_seconds = INITIAL_RETRY_SECONDS
        self._retry_at = 0.0
        self.stages: list[Stage] = []
        self.loaded_at = 0.0
        self.refused = 0
        """The number of slots whose newest version this worker could not use."""

    def start(self) -> list[Stage]:
        """The settings' own files come first: they are what a rollback returns to."""
        self._load({})
        self._controls.connect()
        self._refresh()
        return self.stages

    def keep_current(self) -> NoReturn:
        while True:
            try:
                self._controls.poll(1)
                self._refresh()
            except (KafkaError, TimeoutError) as error:
                log.warning("cannot read the control topic: %s", error)
                time.sleep(1)

    def _refresh(self) -> None:
        history = [
            (record.slot, version)
            for record in self._controls.deployment_records
            for version in record.versions
            if record.slot.partition("/")[0] == self._monitor
        ]
        if history != self._attempted_history:
            self._retry_seconds = INITIAL_RETRY_SECONDS
        elif not self.refused or time.monotonic() < self._retry_at:
            return
        try:
            with TemporaryDirectory(prefix="framewatch-model-") as directory:
                download = cache(lambda version: _download(self._settings, version, Path(directory)))
                self._load_newest_versions(history, download)
        except TimeoutError:  # A broker timeout is an OSError too; the caller handles it.
            raise
        except OSError as error:
            log.error("keeping the model in use: %s", error)
        newest = dict(history)
        self.refused = sum(newest.get(slot) != self._running.get(slot) for slot in newest | self._running)
        self._attempted_history = history
        self._retry_at = time.monotonic() + self._retry_seconds
        self._retry_seconds = min(2 * self._retry_seconds, MAX_RETRY_SECONDS)

    def _load_newest_versions(self, history: Sequence[SlotVersion], download: Callable[[Version], Path]) -> None:
        """Load the longest prefix of `history` that works, then each later version that works with it.

        Prefixes come first because baselines of another extractor load only if all slots change together.
        """
        retained = {slot: version for slot, version in self._running.items() if (slot, version) in history}
        # Per slot, only the versions that were deployed after the running one.
        pending = [
            entry for index, entry in enumerate(history) if (entry[0], retained.get(entry[0])) not in history[index:]
        ]
        failed_selections: list[dict[str, Version]] = []

        def try_load(selection: dict[str, Version]) -> bool:
            if selection == self._running:
                return True
            if selection in failed_selections:
                return False
            try:
                self._load({slot: download(version) for slot, version in selection.items()})
            except InputError as error:
                log.error("keeping the model in use: %s", error)
                failed_selections.append(selection)
                return False
            self._running = selection
            return True

        prefix_length = len(pending)
        while not try_load(retained | dict(pending[:prefix_length])):
            if prefix_length == 0:
                return
            prefix_length -= 1
        updated_slots = set()
        for slot, version in reversed(pending[prefix_length:]):
            if slot not in updated_slots and try_load(self._running | {slot: version}):
                updated_slots.add(slot)

    def _load(self, files: Mapping[str, Path]) -> None:
        stages = build_stages(self._monitor, self._settings, self._compute, self._controls, files)
        for running, new in zip(self.stages, stages, strict=False):
            running.adopt(new)
        self.stages, self.loaded_at = self.stages or stages, time.time()
        log.info("%s uses %s, from %s", self._monitor, stages[-1].model, "`model deploy`" if files else "the settings")
