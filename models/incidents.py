"""The incident state machine. A fault that lasts or keeps returning is one incident."""

import uuid
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from msgspec import Struct, structs

MonitorName = Literal["camera", "fod", "drift"]
AlertState = Literal["opened", "updated", "resolved"]
ResolutionReason = Literal["recovered", "accepted", "adopted", "expired"]

SIGNAL_LOSS = "signal_loss"
RESOLUTION_SUMMARIES: dict[ResolutionReason, str] = {
    "recovered": "back to normal",
    "accepted": "accepted by an operator",
    "adopted": "still present, and adopted as the new normal",
    "expired": "expired without a sign of recovery",
}
REOPEN_SECONDS = 300
"""Stream time after a resolution in which the same kind reopens the incident."""
MAX_BACKOFF_EXPONENT = 6
"""Limits the backoff between updates for kinds that alternate to 2**6 - 1 = 63 s."""
_NAMESPACE = uuid.UUID("b1f5c1de-52a4-4c0e-9a53-6f0c7a1d9e42")


class Alert(Struct, kw_only=True):
    id: str
    """The same whenever this alert is delivered again."""
    incident: str
    monitor: MonitorName
    source: str
    kind: str
    state: AlertState
    time: datetime
    seq: int | None
    summary: str = ""
    evidence: dict[str, Any] = {}
    model: str | None = None
    reason: ResolutionReason | None = None
    """Why the incident ended. Set only when `state` is `resolved`."""
    occurrences: int = 1
    """How many times the fault has started during this incident."""
    reopened: bool = False
    """The incident was resolved once before, and the fault returned."""


class Moment(NamedTuple):
    """Where in a source's stream something was seen."""

    monitor: MonitorName
    source: str
    session: str
    seq: int | None
    seconds: float


class PendingResolution(Struct):
    """Why the open incident will not end as `recovered`: the monitor's reference changed while it was open."""

    reason: ResolutionReason
    summary: str = ""
    """Replaces the reason's standard summary."""
    provisional: bool = False
    """Discarded if the fault is observed again, which shows that the change did not end it."""


class ResolvedIncident(Struct):
    """An incident that can still be reopened."""

    id: str
    topics: list[str]
    occurrences: int
    resolved_at: float
    """In stream seconds."""


