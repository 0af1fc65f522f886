"""Kafka stores a header name that is not UTF-8, and both clients then fail on that record for ever.

Importing this makes them replace the bad bytes. It touches private names of aiokafka 0.14.0 and kafka-python 3.
"""

from collections.abc import Callable, Iterator
from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.record import default_records, memory_records
from kafka.record.default_records import DefaultRecordBatch


class _Lenient(bytearray):
    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        return _Lenient(part) if isinstance(index, slice) else part

    def decode(self, encoding: str = "utf-8", errors: str = "") -> str:
        return super().decode(encoding, "replace")


def _reading_leniently(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def read_record(batch: Any) -> Any:
        try:
            return read(batch)
        except UnicodeDecodeError:
            batch._buffer = _Lenient(batch._buffer)
            return read(batch)

    return read_record


class _Fetched:
    """aiokafka's compiled parser, with the bytes kept for the one in Python."""

    def __init__(self, data: bytes) -> None:
        self.data, self._records = data, memory_records.MemoryRecords(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._records, name)


def _unpacking_leniently(unpack: Callable[[Any], Iterator[Any]]) -> Callable[[Any], Iterator[Any]]:
    def unpack_records(fetched: Any) -> Iterator[Any]:
        try:
            yield from unpack(fetched)
        except UnicodeDecodeError:
            # It passes over the offsets that it has given already.
            fetched._records = memory_records._MemoryRecordsPy(fetched._records.data)
            yield from unpack(fetched)

    return unpack_records


def _install(fetcher: Any, memory_records: Any, *batches: Any) -> None:
    for batch in batches:
        batch._read_msg = _reading_leniently(batch._read_msg)
    fetcher.PartitionRecords._unpack_records = _unpacking_leniently(fetcher.PartitionRecords._unpack_records)
    fetcher.MemoryRecords, memory_records.DefaultRecordBatch = _Fetched, default_records._DefaultRecordBatchPy


_install(fetcher, memory_records, default_records._DefaultRecordBatchPy, DefaultRecordBatch)
