"""The study of drift against accuracy."""
