"""A small head on the namer's features that measures each box again, on the enlarged object."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import generalized_box_iou_loss

from ..loop import half_precision
from .backbone import channels_last, pointwise, separable, top_down
from .namer import Namer

WIDTH = 32
REACH = 0.15
"""How far beyond the crop an edge can be placed, as a share of its side."""


class Refiner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(pointwise(channels, WIDTH) for channels in (24, 40, 112, 160))
        self.mixers = nn.ModuleList(separable(WIDTH, kernel) for kernel in (3, 5, 5))
        self.edges = nn.Conv2d(WIDTH, 4, 1)
        channels_last(self)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        """xyxy in shares of the crop: each side lies where its own heat map has its weight."""
        pyramid = [lateral(each) for lateral, each in zip(self.laterals, maps, strict=True)]
        heat = self.edges(top_down(pyramid, reversed(self.mixers))).float()
        weights = heat.flatten(2).softmax(2).view_as(heat)
        places = torch.linspace(-REACH, 1 + REACH, heat.shape[2], device=heat.device)
        across, down = (weights[:, 0::2].sum(2) * places).sum(2), (weights[:, 1::2].sum(3) * places).sum(2)
        return torch.stack([across, down], 2).flatten(1)


class SecondLook(nn.Module):
    """Namer and refiner as they are served: classes, the score's factor, and the box."""

    def __init__(self, namer: Namer, refiner: Refiner) -> None:
        super().__init__()
        self.namer, self.refiner = namer, refiner

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features, maps = self.namer.features(rgb)
        return *self.namer.judge(features), self.refiner(maps)


def refiner_loss(namer: Namer, refiner: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    """The namer does not learn from it, so that naming stays as it is."""
    rgb, truth = batch
    with half_precision(rgb.device):
        with torch.no_grad():
            _, maps = namer.to(rgb.device).features(rgb)
        boxes = refiner(maps)
    return generalized_box_iou_loss(boxes, truth, "mean") + 4 * functional.l1_loss(boxes, truth)
