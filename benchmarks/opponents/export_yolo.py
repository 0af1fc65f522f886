"""`export_yolo.py NAME...` writes NAME.onnx for 320 px. The weights are untrained, which does not change the cost."""

import os
import sys

os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": "."}

import torch
from ultralytics import YOLO

for name in sys.argv[1:]:
    model = YOLO(f"{name}.yaml")
    # Untouched, the activations fade into denormal numbers, which are slow.
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        model.model.train()(torch.rand(2, 3, 320, 320))
    model.export(format="onnx", imgsz=320, simplify=False, verbose=False)
