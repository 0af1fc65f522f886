"""Moving alerts from `waiting` to `outgoing`: maintenance defers or drops them, and a site outage merges them."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from ...models.incidents import RESOLUTION_SUMMARIES, SIGNAL_LOSS, Alert, AlertState, ResolutionReason
from .filters import AlertFilter
from .inspection import read_open_incidents
from .outgoing import enqueue_notification
from .schema import open_queue_database

SITE_DARK = "site_dark"
UNNAMED_SITE = "fleet"
MIN_SITE_CAMERAS = 2
MIN_UNNAMED_SITE_CAMERAS = 3
NAMED_CAMERAS = 10
MUTE_CHECK_INTERVAL_SECONDS = 60
_REASON_PRECEDENCE: tuple[ResolutionReason, ...] = ("recovered", "adopted", "accepted", "expired")
"""A site outage ends with the last of these that any of its cameras ended with."""


class Policy(NamedTuple):
    is_muted: Callable[[str, float], bool]
    site_of: Callable[[str], str]
    gather_seconds: float


class _AlertHeader(NamedTuple):
    """A row of `waiting` without the encoded alert."""

    number: int
    id: str
    incident: str
    source: str
    kind: str
    state: AlertState
    reason: ResolutionReason | None
    arrived: float
    published: float
    """The Kafka record's timestamp. `Alert.time` comes from the camera's clock, so no decision uses it."""
    is_system: bool
    is_selected: bool
    was_muted: bool
    """Whether `published` was found muted. Extending a mute replaces its start, so this is stored."""

    @property
    def is_signal_loss(self) -> bool:
        return self.kind == SIGNAL_LOSS and self.state != "resolved"


class Router:
    """One connection, for one thread. Only one router may use a file at a time."""

    def __init__(self, path: Path, policy: Policy, alert_filter: AlertFilter) -> None:
        self._database = open_queue_database(path)
        self._policy = policy
        self._filter = alert_filter

    def close(self) -> None:
        self._database.close()

    def route_alerts(self, now: float) -> None:
        """Route each waiting alert that is ready. A signal loss blocks its incident's later alerts until gathered."""
        has_progressed = True
        while has_progressed:
            with self._database:
                has_progressed = self._route_once(now)

    def _route_once(self, now: float) -> bool:
        """Return whether a signal loss was routed, which can unblock further alerts."""
        headers = self._read_headers()
        by_incident = defaultdict(list)
        for header in headers:
            by_incident[header.incident].append(header)
        ready = {
            header.number for incident in by_incident.values() for header in self._apply_maintenance(incident, now)
        }
        gathering: dict[str, _AlertHeader] = {}
        for header in headers:
            if header.number not in ready or header.incident in gathering:
                continue
            if self._merge_into_outage(header, now):
                self._delete_alert(header)
            elif header.is_signal_loss and header.is_selected:
                gathering[header.incident] = header
            else:
                self._enqueue_alert(header, now)
        by_site = defaultdict(list)
        for header in gathering.values():
            by_site[self._policy.site_of(header.source)].append(header)
        due = {site: losses for site, losses in by_site.items() if self._is_gathered(losses[0], now)}
        for site, losses in due.items():
            self._route_signal_losses(site, losses, now)
        return bool(due)

    def _read_headers(self) -> list[_AlertHeader]:
        rows = self._database.execute(f"SELECT {', '.join(_AlertHeader._fields)} FROM waiting ORDER BY number")
        return [_AlertHeader(*row) for row in rows]

    def _is_gathered(self, first: _AlertHeader, now: float) -> bool:
        # `abs`, so that setting the system clock back does not extend the wait.
        return abs(now - first.arrived) >= self._policy.gather_seconds

    def _apply_maintenance(self, headers: Sequence[_AlertHeader], now: float) -> list[_AlertHeader]:
        """Drop the occurrences of one incident that lie within maintenance, and return the alerts not deferred."""
        ready = []
        is_deferred = False
        for occurrence in _split_occurrences(headers):
            first = occurrence[0]
            is_resolved = occurrence[-1].state == "resolved"
            # The resolution of an occurrence whose opening was notified is neither dropped nor deferred.
            ends_notified = is_resolved and first.state != "opened"
            if is_resolved and self._is_within_maintenance(occurrence):
                dropped = occurrence[:-1] if ends_notified else occurrence
                for header in dropped:
                    self._delete_alert(header)
                occurrence = occurrence[len(dropped) :]
            elif not ends_notified and self._is_muted(first, now):
                is_deferred = True
                self._record_mute(first)
            if not is_deferred:
                ready += occurrence
        return ready

    def _is_within_maintenance(self, occurrence: Sequence[_AlertHeader]) -> bool:
        first = occurrence[0]
        end = occurrence[-1].published
        start = end if first.was_muted else first.published
        # Both ends can lie in different repetitions of a window, with unmuted time between them.
        between = range(int(start) + 1, int(end), MUTE_CHECK_INTERVAL_SECONDS)
        if not self._is_muted(first, start) or not self._is_muted(first, end):
            return False
        return all(self._is_muted(first, timestamp) for timestamp in between)

    def _record_mute(self, header: _AlertHeader) -> None:
        if not header.was_muted and self._is_muted(header, header.published):
            self._database.execute("UPDATE waiting SET was_muted = 1 WHERE number = ?", [header.number])

    def _is_muted(self, header: _AlertHeader, timestamp: float) -> bool:
        # Of all camera patterns, only "*" matches the empty name.
        return self._policy.is_muted("" if header.is_system else header.source, timestamp)

    def _route_signal_losses(self, site: str, losses: Sequence[_AlertHeader], now: float) -> None:
        """Enqueue them singly or as a new outage. Joining an earlier outage would leave them unnotified."""
        cameras = sorted({loss.source for loss in losses})
        if len(cameras) < (MIN_UNNAMED_SITE_CAMERAS if site == UNNAMED_SITE else MIN_SITE_CAMERAS):
            for loss in losses:
                self._enqueue_alert(loss, now)
            return
        # From the alert's id, because its incident can reopen and start another outage.
        outage = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{SITE_DARK}/{losses[0].id}"))
        self._database.execute("INSERT OR IGNORE INTO outages (incident, site) VALUES (?, ?)", [outage, site])
        for loss in losses:
            self._database.execute(
                "INSERT INTO dark (incident, outage, is_notified) VALUES (?, ?, ?)",
                [loss.incident, outage, loss.state != "opened"],
            )
            self._delete_alert(loss)
        summary = f"{len(cameras)} cameras went dark: {', '.join(cameras[:NAMED_CAMERAS])}"
        if len(cameras) > NAMED_CAMERAS:
            summary += ", and more"
        self._enqueue_site_alert(_build_site_alert(outage, site, losses[0].published, summary, cameras), now)

    def _merge_into_outage(self, header: _AlertHeader, now: float) -> bool:
        """Update the outage that its incident belongs to, if any. Return whether `site_dark` replaces this alert."""
        member = self._database.execute(
            """SELECT outage, is_notified, site, reason FROM dark JOIN outages ON outages.incident = outage
            WHERE dark.incident = ?""",
            [header.incident],
        ).fetchone()
        if member is None:
            return False
        if header.is_signal_loss:
            return True
        outage = member["outage"]
        # An update to another kind means that frames arrive again. Alerts of release 0.4.0 have no reason.
        reason = max(member["reason"], header.reason or "recovered", key=_REASON_PRECEDENCE.index)
        self._database.execute("DELETE FROM dark WHERE incident = ?", [header.incident])
        self._database.execute("UPDATE outages SET reason = ? WHERE incident = ?", [reason, outage])
        if not self._database.execute("SELECT 1 FROM dark WHERE outage = ?", [outage]).fetchone():
            self._database.execute("DELETE FROM outages WHERE incident = ?", [outage])
            summary = self._summarize_resolution(member["site"], reason)
            self._enqueue_site_alert(
                _build_site_alert(outage, member["site"], header.published, summary, [], reason), now
            )
        return header.state == "resolved" and not member["is_notified"]

    def _summarize_resolution(self, site: str, reason: ResolutionReason) -> str:
        if reason != "recovered":
            return f"not all cameras recovered; at least one incident ended as: {RESOLUTION_SUMMARIES[reason]}"
        dark_cameras = {alert.source for alert in read_open_incidents(self._database) if alert.kind == SIGNAL_LOSS}
        dark_count = sum(self._policy.site_of(camera) == site for camera in dark_cameras)
        if dark_count:
            return f"the cameras of this outage recovered; others of the site with an open signal_loss: {dark_count}"
        return "all cameras are back"

    def _enqueue_site_alert(self, alert: Alert, now: float) -> None:
        if self._filter.accepts_state(alert.state):
            enqueue_notification(self._database, alert.id, alert.incident, msgspec.json.encode(alert), now)

    def _enqueue_alert(self, header: _AlertHeader, now: float) -> None:
        if header.is_selected:
            (body,) = self._database.execute("SELECT alert FROM waiting WHERE number = ?", [header.number]).fetchone()
            enqueue_notification(self._database, header.id, header.incident, body, now)
        self._delete_alert(header)

    def _delete_alert(self, header: _AlertHeader) -> None:
        self._database.execute("DELETE FROM waiting WHERE number = ?", [header.number])


def _split_occurrences(headers: Sequence[_AlertHeader]) -> Iterator[list[_AlertHeader]]:
    """Split an incident's alerts after each `resolved`, because the incident can reopen."""
    occurrence = []
    for header in headers:
        occurrence.append(header)
        if header.state == "resolved":
            yield occurrence
            occurrence = []
    if occurrence:
        yield occurrence


def _build_site_alert(
    outage: str, site: str, timestamp: float, summary: str, cameras: list[str], reason: ResolutionReason | None = None
) -> Alert:
    """Return the `resolved` alert of `outage` if there is a `reason`, and else its `opened` alert."""
    state = "resolved" if reason else "opened"
    return Alert(
        id=str(uuid.uuid5(uuid.UUID(outage), state)),
        incident=outage,
        monitor="camera",
        source=site,
        kind=SITE_DARK,
        state=state,
        time=datetime.fromtimestamp(timestamp, UTC),
        seq=None,
        summary=summary,
        evidence={"cameras": cameras},
        reason=reason,
    )
