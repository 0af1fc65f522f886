"""The margins that turn a camera's own statistics into limits. A model carries them in its metadata."""

from typing import NamedTuple, Self


class Thresholds(NamedTuple):
    """Each is a factor or an excess over what is usual, so larger means harder to set off."""

    surprise: float = 2.0
    """Prediction error over its usual high."""
    replay: float = 3.0
    """How much nearer an old frame must be than the latest one."""
    stillness: float = 3.0
    """Usual motion over the motion of a frozen frame."""
    blur: float = 1.65
    """Usual sharpness over a blurred frame's."""
    grain: float = 1.3
    """A noisy frame's sharpness over the usual."""
    cover: float = 0.3
    """Share of the view that has gone featureless."""
    glare: float = 0.1
    """Share of the view that has burnt out."""
    scene: float = 2.0
    """Usual likeness of edges over that of another scene."""

    def at_sensitivity(self, sensitivity: float) -> Self:
        """0.5 changes nothing; 0 widens each margin 1.6 times and 1 narrows it as much."""
        scale = 1.6 ** (1 - 2 * sensitivity)
        return self._make(value * scale if value < 1 else 1 + (value - 1) * scale for value in self)
