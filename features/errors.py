"""Errors that the user can correct."""


class FeatureError(Exception):
    """An invalid feature. The message names the feature and the cause."""


class LookAheadError(FeatureError):
    """A feature's value at a bar depends on later bars."""
