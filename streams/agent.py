"""The one agent loop: batch what is waiting, infer off the event loop, and commit last.

Outputs are confirmed first, then state, then the offset. After a crash at any point, a record is either
skipped, because the saved state already includes it, or scored again from the same state.
Faust's own acks are off: it acks records that failed, and ones that it drops in a rebalance.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import faust
from aiokafka.errors import KafkaError
from faust.types import TP

from .changelog import EPOCH_HEADER, Changelog
from .faust_fixes import commit, committed_offset, set_topic_paused
from .idle_timers import IdleTimers
from .metrics import Meter
from .offset_probe import OUTAGE_SECONDS, OffsetProbe, OffsetRange
from .stage import Stage
from .state import PartitionStates
from .wire import Incoming, Outgoing

BATCH = 32
BATCH_SECONDS = 1
BACKGROUND_BATCH_SECONDS = 0.25
MAX_BACKGROUND_WAIT_SECONDS = 5
"""A background stage yields to live stages for at most this long before each batch, so that it cannot starve."""
BACKGROUND_POLL_SECONDS = 0.01
CHECKPOINT_SECONDS, LONGEST_CHECKPOINT_SECONDS = 1, 20
STATE_BYTES_A_SECOND = 2**20
"""A large fleet's state is saved less often, or reading it back would outlast a rebalance."""
SAVING_SECONDS = 0.4
"""A checkpoint is spread over this long, or results would queue behind it."""
IDLE_POLL_SECONDS = 1
OFFSET_AUDIT_SECONDS = 3
EMPTY_RANGE_TIMEOUT_SECONDS = 15
STALL_SECONDS = 5

log = logging.getLogger(__name__)


class _Checkpoint(NamedTuple):
    changes: list[list[Outgoing]]
    """By partition."""
    offsets: dict[int, int]


