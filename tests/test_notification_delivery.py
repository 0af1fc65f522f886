"""Posting, holding, retrying and discarding, against a receiver on loopback and without Kafka."""

import json
import random
import time
from contextlib import closing, suppress
from email.utils import formatdate

import pytest
from programs import http_server
from prometheus_client import CollectorRegistry
from receiver import run_receiver
from support import alert
from typer.testing import CliRunner

from framewatch.cli.alerts import app
from framewatch.cli.console import alert_line
from framewatch.models.errors import InputError
from framewatch.streams.notify.delivery import DeliveryWorker
from framewatch.streams.notify.filters import AlertFilter
from framewatch.streams.notify.inspection import get_queue_status, list_notifications
from framewatch.streams.notify.intake import AlertIntake
from framewatch.streams.notify.metrics import get_queue_failure_reason
from framewatch.streams.notify.outgoing import OutgoingQueue
from framewatch.streams.notify.routing import Policy, Router
from framewatch.streams.notify.webhook import DeliveryError, Webhook
from framewatch.streams.sections import WebhookSettings
from framewatch.streams.settings import Settings


class DeliveryHarness:
    """A delivery worker on a simulated clock."""

    def __init__(self, path, receiver):
        self.path = path
        self.seconds = 0
        self.queue = OutgoingQueue(path)
        self.webhook = Webhook(WebhookSettings(url=receiver.url))
        self._worker = DeliveryWorker(self.queue, self.webhook, CollectorRegistry(), lambda: self.seconds)

    def close(self):
        self.queue.close()
        self.webhook.close()

    def enqueue(self, *alerts):
        now = time.time()
        with closing(AlertIntake(self.path, AlertFilter())) as intake:
            intake.add_alerts([(queued, now) for queued in alerts], now)
        with closing(Router(self.path, Policy(lambda *_: False, lambda _: "fleet", 0), AlertFilter())) as router:
            router.route_alerts(now)

    def run_for(self, seconds):
        end = self.seconds + seconds
        while self.seconds < end:
            if not self._worker.deliver_next():
                self.seconds += 0.5

    def get_statuses(self):
        return {notification.id: notification.status for notification in list_notifications(self.path)}

    def run_command(self, *arguments):
        command = ["notifications", "--data-dir", str(self.path.parent), *arguments]
        return CliRunner().invoke(app, command, catch_exceptions=False).stdout


@pytest.fixture
def receiver():
    with run_receiver() as running:
        yield running


@pytest.fixture
def harness(tmp_path, receiver):
    with closing(DeliveryHarness(tmp_path / "framewatch.webhook.sqlite", receiver)) as created:
        yield created


def make_alert(incident, state="opened"):
    """Its id is `{incident}-{state}`."""
    return alert("roof", state, incident=incident)


def post_alert(url, posted, **settings):
    with closing(Webhook(WebhookSettings(url=url, **settings))) as webhook:
        webhook.post(posted)


@pytest.mark.parametrize("status", [302, 400, 403, 413, 422, 500, 503])
def test_a_post_that_keeps_failing_is_held_and_the_rest_are_delivered(harness, receiver, status):
    receiver.get_status = lambda posted: status if posted["incident"] == "a" else 204
    harness.enqueue(make_alert("a"), make_alert("b"), make_alert("b", "resolved"))
    harness.run_for(5)
    assert receiver.get_accepted_ids() == ["b-opened", "b-resolved"]
    assert harness.get_statuses() == {"a-opened": "held"}
    assert "held notifications: 1" in get_queue_failure_reason(get_queue_status(harness.path), Settings())


@pytest.mark.parametrize("status", [408, 429, 500, 503])
def test_a_receiver_that_is_down_gets_everything_in_order_after_backoff(harness, receiver, status):
    receiver.get_status = lambda posted: status
    harness.enqueue(*map(make_alert, "abcde"))
    harness.run_for(300)
    assert set(harness.get_statuses().values()) == {"queued"}
    assert len(receiver.attempted) <= 22
    receiver.get_status = lambda posted: 204
    harness.run_for(61)
    assert [posted["incident"] for posted in receiver.accepted] == list("abcde")


