"""Procedural scenes and faults. Needs no torch."""
