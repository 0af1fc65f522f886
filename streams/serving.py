"""Threads and HTTP servers that live as long as their process."""

import errno
import logging
import os
import socket
import threading
from collections.abc import Callable
from typing import Any

from kafka.errors import KafkaError
from waitress.server import create_server

from ..models.errors import EXIT_FAILED, InputError

PORT_STEP = 10
PORT_TRIES = 50

log = logging.getLogger(__name__)


def in_background(job: Callable[[], object]) -> None:
    """If it fails, the process exits, so that its supervisor restarts it whole."""

    def run() -> None:
        try:
            job()
        except Exception as error:
            log.error("exiting: %s", error, exc_info=not isinstance(error, InputError | ConnectionError | KafkaError))
            os._exit(EXIT_FAILED)

    threading.Thread(target=run, daemon=True).start()


def listen(host: str, port: int, *, or_later: bool) -> socket.socket:
    """With `or_later`, a port that is taken gives way to the one ten above, so that processes can share a host."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in range(port, port + PORT_STEP * (PORT_TRIES if or_later else 1), PORT_STEP):
        try:
            return socket.create_server((host, candidate), family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise InputError(f"cannot listen on {host}:{candidate}: {error.strerror}") from error
    raise InputError(f"cannot listen on {host}:{port}: the port is in use")


def serve(application: Any, listener: socket.socket, threads: int) -> None:
    in_background(create_server(application, sockets=[listener], threads=threads, max_request_body_size=2**16).run)


def url_of(host: str, port: int) -> str:
    name = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{name}]' if ':' in name else name}:{port}"
