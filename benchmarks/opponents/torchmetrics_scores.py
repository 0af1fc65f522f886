"""FID and KID by torchmetrics, on one thread. The last line printed is the figure.

`torchmetrics_scores.py FOLDER FOLDER` embeds each image once, with timm's Inception, and prints FID.
`torchmetrics_scores.py WINDOW` prints the milliseconds of both `compute()` calls, against 1,000 rows.
"""

import sys
import time
from pathlib import Path

import torch
from PIL import Image
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.kid import KernelInceptionDistance

DIMENSIONS, BATCH = 2048, 8


@torch.inference_mode()
def embed(folders: list[str]) -> list[torch.Tensor]:
    import timm
    from torchvision.transforms.functional import to_tensor

    network, tables = timm.create_model("inception_v3.tv_in1k", pretrained=True, num_classes=0).eval(), []
    for files in (sorted(Path(folder).iterdir()) for folder in folders):
        rows = []
        for start in range(0, len(files), BATCH):
            pictures = (Image.open(file).convert("RGB").resize((299, 299)) for file in files[start : start + BATCH])
            rows.append(network(torch.stack([to_tensor(each) for each in pictures]) * 2 - 1))
        tables.append(torch.cat(rows))
    return tables


def score(reference: torch.Tensor, window: torch.Tensor) -> tuple[float, float]:
    """FID, and the milliseconds of computing both. KID gets one subset, where its default would be a hundred."""
    identity = torch.nn.Identity()
    identity.num_features = DIMENSIONS
    subset = min(len(reference), len(window))
    metrics = FrechetInceptionDistance(identity), KernelInceptionDistance(identity, subsets=1, subset_size=subset)
    for metric in metrics:
        metric.update(reference, real=True)
        metric.update(window, real=False)
    started = time.perf_counter()
    fid, _ = (metric.compute() for metric in metrics)
    return float(fid), 1000 * (time.perf_counter() - started)


torch.set_num_threads(1)
if sys.argv[1].isdecimal():
    print(score(torch.rand(1000, DIMENSIONS), torch.rand(int(sys.argv[1]), DIMENSIONS))[1])
else:
    print(score(*embed(sys.argv[1:]))[0])
