"""`paper_pipeline.py MODEL IMAGE...` prints milliseconds a frame: full decode, the ConvLSTM, scikit-image's scores."""

import sys
import time
from pathlib import Path

import cv2
import numpy as np
import onnxruntime as ort
from skimage.metrics import mean_squared_error, structural_similarity

cv2.setNumThreads(1)
options = ort.SessionOptions()
options.intra_op_num_threads = 1
session, context, seconds = ort.InferenceSession(sys.argv[1], options), np.zeros((1, 5, 64, 64), np.uint8), []
for image in [Path(name).read_bytes() for name in sys.argv[2:]]:
    started = time.perf_counter()
    grey = cv2.cvtColor(cv2.imdecode(np.frombuffer(image, np.uint8), cv2.IMREAD_COLOR), cv2.COLOR_BGR2GRAY)
    height = round(64 * len(grey) / grey.shape[1])
    small = cv2.resize(grey, (64, height), interpolation=cv2.INTER_AREA)
    received = np.pad(small, (((64 - height) // 2, (65 - height) // 2), (0, 0)))
    expected = session.run(None, {"pixels": context})[0][0].round().astype(np.uint8)
    mean_squared_error(expected, received)
    structural_similarity(expected, received)
    context = np.concatenate([context[:, 1:], received[None, None]], 1)
    seconds.append(time.perf_counter() - started)
print(1000 * np.median(seconds))
