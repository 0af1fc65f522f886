"""Control records that are written while a reader loads the control topic."""

from support import wait_for

from framewatch.streams import clients
from framewatch.streams.control import Accept, ControlReader, publish


def test_a_control_record_written_during_startup_is_applied(cluster, monkeypatch):
    publish(cluster.settings, [Accept("gate", "before")])
    original_poll = clients.poll

    def publish_and_poll(consumer, seconds):
        """Runs after the end offset is read and before the first fetch, which then returns both records."""
        monkeypatch.setattr(clients, "poll", original_poll)
        publish(cluster.settings, [Accept("roof", "during")])
        return original_poll(consumer, seconds)

    monkeypatch.setattr(clients, "poll", publish_and_poll)
    with ControlReader(cluster.settings) as controls:
        assert controls.accepted("gate") == "before"
        publish(cluster.settings, [Accept("yard", "after")])
        wait_for(lambda: controls.poll(0.1) or controls.accepted("yard"))
        assert controls.accepted("roof") == "during"
