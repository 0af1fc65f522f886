"""Datasets, the simulator, PyTorch trainers, ONNX export and evaluation."""
