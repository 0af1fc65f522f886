"""The web console: its history, what feeds that, and its pages."""
