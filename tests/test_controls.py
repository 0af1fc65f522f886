"""Decoding of control topic records."""

import msgspec

from framewatch.streams.control import Controls, Spot, key_of
from framewatch.streams.wire import Incoming


def test_spot_sizes_are_listed_only_for_spots_that_have_one():
    spot = Spot("runway", "new", (1, 2, 3, 4), image_size=(1920, 1080))
    stored_without_size = b'{"type":"spot","camera":"runway","incident":"old","xyxy":[5,6,7,8]}'
    controls = Controls()
    controls.apply(
        [
            Incoming("t.control", 0, 0, 0, key_of(spot), msgspec.json.encode(spot), {}),
            Incoming("t.control", 0, 1, 0, b"spot\trunway\told", stored_without_size, {}),
        ]
    )
    assert controls.spots("runway") == {"new": (1, 2, 3, 4), "old": (5, 6, 7, 8)}
    assert controls.get_spot_sizes("runway") == {"new": (1920, 1080)}
    assert controls.get_spot_sizes("gate") == {}
