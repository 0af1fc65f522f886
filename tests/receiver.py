"""A webhook receiver on loopback that records CloudEvents and fails on demand."""

import json
from contextlib import contextmanager
from http import HTTPStatus

from programs import http_server
from standardwebhooks import Webhook as Verifier
from standardwebhooks import WebhookVerificationError

SECRET = "whsec_c2VjcmV0IGtleSBvZiB0aGUgdGVzdHM="


class Receiver:
    """Tests may change `get_status` and `response_headers` while it runs. Alerts are dictionaries."""

    def __init__(self, secret=None):
        self._verifier = Verifier(secret) if secret else None
        self.url = None
        self.get_status = lambda alert: HTTPStatus.NO_CONTENT
        self.response_headers = {}
        self.attempted = []
        self.accepted = []

    def get_accepted_ids(self):
        return [alert["id"] for alert in self.accepted]

    def handle_request(self, request):
        alert = json.loads(request.body)["data"]
        status = self.get_status(alert) if self._has_valid_signature(request) else HTTPStatus.BAD_REQUEST
        self.attempted.append(alert)
        if status < HTTPStatus.MULTIPLE_CHOICES:
            self.accepted.append(alert)
        request.send_response(status)
        for name, value in self.response_headers.items():
            request.send_header(name, value)
        request.end_headers()

    def _has_valid_signature(self, request):
        try:
            if self._verifier:
                self._verifier.verify(request.body, dict(request.headers))
        except WebhookVerificationError:
            return False
        return True


@contextmanager
def run_receiver(secret=None, port=0):
    """With a `secret`, a post that the reference library cannot verify gets status 400."""
    receiver = Receiver(secret)
    with http_server(receiver.handle_request, port) as url:
        receiver.url = url
        yield receiver
