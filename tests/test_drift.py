import re

import cv2
import numpy as np
import pytest
import timm
import torch
from support import features, framewatch, jpegs, json_lines, street, write_images, write_video
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.kid import poly_mmd

from framewatch.models.drift import Baseline, Extractor, FeatureSet, read_features
from framewatch.models.drift.calibration import _draw_windows, _held_out_kids
from framewatch.models.drift.distances import Sample, fid, kid
from framewatch.models.drift.extractors import NETWORKS, Recipe
from framewatch.models.drift.reading import with_reencoding
from framewatch.models.drift.report import write_report
from framewatch.models.errors import InputError
from framewatch.models.images import to_image_file
from framewatch.models.sources import Source
from framewatch.training.simulator.faults import add_sensor_noise


@pytest.fixture(scope="module")
def baseline():
    return Baseline(FeatureSet(features(400)))


class Unchanged(torch.nn.Identity):
    def __init__(self, dimensions):
        super().__init__()
        self.num_features = dimensions


@pytest.mark.parametrize(("count", "dimensions"), [(20, 128), (300, 16), (64, 64), (700, 32)])
def test_fid_and_kid_equal_torchmetrics(count, dimensions):
    first, second = features(count, dimensions).astype(float), features(count, dimensions, 0.1, seed=1).astype(float)
    reference = FrechetInceptionDistance(Unchanged(dimensions))
    reference.update(torch.tensor(first), real=True)
    reference.update(torch.tensor(second[3:]), real=False)
    assert fid(Sample(first), Sample(second[3:])) == pytest.approx(reference.compute().item(), rel=1e-4)
    assert kid(Sample(first), Sample(second)) == pytest.approx(
        poly_mmd(torch.tensor(first), torch.tensor(second)).item(), rel=1e-6
    )


@pytest.mark.parametrize("name", NETWORKS)
def test_features_equal_timm(name):
    extractor = Extractor(name=name, int8=False)
    pixels = [cv2.resize(frame, (extractor.network.side,) * 2) for frame in street()[:5]]
    network = timm.create_model(extractor.network.timm_name, pretrained=True).eval()
    mean, std = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
    rgb = torch.tensor(np.array(pixels)[..., ::-1].copy()) / 255
    with torch.no_grad():
        expected = network.forward_features(((rgb - mean) / std).permute(0, 3, 1, 2)).mean((2, 3))
    np.testing.assert_allclose(extractor.embed(map(extractor.prepare, pixels)), expected, atol=1e-3)


@pytest.mark.parametrize("contiguous", [False, True])
def test_held_out_scores_equal_direct_ones(contiguous):
    rows = features(60).astype(float)
    windows = _draw_windows(np.random.default_rng(0), 60, 16, contiguous)[:10]
    direct = [kid(Sample(rows[~window]), Sample(rows[window])) for window in windows]
    np.testing.assert_allclose(_held_out_kids(rows, windows), direct, atol=1e-6)


@pytest.mark.parametrize("size", [16, 100, 400, 1000])
def test_rfid_is_near_one_in_distribution_at_any_size(baseline, size):
    assert np.mean(
        [baseline.compare(FeatureSet(features(size, seed=seed))).rfid for seed in range(1, 11)]
    ) == pytest.approx(1, abs=0.15)
    shifted = baseline.compare(FeatureSet(features(size, shift=0.2, seed=1)))
    assert shifted.drifted
    assert shifted.rkid > shifted.threshold > 0


def test_about_one_window_in_a_hundred_is_a_false_alarm(baseline):
    assert 2 <= sum(baseline.compare(FeatureSet(features(32, seed=seed))).drifted for seed in range(1, 1001)) <= 22


def test_a_short_video_baseline_raises_few_false_alarms():
    def video(frames, seed):
        """Each frame shares most of its content with its neighbours."""
        return np.lib.stride_tricks.sliding_window_view(features(frames + 7, seed=seed), 8, axis=0).mean(2)

    baselines = [Baseline(FeatureSet(video(128, seed), contiguous=True)) for seed in range(30)]
    assert (
        np.mean([each.compare(FeatureSet(video(32, seed))).drifted for each in baselines for seed in range(100, 120)])
        < 0.03
    )
    assert all(each.compare(FeatureSet(video(32, 200) + 0.3)).drifted for each in baselines)


@pytest.mark.parametrize("count", [0, 1, 15])
def test_too_few_images_get_no_verdict(baseline, count):
    comparison = baseline.compare(FeatureSet(features(count, shift=5)))
    assert comparison.drifted is None
    assert "too few" in comparison.note


