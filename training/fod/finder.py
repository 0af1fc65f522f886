"""The network that finds debris of any class: MobileNetV4 features, a top-down neck, and a head at stride 8."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import generalized_box_iou_loss

from ...models.fod.networks import STRIDE
from ...models.fod.tiles import suppress
from ..loop import half_precision
from .backbone import SMALL, Normalise, channels_last, pointwise, pretrained, separable, top_down
from .synthesis.scenes import SceneMaker

WIDTH = 64
TRAINING_SIDE = 256
"""Smaller than a served tile, at the same scale."""


class Finder(nn.Module):
    def __init__(self, weights_folder: Path | None = None) -> None:
        super().__init__()
        backbone = pretrained(SMALL, weights_folder)
        self.stem = nn.Sequential(Normalise(backbone), backbone.conv_stem, backbone.bn1, backbone.blocks[0])
        # The backbone's last stage only widens the features for its classifier.
        self.stages = nn.ModuleList(backbone.blocks[1:4])
        self.laterals = nn.ModuleList(pointwise(channels, WIDTH) for channels in (64, 96, 128))
        self.mixers = nn.ModuleList(separable(WIDTH, kernel) for kernel in (3, 5, 5))
        self.locate = nn.Sequential(separable(WIDTH, 3), separable(WIDTH, 3))
        self.head = nn.Conv2d(WIDTH, 6, 1)
        assert self.head.bias is not None
        nn.init.constant_(self.head.bias[4:], -4)
        channels_last(self)

    def maps(self, rgb: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Per cell: an xyxy box in pixels, and logits for debris and for traffic."""
        features, pyramid = self.stem(rgb), []
        for stage, lateral in zip(self.stages, self.laterals, strict=True):
            features = stage(features)
            pyramid.append(lateral(features))
        fused = top_down([*pyramid[:2], self.mixers[2](pyramid[2])], [self.mixers[1], self.mixers[0]])
        located = self.locate(fused)
        # In bfloat16 a long side would be off by more than a pixel.
        with torch.autocast(rgb.device.type, enabled=False):
            cells = self.head(located.float()).flatten(2).mT
        rows, columns = ((torch.arange(count, device=rgb.device) + 0.5) * STRIDE for count in fused.shape[2:])
        half = cells[..., 2:4].clamp(max=4).exp() * (2 * STRIDE)
        centres = torch.cartesian_prod(rows, columns).flip(1) + cells[..., :2] * STRIDE
        return torch.cat([centres - half, centres + half], 2), cells[..., 4], cells[..., 5]

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        boxes, debris, traffic = self.maps(rgb)
        return boxes, debris.sigmoid(), traffic.sigmoid()


@torch.no_grad()
def candidates(finder: Finder, pictures: Sequence[np.ndarray], min_score: float, most: int) -> list[np.ndarray]:
    """The xyxy boxes in each BGR picture, best first."""
    device, found = finder.head.weight.device, []
    with half_precision(device):
        all_boxes, all_scores, _ = finder(torch.from_numpy(np.stack(pictures)).to(device).flip(3))
    for pixels, boxes, scores in zip(pictures, all_boxes.cpu().numpy(), all_scores.cpu().numpy(), strict=True):
        likely = scores >= min_score
        boxes = boxes[likely].clip(0, pixels.shape[1::-1] * 2)
        found.append(boxes[suppress(boxes, scores[likely], most)])
    return found


def finder_loss(network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    """The score learns each box's overlap with the truth, so the best-placed box wins suppression."""
    assert isinstance(network, Finder)
    rgb, true_boxes, weights, true_traffic = batch
    with half_precision(rgb.device):
        boxes, debris, traffic = network.maps(rgb)
    positive = weights > 0
    weight = weights[positive]
    box_loss = generalized_box_iou_loss(boxes[positive], true_boxes[positive])
    quality = torch.zeros_like(debris)
    # Small objects overlap less, and must still clear the threshold.
    quality[positive] = (1 - 0.6 * box_loss.detach()).clamp(min=0.2) * weight.sqrt()
    focus = (debris.sigmoid() - quality).square()
    score_loss = functional.binary_cross_entropy_with_logits(debris, quality, reduction="none") * focus
    traffic_loss = functional.binary_cross_entropy_with_logits(traffic, true_traffic)
    return (2.5 * score_loss.sum() + 2.5 * (weight * box_loss).sum()) / weight.sum().clamp(min=1) + 2 * traffic_loss


class FinderSampler:
    def __init__(self, maker: SceneMaker) -> None:
        self._maker = maker
        self._centres = (np.indices((TRAINING_SIDE // STRIDE,) * 2)[::-1].reshape(2, -1).T + 0.5) * STRIDE

    def __call__(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """A picture, and per cell: its box, a weight from 1 at an object's centre to 0, and its share of traffic."""
        scene = self._maker.scene(rng, TRAINING_SIDE)
        boxes, weights = np.zeros((len(self._centres), 4), np.float32), np.zeros(len(self._centres), np.float32)
        for box in scene.xyxy:
            spread = np.clip((box[2:] - box[:2]) / 7, 3, 9)
            distance = np.square((self._centres - (box[:2] + box[2:]) / 2) / spread).sum(1)
            weight = np.exp((distance.min() - distance) / 2)
            cells = weight > np.maximum(weights, 0.25)
            boxes[cells], weights[cells] = box, weight[cells]
        traffic = cv2.resize(scene.traffic, (TRAINING_SIDE // STRIDE,) * 2, interpolation=cv2.INTER_AREA)
        return cv2.cvtColor(scene.pixels, cv2.COLOR_BGR2RGB), boxes, weights, traffic.ravel() / np.float32(255)
