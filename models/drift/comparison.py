"""One set of images scored against one normal look, or a mix of several."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import Struct

from .accuracy import ExpectedDrop
from .calibration import Normal
from .distances import Distances
from .observations import FeatureSet
from .traits import Change, notable_changes

MIN_IMAGES = 16


class Comparison(Struct, kw_only=True):
    images: int
    fid: float | None = None
    kid: float | None = None
    rfid: float | None = None
    rkid: float | None = None
    rkid_paper: float | None = None
    """KID over one in-distribution draw's KID, as published. Its sign and size are unstable."""
    threshold: float | None = None
    """The `rkid` above which a set has drifted."""
    drifted: bool | None = None
    baseline: str | None = None
    """The name of the look that the set was judged against."""
    changes: list[Change] = []
    expected_ap_drop: ExpectedDrop | None = None
    note: str | None = None
    model: str | None = None
    """The baseline's file."""

    def __str__(self) -> str:
        if self.drifted is None:
            return str(self.note)
        relative = f"RFID {self.rfid:.1f}, RKID {self.rkid:.1f} (normal up to {self.threshold:.1f})"
        scores = f"{'drifted' if self.drifted else 'no drift'}: {relative}, FID {self.fid:.1f}, KID {self.kid:.4f}"
        moved = ", ".join(map(str, self.changes[:2])) if self.drifted else ""
        return "; ".join(str(part) for part in (scores, moved, self.expected_ap_drop, self.note) if part)


class SourceComparison(Comparison, kw_only=True):
    """The result of `drift compare`."""

    unreadable: int = 0


def judge(name: str, look: FeatureSet, window: FeatureSet, apart: Distances, normal: Normal) -> Comparison:
    frechet, kernel, _ = apart
    return Comparison(
        images=len(window),
        fid=frechet,
        kid=kernel,
        rfid=frechet / normal.fid,
        rkid=kernel / normal.kid_scale,
        rkid_paper=kernel / normal.single_kid,
        threshold=normal.kid_threshold / normal.kid_scale,
        drifted=kernel > normal.kid_threshold,
        baseline=name,
        changes=notable_changes(look.traits, window.traits),
    )


def nearest_mix(window: FeatureSet, looks: Sequence[FeatureSet], most: int) -> tuple[FeatureSet, np.ndarray]:
    """Up to `most` rows of `looks`, and each look's share, such that their mean is nearest to the window's.

    A window that spans nightfall is far from day and from night, but near a mix of them.
    """
    from scipy.optimize import nnls  # Slow to import, and most commands never mix.

    offsets = np.transpose([look.features.mean(0) - window.features.mean(0) for look in looks]).astype(float)
    # With a row that asks for a sum of 1, the solution is a multiple of the best shares.
    system = np.vstack([offsets / max(np.linalg.norm(offsets, axis=0).max(), 1e-12), np.ones(len(looks))])
    shares = nnls(system, np.r_[np.zeros(len(offsets)), 1])[0]
    shares[shares < shares.max() / len(window)] = 0
    shares /= shares.sum()
    used = [(look, share) for look, share in zip(looks, shares, strict=True) if share]
    total = min(most, *(len(look) / share for look, share in used))
    parts = [look.thinned(max(1, round(share * total))) for look, share in used]
    features, traits = (
        np.vstack(column) for column in zip(*((each.features, each.traits) for each in parts), strict=True)
    )
    return replace(window, features=features, traits=traits, thumbnails=(), names=()), shares
