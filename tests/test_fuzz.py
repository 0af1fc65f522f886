"""Our own readers, on mangled input: a result or an InputError, and nothing else. FUZZ_ROUNDS sets how long."""

import os
import re
from collections import Counter

import numpy as np
import pytest
from support import jpegs, street
from test_approach import HEADER, LANDINGS, RUNWAY
from test_stored_formats import STORED

from framewatch.models.drift import Baseline, FeatureSet
from framewatch.models.errors import InputError
from framewatch.streams.settings import Settings
from framewatch.streams.wire import Incoming, read_dataset_image, read_frame
from framewatch.training.approach.adsb import read_approaches
from framewatch.training.datasets import Label, read_dataset, write_dataset

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 300))
TOKENS = [
    b"",
    b"0",
    b"-1",
    b"1e999",
    b"nan",
    b"9" * 5000,
    b"9" * 25,
    b"null",
    b"[]",
    b"{}",
    b'""',
    b"\xff",
    b"\0",
    b"0.5",
    b"true",
]
TOKENS += [
    b"[" * 2000,
    "٣²".encode(),
    b"0001-01-01T00:00:00+23:59",
    b"9999-12-31T23:59:59-23:59",
    b"../" * 9,
    b"a" * 300,
    b"\\ud800",
]


def mangle(rng, content, within=None):
    content = bytearray(content)
    for _ in range(rng.integers(1, 3)):
        words = list(re.finditer(rb'[\w.:+-]+|"[^"]*"|\[[^][]*\]', bytes(content[:within])))
        if not words:
            break
        word, token, chance = words[rng.integers(len(words))], TOKENS[rng.integers(len(TOKENS))], rng.random()
        if chance < 0.5:
            content[word.start() : word.end()] = token
        elif chance < 0.65:
            content[word.start() : word.end()] = token[: len(word[0])].ljust(len(word[0]))
        elif chance < 0.95:
            content[rng.integers(len(content))] = rng.integers(256)
        else:
            del content[word.start() :]
    return bytes(content)


def fuzz(attempt):
    outcomes = Counter()
    for seed in range(ROUNDS):
        try:
            attempt(np.random.default_rng(seed))
            outcomes["read"] += 1
        except InputError:
            outcomes["refused"] += 1
    assert outcomes.keys() == {"read", "refused"}


@pytest.mark.parametrize("read", [read_frame, read_dataset_image])
def test_headers(read):
    headers = {
        "seq": b"12",
        "session": b"s",
        "captured_at": b"2027-01-02T03:04:05.6+01:00",
        "dataset": b"d",
        "batch": b"b",
        "index": b"1",
        "count": b"9",
    }

    def attempt(rng):
        name = rng.choice(list(headers))
        changed = headers | {name: None if rng.random() < 0.1 else mangle(rng, headers[name])}
        assert 0 <= read(Incoming("t", 0, 0, rng.choice([-0.001, 1.8e9, 9e15]), b"bus", b"", changed)).seq < 2**64

    fuzz(attempt)


@pytest.mark.parametrize("format", ["voc", "yolo", "coco"])
def test_labels(tmp_path, format):
    items = [(f"{name}.jpg", jpegs(street()[:1])[0], [Label("Bolt", (10, 20, 50, 70))], []) for name in "ab"]
    write_dataset(tmp_path / "set", format, "train", items)
    files = {path: path.read_bytes() for path in sorted((tmp_path / "set").rglob("*.*")) if path.suffix != ".jpg"}

    def attempt(rng):
        chosen = list(files)[rng.integers(len(files))]
        for path, content in files.items():
            path.write_bytes(mangle(rng, content) if path == chosen else content)
        for image in read_dataset(tmp_path / "set"):
            assert ((image.xyxy >= 0) & (image.xyxy <= image.size_wh * 2)).all()

    fuzz(attempt)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["baseline-1", "baseline-2"])
def test_baselines(tmp_path, name):
    content = (STORED / name).read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")

    def attempt(rng):
        head = mangle(rng, content[8:end])
        whole = len(head).to_bytes(8, "little") + head + content[end:]
        (tmp_path / name).write_bytes(whole if rng.random() < 0.7 else content[:end] + mangle(rng, content[end:]))
        assert str(Baseline.load(tmp_path / name).compare(FeatureSet(rng.random((16, 4)))))

    fuzz(attempt)


def test_state_vectors(tmp_path):
    def attempt(rng):
        (tmp_path / "a.csv").write_bytes(mangle(rng, "\n".join([HEADER, *LANDINGS[180:220]]).encode()))
        assert np.isfinite(read_approaches([tmp_path / "a.csv"], RUNWAY)).all()

    fuzz(attempt)


def test_settings(tmp_path):
    content = b'threads = 2\n[cameras.a]\nsource = "b"\nground_points = [[0,0,0,0],[9,0,9,0],[9,9,9,9],[0,9,0,9]]\n'
    content += b"[[maintenance]]\nstart = 2027-01-01T01:00:00\nend = 2027-01-01T02:00:00\n"

    def attempt(rng):
        (tmp_path / "framewatch.toml").write_bytes(mangle(rng, content))
        assert Settings.load().model_dump_json()

    fuzz(attempt)
