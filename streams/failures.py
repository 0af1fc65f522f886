"""Telling a failure of the machine, which ends the worker, from a failure on one record."""

import errno
import re

import cv2

_RESOURCE_ERRNOS = {errno.ENOMEM, errno.ENOSPC, errno.EMFILE, errno.ENFILE, errno.EIO}
_DEVICE_MESSAGE = re.compile(r"cuda|cudnn|cublas|tensorrt|gpu|device|allocat|bad_alloc|out of memory", re.IGNORECASE)
_MAX_MESSAGE_LENGTH = 300


def is_machine_failure(error: BaseException) -> bool:
    """Return True if `error`, or its cause, reports exhausted resources or a failed accelerator."""
    if error.__cause__ and is_machine_failure(error.__cause__):
        return True
    if isinstance(error, MemoryError):
        return True
    if isinstance(error, OSError):
        return error.errno in _RESOURCE_ERRNOS
    if isinstance(error, cv2.error):
        return error.code == cv2.Error.StsNoMem
    # ONNX Runtime uses the same exception types for a lost device and for an operator that rejects its input.
    # Its I/O binding raises a plain RuntimeError.
    if type(error).__module__.startswith("onnxruntime") or type(error) is RuntimeError:
        return bool(_DEVICE_MESSAGE.search(str(error)))
    return False


def describe_failure(error: BaseException) -> str:
    """Return the dead letter's reason for an unexpected exception."""
    return f"internal error: {type(error).__name__}: {str(error)[:_MAX_MESSAGE_LENGTH]}"
