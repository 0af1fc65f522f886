"""Thin commands. Each imports its heavy modules when called."""
