"""What the monitor remembers of one camera."""

from functools import cached_property

import numpy as np
from msgspec import Struct, field

from ..incidents import Incidents, PendingResolution
from ..monitor import State
from .calibration import Scores
from .clock import Clock
from .history import History
from .look import halve
from .predictor import SIDE

NOISE_PROOF_FRAMES = 24
QUIET_MEMORY_FRAMES = 5000


class Fault(Struct):
    """The run of flagged frames that the camera is in."""

    kind: str
    frames: int = 0
    level: np.ndarray = field(default_factory=lambda: np.zeros((8, 8), np.float32))
    """Brightness of the latest flagged frame."""
    hidden: np.ndarray = field(default_factory=lambda: np.zeros((8, 8), bool))
    """For a cover, the cells it hides."""
    match_distance: float = 0
    """For a replay, how near its first frame was to the original."""


class CameraState(State, kw_only=True):
    clock: Clock = field(default_factory=Clock)
    incidents: Incidents = field(default_factory=Incidents)
    fault: Fault | None = None
    source_wh: tuple[int, int] = (0, 0)
    fit: str = ""
    model: str = ""
    """The predictor whose errors `scores` holds."""
    context: list[np.ndarray] = []
    """The last good frames, as the predictor takes them."""
    skipped: int = 0
    """Frames flagged or missing since the last good one."""
    resumed: bool = False
    """The last good frame came after such a break, so the predictor has seen no motion yet."""
    still_frames: int = 0
    noisy_frames: int = 0
    """Good frames in a row with noise all over. Negative for a long while after one without."""
    sloppy_jpeg: bool = False
    """The camera's good frames draw warnings from the decoder too."""
    last_square: np.ndarray = field(default_factory=lambda: np.zeros((SIDE, SIDE), np.uint8))
    usual_cells: np.ndarray = field(default_factory=lambda: np.zeros((2, 8, 8), np.float32))
    """Brightness and texture of each cell, averaged over about a second."""
    scores: np.ndarray = field(default_factory=lambda: np.zeros((0, len(Scores._fields)), np.float32))
    history_tail: bytearray = field(default_factory=bytearray)

    @property
    def shows_noise(self) -> bool:
        """Whether a fixed view that stopped changing would mean something."""
        return self.noisy_frames >= NOISE_PROOF_FRAMES

    def relearn(self) -> None:
        # Accepting a view cannot end `signal_loss`: only frames do.
        if self.incidents.announced != ["signal_loss/"]:
            self.incidents.set_pending_resolution(PendingResolution("accepted", provisional=True))
        self.reset_reference()

    def reset_reference(self) -> None:
        """Discard the statistics of the current view, so that the next frames are learnt as normal."""
        self.scores = self.scores[:0]
        self.context = []
        self.fault = None

    def incident_slots(self) -> list[Incidents]:
        return [self.incidents]

    def can_predict(self, fit: str) -> bool:
        return bool(self.context) and self.fit == fit and len(self.history) > 0

    def note_stillness(self, still: bool) -> None:
        if not still and not self.fault and self.still_frames >= 3:
            self.note_noise(present=False)  # It repeated itself and went on, so it may again.
        self.still_frames = self.still_frames + 1 if still else 0

    def note_noise(self, present: bool) -> None:
        self.noisy_frames = self.noisy_frames + 1 if present else -QUIET_MEMORY_FRAMES

    @property
    def last_fingerprint(self) -> np.ndarray:
        return halve(halve(self.last_square.astype(np.float32)))

    @cached_property
    def history(self) -> History:
        return History(self.parts, self.history_tail)
