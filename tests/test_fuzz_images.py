"""Mutated image files through the decoder and all three pipelines.

FUZZ_ROUNDS sets the number of files, and FUZZ_FIRST_SEED the seed of the first.
"""

import json
import os
from collections import Counter
from contextlib import suppress

import pytest
from image_mutations import make_mutated_file
from support import jpegs, street

from framewatch.models.drift import Baseline
from framewatch.models.errors import InputError
from framewatch.models.images import decode, is_damaged_jpeg, shrink, to_image_file, upright_size
from framewatch.models.runtime import Compute
from framewatch.streams import previews
from framewatch.streams.control import Controls
from framewatch.streams.monitors import STAGES
from framewatch.streams.settings import Settings
from framewatch.streams.state import PartitionStates
from framewatch.streams.topics import Topics
from framewatch.streams.wire import Incoming, dataset_headers

FILE_COUNT = int(os.environ.get("FUZZ_ROUNDS", 120))
FIRST_SEED = int(os.environ.get("FUZZ_FIRST_SEED", 0))
DECODER_FILES_PER_ROUND = 5
"""Decoding alone is much cheaper than a pipeline."""
WARM_UP_FRAME_COUNT = 30
DATASET_BATCH_SIZE = 40
MAX_PIPELINE_PIXELS = 2_000_000
"""A mutated size of tens of megapixels would take the debris detector seconds."""
TOPICS = Topics("fuzz")

pytestmark = pytest.mark.filterwarnings("ignore:::PIL.Image", "ignore:::PIL.TiffImagePlugin")


def test_decoder_returns_consistent_pixels_or_raises_input_error():
    decoded_count = 0
    for seed in range(FIRST_SEED, FIRST_SEED + DECODER_FILES_PER_ROUND * FILE_COUNT):
        image = make_mutated_file(seed)
        is_damaged_jpeg(image)
        for function in (upright_size, to_image_file):
            with suppress(InputError):
                function(image)
        try:
            reduced = decode(image, grey=True, at_least_wh=(16, 16))
        except InputError:
            continue
        # The monitors decode an accepted frame again, in colour and at other sizes.
        decoded_count += 1
        assert decode(image).pixels.shape == (*reduced.source_wh[::-1], 3), seed
        assert upright_size(image) == reduced.source_wh, seed
        assert max(shrink(image, 240).shape) <= 240, seed
    assert 0.3 < decoded_count / (DECODER_FILES_PER_ROUND * FILE_COUNT) < 0.9


def iter_pipeline_files(file_count=FILE_COUNT):
    for seed in range(FIRST_SEED, FIRST_SEED + file_count):
        image = make_mutated_file(seed)
        with suppress(InputError):
            width, height = upright_size(image)
            if width * height > MAX_PIPELINE_PIXELS:
                continue
        yield image


class Pipeline:
    """A monitor's stages, connected without a broker."""

    def __init__(self, monitor, **settings):
        stages = STAGES[monitor](Settings(topic_prefix="fuzz", **settings), Compute("cpu", 1), Controls())
        self.stages = {stage.input_topic: stage for stage in stages}
        self.record_counts = Counter()
        self.dead_letter_reasons = []
        self.saved_state = {}
        for stage in stages:
            stage.partitions = {0: PartitionStates(stage.state_type, {})}
            stage.writes_dead_letters = True

    def send(self, topic, key, value, headers, seconds=None):
        offset = self.record_counts[topic]
        self.record_counts[topic] += 1
        if topic == TOPICS.dead_letters:
            self.dead_letter_reasons.append(json.loads(value)["reason"])
        if stage := self.stages.get(topic):
            timestamp = 1.8e9 + (offset if seconds is None else seconds)
            for output in stage.process([Incoming(topic, 0, offset, timestamp, key, value, headers)]):
                self.send(output.topic, output.key, output.value, {})
            self.saved_state |= {change.key: change.value for change in stage.take_state_changes()}

    def assert_only_input_errors(self):
        assert self.dead_letter_reasons
        assert [reason for reason in self.dead_letter_reasons if reason.startswith("internal error")] == []


def test_camera_pipeline_has_no_internal_error(monkeypatch):
    monkeypatch.setattr(previews, "EVERY_SECONDS", 0)
    monkeypatch.setattr(previews, "CPU_SHARE", float("inf"))
    pipeline = Pipeline("camera")
    stage = pipeline.stages[TOPICS.frames]
    for image in jpegs(street()[:WARM_UP_FRAME_COUNT]):
        pipeline.send(TOPICS.frames, b"gate", image, {})
    warmed_up_state = dict(pipeline.saved_state)
    for image in iter_pipeline_files():
        pipeline.send(TOPICS.frames, b"only-mutated", image, {})
    for image in iter_pipeline_files():
        # Without an open incident, each flagged frame produces an alert with evidence.
        stage.partitions = {0: PartitionStates(stage.state_type, warmed_up_state)}
        pipeline.send(TOPICS.frames, b"gate", image, {}, seconds=WARM_UP_FRAME_COUNT)
    pipeline.assert_only_input_errors()
    assert pipeline.record_counts[TOPICS.previews] == pipeline.record_counts[TOPICS.verdicts]
    assert pipeline.record_counts[TOPICS.alerts] > FILE_COUNT / 2


def test_debris_pipeline_has_no_internal_error():
    pipeline = Pipeline("fod", cameras={"runway": {"pavement": True}}, fod={"min_score": 0.05})
    for image in iter_pipeline_files(FILE_COUNT // 3):
        # An object is confirmed, and its evidence cropped, after several samples.
        for _ in range(3):
            pipeline.send(TOPICS.frames, b"runway", image, {})
    pipeline.assert_only_input_errors()
    assert pipeline.record_counts[TOPICS.detections] > 0


@pytest.mark.parametrize("topic", [TOPICS.frames, TOPICS.dataset_images])
def test_drift_pipeline_has_no_internal_error(tmp_path, cheap_observer, topic):
    Baseline(cheap_observer.gather(map(cheap_observer.prepare, street(51)[::4]), False)).save(tmp_path / "base")
    pipeline = Pipeline("drift", drift={"baseline": tmp_path / "base"})
    for index, image in enumerate(iter_pipeline_files()):
        batch_number, batch_index = divmod(index, DATASET_BATCH_SIZE)
        headers = dict(dataset_headers("set", str(batch_number), batch_index, DATASET_BATCH_SIZE))
        pipeline.send(topic, b"gate", image, headers if topic == TOPICS.dataset_images else {})
    pipeline.assert_only_input_errors()
    assert pipeline.record_counts[TOPICS.alerts] > 0
