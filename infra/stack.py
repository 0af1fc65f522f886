"""A broker, its workers and the services around them, started, watched and stopped together."""

import logging
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import IO, Self

from ..models.errors import EXIT_BAD_INPUT, InputError
from ..streams.clients import admin_client
from ..streams.console.access import console_listener
from ..streams.progress import is_running
from ..streams.serving import url_of
from ..streams.settings import ON_STDIN, Settings
from ..streams.topics import MONITORS, Topics, create_topics
from . import processes
from .broker import EmbeddedBroker
from .restarts import RestartPolicy

SERVICES = {"cameras": ["cameras"], "console": ["console"], "webhook": ["alerts", "--forward", "--new"]}

log = logging.getLogger(__name__)


class Stack:
    """Without a `broker` setting it runs the embedded one on `port`. `names` are monitors and `SERVICES`."""

    def __init__(
        self, settings: Settings, names: Sequence[str], port: int = 0, worker_log: IO[bytes] | None = None
    ) -> None:
        self.settings, self._names, self._worker_log = settings, names, worker_log
        self._broker = None if settings.broker else EmbeddedBroker.from_settings(settings, port)
        self._workers: dict[str, subprocess.Popen] = {}
        self._policies = {name: RestartPolicy() for name in names}
        self._broker_policy = RestartPolicy()
        if settings.coverage.monitors is None:
            monitors = [name for name in names if name in MONITORS]
            coverage = settings.coverage.model_copy(update={"monitors": monitors})
            self.settings = settings.model_copy(update={"coverage": coverage})

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self._broker:
                address = stack.enter_context(self._broker).address
                self.settings = self.settings.model_copy(update={"broker": address})
                self._broker_policy.record_start()
                self._broker.wait_until_ready(self.settings)
            create_topics(self.settings)
            stack.callback(lambda: processes.stop(list(self._workers.values())))
            if "console" in self._names:
                self._reserve_console_port()
            for name in self._names:
                self._start(name)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def wait_for_workers(self) -> None:
        topics = Topics(self.settings.topic_prefix)
        with admin_client(self.settings) as admin:
            while not all(is_running(admin, topics.group(name)) for name in self._names if name not in SERVICES):
                self.supervise(restart=False)
                time.sleep(0.2)

    def supervise(self, *, restart: bool = True) -> None:
        """Restart the processes that have exited, with backoff. With `restart=False`, raise instead."""
        if self._broker and restart:
            self._supervise_broker(self._broker)
        elif self._broker:
            self._broker.check()
        for name, process in list(self._workers.items()):
            if (status := process.poll()) is None:
                continue
            if not restart:
                failure = InputError if status == EXIT_BAD_INPUT else ChildProcessError
                raise failure(f"{_title(name)} exited with status {status}")
            self._supervise_exited_child(name, status)

    def _supervise_exited_child(self, name: str, status: int) -> None:
        policy = self._policies[name]
        if policy.is_restart_due():
            self._start(name)
            return
        if not policy.is_running:
            return
        message = f"{_title(name)} exited with status {status}"
        is_bad_input = status == EXIT_BAD_INPUT
        if is_bad_input and policy.is_starting_up():
            raise InputError(f"{message}: it cannot use its settings; see its error above")
        delay = policy.record_exit(is_bad_input=is_bad_input)
        if delay is None:
            log.error("%s again and is not restarted; fix its error above, then restart `framewatch up`", message)
        else:
            log.warning("%s; restarting it in %g s", message, delay)

    def _supervise_broker(self, broker: EmbeddedBroker) -> None:
        policy = self._broker_policy
        try:
            if policy.is_restart_due():
                policy.record_start()
                broker.restart()
                log.info("Kafka listens on %s again", broker.address)
            if policy.is_running:
                broker.check()
        except (InputError, OSError) as error:
            log.error("%s\nrestarting the broker in %g s", error, policy.record_exit())

    def _reserve_console_port(self) -> None:
        with console_listener(self.settings.console) as listener:
            console = self.settings.console.model_copy(update={"port": listener.getsockname()[1]})
            self.console_url = url_of(console.host, listener.getsockname()[1])
        self.settings = self.settings.model_copy(update={"console": console})

    def _start(self, name: str) -> None:
        command = [sys.executable, "-P", "-m", "framewatch.cli", *SERVICES.get(name, ["worker", name])]
        with TemporaryFile() as settings:
            settings.write(self.settings.model_dump_json().encode())
            settings.seek(0)
            self._workers[name] = processes.spawn(command, self._worker_log, {ON_STDIN: "1"}, stdin=settings)
        self._policies[name].record_start()


def _title(name: str) -> str:
    return f"the {name} {'service' if name in SERVICES else 'worker'}"
