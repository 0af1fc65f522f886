"""A small picture of each camera now and then, so that the console need not read the frames."""

import random
import time
from collections import OrderedDict

import msgspec

from ..models.camera import Verdict
from ..models.errors import InputError
from ..models.images import encode_jpeg, shrink
from ..models.monitor import Frame, Outcome
from .wire import Outgoing

SIDE = 240
EVERY_SECONDS = 2
CPU_SHARE = 0.015
"""Of one core. With more cameras or larger frames, each is shown less often."""
FORGET_SECONDS = 600


class Preview(msgspec.Struct):
    camera: str
    status: str
    picture: bytes


class Previews:
    """A camera's first frame is shown. After that each has its own moment, so that no burst delays an alert."""

    def __init__(self, topic: str) -> None:
        self._topic, self._due = topic, OrderedDict[str, float]()

    def of(self, frame: Frame, outcome: Outcome) -> list[Outgoing]:
        now = time.monotonic()
        if not isinstance(outcome.result, Verdict) or now < self._due.get(frame.source, 0):
            return []
        started = time.thread_time()
        try:
            picture = encode_jpeg(shrink(frame.picture, SIDE), 60)
        except InputError:
            return []
        period = max(EVERY_SECONDS, len(self._due) * (time.thread_time() - started) / CPU_SHARE)
        self._due[frame.source] = now + period * random.uniform(0.5, 1.5)
        self._due.move_to_end(frame.source)
        while next(iter(self._due.values())) < now - FORGET_SECONDS:
            self._due.popitem(last=False)
        preview = Preview(frame.source, outcome.result.status, picture)
        return [Outgoing(self._topic, frame.source.encode(), msgspec.json.encode(preview))]
