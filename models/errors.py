"""Errors that a user can correct."""


class ExperimentError(Exception):
    """An invalid experiment. The message names the cause and the remedy."""
