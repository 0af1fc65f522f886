"""The filters of `framewatch alerts`."""

from collections.abc import Sequence
from typing import NamedTuple

from ...models.incidents import Alert, AlertState
from ..sections import matches

SYSTEM_SCOPE = "system"


def is_system_alert(alert: Alert) -> bool:
    """Whether it is about a monitor or the broker, so that its `source` is not a camera."""
    return alert.evidence.get("scope") == SYSTEM_SCOPE


class AlertFilter(NamedTuple):
    """An empty sequence accepts every value."""

    monitors: Sequence[str] = ()
    sources: Sequence[str] = ()
    kinds: Sequence[str] = ()
    states: Sequence[str] = ()

    def accepts_alert(self, alert: Alert) -> bool:
        return (
            matches(alert.source, self.sources or ["*"])
            and (not self.monitors or alert.monitor in self.monitors)
            and (not self.kinds or alert.kind in self.kinds)
            and self.accepts_state(alert.state)
        )

    def accepts_notification(self, alert: Alert) -> bool:
        """A system alert affects every camera, so `sources` does not apply to it."""
        return (self._replace(sources=()) if is_system_alert(alert) else self).accepts_alert(alert)

    def accepts_state(self, state: AlertState) -> bool:
        return not self.states or state in self.states
