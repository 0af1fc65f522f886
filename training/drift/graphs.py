"""The extractors' graphs, without their weights: `python -m framewatch.training.drift.graphs NAME [SOURCE...]`.

Without sources the graph is exported. With folders or videos, it is calibrated on some of their pictures.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import timm
import torch

from ...models.drift.extractors import NETWORKS, ExtractorName, graph_file, load_weights
from ...models.drift.observations import spread_evenly
from ...models.images import decode, resize
from ...models.sources import Source
from ..calibration import add_calibration
from ..export import export
from ..fod.synthesis.light import jitter_colours, photograph, relight

PICTURES_A_SOURCE = 10


def pooled_features(name: ExtractorName) -> torch.nn.Module:
    """timm's network under timm's own tensor names, taking uint8 BGR pixels."""
    network: Any = timm.create_model(NETWORKS[name].timm_name, pretrained=True, num_classes=0)
    mean, std = (torch.tensor(network.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))

    def forward(bgr: torch.Tensor) -> torch.Tensor:
        normalised = (bgr.permute(0, 3, 1, 2)[:, [2, 1, 0]].float() / 255 - mean) / std
        return network.global_pool(network.forward_features(normalised)).flatten(1)

    network.forward = forward
    return network.eval()


def export_graph(name: ExtractorName) -> None:
    side, file = NETWORKS[name].side, graph_file(name)
    samples = np.random.default_rng(0).integers(0, 256, (3, side, side, 3), np.uint8)
    metadata = {"task": "drift", "preprocessing": {"side": side, "channels": "BGR", "fit": "stretch"}}
    export(pooled_features(name), samples, file, metadata, {"features": 1e-3}, weights_as="external")
    tensors = onnx.load(file, load_external_data=False).graph.initializer
    file.with_suffix(".txt").write_text("".join(f"{tensor.name}\n" for tensor in tensors if tensor.external_data))


def calibrate_graph(name: ExtractorName, sources: Sequence[str]) -> None:
    """Other ranges give other int8 features, which stored baselines would not match."""
    side, pictures, rng = NETWORKS[name].side, [], np.random.default_rng(0)
    for source in sources:
        shown = [resize(decode(shot.picture).pixels, (side, side)) for shot in Source(source, 1)]
        chosen = [shown[index] for index in spread_evenly(len(shown), PICTURES_A_SOURCE)]
        pictures += [*chosen, *(photograph(rng, relight(rng, jitter_colours(rng, each))) for each in chosen)]
    model = onnx.load(graph_file(name), load_external_data=False)
    # MobileNetV3 loses too much in eight bits.
    add_calibration(model, pictures, int8=name == "inception", weights=load_weights(name))
    graph_file(name).write_bytes(model.SerializeToString())


if __name__ == "__main__":
    for name in NETWORKS.keys() & sys.argv[1:2]:
        calibrate_graph(name, sys.argv[2:]) if sys.argv[2:] else export_graph(name)
