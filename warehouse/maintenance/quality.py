"""The `coverage` table and the data quality checks. Each check returns one row per finding."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from functools import partial

import polars as pl

from markets.clock import get_last_finished_day
from markets.definitions import MARKETS
from warehouse.ingestion.resample import DAY, parse_duration
from warehouse.schema.market import SERIES_KEYS, SYMBOL_TIMEFRAME
from warehouse.sources import SOURCES
from warehouse.storage.calendars import load_calendar
from warehouse.storage.home import Home
from warehouse.storage.incremental import read_pending_bars, split_pending_series
from warehouse.storage.series import is_group_start
from warehouse.storage.store import (
    Snapshot,
    begin_transaction,
    cast_to_schema,
    use_in_memory_engine,
)

MAX_DAYS_BEHIND = 3
DELISTED_AFTER_DAYS = 60  # trading days behind the newest series of the same source
MAX_HOLIDAY_DAYS = 3  # weekdays; without an exchange calendar, a holiday looks like a gap

_EXTENT_COLUMNS = [*SERIES_KEYS, "market", "first_date", "last_date", "rows"]
_GAP_COLUMNS = ("gaps", "longest_gap", "longest_gap_after")
_STALE_FROM = pl.col("features_stale_from")
_JUMPS_SCHEMA = pl.Schema(
    dict.fromkeys(SERIES_KEYS, pl.String) | {"ts": pl.Datetime("us"), "change": pl.Float64}
)


def run_quality_checks(home: Home) -> dict[str, pl.DataFrame]:
    """Update `coverage`, and return the findings of each check by its name."""
    jumps, snapshot = update_coverage(home), Snapshot(home)
    return {
        "up_to_date": find_stale_series(snapshot),
        "no_gaps": find_gaps(snapshot),
        "no_jumps": jumps,
    }


def update_coverage(home: Home) -> pl.DataFrame:
    """Update `coverage`, and return the price jumps among bars whose features are stale."""
    jumps = [_JUMPS_SCHEMA.to_frame()]
    with (
        begin_transaction(home) as transaction,
        use_in_memory_engine(),
        ThreadPoolExecutor(2) as executor,
    ):
        for (source,), series in transaction.read("series").group_by("source"):
            covered = transaction.read("coverage", source)
            unchanged = covered.join(
                series.filter(_STALE_FROM.is_null()), on=_EXTENT_COLUMNS, how="semi"
            )
            outdated = _add_resume_points(
                series.join(unchanged, on=SERIES_KEYS, how="anti"), covered
            )
            batches = [
                b for group in outdated.partition_by("market") for b in split_pending_series(group)
            ]
            results, measured = (
                executor.map(partial(_find_gaps_and_jumps, transaction), batches),
                [unchanged],
            )
            for batch, (gaps, batch_jumps) in zip(batches, results, strict=True):
                measured.append(_compute_coverage(home, batch, gaps))
                jumps.append(batch_jumps)
            coverage = pl.concat(measured).sort(SERIES_KEYS)
            if not coverage.equals(covered):
                transaction.replace("coverage", source, coverage)
    return pl.concat(jumps).sort(*SERIES_KEYS, "ts")


def find_stale_series(snapshot: Snapshot) -> pl.DataFrame:
    """Series of live sources that are over `MAX_DAYS_BEHIND` days behind and not delisted."""
    live_sources = [name for name, source in SOURCES.items() if source.live]
    with_delisted = [name for name, source in SOURCES.items() if source.includes_delisted]
    series = snapshot.read("series").filter(pl.col("source").is_in(live_sources))
    days_behind = pl.lit(0, pl.Int32)
    for market in series["market"].unique():
        tomorrow = pl.lit(get_last_finished_day(market) + DAY)
        # Past the last known session every weekday counts, or no series would ever be behind.
        calendar = replace(load_calendar(snapshot.home, market), last=date.max)
        missed = calendar.count_days_between(pl.col("last_date"), tomorrow)
        days_behind = pl.when(market=market).then(missed).otherwise(days_behind)
    days = pl.col("days_behind")
    has_ended = days - days.min().over("source") >= DELISTED_AFTER_DAYS
    return (
        _select_daily_or_finer(series)
        .with_columns(days_behind=days_behind)
        .filter(days > MAX_DAYS_BEHIND, ~(has_ended & pl.col("source").is_in(with_delisted)))
        .select(*SERIES_KEYS, "last_date", days)
        .sort(SERIES_KEYS)
    )


def find_gaps(snapshot: Snapshot) -> pl.DataFrame:
    """Series with missing trading days, in descending order of their number."""
    markets_with_calendar = [m.name for m in MARKETS.values() if m.exchange or all(m.week_mask)]
    max_gap = (
        pl.when(pl.col("market").is_in(markets_with_calendar)).then(0).otherwise(MAX_HOLIDAY_DAYS)
    )
    return (
        snapshot.read("coverage")
        .filter(pl.col("longest_gap") > max_gap)
        .select(*SERIES_KEYS, "gaps", "longest_gap", "longest_gap_after")
        .sort(-pl.col("gaps"), *SERIES_KEYS)
    )


def find_jumps(
    bars: pl.DataFrame, market: str, keys: Sequence[str] = SYMBOL_TIMEFRAME
) -> pl.DataFrame:
    """The sorted `bars` whose adjusted return, `change`, is beyond the market's `jump_ratio`."""
    price, limit = pl.col("close") * pl.col("adj_factor"), MARKETS[market].jump_ratio
    is_normal = (pl.col("change") + 1).is_between(1 / limit, limit)
    changed = bars.with_columns(change=price / price.shift() - 1)
    return changed.filter(~is_group_start(*keys), price.shift() > 0, ~is_normal)


