"""Seeded mutations of the headers of valid image files."""

import io
import re
import struct
import zlib
from functools import cache

import cv2
import numpy as np
import tifffile
from PIL import Image, ImageCms
from support import street

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
BOUNDARY_BYTES = [0, 1, 2, 3, 4, 6, 8, 12, 16, 0x11, 0x22, 0x41, 0x7F, 0x80, 0xFF]
EXTREME_SIZES_WH = [(1, 1), (2, 1), (1, 700), (5000, 1), (3, 2500), (2500, 9)]
JPEG_MARKERS = [0xC0, 0xC1, 0xC2, 0xC3, 0xC4, 0xC9, 0xCA, 0xDA, 0xDB, 0xDD, 0xE0, 0xE1, 0xE2, 0xED, 0xEE, 0xFE]
PNG_CHUNK_TYPES = [b"PLTE", b"tRNS", b"gAMA", b"sBIT", b"iCCP", b"eXIf", b"zTXt", b"iTXt", b"acTL", b"fcTL", b"IHDR"]
ADAM7_PASSES = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]


def encode_image(image, file_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, file_format, **options)
    return buffer.getvalue()


def join_png_chunks(chunks):
    """Each chunk is its type and data. The length and CRC are computed."""
    encoded = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return PNG_SIGNATURE + b"".join(encoded)


def encode_interlaced_png(grey):
    passes = (grey[top::row_step, left::column_step] for top, row_step, left, column_step in ADAM7_PASSES)
    scanlines = b"".join(b"\0" + row.tobytes() for pixels in passes for row in pixels)
    header = struct.pack(">IIBBBBB", grey.shape[1], grey.shape[0], 8, 0, 0, 0, 1)
    return join_png_chunks([b"IHDR" + header, b"IDAT" + zlib.compress(scanlines), b"IEND"])


@cache
def get_valid_files():
    """Return lists of valid files by format."""
    photo = Image.fromarray(street()[0])
    grey = np.array(photo.convert("L"))
    black = Image.new("RGB", photo.size)
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "maker", 0x011A: 72.0, 0x0128: 2})
    metadata = {
        "exif": exif.tobytes(),
        "icc_profile": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
    }
    extreme_images = [photo.resize(size_wh) for size_wh in EXTREME_SIZES_WH]
    subsampling_411 = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411]
    jpeg_files = [
        *(encode_image(image, "JPEG", **metadata) for image in [photo, black, photo.convert("CMYK"), *extreme_images]),
        encode_image(photo, "JPEG"),
        encode_image(photo.resize((1280, 720)), "JPEG", **metadata),
        encode_image(photo.convert("L"), "JPEG", restart_marker_rows=1),
        encode_image(photo, "JPEG", progressive=True, **metadata),
        encode_image(black, "JPEG", progressive=True),
        encode_image(photo, "JPEG", keep_rgb=True),
        encode_image(photo, "MPO", save_all=True, append_images=[black]),
        cv2.imencode(".jpg", street()[0], subsampling_411)[1].tobytes(),
    ]
    png_files = [
        *(encode_image(image, "PNG", **metadata) for image in [photo, black, *extreme_images]),
        *(encode_image(photo.convert(mode), "PNG") for mode in ("1", "LA", "RGBA")),
        encode_image(photo.convert("P"), "PNG", transparency=bytes(range(200))),
        encode_image(photo, "PNG", transparency=(0, 0, 0)),
        encode_image(photo, "PNG", save_all=True, append_images=[black]),
        encode_image(Image.fromarray(7800 + grey.astype(np.uint16)), "PNG", **metadata),
        cv2.imencode(".png", street()[0].astype(np.uint16) * 250)[1].tobytes(),
        encode_interlaced_png(grey),
    ]
    other_files = [encode_image(photo, file_format, **metadata) for file_format in ("WEBP", "BMP", "TIFF")]
    for samples in (7800 + grey.astype("u2"), grey.astype("i4"), grey.astype("f4") / 255, street()[0].astype("f4")):
        buffer = io.BytesIO()
        tifffile.imwrite(buffer, samples, photometric="rgb" if samples.ndim == 3 else "minisblack")
        other_files.append(buffer.getvalue())
    return {"JPEG": jpeg_files, "PNG": png_files, "other": other_files}


def choose(rng, items):
    return items[rng.integers(len(items))]


def mutate_bytes(rng, content, length_limit):
    """Overwrite up to three of the first `length_limit` bytes."""
    content = bytearray(content)
    for _ in range(rng.integers(1, 4) if content else 0):
        value = choose(rng, BOUNDARY_BYTES) if rng.random() < 0.6 else rng.integers(256)
        content[rng.integers(min(length_limit, len(content)))] = value
    return bytes(content)


def mutate_segments(rng, segments, segment_types):
    """Each segment is its type and data. Modify, truncate, zero, retype, repeat, move or delete one."""
    index = rng.integers(len(segments))
    type_length = len(segment_types[0])
    segment_type = segments[index][:type_length]
    data = segments[index][type_length:]
    operation = rng.integers(10)
    if operation < 4:
        segments[index] = segment_type + mutate_bytes(rng, data, choose(rng, [16, 100]))
    elif operation == 4:
        segments[index] = segment_type + data[: rng.integers(24)]
    elif operation == 5:
        segments[index] = segment_type + data[: rng.integers(12)].ljust(len(data), b"\0")
    elif operation == 6:
        segments.insert(index + 1, choose(rng, segment_types) + data[: choose(rng, [1, 8, 26, None])])
    elif operation == 7:
        segments.insert(rng.integers(len(segments) + 1), segment_type + mutate_bytes(rng, data, 16))
    elif operation == 8:
        segments.insert(rng.integers(len(segments)), segments.pop(index))
    else:
        del segments[index]


def mutate_jpeg(rng, content):
    segments = []
    offset = 2
    while not segments or segments[-1][0] != 0xDA:
        end = offset + 2 + int.from_bytes(content[offset + 2 : offset + 4])
        segments.append(content[offset + 1 : offset + 2] + content[offset + 4 : end])
        offset = end
    scans = content[offset:]
    later_segments = list(re.finditer(rb"\xff[\xc4\xda]", scans))
    if later_segments and rng.random() < 0.5:
        start = choose(rng, later_segments).start()
        scans = scans[:start] + mutate_bytes(rng, scans[start:], 16)
    else:
        mutate_segments(rng, segments, [bytes([marker]) for marker in JPEG_MARKERS])
    header = b"".join(b"\xff" + segment[:1] + (len(segment) + 1).to_bytes(2) + segment[1:] for segment in segments)
    return content[:2] + header + scans


def mutate_png(rng, content):
    chunks = []
    offset = len(PNG_SIGNATURE)
    while offset < len(content):
        end = offset + 8 + int.from_bytes(content[offset : offset + 4])
        chunks.append(content[offset + 4 : end])
        offset = end + 4
    mutate_segments(rng, chunks, PNG_CHUNK_TYPES)
    return join_png_chunks(chunks)


def make_mutated_file(seed):
    """Return a mutated file, or for one seed in ten a valid one."""
    rng = np.random.default_rng(seed)
    file_format = choose(rng, ["JPEG", "JPEG", "JPEG", "PNG", "PNG", "other"])
    content = choose(rng, get_valid_files()[file_format])
    if rng.random() < 0.1:
        return content
    if file_format == "other" or rng.random() < 0.1:
        return mutate_bytes(rng, content, 250)
    content = mutate_jpeg(rng, content) if file_format == "JPEG" else mutate_png(rng, content)
    return content[: -choose(rng, [1, 2, 12, 300])] if rng.random() < 0.15 else content
