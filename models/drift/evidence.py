"""The images that are least like any in the baseline."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from ..monitor import NOWHERE, Origin
from .distances import nearest_distances
from .observations import FeatureSet


class Unusual(Struct):
    name: str
    distance: float
    """To the nearest of the baseline's images, in features."""
    picture: str | None
    origin: Origin = NOWHERE
    """Where the whole image is, on its topic."""


def unusual_images(images: FeatureSet, looks: Iterable[FeatureSet], count: int) -> list[Unusual]:
    distances = np.min([nearest_distances(images.features, look.features) for look in looks], axis=0)
    rows: list[int] = np.argsort(-distances)[:count].tolist()
    return [
        Unusual(
            images.names[row] if images.names else f"row {row}",
            round(float(distances[row]), 2),
            images.picture(row),
            images.origins[row] if images.origins else NOWHERE,
        )
        for row in rows
    ]