class AgentLoop:
    def __init__(self, app: faust.App, stage: Stage, meter: Meter, has_live_work: Callable[[], bool]) -> None:
        """`has_live_work` says whether any live stage of this worker is busy. A background stage yields to those."""
        self._meter = meter
        self._probe = OffsetProbe(stage.settings)
        self._idle_timers = IdleTimers(stage)
        self._has_live_work = has_live_work
        self._app, self._stage, self._changelog = app, stage, Changelog(stage.settings)
        # All stages share one fetch loop, which a full queue blocks. A background stage pauses its topic instead.
        self._waiting: asyncio.Queue[tuple[int, Incoming]] = asyncio.Queue(0 if stage.is_background else BATCH)
        self._turn, self._saving = asyncio.Lock(), asyncio.Lock()
        self._assignment = 0
        """Counts rebalances. A record read before one comes again from the committed offset."""
        self._active = False
        self._is_processing = False
        self._next_offsets: dict[int, int] = {}
        self._committed: dict[int, int] = {}
        self._epochs: dict[int, int] = {}
        self._state_end_offsets: dict[int, int] = {}
        """Where each state partition ends if this worker is its only writer."""
        self._checkpoint_at = time.monotonic()
        self._unconfirmed: asyncio.Future[Any] | None = None
        topic = app.topic(stage.input_topic, key_serializer="raw", value_serializer="raw", acks=False, allow_empty=True)
        app.agent(topic, name=stage.input_topic)(self._read)

    @property
    def jobs(self) -> list[Callable[[], Awaitable[None]]]:
        """The loops that must run for as long as the worker does."""
        return [self.process_batches, self.keep_checkpoints, self.run_idle_timeout_loop, self.run_offset_audit_loop]

    @property
    def has_live_work(self) -> bool:
        return not self._stage.is_background and (self._is_processing or not self._waiting.empty())

    async def _read(self, stream: Any) -> None:
        async for event in stream.events():
            message = event.message
            record = Incoming(
                message.topic,
                message.partition,
                message.offset,
                message.timestamp,
                message.key,
                message.value,
                dict(message.headers or ()),
            )
            await self._waiting.put((self._assignment, record))
            self._update_flow_control()

    async def process_batches(self) -> None:
        size = 1
        batch_seconds = BACKGROUND_BATCH_SECONDS if self._stage.is_background else BATCH_SECONDS
        while True:
            batch = [await self._waiting.get()]
            if self._stage.is_background and batch[0][0] == self._assignment:
                await self._wait_for_live_stages()
            batch += [self._waiting.get_nowait() for _ in range(min(self._waiting.qsize(), size - 1))]
            self._update_flow_control()
            self._is_processing = True
            async with self._turn:
                records = [record for assignment, record in batch if assignment == self._assignment]
                await self._take_up({record.partition for record in records})
                started = time.monotonic()
                outputs = await asyncio.to_thread(self._stage.process, records)
                # A rebalance waits for the batch, so slow frames go in smaller ones.
                fitting = batch_seconds * len(batch) / max(time.monotonic() - started, 1e-6)
                size = max(1, int(min(fitting, 2 * size, BATCH)))
                # The broker had the time of this batch to confirm the one before.
                await self._confirm()
                self._unconfirmed = asyncio.gather(*await self._start_sending(outputs))
                self._unconfirmed.add_done_callback(partial(self._count_confirmed, records, outputs))
                await self._advance(records)
            self._is_processing = False

    async def keep_checkpoints(self) -> None:
        due = 0.0
        while True:
            await asyncio.sleep(CHECKPOINT_SECONDS)
            async with self._saving:
                async with self._turn:
                    if not self._active:
                        continue
                    assigned = self._app.consumer.assignment()
                    await self._take_up({tp.partition for tp in assigned if tp.topic == self._stage.input_topic})
                    self._idle_timers.add_expected_sources(self._probe.get_partition_count(self._stage.input_topic))
                    if time.monotonic() < due:
                        continue
                    await self._send(self._idle_timers.evict_expired_sources())
                    checkpoint = await self._take_checkpoint()
                # Frames go on meanwhile: all that the checkpoint covers has been confirmed.
                pause = await self._save(checkpoint, SAVING_SECONDS) / STATE_BYTES_A_SECOND
                due = time.monotonic() + min(pause, LONGEST_CHECKPOINT_SECONDS)

    async def run_idle_timeout_loop(self) -> None:
        """Report silent sources. The broker is polled outside the lock, so that its latency delays no record."""
        while self._idle_timers.has_timeouts:
            await asyncio.sleep(IDLE_POLL_SECONDS)
            overdue = self._idle_timers.find_idle_sources()
            ranges = await self._probe.poll_ranges(self._stage.input_topic, self._next_offsets)
            polled_at = time.monotonic()
            if ranges and overdue:
                await self._report_silence(overdue, ranges)
            # Silence during an outage says nothing about a camera, and senders need time to reconnect.
            if ranges is None or time.monotonic() - polled_at > OUTAGE_SECONDS:
                self._idle_timers.restart_timers()

    async def run_offset_audit_loop(self) -> None:
        earlier_offsets: dict[int, int] = {}
        while True:
            await asyncio.sleep(OFFSET_AUDIT_SECONDS)
            unmoved_offsets = dict(self._next_offsets.items() & earlier_offsets.items())
            earlier_offsets = dict(self._next_offsets)
            if self._active:
                await self._skip_empty_ranges(unmoved_offsets)
                await self._detect_stale_state_writes()

    def resume(self) -> None:
        self._active = True

    async def hand_over(self) -> None:
        """Save and forget everything, before the partitions go to their next owner."""
        self._active = False
        self._assignment += 1
        async with self._saving, self._turn:
            await self._save(await self._take_checkpoint())
            for by_partition in (
                self._stage.partitions,
                self._next_offsets,
                self._committed,
                self._epochs,
                self._state_end_offsets,
            ):
                by_partition.clear()

    async def close(self) -> None:
        await self._probe.close()

    def _update_flow_control(self) -> None:
        if self._stage.is_background:
            set_topic_paused(self._app, self._stage.input_topic, paused=self._waiting.qsize() >= BATCH)

    async def _wait_for_live_stages(self) -> None:
        deadline = time.monotonic() + MAX_BACKGROUND_WAIT_SECONDS
        while self._has_live_work() and time.monotonic() < deadline:
            await asyncio.sleep(BACKGROUND_POLL_SECONDS)

    def _count_confirmed(
        self, records: Sequence[Incoming], outputs: Sequence[Outgoing], confirmation: asyncio.Future[Any]
    ) -> None:
        if not confirmation.cancelled() and not confirmation.exception():
            self._meter.count(records, outputs)

    async def _take_up(self, partitions: set[int]) -> None:
        """Read the state and the position of partitions that are new to this worker."""
        if not (new := partitions - self._next_offsets.keys()):
            return
        if state_topic := self._stage.state_topic:
            for partition, state_range in (await self._probe.get_ranges(state_topic, new)).items():
                self._epochs[partition] = self._state_end_offsets[partition] = state_range.end
            # One at a time, as the records and the states made of them are in memory together.
            async for partition, saved in self._changelog.read(state_topic, new):
                self._stage.partitions[partition] = PartitionStates(self._stage.state_type, saved)
        for partition, (start, end) in (await self._probe.get_ranges(self._stage.input_topic, new)).items():
            if state_topic:
                self._stage.partitions[partition].discard_offsets_from(end)
            committed = await committed_offset(self._app, TP(self._stage.input_topic, partition))
            if committed is not None and committed <= end:
                self._next_offsets[partition] = self._committed[partition] = committed
                continue
            # Without a valid commit, only the saved state can show that deleted records were unread.
            resume_offset = self._stage.get_resume_offset(partition)
            self._next_offsets[partition] = start if resume_offset is None else min(resume_offset, start)
            await self._skip_to(partition, start)

    async def _skip_empty_ranges(self, unmoved_offsets: Mapping[int, int]) -> None:
        """Advance idle partitions whose remaining range holds only deleted records or transaction markers."""
        if not unmoved_offsets or not self._waiting.empty():
            return
        topic = self._stage.input_topic
        ranges = await self._probe.poll_ranges(topic, unmoved_offsets) or {}
        empty_ranges = {}
        with suppress(TimeoutError, KafkaError):
            async with asyncio.timeout(EMPTY_RANGE_TIMEOUT_SECONDS):
                for partition, (start, end) in ranges.items():
                    offset = unmoved_offsets[partition]
                    # Skip the request if the partition has moved, which shows that it has records.
                    if offset >= end or self._next_offsets.get(partition) != offset:
                        continue
                    if not await self._changelog.has_records(topic, partition, max(start, offset), end):
                        empty_ranges[partition] = ranges[partition]
        async with self._turn:
            for partition, (start, end) in empty_ranges.items():
                if self._next_offsets.get(partition) == unmoved_offsets[partition] and self._waiting.empty():
                    await self._skip_to(partition, start)
                    self._next_offsets[partition] = end

    async def _detect_stale_state_writes(self) -> None:
        """Save a partition again after another worker wrote to it: compaction keeps only a key's last record."""
        if not (self._stage.state_topic and self._state_end_offsets):
            return
        ranges = await self._probe.poll_ranges(self._stage.state_topic, self._state_end_offsets) or {}
        async with self._turn:
            for partition, (_, end) in ranges.items():
                if end > self._state_end_offsets.get(partition, end):
                    log.warning("another worker wrote to %s partition %d", self._stage.state_topic, partition)
                    self._stage.partitions[partition].mark_all_unsaved()
                    self._state_end_offsets[partition] = end
                    # The stale worker may be this one, so the next checkpoint first proves its membership.
                    self._checkpoint_at = -math.inf

    async def _advance(self, records: Sequence[Incoming]) -> None:
        ranges: dict[int, OffsetRange] = {}
        for record in records:
            if record.offset > self._next_offsets[record.partition]:
                # Transaction markers leave gaps too, but those lie after the partition's start.
                ranges = ranges or await self._probe.get_ranges(self._stage.input_topic, self._next_offsets)
                await self._skip_to(record.partition, min(ranges[record.partition].start, record.offset))
            self._next_offsets[record.partition] = record.offset + 1

    async def _skip_to(self, partition: int, offset: int) -> None:
        if (lost := offset - self._next_offsets[partition]) > 0:
            await self._send(self._stage.report_loss(partition, self._next_offsets[partition], lost))
            self._next_offsets[partition] = offset

    async def _report_silence(self, overdue: Mapping[int, Sequence[bytes]], ranges: Mapping[int, OffsetRange]) -> None:
        """Report the sources that were `overdue` before `ranges` was requested, and still are."""
        outputs = []
        async with self._turn:
            for partition, keys in self._idle_timers.find_idle_sources().items():
                earlier_keys = set(overdue.get(partition, ()))
                silent_keys = [key for key in keys if key in earlier_keys]
                if silent_keys and partition in ranges:
                    position = self._next_offsets[partition]
                    outputs += self._idle_timers.report_idle_sources(
                        partition, silent_keys, position, ranges[partition].end
                    )
            await self._send(outputs)

    async def _take_checkpoint(self) -> _Checkpoint:
        await self._confirm()
        # After a stall the partitions may have a new owner, whose state ours must not overwrite.
        if time.monotonic() - self._checkpoint_at > STALL_SECONDS and not await self._commit(self._committed):
            return _Checkpoint([], {})
        self._checkpoint_at = time.monotonic()
        changes = []
        for partition in self._stage.partitions:
            headers = [(EPOCH_HEADER, str(self._epochs[partition]).encode())]
            records = self._stage.take_state_changes([partition])
            changes.append([record._replace(headers=headers) for record in records])
            self._state_end_offsets[partition] += len(records)
        return _Checkpoint(changes, dict(self._next_offsets.items() - self._committed.items()))

    async def _save(self, checkpoint: _Checkpoint, seconds: float = 0) -> int:
        """Give the bytes of state written."""
        for changes in checkpoint.changes:
            await self._send(changes)
            await asyncio.sleep(seconds * bool(changes) / len(checkpoint.changes))
        if await self._commit(checkpoint.offsets):
            self._committed |= checkpoint.offsets
        return sum(len(change.value or b"") for changes in checkpoint.changes for change in changes)

    async def _commit(self, offsets: Mapping[int, int]) -> bool:
        by_tp = {TP(self._stage.input_topic, partition): offset for partition, offset in offsets.items()}
        return not offsets or await commit(self._app, by_tp)

    async def _send(self, records: Sequence[Outgoing]) -> None:
        await asyncio.gather(*await self._start_sending(records))

    async def _confirm(self) -> None:
        if self._unconfirmed:
            await self._unconfirmed

    async def _start_sending(self, records: Sequence[Outgoing]) -> list[asyncio.Future[Any]]:
        if not records:
            return []
        producer = await self._app.maybe_start_producer()
        return [
            await producer.send(record.topic, record.key, record.value, record.partition, None, list(record.headers))
            for record in records
        ]
