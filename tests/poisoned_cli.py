"""The `framewatch` command with a planted bug: monitors raise on a marked image, after changing their state."""

from framewatch.cli.main import main
from framewatch.models.camera import CameraMonitor
from framewatch.models.drift.embedding import DatasetEmbedder, FrameEmbedder
from framewatch.models.fod import DebrisMonitor

POISON_MARKER = b"poison"
OUT_OF_MEMORY_MARKER = b"out of memory"
MONITOR_CLASSES = (CameraMonitor, DebrisMonitor, FrameEmbedder, DatasetEmbedder)


def add_bug(process):
    def process_with_bug(monitor, inputs, states):
        outcomes = process(monitor, inputs, states)
        images = [item.picture for item in inputs if isinstance(item.picture, bytes)]
        if any(image.endswith(OUT_OF_MEMORY_MARKER) for image in images):
            raise MemoryError
        if any(image.endswith(POISON_MARKER) for image in images):
            raise ZeroDivisionError("planted bug")
        return outcomes

    return process_with_bug


if __name__ == "__main__":
    for monitor_class in MONITOR_CLASSES:
        monitor_class.process = add_bug(monitor_class.process)
    main()
