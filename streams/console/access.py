"""Who may reach the console."""

import hmac
import ipaddress
import socket
from urllib.parse import urlsplit

from werkzeug import Request
from werkzeug.exceptions import Forbidden, MisdirectedRequest, Unauthorized

from ...models.errors import InputError
from ..sections import ConsoleSettings
from ..serving import listen

DEFAULT_PORT = 8640
COOKIE = "framewatch"
OPEN_PATHS = ("/", "/health", "/api/login")


def console_listener(settings: ConsoleSettings) -> socket.socket:
    if not settings.token and (settings.hostnames or not _is_loopback(settings.host)):
        remedy = "set FRAMEWATCH_CONSOLE__TOKEN to 16 or more characters"
        raise InputError(f"the console needs a token to be reached from other machines; {remedy}")
    return listen(settings.host, settings.port or DEFAULT_PORT, or_later=settings.port is None)


def is_token(settings: ConsoleSettings, given: str) -> bool:
    return bool(settings.token) and hmac.compare_digest(session_for(given), _session(settings))


def session_for(token: str) -> str:
    """What the cookie holds. Browsers send it to every port of a host, so it is not the token itself."""
    return hmac.new(token.encode(errors="replace"), b"framewatch console", "sha256").hexdigest()


def check_request(settings: ConsoleSettings, request: Request) -> None:
    host = request.headers.get("Host", "")
    if not _is_ours(settings, host):
        raise MisdirectedRequest("This host name is not in console.hostnames.")
    opens_page = request.method == "GET" and request.path == "/" and request.headers.get("Sec-Fetch-Mode") == "navigate"
    site, origin = request.headers.get("Sec-Fetch-Site", "none"), request.headers.get("Origin")
    foreign = site not in ("same-origin", "none") or (origin is not None and origin.partition("://")[2] != host)
    # A form on another site cannot send JSON, whatever headers the browser adds.
    if (foreign and not opens_page) or (request.method not in ("GET", "HEAD") and not request.is_json):
        raise Forbidden("Cross-site requests are refused, and changes must be sent as JSON.")
    if settings.token and request.path not in OPEN_PATHS and not request.path.startswith("/static/"):
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        cookie = request.cookies.get(COOKIE, "").encode()
        if not (is_token(settings, bearer) or hmac.compare_digest(cookie, _session(settings).encode())):
            raise Unauthorized("The token is missing or wrong.")


def _session(settings: ConsoleSettings) -> str:
    assert settings.token
    return session_for(settings.token.get_secret_value())


def _is_ours(settings: ConsoleSettings, host: str) -> bool:
    """Rebinding DNS needs a name, so with a token any address will do."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    if _is_loopback(name) or name in map(str.lower, (settings.host, *settings.hostnames)):
        return True
    return bool(settings.token) and _address(name) is not None


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name == "localhost"


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None
