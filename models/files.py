"""Writing files so that a crash leaves either the old one or the new one."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.stem}.{os.getpid()}{path.suffix}")
    try:
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder that becomes `path` if the block succeeds. Nothing that exists is replaced."""
    check_new_folder(path)
    path = path.resolve()
    scratch = path.with_name(f".{path.name}.{os.getpid()}")
    scratch.mkdir(parents=True)
    try:
        yield scratch
        scratch.replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def name_with_digest(path: Path) -> str:
    """What results call a model or baseline: `detector.onnx@3f9a12c07be4`."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return f"{os.fsencode(path.name).decode(errors='replace')}@{digest[:12]}"


def check_new_folder(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path}: exists already; give a new or empty folder")


def check_output(path: Path, *inputs: Path) -> None:
    """Fail before the work, not after it, if `path` cannot be written or would replace an input."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder; give a file name")
    if any(path.resolve() == source.resolve() for source in inputs):
        raise InputError(f"{path}: the output would replace the input")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path.parent}: cannot be written to")
