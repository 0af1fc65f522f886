"""No message about a source contains a secret from its URL, however the URL is mistyped."""

import itertools
from pathlib import Path

import pytest
from support import framewatch

from framewatch.models.drift import Baseline
from framewatch.models.errors import InputError
from framewatch.models.sources import Source, list_images

SECRET_PARTS = ("hunter", "swordfish")
PREFIXES = ["", "//", "rtsp:", "rtsp:/", "rtsp//", "rtsp;//", "rtsp://", "rtsp:///", " rtsp://", "://", "rtsp:\\\\"]
TEMPLATES = [
    "viewer:{}@127.0.0.1/live",
    "viewer:{}@rtsp://127.0.0.1/live",
    "viewer:{}127.0.0.1/live",
    "viewer:{}",
    "viewer:{}@",
    "127.0.0.1/live?password={}",
    "127.0.0.1:554/user=viewer_password={}_channel=1",
    "127.0.0.1/{}/live",
    "viewer:{}@127.0.0.1/" + "x" * 5000,
]


def get_message(location):
    """Return the name of a stream, or the error for a path. No connection is opened."""
    try:
        return Source(location).name
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("separator", ["", "@", "/", "#", "?", ":", "&", " ", "://", "%40", "\0"])
def test_no_mistyped_url_reveals_its_secret(separator):
    for prefix, template in itertools.product(PREFIXES, TEMPLATES):
        location = prefix + template.format(separator.join(SECRET_PARTS))
        # Some commands parse their argument as a path, which collapses the slashes.
        for message in (get_message(location), get_message(Path(location))):
            assert not any(part in message for part in SECRET_PARTS), location[:100]


@pytest.mark.parametrize(
    ("location", "expected_name"),
    [
        ("rtsp://viewer:hunter@gate.example.org:554/live", "rtsp://gate.example.org:554"),
        ("rtsp://viewer:hun#ter@[::1]:554/live", "rtsp://[::1]:554"),
        ("http://gate/video?token=hunter", "http://gate"),
        ("rtsp://admin:12345/live", "rtsp://camera"),
    ],
)
def test_stream_name_keeps_an_unambiguous_host(location, expected_name):
    assert Source(location).name == expected_name


def test_ordinary_paths_are_shown_whole(tmp_path):
    (tmp_path / "day=1").mkdir()
    (tmp_path / "icon@2x.png").touch()
    assert get_message("day=1/clips/a.mp4") == "day=1/clips/a.mp4: no such file or folder"
    assert get_message("icon@2x.png") == "icon@2x.png"


@pytest.mark.parametrize("read", [list_images, Baseline.load])
def test_url_in_place_of_a_path_is_hidden(read):
    with pytest.raises(InputError, match="no such") as raised:
        read(Path("rtsp://viewer:hunter@127.0.0.1/live"))
    assert "hunter" not in str(raised.value)


def test_command_explains_the_url_form_without_the_secret():
    stderr = framewatch("camera", "scan", "rtsp:/viewer:hunter@127.0.0.1/live", status=2).stderr
    assert "hunter" not in stderr
    assert "rtsp://user:password@host/path" in stderr
