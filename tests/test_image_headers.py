"""Files whose pixels are intact but whose metadata or end marker is not."""

import io
import struct

import cv2
import numpy as np
import pytest
from PIL import Image
from support import street

from framewatch.models.errors import InputError
from framewatch.models.images import decode, encode_jpeg, is_damaged_jpeg, upright_size

END_MARKER = b"\xff\xd9"
XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"


def encode_image(file_format, size_wh=(320, 180), **options):
    buffer = io.BytesIO()
    Image.fromarray(street()[0]).resize(size_wh).save(buffer, file_format, **options)
    return buffer.getvalue()


def insert_app1(jpeg, payload):
    return jpeg[:2] + b"\xff\xe1" + (len(payload) + 2).to_bytes(2) + payload + jpeg[2:]


def make_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("payload", [bytes(64), b"II", b"II*\0\xff\xff\xff\xff", b"MM\0+" + bytes(4)])
def test_invalid_exif_is_ignored(file_format, payload):
    image = encode_image(file_format, exif=b"Exif\0\0" + payload, dpi=(72, 72))
    assert upright_size(image) == (320, 180)
    assert np.array_equal(decode(image).pixels, decode(encode_image(file_format)).pixels)


@pytest.mark.parametrize(
    "payloads",
    [
        [make_exif(6)],
        [make_exif(6), make_exif(1)],
        [make_exif(6), XMP_PREFIX + b'tiff:Orientation="1"'],
        [b"Exif\0\0" + Image.Exif().tobytes()[6:], XMP_PREFIX + b'tiff:Orientation="6"'],
    ],
    ids=["exif", "two_exif_segments", "xmp_before_exif", "xmp_only"],
)
@pytest.mark.parametrize("size_wh", [(320, 180), (319, 317)])
def test_upright_size_equals_the_decoded_size(payloads, size_wh):
    image = encode_image("JPEG", size_wh)
    for payload in payloads:
        image = insert_app1(image, payload)
    expected_wh = decode(image).pixels.shape[1::-1]
    assert upright_size(image) == expected_wh
    assert decode(image, at_least_wh=(8, 8)).source_wh == expected_wh


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"subsampling": 0}])
@pytest.mark.parametrize("removed_bytes", [1, 2])
@pytest.mark.parametrize("at_least_wh", [None, (8, 8)])
def test_jpeg_without_end_marker_gives_the_same_pixels(options, removed_bytes, at_least_wh):
    whole = encode_image("JPEG", **options)
    pixels = decode(whole[:-removed_bytes], at_least_wh=at_least_wh).pixels
    assert np.array_equal(pixels, decode(whole, at_least_wh=at_least_wh).pixels)
    assert not is_damaged_jpeg(whole[:-removed_bytes])


def test_jpeg_without_end_marker_and_with_a_harmless_warning_is_read():
    whole = encode_image("JPEG")
    with_extraneous_bytes = whole.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)
    assert np.array_equal(decode(with_extraneous_bytes.removesuffix(END_MARKER)).pixels, decode(whole).pixels)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("removed_bytes", [20, 500, 4000])
def test_jpeg_that_lacks_pixel_data_is_refused(progressive, removed_bytes):
    with pytest.raises(InputError, match="cut short"):
        decode(encode_image("JPEG", progressive=progressive)[:-removed_bytes], at_least_wh=(8, 8))


def test_tiff_with_two_widths_is_refused():
    rows_per_strip_entry = struct.pack("<HHI", 278, 4, 1)
    width_entry = struct.pack("<HHI", 256, 4, 1)
    with pytest.raises(InputError, match="not a readable"):
        decode(encode_image("TIFF").replace(rows_per_strip_entry, width_entry, 1))


def test_pixels_too_wide_for_jpeg_are_refused():
    with pytest.raises(InputError, match="JPEG's limit"):
        encode_jpeg(np.zeros((1, 70_000), np.uint8))


def test_memory_error_in_the_header_parser_propagates(monkeypatch):
    def raise_memory_error(*_, **__):
        raise MemoryError

    image = encode_image("PNG")
    monkeypatch.setattr(Image, "open", raise_memory_error)
    with pytest.raises(MemoryError):
        decode(image)


def test_failed_allocation_in_opencv_is_a_memory_error(monkeypatch):
    def raise_allocation_error(*_):
        error = cv2.error()
        error.code = cv2.Error.StsNoMem
        error.err = "Failed to allocate"
        raise error

    monkeypatch.setattr(cv2, "imdecode", raise_allocation_error)
    with pytest.raises(MemoryError):
        decode(encode_image("JPEG"))
