"""The drift paper's detector, Faster R-CNN with a ResNet-50 feature pyramid: training and export."""

import json
import pickle
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from ...models.errors import InputError
from ...models.files import replacing
from ...models.fod.rcnn import RCNN
from ...models.fod.tiles import PADDING, cut_tile, plan_tiles, scale_levels
from ...models.runtime import METADATA_KEY, Compute, Model, get_thread_limit
from ..datasets import LabelledImage, class_names, load
from ..export import ExportMismatchError
from ..fod.backbone import pretrained
from ..fod.synthesis.scenes import pick
from ..loop import Cosine, Run, fit

RESNET = "resnet50.a1_in1k"
MOST_OBJECTS = 100
COMPARED_BOXES = 5


class Wrapped(nn.Module):
    """torchvision's `fasterrcnn_resnet50_fpn`, on one uint8 RGB picture."""

    def __init__(self, classes: int, side: int) -> None:
        super().__init__()
        backbone = resnet_fpn_backbone(backbone_name="resnet50", weights=None)
        self.detector = FasterRCNN(backbone, classes + 1, min_size=side, max_size=side)

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (found,) = self.detector([_planes(rgb[0])])
        return found["boxes"], found["scores"], found["labels"]

    def start_from_imagenet(self, folder: Path | None) -> None:
        self.detector.backbone.get_submodule("body").load_state_dict(pretrained(RESNET, folder).state_dict(), False)

    def start_from(self, file: Path) -> None:
        try:
            stored = torch.load(file, map_location="cpu", weights_only=True)
            self.detector.load_state_dict(stored.get("model", stored))
        except (RuntimeError, OSError, AttributeError, pickle.UnpicklingError) as error:
            expected = "the state dict of torchvision's fasterrcnn_resnet50_fpn, for these classes and a background"
            raise InputError(f"{file}: expected {expected}: {str(error)[:300]}") from error


def make_rcnn(
    images: Sequence[LabelledImage], side: int, run: Run, weights: Path | None, backbone: Path | None
) -> None:
    if not (classes := class_names(images)):
        raise InputError("the images hold no labelled object")
    torch.manual_seed(run.seed)
    network = Wrapped(len(classes), side)
    if weights:
        network.start_from(weights)
    else:
        network.start_from_imagenet(backbone)
    if run.steps:
        _train(network, images, classes, side, run)
    _export(network, next(image for image in images if image.objects), classes, side, run.output)


def _train(network: Wrapped, images: Sequence[LabelledImage], classes: list[str], side: int, run: Run) -> None:
    def sample(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        image = pick(rng, images)
        rgb, scale = _served(image, side)
        boxes, labels = np.zeros((MOST_OBJECTS, 4), np.float32), np.zeros(MOST_OBJECTS, np.int64)
        for row, (name, xyxy) in enumerate(image.objects[:MOST_OBJECTS]):
            boxes[row], labels[row] = np.multiply(xyxy, scale), classes.index(name) + 1
        if rng.random() < 0.5:
            rgb, boxes[:, ::2] = rgb[:, ::-1].copy(), side - boxes[:, 2::-2]
        return rgb, boxes, labels

    def loss(_: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        targets = [{"boxes": xyxy[each > 0], "labels": each[each > 0]} for _, xyxy, each in zip(*batch, strict=True)]
        return torch.stack(list(network.detector([_planes(rgb) for rgb in batch[0]], targets).values())).sum()

    fit(network, sample, loss, Cosine(network, 1e-4, run.steps), run)


def _export(network: Wrapped, sample: LabelledImage, classes: list[str], side: int, path: Path) -> None:
    """Fails unless ONNX Runtime finds PyTorch's best boxes in `sample`."""
    pixels = _served(sample, side)[0][None]
    metadata = {"format": 3, "task": "fod", "network": RCNN, "classes": classes, "thresholds": {"min_score": 0.5}}
    metadata["preprocessing"] = {"side": side, "channels": "RGB", "fit": "top left", "padding": PADDING}
    network.cpu().eval()
    with replacing(path) as scratch, warnings.catch_warnings(action="ignore"), torch.no_grad():
        # torchvision's detectors have export paths only for the tracing exporter.
        names = {"input_names": ["pixels"], "output_names": ["boxes", "scores", "labels"]}
        torch.onnx.export(network, (torch.from_numpy(pixels),), scratch, opset_version=17, dynamo=False, **names)  # pyright: ignore[reportArgumentType]
        graph = onnx.load(scratch)
        onnx.helper.set_model_props(graph, {METADATA_KEY: json.dumps(metadata)})
        onnx.save(graph, scratch)
        (boxes, scores, _), (ours, our_scores, _) = network(torch.from_numpy(pixels)), _run(scratch, pixels)
        for box, score in zip(boxes[:COMPARED_BOXES].numpy(), scores.tolist(), strict=False):
            if not ((np.abs(ours - box).max(1) < 1) & (np.abs(our_scores - score) < 0.01)).any():
                raise ExportMismatchError(f"ONNX Runtime does not find PyTorch's box {box} with score {score:.2f}")


def _run(path: Path, pixels: np.ndarray) -> list[np.ndarray]:
    return Model(path, "fod", Compute("cpu", get_thread_limit())).run(pixels)


def _served(image: LabelledImage, side: int) -> tuple[np.ndarray, float]:
    """The input that a worker would make of a picture, and its scale."""
    (tile,) = plan_tiles(image.size_wh, (side, side), np.inf)
    level = scale_levels(load(image.path).pixels, [tile])[tile.level_wh]
    return cut_tile(level, tile), side / max(image.size_wh)


def _planes(rgb: Tensor) -> Tensor:
    return rgb.permute(2, 0, 1).float() / 255
