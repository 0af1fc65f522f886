import json
import signal

import httpx
import pytest
from cloudevents.core.bindings import http, kafka
from cluster import Cluster
from programs import http_server
from receiver import SECRET, run_receiver
from standardwebhooks import Webhook as Verifier
from support import alert, json_lines, wait_for

from framewatch.infra.broker import EmbeddedBroker, free_port
from framewatch.streams.alerts import consume_alerts
from framewatch.streams.notify.inspection import get_queue_statuses
from framewatch.streams.notify.webhook import DeliveryError, Webhook
from framewatch.streams.sections import WebhookSettings
from framewatch.streams.wire import alert_record

NOW = 1.8e9


def test_slack_gets_names_as_text_and_failures_never_quote_the_url():
    bodies, statuses = [], [200, 400, 503, 302]
    with http_server(lambda request: bodies.append(request.body) or (statuses.pop(0), b"")) as url:
        webhook = Webhook(WebhookSettings(url=f"{url}/hunter2", format="slack"))
        webhook.post(alert("<!channel> & <http://x|y>"))
        for status in ("400", "503", "302"):
            with pytest.raises(DeliveryError, match=f"^status {status}$"):
                webhook.post(alert("gate"))
    with pytest.raises(DeliveryError, match=r"^ConnectError$"):
        webhook.post(alert("gate"))
    assert "on &lt;!channel&gt; &amp; &lt;http://x|y&gt; at" in json.loads(bodies[0])["text"]


def publish(cluster, *alerts):
    for record in (alert_record(f"{cluster.prefix}.alerts", each) for each in alerts):
        cluster.producer.send(record.topic, record.value, record.key, record.headers).get(30)


def test_the_consumer_commits_only_what_its_handler_has_finished(cluster):
    publish(cluster, *(alert("gate", incident=name) for name in "abbcd"))
    cluster.send("alerts", "gate", b"not JSON").get(30)
    publish(cluster, alert("gate", incident="e"))
    handled = []

    def handle(received):
        handled.append(received.incident)
        if len(handled) in (3, 6):
            raise RuntimeError("the pager is down")

    for _ in range(2):
        with pytest.raises(RuntimeError, match="pager"):
            consume_alerts(handle, f"{cluster.prefix}.pager", cluster.settings)
    assert "".join(handled) == "abccde"


def test_the_cloudevents_sdk_reads_the_topic_and_the_command_filters_it(cluster):
    publish(cluster, alert("tor/süd 1", kind="replay"), alert("tor/süd 1", "resolved"), alert("roof", kind="replay"))
    record = next(each for each in cluster.records("alerts") if each.key != b"roof")
    event = kafka.from_binary_event(kafka.KafkaMessage(dict(record.headers), record.key, record.value))
    assert (event.get_type(), event.get_subject()) == ("framewatch.camera.incident.opened", "tor/süd 1")
    assert (event.get_id(), event.get_time().timestamp()) == (event.get_data()["id"], NOW)
    (line,) = json_lines(cluster.run("alerts", "--no-follow", "--json", "--source", "tor*", "--kind", "replay"))
    assert line == event.get_data()
    assert "choose from" in cluster.run("alerts", "--kind", "replya", status=2).stderr


def test_forwarding_loses_nothing_while_the_receiver_is_down_and_the_forwarder_is_killed(cluster):
    port, received = free_port(), []
    env = {"FRAMEWATCH_WEBHOOK__URL": f"http://127.0.0.1:{port}/hunter2", "FRAMEWATCH_WEBHOOK__SECRET": SECRET}
    cluster.run("mute", "gate-*", "--minutes", 10)
    publish(cluster, alert("gate-1"), *(alert("roof", incident=str(number)) for number in range(5)))
    forwarder = cluster.start("alerts", "--forward", **env)
    wait_for(lambda: "the webhook failed" in cluster.log())
    forwarder.kill()
    publish(cluster, alert("roof", incident="5"))

    def receive(request):
        Verifier(SECRET).verify(request.body, dict(request.headers))
        received.append(http.from_http_event(http.HTTPMessage(dict(request.headers), request.body)).get_data())
        return (500 if len(received) == 3 else 204), b""

    with http_server(receive, port):
        cluster.start("alerts", "--forward", **env)
        wait_for(lambda: len(received) >= 7)
        assert "".join(each["incident"] for each in received) == "0122345"
        cluster.run("mute", "gate-*", "--minutes", 0)
        assert wait_for(lambda: received[7:])[0]["source"] == "gate-1"
    assert "hunter2" not in cluster.log()


def get_health(cluster, index=0):
    return httpx.get(f"{cluster.address_of('webhook', index)}/health")


