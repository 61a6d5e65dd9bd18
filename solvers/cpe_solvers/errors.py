"""The base of every error that the toolkit raises on purpose."""


class Error(Exception):
    """Bad input, or a request that cannot be met. The message names the cause."""
