"""Is this feed real and healthy, or injected, replayed, frozen, blinded?"""

from .monitor import CameraMonitor
from .predictor import Predictor
from .state import CameraState
from .verdict import Verdict

__all__ = ["CameraMonitor", "CameraState", "Predictor", "Verdict"]
