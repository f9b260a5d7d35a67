"""The clock for stored timestamps."""

from datetime import UTC, datetime


def get_utc_now() -> datetime:
    """The current UTC time as a naive datetime, which is how tables store it."""
    return datetime.now(UTC).replace(tzinfo=None)
