"""Finds factors derived from prev_close that China's split-share reform makes uncertain.

From 2005, each company that was already listed gave bonus shares to its public holders once, at
the end of a suspension, and the exchange left prev_close unadjusted.
"""

from datetime import date

import polars as pl

from warehouse.storage.calendars import load_calendar
from warehouse.storage.home import Home

FIRST_REFORM = date(2005, 6, 17)
LAST_REFORM = date(2018, 12, 31)
FIRST_EXEMPT_LISTING = date(2006, 6, 19)
_OLD_CODES = r"^(600|601607|00[01]|0020([0-4]\d|50))"  # the ranges in use before that listing
_NARROW_LIMIT_START = date(2007, 1, 8)  # from this date, an unreformed stock has a 5% limit
_NARROW_LIMIT, _STANDARD_LIMIT = 0.05, 0.10
_PRICE_TOLERANCE = 0.011  # yuan

_date, _close, _reference = pl.col("date"), pl.col("close"), pl.col("prev_close")


def may_precede_reform() -> pl.Expr:
    """Whether a reform may occur at or after a bar, given only its code and date."""
    is_old = (_date < FIRST_EXEMPT_LISTING) | pl.col("symbol").str.contains(_OLD_CODES)
    return is_old & (_date <= LAST_REFORM)


def find_uncertain_steps(home: Home, bars: pl.DataFrame, is_from_listing: bool) -> pl.DataFrame:
    """The symbol and date of each sorted bar whose step from the previous bar may be a reform.

    A step is uncertain if it lacks a stated factor, and either falls past the daily limit or ends
    a suspension before the stock has shown, by a move past the narrow limit, that it is reformed.
    """
    is_listed_early = _date < FIRST_EXEMPT_LISTING if is_from_listing else may_precede_reform()
    bars = bars.filter(is_listed_early.any().over("symbol"), _date <= LAST_REFORM)
    if bars["adj_factor"].count() == bars.height:
        return bars.select("symbol", "date").clear()
    is_resumption = load_calendar(home, "cn").count_days_between(_date.shift(), _date) > 0
    exceeds_narrow_limit = (
        _close - _reference
    ).abs() > _reference * _NARROW_LIMIT + _PRICE_TOLERANCE
    is_reformed = (
        exceeds_narrow_limit & ~is_resumption & (_date >= _NARROW_LIMIT_START)
    ).fill_null(False)
    is_below_limit = _close < _reference * (1 - _STANDARD_LIMIT) - _PRICE_TOLERANCE
    is_uncertain = (
        (_date >= FIRST_REFORM)
        & _date.shift().is_not_null()
        & (pl.col("adj_factor") / pl.col("adj_factor").shift()).is_null()
        & (is_below_limit | (is_resumption & ~is_reformed.cum_max()))
    )
    return bars.filter(is_uncertain.over("symbol")).select("symbol", "date")
