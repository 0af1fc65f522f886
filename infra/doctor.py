"""Checks of an installation. They change nothing."""

from collections.abc import Iterator

from kafka.errors import KafkaError

from ..models.errors import InputError
from ..models.fod import Detector
from ..models.providers import TITLES
from ..models.runtime import Compute
from ..streams.clients import Admin, admin_client
from ..streams.control import Controls
from ..streams.deployments import CHUNK_BYTES, build_stages
from ..streams.disk_budget import BLOCKED_RECORD_BYTES, GIB, DiskBudget
from ..streams.notify.inspection import get_queue_statuses
from ..streams.notify.metrics import get_queue_failure_reason
from ..streams.settings import Settings
from ..streams.topics import MONITORS, Topics, check_partitions, partition_counts, topic_configs
from .coverage_check import check_coverage
from .disk_report import build_disk_report
from .findings import Finding

MIN_RECORD_BYTES = CHUNK_BYTES + 2**20
"""Model chunks are the largest records of a fixed size. Senders adapt the image limit to the topic."""
MIN_FRAME_SECONDS = 60
"""With less than this on disk, the restart of a worker can lose frames."""


def examine(settings: Settings, compute: Compute) -> Iterator[Finding]:
    try:
        with admin_client(settings) as admin:
            security = " with TLS" * settings.kafka.uses_tls + f" as {settings.kafka.username}" * bool(
                settings.kafka.username
            )
            yield Finding("ok", "broker", f"{','.join(settings.servers)} answers{security}")
            yield from _cluster(admin, settings)
    except (InputError, KafkaError, OSError) as error:
        yield Finding("FAIL", "broker", str(error))
    yield from _check_notifications(settings)
    for monitor in MONITORS:
        try:
            stage = build_stages(monitor, settings, compute, Controls(), {})[-1]
            yield Finding("ok", f"{monitor} model", f"{stage.model} loads on {stage.provider or 'no provider'}")
        except InputError as error:
            yield Finding("FAIL", f"{monitor} model", str(error))
    yield _gpu(settings)


def _cluster(admin: Admin, settings: Settings) -> Iterator[Finding]:
    topics = Topics(settings.topic_prefix)
    counts = partition_counts(admin, topics)
    if missing := sorted(topics.configs.keys() - counts.keys()):
        cause = "do not exist, or this login may not describe them; starting a worker creates them"
        yield Finding("FAIL", "topics", f"{', '.join(missing)} {cause}")
        return
    budget = DiskBudget.from_broker(admin)
    try:
        check_partitions(topics, counts)
        problems = list(_topic_problems(admin, topics, counts, settings, budget))
    except InputError as error:
        problems = [Finding("FAIL", "topics", str(error))]
    yield from problems or [Finding("ok", "topics", f"all {len(counts)} exist, with suitable configs")]
    if budget:
        yield _check_disk_budget(admin, settings, budget)
    yield from check_coverage(admin, settings)


def _check_notifications(settings: Settings) -> Iterator[Finding]:
    try:
        statuses = get_queue_statuses(settings)
    except (InputError, OSError) as error:
        yield Finding("FAIL", "notifications", str(error))
        return
    for name, status in statuses.items():
        reason = get_queue_failure_reason(status, settings)
        yield Finding("FAIL" if reason else "ok", f"{name} notifications", reason or "none is held or overdue")


def _topic_problems(
    admin: Admin, topics: Topics, counts: dict[str, int], settings: Settings, budget: DiskBudget | None
) -> Iterator[Finding]:
    described = topic_configs(admin, counts)
    if denied := [name for name, config in described.items() if not config]:
        yield Finding("warn", "topics", f"this login may not read the configs of {', '.join(denied)}")
    for name, defaults in topics.configs.items():
        if not (actual := described[name]):
            continue
        if budget and actual["max.message.bytes"] == BLOCKED_RECORD_BYTES:
            yield Finding(
                "FAIL", name, "rejects records for lack of space; raise disk_budget_gib or run a drift worker"
            )
        elif int(actual["max.message.bytes"]) < MIN_RECORD_BYTES:
            yield Finding("FAIL", name, f"refuses large records; set max.message.bytes={MIN_RECORD_BYTES} or more")
        if actual["cleanup.policy"] != (policy := defaults.get("cleanup.policy", "delete")):
            yield Finding("FAIL", name, f"would lose or refuse records; set cleanup.policy={policy}")
        overrides = settings.topics.get_overrides(topics.short(name))
        is_limit_expected = "retention.bytes" in defaults and "retention.bytes" not in (
            *overrides.omit,
            *overrides.config,
        )
        if is_limit_expected and not budget and int(actual["retention.bytes"]) < 0:
            yield Finding("FAIL", name, f"can fill the disk; set retention.bytes={defaults['retention.bytes']}")
        for key, value in overrides.config.items():
            if actual.get(key) != value:
                difference = f"has {key}={actual.get(key)}, but the settings give {value}"
                yield Finding("warn", name, f"{difference}; they apply to new topics, so alter it with Kafka's tools")


def _check_disk_budget(admin: Admin, settings: Settings, budget: DiskBudget) -> Finding:
    (directory,) = admin.describe_log_dirs([Topics(settings.topic_prefix).control])[0]["log_dirs"]
    free_bytes = directory["usable_bytes"]
    report = build_disk_report(admin, settings, budget, free_bytes)
    text = f"{report.used_bytes / GIB:.1f} of {budget.total_bytes / GIB:g} GiB used; "
    if report.frame_capacity_bytes == 0:
        return Finding("FAIL", "disk", f"{text}nothing is left for frames; raise disk_budget_gib or free disk space")
    if report.frame_seconds is None:
        text += f"{report.frame_capacity_bytes / GIB:.1f} GiB are for frames, and none arrive now"
    else:
        rate = f"{report.frame_bytes_per_second / 1e6:,.2f} MB/s"
        text += f"holds {report.frame_seconds / 60:,.1f} minutes of frames at the current {rate}"
    if report.used_bytes + free_bytes < budget.total_bytes:
        shortage = f"{directory['log_dir']} has only {free_bytes / GIB:.1f} GiB free"
        return Finding("warn", "disk", f"{text}; {shortage}, so move data_dir or lower disk_budget_gib")
    if report.frame_seconds is not None and report.frame_seconds < MIN_FRAME_SECONDS:
        return Finding("warn", "disk", f"{text}; raise disk_budget_gib, or lower the cameras' fps")
    return Finding("ok", "disk", text)


def _gpu(settings: Settings) -> Finding:
    chosen = settings.device not in ("auto", "cpu")
    try:
        provider = Detector(compute=Compute(settings.device if chosen else "cuda")).model.provider
    except InputError as error:
        reason = error.__cause__ or error
        if chosen:
            needs = "the driver" + " and the `cuda` extra" * (settings.device in TITLES)
            return Finding("FAIL", "GPU", f"{reason}; install {needs}, or set device = 'auto'")
        return Finding("ok", "GPU", f"none is used: {reason}")
    unused = ", but device = 'cpu' leaves it unused" * (settings.device == "cpu")
    return Finding("ok", "GPU", f"{provider} works{unused}")
