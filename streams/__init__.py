"""Kafka topics, messages, agents, the sender and alert consumers."""
