"""Fingerprints of a camera's recent good frames, to recognise one that comes again."""

import numpy as np

KEEP_SECONDS = 60
KEEP_FRAMES = 150
MAX_FRAMES = 4000
CHUNK_FRAMES = 16
INDEXED_FRAMES = 256
"""A shorter history is widened to float32 for each frame: slow cameras come by the thousand, and memory counts."""
_MARGIN = 1.05
_EXACT = 8
_NOTHING = np.zeros(0, np.float32)

ENTRY = np.dtype([("fingerprint", "<f2", 256), ("clock", "<f8"), ("captured_at", "<f8"), ("seq", "<u8")])


def centred(fingerprint: np.ndarray) -> np.ndarray:
    """Around zero, float16 is exact to a sixteenth of a grey level."""
    return fingerprint.ravel() - 128


def _widened(halves: np.ndarray) -> np.ndarray:
    """float16 to float32 in a quarter of NumPy's time, by moving the bits. Zero becomes 0.00003."""
    bits = halves.view(np.int16).astype(np.int32)
    bits <<= 13
    bits &= ~(7 << 28)
    bits += (127 - 15) << 23
    return bits.view(np.float32)


class History:
    """Entries in order of arrival. Full chunks go into `parts` and are never written again."""

    def __init__(self, parts: dict[str, bytes], tail: bytearray) -> None:
        self._parts, self._tail = parts, tail
        self._drop_index()

    def __len__(self) -> int:
        return CHUNK_FRAMES * len(self._parts) + len(self._tail) // ENTRY.itemsize

    def add(self, fingerprint: np.ndarray, clock: float, captured_at: float, seq: int) -> None:
        entry = np.array((centred(fingerprint), clock, captured_at, seq), ENTRY)
        self._tail += entry.tobytes()
        if self._end == len(self._matrix):
            self._drop_index()
        else:
            row = self._matrix[self._end] = _widened(entry["fingerprint"])
            self._norms[self._end] = np.vecdot(row, row)
            self._end += 1
        if len(self._tail) == CHUNK_FRAMES * ENTRY.itemsize:
            self._parts[str(int(next(reversed(self._parts), 0)) + 1)] = bytes(self._tail)
            self._tail.clear()
            self._expire(clock)

    def distances(self, fingerprint: np.ndarray) -> np.ndarray:
        """RMS grey levels to each entry, oldest first."""
        if not len(self):
            return np.zeros(0, np.float32)
        query = centred(fingerprint)
        if len(self) < INDEXED_FRAMES:
            self._drop_index()
            gaps = self._fingerprints()
            gaps -= query
            return np.sqrt(np.vecdot(gaps, gaps) / query.size)
        if not len(self._matrix):
            self._index()
        rows = self._matrix[self._start : self._end]
        # vecdot, unlike a matrix product, gives each row the same rounding wherever it stands.
        squared = self._norms[self._start : self._end] - 2 * np.vecdot(rows, query) + np.vecdot(query, query)
        # Expanding the square loses the small distances, which are the ones that matter.
        nearest = squared.argpartition(min(_EXACT, len(rows) - 1))[:_EXACT]
        squared[nearest] = np.square(rows[nearest] - query).sum(1)
        return np.sqrt(np.abs(squared) / query.size)

    def entry(self, index: int) -> np.void:
        chunk, row = divmod(index, CHUNK_FRAMES)
        return np.frombuffer([*self._parts.values(), bytes(self._tail)][chunk], ENTRY)[row]

    def _expire(self, clock: float) -> None:
        while len(self) - CHUNK_FRAMES > KEEP_FRAMES * _MARGIN:
            name, oldest = next(iter(self._parts.items()))
            if len(self) < MAX_FRAMES and clock - np.frombuffer(oldest, ENTRY)["clock"][-1] < KEEP_SECONDS * _MARGIN:
                return
            del self._parts[name]
            self._start += CHUNK_FRAMES

    def _drop_index(self) -> None:
        self._matrix = self._norms = _NOTHING
        self._start = self._end = 0

    def _fingerprints(self) -> np.ndarray:
        return _widened(np.frombuffer(b"".join([*self._parts.values(), self._tail]), ENTRY)["fingerprint"])

    def _index(self) -> None:
        fingerprints = self._fingerprints()
        self._start, self._end = 0, len(fingerprints)
        self._matrix = np.zeros((self._end + max(2 * CHUNK_FRAMES, self._end // 4), 256), np.float32)
        self._matrix[: self._end] = fingerprints
        self._norms = np.vecdot(self._matrix, self._matrix)
