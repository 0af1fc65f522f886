"""A network that outlines the object in a box, taught by boxes alone: BoxInst's two losses and one of colour."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..datasets import LabelledImage, load
from ..loop import half_precision
from .backbone import SMALL, Normalise, channels_last, pointwise, pretrained, separable, top_down

SIDE = 128
STRIDE = 2
WIDTH = 32
MARGIN = 1.3
SIMILARITY_THRESHOLD = 0.3
DILATION = 2
FOREIGN_COLOUR, GROUND_COLOUR = 9, 2.5
"""CIELAB distances to the nearest colour around the box."""
GROUND_WEIGHT = 0.4
COLOUR_SCALE = 2
"""BoxInst's theta: the similarity of two CIELAB colours is exp(-distance / theta)."""


class MaskNetwork(nn.Module):
    def __init__(self, weights_folder: Path | None = None) -> None:
        super().__init__()
        backbone = pretrained(SMALL, weights_folder)
        self.normalise = Normalise(backbone)
        self.stages = nn.ModuleList([nn.Sequential(backbone.conv_stem, backbone.bn1), *backbone.blocks[:4]])
        self.laterals = nn.ModuleList(pointwise(channels, WIDTH) for channels in (32, 32, 64, 96, 128))
        self.mixers = nn.ModuleList(separable(WIDTH, 3) for _ in range(4))
        self.head = nn.Conv2d(WIDTH, 1, 1)
        channels_last(self)

    def forward(self, rgb: Tensor) -> Tensor:
        """Logits at half the resolution of crops that are centred on a box."""
        features, pyramid = self.normalise(rgb), []
        for stage, lateral in zip(self.stages, self.laterals, strict=True):
            features = stage(features)
            pyramid.append(lateral(features))
        return self.head(top_down(pyramid, self.mixers))[:, 0].float()


def projection_loss(mask: Tensor, box: Tensor) -> Tensor:
    """Dice between the shadows that mask and box cast on each axis."""
    losses = []
    for axis in (1, 2):
        ours, theirs = mask.amax(axis), box.amax(axis)
        losses.append(1 - 2 * (ours * theirs).sum(1) / (ours.square().sum(1) + theirs.square().sum(1) + 1e-5))
    return torch.stack(losses).sum(0).mean()


def pairwise_loss(logits: Tensor, lab: Tensor, box: Tensor) -> Tensor:
    """Near pixels of like colour, one of them in the box, should have the same label."""
    inside, outside = functional.logsigmoid(logits), functional.logsigmoid(-logits)
    total, count = logits.new_zeros(()), logits.new_zeros(())
    for here, there in _neighbours():
        similar = (-(lab[here] - lab[there]).norm(dim=-1) / COLOUR_SCALE).exp() >= SIMILARITY_THRESHOLD
        # Each of these four directions stands for two of the eight neighbours.
        weight = similar * (box[here] + box[there])
        same_label = torch.logaddexp(inside[here] + inside[there], outside[here] + outside[there])
        total, count = total - (same_label * weight).sum(), count + weight.sum()
    return total / count.clamp(min=1)


def _neighbours() -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
    every, early, late = slice(None), slice(None, -DILATION), slice(DILATION, None)
    yield (every, every, early), (every, every, late)
    yield (every, early, every), (every, late, every)
    yield (every, early, early), (every, late, late)
    yield (every, early, late), (every, late, early)


def colour_loss(logits: Tensor, lab: Tensor, box: Tensor) -> Tensor:
    """Colours found nowhere around the box are the object's. BoxInst's losses alone often settle for its rim."""
    sparse = (slice(None), slice(1, None, 5), slice(1, None, 5))
    distances = torch.cdist(lab.flatten(1, 2), lab[sparse].flatten(1, 2)) + 1000 * box[sparse].flatten(1)[:, None]
    nearest = distances.amin(2).view_as(box)
    foreign = nearest > FOREIGN_COLOUR
    sure = (foreign + GROUND_WEIGHT * (nearest < GROUND_COLOUR)) * box
    return functional.binary_cross_entropy_with_logits(logits, foreign.float(), sure, reduction="sum") / box.sum()


