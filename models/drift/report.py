"""A comparison as one HTML file that needs nothing else."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, StrictUndefined
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from ..files import replacing
from .baseline import Baseline
from .comparison import Comparison
from .duplicates import remove_duplicates
from .evidence import unusual_images
from .observations import FeatureSet, spread_evenly
from .traits import NOTABLE_SPREADS, compare_properties

MAP_IMAGES = 200
UNUSUAL_IMAGES = 18
_TEMPLATE = Path(__file__).with_name("report.html")


class Spot(NamedTuple):
    xy: list[float]
    """In percent of the map."""
    picture: str | None


def write_report(path: Path, baseline: Baseline, images: FeatureSet, comparison: Comparison, title: str) -> None:
    names = [name for name in baseline.looks if name in (comparison.baseline or "").split(" + ")] or [*baseline.looks]
    looks = baseline.looks.values()
    sets = {f"baseline: {name}": look for name, look in baseline.looks.items()} | {"compared": images}
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(_TEMPLATE.read_text("utf-8"))
    page = template.render(
        title=title,
        result=comparison,
        unreadable_count=images.unreadable_count,
        recipe=baseline.recipe,
        false_alarm_rate=baseline.false_alarm_rate,
        normal=baseline.normal(names[0], remove_duplicates(images)) if comparison.drifted is not None else None,
        properties=compare_properties(np.vstack([baseline.looks[name].traits for name in names]), images.traits),
        notable=NOTABLE_SPREADS,
        unusual=unusual_images(images, looks, UNUSUAL_IMAGES) if len(images) else [],
        spots=tsne_map(sets),
    )
    with replacing(path) as scratch:
        scratch.write_text(page, "utf-8", errors="replace")


def tsne_map(sets: Mapping[str, FeatureSet]) -> dict[str, list[Spot]]:
    """A sample of each set, laid out so that similar images are neighbours."""
    chosen = {}
    for name, each in sets.items():
        pictured = [row for row, thumbnail in enumerate(each.thumbnails) if thumbnail] or range(len(each))
        most = min(MAP_IMAGES, 3 * MAP_IMAGES // len(sets))
        chosen[name] = [pictured[index] for index in spread_evenly(len(pictured), most)]
    features = np.vstack([sets[name].features[rows] for name, rows in chosen.items() if rows]).astype(float)
    # A trace of noise parts identical images, and a second column serves tables with only one.
    features = np.c_[features, features[:, 0]]
    features += np.random.default_rng(0).normal(0, 1e-4 * (features.std() + 1e-6), features.shape)
    reduced = PCA(min(50, *features.shape), random_state=0).fit_transform(features)
    places = TSNE(perplexity=min(30, len(features) / 4), max_iter=500, random_state=0).fit_transform(reduced)
    percents = iter((4 + 92 * (places - places.min(0)) / np.ptp(places, axis=0)).astype(float).round(2).tolist())
    return {name: [Spot(next(percents), sets[name].picture(row)) for row in rows] for name, rows in chosen.items()}
