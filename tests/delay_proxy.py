"""A TCP proxy on loopback that delays both directions, as a distant broker does."""

import asyncio
import threading
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace


async def forward_stream(reader, writer, proxy):
    """Delay each chunk by the same time, without limiting the throughput."""
    chunks = asyncio.Queue()

    async def read_chunks():
        with suppress(ConnectionError):
            while chunk := await reader.read(2**18):
                chunks.put_nowait((time.monotonic() + proxy.delay_seconds, chunk))
        chunks.put_nowait(None)

    reading = asyncio.create_task(read_chunks())
    try:
        with suppress(ConnectionError):
            while item := await chunks.get():
                due_at, chunk = item
                await asyncio.sleep(due_at - time.monotonic())
                writer.write(chunk)
                await writer.drain()
    finally:
        reading.cancel()
        writer.close()


@contextmanager
def run_delay_proxy(port, target_port, delay_seconds):
    """`delay_seconds` applies to each direction, and can be changed on the yielded object."""

    async def handle_client(client_reader, client_writer):
        try:
            target_reader, target_writer = await asyncio.open_connection("127.0.0.1", target_port)
        except OSError:
            client_writer.close()
            return
        with suppress(asyncio.CancelledError):
            await asyncio.gather(
                forward_stream(client_reader, target_writer, proxy),
                forward_stream(target_reader, client_writer, proxy),
            )

    async def serve():
        server = await asyncio.start_server(handle_client, "127.0.0.1", port)
        listening.set()
        await asyncio.to_thread(stopping.wait)
        server.close()

    proxy = SimpleNamespace(delay_seconds=delay_seconds)
    listening = threading.Event()
    stopping = threading.Event()
    thread = threading.Thread(target=asyncio.run, args=[serve()], daemon=True)
    thread.start()
    assert listening.wait(10)
    try:
        yield proxy
    finally:
        stopping.set()
        thread.join()
