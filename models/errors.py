"""Errors whose message is meant for the user, and the exit statuses they lead to."""

EXIT_CHECK_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_FAILED = 70


class InputError(ValueError):
    """A file, record or setting cannot be used. The message names the cause."""
