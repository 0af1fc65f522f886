"""Drift on sets with unreadable or repeated images, and what `drift baseline` may overwrite."""

from pathlib import Path

import numpy as np
import pytest
from support import features, framewatch, jpegs, json_lines, street, write_images, write_video

from framewatch.models.drift import Baseline, FeatureSet, read_features


@pytest.mark.parametrize(("unreadable_count", "shift", "expected_drifted"), [(5, 0, False), (6, 0, None), (6, 1, True)])
def test_set_passes_with_at_most_five_percent_unreadable(unreadable_count, shift, expected_drifted):
    images = FeatureSet(features(100 - unreadable_count, shift=shift, seed=1), unreadable_count=unreadable_count)
    assert Baseline(FeatureSet(features(200))).compare(images).drifted is expected_drifted


def test_check_exits_with_two_and_reports_the_unreadable_count(tmp_path, cheap_observer):
    baseline_directory = write_images(tmp_path / "baseline", jpegs(street()[::4]))
    Baseline(read_features(baseline_directory, lambda: cheap_observer)).save(tmp_path / "base")
    images = jpegs(street()[1::7])
    directory = write_images(tmp_path / "new", [*images, images[0][:900], b""])
    done = framewatch("drift", "compare", "base", directory, "--check", "--json", "--report", "report.html", status=2)
    (result,) = json_lines(done)
    assert result["unreadable"] == 2
    assert result["drifted"] is None
    assert "2 of 19 images were unreadable" in done.stderr
    assert "2 unreadable" in (tmp_path / "report.html").read_text()


def test_unsupported_formats_count_as_unreadable_unless_they_accompany_a_readable_file(tmp_path, cheap_observer):
    directory = write_images(tmp_path / "images", jpegs(street()[:2]))
    for name in ("frame0.dng", "other.heic", "notes.txt"):
        (directory / name).touch()
    assert read_features(directory, lambda: cheap_observer).unreadable_count == 1


def test_missing_part_of_a_video_counts_as_unreadable(tmp_path, cheap_observer):
    clip = write_video(tmp_path / "clip.avi", street()[:40])
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    frames = read_features(clip, lambda: cheap_observer)
    assert len(frames) < 30
    assert len(frames) + frames.unreadable_count == 40


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("repeated_side", ["baseline", "compared"])
def test_copies_do_not_change_the_scores(seed, repeated_side):
    rng = np.random.default_rng(seed)
    tables = {"baseline": features(50, seed=seed), "compared": features(200, seed=100 + seed)}
    expected = Baseline(FeatureSet(tables["baseline"])).compare(FeatureSet(tables["compared"]))
    copies = np.repeat(tables[repeated_side], rng.integers(1, 6, len(tables[repeated_side])), axis=0)
    tables[repeated_side] = copies + rng.normal(0, 1e-6, copies.shape)
    comparison = Baseline(FeatureSet(tables["baseline"])).compare(FeatureSet(tables["compared"]))
    assert comparison.drifted is False
    assert comparison.rfid == pytest.approx(expected.rfid, rel=1e-3)
    assert comparison.threshold == pytest.approx(expected.threshold, rel=1e-3)


def test_set_flooded_with_one_image_is_drift():
    flooded = np.vstack([features(100, seed=1), np.tile(features(1, seed=2), (100, 1))])
    assert Baseline(FeatureSet(features(200))).compare(FeatureSet(flooded)).drifted is True


def test_baseline_of_too_few_distinct_images_is_refused():
    np.save("table.npy", np.tile(features(6), (3, 1)))
    assert "16 distinct images" in framewatch("drift", "baseline", "table.npy", "-o", "base", status=2).stderr


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda content: content.replace(b'format\\":2', b'format\\":9'), "newer Framewatch"),
        (lambda content: b"notes", "not a baseline"),
    ],
    ids=["newer_format", "other_file"],
)
def test_baseline_command_keeps_a_file_that_it_cannot_read(modify, message):
    output = Path("base")
    Baseline(FeatureSet(features(20))).save(output)
    content = modify(output.read_bytes())
    output.write_bytes(content)
    np.save("table.npy", features(20))
    assert message in framewatch("drift", "baseline", "table.npy", "-o", output, status=2).stderr
    assert output.read_bytes() == content
