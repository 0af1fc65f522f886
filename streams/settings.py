"""Settings, from flags, `FRAMEWATCH_*` variables and `framewatch.toml`, in that order."""

import json
import os
import re
import sys
import tomllib
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from platformdirs import user_data_path
from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, InitSettingsSource, PydanticBaseSettingsSource, SettingsConfigDict

from ..models.errors import InputError
from .permissions import restrict_to_owner
from .sections import (
    CameraOverrides,
    CameraSettings,
    ConsoleSettings,
    CoverageSettings,
    DriftSettings,
    FodSettings,
    GrafanaSettings,
    Group,
    KafkaSettings,
    Maintenance,
    MetricsSettings,
    Name,
    Positive,
    Section,
    SenderSettings,
    TopicSettings,
    WebhookSettings,
    matches,
)

if TYPE_CHECKING:
    from ..models.fod.zone import Zone

SETTINGS_FILE = Path("framewatch.toml")
DEFAULT_PORT = 9092
DEVICES = ("auto", "cpu", "cuda", "tensorrt")
SQLITE_SUFFIXES = ("-wal", "-shm", "-journal")
ON_STDIN = "FRAMEWATCH_SETTINGS_ON_STDIN"
"""Set for a child process, which reads its parent's settings as JSON: a fleet's would not fit in a variable."""


class Settings(Section, BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FRAMEWATCH_", env_nested_delimiter="__", env_ignore_empty=True)

    broker: str | None = None
    topic_prefix: str = Field(default="framewatch", pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,199}$")
    partitions: int = Field(default=16, ge=1, le=10_000)
    data_dir: Path = user_data_path("framewatch") / "kafka"
    disk_budget_gib: float = Field(default=20, ge=4, le=1e6)
    device: str = "auto"
    precision: Literal["auto", "float32", "float16", "int8"] = "auto"
    threads: int | None = Field(default=None, ge=1)
    max_cameras: int = Field(default=5000, ge=1)
    forget_after_days: Positive = 30
    camera: CameraSettings = CameraSettings()
    fod: FodSettings = FodSettings()
    drift: DriftSettings = DriftSettings()
    cameras: dict[str, CameraOverrides] = {}
    groups: dict[Name, Group] = {}
    kafka: KafkaSettings = KafkaSettings()
    topics: TopicSettings = TopicSettings()
    sender: SenderSettings = SenderSettings()
    metrics: MetricsSettings = MetricsSettings()
    coverage: CoverageSettings = CoverageSettings()
    console: ConsoleSettings = ConsoleSettings()
    webhook: WebhookSettings = WebhookSettings()
    grafana: GrafanaSettings = GrafanaSettings()
    maintenance: list[Maintenance] = []

    @classmethod
    def load(cls, **flags: Any) -> Self:
        """Flags that are `None` were not given. `drift__baseline` names `baseline` under `[drift]`."""
        given: dict[str, Any] = {}
        for name, value in flags.items():
            section, _, key = name.rpartition("__")
            if value is not None:
                (given.setdefault(section, {}) if section else given)[key] = value
        try:
            return cls(**given)
        except ValidationError as error:  # Its own text quotes the values, passwords included.
            problems = (
                ": ".join(filter(None, [".".join(map(str, each["loc"])), each["msg"]])) for each in error.errors()
            )
            raise InputError("bad setting: " + "; ".join(problems).replace("Value error, ", "")) from None
        except (ValueError, OSError, RecursionError) as error:
            raise InputError(f"cannot read the settings: {error}") from error

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        if os.environ.get(ON_STDIN):
            return init_settings, InitSettingsSource(settings_cls, json.load(sys.stdin))
        return init_settings, env_settings, InitSettingsSource(settings_cls, _read_file())

    @field_validator("broker")
    @classmethod
    def _check_broker(cls, broker: str | None) -> str | None:
        if broker is None:
            return None
        addresses = [address.strip() for address in broker.split(",")]
        if not all(re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\]):\d{1,5}", address) for address in addresses):
            raise ValueError("expected HOST:PORT, or several separated by commas")
        return ",".join(addresses)

    @field_validator("device")
    @classmethod
    def _check_device(cls, device: str) -> str:
        is_plugin = find_spec(f"onnxruntime_ep_{device}") if device.isidentifier() else Path(device).is_file()
        if device not in DEVICES and not is_plugin:
            plugins = "the NAME of an installed package onnxruntime-ep-NAME, or a plugin's library file"
            raise ValueError(f"expected {', '.join(DEVICES)}, {plugins}")
        return device

    @field_validator("cameras")
    @classmethod
    def _check_cameras(cls, cameras: dict[str, CameraOverrides]) -> dict[str, CameraOverrides]:
        for name, entry in cameras.items():
            if entry.source and entry.watch:
                raise ValueError(f"{name!r} has both a source and a folder to watch")
            if (entry.source or entry.watch) and re.search(r"[*?]", name):
                raise ValueError(f"{name!r} is a pattern, but a source belongs to one camera")
        return cameras

    @property
    def fed_cameras(self) -> list[str]:
        """Those whose frames Framewatch itself reads."""
        return [name for name, entry in self.cameras.items() if entry.source or entry.watch]

    @property
    def servers(self) -> list[str]:
        return (self.broker or f"127.0.0.1:{DEFAULT_PORT}").split(",")

    def for_camera(self, camera: str, name: str, default: Any) -> Any:
        """A per-camera setting: the camera's own entry wins, then the last pattern that matches."""
        matching = [entry for pattern, entry in self.cameras.items() if fnmatchcase(camera, pattern)]
        values = (getattr(entry, name, None) for entry in (self.cameras.get(camera), *reversed(matching)))
        return next((value for value in values if value is not None), default)

    def groups_of(self, camera: str) -> list[str]:
        return [name for name, group in self.groups.items() if matches(camera, group.cameras)]

    def data_file(self, name: str) -> Path:
        """Where a service keeps what it must remember. An existing file is made private; `data_dir` keeps its mode."""
        folder = self.data_dir.expanduser()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        path = folder / f"{self.topic_prefix}.{name}"
        for suffix in ("", *SQLITE_SUFFIXES):
            restrict_to_owner(path.with_name(path.name + suffix))
        return path

    def zone_of(self, camera: str) -> "Zone":
        from ..models.fod.zone import Zone

        return Zone(
            *(self.for_camera(camera, name, ()) for name in ("include", "exclude", "ground_points", "zone_resolution"))
        )


def _read_file() -> dict[str, Any]:
    try:
        text = SETTINGS_FILE.read_text("utf-8-sig") if SETTINGS_FILE.exists() else ""
    except UnicodeDecodeError as error:
        raise ValueError(f"{SETTINGS_FILE} must be saved as UTF-8") from error
    # TOML would read "C:\\temp" with a tab in it.
    if re.search(r'^[^#\n]*= *"[A-Za-z]:\\[^\\]', text, re.MULTILINE):
        raise ValueError(f"{SETTINGS_FILE}: write a path with backslashes in 'single quotes'")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = "; use straight quotes" * bool(re.search(r"= *[\u2018\u201c\u201e]", text))
        raise ValueError(f"{SETTINGS_FILE}: {error}{hint}") from error
