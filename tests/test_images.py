import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import street, write_video

from framewatch.models.errors import InputError
from framewatch.models.images import decode, encode_jpeg, is_damaged_jpeg
from framewatch.models.sources import Source, list_images, readable


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


@pytest.fixture
def photo():
    return Image.fromarray(street()[0][..., ::-1])


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("RGB", "JPEG"),
        ("L", "JPEG"),
        ("CMYK", "JPEG"),
        ("RGBA", "PNG"),
        ("P", "PNG"),
        ("RGB", "WEBP"),
        ("RGB", "TIFF"),
        ("RGB", "BMP"),
    ],
)
def test_decodes_as_pillow_does(photo, mode, kind):
    data = saved(photo.convert(mode), kind, progressive=True)
    reference = np.array(Image.open(io.BytesIO(data)).convert("RGB"))[..., ::-1]
    assert np.abs(decode(data).pixels - reference.astype(int)).mean() < 1.5


def test_sixteen_bits_scale_to_eight(photo):
    grey = np.array(photo.convert("L"))
    assert np.array_equal(decode(saved(Image.fromarray(grey.astype(np.uint16) * 257), "PNG"), grey=True).pixels, grey)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_when_reducing(photo, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(photo, "JPEG", exif=exif, quality=95)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    pixels, source_wh = decode(data, grey=True, at_least_wh=(40, 40))
    assert source_wh == upright.size
    assert np.abs(pixels - np.array(upright.convert("L").reduce(4), int)).mean() < 1.5


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_reduces_as_far_as_allowed(photo, kind):
    assert decode(saved(photo.resize((1920, 1080)), kind), at_least_wh=(128, 80)).pixels.shape == (135, 240, 3)


def png_claiming(width, height):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)) + chunk(b"IDAT")
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not a readable"),
        (encode_jpeg(street()[0])[:3000], "cut short"),
        (png_claiming(9000, 9000), "over the limit"),
        (png_claiming(90_000, 90_000), "over the limit"),
    ],
    ids=["empty", "text", "truncated", "large", "huge"],
)
def test_bad_files_name_their_cause(content, message):
    with pytest.raises(InputError, match=message):
        decode(content)


@pytest.mark.filterwarnings("ignore")
def test_mangled_files_decode_or_raise_input_error(photo):
    rng, outcomes = np.random.default_rng(0), set()
    for kind in ("JPEG", "PNG", "WEBP", "TIFF", "BMP"):
        for _ in range(150):
            content = bytearray(saved(photo.resize((32, 24)), kind))
            content[rng.integers(min(200, len(content)))] = rng.integers(256)
            try:
                outcomes.add(decode(bytes(content), at_least_wh=(8, 8)).pixels.dtype.name)
            except InputError:
                outcomes.add("refused")
    assert outcomes == {"uint8", "refused"}


def test_missing_jpeg_data_is_noticed():
    whole = encode_jpeg(street()[0])
    assert not is_damaged_jpeg(whole)
    assert is_damaged_jpeg(whole[:3000] + whole[6000:])


def test_folders_are_read_in_natural_order_without_litter(tmp_path):
    wanted = ["frame2.JPG", "frame10.jpg", "ночь 1/frame1.png"]
    for name in [*wanted, ".DS_Store", "._frame2.JPG", "Thumbs.db", ".cache/a.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [str(path.relative_to(tmp_path)) for path in list_images(tmp_path)] == wanted


def test_unreadable_files_are_named_and_the_rest_go_on(tmp_path, caplog):
    (tmp_path / "a.jpg").write_bytes(b"")
    (tmp_path / "b.jpg").write_bytes(encode_jpeg(street()[0]))
    (tmp_path / "c.jpg").symlink_to("gone.jpg")
    assert [shot.name for shot, _ in readable(Source(tmp_path), decode, "folder")] == [str(tmp_path / "b.jpg")]
    assert "a.jpg: the image is empty" in caplog.text
    assert "skipped 2 of 3" in caplog.text


@pytest.mark.parametrize(("fps", "kept"), [(None, range(20)), (2, range(0, 20, 5)), (50, range(20))])
def test_video_is_thinned_by_time(tmp_path, fps, kept):
    shots = list(Source(write_video(tmp_path / "clip.avi", street()[:20]), fps))
    assert [shot.seconds for shot in shots] == pytest.approx([index / 10 for index in kept])


def test_stream_names_hide_passwords():
    assert Source("rtsp://admin:p@ss/word@127.0.0.1:554/live?token=secret").name == "rtsp://127.0.0.1:554"
