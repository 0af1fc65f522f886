"""Model-labelled people and vehicles from videos, for `train fod --traffic`: `label_traffic.py OUTPUT CLIP...`.

It needs `transformers`, which nothing else here does.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from PIL import Image
from transformers import pipeline

from framewatch.models.images import encode_jpeg
from framewatch.models.sources import Source
from framewatch.training.datasets import Label, write_dataset
from framewatch.training.loop import half_precision

TRAFFIC = {"person", "bicycle", "car", "motorcycle", "airplane", "bus", "truck"}
FRAMES_PER_CLIP = 60


def labelled_frames(clips: list[Path]) -> Iterator[tuple[str, bytes, list[Label], list[Label]]]:
    detect = pipeline("object-detection", "facebook/detr-resnet-50")
    detect.image_processor.do_resize = False
    for clip in clips:
        for number, shot in enumerate(Source(clip, min(2, FRAMES_PER_CLIP / Source(clip).duration()))):
            with half_precision(detect.device):
                found = detect(Image.fromarray(shot.picture[..., ::-1]), threshold=0.9)
            labels = [Label(each["label"], tuple(each["box"].values())) for each in found if each["label"] in TRAFFIC]
            if labels:
                yield f"{clip.stem}-{number}.jpg", encode_jpeg(shot.picture), labels, []


if __name__ == "__main__":
    output, *clips = map(Path, sys.argv[1:])
    print(write_dataset(output, "coco", "train", labelled_frames(clips)), "frames")
