"""Approaches to a runway: where aircraft fly, and poses drawn from that."""