def read_metric(cluster, name, index=0):
    return cluster.metric("webhook", name, index)[()]


def test_a_wrong_secret_holds_notifications_until_a_restart_corrects_it(cluster):
    alerts = [
        alert("roof"),
        alert("roof", "resolved"),
        alert("roof", incident="oversized"),
        alert("roof", incident="last"),
    ]
    publish(cluster, *alerts)
    with run_receiver(SECRET) as receiver:
        command = ("alerts", "--webhook", receiver.url)
        forwarder = cluster.start(*command, FRAMEWATCH_WEBHOOK__SECRET="whsec_dHlwbw==")
        wait_for(lambda: read_metric(cluster, "notifications_held") == 4)
        assert get_health(cluster).status_code == 503
        assert read_metric(cluster, "notification_failures_total") >= 3
        assert read_metric(cluster, "notifications_oldest_seconds") > 0
        forwarder.terminate()
        assert forwarder.wait(30) == 0

        receiver.get_status = lambda posted: 413 if posted["incident"] == "oversized" else 204
        cluster.start(*command, FRAMEWATCH_WEBHOOK__SECRET=SECRET)
        wait_for(lambda: read_metric(cluster, "notifications_delivered_total", 1) == 3)
        assert receiver.get_accepted_ids() == [alerts[0].id, alerts[1].id, alerts[3].id]
        assert "held notifications: 1" in get_health(cluster, 1).text
        (listed,) = json_lines(cluster.run("notifications", "--json"))
        assert (listed["id"], listed["status"], listed["error"]) == (alerts[2].id, "held", "status 413")

        receiver.get_status = lambda posted: 204
        cluster.run("notifications", "--retry", "--all")
        wait_for(lambda: get_health(cluster, 1).status_code == 200)
        assert receiver.get_accepted_ids()[3:] == [alerts[2].id]
        assert read_metric(cluster, "notifications_oldest_seconds", 1) == 0


def test_a_full_queue_leaves_alerts_in_kafka_and_fails_the_health_check(cluster):
    alerts = [alert("roof", incident=str(index)) for index in range(10)]
    publish(cluster, *alerts)
    port = free_port()
    cluster.start("alerts", "--webhook", f"http://127.0.0.1:{port}", FRAMEWATCH_WEBHOOK__MAX_QUEUED="3")
    wait_for(lambda: read_metric(cluster, "notification_failures_total") >= 2)
    assert "webhook.max_queued" in get_health(cluster).text
    assert read_metric(cluster, "notifications_queued") == 3
    assert get_queue_statuses(cluster.settings)["webhook"].total_count == 3
    with run_receiver(port=port) as receiver:
        wait_for(lambda: len(receiver.accepted) >= len(alerts))
    assert receiver.get_accepted_ids() == [published.id for published in alerts]


def test_a_broker_outage_is_notified_once_across_a_restart_while_delivery_continues(tmp_path):
    with (
        EmbeddedBroker(tmp_path / "kafka") as broker,
        Cluster(broker.address, "outage", tmp_path) as cluster,
        run_receiver() as receiver,
    ):

        def start_forwarder():
            return cluster.start("alerts", "--webhook", receiver.url, FRAMEWATCH_COVERAGE__MAX_LAG_SECONDS="5")

        publish(cluster, alert("roof"))
        receiver.get_status = lambda posted: 429
        forwarder = start_forwarder()
        wait_for(lambda: any(posted["source"] == "roof" for posted in receiver.attempted))
        wait_for(lambda: "no contact" not in get_health(cluster).text)
        # On a slow machine the first connection can itself count as an outage.
        start_count = get_queue_statuses(cluster.settings)["webhook"].total_count
        broker.process.send_signal(signal.SIGSTOP)
        try:
            receiver.get_status = lambda posted: 204
            wait_for(lambda: len(receiver.accepted) > start_count)
            assert "no contact with the broker" in get_health(cluster).text
            wait_for(lambda: read_metric(cluster, "notifications_queued") == 0)
            forwarder.kill()
            start_forwarder()
            wait_for(lambda: get_health(cluster, 1).status_code == 503)
        finally:
            broker.process.send_signal(signal.SIGCONT)
        publish(cluster, alert("gate"))
        wait_for(lambda: receiver.accepted[-1]["source"] == "gate")
        opened, resolved = receiver.accepted[start_count:-1]
    assert alert("roof").id in receiver.get_accepted_ids()[:start_count]
    assert (opened["monitor"], opened["source"], opened["kind"]) == ("camera", "kafka", "broker_unreachable")
    assert (opened["state"], opened["evidence"]) == ("opened", {"scope": "system"})
    assert (resolved["incident"], resolved["reason"]) == (opened["incident"], "recovered")
