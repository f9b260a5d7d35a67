"""Functions shared by the sources of daily bars."""

from collections.abc import Mapping
from datetime import date, timedelta
from typing import NamedTuple

import polars as pl

from warehouse.ingestion.batch import BarBatch
from warehouse.ingestion.validation import validate_bars
from warehouse.sources.source import RefreshContext
from warehouse.storage.store import Snapshot

OVERLAP = timedelta(weeks=2)  # fetched again, to detect restated history
_RELATIVE_TOLERANCE = (
    5e-6  # vendors' single-precision arithmetic differs by less between two downloads
)


class OverlapComparison(NamedTuple):
    new: pl.DataFrame  # the bars that are not stored, with factors on the stored scale
    restated: list[str]  # the symbols whose stored bars differ
    scales: dict[str, float | None]  # stored / incoming factor, for each overlapping symbol


def build_daily_batch(rows: pl.DataFrame, market: str, origin: str) -> BarBatch:
    """Validate `rows`, which have a symbol, a date and prices, as daily bars of `market`."""
    keys = {"timeframe": pl.lit("1d"), "ts": pl.col("date").cast(pl.Datetime("us"))}
    return validate_bars(rows.with_columns(**keys, market=pl.lit(market)), origin=origin)


def read_date_ranges(context: RefreshContext) -> dict[str, tuple[date, date]]:
    """The first and last date of each daily series."""
    daily = context.read_series().filter(timeframe="1d").select("symbol", "first_date", "last_date")
    return {symbol: (first, last) for symbol, first, last in daily.iter_rows()}


def compare_with_stored(context: RefreshContext, bars: pl.DataFrame) -> OverlapComparison:
    """Compare `bars` with the stored bars on their dates, up to a common scale of factors."""
    if bars.is_empty():
        return OverlapComparison(bars, [], {})
    stored = (
        Snapshot(context.home)
        .scan("bars", context.name, bars["symbol"].unique().to_list())
        .filter(pl.col("ts").is_between(bars["ts"].min(), bars["ts"].max()), timeframe="1d")
        .collect()
    )
    overlap = bars.join(stored, on=["symbol", "ts"])
    scale = (pl.col("adj_factor_right") / pl.col("adj_factor")).median()
    scales = dict(overlap.group_by("symbol").agg(scale).rows())
    values = ("open", "high", "low", "close", "volume", "adj_factor", "prev_close")
    differs = pl.any_horizontal(
        ~pl.col(name).is_close(pl.col(f"{name}_right"), rel_tol=_RELATIVE_TOLERANCE)
        for name in values
    )
    restated = rescale_factors(overlap, scales).filter(differs)["symbol"].unique()
    new = bars.join(stored, on=["symbol", "ts"], how="anti", maintain_order="left")
    return OverlapComparison(rescale_factors(new, scales), sorted(restated), scales)


def rescale_factors(bars: pl.DataFrame, scales: Mapping[str, float | None]) -> pl.DataFrame:
    """Multiply each symbol's factors by its scale. A scale of None makes them null."""
    scale = pl.col("symbol").replace_strict(scales, default=1.0, return_dtype=pl.Float64)
    return bars.with_columns(pl.col("adj_factor") * scale)
