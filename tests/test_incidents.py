import itertools
import re
import uuid

import msgspec
import numpy as np
import pytest

from framewatch.models.incidents import REOPEN_SECONDS, Incidents, Moment, PendingResolution, build_resolved_alert


def observe(kinds, open_after=1, resolve_after=2):
    incidents = Incidents()
    moments = (Moment("camera", "bus", "s", seq, 1.8e9 + seq) for seq in range(len(kinds)))
    alerts = (
        incidents.observe(None if kind == "." else kind, moment, open_after=open_after, resolve_after=resolve_after)
        for kind, moment in zip(kinds, moments, strict=True)
    )
    return [alert for alert in alerts if alert]


@pytest.mark.parametrize(
    ("kinds", "open_after", "expected"),
    [
        ("..aaaa...", 1, [(2, "opened"), (7, "resolved")]),
        ("a.a.a..", 1, [(0, "opened"), (6, "resolved")]),
        ("aabbaa..", 1, [(0, "opened"), (2, "updated"), (4, "updated"), (7, "resolved")]),
        ("a.a.a..", 2, []),
        ("aa.b.b..", 2, [(1, "opened"), (7, "resolved")]),
    ],
)
def test_a_lasting_problem_is_one_incident(kinds, open_after, expected):
    assert [(alert.seq, alert.state) for alert in observe(kinds, open_after)] == expected


@pytest.mark.parametrize("seed", range(20))
def test_alerts_are_well_formed_and_repeatable(seed):
    rng = np.random.default_rng(seed)
    kinds, policy = "".join(rng.choice(list("...ab"), 300)) + "....", rng.integers(1, 4, 2)
    alerts = observe(kinds, *policy)
    assert re.fullmatch("(ou*r)+", "".join(alert.state[0] for alert in alerts))
    assert len({alert.id for alert in alerts}) == len(alerts)
    assert alerts == observe(kinds, *policy)


def make_moment(seq):
    return Moment("camera", "bus", "s", seq, 1.8e9 + seq / 10)


def observe_at_10_fps(incidents, kinds, first_seq=0):
    """Use the camera monitor's policy. In `kinds`, "." is no fault and "s" skips the backoff like signal_loss."""
    alerts = (
        incidents.observe(
            None if kind == "." else kind,
            make_moment(seq),
            open_after=1,
            resolve_after=10,
            reopen_seconds=REOPEN_SECONDS,
            skip_backoff=kind == "s",
        )
        for seq, kind in enumerate(kinds, first_seq)
    )
    return [alert for alert in alerts if alert]


QUIET_PERIOD = "." * (10 * REOPEN_SECONDS + 20)


def test_a_return_to_an_earlier_kind_is_an_update():
    incidents = Incidents()
    alerts = observe_at_10_fps(incidents, "asa")
    assert [(alert.state, alert.kind) for alert in alerts] == [("opened", "a"), ("updated", "s"), ("updated", "a")]
    assert incidents.kind == "a"


@pytest.mark.parametrize("cycle", ["ab", "abc", "a" * 20 + "b" * 20, "a" * 50 + "s", "a" + "." * 29 + "b" + "." * 29])
@pytest.mark.parametrize("last_kind", "ab")
def test_alternating_kinds_do_not_flood_and_the_lasting_kind_is_notified(cycle, last_kind):
    alerts = observe_at_10_fps(Incidents(), cycle * (6000 // len(cycle)) + last_kind * 640)
    assert len(alerts) <= 11
    assert alerts[-1].kind == last_kind


def test_a_fault_that_is_observed_once_is_notified_during_the_backoff():
    alerts = observe_at_10_fps(Incidents(), "sabababs")
    assert (alerts[-1].kind, alerts[-1].seq) == ("s", 7)


def test_a_returning_fault_is_one_incident_with_a_count():
    alerts = observe_at_10_fps(Incidents(), ("a" + "." * 29) * 200 + QUIET_PERIOD)
    assert [(alert.state, alert.seq, alert.occurrences, alert.reopened) for alert in alerts] == [
        ("opened", 0, 1, False),
        ("resolved", 10, 1, False),
        ("opened", 30, 2, True),
        ("resolved", 199 * 30 + 1 + 10 * REOPEN_SECONDS, 200, True),
    ]
    assert len({alert.incident for alert in alerts}) == 1
    assert alerts[-1].summary == "back to normal, after 200 occurrences"


@pytest.mark.parametrize("kinds", ["a" + QUIET_PERIOD + "a", "a" + "." * 20 + "b"], ids=["later", "another kind"])
def test_an_unrelated_fault_is_a_new_incident(kinds):
    first, _, second = observe_at_10_fps(Incidents(), kinds)
    assert second.incident != first.incident
    assert second.occurrences == 1


def test_reopening_is_opt_in():
    assert len({alert.incident for alert in observe("a..a..a..")}) == 3


def test_an_accepted_incident_skips_the_quiet_period_and_is_not_reopened():
    incidents = Incidents()
    observe_at_10_fps(incidents, "a" + "." * 20 + "a")
    incidents.set_pending_resolution(PendingResolution("accepted"))
    resolved, opened = observe_at_10_fps(incidents, "." * 10 + "a", first_seq=22)
    assert resolved.reason == "accepted"
    assert opened.incident != resolved.incident


def test_an_open_incident_of_release_0_4_keeps_its_alert_ids():
    incident_id = uuid.uuid4()
    stored = {"open_id": str(incident_id), "kind": "a", "announced": ["a/"], "streak": 0, "count": 1}
    updated, resolved = observe_at_10_fps(msgspec.convert(stored, Incidents), "ab" + "." * 10)
    assert updated.id == str(uuid.uuid5(incident_id, "updated/b/"))
    assert resolved.id == str(uuid.uuid5(incident_id, "resolved/"))


@pytest.mark.parametrize("seed", range(20))
def test_ids_are_distinct_and_the_latest_alert_gives_the_id_of_the_resolution(seed):
    rng = np.random.default_rng(seed)
    runs = zip(rng.choice(list("...abs"), 60), rng.choice([1, 5, 30, 3100], 60, p=[0.3, 0.3, 0.35, 0.05]), strict=True)
    alerts = observe_at_10_fps(Incidents(), "".join(str(kind) * int(length) for kind, length in runs) + QUIET_PERIOD)
    assert len({alert.id for alert in alerts}) == len(alerts)
    assert any(alert.reopened for alert in alerts)
    for previous, alert in itertools.pairwise(alerts):
        if alert.state == "resolved":
            expired = build_resolved_alert(previous, "expired", alert.time)
            assert (expired.id, expired.state, expired.reason) == (alert.id, "resolved", "expired")