class Incidents(Struct):
    """One source's incident, for one monitor."""

    open_id: str | None = None
    kind: str = ""
    """The kind that was observed last."""
    announced: list[str] = []
    """The open incident's notified topics (`kind/aspect`). The latest alert had the last one."""
    streak: int = 0
    """Observations in a row that speak for a change of state."""
    count: int = 0
    occurrences: int = 1
    reopened: bool = False
    fault_free_since: float | None = None
    """The stream time at which the open incident's fault stopped, or None while it is present."""
    notified_topic_seen_at: float = 0
    """The stream time at which `announced[-1]` was last observed."""
    repeated_update_count: int = 0
    """Updates that returned to a topic in `announced`."""
    pending_resolution: PendingResolution | None = None
    reopenable: list[ResolvedIncident] = []

    def observe(
        self,
        kind: str | None,
        moment: Moment,
        *,
        open_after: int,
        resolve_after: int,
        aspect: str = "",
        stream_seconds: float | None = None,
        reopen_seconds: float = 0,
        skip_backoff: bool = False,
    ) -> Alert | None:
        """Record one observation: a fault's `kind`, or None for no fault. Returns the alert that it causes.

        Args:
            open_after: Consecutive faulty observations that confirm a fault.
            resolve_after: Consecutive fault-free observations that resolve the incident.
            aspect: A new aspect of a kind causes an update, like a new kind.
            stream_seconds: A monotonic time for the timers. Defaults to `moment.seconds`.
            reopen_seconds: If positive, a kind that returns this soon after its resolution reopens the incident,
                which then resolves only after as many seconds without a fault.
            skip_backoff: Notify a change to `kind` at once. For a fault that is observed only once.
        """
        now = moment.seconds if stream_seconds is None else stream_seconds
        if kind is None:
            return self._observe_no_fault(moment, now, resolve_after, reopen_seconds)
        topic = f"{kind}/{aspect}"
        # Faults count up and their absence counts down, so that the two never add to one streak.
        self.streak = max(self.streak, 0) + 1
        is_ongoing = self.fault_free_since is None and self.announced[-1:] == [topic]
        if not is_ongoing and self.streak < open_after:
            return None
        self.streak = 0
        if not self.open_id:
            self.kind = kind
            self._open(topic, moment, now, reopen_seconds)
            return self._notify("opened", topic, moment, now)
        if self.fault_free_since is not None:
            self.fault_free_since = None
            self.occurrences += 1
        if self.pending_resolution and self.pending_resolution.provisional and kind == self.kind:
            self.pending_resolution = None
        self.kind = kind
        return self._update(topic, moment, now, skip_backoff)

    def set_pending_resolution(self, resolution: PendingResolution) -> None:
        """Make the open incident end as `resolution` when its fault is no longer observed."""
        if self.open_id:
            self.pending_resolution = resolution

    def resolve(self, moment: Moment, reason: ResolutionReason) -> Alert | None:
        """End the open incident now. Returns None if no incident is open."""
        if not self.open_id:
            return None
        alert = self._build_alert("resolved", "", moment)
        _set_reason(alert, reason)
        self.open_id = None
        self.announced = []
        self.streak = 0
        self.occurrences = 1
        self.reopened = False
        self.fault_free_since = None
        self.repeated_update_count = 0
        self.pending_resolution = None
        return alert

    def _observe_no_fault(self, moment: Moment, now: float, resolve_after: int, reopen_seconds: float) -> Alert | None:
        if not self.open_id:
            self.streak = 0
            return None
        self.streak = min(self.streak, 0) - 1
        if self.fault_free_since is None:
            self.fault_free_since = now
        if -self.streak < resolve_after:
            return None
        resolution = self.pending_resolution or PendingResolution("recovered")
        # An operator's decision takes effect at once, and a later fault is a new incident.
        if resolution.reason != "accepted":
            if self.reopened and now - self.fault_free_since < reopen_seconds:
                return None
            if reopen_seconds and not self.reopened:
                self.reopenable.append(ResolvedIncident(self.open_id, self.announced, self.occurrences, now))
        alert = self.resolve(moment, resolution.reason)
        assert alert
        _set_reason(alert, resolution.reason, resolution.summary)
        return alert

    def _open(self, topic: str, moment: Moment, now: float, reopen_seconds: float) -> None:
        self.reopenable = [incident for incident in self.reopenable if now - incident.resolved_at <= reopen_seconds]
        previous = next((incident for incident in reversed(self.reopenable) if topic in incident.topics), None)
        if previous:
            self.reopenable.remove(previous)
            self.open_id = previous.id
            self.occurrences = previous.occurrences + 1
            self.reopened = True
        else:
            self.count += 1
            self.open_id = str(uuid.uuid5(_NAMESPACE, repr((*moment, self.count))))

    def _update(self, topic: str, moment: Moment, now: float, skip_backoff: bool) -> Alert | None:
        if self.announced[-1:] == [topic]:
            self.notified_topic_seen_at = now
            return None
        if topic not in self.announced:
            return self._notify("updated", topic, moment, now)
        # Each return to an earlier topic doubles how long the notified one must be absent: 0, 1, 3, 7 s and so on.
        delay_seconds = 2 ** min(self.repeated_update_count, MAX_BACKOFF_EXPONENT) - 1
        if not skip_backoff and now - self.notified_topic_seen_at < delay_seconds:
            return None
        self.repeated_update_count += 1
        self.announced.remove(topic)
        return self._notify("updated", topic, moment, now, id_suffix=f"/{self.repeated_update_count}")

    def _notify(self, state: AlertState, topic: str, moment: Moment, now: float, id_suffix: str = "") -> Alert:
        self.announced.append(topic)
        self.notified_topic_seen_at = now
        return self._build_alert(state, topic + id_suffix, moment)

    def _build_alert(self, state: AlertState, topic: str, moment: Moment) -> Alert:
        assert self.open_id
        return Alert(
            id=_compute_alert_id(self.open_id, state, topic, self.reopened),
            incident=self.open_id,
            monitor=moment.monitor,
            source=moment.source,
            kind=self.kind,
            state=state,
            time=datetime.fromtimestamp(moment.seconds, UTC),
            seq=moment.seq,
            occurrences=self.occurrences,
            reopened=self.reopened,
        )


def build_resolved_alert(latest: Alert, reason: ResolutionReason, time: datetime) -> Alert:
    """Resolve an open incident from its `latest` alert alone, with the id that `Incidents.resolve` would give."""
    alert_id = _compute_alert_id(latest.incident, "resolved", "", latest.reopened)
    alert = structs.replace(latest, id=alert_id, state="resolved", time=time, seq=None, evidence={})
    _set_reason(alert, reason)
    return alert


def _compute_alert_id(incident_id: str, state: AlertState, topic: str, reopened: bool) -> str:
    """An incident is reopened at most once, so `reopened` suffices to separate the ids before and after."""
    prefix = "reopened/" if reopened else ""
    return str(uuid.uuid5(uuid.UUID(incident_id), f"{prefix}{state}/{topic}"))


def _set_reason(alert: Alert, reason: ResolutionReason, summary: str = "") -> None:
    alert.reason = reason
    alert.summary = summary or RESOLUTION_SUMMARIES[reason]
    if alert.occurrences > 1:
        alert.summary += f", after {alert.occurrences} occurrences"
