"""Workers on the real broker: backlogs, and the delay of alerts."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from itertools import count
from pathlib import Path
from subprocess import DEVNULL, Popen
from typing import NamedTuple

import msgspec
import numpy as np
import psutil

from framewatch.infra import processes
from framewatch.infra.broker import EmbeddedBroker
from framewatch.models.images import encode_jpeg
from framewatch.streams.clients import open_consumer, partitions_of, poll
from framewatch.streams.sender import Sender
from framewatch.streams.settings import Settings
from framewatch.streams.topics import Topics
from framewatch.streams.wire import Outgoing, frame_headers

from .timing import CORES, FRAMEWATCH, FULL_HD, SMALL, Results, digits, footage, ms

CAMERAS, BACKLOG_FRAMES, ANSWER_EVERY = 64, 250, 16
DELAY_SECONDS, WARM_UP_SECONDS, FAULT_EVERY = 40, 8, 24
DECODE_AGENT = [sys.executable, "-m", "speed.decode_agent"]
BROKERS = ExitStack()
_RUNS = count()


class Pace(NamedTuple):
    frames_a_second: float
    broker_cores: float
    first_result_seconds: float


@contextmanager
def on_core(core: int) -> Iterator[None]:
    """Processes and threads that are started meanwhile stay there."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    yield
    os.sched_setaffinity(0, before)


@cache
def broker(scratch: Path) -> EmbeddedBroker:
    with on_core(CORES[0]):
        return BROKERS.enter_context(EmbeddedBroker(scratch / "kafka"))


def new_topics(results: Results) -> Settings:
    return Settings(broker=broker(results.scratch).address, topic_prefix=f"run-{next(_RUNS)}")


@contextmanager
def running(command: Sequence[str], settings: Settings, cores: Sequence[int]) -> Iterator[list[Popen]]:
    given = {"BROKER": str(settings.broker), "TOPIC_PREFIX": settings.topic_prefix, "THREADS": "1", "DEVICE": "cpu"}
    env, started = {f"FRAMEWATCH_{name}": value for name, value in given.items()}, []
    try:
        for core in cores:
            with on_core(core):
                started.append(processes.spawn(command, DEVNULL, env))
        yield started
    finally:
        processes.stop(started)


def worker(monitor: str, *options: object) -> list[str]:
    return [*FRAMEWATCH, "worker", monitor, *map(str, options)]


