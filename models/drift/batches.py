"""Which images of a dataset's batch have arrived."""

import numpy as np
from msgspec import Struct

LISTED_GAPS = 100


class OpenBatch(Struct):
    size: int
    arrived: bytearray
    """One bit per index. Senders count from 0 or from 1."""
    last_at: float
    """When its latest image was sent."""
    count: int = 0
    unreadable: int = 0
    passed_over: float = 0
    """For how many seconds the workers have embedded only images that were sent after its own."""
    idle_seconds: float = 0
    """For how many seconds the workers have embedded only other batches' images, whenever those were sent."""

    def admit(self, index: int) -> bool:
        """Whether the image is new."""
        byte, bit = divmod(index, 8)
        if self.arrived[byte] >> bit & 1:
            return False
        self.arrived[byte] |= 1 << bit
        self.count += 1
        return True

    def gaps(self) -> list[tuple[int, int]]:
        """The first and last index of each run that is missing."""
        have = np.unpackbits(np.frombuffer(self.arrived, np.uint8), bitorder="little")
        first = int(have[self.size] and not have[0])
        edges = np.flatnonzero(np.diff(np.r_[1, have[first : first + self.size], 1])) + first
        runs = edges[: 2 * LISTED_GAPS].reshape(-1, 2).tolist() if self.count < self.size else []
        return [(start, end - 1) for start, end in runs]
