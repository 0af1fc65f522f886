"""The one image decoder, shared by training and serving. Any bytes give pixels or an InputError."""

import base64
import io
import random
import re
import warnings
from typing import NamedTuple, TypeGuard

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from . import tiff
from .bit_depth import Stretch, convert_to_uint8
from .errors import InputError

MAX_IMAGE_BYTES = 16 * 2**20
MAX_PIXELS = 64_000_000
MAX_JPEG_SIDE_PIXELS = 65_500
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "BMP")

Picture = bytes | np.ndarray
"""An image file's bytes, or uint8 pixels: height x width, or height x width x BGR."""

_GREY_FLAGS = {
    1: cv2.IMREAD_GRAYSCALE,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
_COLOUR_FLAGS = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}

_PNG_BIT_DEPTH_OFFSET = 24
_JPEG_START = b"\xff\xd8"
_JPEG_END = b"\xff\xd9"
_JPEG_APP1 = b"\xff\xe1"
_JPEG_START_OF_SCAN = b"\xff\xda"
_JPEG_SEGMENT_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd9\xff]")
"""Matches the markers that a length follows."""
_JPEG_PADDING = random.Random(0).randbytes(256).replace(b"\xff", b"")
"""Arbitrary entropy-coded data, without markers."""

# Pillow only reads headers here; whether a file is usable, or too large, is decided and worded below.
warnings.filterwarnings("ignore", module=r"PIL\.(Image|\w+ImagePlugin)$")


class Header(NamedTuple):
    format: str
    size_wh: tuple[int, int]
    tiff_layout: tiff.TiffLayout | None = None


class Decoded(NamedTuple):
    pixels: np.ndarray
    source_wh: tuple[int, int]
    """The upright picture's size before any reduction."""


def read_header(data: bytes) -> Header:
    """Identify an image file and check the limits, without decoding it."""
    if not data:
        raise InputError("the image is empty")
    try:
        # A tenth of Pillow's time, for the usual kinds of JPEG.
        height, width, _, _ = simplejpeg.decode_jpeg_header(data)
        header = Header("JPEG", (int(width), int(height)))
    except (ValueError, KeyError):
        header = _any_header(data)
    if min(header.size_wh) < 1:
        raise InputError(f"the {header.format} header declares a size of {header.size_wh[0]}x{header.size_wh[1]}")
    check_pixels(*header.size_wh)
    return header


def _any_header(data: bytes) -> Header:
    try:
        if data.startswith(tiff.SIGNATURES):
            layout = tiff.read_tiff_layout(data)
            return Header("TIFF", layout.size_wh, layout)
        with Image.open(io.BytesIO(data), formats=_PILLOW_FORMATS) as image:
            # Phones write MPO: a JPEG with further pictures after it.
            return Header("JPEG" if image.format == "MPO" else str(image.format), image.size)
    except Image.DecompressionBombError as error:
        raise InputError(f"the image is over the limit of {MAX_PIXELS:,} pixels") from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's parsers raise many exception types on malformed headers.
        raise InputError("not a readable JPEG, PNG, WebP, TIFF or BMP image") from error


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"the image is {width}x{height}, over the limit of {MAX_PIXELS:,} pixels")


def upright_size(data: bytes) -> tuple[int, int]:
    """The width and height that `decode` would give, from the header where possible."""
    header = read_header(data)
    width, height = header.size_wh
    if header.format == "JPEG":
        return (height, width) if _is_jpeg_transposed(data) else (width, height)
    # Only the decoder knows whether it accepts an orientation tag.
    if header.tiff_layout:
        may_be_transposed = header.tiff_layout.is_transposed
    else:
        may_be_transposed = any(tag in data for tag in (b"eXIf", b"EXIF", b"exif"))
    return decode(data).source_wh if may_be_transposed else (width, height)


def decode(picture: Picture, *, grey: bool = False, at_least_wh: tuple[int, int] | None = None) -> Decoded:
    """Give upright uint8 pixels, reduced 2, 4 or 8 times while they stay `at_least_wh`."""
    return decode_with_stretch(picture, grey=grey, at_least_wh=at_least_wh)[0]


