"""ImageNet networks to start from."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from ...models.errors import InputError

SMALL = "mobilenetv4_conv_small.e2400_r224_in1k"
LARGE = "mobilenetv3_large_100.ra_in1k"


def pretrained(name: str, folder: Path | None) -> Any:
    """From Hugging Face, or from `folder/NAME.safetensors`."""
    file = folder / f"{name}.safetensors" if folder else None
    if file and not file.is_file():
        raise InputError(f"{file}: no such file; save the model.safetensors of timm/{name} under this name")
    try:
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"file": str(file)} if file else None)
    except (RuntimeError, OSError) as error:
        raise InputError(f"cannot load the weights of timm/{name} from {file or 'Hugging Face'}") from error


class Normalise(nn.Module):
    """uint8 RGB, channels last, to what a backbone was trained on."""

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        mean, std = (torch.tensor(backbone.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
        self.scale, self.shift = nn.Buffer(1 / (255 * std)), nn.Buffer(-mean / std)

    def forward(self, rgb: Tensor) -> Tensor:
        return rgb.permute(0, 3, 1, 2).float() * self.scale + self.shift


def pointwise(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs))


def separable(width: int, kernel: int) -> nn.Module:
    depthwise = nn.Conv2d(width, width, kernel, padding=kernel // 2, groups=width, bias=False)
    return nn.Sequential(depthwise, nn.BatchNorm2d(width), pointwise(width, width), nn.ReLU())


def top_down(pyramid: Sequence[Tensor], mixers: Iterable[nn.Module]) -> Tensor:
    """Add each map, doubled in size, to the next finer one. `pyramid` starts fine and `mixers` coarse."""
    *finer, fused = pyramid
    for level, mixer in zip(reversed(finer), mixers, strict=True):
        fused = mixer(level + nn.functional.interpolate(fused, scale_factor=2.0))
    return fused


def channels_last(network: nn.Module) -> None:
    """The layout in which convolutions train fastest, on CPUs and GPUs."""
    network.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]
