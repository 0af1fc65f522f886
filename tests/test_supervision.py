"""Restarts by `up`, broker outages, and the permissions of `data_dir`."""

import stat
import sys
import threading
from contextlib import suppress

import msgspec
import pytest
from cluster import Cluster
from kafka import KafkaAdminClient
from kafka.errors import KafkaConnectionError, RequestTimedOutError
from support import alert, wait_for

from framewatch.cli import main
from framewatch.infra import restarts, stack
from framewatch.infra.broker import EmbeddedBroker
from framewatch.infra.restarts import RestartPolicy
from framewatch.infra.stack import Stack
from framewatch.models.errors import InputError
from framewatch.streams.alerts import AlertReader
from framewatch.streams.clients import BrokerUnavailableError, follow
from framewatch.streams.settings import ON_STDIN, Settings
from framewatch.streams.topics import Topics, create_topics


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_the_backoff_doubles_up_to_its_maximum_and_is_reset_by_a_stable_run(monkeypatch):
    policy = RestartPolicy()
    delays = []
    for _ in range(8):
        policy.record_start()
        delays.append(policy.record_exit())
    assert delays == [1, 2, 4, 8, 16, 32, 60, 60]
    assert not policy.is_restart_due()
    monkeypatch.setattr(restarts, "STABLE_UPTIME_SECONDS", 0)
    policy.record_start()
    assert policy.record_exit() == 1


@pytest.fixture
def exit_statuses(monkeypatch):
    """Each child of a Stack exits at once, with the next status from this list."""
    statuses = []
    spawn = stack.processes.spawn

    def spawn_exiting_child(_, *arguments, **options):
        return spawn([sys.executable, "-S", "-c", f"raise SystemExit({statuses.pop(0)})"], *arguments, **options)

    monkeypatch.setattr(stack.processes, "spawn", spawn_exiting_child)
    monkeypatch.setattr(restarts, "INITIAL_BACKOFF_SECONDS", 0.01)
    return statuses


def test_bad_settings_at_startup_end_the_stack(cluster, exit_statuses):
    exit_statuses.append(2)
    with Stack(cluster.settings, ["webhook"]) as running, pytest.raises(InputError, match=r"webhook service.*settings"):
        wait_for(running.supervise, 20)


def test_a_child_with_repeated_bad_input_is_not_restarted_indefinitely(cluster, exit_statuses, caplog):
    exit_statuses += [70, 2, 2, 2, 2, 2, 0]
    with Stack(cluster.settings, ["fod"]) as running:
        wait_for(lambda: running.supervise() or "is not restarted" in caplog.text)
        running.supervise()
    assert exit_statuses == [0]
    assert "restarting it in 0.16 s" in caplog.text


@pytest.mark.parametrize(("configured", "expected"), [(None, ["camera", "fod"]), ([], []), (["drift"], ["drift"])])
def test_children_expect_the_monitors_that_the_stack_starts(configured, expected):
    settings = Settings(coverage={"monitors": configured})
    assert Stack(settings, ["camera", "fod", "console"]).settings.coverage.monitors == expected


@pytest.mark.parametrize(
    ("error", "is_supervised", "expected_status"),
    [
        (KafkaConnectionError("connection reset"), False, 70),
        (BrokerUnavailableError("no broker"), False, 2),
        (BrokerUnavailableError("no broker"), True, 70),
        (InputError("bad setting"), True, 2),
    ],
)
def test_a_kafka_error_ends_a_command_with_a_message(monkeypatch, caplog, error, is_supervised, expected_status):
    def raise_error(**_):
        raise error

    monkeypatch.setattr(main, "app", raise_error)
    monkeypatch.setattr(main.logging, "basicConfig", lambda **_: None)
    if is_supervised:
        monkeypatch.setenv(ON_STDIN, "1")
    with pytest.raises(SystemExit) as caught:
        main.main()
    assert caught.value.code == expected_status
    assert str(error) in caplog.text


def test_topic_creation_is_retried_while_the_broker_is_slow(broker, monkeypatch):
    original = KafkaAdminClient.create_topics

    def time_out_once(*_, **__):
        monkeypatch.setattr(KafkaAdminClient, "create_topics", original)
        raise RequestTimedOutError

    monkeypatch.setattr(KafkaAdminClient, "create_topics", time_out_once)
    assert create_topics(Settings(broker=broker, topic_prefix="slow-start", partitions=1)) == {}
    assert KafkaAdminClient.create_topics is original


def test_consumers_outlive_a_broker_that_the_stack_restarts(tmp_path):
    data_directory = tmp_path / "data"
    (data_directory / "logs").mkdir(parents=True)
    for directory in (data_directory, data_directory / "logs"):
        directory.chmod(0o755)
    batches = []
    stop_requested = threading.Event()

    def handle(records):
        batches.append([record.value for record in records])
        if stop_requested.is_set():
            raise InterruptedError

    def consume(settings):
        with suppress(InterruptedError):
            follow(settings, "outage", [Topics(settings.topic_prefix).alerts], handle)

    with (
        Stack(Settings(data_dir=data_directory, partitions=1), []) as running,
        Cluster(running.settings.broker, "framewatch", tmp_path) as cluster,
        AlertReader(running.settings) as reader,
    ):
        assert get_mode(data_directory) == 0o755
        assert get_mode(data_directory / "logs") == 0o700
        assert get_mode(data_directory / "broker.log") == 0o600

        consumer_thread = threading.Thread(target=consume, args=[running.settings], daemon=True)
        consumer_thread.start()
        cluster.send("alerts", "gate", b"before").get(30)
        wait_for(lambda: [b"before"] in batches)
        wait_for(lambda: batches[-1] == [])

        running._broker.process.kill()
        running._broker.process.wait()
        call_count = len(batches)
        wait_for(lambda: reader.poll(0.1) or len(batches) > call_count + 12, 30)

        wait_for(lambda: running.supervise() or running._broker.process.poll() is None)
        cluster.send("alerts", "gate", msgspec.json.encode(alert("gate"))).get(60)
        assert wait_for(lambda: reader.poll(0.1)) == [alert("gate")]
        wait_for(lambda: any(value != b"before" for batch in batches for value in batch))
        stop_requested.set()
        consumer_thread.join(30)


def test_a_logs_directory_with_other_uses_is_left_alone(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs").chmod(0o755)
    (tmp_path / "logs" / "web-server.log").touch()
    with pytest.raises(InputError, match="not Kafka's; choose another data_dir"), EmbeddedBroker(tmp_path):
        pass
    assert get_mode(tmp_path / "logs") == 0o755


def test_existing_data_files_become_private_and_other_files_keep_their_mode(tmp_path):
    names = ["framewatch.console.sqlite", "framewatch.console.sqlite-wal", "unrelated.txt"]
    for name in names:
        (tmp_path / name).touch()
        (tmp_path / name).chmod(0o644)
    tmp_path.chmod(0o755)
    Settings(data_dir=tmp_path).data_file("console.sqlite")
    assert [get_mode(tmp_path / name) for name in names] == [0o600, 0o600, 0o644]
    assert get_mode(tmp_path) == 0o755