def decode_with_stretch(
    image: Picture, *, grey: bool = False, at_least_wh: tuple[int, int] | None = None
) -> tuple[Decoded, Stretch | None]:
    """Like `decode`, and also return the stretch that an image with a narrow range of deep samples received."""
    if isinstance(image, np.ndarray):
        return _reduce(_convert(image, grey), at_least_wh), None
    header = read_header(image)
    width, height = header.size_wh
    # Only libjpeg reduces while decoding; for other formats OpenCV would skip pixels and alias.
    factor = _reduction((width, height), at_least_wh) if header.format == "JPEG" else 1
    samples = _decode_samples(image, header, (_GREY_FLAGS if grey else _COLOUR_FLAGS)[factor])
    if factor == 1:
        pixels, stretch = convert_to_uint8(samples)
        return _reduce(_convert(pixels, grey), at_least_wh), stretch
    is_transposed = samples.shape[:2] != (-(-height // factor), -(-width // factor))
    if samples.shape[0] == samples.shape[1] and width != height:
        is_transposed = _is_jpeg_transposed(image)  # Both sides were rounded to the same reduced length.
    return Decoded(samples, (height, width) if is_transposed else (width, height)), None


def to_image_file(image: Picture) -> bytes:
    """Return the file to send to workers: JPEG for pixels, and otherwise one that decodes exactly as `image` does."""
    if not isinstance(image, bytes):
        return encode_jpeg(image)
    header = read_header(image)
    if header.format in ("JPEG", "PNG"):
        return image
    samples = _decode_samples(image, header, cv2.IMREAD_COLOR)
    if samples.dtype in (np.uint8, np.uint16):
        is_encoded, png = cv2.imencode(".png", samples)
        if is_encoded:
            return png.tobytes()
    return image  # PNG cannot hold its sample type or its size.


def is_jpeg(picture: Picture) -> TypeGuard[bytes]:
    return isinstance(picture, bytes) and picture.startswith(_JPEG_START)


def is_damaged_jpeg(picture: Picture) -> bool:
    """Whether libjpeg has to skip or invent data, which `decode` lets it do."""
    if not is_jpeg(picture):
        return False
    try:
        read_header(picture)
        # A missing end marker loses no data.
        simplejpeg.decode_jpeg(picture + _JPEG_END, "GRAY", min_height=1, min_width=1, strict=True)
    except (ValueError, KeyError):
        return True
    return False


def resize(pixels: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    shrinking = size_wh[0] <= pixels.shape[1] and size_wh[1] <= pixels.shape[0]
    return cv2.resize(pixels, size_wh, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def shrink(picture: Picture, side: int) -> np.ndarray:
    """In colour, and no longer than `side`."""
    pixels = decode(picture, at_least_wh=(side, 1)).pixels
    scale = min(1, side / max(pixels.shape[:2]))
    return resize(pixels, (max(1, round(pixels.shape[1] * scale)), max(1, round(pixels.shape[0] * scale))))


def encode_jpeg(pixels: np.ndarray, quality: int = 90) -> bytes:
    height, width = pixels.shape[:2]
    if max(width, height) > MAX_JPEG_SIDE_PIXELS:
        raise InputError(f"the image is {width}x{height}, over JPEG's limit of {MAX_JPEG_SIDE_PIXELS:,} pixels a side")
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def data_url(picture: Picture) -> str:
    """Pixels or a JPEG file, for an alert's evidence or a page."""
    jpeg = picture if isinstance(picture, bytes) else encode_jpeg(picture, 75)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()


def _decode_samples(data: bytes, header: Header, flags: int) -> np.ndarray:
    """Return upright grey or BGR samples at the file's own bit depth."""
    try:
        if header.tiff_layout and header.tiff_layout.bit_depth > 8:
            return tiff.decode_deep_tiff(data, header.tiff_layout)
        if header.format == "PNG" and data[_PNG_BIT_DEPTH_OFFSET] == 16:
            flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
        samples = _run_decoder(data, flags)
        if samples is None and header.format == "JPEG" and _lacks_only_end_marker(data):
            samples = _run_decoder(data + _JPEG_END, flags)
    except cv2.error as error:
        if error.code == cv2.Error.StsNoMem:
            raise MemoryError(error.err) from error
        raise InputError(f"the {header.format} image cannot be decoded: {error.err}") from error
    if samples is None:
        raise InputError(f"the {header.format} image is damaged or cut short")
    return samples


def _run_decoder(data: bytes, flags: int) -> np.ndarray | None:
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags)


def _lacks_only_end_marker(jpeg: bytes) -> bool:
    if not is_damaged_jpeg(jpeg):
        return True
    # libjpeg also warns about harmless faults. Only in a truncated file does appended data change any pixel.
    terminated = _run_decoder(jpeg + _JPEG_END, cv2.IMREAD_COLOR)
    padded = _run_decoder(jpeg + _JPEG_PADDING + _JPEG_END, cv2.IMREAD_COLOR)
    return terminated is not None and padded is not None and np.array_equal(terminated, padded)


def _is_jpeg_transposed(jpeg: bytes) -> bool:
    """Return True if OpenCV swaps width and height. Other parsers disagree with it on invalid EXIF and on XMP."""
    app1_segments = []
    marker = _JPEG_SEGMENT_MARKER.search(jpeg)
    while marker and marker[0] != _JPEG_START_OF_SCAN:
        segment_end = marker.end() + int.from_bytes(jpeg[marker.end() : marker.end() + 2])
        if marker[0] == _JPEG_APP1:
            app1_segments.append(jpeg[marker.start() : segment_end])
        marker = _JPEG_SEGMENT_MARKER.search(jpeg, segment_end)
    if not app1_segments:
        return False
    landscape = encode_jpeg(np.zeros((1, 2), np.uint8)).removeprefix(_JPEG_START)
    probe = _run_decoder(b"".join([_JPEG_START, *app1_segments, landscape]), cv2.IMREAD_GRAYSCALE)
    return probe is not None and probe.shape == (2, 1)


def _convert(pixels: np.ndarray, grey: bool) -> np.ndarray:
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)) or not pixels.size:
        raise InputError(f"expected uint8 pixels of shape (h, w) or (h, w, 3), got {pixels.dtype} {pixels.shape}")
    if grey == (pixels.ndim == 2):
        return pixels
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY if grey else cv2.COLOR_GRAY2BGR)


def _reduction(size_wh: tuple[int, int], at_least_wh: tuple[int, int] | None) -> int:
    if at_least_wh is None:
        return 1
    room = min(size_wh[0] / at_least_wh[0], size_wh[1] / at_least_wh[1])
    return next((factor for factor in (8, 4, 2) if factor <= room), 1)


def _reduce(pixels: np.ndarray, at_least_wh: tuple[int, int] | None) -> Decoded:
    source_wh = (pixels.shape[1], pixels.shape[0])
    # OpenCV halves several times faster than it divides by 4 or 8.
    for _ in range(_reduction(source_wh, at_least_wh).bit_length() - 1):
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return Decoded(pixels, source_wh)
