"""The baseline that a camera without one learns for itself.

It remembers a window of each look that the camera has had. A new look is drift once, and is normal from then on.
"""

from collections.abc import MutableMapping, Sequence
from dataclasses import replace

import numpy as np
from msgspec import Struct

from .calibration import Normal
from .comparison import Comparison, judge, nearest_mix
from .distances import Sample, distances, fid, kid
from .observations import FeatureSet
from .traits import TRAITS

LEARNED = "learned"
WARM_UP_WINDOWS = 4
ROWS = 32
MAX_LOOKS = 32
LEAST_MOVE = 0.4
"""As a share of the mean feature's length. Minutes of a still view do not show how much it normally varies."""
SETTLED_SECONDS = 1800
UNSETTLED_SECONDS = 6 * 3600
"""A new look is accepted when it has stopped changing for the first time, and at the latest after the second."""

Parts = MutableMapping[str, bytes]


class Learned(Struct):
    """The looks themselves are among the state's parts, under these names."""

    known: list[str] = []
    new: list[str] = []
    """Those of the drift that is going on."""
    normal: Normal | None = None
    first_new_at: float = 0
    last_new_at: float = 0
    count: int = 0

    def warm_up(self, parts: Parts, window: FeatureSet, false_alarm_rate: float) -> None:
        """Give it windows that do not overlap, until there is a `normal`."""
        self.known.append(self._remember(parts, window.thinned(ROWS)))
        if len(self.known) < WARM_UP_WINDOWS:
            return
        looks = self.looks(parts, window)
        pairs = [
            (Sample(_mix(look, [other for other in looks if other is not look]).features), Sample(look.features))
            for look in looks
        ]
        fids, kids = np.transpose([(fid(*pair), kid(*pair)) for pair in pairs])
        self.normal = Normal.of(fids.mean(), kids, false_alarm_rate, independent=len(looks))

    def compare(self, parts: Parts, window: FeatureSet, seconds: float) -> Comparison:
        window, known = window.thinned(ROWS), self.looks(parts, window)
        mix, sample = _mix(window, known), Sample(window.features)
        nearest = Sample(mix.features)
        result = judge(LEARNED, mix, window, distances(nearest, sample), self._normal_near(nearest))
        result.note = "against what this camera has shown before, as it has no baseline"
        if not result.drifted:
            return result
        nearest = Sample(_mix(window, known + _recall(parts, self.new, window)).features)
        # Half the distance that would alarm, so that the next dusk falls between remembered ones.
        if kid(nearest, sample) > self._normal_near(nearest).kid_threshold / 4:
            self.first_new_at, self.last_new_at = self.first_new_at if self.new else seconds, seconds
            self.new.append(self._remember(parts, window))
            self._make_room(parts, window)
        return result

    def is_adoption_due(self, seconds: float) -> bool:
        """Return True if the pending windows have lasted long enough, at stream time `seconds`, to become normal."""
        if not self.new:
            return False
        return seconds - self.last_new_at > SETTLED_SECONDS or seconds - self.first_new_at > UNSETTLED_SECONDS

    def looks(self, parts: Parts, like: FeatureSet) -> list[FeatureSet]:
        return _recall(parts, self.known, like)

    def accept(self) -> None:
        self.known, self.new = self.known + self.new, []

    def dismiss(self, parts: Parts) -> None:
        """Forget looks that passed without an incident: nobody has been told of them."""
        for name in self.new:
            parts.pop(name, None)
        self.new = []

    def _normal_near(self, look: Sample) -> Normal:
        assert self.normal
        floor = LEAST_MOVE**2 * (float(look.kernel_means.mean()) - 1)
        return self.normal._replace(kid_threshold=max(self.normal.kid_threshold, floor))

    def _remember(self, parts: Parts, window: FeatureSet) -> str:
        self.count += 1
        name = f"look {self.count}"
        parts[name] = np.hstack([window.features, window.traits]).astype("<f2").tobytes()
        return name

    def _make_room(self, parts: Parts, like: FeatureSet) -> None:
        names = [name for name in self.known + self.new if name in parts]
        if len(names) > MAX_LOOKS:
            means = np.array([look.features.mean(0) for look in _recall(parts, names, like)])
            later, earlier = np.tril_indices(len(names), -1)
            repeated = names[later[np.square(means[later] - means[earlier]).sum(1).argmin()]]
            (self.new if repeated in self.new else self.known).remove(repeated)
            del parts[repeated]


def _mix(window: FeatureSet, looks: Sequence[FeatureSet]) -> FeatureSet:
    return nearest_mix(window, looks, WARM_UP_WINDOWS * ROWS)[0]


def _recall(parts: Parts, names: Sequence[str], like: FeatureSet) -> list[FeatureSet]:
    width = like.features.shape[1] + TRAITS
    tables = (
        np.frombuffer(parts[name], "<f2").reshape(-1, width).astype(np.float32) for name in names if name in parts
    )
    return [replace(like, features=each[:, :-TRAITS], traits=each[:, -TRAITS:], thumbnails=()) for each in tables]
