"""The network that takes a second look at each object, enlarged: which class it is, and whether it is debris at all.

It starts from a linear fit on ImageNet features and is tuned only gently, because those features are what
recognises an object on ground and in light that the training data lacks.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...models.fod.crops import naming_crop
from ...models.fod.tiles import areas, intersections
from ..loop import Run, Sampler, batches, half_precision
from .backbone import LARGE, Normalise, channels_last, pretrained
from .finder import TRAINING_SIDE, Finder, candidates
from .synthesis.closeups import closeup
from .synthesis.light import jitter_colours
from .synthesis.photos import Scene
from .synthesis.scenes import SceneMaker, pick

FROZEN_STAGES = 3
MAP_LAYERS = (4, 5, 7, 8)
RIDGE, PROBE_SCALE = 0.3, 10
MOST_MINED = 5000
DOUBT = 0.5
"""The power to which the probability of debris lowers the finder's score."""
NAMELESS_SHARE = 0.85
"""Of its score that an object keeps when no class fits at all."""

Crop = tuple[np.ndarray, int]


class Namer(nn.Module):
    def __init__(self, class_count: int, weights_folder: Path | None = None) -> None:
        """Its two further classes are debris of no class, and no debris."""
        super().__init__()
        backbone = pretrained(LARGE, weights_folder)
        self.early = nn.Sequential(
            Normalise(backbone), backbone.conv_stem, backbone.bn1, *backbone.blocks[:FROZEN_STAGES]
        )
        self.late = nn.Sequential(
            *backbone.blocks[FROZEN_STAGES:], backbone.global_pool, backbone.conv_head, backbone.act2
        )
        self.early.requires_grad_(False)
        width = backbone.conv_head.out_channels
        self.mean, self.spread = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(width))
        self.head = nn.Linear(width, class_count + 2)
        channels_last(self.eval())

    def train(self, mode: bool = True) -> "Namer":
        """Batch norm keeps ImageNet's statistics."""
        return super().train(False)

    def features(self, rgb: Tensor) -> tuple[Tensor, list[Tensor]]:
        """A vector per crop, and the maps at strides 4, 8, 16 and 32 that led to it."""
        found, maps = rgb, []
        for number, layer in enumerate([*self.early, *self.late]):
            found = layer(found)
            maps += [found] * (number in MAP_LAYERS)
        return (found.flatten(1).float() - self.mean) / self.spread, maps

    def judge(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's probability, and the factor for the finder's score."""
        logits = self.head(features)
        classes, debris = logits[:, :-1].softmax(1)[:, :-1], logits.softmax(1)[:, :-1].sum(1)
        return classes, debris**DOUBT * (NAMELESS_SHARE + (1 - NAMELESS_SHARE) * classes.amax(1))

    @torch.no_grad()
    def fit_head(self, sampler: Sampler, samples: int, run: Run) -> None:
        """Ridge regression on the untouched features."""
        features, labels = [], []
        self.to(run.device)
        for rgb, classes in batches(sampler, replace(run, seed=run.seed + 3), range(samples)):
            with half_precision(run.device):
                features.append(self.features(rgb.to(run.device))[0].cpu())
            labels.append(classes)
        self.cpu()
        found, wanted = torch.cat(features), functional.one_hot(torch.cat(labels), self.head.out_features).float()
        self.mean, self.spread = found.mean(0), found.std(0) + 0.01
        found = (found - self.mean) / self.spread
        covariance = found.T @ found / len(found) + RIDGE * torch.eye(found.shape[1])
        self.head.weight.copy_(PROBE_SCALE * torch.linalg.solve(covariance, found.T @ wanted / len(found)).T)
        self.head.bias.copy_(PROBE_SCALE * wanted.mean(0))


def namer_loss(network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    assert isinstance(network, Namer)
    with half_precision(batch[0].device):
        features = network.features(batch[0])[0]
    return functional.cross_entropy(network.head(functional.dropout(features, 0.2)), batch[1], label_smoothing=0.1)


class NamerSampler:
    def __init__(self, maker: SceneMaker, classes: Sequence[str], finder: Finder, scenes: int, run: Run) -> None:
        """Beside close-ups, it serves what `finder` reports in a number of `scenes`, rightly and wrongly."""
        self._maker, self._index = maker, {name: index for index, name in enumerate([*classes, None])}
        self._right: list[Crop] = []
        self._wrong: list[Crop] = []
        finder.to(run.device)
        draw = partial(maker.scene, side=TRAINING_SIDE)
        for batch in batches(draw, replace(run, seed=run.seed + 2), range(scenes), list):
            for scene, boxes in zip(batch, candidates(finder, [each.pixels for each in batch], 0.12, 5), strict=True):
                self._mine(scene, boxes)
            if len(self._wrong) >= MOST_MINED:
                break
        finder.cpu()

    def __call__(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        chance = rng.random()
        if mined := self._wrong if chance < 0.2 else self._right if chance < 0.35 else None:
            rgb, label = pick(rng, mined)
            rgb = jitter_colours(rng, cv2.flip(np.rot90(rgb, int(rng.integers(4))), int(rng.integers(-1, 2))))
        else:
            rgb, name = closeup(rng, self._maker)
            label = self._index[name]
        return rgb, np.array(label)

    def _mine(self, scene: Scene, boxes: np.ndarray) -> None:
        for box, shared in zip(boxes, intersections(boxes, scene.xyxy), strict=True):
            overlaps = shared / (areas(box[None]) + areas(scene.xyxy) - shared)
            if not shared.any():
                self._wrong.append((naming_crop(scene.pixels, box), len(self._index)))
            elif overlaps.max() > 0.5 and len(self._right) < MOST_MINED:
                self._right.append((naming_crop(scene.pixels, box), self._index[scene.labels[int(overlaps.argmax())]]))