def test_a_baseline_of_one_repeated_picture_still_gives_numbers():
    rows = np.tile(features(1), (40, 1))
    same, other = (Baseline(FeatureSet(rows)).compare(FeatureSet(rows + shift)) for shift in (0, 1))
    assert (same.drifted, other.drifted) == (False, True)
    assert np.isfinite([same.rfid, other.rfid, other.rkid]).all()


def test_the_commands_are_exact_on_feature_tables(tmp_path):
    first, second = features(300), features(120, shift=0.3, seed=1)
    np.save("first.npy", first)
    np.save("second.npy", second)
    framewatch("drift", "baseline", "first.npy", "-o", "base")
    (line,) = json_lines(framewatch("drift", "compare", "base", "second.npy", "--json"))
    assert (line["fid"], line["kid"]) == pytest.approx(
        (fid(Sample(first), Sample(second)), kid(Sample(first), Sample(second)))
    )
    assert line["drifted"] is True
    folder = write_images(tmp_path / "images", jpegs(street()[:2]))
    assert "an .npy file" in framewatch("drift", "compare", "base", folder, status=2).stderr
    assert "replace the input" in framewatch("drift", "baseline", "first.npy", "-o", "first.npy", status=2).stderr


@pytest.mark.parametrize(
    ("table", "message"),
    [(np.zeros(5), "shape"), (np.array([[0, 1], [np.nan, 1]]), "row 1"), (np.array([[{}]]), "not a readable")],
)
def test_bad_feature_tables_name_their_cause(tmp_path, table, message):
    np.save("table.npy", table)
    with pytest.raises(InputError, match=message):
        read_features(tmp_path / "table.npy", None)


def test_a_damaged_baseline_is_refused(baseline, tmp_path):
    baseline.save(tmp_path / "base")
    (tmp_path / "base").write_bytes((tmp_path / "base").read_bytes()[:-10])
    with pytest.raises(InputError, match="damaged"):
        Baseline.load(tmp_path / "base")


def test_a_video_gives_the_features_that_a_worker_gets_from_the_sender(tmp_path, cheap_observer):
    clip = write_video(tmp_path / "clip.avi", street()[:18])
    Baseline(read_features(clip, lambda: cheap_observer)).save(tmp_path / "base")
    (stored,) = Baseline.load(tmp_path / "base").looks.values()
    sent = cheap_observer.gather((cheap_observer.prepare(to_image_file(shot.picture)) for shot in Source(clip)), True)
    assert stored.contiguous
    np.testing.assert_array_equal(stored.features, sent.features)


