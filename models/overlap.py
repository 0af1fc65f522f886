"""Decoding ahead on threads, while the caller's thread runs the network."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from .errors import InputError

MOST_AHEAD = 16
"""A decoded 4K picture takes 25 MB."""

T = TypeVar("T")
R = TypeVar("R")


def attempt(work: Callable[[T], R], item: T) -> R | InputError:
    try:
        return work(item)
    except InputError as error:
        return error


def ahead(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[tuple[T, R | InputError]]:
    """Each item in order, with its result or the reason for its refusal. OpenCV and ONNX Runtime release the GIL."""
    if threads == 1:
        yield from ((item, attempt(work, item)) for item in items)
        return
    pending: deque[tuple[T, Future[R | InputError]]] = deque()
    failure = None
    try:
        for item in items:
            pending.append((item, _pool(threads).submit(attempt, work, item)))
            if len(pending) > min(2 * threads, MOST_AHEAD):
                oldest, future = pending.popleft()
                yield oldest, future.result()
    except InputError as error:
        failure = error  # What came before a source failed still counts.
    yield from ((item, future.result()) for item, future in pending)
    if failure:
        raise failure


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "decode")
