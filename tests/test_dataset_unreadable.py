"""What `send --dataset` sends for deep and unreadable files, and the verdict on a batch with unreadable images."""

import cv2
import numpy as np
import pytest
from support import embeddings, features

from framewatch.models.drift import Baseline, FeatureSet
from framewatch.models.drift.monitor import DriftMonitor, DriftState, Watch
from framewatch.models.sources import Source
from framewatch.streams.sender import Sender


@pytest.mark.parametrize(("unreadable_count", "expected_drifted"), [(5, False), (6, None)])
def test_batch_passes_with_at_most_five_percent_unreadable(unreadable_count, expected_drifted):
    batch = embeddings(features(100, seed=1), batch_size=100)
    for embedding in batch[:unreadable_count]:
        embedding.features = b""
    baseline = Baseline(FeatureSet(features(200)))
    result = DriftMonitor(lambda *_: Watch(baseline)).process(batch, [DriftState()] * len(batch))[-1].result
    assert result.unreadable == unreadable_count
    assert result.drifted is expected_drifted


def test_sender_keeps_16_bit_samples_and_counts_unreadable_files(cluster, tmp_path):
    directory = tmp_path / "images"
    directory.mkdir()
    samples = np.random.default_rng(0).integers(7800, 8300, (32, 32), np.uint16)
    cv2.imwrite(str(directory / "a.tif"), samples)
    (directory / "b.jpg").write_bytes(b"not an image")
    with Sender(cluster.settings) as sender:
        sender.send_dataset("thermal", Source(directory))
    records = sorted(cluster.records("dataset-images"), key=lambda record: record.key)
    assert [dict(record.headers)["count"] for record in records] == [b"2", b"2"]
    assert np.array_equal(cv2.imdecode(np.frombuffer(records[0].value, np.uint8), cv2.IMREAD_UNCHANGED), samples)
    assert records[1].value == b""
