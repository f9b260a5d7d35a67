"""Errors that the user can correct."""


class WarehouseError(Exception):
    """The message states the cause and how to correct it."""
