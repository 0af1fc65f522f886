import os
import uuid
from pathlib import Path

import pytest
from cluster import Cluster

from framewatch.infra.broker import EmbeddedBroker
from framewatch.models.camera import Predictor
from framewatch.models.drift import Extractor, Observer

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("FRAMEWATCH_TEST_DATA") or ROOT.parent / "shared" / "data").absolute()


@pytest.fixture(autouse=True)
def clean_settings(monkeypatch, tmp_path):
    """No variable or framewatch.toml of the developer's reaches a test."""
    for name in [name for name in os.environ if name.startswith("FRAMEWATCH_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "user-data"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip("needs real footage: set FRAMEWATCH_TEST_DATA")
    return DATA


@pytest.fixture(scope="session")
def optional_data():
    """Kafka tests never skip: without real footage they use the simulator."""
    return DATA if DATA.is_dir() else None


@pytest.fixture(scope="session")
def predictor():
    return Predictor()


@pytest.fixture(scope="session")
def extractor():
    return Extractor(int8=False)


@pytest.fixture(scope="session")
def cheap_observer():
    return Observer(Extractor(name="mobilenet"))


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with EmbeddedBroker(tmp_path_factory.mktemp("kafka")) as running:
        yield running.address


@pytest.fixture
def cluster(broker, tmp_path):
    with Cluster(broker, f"test-{uuid.uuid4().hex[:8]}", tmp_path) as running:
        yield running
