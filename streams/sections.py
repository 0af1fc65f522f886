"""The tables of `framewatch.toml`."""

import difflib
from collections.abc import Iterable, Mapping
from datetime import datetime, time, timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, SecretStr, field_validator, model_validator

Day = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
Port = Annotated[int, Field(ge=1, le=65_000)]
Secret = Annotated[SecretStr, PlainSerializer(SecretStr.get_secret_value, when_used="json")]
"""Hidden in messages. Only JSON shows it, which is how child processes get their settings."""
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Finite = Annotated[float, Field(ge=-1e8, le=1e8)]
Window = Annotated[int, Field(ge=16, le=5000)]
Name = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f-\x9f]{1,60}$")]
Polygon = Annotated[list[tuple[Finite, Finite]], Field(min_length=3, max_length=1000)]


def matches(camera: str, patterns: Iterable[str]) -> bool:
    return any(camera == pattern or fnmatchcase(camera, pattern) for pattern in patterns)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _suggest_names(cls, values: Any) -> Any:
        for name in values if isinstance(values, dict) else ():
            if name not in cls.model_fields:
                close = difflib.get_close_matches(name, cls.model_fields, 1)
                raise ValueError(f"unknown setting {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
        return values


class CameraSettings(Section):
    model: str = "default"
    sensitivity: Share = 0.5
    signal_loss_seconds: Positive = 10


class FodSettings(Section):
    model: Path | None = None
    min_score: Share | None = None
    every_seconds: Positive = 0.5
    smallest_object: float | None = Field(default=None, ge=16, allow_inf_nan=False)


class DriftSettings(Section):
    baseline: Path | None = None
    extractor: Literal["inception", "mobilenet"] | None = None
    weights: Path | None = None
    detector: Path | None = None
    every_seconds: Positive = 1
    window: Window = 32
    batch_timeout_seconds: Positive = 600
    false_alarm_rate: float = Field(default=0.01, ge=0.001, le=0.5)


class CameraOverrides(Section):
    source: Secret | None = None
    watch: Path | None = None
    fps: float | None = Field(default=None, ge=1e-6, le=1000)
    site: Name | None = None
    sensitivity: Share | None = None
    pavement: bool | None = None
    drift: bool | None = None
    baseline: Path | None = None
    include: list[Polygon] | None = Field(default=None, max_length=100)
    exclude: list[Polygon] | None = Field(default=None, max_length=100)
    ground_points: list[tuple[Finite, Finite, Finite, Finite]] | None = Field(default=None, max_length=100)
    zone_resolution: tuple[Positive, Positive] | None = None
    """Width and height of the image on which `include`, `exclude` and `ground_points` were measured."""

    @field_validator("source", mode="before")
    @classmethod
    def _device_number(cls, source: Any) -> Any:
        return str(source) if type(source) is int else source

    @field_validator("ground_points")
    @classmethod
    def _check_ground_points(cls, points: list[tuple[float, ...]] | None) -> list[tuple[float, ...]] | None:
        if points:
            from ..models.fod.zone import ground_matrix

            ground_matrix(points)
        return points


class Group(Section):
    cameras: list[str]
    baseline: Path | None = None
    window: Window | None = None


class KafkaSettings(Section):
    tls: bool | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "SCRAM-SHA-512"
    username: str | None = None
    password: Secret | None = None

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("give both username and password")
        return self

    @property
    def uses_tls(self) -> bool:
        """A password travels in the clear only if `tls = false` says so."""
        return bool(self.ca_file or self.cert_file or self.username) if self.tls is None else self.tls


class TopicOverrides(Section):
    replication_factor: int | None = Field(default=None, ge=1, le=32_767)
    config: dict[str, str] = {}
    """Kafka topic configs that replace or extend the defaults."""
    omit: list[str] = []
    """Topic configs that are left to the broker."""

    @field_validator("config", mode="before")
    @classmethod
    def _flatten_config(cls, config: Any) -> Any:
        """TOML parses the unquoted key `segment.bytes` as a nested table."""
        if not isinstance(config, dict):
            return config
        flattened = {}
        for key, value in config.items():
            if isinstance(value, dict):
                flattened |= {f"{key}.{suffix}": text for suffix, text in cls._flatten_config(value).items()}
            elif isinstance(value, bool):
                flattened[key] = str(value).lower()
            else:
                flattened[key] = str(value) if isinstance(value, int | float) else value
        return flattened

    @model_validator(mode="after")
    def _check_config(self) -> Self:
        if "cleanup.policy" in (*self.config, *self.omit):
            raise ValueError("cleanup.policy cannot be overridden: another policy would lose records or state")
        if not self.config.get("max.message.bytes", "0").isdecimal():
            raise ValueError("max.message.bytes must be a whole number of bytes")
        return self

    def apply_to(self, defaults: Mapping[str, Any]) -> dict[str, str]:
        return {key: str(value) for key, value in defaults.items() if key not in self.omit} | self.config


class TopicSettings(TopicOverrides):
    overrides: dict[str, TopicOverrides] = {}
    """By topic name without the prefix."""

    def get_overrides(self, short_name: str) -> TopicOverrides:
        """Merge the entry of one topic over the settings for all topics."""
        entry = self.overrides.get(short_name, TopicOverrides())
        return TopicOverrides(
            replication_factor=entry.replication_factor or self.replication_factor,
            config=entry.apply_to(self.config),
            omit=self.omit + entry.omit,
        )


class SenderSettings(Section):
    buffer_mib: float = Field(default=64, gt=0, le=65_536)


class MetricsSettings(Section):
    host: str = "127.0.0.1"
    port: Port = 9461
    stall_seconds: float = Field(default=60, ge=3, allow_inf_nan=False)


class CoverageSettings(Section):
    monitors: list[Literal["camera", "fod", "drift"]] | None = None
    """The monitors that must be running. None: those that have run, or that a camera's settings require."""
    max_lag_seconds: float = Field(default=60, ge=3, allow_inf_nan=False)


class ConsoleSettings(Section):
    host: str = "127.0.0.1"
    port: Port | None = None
    token: Annotated[Secret, Field(min_length=16)] | None = None
    hostnames: list[str] = []
    retention_days: Positive = 30
    max_incidents: int = Field(default=50_000, ge=1)


class WebhookSettings(Section):
    url: Secret | None = None
    format: Literal["cloudevents", "slack"] = "cloudevents"
    secret: Secret | None = None
    gather_seconds: float = Field(default=10, ge=0, le=3600)
    timeout_seconds: Positive = 30
    max_queued: int = Field(default=100_000, ge=1)


class GrafanaSettings(Section):
    token: Secret | None = None


class Maintenance(Section):
    """Between two moments, or between two times of day. Without an offset they are this machine's local time."""

    cameras: list[str] = ["*"]
    start: datetime | time
    end: datetime | time
    days: list[Day] = list(get_args(Day))

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if isinstance(self.start, datetime) != isinstance(self.end, datetime):
            raise ValueError("start and end must both have a date, or both be times of day")
        if isinstance(self.start, datetime) and any(
            end.timestamp() <= start.timestamp() for start, end in self._spans(0)
        ):
            raise ValueError("end must come after start")
        return self

    def covers(self, camera: str, moment: float) -> bool:
        return matches(camera, self.cameras) and any(
            start.timestamp() <= moment < end.timestamp() for start, end in self._spans(moment)
        )

    def _spans(self, moment: float) -> Iterable[tuple[datetime, datetime]]:
        if isinstance(self.start, datetime) and isinstance(self.end, datetime):
            yield self.start, self.end
        elif isinstance(self.start, time) and isinstance(self.end, time):
            today = datetime.fromtimestamp(moment, self.start.tzinfo).date()
            overnight = self.end.replace(tzinfo=None) <= self.start.replace(tzinfo=None)
            for day in (today - timedelta(1), today):
                if get_args(Day)[day.weekday()] in self.days:
                    yield datetime.combine(day, self.start), datetime.combine(day + timedelta(overnight), self.end)
