"""From alerts to notifications: maintenance windows, sites that go dark, and the webhook."""
