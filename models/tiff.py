"""TIFF tags, and decoding at the file's own bit depth."""

import io
import struct
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags
from PIL import TiffImagePlugin as Tiff

from .bit_depth import COUNTS_PER_GREY_LEVEL, NARROW_RANGE_COUNTS, convert_to_uint8
from .errors import InputError

_BIG_TIFF_SIGNATURE = b"II+\0"
SIGNATURES = (b"II*\0", b"MM\0*", _BIG_TIFF_SIGNATURE)
MAX_DECODED_BYTES = 512 * 2**20
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)
_SIZE_TAGS = (Tiff.IMAGEWIDTH, Tiff.IMAGELENGTH, Tiff.BITSPERSAMPLE, Tiff.SAMPLESPERPIXEL)
_MIN_IS_WHITE = 0
_SEPARATE_PLANES = 2
_UNSIGNED_FORMAT = 1
_FLOAT_FORMAT = 3


class TiffLayout(NamedTuple):
    size_wh: tuple[int, int]
    is_transposed: bool
    bit_depth: int
    channel_count: int
    sample_format: int
    has_separate_planes: bool
    is_min_white: bool

    @property
    def is_uint16(self) -> bool:
        return self.bit_depth == 16 and self.sample_format == _UNSIGNED_FORMAT

    def __str__(self) -> str:
        sample_type = "float" if self.sample_format == _FLOAT_FORMAT else "integer"
        planes = " in separate planes" if self.has_separate_planes else ""
        return f"{self.channel_count} channels of {self.bit_depth}-bit {sample_type} samples{planes}"


def read_tiff_layout(data: bytes) -> TiffLayout:
    """Read the first page's tags. `Image.open` would reject sample types that Pillow cannot decode."""
    tags = Tiff.ImageFileDirectory_v2(data[: 16 if data.startswith(_BIG_TIFF_SIGNATURE) else 8])
    tag_ids = _read_tag_ids(data, tags.next or 0)
    if any(tag_ids.count(tag) > 1 for tag in _SIZE_TAGS):
        # Pillow takes the last value and libtiff the first, so the size limits would not hold.
        raise ValueError("a size tag is repeated")
    stream = io.BytesIO(data)
    stream.seek(tags.next or 0)
    tags.load(stream)

    def get_integer(tag: int, default: int | None = None) -> int:
        return int(np.ravel(tags[tag] if default is None else tags.get(tag, default))[0])

    channel_count = get_integer(Tiff.SAMPLESPERPIXEL, 1)
    return TiffLayout(
        size_wh=(get_integer(Tiff.IMAGEWIDTH), get_integer(Tiff.IMAGELENGTH)),
        is_transposed=tags.get(ExifTags.Base.Orientation) in _TRANSPOSING_ORIENTATIONS,
        bit_depth=get_integer(Tiff.BITSPERSAMPLE, 1),
        channel_count=channel_count,
        sample_format=get_integer(Tiff.SAMPLEFORMAT, _UNSIGNED_FORMAT),
        has_separate_planes=channel_count > 1 and get_integer(Tiff.PLANAR_CONFIGURATION, 1) == _SEPARATE_PLANES,
        is_min_white=tags.get(Tiff.PHOTOMETRIC_INTERPRETATION) == _MIN_IS_WHITE,
    )


def decode_deep_tiff(data: bytes, layout: TiffLayout) -> np.ndarray:
    """Return the upright grey or BGR samples of a TIFF file with more than 8 bits per sample."""
    decoded_bytes = layout.size_wh[0] * layout.size_wh[1] * layout.channel_count * layout.bit_depth // 8
    if decoded_bytes > MAX_DECODED_BYTES:
        raise InputError(f"the TIFF image decodes to {decoded_bytes:,} bytes, over the limit of {MAX_DECODED_BYTES:,}")
    samples = _decode_at_full_depth(data, layout)
    if samples is not None and (not layout.is_uint16 or convert_to_uint8(samples)[1]):
        return samples
    # libtiff's own 8-bit conversion handles every layout of uint16 samples.
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR) if layout.is_uint16 else None
    if pixels is None:
        raise InputError(f"the TIFF image is damaged, or its layout is not supported: {layout}")
    if samples is None and np.ptp(pixels) < NARROW_RANGE_COUNTS / COUNTS_PER_GREY_LEVEL:
        raise InputError(f"the TIFF image has a narrow sample range, which is not supported for {layout}")
    return pixels


def _read_tag_ids(data: bytes, directory_offset: int) -> list[int]:
    byte_order = "<" if data.startswith(b"II") else ">"
    is_big_tiff = data.startswith(_BIG_TIFF_SIGNATURE)
    count_format = struct.Struct(byte_order + ("Q" if is_big_tiff else "H"))
    entry_format = struct.Struct(byte_order + ("H18x" if is_big_tiff else "H10x"))
    (entry_count,) = count_format.unpack_from(data, directory_offset)
    start = directory_offset + count_format.size
    return [tag for (tag,) in entry_format.iter_unpack(data[start : start + entry_count * entry_format.size])]


def _decode_at_full_depth(data: bytes, layout: TiffLayout) -> np.ndarray | None:
    if layout.has_separate_planes:
        return None  # OpenCV would read the planes as interleaved samples.
    samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None or samples.itemsize == 1:
        return None
    if samples.ndim == 3:
        samples = np.ascontiguousarray(samples[..., :3] if samples.shape[2] >= 3 else samples[..., 0])
    if layout.is_min_white:
        return 1 - samples if samples.dtype.kind == "f" else np.invert(samples)
    return samples
