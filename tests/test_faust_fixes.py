"""Each fix, with the order of events that Faust gets wrong forced."""

import asyncio
from types import SimpleNamespace

import pytest
from faust.types import TP

from framewatch.streams import faust_fixes
from framewatch.streams.settings import Settings
from framewatch.streams.worker import make_app

NEW, KNOWN = TP("frames", 0), TP("frames", 1)
TRUNCATED = TP("frames", 2)


def with_consumer(test):
    async def run():
        await test(make_app("test", Settings()).consumer)

    asyncio.run(run())


def test_pausing_during_a_fetch_does_not_empty_its_partitions():
    async def test(consumer):
        live = {NEW}

        async def getmany(partitions, timeout):
            live.clear()
            return partitions

        consumer._thread.getmany = getmany
        assert await consumer._getmany(live, timeout=1) == {NEW}

    with_consumer(test)


def test_a_partition_without_a_valid_commit_is_rewound():
    async def test(consumer):
        rewound = []

        async def call(function, *arguments):
            return function(*arguments)

        consumer._thread.call_thread = call
        consumer._thread._consumer = SimpleNamespace(
            seek_to_committed=lambda: {NEW: None, KNOWN: 7, TRUNCATED: 7},
            end_offsets=lambda _: {KNOWN: 7, TRUNCATED: 6},
            seek_to_beginning=lambda *partitions: rewound.extend(partitions),
        )
        await consumer.perform_seek()
        assert rewound == [NEW, TRUNCATED]

    with_consumer(test)


def test_a_paused_topic_is_not_fetched_even_if_it_is_the_only_one():
    async def test(consumer):
        async def getmany(partitions, timeout):
            return partitions or "every partition"

        dataset = TP("dataset-images", 0)
        consumer._thread.getmany = getmany
        faust_fixes.set_topic_paused(consumer.app, dataset.topic, paused=True)
        assert await consumer._getmany({NEW, dataset}, timeout=1) == {NEW}
        assert await consumer._getmany({dataset}, timeout=1) == {}
        faust_fixes.set_topic_paused(consumer.app, dataset.topic, paused=False)
        assert await consumer._getmany({NEW, dataset}, timeout=1) == {NEW, dataset}

    with_consumer(test)


def test_a_full_buffer_pauses_nothing():
    async def test(consumer):
        consumer._set_active_tps({NEW})
        consumer.on_buffer_full(NEW)
        assert consumer._get_active_partitions() == {NEW}

    with_consumer(test)


def test_fetches_wait_briefly_and_hidden_group_errors_surface(broker):
    async def run():
        app = make_app("test", Settings(broker=broker))
        thread = app.consumer._thread
        thread._consumer = thread._create_worker_consumer(app.transport)
        async with thread._consumer as client:
            assert client._fetcher._fetch_max_wait_ms == faust_fixes.FETCH_WAIT_MS
            assert faust_fixes.group_error(app) is None
            client._coordinator._push_error_to_user(PermissionError("no ACL")).close()
            assert isinstance(faust_fixes.group_error(app), PermissionError)
            with pytest.raises(PermissionError):
                client._coordinator.check_errors()

    asyncio.run(run())
