"""The baselines that the settings name, and the observer that suits them."""

from collections.abc import Collection
from pathlib import Path

from ..models.drift import Baseline, Extractor, Observer
from ..models.drift.embedding import Scope
from ..models.drift.extractors import ExtractorName
from ..models.drift.monitor import Watch
from ..models.errors import InputError
from ..models.fod import Detector
from ..models.runtime import Compute
from .settings import Settings

LEARN = Path("learn")
"""In place of a file: this camera or group learns its own baseline."""


class Baselines:
    """All are read at once, so that a bad one stops a worker at its start."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        entries = (settings.drift, *settings.cameras.values(), *settings.groups.values())
        paths = dict.fromkeys(entry.baseline for entry in entries if entry.baseline not in (None, LEARN))
        self.by_path = {path: Baseline.load(path, settings.drift.false_alarm_rate) for path in paths if path}

    @property
    def some_learn(self) -> bool:
        entries = (*self._settings.cameras.values(), *self._settings.groups.values())
        return self._settings.drift.baseline in (None, LEARN) or any(entry.baseline == LEARN for entry in entries)

    def watch(self, scope: Scope, name: str) -> Watch:
        path, window = self._settings.drift.baseline, self._settings.drift.window
        if scope == "camera":
            path = self._settings.for_camera(name, "baseline", path)
        elif scope == "group" and (group := self._settings.groups.get(name)):
            path, window = group.baseline or path, group.window or window
        return Watch(self.by_path.get(path) if path else None, window)


def open_observer(settings: Settings, compute: Compute, baseline: Baseline | None = None) -> Observer:
    """One that gives the baseline's kind of features, or else the fastest kind."""
    observers = Observers(settings, compute, [baseline] if baseline else [])
    return observers.suiting(baseline) if baseline else observers.in_precision(int8=None)


class Observers:
    """With the baselines' extractor, unless the settings name one. A baseline of another kind is refused."""

    def __init__(self, settings: Settings, compute: Compute, baselines: Collection[Baseline]) -> None:
        self._settings, self._compute, self._opened = settings, compute, dict[bool | None, Observer]()
        first = next(iter(baselines), None)
        self._name: ExtractorName = settings.drift.extractor or (first.extractor_name if first else None) or "inception"
        self._detector = open_detector(settings.drift.detector, compute) if settings.drift.detector else None
        for baseline in baselines:
            baseline.require_extractor(self.suiting(baseline).extractor)
        studied = {each.fit.detector for each in baselines if each.fit}
        if self._detector and baselines and self._detector.fingerprint not in studied:
            raise InputError(f"{settings.drift.detector}: no baseline has a study of this detector; run `drift study`")

    def suiting(self, baseline: Baseline | None) -> Observer:
        """What is learnt without a baseline must hold on any worker and after any upgrade, so int8 is by request."""
        return self.in_precision((baseline.recipe if baseline else self._compute).precision == "int8")

    def in_precision(self, int8: bool | None) -> Observer:
        if int8 not in self._opened:
            extractor = Extractor(self._compute, self._settings.drift.weights, self._name, int8)
            self._opened[int8] = Observer(extractor, self._detector)
        return self._opened[int8]


def open_detector(path: Path, compute: Compute) -> Detector:
    return Detector(None if path == Path("default") else path, compute)
