"""A worker process: one monitor's Faust app, and what ends it when it cannot go on."""

import asyncio
import gc
import logging
import os
import tempfile
import threading
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NoReturn

import faust
import mode
from aiokafka.errors import KafkaError
from kafka.structs import TopicPartition

from ..models.errors import EXIT_FAILED, InputError
from ..models.runtime import Compute
from . import faust_fixes
from .agent import BATCH, AgentLoop
from .clients import connection
from .coverage.heartbeats import HeartbeatBuilder
from .coverage.messages import StatusPublisher
from .coverage.reader_errors import ReaderErrorListener
from .deployments import ModelSwitch
from .exposition import serve_metrics
from .health import Health
from .metrics import Meter, worker_registry
from .serving import in_background
from .settings import Settings
from .stage import Stage
from .topics import MAX_RECORD_BYTES, Topics

SHUTDOWN_SECONDS = 12
REBALANCE_SECONDS = 180

log = logging.getLogger(__name__)


def run_worker(monitor: str, settings: Settings, compute: Compute) -> NoReturn:
    """Run until SIGTERM or Ctrl-C. Any failure exits with 70; a restart resumes from the last commit."""
    topics = Topics(settings.topic_prefix)
    switch = ModelSwitch(monitor, settings, compute)
    stages = switch.start()
    group, loop = topics.group(monitor), asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    app = make_app(group, settings)
    input_topics = [stage.input_topic for stage in stages]
    health = Health(settings, group, [*input_topics, *(stage.state_topic for stage in stages if stage.state_topic)])
    registry = worker_registry(monitor, switch, health)
    meter = Meter(monitor, stages, registry)
    agents = [
        AgentLoop(app, stage, meter, has_live_work=lambda: any(agent.has_live_work for agent in agents))
        for stage in stages
    ]
    serve_metrics(settings, monitor, registry, health.problem)
    in_background(switch.keep_current)
    _start_heartbeats(settings, stages, health)
    if monitor == "camera":
        _start_reader_error_listener(settings, stages[0])

    async def hand_over(*_: Any, **__: Any) -> None:
        health.assign(None)
        await asyncio.gather(*(_or_exit(agent.hand_over) for agent in agents))

    async def resume(*_: Any, **__: Any) -> None:
        for agent in agents:
            agent.resume()
        health.assign(app.consumer.assignment())
        log.info("%s is ready, with %d partitions", group, len(app.consumer.assignment()))

    app.on_partitions_revoked.connect(hand_over, weak=False)
    app.on_before_shutdown.connect(hand_over, weak=False)
    app.on_partitions_assigned.connect(resume, weak=False)
    worker = _Worker(app, _Jobs(app, agents, health), loop=loop, quiet=True, override_logging=False)
    worker.spinner = None
    # A full collection would walk all that was imported, and hold up the frames for 50 ms.
    gc.freeze()
    worker.execute_from_commandline()


def _start_heartbeats(settings: Settings, stages: Sequence[Stage], health: Health) -> None:
    builder = HeartbeatBuilder(stages)
    publisher = StatusPublisher(settings, Topics(settings.topic_prefix).heartbeats)

    def publish_heartbeat(partition_counts: Mapping[str, int], lag_seconds: Mapping[TopicPartition, float]) -> bool:
        heartbeat = builder.build(partition_counts, lag_seconds)
        publisher.publish(heartbeat)
        live_partition_count = sum(partition.topic in heartbeat.partition_counts for partition in lag_seconds)
        return len(heartbeat.partitions) == live_partition_count

    in_background(lambda: health.keep_watching(publish_heartbeat))


def _start_reader_error_listener(settings: Settings, stage: Stage) -> None:
    """The readers may run on other hosts, with cameras that this worker's settings do not list."""
    listener = ReaderErrorListener(settings)
    configured_cameras = set(stage.get_expected_sources())
    stage.get_expected_sources = lambda: configured_cameras | listener.get_cameras()
    stage.get_reader_error = listener.get_reason
    in_background(listener.run_poll_loop)


def make_app(group: str, settings: Settings) -> faust.App:
    app = faust.App(
        group,
        broker=[f"kafka://{server}" for server in settings.servers],
        broker_credentials=_credentials(settings),
        # Faust makes this folder but keeps nothing in it.
        datadir=tempfile.gettempdir(),
        tabledir=tempfile.gettempdir(),
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        table_standby_replicas=0,
        consumer_auto_offset_reset="earliest",
        broker_session_timeout=10,
        broker_heartbeat_interval=1,
        broker_max_poll_records=BATCH,
        stream_buffer_maxsize=BATCH,
        producer_max_request_size=MAX_RECORD_BYTES,
        producer_request_timeout=60,
    )
    faust_fixes.install(app)
    return app


def _credentials(settings: Settings) -> faust.SASLCredentials | faust.SSLCredentials | None:
    options = connection(settings)
    if "sasl_mechanism" not in options:
        return options["ssl_context"] and faust.SSLCredentials(options["ssl_context"])
    return faust.SASLCredentials(
        username=options["sasl_plain_username"],
        password=options["sasl_plain_password"],
        ssl_context=options["ssl_context"],
        mechanism=options["sasl_mechanism"],
    )


class _Jobs(mode.Service):
    """The agents' loops and the watchdog. As a service of the worker it runs even if the app never starts."""

    logger = logging.getLogger("faust")

    def __init__(self, app: faust.App, agents: Sequence[AgentLoop], health: Health) -> None:
        super().__init__()
        self._app, self._agents, self._health = app, agents, health

    async def on_start(self) -> None:
        jobs = [job for agent in self._agents for job in agent.jobs]
        for job in (*jobs, self._watch):
            self.add_future(_or_exit(job))

    async def on_stop(self) -> None:
        await asyncio.gather(*(agent.close() for agent in self._agents))

    async def _watch(self) -> None:
        settled_at = time.monotonic()
        while True:
            await asyncio.sleep(1)
            if error := faust_fixes.group_error(self._app):
                raise error
            if self._health.has_given_up():
                _exit(str(self._health.problem()))
            if not self._app.rebalancing:
                settled_at = time.monotonic()
            elif time.monotonic() - settled_at > REBALANCE_SECONDS:
                raise TimeoutError(f"still rebalancing after {REBALANCE_SECONDS} s")


class _Worker(faust.Worker):
    def _flag_as_shutdown_by_signal(self) -> None:
        # With the broker down, Faust's shutdown never ends.
        deadline = threading.Timer(SHUTDOWN_SECONDS, _exit, ["shutdown timed out; uncommitted records will come again"])
        deadline.daemon = True
        deadline.start()
        super()._flag_as_shutdown_by_signal()


async def _or_exit(job: Callable[[], Awaitable[None]]) -> None:
    """Carrying on after a failure would commit past the records that it lost."""
    try:
        await job()
    except InputError as error:
        _exit(str(error))
    except KafkaError as error:
        _exit(f"Kafka failed with {error!r}; uncommitted records will come again")
    except (Exception, asyncio.CancelledError) as error:
        # aiokafka can let one of its own tasks' cancellation escape, which would end this job without a word.
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            raise
        log.exception("the worker cannot go on")
        _exit("uncommitted records will come again")


def _exit(reason: str) -> NoReturn:
    log.error("exiting: %s", reason)
    os._exit(EXIT_FAILED)
