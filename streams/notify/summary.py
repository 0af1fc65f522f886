"""An alert's summary, as the terminal and Slack show it."""

from ...models.incidents import Alert


def format_summary(alert: Alert) -> str:
    if alert.occurrences > 1:
        return f"{alert.summary} ({alert.occurrences} occurrences)"
    return alert.summary