def test_a_notification_queued_for_longer_than_stall_seconds_is_unhealthy(harness):
    harness.enqueue(make_alert("a"))
    status = get_queue_status(harness.path)
    assert get_queue_failure_reason(status, Settings()) is None
    stalled = status._replace(oldest_queued_at=status.oldest_queued_at - 61)
    assert "queued notifications: 1" in get_queue_failure_reason(stalled, Settings())


def test_later_alerts_of_a_held_incident_are_held_and_retried_in_order(harness, receiver):
    receiver.get_status = lambda posted: 400 if posted["state"] == "opened" else 204
    harness.enqueue(make_alert("a"), make_alert("b"))
    harness.run_for(1)
    harness.enqueue(make_alert("a", "resolved"))
    harness.run_for(1)
    assert harness.get_statuses() == {"a-opened": "held", "b-opened": "held", "a-resolved": "held"}
    receiver.get_status = lambda posted: 204
    assert json.loads(harness.run_command("--retry", "a-resolved", "--json")) == {"retried": 2}
    assert get_queue_status(harness.path).held_count == 3
    harness.run_for(1)
    assert receiver.get_accepted_ids() == ["a-opened", "a-resolved"]
    assert harness.get_statuses() == {"b-opened": "held"}


def test_held_notifications_are_delivered_without_an_operator_once_the_receiver_accepts_them(harness, receiver):
    receiver.get_status = lambda posted: 404
    harness.enqueue(*map(make_alert, "abc"))
    harness.run_for(1)
    receiver.get_status = lambda posted: 413 if posted["incident"] == "a" else 204
    harness.run_for(60)
    assert receiver.get_accepted_ids() == ["b-opened", "c-opened"]
    assert harness.get_statuses() == {"a-opened": "held"}


def test_discarding_a_notification_releases_the_rest_of_its_incident(harness, receiver):
    receiver.get_status = lambda posted: 400 if posted["state"] == "opened" else 204
    harness.enqueue(make_alert("a"), make_alert("a", "resolved"), make_alert("b"))
    harness.run_for(1)
    assert "opened black on roof: status 400 (failures: 1)" in harness.run_command()
    harness.run_command("--discard", "a-opened")
    harness.run_for(1)
    assert receiver.get_accepted_ids() == ["a-resolved"]
    harness.enqueue(make_alert("c"))
    assert json.loads(harness.run_command("--discard", "--all", "--json")) == {"discarded": 1}
    assert harness.get_statuses() == {"c-opened": "queued"}


def test_discarding_a_notification_during_its_post_deletes_no_other(harness):
    harness.enqueue(make_alert("a"))
    in_flight = harness.queue.get_next()
    harness.run_command("--discard", "a-opened")
    harness.enqueue(make_alert("b"))
    harness.queue.record_delivery(in_flight)
    assert harness.get_statuses() == {"b-opened": "queued"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--discard"], "either IDs or --all"),
        (["--discard", "--all", "a-opened"], "either IDs or --all"),
        (["--discard", "--retry", "--all"], "not both"),
        (["--discard", "a-opened", "missing"], "has the id 'missing'"),
        (["--all"], "need --retry or --discard"),
        (["--name", "pager"], "choose --name from webhook"),
    ],
)
def test_a_refused_command_changes_nothing(harness, arguments, message):
    harness.enqueue(make_alert("a"))
    with pytest.raises(InputError, match=message):
        harness.run_command(*arguments)
    assert harness.get_statuses() == {"a-opened": "queued"}


