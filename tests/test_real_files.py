"""Pictures, folders, videos and settings as people really have them, and input past the limits."""

import io
import os
import resource
import subprocess

import numpy as np
import pytest
from PIL import Image
from programs import program
from support import FRAMEWATCH, json_lines, street, write_video
from test_images import png_claiming

from framewatch.models.errors import InputError
from framewatch.models.images import decode, encode_jpeg, to_image_file, upright_size
from framewatch.models.sources import Source, list_images
from framewatch.streams.settings import Settings
from framewatch.training.datasets import load


def difference(first, second):
    assert first.shape == second.shape
    return np.abs(first - second.astype(int)).mean()


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("RGB", "JPEG"),
        ("CMYK", "JPEG"),
        ("RGBA", "PNG"),
        ("LA", "PNG"),
        ("I;16", "PNG"),
        ("RGBA", "WEBP"),
        ("RGBA", "TIFF"),
        ("CMYK", "TIFF"),
        ("P", "TIFF"),
        ("I;16", "TIFF"),
    ],
)
def test_training_serving_and_the_sender_see_one_upright_picture(tmp_path, mode, kind, orientation):
    upright = Image.fromarray(street()[0][..., ::-1])
    upright = upright.convert("L" if mode == "I;16" else mode)
    turned = upright.rotate({1: 0, 3: 180, 6: 90, 8: 270}[orientation], expand=True)
    turned = Image.fromarray(np.array(turned).astype(np.uint16) * 257) if mode == "I;16" else turned
    (exif := Image.Exif())[0x0112] = orientation
    turned.save(
        buffer := io.BytesIO(),
        kind,
        exif=exif,
        **{"JPEG": {"quality": 98, "subsampling": 0}, "WEBP": {"lossless": True}}.get(kind, {}),
    )
    (path := tmp_path / "WRONG.BMP").write_bytes(buffer.getvalue())
    (shot,) = Source(tmp_path)
    assert upright_size(shot.picture) == upright.size
    for pixels in (load(path).pixels, decode(shot.picture).pixels, decode(to_image_file(shot.picture)).pixels):
        assert difference(pixels, np.array(upright.convert("RGB"))[..., ::-1]) < 1.5


def test_linked_folders_count_once_and_other_formats_are_mentioned(tmp_path, caplog):
    for name in ("set/a.jpg", "set/IMG_1.HEIC", "set/@eaDir/a.jpg/thumb.jpg", "set/real/b.jpg", "elsewhere/c.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for link, target in {"set/alias": "set/real", "set/more": "elsewhere", "set/real/loop": "set"}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert sorted(str(path.relative_to(tmp_path / "set")) for path in list_images(tmp_path / "set")) == [
        "a.jpg",
        "more/c.jpg",
        "real/b.jpg",
    ]
    assert "1 pictures in formats that are not read, such as IMG_1.HEIC" in caplog.text


@pytest.fixture
def convert(tmp_path):
    write_video(tmp_path / "in.avi", street()[:40])

    def run(name, *options, source="in.avi"):
        subprocess.run([program("ffmpeg"), "-v", "error", "-i", source, *options, f"file:{name}"], check=True)
        return tmp_path / name

    return run


@pytest.mark.parametrize(
    ("codec", "name"), [("libx264", "ночь 12:30.MP4"), ("libx265", "a.mkv"), ("libx264", "a.ts"), ("mjpeg", "a.mov")]
)
def test_each_codec_gives_every_frame_at_its_time(convert, codec, name):
    shots = list(
        Source(convert(name, "-c:v", codec, "-q:v", "2", "-pix_fmt", "yuvj420p" if codec == "mjpeg" else "yuv420p"))
    )
    assert [shot.seconds for shot in shots] == pytest.approx(np.arange(40) / 10, abs=0.002)
    assert difference(shots[25].picture, street()[25]) < 6 < difference(shots[25].picture, street()[24])


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotation_metadata_is_applied_as_ffmpeg_applies_it(convert, degrees):
    content = bytearray(convert("plain.mp4", "-frames:v", "2", "-pix_fmt", "yuv420p").read_bytes())
    cosine, sine, at = (
        *(round(65_536 * each(np.radians(degrees))) for each in (np.cos, np.sin)),
        content.index(b"tkhd") + 44,
    )
    content[at : at + 20] = np.array([cosine, sine, 0, -sine, cosine], ">i4").tobytes()
    (turned := convert("turned.mp4", "-frames:v", "1")).write_bytes(content)
    expected = decode(convert("expected.png", "-frames:v", "1", source="turned.mp4").read_bytes()).pixels
    assert difference(expected, np.rot90(street()[0], -degrees // 90)) < 6
    assert difference(next(iter(Source(turned))).picture, expected) < 3


def test_a_variable_frame_rate_keeps_its_times(convert):
    clip = convert("vfr.mp4", "-vf", "select=lt(n\\,10)+not(mod(n\\,5))", "-vsync", "vfr", "-pix_fmt", "yuv420p")
    assert [shot.seconds for shot in Source(clip)] == pytest.approx(np.r_[0:10, 10:40:5] / 10, abs=0.002)


def test_a_video_cut_short_gives_what_it_has_and_says_so(convert, caplog):
    for name, options in (("front.mp4", ["-movflags", "faststart", "-g", "5"]), ("back.mp4", [])):
        (path := convert(name, *options)).write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert 10 < len(list(Source("front.mp4"))) < 30
    assert "cut short" in caplog.text
    with pytest.raises(InputError, match=r"cannot be opened as a video.*cut short"):
        list(Source("back.mp4"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'data_dir = "C:\\Users\\ops"', "single quotes"),
        (b'data_dir = "C:\\temp\\new"', "single quotes"),
        ("broker = \u201ca:1\u201d".encode(), "straight quotes"),
        ("threads = 1".encode("utf-16"), "UTF-8"),
        ("# Süd\nthreads = 1".encode("cp1252"), "UTF-8"),
        (b"threads = " + b"[" * 100_000, "cannot read the settings"),
    ],
    ids=range(6),
)
def test_settings_that_an_editor_has_spoilt_name_the_cause(tmp_path, content, message):
    (tmp_path / "framewatch.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        Settings.load()


def test_what_exceeds_a_limit_is_refused_under_a_memory_cap_and_the_rest_goes_on(tmp_path):
    (folder := tmp_path / "images").mkdir()
    (folder / "bomb.png").write_bytes(png_claiming(60_000, 60_000))
    with (folder / "endless.jpg").open("wb") as file:
        file.truncate(20 * 2**30)
    os.mkfifo(folder / "pipe.jpg")
    (folder / "zz.jpg").write_bytes(encode_jpeg(street()[0]))
    done = subprocess.run(
        [*FRAMEWATCH, "fod", "detect", folder, "--json", "--threads", "1"],
        capture_output=True,
        text=True,
        timeout=120,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)),
    )
    assert (done.returncode, [line["image"][-6:] for line in json_lines(done)]) == (0, ["zz.jpg"]), done.stderr
    assert (done.stderr.count("over the limit"), "skipped 3 of 4" in done.stderr) == (2, True)
