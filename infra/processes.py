"""Child processes that never outlive this one."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

STOP_SECONDS = 15
_PR_SET_PDEATHSIG = 1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def interrupt_on_signals() -> None:
    """The first stop signal raises KeyboardInterrupt. Later ones are ignored, so that clean-up finishes."""

    def interrupt(*_: object) -> None:
        ignore_signals()
        raise KeyboardInterrupt

    for number in _STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Respect nohup.
            signal.signal(number, interrupt)


def ignore_suspend_signal() -> None:
    """Ctrl-Z would stop only this process. Its children would run on without restarts and without the disk budget."""
    signal.signal(signal.SIGTSTP, lambda *_: None)


def ignore_signals() -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)


def spawn(
    command: Sequence[str],
    output: IO[bytes] | None,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: IO[bytes] | None = None,
) -> subprocess.Popen:
    """Start a child in its own session, so that Ctrl-C reaches only us and we choose the order of stopping."""
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
    return subprocess.Popen(
        command,
        stdin=stdin or subprocess.DEVNULL,
        stdout=output or sys.__stderr__,
        stderr=subprocess.STDOUT,
        env={**os.environ, **(env or {})},
        cwd=cwd,
        start_new_session=True,
        # On Linux, not even `kill -9` of this process leaves the child running.
        preexec_fn=(lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)) if prctl else None,
    )


def stop(processes: Sequence[subprocess.Popen]) -> None:
    try:
        for process in processes:
            process.terminate()
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_SECONDS)
    finally:
        for process in processes:
            process.kill()
            process.wait()
