"""Seeded faults against all three monitors on real brokers: `make faults`."""