@pytest.mark.parametrize("seed", range(4))
def test_random_failures_lose_nothing_and_keep_each_incident_in_order(harness, receiver, seed):
    rng = random.Random(seed)
    states = ["opened", "updated", "resolved"]
    receiver.get_status = lambda posted: rng.choice([204, 204, 400, 429, 500, 500, 500])
    for state in states:
        harness.enqueue(*(make_alert(incident, state) for incident in "abcde"))
        harness.run_for(20)
    receiver.get_status = lambda posted: 204
    harness.run_for(700)
    for incident in "abcde":
        assert [posted["state"] for posted in receiver.accepted if posted["incident"] == incident] == states


@pytest.mark.parametrize("format_value", [str, lambda seconds: formatdate(time.time() + seconds, usegmt=True)])
def test_retry_after_is_obeyed_as_seconds_and_as_a_date(harness, receiver, format_value):
    receiver.get_status = lambda posted: 503
    harness.enqueue(make_alert("a"), make_alert("b"))
    receiver.response_headers = {"Retry-After": format_value(120)}
    harness.run_for(100)
    assert len(receiver.attempted) == 1
    harness.run_for(21)
    assert len(receiver.attempted) == 2


@pytest.mark.parametrize(
    ("value", "expected_seconds"),
    [
        ("soon", 0),
        ("-5", 0),
        ("Sun, 06 Nov 1994 08:49:37 GMT", 0),
        ("Fri, 31 Feb 2999 00:00:00 GMT", 0),
        ("9" * 400, 3600),
    ],
    ids=["text", "negative", "past", "invalid_date", "huge"],
)
def test_an_unusable_retry_after_is_ignored_or_limited(receiver, value, expected_seconds):
    receiver.get_status = lambda posted: 503
    receiver.response_headers = {"Retry-After": value}
    with pytest.raises(DeliveryError) as raised:
        post_alert(receiver.url, alert("roof"))
    assert raised.value.retry_after_seconds == expected_seconds


def test_a_response_that_arrives_byte_by_byte_times_out():
    def respond_slowly(request):
        with suppress(OSError):
            for byte in b"HTTP/1.0 200 OK\r\nX-Padding: " + b"x" * 200 + b"\r\n\r\n":
                request.wfile.write(bytes([byte]))
                time.sleep(0.05)

    with http_server(respond_slowly) as url, pytest.raises(DeliveryError, match=r"no response within 0\.3 s"):
        post_alert(url, alert("roof"), timeout_seconds=0.3)


@pytest.mark.parametrize("secret", ["whsec_c2VjcmV0IGtleQ==", "c2VjcmV0IGtleQ==", "c2VjcmV0IGtleQ", "whsec_c2Vj-cmV0_"])
def test_the_reference_library_verifies_the_signature(secret):
    with run_receiver(secret) as receiver:
        post_alert(receiver.url, alert("roof"), secret=secret)
    assert receiver.get_accepted_ids() == [alert("roof").id]


@pytest.mark.parametrize("secret", ["my-secret_text!", "abcde", "whsec_abcde", "whsec_", "schlüssel"])
def test_a_secret_that_is_not_base64_is_refused(receiver, secret):
    with pytest.raises(InputError, match=r"webhook\.secret must be base64"):
        Webhook(WebhookSettings(url=receiver.url, secret=secret))


@pytest.mark.parametrize(("occurrences", "expected"), [(1, "back to normal"), (7, "back to normal (7 occurrences)")])
def test_slack_and_the_terminal_show_a_count_above_one(occurrences, expected):
    resolved = alert("roof", "resolved", summary="back to normal", occurrences=occurrences)
    bodies = []
    with http_server(lambda request: bodies.append(request.body) or (200, b"")) as url:
        post_alert(url, resolved, format="slack")
    assert json.loads(bodies[0])["text"].endswith(expected)
    assert alert_line(resolved).plain.endswith(expected)


@pytest.mark.parametrize("kind", ["monitor_down", "monitor_behind", "unmonitored", "invalid_zone"])
def test_the_kind_filter_accepts_coverage_kinds(kind):
    with pytest.raises(InputError, match=r"--forward needs the setting webhook\.url"):
        CliRunner().invoke(app, ["alerts", "--forward", "--kind", kind], catch_exceptions=False)
