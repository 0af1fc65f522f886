"""Pictures from files, folders, videos, devices and stream URLs."""

import logging
import math
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import cv2
from natsort import natsorted, ns

from .errors import InputError
from .images import MAX_IMAGE_BYTES, Picture, check_pixels
from .overlap import ahead
from .redaction import path_exists, redact_url, require_existing_path

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp"}
VIDEO_SUFFIXES = {".mp4", ".mov", ".mkv", ".avi", ".webm", ".m4v", ".mpg", ".mpeg", ".ts", ".mjpeg"}
OTHER_PICTURE_SUFFIXES = {".heic", ".heif", ".avif", ".gif", ".jxl", ".jp2", ".dng", ".cr2", ".cr3", ".nef", ".arw"}
LITTER_FOLDERS = {"@eaDir", "__MACOSX", "$RECYCLE.BIN"}
MAX_FILE_BYTES = 512 * 2**20
STREAM_TIMEOUT_MS = 10_000
_BATCH_FILES = 32

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shot:
    name: str
    seconds: float
    """Time since the source's first picture."""
    picture: Picture


class Source:
    """One image, a folder of them, a video file, a capture device or a stream URL."""

    def __init__(self, location: str | Path, fps: float | None = None) -> None:
        """`fps` is the rate at which images were taken (default 1), or the rate to thin a video to."""
        self._location, self._fps = str(location), fps
        self.live = "://" in self._location or self._is_device()
        self.name = redact_url(self._location) if "://" in self._location else self._location
        self.files: list[Path] = []
        self.missing_fraction = 0.0
        """After a video file has been read: the fraction of its declared length that could not be decoded."""
        path = Path(location)
        if self.live:
            return
        require_existing_path(path)
        if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
            self.files = list_images(path)

    def __iter__(self) -> Iterator[Shot]:
        return read_files(self.files, self._fps or 1) if self.files else self._read_video()

    def duration(self) -> float:
        """A video file's declared length in seconds; 0 where there is none."""
        if self.files or self.live:
            return 0.0
        capture = self._open()
        return max(capture.get(cv2.CAP_PROP_FRAME_COUNT), 0) / _declared_rate(capture)

    def _is_device(self) -> bool:
        path = Path(self._location)
        return path.is_char_device() if path_exists(path) else self._location.isdecimal()

    def _open(self) -> cv2.VideoCapture:
        if self.live:
            _silence_decoders()
            # OpenCV would otherwise open one stream at a time, and a camera that hangs would hold up the others.
            os.environ.setdefault("OPENCV_FFMPEG_IS_THREAD_SAFE", "1")
        if self._is_device():
            capture = cv2.VideoCapture(int(self._location) if self._location.isdecimal() else self._location)
        else:
            timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, STREAM_TIMEOUT_MS]
            timeouts += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, STREAM_TIMEOUT_MS]
            # An absolute path keeps FFmpeg from reading "12:30.mp4" as a protocol.
            target = self._location if self.live else str(Path(self._location).absolute())
            capture = cv2.VideoCapture(target, cv2.CAP_FFMPEG, timeouts)
        if not capture.isOpened():
            raise InputError(
                f"{self.name}: cannot be opened as a video{'' if self.live else '; is it one, or was it cut short?'}"
            )
        check_pixels(int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT)))
        return capture

    def _read_video(self) -> Iterator[Shot]:
        capture = self._open()
        step, started = 1 / _declared_rate(capture), time.monotonic()
        count, seconds, last_slot = 0, -step, -1
        try:
            while capture.grab():
                stamp = time.monotonic() - started if self.live else capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                seconds = stamp if stamp > seconds else seconds + step
                slot = math.floor(seconds * self._fps + 1e-3) if self._fps else count
                if slot != last_slot:
                    last_slot = slot
                    decoded, pixels = capture.retrieve()
                    if decoded:
                        yield Shot(f"{self.name}#{count}", seconds, pixels)
                count += 1
            declared_seconds = capture.get(cv2.CAP_PROP_FRAME_COUNT) * step
        finally:
            capture.release()
        if not count:
            raise InputError(f"{self.name}: holds no readable frame")
        if self.live:
            raise InputError(f"{self.name}: the stream stopped after {count} frames")
        if seconds < declared_seconds - max(1, 2 * step):
            self.missing_fraction = 1 - (seconds + step) / declared_seconds
            log.warning("%s is cut short: it ends at %.1f s of %.1f s", self.name, seconds, declared_seconds)


