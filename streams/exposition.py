"""Serving a process's Prometheus metrics and health check."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app
from prometheus_client.core import GaugeMetricFamily

from .serving import listen, serve, url_of
from .settings import Settings

SERVICES = ("camera", "fod", "drift", "cameras", "webhook", "console")
"""Their ports follow each other from `metrics.port`."""

log = logging.getLogger(__name__)


def gauge(name: str, about: str, labels: list[str], values: Iterable[tuple[Sequence[str], float]]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"framewatch_{name}", about, labels=labels)
    for label_values, value in values:
        family.add_metric(label_values, float(value))
    return family


def serve_metrics(
    settings: Settings, service: str, registry: CollectorRegistry, problem: Callable[[], str | None]
) -> None:
    ProcessCollector(registry=registry)
    metrics = make_wsgi_app(registry)

    def application(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if environ["PATH_INFO"] != "/health":
            return metrics(environ, start_response)
        found = problem()
        start_response("503 Service Unavailable" if found else "200 OK", [("Content-Type", "text/plain")])
        return [f"{found or 'ok'}\n".encode()]

    listener = listen(settings.metrics.host, settings.metrics.port + SERVICES.index(service), or_later=True)
    serve(application, listener, threads=2)
    log.info("%s serves %s/metrics and /health", service, url_of(settings.metrics.host, listener.getsockname()[1]))
