"""Forwarding alerts to a webhook. They are committed once they are on disk, and deleted once they are delivered.

The main thread consumes from Kafka and another thread delivers, so that an outage on one side does not stop the other.
"""

import logging
import time
from typing import NoReturn

from prometheus_client import CollectorRegistry

from ..coverage.watchdog import Watchdog
from ..exposition import serve_metrics
from ..serving import in_background
from ..settings import Settings
from .consumer import AlertConsumer
from .delivery import DeliveryWorker
from .filters import AlertFilter
from .inspection import get_queue_status, list_open_incidents
from .intake import AlertIntake
from .metrics import QueueCollector, get_queue_failure_reason
from .outgoing import OutgoingQueue
from .routing import UNNAMED_SITE, Policy, Router
from .schema import lock_queue_file
from .webhook import Webhook

ROUTE_INTERVAL_SECONDS = 0.1

log = logging.getLogger(__name__)


def forward_alerts(settings: Settings, name: str, alert_filter: AlertFilter, *, history: bool) -> NoReturn:
    """`name` tells forwarders apart. `history` matters only at the first start of each."""
    webhook = Webhook(settings.webhook)
    path = settings.data_file(f"{name}.sqlite")
    with lock_queue_file(path, f"a forwarder named {name!r} is running; give this one another --name"):
        consumer = AlertConsumer(settings, name, path, alert_filter, history=history)
        registry = CollectorRegistry()
        registry.register(QueueCollector(path))
        worker = DeliveryWorker(OutgoingQueue(path), webhook, registry)
        router = Router(path, _build_policy(settings, consumer), alert_filter)
        intake = AlertIntake(path, alert_filter)
        watchdog = Watchdog(settings, lambda: list_open_incidents(path))

        def get_failure_reason() -> str | None:
            queue_reason = get_queue_failure_reason(get_queue_status(path), settings)
            reasons = [consumer.get_failure_reason() or watchdog.problem, queue_reason]
            return "; ".join(filter(None, reasons)) or None

        serve_metrics(settings, "webhook", registry, get_failure_reason)
        in_background(lambda: _run_delivery_loop(consumer, intake, router, worker))
        watchdog.start()
        log.info("forwarding alerts to the webhook")
        consumer.consume_forever()


def _build_policy(settings: Settings, consumer: AlertConsumer) -> Policy:
    def is_muted(source: str, timestamp: float) -> bool:
        return consumer.controls.is_muted(source, timestamp) or any(
            window.covers(source, timestamp) for window in settings.maintenance
        )

    def get_site(camera: str) -> str:
        return settings.for_camera(camera, "site", UNNAMED_SITE)

    return Policy(is_muted, get_site, settings.webhook.gather_seconds)


def _run_delivery_loop(
    consumer: AlertConsumer, intake: AlertIntake, router: Router, worker: DeliveryWorker
) -> NoReturn:
    while True:
        # Read first: it is set after the time of the last contact.
        has_connected = consumer.has_connected
        broker_failure = consumer.get_failure_reason()
        if broker_failure:
            intake.open_broker_outage(broker_failure, time.time())
        elif has_connected:
            intake.resolve_broker_outage(time.time())
        # Mutes are unknown until the first connection. Routing waits for them only until the outage is reported.
        if has_connected or broker_failure:
            router.route_alerts(time.time())
        deadline = time.monotonic() + ROUTE_INTERVAL_SECONDS
        while time.monotonic() < deadline:
            if not worker.deliver_next():
                time.sleep(ROUTE_INTERVAL_SECONDS)