def backlog(results: Results, images: Sequence[bytes], cameras: int, frames: int, fps: float) -> Settings:
    settings = new_topics(results)
    with Sender(settings) as sender:
        for seq in range(frames):
            headers = frame_headers("s", seq, 1.8e9 + seq / fps, pavement=True)
            for camera in range(cameras):
                answer = [("answer", b"{}")] * ((seq + camera) % ANSWER_EVERY == 0)
                image = images[(seq + camera * (len(images) - frames) // cameras) % len(images)]
                sender.send(Outgoing(f"{settings.topic_prefix}.frames", b"camera-%d" % camera, image, headers + answer))
    return settings


def pace(settings: Settings, command: Sequence[str], topic: str, total: int, cores: Sequence[int] = CORES[-1:]) -> Pace:
    """Of the records that appear on `topic`, between a quarter and four fifths of `total`."""
    java = next(child for child in psutil.Process().children() if child.name() == "java")
    with on_core(CORES[0]), closing(open_consumer(settings)) as consumer:
        partitions, seen = partitions_of(consumer, f"{settings.topic_prefix}.{topic}"), []
        started = time.monotonic()
        with running(command, settings, cores) as workers:
            while not seen or seen[-1][1] < 0.8 * total:
                time.sleep(0.1)
                seen.append(
                    (time.monotonic(), sum(consumer.end_offsets(partitions).values()), sum(java.cpu_times()[:2]))
                )
                if any(each.poll() is not None for each in workers):
                    sys.exit(f"{command} has exited")
    steps = [now for before, now in zip([(0, 0, 0), *seen], seen, strict=False) if now[1] > before[1]]
    seconds, records, busy = np.subtract(steps[-1], next(step for step in steps if step[1] >= 0.25 * total))
    return Pace(records / seconds, busy / seconds, steps[0][0] - started)


def delays(results: Results, command: Sequence[str], topic: str, fps: float) -> list[float]:
    """Milliseconds from sending a black frame until a consumer has the answer to it."""
    settings, images, black = new_topics(results), footage(FULL_HD), encode_jpeg(np.zeros(FULL_HD[::-1], np.uint8))
    topics, sent, heard = Topics(settings.topic_prefix), {}, {}

    def send(sender: Sender) -> None:
        started = time.time()
        for number in range(round(fps * DELAY_SECONDS)):
            (seq, camera), due = divmod(number, CAMERAS), started + number / fps
            time.sleep(max(0, due - time.time()))
            key, image = b"camera-%d" % camera, images[(seq + 10 * camera) % len(images)]
            headers = frame_headers("s", seq, due, pavement=False)
            if due > started + WARM_UP_SECONDS and (seq + 7 * camera) % FAULT_EVERY == 0:
                image, sent[key, seq] = black, time.time()
                headers.append(("answer", b'{"seq": %d}' % seq))
            sender.send(Outgoing(topics.frames, key, image, headers))

    with on_core(CORES[0]), Sender(settings) as sender, closing(open_consumer(settings)) as consumer:
        consumer.assign(partitions_of(consumer, f"{settings.topic_prefix}.{topic}"))
        with running(command, settings, CORES[-1:]), ThreadPoolExecutor(1) as pool:
            time.sleep(WARM_UP_SECONDS)
            sending, ends_at = pool.submit(send, sender), time.time() + DELAY_SECONDS + 2
            while time.time() < ends_at:
                for record in poll(consumer, 0.2):
                    heard.setdefault((record.key, msgspec.json.decode(record.value)["seq"]), time.time())
            sending.result()
    # A frame that came during another incident of its camera raises no alert if its kind was announced.
    if len(answered := sent.keys() & heard.keys()) < 0.95 * len(sent):
        sys.exit(f"{command} answered only {len(answered)} of {len(sent)} black frames")
    return [1000 * (heard[key] - sent[key]) for key in answered]


def measure(results: Results) -> None:
    total, camera = CAMERAS * BACKLOG_FRAMES, worker("camera")
    settings = backlog(results, footage(FULL_HD), CAMERAS, BACKLOG_FRAMES, 30)
    floor = ANSWER_EVERY * pace(settings, DECODE_AGENT, "detections", total // ANSWER_EVERY).frames_a_second
    one = pace(settings, camera, "verdicts", total)
    rate, work = f"{digits(one.frames_a_second)} frames/s", f"Camera worker through Kafka, {CAMERAS} cameras at 1080p"
    results.target(work, rate, f"a Faust agent that only decodes: {digits(floor)}", one.frames_a_second / floor, 2 / 3)

    load = one.frames_a_second / 2
    ours, theirs = delays(results, camera, "alerts", load), delays(results, DECODE_AGENT, "detections", load)
    worst, bare = np.percentile(ours, 99), np.percentile(theirs, 99)
    results.target("Frame to alert at half load, p99", ms(worst), f"the same agent: {ms(bare)}", worst / bare, most=3)

    settings = backlog(results, footage(FULL_HD), CAMERAS, BACKLOG_FRAMES, 30)
    two = pace(settings, camera, "verdicts", total, (CORES[-1], CORES[-2]))
    left = 1 - two.broker_cores / 2 if len(CORES) == 2 else 1
    ratio, pair = two.frames_a_second / left / one.frames_a_second, f"{digits(two.frames_a_second)} frames/s"
    results.target("Two camera workers, a core each", f"{pair} on {left:.0%} of the CPU", f"one: {rate}", ratio, 1.7)

    first = one.first_result_seconds
    results.outcome("A worker's first verdict", f"{first:.1f} s", "-", f"{first:.1f} s", "under 10 s", first < 10)
    small = pace(backlog(results, footage(SMALL), CAMERAS, BACKLOG_FRAMES, 30), camera, "verdicts", total)
    whole = {
        "Worker, a frame of 640x320": 1000 / small.frames_a_second,
        "Worker, a frame of 1080p": 1000 / one.frames_a_second,
        "Broker, to serve that frame": 1000 * one.broker_cores / one.frames_a_second,
        "Frame to alert, median": np.median(ours),
    }
    decoding = {"Worker, a frame of 1080p": 1000 / floor, "Frame to alert, median": np.median(theirs)}
    results.table("kafka", "Camera through Kafka, ms", {"Framewatch": whole, "Decode alone": decoding})
    results.costs |= {"camera_ms": 1000 / one.frames_a_second, "frame_bytes": np.mean([*map(len, footage(FULL_HD))])}
