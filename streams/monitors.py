"""Each monitor, built from the settings, as the stages that its worker runs."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from ..models.camera import CameraMonitor, CameraState, Predictor
from ..models.drift import Observer
from ..models.drift.embedding import DatasetEmbedder, Embedding, Embeddings, FrameEmbedder
from ..models.drift.monitor import DriftMonitor, DriftState, Watch
from ..models.errors import InputError
from ..models.fod import DebrisMonitor, DebrisState, Detector
from ..models.monitor import SampledState, State
from ..models.runtime import Compute
from .baselines import Baselines, Observers
from .control import Controls
from .previews import Previews
from .settings import Settings
from .stage import Parsed, Stage
from .topics import Topics
from .wire import Incoming, Outgoing, check_size, marked_as_pavement, read_dataset_image, read_frame

_remembering = lru_cache(100_000)
"""Matching a camera against a large fleet's patterns would cost as much as judging its frame."""


def camera_stages(settings: Settings, compute: Compute, controls: Controls) -> list[Stage]:
    topics = Topics(settings.topic_prefix)
    predictor, for_camera = Predictor(settings.camera.model, compute), _remembering(settings.for_camera)
    fed_cameras = frozenset(settings.fed_cameras)
    monitor = CameraMonitor(
        predictor,
        sensitivity=lambda camera: for_camera(camera, "sensitivity", settings.camera.sensitivity),
        signal_loss_seconds=settings.camera.signal_loss_seconds,
    )
    stage = Stage(
        "camera",
        settings,
        topics.frames,
        _frames(lambda *_: True),
        monitor,
        _as_json(topics.verdicts, lambda verdict: verdict.camera),
        topics.camera_state,
        CameraState,
        accepted=lambda frame: controls.accepted(frame.source),
        also_write=Previews(topics.previews).of,
        get_expected_sources=lambda: fed_cameras,
        get_check_interval=monitor.get_frame_timeout,
        model=predictor.name,
        provider=predictor.model.provider if predictor.model else "",
    )
    return [stage]


def fod_stages(settings: Settings, compute: Compute, controls: Controls) -> list[Stage]:
    topics = Topics(settings.topic_prefix)
    detector = Detector(settings.fod.model, compute, settings.fod.min_score, settings.fod.smallest_object)
    for_camera = _remembering(settings.for_camera)
    stage = Stage(
        "fod",
        settings,
        topics.frames,
        _frames(lambda camera, record: for_camera(camera, "pavement", marked_as_pavement(record))),
        DebrisMonitor(detector, settings.fod.every_seconds, settings.zone_of, controls.spots, controls.get_spot_sizes),
        _as_json(topics.detections, lambda sighting: sighting.source),
        topics.fod_state,
        DebrisState,
        # The camera monitor sees every frame, so it alone writes a frame's dead letter.
        writes_dead_letters=False,
        accepted=lambda frame: controls.accepted(frame.source),
        get_check_interval=lambda _: settings.fod.every_seconds,
        model=detector.name,
        provider=detector.model.provider,
    )
    return [stage]


def drift_stages(settings: Settings, compute: Compute, controls: Controls) -> list[Stage]:
    topics = Topics(settings.topic_prefix)
    baselines = Baselines(settings)
    observers = Observers(settings, compute, baselines.by_path.values())
    observer = observers.suiting(baselines.watch("dataset", "").baseline)
    if baselines.some_learn:
        observers.suiting(None)  # Now, so that no frame waits for it.

    @_remembering
    def windows_of(camera: str) -> dict[str | None, Observer]:
        watches: dict[str | None, Watch] = {name: baselines.watch("group", name) for name in settings.groups_of(camera)}
        if settings.for_camera(camera, "drift", True):
            watches = {None: baselines.watch("camera", camera), **watches}
        return {group: observers.suiting(watch.baseline) for group, watch in watches.items()}

    def write_embedding(embeddings: Embeddings) -> list[Outgoing]:
        encode = msgspec.msgpack.encode
        return [Outgoing(topics.embeddings, _embedding_key(each), encode(each)) for each in embeddings.copies]

    frames = Stage(
        "drift",
        settings,
        topics.frames,
        _frames(lambda camera, _: bool(windows_of(camera))),
        FrameEmbedder(observer, settings.drift.every_seconds, windows_of),
        write_embedding,
        topics.sampling_state,
        SampledState,
        writes_dead_letters=False,
        get_check_interval=lambda _: settings.drift.every_seconds,
    )
    datasets = Stage(
        "drift",
        settings,
        topics.dataset_images,
        _parse_dataset_image,
        DatasetEmbedder(observer),
        write_embedding,
        is_background=True,
        # An empty image counts towards its batch as unreadable, so the batch need not time out.
        on_failure=lambda image: datasets.monitor.process([image._replace(picture=b"")], [State()])[0],
    )
    windows = Stage(
        "drift",
        settings,
        topics.embeddings,
        _parse_embedding,
        DriftMonitor(
            _remembering(baselines.watch),
            settings.drift.false_alarm_rate,
            settings.drift.batch_timeout_seconds,
            settings.drift.every_seconds,
        ),
        _as_json(topics.drift, lambda result: result.source),
        topics.drift_state,
        DriftState,
        source_of=lambda key: key.decode().partition("\t")[2],
        accepted=lambda embedding: controls.accepted(embedding.source) if embedding.scope == "camera" else "",
        model=", ".join(str(each.name) for each in baselines.by_path.values()) or observer.extractor.recipe.extractor,
        provider=observer.extractor.model.provider,
    )
    return [frames, datasets, windows]


STAGES = {"camera": camera_stages, "fod": fod_stages, "drift": drift_stages}


def _frames(wanted: Callable[[str, Incoming], bool]) -> Callable[[Incoming], Parsed | None]:
    def parse(record: Incoming) -> Parsed | None:
        frame, image = read_frame(record), record.value or b""
        if not wanted(frame.source, record):
            return None
        check_size(image)
        # The bytes count too, or copied headers would get any picture past the monitor.
        return Parsed(frame, _identity((frame.session, frame.seq), image) if "seq" in record.headers else None)

    return parse


def _parse_dataset_image(record: Incoming) -> Parsed:
    check_size(record.value or b"")
    return Parsed(read_dataset_image(record))


def _parse_embedding(record: Incoming) -> Parsed:
    try:
        embedding = msgspec.msgpack.decode(record.value or b"", type=Embedding)
    except msgspec.DecodeError as error:
        raise InputError(f"not an embedding: {error}") from error
    if record.key != _embedding_key(embedding) or not embedding.is_whole():
        raise InputError("not an embedding that a drift worker wrote")
    # A batch knows which of its images it has.
    return Parsed(embedding, None if embedding.scope == "dataset" else _identity(embedding.get_deduplication_key()))


def _embedding_key(embedding: Embedding) -> bytes:
    return f"{embedding.scope}\t{embedding.subject}".encode()


def _identity(place: tuple[Any, ...], content: bytes = b"") -> int:
    digest = hashlib.sha256(repr(place).encode())
    digest.update(content)
    return int.from_bytes(digest.digest()[:8])


def _as_json(topic: str, key_of: Callable[[Any], str]) -> Callable[[Any], list[Outgoing]]:
    return lambda result: [Outgoing(topic, key_of(result).encode(), msgspec.json.encode(result))]
