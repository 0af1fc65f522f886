"""The looks that count as normal, and comparison against the nearest."""

from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Self

import numpy as np
from msgspec import structs

from ..errors import InputError
from ..files import name_with_digest
from .accuracy import AccuracyFit, Signals
from .baseline_file import Stored, read_baseline, write_baseline
from .calibration import Normal, calibrate, is_sequence
from .comparison import MIN_IMAGES, Comparison, judge, nearest_mix
from .distances import Sample, distances, kid_with_error
from .duplicates import remove_duplicates
from .extractors import EXTERNAL, NETWORKS, Extractor, ExtractorName, Recipe
from .observations import MAX_UNREADABLE_FRACTION, FeatureSet
from .rolling import ROLLING_ROWS, Rolling
from .traits import CONFIDENCE, get_stretched_mask, may_predate_stretching

FALSE_ALARM_RATE = 0.01
DEFAULT_LOOK = "default"
MAX_LOOKS = 16
LEAST_PROBE_COSINE = 0.99
REENCODING_MARGIN = 3
MAX_INCOMPARABLE_FRACTION = 0.05
"""Of a set's images, how many may be stretched if the baseline may predate stretching."""
_MIX_ROWS = 512


class Baseline:
    def __init__(
        self,
        looks: FeatureSet | Mapping[str, FeatureSet],
        false_alarm_rate: float = FALSE_ALARM_RATE,
        probe: np.ndarray | None = None,
        fit: AccuracyFit | None = None,
    ) -> None:
        """`looks` are the conditions that count as normal, such as day and night, by name."""
        self.looks = {DEFAULT_LOOK: looks} if isinstance(looks, FeatureSet) else dict(looks)
        self.false_alarm_rate, self.probe, self.fit = false_alarm_rate, probe, fit
        self.name: str | None = None
        if len(self.looks) > MAX_LOOKS:
            raise InputError(f"a baseline holds at most {MAX_LOOKS} looks")
        first = next(iter(self.looks.values()))
        self.recipe, self.dimensions = first.recipe, first.features.shape[-1]
        for look in self.looks.values():
            if len(look) < MIN_IMAGES:
                raise InputError(f"a baseline needs {MIN_IMAGES} images or more, got {len(look)}")
            self._require(look)
        self._distinct_looks = {name: remove_duplicates(look) for name, look in self.looks.items()}
        self._samples = {name: Sample(look.features) for name, look in self._distinct_looks.items()}
        self._normal = lru_cache(256)(self._calibrate)
        self._rolling = cache(lambda name: Rolling(self._samples[name]))

    @classmethod
    def load(cls, path: Path, false_alarm_rate: float = FALSE_ALARM_RATE) -> Self:
        looks, probe, fit = read_baseline(path)
        baseline = cls(looks, false_alarm_rate, probe, fit)
        baseline.name = name_with_digest(path)
        return baseline

    def save(self, path: Path) -> None:
        write_baseline(path, Stored(self.looks, self.probe, self.fit))

    @property
    def extractor_name(self) -> ExtractorName | None:
        return next((name for name, each in NETWORKS.items() if each.timm_name == self.recipe.extractor), None)

    def require_recipe(self, recipe: Recipe) -> None:
        """Refuse features of another kind. For an `.npy` source the user vouches."""
        if recipe not in (EXTERNAL, self.recipe):
            part = next(
                name for name in Recipe.__struct_fields__ if getattr(recipe, name) != getattr(self.recipe, name)
            )
            raise InputError(f"another {part}: the baseline holds {self.recipe}, but images would give {recipe}")

    def require_extractor(self, extractor: Extractor) -> None:
        self.require_recipe(extractor.recipe)
        if self.probe is not None:
            lengths = np.linalg.norm(self.probe) * np.linalg.norm(extractor.probe)
            if not self.probe @ extractor.probe >= LEAST_PROBE_COSINE * lengths:
                raise InputError(f"other weights: this {self.recipe.extractor} does not give the baseline's features")

    def compare(self, window: FeatureSet, *, rolling: bool = False) -> Comparison:
        """`rolling` says that the next window will share three quarters with this one."""
        distinct = remove_duplicates(window)
        comparison = self._compare(distinct, rolling and len(distinct) in ROLLING_ROWS)
        notes = [comparison.note]
        if len(distinct) < len(window):
            notes.append(f"{len(window) - len(distinct)} of {len(window)} images are duplicates and were not scored")
        if comparison.drifted and self._may_differ_in_decoding(window):
            comparison.drifted = None
            notes.append(
                "no verdict: these images have a narrow range of 16-bit samples and were stretched, but the baseline's "
                "were not; release 0.4.0 did not stretch, so make the baseline again with `drift baseline`"
            )
        if window.exceeds_unreadable_limit:
            # Drift among the readable images is still real. Its absence says nothing about the others.
            comparison.drifted = comparison.drifted or None
            notes.append(
                f"{window.unreadable_count} of {len(window) + window.unreadable_count} images were unreadable, "
                f"over the limit of {MAX_UNREADABLE_FRACTION:.0%}"
            )
        note = "; ".join(filter(None, notes)) or None
        return structs.replace(comparison, images=len(window), note=note, model=self.name)

    def _may_differ_in_decoding(self, window: FeatureSet) -> bool:
        if get_stretched_mask(window.traits).sum() <= MAX_INCOMPARABLE_FRACTION * len(window):
            return False
        return any(may_predate_stretching(look.traits) for look in self.looks.values())

    def _compare(self, window: FeatureSet, rolls: bool) -> Comparison:
        count, too_few = len(window), f"too few images for a verdict: {len(window)} of {MIN_IMAGES}"
        if count < 2:
            return Comparison(images=count, note=too_few)
        self._require(window)
        sample = cache(lambda: Sample(window.features))
        apart = {
            name: self._rolling(name).distances(window.features) if rolls else distances(each, sample())
            for name, each in self._samples.items()
        }
        if count < MIN_IMAGES:
            name = min(apart, key=lambda name: apart[name].kid)
            return Comparison(images=count, fid=apart[name].fid, kid=apart[name].kid, baseline=name, note=too_few)
        verdicts = [
            judge(name, look, window, apart[name], self.normal(name, window))
            for name, look in self._distinct_looks.items()
        ]
        if len(verdicts) > 1 and all(verdict.drifted for verdict in verdicts):
            verdicts += self._judge_mix(window, sample())
        nearest = min(verdicts, key=lambda verdict: (verdict.drifted, verdict.kid))
        if self.fit:
            signals = self.signals(self.fit.look, window, apart[self.fit.look][1:])
            nearest.expected_ap_drop = self.fit.predict(signals, window.detector)
        return nearest

    def normal(self, name: str, window: FeatureSet) -> Normal:
        """What sets like `window` score against a look when nothing has drifted."""
        return self._normal(name, len(window), window.contiguous)

    def signals(self, name: str, window: FeatureSet, known: tuple[float, float] | None = None) -> Signals:
        """What predicts a loss of accuracy. Unlike RFID and RKID, it does not grow with the number of images."""
        window = remove_duplicates(window)
        reference, usual = self._samples[name], self.normal(name, window).kid_mean
        kernel, error = known or kid_with_error(reference, Sample(window.features))
        confidences = window.traits[:, CONFIDENCE]
        return Signals.of(kernel - usual, error, reference.spread, confidences[~np.isnan(confidences)])

    def _calibrate(self, name: str, size: int, contiguous: bool) -> Normal:
        look, rows = self.looks[name], self._samples[name].rows
        normal = calibrate(rows, look.contiguous or (contiguous and is_sequence(rows)), size, self.false_alarm_rate)
        return normal._replace(kid_threshold=max(normal.kid_threshold, REENCODING_MARGIN * look.reencoding_kid))

    def _judge_mix(self, window: FeatureSet, sample: Sample) -> list[Comparison]:
        mix, shares = nearest_mix(window, list(self._distinct_looks.values()), max(_MIX_ROWS, 2 * len(window)))
        names = [name for name, share in zip(self.looks, shares, strict=True) if share]
        if len(names) < 2:
            return []
        normal = Normal(*(shares[shares > 0] @ [self.normal(name, window) for name in names]).tolist())
        return [judge(" + ".join(names), mix, window, distances(Sample(mix.features), sample), normal)]

    def _require(self, features: FeatureSet) -> None:
        self.require_recipe(features.recipe)
        if (dimensions := features.features.shape[1]) != self.dimensions:
            raise InputError(f"the baseline has {self.dimensions} features per image, these have {dimensions}")
