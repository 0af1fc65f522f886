"""The embedded Kafka broker and the processes around it."""
