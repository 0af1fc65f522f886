"""The console's HTTP interface."""

import logging
import time
from typing import Any, NoReturn

import msgspec
from flask import Flask, Response, abort, jsonify, request
from kafka.errors import KafkaError
from prometheus_client import CollectorRegistry
from werkzeug.exceptions import HTTPException

from ...models.errors import InputError
from ...models.fod import Detection
from ..control import Spot, accept_camera, publish
from ..coverage.metrics import CoverageCollector
from ..coverage.watchdog import Watchdog
from ..exposition import serve_metrics
from ..serving import serve, url_of
from ..settings import Settings
from ..topics import create_topics
from .access import COOKIE, check_request, console_listener, is_token, session_for
from .history import PAGE, History, Rows
from .ingest import ingest

HISTORY_FILE = "console.sqlite"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

log = logging.getLogger(__name__)


def run_console(settings: Settings) -> NoReturn:
    listener = console_listener(settings.console)
    create_topics(settings)
    history = History(settings.data_file(HISTORY_FILE))
    watchdog = Watchdog(settings, history.list_open_incidents)
    watchdog.start()
    registry = CollectorRegistry()
    registry.register(CoverageCollector(watchdog.watcher.get_report))
    serve_metrics(settings, "console", registry, watchdog.get_problem)
    serve(make_app(settings, history, watchdog), listener, threads=6)
    log.info("the console is at %s", url_of(settings.console.host, listener.getsockname()[1]))
    ingest(settings, history)


def make_app(settings: Settings, history: History, watchdog: Watchdog | None = None) -> Flask:
    """Without a running `watchdog`, no camera counts as checked."""
    watchdog = watchdog or Watchdog(settings, history.list_open_incidents)
    app = Flask(__name__)
    app.before_request(lambda: check_request(settings.console, request))
    app.get("/", endpoint="page")(lambda: app.send_static_file("index.html"))

    @app.get("/health")
    def get_health() -> Response:
        problem = watchdog.get_problem()
        return Response(f"{problem or 'ok'}\n", 503 if problem else 200, mimetype="text/plain")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    app.register_error_handler(HTTPException, lambda error: ({"error": error.description}, error.code))
    for failure in (InputError, ConnectionError, TimeoutError, KafkaError):
        app.register_error_handler(failure, lambda error: ({"error": str(error)}, 503))

    @app.post("/api/login")
    def login() -> Response:
        if not is_token(settings.console, token := _field("token", str)):
            abort(401, "That is not the token.")
        response = jsonify({})
        response.set_cookie(COOKIE, session_for(token), httponly=True, samesite="Strict", secure=_came_by_tls())
        return response

    _add_views(app, history, watchdog)
    _add_actions(app, settings, history)
    return app


def _add_views(app: Flask, history: History, watchdog: Watchdog) -> None:
    def listing(rows: Rows) -> dict[str, Any]:
        report = watchdog.watcher.get_report()
        return {
            "rows": rows[:PAGE],
            "more": len(rows) > PAGE,
            "totals": history.totals(report.cameras, report.list_checked_cameras()),
            "now": time.time(),
            "monitors": msgspec.to_builtins(report.monitors),
            "problem": watchdog.get_problem(),
        }

    def search_and_page() -> tuple[str, int]:
        return request.args.get("search", "").strip(), min(max(request.args.get("page", 0, int), 0), 10**6)

    @app.get("/api/cameras")
    def cameras() -> dict[str, Any]:
        report = watchdog.watcher.get_report()
        rows = history.cameras(*search_and_page(), report.cameras, report.list_checked_cameras())
        return listing([row | {"gaps": msgspec.to_builtins(report.get_gaps(row["id"]))} for row in rows])

    @app.get("/api/picture")
    def picture() -> Response:
        return Response(history.picture(request.args["camera"]) or abort(404), mimetype="image/jpeg")

    @app.get("/api/incidents")
    def incidents() -> dict[str, Any]:
        return listing(history.incidents(request.args, search_and_page()[1]))

    @app.get("/api/incident")
    def incident() -> dict[str, Any]:
        return history.incident(request.args["id"]) or abort(404, "There is no such incident.")

    @app.get("/api/drift")
    def drift() -> dict[str, Any]:
        return listing(history.drift_sources(*search_and_page()))

    @app.get("/api/drift-points")
    def drift_points() -> Rows:
        return history.drift_points(request.args["scope"], request.args["source"])


def _add_actions(app: Flask, settings: Settings, history: History) -> None:
    def chosen() -> dict[str, Any]:
        return history.incident(_field("id", str)) or abort(404, "There is no such incident.")

    @app.post("/api/acknowledge")
    def acknowledge() -> dict[str, Any]:
        history.mark(chosen()["id"], acknowledged=_field("value", bool))
        return {}

    @app.post("/api/not-debris")
    def not_debris() -> dict[str, Any]:
        incident, silenced = chosen(), _field("value", bool)
        try:
            evidence = incident["alerts"][0]["evidence"]
            left, top, right, bottom = msgspec.convert(evidence["detections"][0], Detection).xyxy.tolist()
            image_size = msgspec.convert(evidence.get("image_size"), tuple[int, int] | None)
        except (LookupError, TypeError, msgspec.ValidationError):
            abort(400, "This incident has no debris box.")
        spots = [Spot(incident["source"], incident["id"], (left, top, right, bottom), image_size)]
        publish(settings, spots * silenced, withdrawn=spots * (not silenced))
        history.mark(incident["id"], acknowledged=silenced, not_debris=silenced)
        return {}

    @app.post("/api/accept")
    def accept() -> dict[str, Any]:
        accept_camera(settings, _field("camera", str))
        return {}


def _field(name: str, kind: type) -> Any:
    try:
        return msgspec.convert(msgspec.json.decode(request.get_data(), type=dict)[name], kind)
    except (KeyError, RecursionError, UnicodeDecodeError, msgspec.DecodeError):
        abort(400, f"Expected a JSON object with the {kind.__name__} {name!r}.")


def _came_by_tls() -> bool:
    return request.headers.get("Origin", "").startswith("https://")