def test_the_senders_jpeg_is_no_drift_from_lossless_pictures_of_a_still_view(tmp_path, cheap_observer):
    rng = np.random.default_rng(0)
    frames = [add_sensor_noise(street()[0], rng) for _ in range(80)]
    for index, pixels in enumerate(frames[:40]):
        cv2.imwrite(str(tmp_path / f"{index}.png"), pixels)
    look = read_features(tmp_path, lambda: cheap_observer)
    Baseline(with_reencoding(look, cheap_observer.extractor)).save(tmp_path / "base")
    sent, dimmed = (
        cheap_observer.gather((cheap_observer.prepare(to_image_file(pixels // by)) for pixels in frames[40:]), True)
        for by in (1, 4)
    )
    assert Baseline(look).compare(sent).drifted
    assert [Baseline.load(tmp_path / "base").compare(each).drifted for each in (sent, dimmed)] == [False, True]


@pytest.mark.parametrize("part", Recipe.__struct_fields__)
def test_another_recipe_is_refused_by_name(part):
    ours = NETWORKS["inception"].recipe
    theirs = Recipe(**{name: "other" if name == part else getattr(ours, name) for name in Recipe.__struct_fields__})
    with pytest.raises(InputError, match=f"another {part}"):
        Baseline(FeatureSet(features(20), theirs)).compare(FeatureSet(features(20), ours))


def test_other_weights_under_the_same_name_are_refused(cheap_observer):
    extractor = cheap_observer.extractor
    look = FeatureSet(features(20, 960), extractor.recipe)
    Baseline(look, probe=extractor.probe * 1.001).require_extractor(extractor)
    with pytest.raises(InputError, match="other weights"):
        Baseline(look, probe=extractor.probe[::-1]).require_extractor(extractor)


def test_a_window_is_judged_against_the_nearest_look_or_a_mix():
    site = Baseline({"day": FeatureSet(features(300)), "night": FeatureSet(features(300, shift=1, seed=1))})
    day, night = features(32, seed=2), features(32, shift=1, seed=3)
    windows = (day, night, np.vstack([day[:10], night[10:]]), night + 1, day - 0.4)
    assert [(each.baseline, each.drifted) for each in (site.compare(FeatureSet(rows)) for rows in windows)] == [
        ("day", False),
        ("night", False),
        ("day + night", False),
        ("night", True),
        ("day", True),
    ]


def test_a_camera_is_not_taken_for_independent_images_of_a_folder_of_its_frames():
    frames = np.lib.stride_tricks.sliding_window_view(features(1400), 12, axis=0).mean(2)
    folder, windows = Baseline(FeatureSet(frames[:400])), np.split(frames[420:1380], 30)
    assert sum(folder.compare(FeatureSet(rows, contiguous=True)).drifted for rows in windows) <= 1
    assert sum(folder.compare(FeatureSet(rows)).drifted for rows in windows) > 20


@pytest.mark.parametrize("size", [32, 1000])
def test_the_shift_does_not_depend_on_the_number_of_images(baseline, size):
    expected = baseline.signals("default", FeatureSet(features(4000, shift=0.2, seed=50))).shift
    signals = [baseline.signals("default", FeatureSet(features(size, shift=0.2, seed=seed))) for seed in range(1, 41)]
    shifts, errors = np.array([each[:2] for each in signals]).T
    assert shifts.mean() == pytest.approx(expected, rel=0.03)
    assert errors.mean() == pytest.approx(shifts.std(), rel=0.35)


@pytest.mark.parametrize(
    ("spoil", "moved"),
    [
        (lambda pixels: cv2.add(pixels, (60, 60, 60, 0)), "brightness"),
        (lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 2), "sharpness"),
        (lambda pixels: cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY), "colour"),
    ],
)
def test_the_property_that_moved_is_named_first(cheap_observer, spoil, moved):
    normal, spoilt = (
        cheap_observer.gather(map(cheap_observer.prepare, frames), False)
        for frames in (street()[::4], map(spoil, street()[1::6]))
    )
    assert Baseline(normal).compare(spoilt).changes[0].property == moved


def test_check_gates_a_dataset_and_the_report_keeps_names_as_text(tmp_path):
    day = write_images(tmp_path / "day", jpegs(street()[::2]))
    unseen = write_images(tmp_path / "unseen", jpegs(street()[1::4]))
    night = write_images(tmp_path / "<script>night", jpegs([frame // 5 for frame in street()[1::4]]))
    framewatch("drift", "baseline", day, "-o", "base", "--extractor", "mobilenet", "--name", "day")
    framewatch("drift", "compare", "base", unseen, "--check")
    done = framewatch("drift", "compare", "base", night, "--check", "--report", "report.html", "--json", status=1)
    assert json_lines(done)[0]["expected_ap_drop"] is None
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;night/frame" in page
    assert len(re.findall(r'<img src="data:image/jpeg', page)) == 18 + 60 + 30
    assert "<strong>brightness</strong>" in page
    assert "too few" in framewatch("drift", "compare", "base", night / "frame0.jpg", "--check", status=2).stderr
    refused = framewatch("drift", "compare", "base", night, status=2, env={"FRAMEWATCH_DRIFT__EXTRACTOR": "inception"})
    assert "another extractor" in refused.stderr

    assert "would be lost" in framewatch("drift", "baseline", night, "-o", "base", "--name", "night", status=2).stderr
    framewatch("drift", "baseline", night, "-o", "base", "--add", "--name", "night", "--no-thumbnails")
    assert [any(look.thumbnails) for look in Baseline.load(tmp_path / "base").looks.values()] == [True, False]
    assert "already" in framewatch("drift", "baseline", night, "-o", "base", "--add", "--name", "day", status=2).stderr


@pytest.mark.parametrize("rows", [features(40, 1), np.ones((40, 3)), features(3), features(0)])
def test_a_report_takes_any_table(tmp_path, rows):
    reference = Baseline(FeatureSet(np.resize(rows, (20, rows.shape[1]))))
    write_report(tmp_path / "report.html", reference, FeatureSet(rows), reference.compare(FeatureSet(rows)), "title")
    page = (tmp_path / "report.html").read_text()
    assert (page.count("</i>"), "nan" in page) == (20 + len(rows), False)
