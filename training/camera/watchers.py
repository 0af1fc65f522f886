"""What can be evaluated: the monitor as production runs it, and the paper's decision rule."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ...models.camera import CameraMonitor, CameraState, Predictor, Verdict, similarity
from ...models.camera.predictor import SIDE
from ...models.images import decode, resize
from ...models.monitor import Frame
from .feeds import Sent


class Seen(NamedTuple):
    truth: str | None
    seconds: float
    flagged: bool
    mse: float | None = None
    response_seconds: float = 0


Watcher = Callable[[Iterable[Sent]], Iterator[Seen]]


def monitor_watcher(predictor: Predictor, sensitivity: float = 0.5) -> Watcher:
    monitor = CameraMonitor(predictor, sensitivity)

    def watch(feed: Iterable[Sent]) -> Iterator[Seen]:
        state = CameraState()
        for seq, sent in enumerate(feed):
            started = time.perf_counter()
            verdict = monitor.process([Frame("camera", sent.image, seq, sent.seconds)], [state])[0].result
            assert isinstance(verdict, Verdict)
            yield Seen(sent.truth, sent.seconds, verdict.anomalous, verdict.mse, time.perf_counter() - started)

    return watch


def paper_watcher(predictor: Predictor) -> Watcher:
    """Flag a frame whose MSE is above the highest of the clean start and whose SSIM is below the lowest."""

    def watch(feed: Iterable[Sent]) -> Iterator[Seen]:
        context, highest_mse, lowest_ssim = deque(maxlen=predictor.context), 0.0, math.inf
        for sent in feed:
            started, flagged, mse = time.perf_counter(), False, None
            pixels, source_wh = decode(sent.image, grey=True)
            view = predictor.view(resize(pixels, (SIDE, SIDE)), source_wh)
            if len(context) == predictor.context:
                expected = predictor.predict([list(context)])[0]
                mse, ssim = similarity.mse(expected, view), similarity.ssim(expected, view)
                if sent.truth is None:
                    highest_mse, lowest_ssim = max(highest_mse, mse), min(lowest_ssim, ssim)
                flagged = mse > highest_mse and ssim < lowest_ssim
            context.append(view)
            yield Seen(sent.truth, sent.seconds, flagged, mse, time.perf_counter() - started)

    return watch
