"""Concurrent deployments, deployments stored by release 0.4.0, and workers that cannot load one."""

import errno
import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest
from support import features, wait_for

from framewatch.models.drift import Baseline, FeatureSet
from framewatch.models.errors import InputError
from framewatch.models.runtime import Compute
from framewatch.streams import deployments
from framewatch.streams.control import ControlReader, Deployment, Version, publish

GATE_SLOT = "drift/gate.baseline"


@pytest.fixture
def settings(cluster, tmp_path, cheap_observer):
    for seed, name in enumerate(["all", "gate.baseline", "first", "second", "third"]):
        Baseline(FeatureSet(features(16, 960, seed=seed), cheap_observer.extractor.recipe)).save(tmp_path / name)
    overrides = {"drift": {"baseline": "all"}, "cameras": {"gate": {"baseline": "gate.baseline"}}}
    return cluster.settings.load(**cluster.settings.model_dump() | overrides)


def get_history(settings, slot):
    with ControlReader(settings) as controls:
        return [version.name for version in controls.deployments.get(slot, [])]


def get_baseline_names(switch):
    """Return the names of the default baseline and the gate's."""
    return [name.partition("@")[0] for name in switch.stages[-1].model.split(", ")]


def start_switch(settings):
    switch = deployments.ModelSwitch("drift", settings, Compute())
    switch.start()
    return switch


def store_as_release_0_4(cluster, slot, names):
    versions = []
    for name in names:
        content = Path(name).read_bytes()
        digest = hashlib.sha256(content).hexdigest()
        cluster.send("models", f"{digest}/0/0", content).get(30)
        versions.append({"name": name, "sha256": digest, "chunks": 1, "offset": 0})
    record = msgspec.json.encode({"type": "deployment", "slot": slot, "versions": versions})
    cluster.send("control", f"deployment\t{slot}", record).get(30)


def test_a_bad_baseline_does_not_discard_good_ones_at_startup(cluster, settings):
    Path("corrupt").write_bytes(b"not a baseline")
    store_as_release_0_4(cluster, GATE_SLOT, ["second", "corrupt"])
    deployments.deploy(settings, Compute(), "drift", Path("first"))
    switch = start_switch(settings)
    assert get_baseline_names(switch) == ["first", "second"]
    assert switch.refused == 1


def test_baselines_that_load_only_together_survive_a_later_bad_one(cluster, settings, monkeypatch):
    build_stages = deployments.build_stages

    def build_with_both_slots_or_neither(monitor, settings, compute, controls, files):
        if len(files) == 1:
            raise InputError("the baselines have different extractors")
        return build_stages(monitor, settings, compute, controls, files)

    monkeypatch.setattr(deployments, "build_stages", build_with_both_slots_or_neither)
    store_as_release_0_4(cluster, "drift", ["first"])
    store_as_release_0_4(cluster, GATE_SLOT, ["second"])
    publish(settings, [Deployment(GATE_SLOT, [Version("lost", "0" * 64, 1, 0)], "id")])
    assert get_baseline_names(start_switch(settings)) == ["first", "second"]


def test_a_load_that_failed_with_an_io_error_is_retried(cluster, settings, monkeypatch):
    def fail_to_write(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    store_as_release_0_4(cluster, "drift", ["first"])
    monkeypatch.setattr(deployments, "INITIAL_RETRY_SECONDS", 0.1, raising=False)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fail_to_write)
        switch = start_switch(settings)
    assert switch.refused == 1

    def refresh_and_check():
        switch._refresh()
        return switch.refused == 0

    wait_for(refresh_and_check, 10)
    assert get_baseline_names(switch) == ["first", "gate.baseline"]


def test_concurrent_deployments_are_all_kept(settings, monkeypatch):
    names = ["first", "second", "third"]
    barrier = threading.Barrier(len(names), timeout=60)

    def publish_simultaneously(*arguments, **options):
        barrier.wait()
        publish(*arguments, **options)

    monkeypatch.setattr(deployments, "publish", publish_simultaneously)
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: deployments.deploy(settings, Compute(), "drift", Path(name)), names))
    assert sorted(get_history(settings, "drift")) == names


def test_a_history_of_release_0_4_is_extended_and_rolled_back(cluster, settings):
    store_as_release_0_4(cluster, "drift", ["first", "second"])
    deployments.deploy(settings, Compute(), "drift", Path("third"))
    assert get_history(settings, "drift") == ["first", "second", "third"]
    assert deployments.roll_back(settings, "drift").name == "second"
    assert deployments.roll_back(settings, "drift").name == "first"
    assert get_baseline_names(start_switch(settings)) == ["first", "gate.baseline"]
    assert deployments.roll_back(settings, "drift") is None
    assert get_history(settings, "drift") == []


def test_a_rollback_keeps_chunks_that_another_slot_uses(cluster, settings):
    store_as_release_0_4(cluster, "drift", ["first"])
    store_as_release_0_4(cluster, GATE_SLOT, ["first"])
    deployments.roll_back(settings, "drift")
    latest_chunks = {record.key: record.value for record in cluster.records("models")}
    assert Path("first").read_bytes() in latest_chunks.values()