def read_image_file(path: Path) -> bytes:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError("not a regular file")
    if status.st_size > MAX_FILE_BYTES:
        raise InputError(f"the file has {status.st_size:,} bytes, over the limit of {MAX_FILE_BYTES:,}")
    return path.read_bytes()


def read_files(files: Iterable[Path], fps: float = 1) -> Iterator[Shot]:
    for index, path in enumerate(files):
        # JSON cannot hold a name that is not valid UTF-8.
        name = os.fsencode(path).decode(errors="backslashreplace")
        try:
            content = read_image_file(path)
        except (InputError, OSError) as error:
            log.warning("%s: %s", name, getattr(error, "strerror", error))
            content = b""
        yield Shot(name, index / fps, content)


def list_images(path: Path) -> list[Path]:
    """Image files at any depth, `frame2` before `frame10`, without hidden files and folders."""
    require_existing_path(path)
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path}: no such file or folder")
    files = _visible_files(path)
    if others := [file for file in files if file.suffix.lower() in OTHER_PICTURE_SUFFIXES]:
        log.warning(
            "%s: passed over %d pictures in formats that are not read, such as %s", path, len(others), others[0].name
        )
    if not (found := [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]):
        raise InputError(f"{path}: holds no JPEG, PNG, WebP, TIFF or BMP files")
    return in_natural_order(found)


def count_unsupported_images(path: Path) -> int:
    """Count the images in formats that are not read. A raw file beside a JPEG of the same stem is not counted."""
    files = _visible_files(path) if path.is_dir() else []
    readable_stems = {file.with_suffix("") for file in files if file.suffix.lower() in IMAGE_SUFFIXES}
    unsupported_stems = {file.with_suffix("") for file in files if file.suffix.lower() in OTHER_PICTURE_SUFFIXES}
    return len(unsupported_stems - readable_stems)


def in_natural_order(paths: Iterable[Path]) -> list[Path]:
    return natsorted(paths, alg=ns.PATH)


def find_images(path: Path) -> list[Path]:
    return [file for file in _visible_files(path) if file.suffix.lower() in IMAGE_SUFFIXES]


def _visible_files(path: Path) -> list[Path]:
    """Linked folders count, each once."""
    found, visited = [], set()
    for folder, subfolders, names in os.walk(path, onerror=lambda error: log.warning("%s", error), followlinks=True):
        again = (real := os.path.realpath(folder)) in visited
        visited.add(real)
        wanted = (name for name in subfolders if not (again or name.startswith(".") or name in LITTER_FOLDERS))
        subfolders[:] = sorted(wanted, key=lambda name: Path(folder, name).is_symlink())
        found += [Path(folder, name) for name in names if not (again or name.startswith("."))]
    return found


def list_clips(paths: Sequence[Path]) -> list[Path]:
    """A folder that holds videos stands for them; any other path is one clip."""
    clips = []
    for path in paths:
        videos = [file for file in path.rglob("[!.]*") if file.suffix.lower() in VIDEO_SUFFIXES]
        clips += sorted(videos) or [path]
    return clips


def in_batches(shots: Iterable[Shot]) -> Iterator[list[Shot]]:
    """Files come several at a time. Decoded frames are large, and may be live, so they come singly."""
    batch, size = [], 0
    for shot in shots:
        batch.append(shot)
        size += len(shot.picture) if isinstance(shot.picture, bytes) else MAX_IMAGE_BYTES
        if len(batch) == _BATCH_FILES or size >= MAX_IMAGE_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def readable(
    shots: Iterable[Shot], read: Callable[[Picture], T], name: str, threads: int = 1
) -> Iterator[tuple[Shot, T]]:
    """Each shot with what `read` makes of it. Unreadable ones are named and counted; none readable is an error."""
    good = bad = 0
    for shot, value in ahead(lambda shot: read(shot.picture), shots, threads):
        if isinstance(value, InputError):
            bad += 1
            log.warning("skipped %s: %s", shot.name, value)
        else:
            good += 1
            yield shot, value
    if not good:
        raise InputError(f"{name}: no readable image")
    if bad:
        log.warning("%s: skipped %d of %d images", name, bad, good + bad)


def _silence_decoders() -> None:
    """Their messages can quote a stream's URL with its password."""
    os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"
    os.environ.pop("OPENCV_FFMPEG_DEBUG", None)
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


def _declared_rate(capture: cv2.VideoCapture) -> float:
    rate = capture.get(cv2.CAP_PROP_FPS)
    return rate if rate > 0 else 25.0