class MaskLoss:
    def __init__(self, steps: int) -> None:
        self._warm_up, self._step = max(1, steps // 5), 0

    def __call__(self, network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        rgb, lab, box = batch
        with half_precision(rgb.device):
            logits = network(rgb)
        # At full weight from the start, the pairwise term would settle on an empty mask.
        self._step += 1
        pairwise = min(1, self._step / self._warm_up) * pairwise_loss(logits, lab, box)
        return projection_loss(logits.sigmoid(), box) + pairwise + colour_loss(logits, lab, box)


class BoxSampler:
    def __init__(self, images: Sequence[LabelledImage]) -> None:
        self._boxes = [(image.path, xyxy) for image in images for xyxy in image.xyxy]

    def __call__(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        path, xyxy = self._boxes[int(rng.integers(len(self._boxes)))]
        matrix = _crop_matrix(xyxy, MARGIN * rng.uniform(0.9, 1.2), rng.uniform(-3, 3, 2))
        crop = _crop(load(path).pixels, matrix)
        corners = np.round((xyxy.reshape(2, 2) * matrix.diagonal() + matrix[:, 2]) / STRIDE).astype(int).clip(0)
        box = np.zeros((SIDE // STRIDE,) * 2, np.float32)
        box[
            corners[0, 1] : max(corners[1, 1], corners[0, 1] + 1), corners[0, 0] : max(corners[1, 0], corners[0, 0] + 1)
        ] = 1
        # Gritty concrete has no two pixels of like colour until it is smoothed.
        smooth = cv2.medianBlur(cv2.resize(crop, box.shape, interpolation=cv2.INTER_AREA), 3)
        lab = cv2.cvtColor(smooth.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
        curve = 255 * (np.arange(256)[:, None] / 255) ** np.exp(rng.normal(0, 0.3)) * np.exp(rng.normal(0, 0.25))
        curve = (curve * rng.uniform(0.9, 1.1, 3)).clip(0, 255).astype(np.uint8)
        crop = cv2.LUT(crop, (255 - curve if rng.random() < 0.1 else curve)[None])
        crop = crop[..., rng.permutation(3)] if rng.random() < 0.3 else crop
        turns, step = int(rng.integers(4)), int(rng.choice([-1, 1]))
        return tuple(np.ascontiguousarray(np.rot90(each, turns)[::step]) for each in (crop, lab, box))


@torch.no_grad()
def outline(network: MaskNetwork, pixels: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
    """The boolean mask, in a BGR picture, of the object in a box."""
    matrix = _crop_matrix(xyxy, MARGIN, np.zeros(2))
    crop = torch.from_numpy(_crop(pixels, matrix))
    upright, turned = network(torch.stack([crop, crop.flip(0, 1)]))
    logits = cv2.resize((upright + turned.flip(0, 1)).numpy(), (SIDE, SIDE))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(logits, _for_pixel_centres(matrix), pixels.shape[1::-1], flags=flags) > 0


def _crop_matrix(xyxy: np.ndarray, margin: float, shift: np.ndarray) -> np.ndarray:
    size = xyxy[2:] - xyxy[:2]
    # A thin box is widened only so far that its object keeps its look.
    scale = SIDE / (margin * np.maximum(size, max(size.max() / 2, 12)))
    return np.column_stack([np.diag(scale), SIDE / 2 + shift - scale * (xyxy[:2] + xyxy[2:]) / 2])


def _for_pixel_centres(matrix: np.ndarray) -> np.ndarray:
    return np.column_stack([matrix[:, :2], matrix[:, 2] + matrix.diagonal() / 2 - 0.5])


def _crop(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    ground = tuple(np.median(pixels[::16, ::16], (0, 1)))
    crop = cv2.warpAffine(pixels, _for_pixel_centres(matrix), (SIDE, SIDE), borderValue=ground)
    return cv2.cvtColor(crop, cv2.COLOR_BGR2RGB)
