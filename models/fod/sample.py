"""A camera's picture, decoded in full only if something in it has changed."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from ..images import Decoded, Picture, decode, is_jpeg, upright_size
from .changes import reduce_for_changes, reduced_size
from .tiles import Tile


class Sample:
    def __init__(
        self, picture: Picture, prepare: Callable[[Picture], Decoded], plan: Callable[[tuple[int, int]], Sequence[Tile]]
    ) -> None:
        self._picture, self._prepare = picture, prepare
        # Only JPEG is cheaper to decode small.
        tiles = plan(upright_size(picture)) if is_jpeg(picture) else ()
        if len(tiles) > 1:
            shorter = min(reduced_size(tiles[-1]))
            rough = decode(picture, at_least_wh=(shorter, shorter))
        else:
            rough = self.whole
        self.source_wh, self._rough = rough.source_wh, rough.pixels

    @cached_property
    def whole(self) -> Decoded:
        return self._prepare(self._picture)

    def reduced(self, finest: Tile) -> np.ndarray:
        return reduce_for_changes(self._rough, finest)
