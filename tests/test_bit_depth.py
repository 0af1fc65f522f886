"""16-bit, 32-bit and floating-point images: decoding, the camera monitor and drift."""

import io
import json
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
import tifffile
from safetensors import safe_open
from support import street

from framewatch.models.camera import CameraMonitor
from framewatch.models.drift import Baseline, read_features
from framewatch.models.drift.reading import with_reencoding
from framewatch.models.errors import InputError
from framewatch.models.images import decode, decode_with_stretch, to_image_file, upright_size
from framewatch.models.runtime import Compute
from framewatch.models.sources import Shot
from framewatch.streams.control import Controls
from framewatch.streams.monitors import drift_stages
from framewatch.streams.settings import Settings
from framewatch.streams.state import PartitionStates
from framewatch.streams.wire import Incoming, dataset_headers

BASELINE_SEEDS = range(24)
COMPARED_SEEDS = range(100, 116)


def encode_png(samples):
    return cv2.imencode(".png", samples)[1].tobytes()


def encode_tiff(samples, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, samples, **{"photometric": "rgb" if samples.ndim == 3 else "minisblack", **options})
    return buffer.getvalue()


def get_grey_frame(index=0):
    return cv2.cvtColor(street()[index], cv2.COLOR_BGR2GRAY)


def render_thermal(seed, level_counts=8000, std_counts=50):
    rng = np.random.default_rng(seed)
    field = cv2.GaussianBlur(rng.normal(size=(96, 128)), (0, 0), 4)
    level_counts += rng.normal(0, 20)
    return (level_counts + std_counts * rng.uniform(0.85, 1.15) * field / field.std()).round().astype(np.uint16)


@cache
def observe_thermal(observer, seeds, **options):
    return observer.gather((observer.prepare(encode_png(render_thermal(seed, **options))) for seed in seeds), False)


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f4", 1 / 255), ("f8", 1 / 255), ("f4", 1), ("u2", 257), ("u4", 257), ("i4", 257)]
)
@pytest.mark.parametrize("channel_count", [1, 3, 4])
@pytest.mark.parametrize("divisor", [1, 30])
def test_deep_tiff_copy_of_an_8_bit_image_decodes_as_the_original(dtype, scale, channel_count, divisor):
    bgr = (street()[0] if channel_count > 1 else cv2.cvtColor(get_grey_frame(), cv2.COLOR_GRAY2BGR)) // divisor
    rgba = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGBA)
    image = encode_tiff((rgba[..., :channel_count].squeeze().astype(float) * scale).astype(dtype))
    assert upright_size(image) == (320, 180)
    assert np.array_equal(decode(image).pixels, bgr)
    assert np.array_equal(decode(to_image_file(image)).pixels, bgr)


@pytest.mark.parametrize("options", [{"bigtiff": True}, {"byteorder": ">"}, {"compression": "zlib", "tile": (32, 32)}])
def test_tiff_container_variants_decode_as_png(options):
    samples = render_thermal(0)
    assert np.array_equal(decode(encode_tiff(samples, **options)).pixels, decode(encode_png(samples)).pixels)


def test_full_range_16_bit_image_keeps_its_high_byte():
    samples = street()[0].astype(np.uint16) * 256 + 77
    assert np.array_equal(decode(encode_png(samples)).pixels, street()[0])


@pytest.mark.parametrize(
    ("dtype", "offset", "scale"),
    [("u2", 7800, 2), ("u2", 29_000, 3), ("u2", 0, 16), ("u2", 64_000, 2), ("i2", -300, 2), ("f4", 15, 0.05)],
)
def test_narrow_range_is_stretched_and_the_sender_preserves_it(dtype, offset, scale):
    image = encode_tiff((offset + scale * get_grey_frame().astype(float)).astype(dtype))
    decoded, stretch = decode_with_stretch(image, grey=True)
    assert decoded.pixels.std() > 30
    assert np.corrcoef(decoded.pixels.ravel(), get_grey_frame().ravel())[0, 1] > 0.99
    sent, sent_stretch = decode_with_stretch(to_image_file(image), grey=True)
    assert np.array_equal(sent.pixels, decoded.pixels)
    assert sent_stretch == stretch


def test_stretch_has_no_step_between_narrow_and_full_range():
    ramp = np.linspace(0, 1, 64 * 64).reshape(64, 64)
    spans = range(3000, 10_000, 50)
    frames = [decode(encode_png((20_000 + span * ramp).astype(np.uint16))).pixels.astype(int) for span in spans]
    assert np.abs(np.diff(frames, axis=0)).max() <= 4


def test_missing_float_samples_do_not_change_the_others():
    samples = get_grey_frame().astype(np.float32) / 255
    samples[0, :4] = [np.nan, np.inf, -np.inf, np.finfo(np.float32).min]
    assert np.array_equal(decode(encode_tiff(samples), grey=True).pixels[1:], get_grey_frame()[1:])


def test_min_is_white_tiff_is_inverted():
    samples = render_thermal(0)
    inverted = encode_tiff(np.invert(samples), photometric="miniswhite")
    assert np.array_equal(decode(inverted).pixels, decode(encode_png(samples)).pixels)


