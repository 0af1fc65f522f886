"""JSON Schemas of the messages, made from the types that write them."""

from typing import Any

import msgspec

from ..models.camera import Verdict
from ..models.drift.monitor import DriftResult
from ..models.fod.monitor import Sighting
from ..models.incidents import Alert
from .control import Control
from .previews import Preview
from .wire import MAX_NAME_BYTES, DeadLetter

_DRAFT = "https://json-schema.org/draft/2020-12/schema"
_VALUES: dict[str, Any] = {
    "verdicts": Verdict,
    "detections": Sighting,
    "drift": DriftResult,
    "alerts": Alert,
    "dead-letters": DeadLetter,
    "previews": Preview,
    "control": Control,
}
_NAME = {"type": "string", "minLength": 1, "maxLength": MAX_NAME_BYTES}
_NUMBER = {"type": "string", "pattern": "^[0-9]+$"}
_HEADERS = {
    "frames": {
        "properties": {
            "seq": _NUMBER,
            "session": _NAME,
            "captured_at": {"type": "string", "format": "date-time"},
            "pavement": {"type": "string"},
        }
    },
    "dataset-images": {
        "properties": {"dataset": _NAME, "batch": _NAME, "index": _NUMBER, "count": _NUMBER},
        "required": ["dataset", "batch", "index", "count"],
    },
}


def schemas() -> dict[str, dict[str, Any]]:
    """By topic. Where the value is an image file, the schema is that of the headers."""
    values = {topic: msgspec.json.schema(kind) for topic, kind in _VALUES.items()}
    headers = {f"{topic}-headers": {"type": "object", **schema} for topic, schema in _HEADERS.items()}
    return {name: {"$schema": _DRAFT, **schema} for name, schema in (values | headers).items()}
