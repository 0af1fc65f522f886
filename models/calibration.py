"""What sample pictures showed of a convolutional network: enough to run it in int8 or float16."""

from msgspec import Struct


class Calibration(Struct):
    ranges: dict[str, tuple[float, float]]
    """The least and greatest value of each tensor that can be held coarsely, after `gains`."""
    int8: bool
    """False for a network that loses too much in eight bits. Nothing below is then given."""
    colour_matrix: list[list[float]] = []
    colour_offset: list[float] = []
    """From a pixel to what the first convolution is given."""
    gains: dict[str, list[float]] = {}
    """By channel, the factors that let the channels of a tensor share one range."""
    means: dict[str, list[float]] = {}
    """By channel, of what each convolution and pool is given."""
