"""Is there debris on the pavement, what and where?"""

from .detector import Detection, Detector
from .monitor import DebrisMonitor, DebrisState, Sighting
from .zone import Zone

__all__ = ["DebrisMonitor", "DebrisState", "Detection", "Detector", "Sighting", "Zone"]