def _select_daily_or_finer(series: pl.DataFrame) -> pl.DataFrame:
    timeframes = [name for name in series["timeframe"].unique() if parse_duration(name) <= DAY]
    return series.filter(pl.col("timeframe").is_in(timeframes))


def _add_resume_points(series: pl.DataFrame, coverage: pl.DataFrame) -> pl.DataFrame:
    """For append-only changes, add the last covered date as `since`, and the gaps up to it."""
    keys = [*SERIES_KEYS, "market", "first_date"]
    covered = coverage.select(*keys, *_GAP_COLUMNS, since="last_date", covered="rows")
    is_appended = _STALE_FROM.dt.date() > pl.col("since")
    return series.join(covered, keys, "left").with_columns(
        pl.when(is_appended).then(name) for name in ("since", "covered", *_GAP_COLUMNS)
    )


def _find_gaps_and_jumps(
    snapshot: Snapshot, batch: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """For a `batch` of series of one market: the bars after a missing day, and the jumps."""
    bars = read_pending_bars(
        snapshot, batch, "date", [*SYMBOL_TIMEFRAME, "ts", "date", "close", "adj_factor"]
    )
    day, market = pl.col("date"), batch["market"][0]
    step = day.to_physical().diff()  # in days
    weekend_days = 7 - MARKETS[market].days_a_week
    spans_weekend = (step <= weekend_days + 1) & (day.dt.weekday() == 1)
    steps = bars.select(*SYMBOL_TIMEFRAME, "series", day, after=day.shift())
    jumps = find_jumps(bars, market, ["series"]).join(
        _select_daily_or_finer(batch), on=SYMBOL_TIMEFRAME
    )
    return (
        steps.filter(~is_group_start("series") & (step > 1) & ~spans_weekend),
        jumps.filter(pl.col("ts") >= _STALE_FROM).select(_JUMPS_SCHEMA.names()),
    )


def _compute_coverage(home: Home, series: pl.DataFrame, gaps: pl.DataFrame) -> pl.DataFrame:
    days = load_calendar(home, series["market"][0]).count_days_between(
        pl.col("after"), pl.col("date")
    )
    gaps = gaps.select(*SYMBOL_TIMEFRAME, gaps=days, longest_gap=days, longest_gap_after="after")
    gaps = (
        pl.concat([series.select(gaps.columns), gaps], how="vertical_relaxed")
        .filter(pl.col("gaps") > 0)
        .group_by(SYMBOL_TIMEFRAME)
        .agg(
            pl.sum("gaps"),
            pl.max("longest_gap"),
            pl.col("longest_gap_after").get(pl.col("longest_gap").arg_max()),
        )
    )
    counted = (
        _select_daily_or_finer(series)
        .select(SERIES_KEYS)
        .join(gaps, on=SYMBOL_TIMEFRAME, how="left")
        .with_columns(pl.col("gaps", "longest_gap").fill_null(0))
    )
    return cast_to_schema(
        "coverage", series.drop(_GAP_COLUMNS).join(counted, on=SERIES_KEYS, how="left")
    )
