"""The next-frame predictor: it estimates motion, moves the last frame by it, and blurs what it cannot place."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...models.camera.predictor import SIDE

CONTEXT = 3
_GRID = 8
_WIDTH = 32
_MARGIN = 2
_TERMS = ("xx", "yy", "xt", "yt", "old xt", "old yt", "old tt", "tt")


def _block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2), nn.ReLU())


class MotionPredictor(nn.Module):
    """On maps this small, ONNX Runtime resamples several times faster by matrix products than by its own operators."""

    def __init__(self) -> None:
        super().__init__()
        left, right = _gradient_filters()
        self.left_filters, self.right_filters = nn.Buffer(left), nn.Buffer(right)
        self.normalisers = nn.Buffer(_normalisers())
        self.local = _block(4 * len(_TERMS), _WIDTH)
        self.wide = nn.Sequential(_block(_WIDTH, _WIDTH, stride=2), _block(_WIDTH, _WIDTH))
        self.whole = _block(_WIDTH, _WIDTH, kernel=1)
        self.fields = nn.Sequential(_block(_WIDTH, 16), nn.Conv2d(16, 5, 3, padding=1))
        # Untrained, it predicts the previous frame.
        for parameter in self.fields[-1].parameters():
            nn.init.zeros_(parameter)
        halve = functional.avg_pool1d(torch.eye(SIDE), 2)
        self.halve = nn.Buffer(functional.pad(halve, (_MARGIN, _MARGIN), "replicate"))
        self.soften = nn.Buffer(functional.avg_pool1d(torch.eye(SIDE), 4) @ _enlarging(SIDE // 4))
        self.enlarge = nn.Buffer(_enlarging(_GRID))
        # The same for rows in which x and y alternate.
        self.enlarge_pairs = nn.Buffer(torch.kron(self.enlarge, torch.eye(2)) * (8 / SIDE))
        steps = (torch.arange(SIDE) + 0.5) * 2 / SIDE - 1
        self.identity = nn.Buffer(torch.stack(torch.meshgrid(steps, steps, indexing="xy"), 2))

    def forward(self, context: Tensor) -> Tensor:
        """From uint8 frames (batch, 3, 64, 64), oldest first, to the next one in grey levels."""
        frames = context.float()
        local = self.local(self._flow_features(self.halve.T @ (frames @ self.halve)))
        wide = self.wide(local)
        wide = wide + self.whole(functional.adaptive_avg_pool2d(wide, 1))
        flow, blends = self.fields(local + functional.interpolate(wide, scale_factor=2.0)).split([2, 3], 1)

        pairs = flow.permute(0, 2, 3, 1).reshape(-1, _GRID, 2 * _GRID)
        grid = self.identity + (self.enlarge.T @ pairs @ self.enlarge_pairs).reshape(-1, SIDE, SIDE, 2)
        _, before, last = frames.split(1, 1)
        # Clamping does what padding by the border would, in two thirds of the time.
        moved = functional.grid_sample(last, grid.clamp(1 / SIDE - 1, 1 - 1 / SIDE), align_corners=False)
        blur, stay, go_on = (self.enlarge.T @ blends @ self.enlarge).split(1, 1)
        soft = self.soften.T @ last @ self.soften
        predicted = moved + blur * (soft - moved) + stay * (last - moved) + go_on * (last - before)
        return predicted.clamp(0, 255).squeeze(1)

    def _flow_features(self, half: Tensor) -> Tensor:
        """Lucas-Kanade terms at two scales. They are ratios, so they carry over to unseen scenes."""
        left, right = (functional.conv2d(half, each, stride=2) for each in (self.left_filters, self.right_filters))
        sums = functional.avg_pool2d(left * right, 4, 2, 1)
        energies = functional.conv2d(sums, self.normalisers) + 1e-4
        return torch.cat([(sums / energies).tanh(), energies.log() / 4 + 1.5], 1)


def _enlarging(side: int) -> Tensor:
    """Rows of `side` values times this matrix are rows of 64, interpolated."""
    return functional.interpolate(torch.eye(side)[None], SIDE, mode="linear")[0]


def _gradient_filters() -> tuple[Tensor, Tensor]:
    """The left and the right factors of each term, at half size and at a quarter."""
    across = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]]) / 8
    centre = torch.tensor([[1.0, 2, 1], [2, 4, 2], [1, 2, 1]]) / 16

    def over(weights: Sequence[float], kernel: Tensor) -> Tensor:
        return torch.tensor(weights)[:, None, None] * kernel / 255

    def both_scales(*filters: Tensor) -> Tensor:
        small = torch.stack(filters)
        return torch.cat([functional.pad(small, (1, 2, 1, 2)), torch.kron(small, torch.full((2, 2), 0.25))])

    x, y, t = over([0, 0.5, 0.5], across), over([0, 0.5, 0.5], across.T), over([0, -1, 1], centre)
    old_x, old_y, old_t = over([0.5, 0.5, 0], across), over([0.5, 0.5, 0], across.T), over([-1, 1, 0], centre)
    return both_scales(x, y, x, y, old_x, old_y, old_t, t), both_scales(x, y, t, t, old_t, old_t, old_t, t)


def _normalisers() -> Tensor:
    """A 1x1 convolution that gives each term's divisor."""
    divisors = [["xx", "tt"], ["yy", "tt"], ["xx"], ["yy"], ["xx"], ["yy"], ["old tt", "tt"], ["tt"]]
    one_scale = torch.tensor([[float(term in divisor) for term in _TERMS] for divisor in divisors])
    return torch.block_diag(one_scale, one_scale)[..., None, None]


def prediction_loss(network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    """Log error, so that quiet scenes count as much as violent ones. Below 0 beats the previous frame."""
    context, target = batch
    error = (network(context) - target).square().mean((1, 2))
    naive = (context[:, -1].float() - target).square().mean((1, 2))
    return ((error + 1) / (naive + 1)).log().mean()
