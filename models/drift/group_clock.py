"""A group's stream time, which does not depend on the number of its cameras."""

from msgspec import Struct

MAX_LAG_SAMPLES = 1800
"""How many of one camera's samples can arrive in a row, as from a backlog, without being counted twice."""


class GroupClock(Struct):
    """Counts the samples of the camera that is furthest ahead. No timestamp is used."""

    sample_count: int = 0
    camera_counts: dict[str, int] = {}

    def advance(self, camera: str) -> None:
        """Count one sample of `camera`."""
        # The lower limit lets another camera take over when the leading one stops.
        min_count = max(self.sample_count - MAX_LAG_SAMPLES, 0) if self.camera_counts else self.sample_count
        count = max(self.camera_counts.get(camera, 0), min_count) + 1
        self.camera_counts[camera] = count
        if count > self.sample_count:
            self.sample_count = count
            if count % MAX_LAG_SAMPLES == 0:
                self.camera_counts = {name: value for name, value in self.camera_counts.items() if value > min_count}
