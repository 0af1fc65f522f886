"""The floor of a camera worker: a Faust agent, set up as ours are, that only decodes.

For a frame with the header `answer` it writes a record, so that its pace and its delay can be seen.
"""

import gc
from typing import Any

import cv2
import faust

from framewatch.streams.settings import Settings
from framewatch.streams.topics import Topics
from framewatch.streams.worker import make_app

from .camera import decode_alone

cv2.setNumThreads(1)
settings = Settings.load()
topics = Topics(settings.topic_prefix)
app = make_app(topics.group("decode"), settings)


@app.agent(app.topic(topics.frames, key_serializer="raw", value_serializer="raw"))
async def decode(stream: Any) -> None:
    producer = await app.maybe_start_producer()
    async for event in stream.events():
        decode_alone(event.message.value)
        if answer := dict(event.message.headers).get("answer"):
            await producer.send(topics.detections, event.message.key, answer, None, None, [])


worker = faust.Worker(app, quiet=True, override_logging=False)
worker.spinner = None
gc.freeze()
worker.execute_from_commandline()
