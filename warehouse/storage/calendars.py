"""Exchange calendars. Building one takes seconds, so each is cached in the home per year."""

import json
from datetime import date
from importlib.metadata import version

import polars as pl

from markets import clock
from markets.calendar import Calendar
from markets.definitions import MARKETS, MarketDefinition
from warehouse.storage.home import Home, write_atomically


def load_calendar(home: Home, market: str) -> Calendar:
    """Load the calendar of `market`, building and caching it if necessary."""
    definition = MARKETS[market]
    if definition.exchange is None:
        return Calendar(definition.week_mask)
    cache_key = (
        f"{definition.exchange}-{clock.get_current_time().year}-{version('exchange_calendars')}"
    )
    path = home.store / "calendars" / f"{cache_key}.json"
    if not path.exists():
        write_atomically(path, json.dumps(_list_holidays(definition), default=str).encode())
    first, last, *holidays = map(date.fromisoformat, json.loads(path.read_bytes()))
    holidays += [
        date.fromisoformat(f"{year}-{month_and_day}")
        for month_and_day, first_year in definition.annual_holidays.items()
        for year in range(first_year, last.year + 1)
    ]
    return Calendar(definition.week_mask, first, last, tuple(holidays))


def _list_holidays(definition: MarketDefinition) -> list[date]:
    """The exchange's first and last known sessions, followed by its holidays."""
    import exchange_calendars

    start = str(definition.calendar_start)
    sessions = list(exchange_calendars.get_calendar(definition.exchange, start).sessions.date)
    days = pl.date_range(sessions[0], sessions[-1], eager=True)
    closed = days.filter((days.dt.weekday() <= definition.days_a_week) & ~days.is_in(sessions))
    return [sessions[0], sessions[-1], *closed]