def test_full_range_tiff_with_separate_planes_is_read():
    planes = street()[0][..., ::-1].transpose(2, 0, 1).astype(np.uint16) * 257
    assert np.array_equal(decode(encode_tiff(planes, planarconfig="separate")).pixels, street()[0])


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (np.full((8, 8), np.nan, "f4"), {}, "every sample of the image is NaN"),
        (np.zeros((8, 8), "f2"), {}, "16-bit float"),
        (np.zeros((3, 8, 8), "f4"), {"planarconfig": "separate"}, "separate planes"),
        (np.full((3, 8, 8), 8000, "u2"), {"planarconfig": "separate"}, "narrow sample range"),
    ],
)
def test_unsupported_tiff_is_refused_with_its_cause(samples, options, message):
    with pytest.raises(InputError, match=message):
        decode(encode_tiff(samples, **options))


@pytest.mark.parametrize(("level_counts", "expected_kind"), [(0, "black"), (8000, "solid_colour")])
def test_camera_monitor_flags_only_the_blank_thermal_frame(predictor, level_counts, expected_kind):
    rng = np.random.default_rng(0)
    frames = [7800 + 2 * get_grey_frame(index).astype(np.uint16) for index in range(50)]
    frames[40] = level_counts + rng.integers(0, 4, frames[0].shape, np.uint16)
    shots = [Shot(str(index), index / 10, encode_png(samples)) for index, samples in enumerate(frames)]
    kinds = [outcome.result.kind for _, outcome in CameraMonitor(predictor).scan(shots)]
    assert kinds == [None] * 40 + [expected_kind] + [None] * 9


@pytest.mark.parametrize(
    ("options", "expected_property"),
    [
        ({"level_counts": 8150}, "sample_mean"),
        ({"level_counts": 8000 + 4096}, "sample_mean"),
        ({"std_counts": 100}, "sample_std"),
    ],
)
def test_change_of_thermal_level_or_contrast_is_drift(cheap_observer, options, expected_property):
    baseline = Baseline(observe_thermal(cheap_observer, BASELINE_SEEDS))
    comparison = baseline.compare(observe_thermal(cheap_observer, COMPARED_SEEDS, **options))
    assert comparison.drifted is True
    assert comparison.changes[0].property == expected_property


def test_unchanged_thermal_images_are_no_drift(cheap_observer):
    baseline = Baseline(observe_thermal(cheap_observer, BASELINE_SEEDS))
    assert baseline.compare(observe_thermal(cheap_observer, COMPARED_SEEDS)).drifted is False


def test_baseline_of_high_bytes_gives_no_verdict_on_stretched_images(cheap_observer, tmp_path):
    high_bytes = ((render_thermal(seed) >> 8).astype(np.uint8) for seed in BASELINE_SEEDS)
    Baseline(cheap_observer.gather(map(cheap_observer.prepare, high_bytes), False)).save(tmp_path / "old")
    comparison = Baseline.load(tmp_path / "old").compare(observe_thermal(cheap_observer, COMPARED_SEEDS))
    assert comparison.drifted is None
    assert "make the baseline again" in comparison.note


def test_only_a_baseline_with_stretched_images_needs_format_3(cheap_observer, tmp_path):
    stretched = observe_thermal(cheap_observer, BASELINE_SEEDS)
    versions = []
    for images in (stretched, replace(stretched, traits=np.zeros_like(stretched.traits))):
        Baseline(images).save(tmp_path / "base")
        with safe_open(tmp_path / "base", "numpy") as file:
            versions.append(json.loads(file.metadata()["framewatch.baseline"])["format"])
    assert versions == [3, 2]


def run_stage(stage, records):
    incoming = [
        Incoming(stage.input_topic, 0, offset, 1.8e9, key, value, headers)
        for offset, (key, value, headers) in enumerate(records)
    ]
    return stage.process(incoming)


def test_worker_scores_transcoded_tiff_files_as_the_library_does(cheap_observer, tmp_path):
    (tmp_path / "images").mkdir()
    for seed in BASELINE_SEEDS:
        (tmp_path / "images" / f"{seed}.tif").write_bytes(encode_tiff(render_thermal(seed)))
    images = read_features(tmp_path / "images", lambda: cheap_observer)
    Baseline(with_reencoding(images, cheap_observer.extractor)).save(tmp_path / "base")
    settings = Settings(drift={"baseline": tmp_path / "base"})
    _, embedding_stage, scoring_stage = drift_stages(settings, Compute("cpu", 1), Controls())
    scoring_stage.partitions = {0: PartitionStates(scoring_stage.state_type, {})}
    files = [to_image_file(encode_tiff(render_thermal(seed, level_counts=8150))) for seed in COMPARED_SEEDS]
    records = [
        (b"key", file, dict(dataset_headers("thermal", "batch", index, len(files)))) for index, file in enumerate(files)
    ]
    embeddings = run_stage(embedding_stage, records)
    result = json.loads(run_stage(scoring_stage, [(output.key, output.value, {}) for output in embeddings])[0].value)
    expected = Baseline(images).compare(observe_thermal(cheap_observer, COMPARED_SEEDS, level_counts=8150))
    assert result["drifted"] is True
    assert result["changes"][0]["property"] == "sample_mean"
    assert result["kid"] == pytest.approx(expected.kid, rel=1e-3)
