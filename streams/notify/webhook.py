"""Posting a notification, signed as the Standard Webhooks specification says."""

import asyncio
import base64
import hmac
import html
import re
import time
from datetime import UTC
from email.utils import parsedate_to_datetime
from http import HTTPStatus

import httpx
import msgspec

from ...models.errors import InputError
from ...models.incidents import Alert
from ..sections import WebhookSettings
from ..wire import event_attributes
from .summary import format_summary

MAX_RETRY_AFTER_SECONDS = 3600
MAX_PORT = 65_535
SECRET_PREFIX = "whsec_"
_TRANSIENT_CLIENT_ERRORS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_EARLY)


class DeliveryError(Exception):
    """A post failed. Unless it is a subclass, the cause may be either the receiver or this notification."""

    def __init__(self, reason: str, retry_after_seconds: float = 0) -> None:
        super().__init__(reason)
        self.retry_after_seconds = retry_after_seconds


class ReceiverUnavailableError(DeliveryError):
    """The receiver accepted no connection, or asked for a delay. Any other notification would have failed too."""


class RejectedError(DeliveryError):
    """The receiver is up, and repeating the same request is not expected to succeed."""


class Webhook:
    """A URL such as Slack's is itself a secret, so no message holds it."""

    def __init__(self, settings: WebhookSettings) -> None:
        assert settings.url
        try:
            self._url = httpx.URL(settings.url.get_secret_value().strip())
        except httpx.InvalidURL:
            self._url = httpx.URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise InputError("webhook.url must be an http:// or https:// address")
        if not 0 <= (self._url.port or 0) <= MAX_PORT:
            raise InputError(f"the port in webhook.url must be from 1 to {MAX_PORT}")
        self._format = settings.format
        self._key = _decode_secret(settings.secret.get_secret_value()) if settings.secret else None
        self._timeout_seconds = settings.timeout_seconds
        # httpx limits each read, not the request. Only an asynchronous request can be cancelled at a deadline.
        self._client = httpx.AsyncClient(timeout=None)
        self._runner = asyncio.Runner()

    def close(self) -> None:
        self._runner.run(self._client.aclose())
        self._runner.close()

    def post(self, alert: Alert) -> None:
        """Raise DeliveryError unless the receiver answers with a 2xx status within `webhook.timeout_seconds`."""
        body, content_type = _as_slack(alert) if self._format == "slack" else _as_cloud_event(alert)
        # An id reaches a header, and anyone who can write alerts chooses it.
        name, moment = "".join(filter(_is_plain, alert.id))[:200], str(int(time.time()))
        headers = {"content-type": content_type, "webhook-id": name, "webhook-timestamp": moment}
        if self._key:
            digest = hmac.digest(self._key, f"{name}.{moment}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(digest).decode()}"
        try:
            response = self._runner.run(self._send_request(body, headers))
        except TimeoutError:
            raise DeliveryError(f"no response within {self._timeout_seconds:g} s") from None
        except httpx.ConnectError:
            raise ReceiverUnavailableError("ConnectError") from None
        except (httpx.HTTPError, OSError) as error:
            raise DeliveryError(type(error).__name__) from None
        _check_response(response)

    async def _send_request(self, body: bytes, headers: dict[str, str]) -> httpx.Response:
        """The response's body is not read."""
        async with (
            asyncio.timeout(self._timeout_seconds),
            self._client.stream("POST", self._url, content=body, headers=headers) as response,
        ):
            return response


def _check_response(response: httpx.Response) -> None:
    if response.is_success:
        return
    reason = f"status {response.status_code}"
    retry_after_seconds = _parse_retry_after(response.headers.get("retry-after", ""))
    if retry_after_seconds or response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
        raise ReceiverUnavailableError(reason, retry_after_seconds)
    if response.is_server_error or response.status_code in _TRANSIENT_CLIENT_ERRORS:
        raise DeliveryError(reason)
    raise RejectedError(reason)


def _parse_retry_after(value: str) -> float:
    """Return the delay in seconds for a number of seconds or an HTTP date, and 0 for anything else."""
    if value.isdecimal():
        return min(float(value), MAX_RETRY_AFTER_SECONDS)
    try:
        date = parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        return 0
    seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    return min(max(seconds, 0), MAX_RETRY_AFTER_SECONDS)


def _is_plain(character: str) -> bool:
    return character.isascii() and (character.isalnum() or character in "-_")


def _decode_secret(secret: str) -> bytes:
    """Return the key that the reference library `standardwebhooks` derives from `secret`."""
    secret = secret.strip()
    try:
        key = base64.b64decode(secret.removeprefix(SECRET_PREFIX) + "==")
    except ValueError:
        key = b""
    # The decoder skips characters outside its alphabet, so a passphrase would silently become another, shorter key.
    is_passphrase = not secret.startswith(SECRET_PREFIX) and not re.fullmatch(r"[A-Za-z0-9+/\s]+=*", secret)
    if is_passphrase or not key:
        raise InputError(
            f"webhook.secret must be base64, with or without the prefix {SECRET_PREFIX}; "
            "to sign with a text as the key, set it to the output of `printf %s 'TEXT' | base64`"
        )
    return key


def _as_cloud_event(alert: Alert) -> tuple[bytes, str]:
    """In structured mode, so that the signature covers the attributes too."""
    event = event_attributes(alert) | {"datacontenttype": "application/json", "data": alert}
    return msgspec.json.encode(event), "application/cloudevents+json"


def _as_slack(alert: Alert) -> tuple[bytes, str]:
    summary = format_summary(alert)
    line = f"{alert.state.upper()} {alert.kind} on {alert.source} at {alert.time:%Y-%m-%d %H:%M:%S %Z}: {summary}"
    return msgspec.json.encode({"text": html.escape(line, quote=False), "mrkdwn": False}), "application/json"
