"""Joins users' extra columns and imported positions to an experiment's bars, point in time."""

from datetime import date, timedelta
from difflib import get_close_matches

import polars as pl

from markets.calendar import Calendar
from markets.clock import get_close_time
from markets.definitions import MARKETS
from models.errors import ExperimentError
from models.evaluation.comparison import MIN_TEST_BARS
from pipelines.data.periods import get_bar_end, get_value_end, infer_period_days
from pipelines.experiments.config import Experiment
from pipelines.experiments.plugins import DataFileConfig
from warehouse.ingestion.resample import DAY, parse_duration
from warehouse.readers.options import ImportOptions
from warehouse.storage.store import Snapshot

MAX_UNCOVERED_DAYS = 250  # trading days; at most half of a short test period


def join_user_data(snapshot: Snapshot, bars: pl.DataFrame, experiment: Experiment) -> pl.DataFrame:
    """Add a column to `bars` for each entry of the experiment's `columns` and `positions`.

    Each bar gets the latest value that was available at its close.
    """
    for name, config in experiment.columns.items():
        values = _read_values(snapshot, config, config.column or name, bars)
        days = pl.lit(parse_duration(config.period).days) if config.period else infer_period_days()
        end = get_value_end(days, _get_weekday_calendar(bars)).over("symbol")
        aligned = _align_to_bars(bars, values.with_columns(date=end), config, broadcast=True)
        bars = bars.with_columns(aligned["value"].alias(name))
    for name, config in experiment.positions.items():
        values = _read_values(snapshot, config, config.column or "position", bars)
        is_single_symbol = bars["symbol"].n_unique() == 1
        _check_positions(snapshot, config, values, bars, is_single_symbol)
        aligned = _align_to_bars(bars, values, config, is_single_symbol)
        # Bars before the file's first row stay null, so the account stays flat. A blank means 0.
        position = pl.when("has_row").then(pl.col("value").fill_null(0))
        bars = bars.with_columns(aligned.select(position.alias(name)))
    return bars


def require_position_coverage(test_start: date, bars: pl.DataFrame, experiment: Experiment) -> None:
    """Reject a positions file that starts so late that it misses much of the test period."""
    for name, config in experiment.positions.items():
        test_bars = bars.select("symbol", "date", name).filter(pl.col("date") >= test_start)
        uncovered = pl.col("date").filter(pl.col(name).is_null())
        coverage = test_bars.group_by("symbol").agg(
            last=uncovered.max(), days=uncovered.n_unique(), total=pl.col("date").n_unique()
        )
        max_uncovered_days = (pl.col("total") // 2).clip(MIN_TEST_BARS, MAX_UNCOVERED_DAYS)
        if (
            violations := coverage.filter(pl.col("days") > max_uncovered_days).sort("symbol")
        ).height:
            symbol, last_date, day_count, _ = violations.row(0)
            raise ExperimentError(
                f"{config.file} has no position for {symbol} through {last_date}, which is "
                f"{day_count:,} trading days into the test from {test_start}. Set test_start to "
                "the file's first date, or add a row of 0 at test_start if the position was flat."
            )


def _read_values(
    snapshot: Snapshot, config: DataFileConfig, column: str, bars: pl.DataFrame
) -> pl.DataFrame:
    from warehouse.readers.values import read_values

    market = bars["market"][0]
    options = ImportOptions(market=market, date_order=config.date_order, timezone=config.timezone)
    return read_values(snapshot.home.experiments / config.file, column, options)


def _get_weekday_calendar(bars: pl.DataFrame) -> Calendar:
    return Calendar(max(MARKETS[market].week_mask for market in bars["market"].unique()))


def _check_positions(
    snapshot: Snapshot,
    config: DataFileConfig,
    values: pl.DataFrame,
    bars: pl.DataFrame,
    is_single_symbol: bool,
) -> None:
    if (largest := values.select(pl.col("value").abs().max()).item() or 0) > 1 + 1e-6:
        raise ExperimentError(
            f"Positions must be from -1 to 1, but {config.file} has {largest:g}. Divide them "
            "by the size of a full position."
        )
    named, stored = set(values["symbol"]), set(snapshot.read("series", bars["source"][0])["symbol"])
    unknown = sorted(named - stored)
    suggestions = unknown and get_close_matches(unknown[0], stored, 1)
    # A file without a symbol column takes its symbol from the file name, which is arbitrary.
    if unknown and not (is_single_symbol and len(named) == 1):
        hint = (
            f"Did you mean {suggestions[0]}?" if suggestions else "Import it, or remove its rows."
        )
        raise ExperimentError(
            f"{config.file} has positions for '{unknown[0]}', which source "
            f"'{bars['source'][0]}' lacks. {hint}"
        )


def _get_end_time(rows: pl.DataFrame, day_end: pl.Expr) -> pl.Expr:
    """An intraday row ends one timeframe after its `ts`, and any other at `day_end`."""
    durations = {name: parse_duration(name) for name in rows["timeframe"].unique()}
    duration = pl.col("timeframe").replace_strict(durations, return_dtype=pl.Duration("us"))
    return pl.when(duration < DAY).then(pl.col("ts") + duration).otherwise(day_end)


def _align_to_bars(
    bars: pl.DataFrame, values: pl.DataFrame, config: DataFileConfig, broadcast: bool
) -> pl.DataFrame:
    """`value` and `has_row` for each bar. `broadcast` applies a single series to all symbols."""
    by = None if broadcast and values["symbol"].n_unique() == 1 else "symbol"
    next_midnight = (pl.col("date") + DAY).cast(pl.Datetime("us"))
    available_at = _get_end_time(values, next_midnight) + timedelta(days=config.lag_days)
    available = values.select("symbol", "value", at=available_at, has_row=True)

    close_times = next_midnight
    if any(parse_duration(name) < DAY for name in values["timeframe"].unique()):
        close_times = pl.coalesce(
            pl.when(market=market).then(get_close_time(pl.col("date"), market))
            for market in bars["market"].unique()
        )
    ends = bars.with_columns(date=get_bar_end(bars["timeframe"][0], _get_weekday_calendar(bars)))
    bar_times = (
        ends.select("symbol", at=_get_end_time(bars, close_times)).with_row_index().sort("at")
    )
    aligned = bar_times.join_asof(
        available.sort("at", maintain_order=True), on="at", by=by, check_sortedness=False
    ).sort("index")
    if not aligned["value"].count():
        raise ExperimentError(
            f"{config.file} has no value for these symbols and dates. It holds "
            f"{', '.join(values['symbol'].unique().sort().head(5))} from {values['date'].min()!s}."
        )
    return aligned
