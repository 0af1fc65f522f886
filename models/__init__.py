"""The three monitors: synchronous Python on NumPy, OpenCV and ONNX Runtime."""
