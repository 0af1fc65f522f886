"""Whether each camera is being checked now: workers' heartbeats, the report made of them, and its incidents."""
