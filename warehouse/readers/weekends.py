"""Detects series that trade seven days a week."""

from collections.abc import Mapping

import polars as pl

from markets.definitions import DEFAULT_MARKET, MARKETS
from warehouse.errors import WarehouseError
from warehouse.readers.clock import is_intraday
from warehouse.storage.series import is_group_start

SEVEN_DAY_MARKET = "crypto"
MIN_WEEKS = 2  # of trading on every day, to set the market of a new series
MIN_WEEKS_IF_STORED = 8  # likewise, to change that of a series stored under the default market
_SATURDAY, _SUNDAY = 6, 7
# These markets have no trading day for a bar in the middle of a weekend.
_FIVE_DAY_CONTINUOUS = [m.name for m in MARKETS.values() if m.is_continuous and m.days_a_week < 7]


def resolve_markets(rows: pl.DataFrame, stored_markets: Mapping[str, str]) -> pl.DataFrame:
    """Fill a null `market` with the stored one, or the seven-day market if the rows show it."""
    series = rows.filter(is_group_start("series")).select("series", "symbol", "timeframe", "market")
    unstated = series.filter(pl.col("market").is_null())
    markets = {
        index: stored_markets[symbol]
        for index, symbol in unstated.select("series", "symbol").iter_rows()
        if symbol in stored_markets
    }
    undecided = {i for i in unstated["series"] if markets.get(i) in (None, DEFAULT_MARKET)}
    intraday = {index for index, _, timeframe, _ in series.iter_rows() if is_intraday(timeframe)}
    five_day = {
        index: (symbol, markets.get(index, market))
        for index, symbol, _, market in series.iter_rows()
        if index in intraday and markets.get(index, market) in _FIVE_DAY_CONTINUOUS
    }
    for index, days in _count_active_days(rows, undecided | five_day.keys(), intraday).items():
        if index in five_day:
            if 2 * min(days[_SATURDAY - 1 :]) >= max(days):
                symbol, market = five_day[index]
                raise WarehouseError(
                    f"{symbol} trades through the weekend, when the market {market} has no "
                    f"trading day. Give --market {SEVEN_DAY_MARKET}, or remove the weekend rows."
                )
        elif min(days) >= max(
            max(days) / 2, MIN_WEEKS_IF_STORED if index in markets else MIN_WEEKS
        ):
            markets[index] = SEVEN_DAY_MARKET
    if not markets:
        return rows
    resolved = pl.col("series").replace_strict(markets, default=None, return_dtype=pl.String)
    return rows.with_columns(market=pl.coalesce("market", resolved))


def _count_active_days(
    rows: pl.DataFrame, series: set[int], intraday: set[int]
) -> dict[int, list[int]]:
    """For each of `series` that is active on a Saturday, its active days per weekday.

    A day is active if the close changes, which excludes padding. An intraday Saturday counts from
    noon, since a broker's clock may be in Friday's session until then.
    """
    if not series:
        return {}
    wall, weekday = pl.col("wall"), pl.col("weekday")
    selected = rows.select("series", "wall", "close").filter(pl.col("series").is_in(list(series)))
    selected = selected.with_columns(weekday=wall.dt.weekday())
    if not (selected["weekday"] == _SATURDAY).any():
        return {}
    is_active = (
        (pl.col("close").diff() != 0)
        & ~is_group_start("series")
        & (wall.diff().dt.total_days() <= 1)
    )
    is_friday_session = (
        pl.col("series").is_in(list(intraday)) & (weekday == _SATURDAY) & (wall.dt.hour() < 12)
    )
    days = selected.filter(is_active & ~is_friday_session).select(
        "series", "weekday", wall.dt.date()
    )
    counts = (
        days.unique()
        .group_by("series")
        .agg((weekday == day).sum().alias(str(day)) for day in range(1, _SUNDAY + 1))
    )
    return {index: days for index, *days in counts.iter_rows() if days[_SATURDAY - 1]}
