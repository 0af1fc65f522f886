"""Running a session in a few batch sizes only, as accelerators tune and allocate anew for each shape they meet."""

import threading
from collections.abc import Sequence

import numpy as np
import onnxruntime as ort

BATCH_SIZES = (1, 4, 16, 32)


class FixedBatches:
    """Every size is warmed at the start, and keeps its buffers. A batch is filled up to the next one."""

    def __init__(self, session: ort.InferenceSession, item_shape: Sequence[int], dtype: type) -> None:
        self._slots = [_Slot(session, np.zeros((size, *item_shape), dtype)) for size in BATCH_SIZES]
        # The stages of a drift worker share one model, each on its own thread.
        self._turn = threading.Lock()

    def run(self, batch: np.ndarray) -> list[np.ndarray]:
        parts = []
        for start in range(0, len(batch), BATCH_SIZES[-1]):
            items = batch[start : start + BATCH_SIZES[-1]]
            with self._turn:
                parts.append(next(slot for slot in self._slots if len(slot.input) >= len(items)).run(items))
        return [np.concatenate(each) for each in zip(*parts, strict=True)]


class _Slot:
    def __init__(self, session: ort.InferenceSession, zeros: np.ndarray) -> None:
        self._session, self.input, self._name = session, zeros, session.get_inputs()[0].name
        self._outputs = [np.array(each) for each in session.run(None, {self._name: zeros})]
        self._binding = session.io_binding()
        for output, buffer in zip(session.get_outputs(), self._outputs, strict=True):
            self._binding.bind_ortvalue_output(output.name, ort.OrtValue.ortvalue_from_numpy(buffer))

    def run(self, items: np.ndarray) -> list[np.ndarray]:
        self.input[: len(items)] = items
        # Binding is what copies an input to the device, so it is repeated.
        self._binding.bind_cpu_input(self._name, self.input)
        self._session.run_with_iobinding(self._binding)
        self._binding.synchronize_outputs()
        return [buffer[: len(items)].copy() for buffer in self._outputs]
