"""Selects an experiment's series in the warehouse, and loads their bars."""

from collections.abc import Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

import polars as pl

from models.errors import ExperimentError
from pipelines.experiments.config import MAX_SYMBOLS, Experiment
from warehouse.ingestion.resample import can_resample, parse_duration, resample_bars
from warehouse.ingestion.validation import check_bars
from warehouse.maintenance.lost_bars import require_no_lost_bars
from warehouse.schema.market import SERIES_KEYS
from warehouse.storage.store import Snapshot

MAX_BARS = 20_000_000
_LABELS = ("market", "asset_class")


def find_missing_symbols(snapshot: Snapshot, experiment: Experiment) -> list[str]:
    """The symbols that the experiment names and its source has not stored."""
    stored = set(snapshot.read("series", experiment.source)["symbol"])
    return [s for s in experiment.symbols if "*" not in s and s not in stored]


def load_bars(snapshot: Snapshot, experiment: Experiment) -> pl.DataFrame:
    """Load and validate the bars of an experiment's symbols, resampled to its timeframe.

    Returns:
        Rows of `bars` sorted by symbol and time, with the additional columns `market`,
        `asset_class` and `special_treatment`.
    """
    try:
        series, timeframe = _select_series(snapshot.read("series"), experiment)
    except ExperimentError as error:
        raise ExperimentError(f"{error}\n{experiment.advice}".strip()) from None
    source = series["source"][0]
    require_no_lost_bars(snapshot.home, source, experiment.symbols)
    classes = {s: name for name, symbols in experiment.asset_classes.items() for s in symbols}
    series = series.with_columns(
        asset_class=pl.col("symbol").replace_strict(
            classes, default=pl.col("asset_class"), return_dtype=pl.String
        ),
    )
    bars = snapshot.read_series("bars", source, series, *_LABELS)
    check_bars(bars)
    bars = _resample_to_timeframe(bars, timeframe, series.select("symbol", *_LABELS))
    return _mark_special_treatment(bars, snapshot.read("special_treatment", source))


def _mark_special_treatment(bars: pl.DataFrame, periods: pl.DataFrame) -> pl.DataFrame:
    if periods.is_empty():
        return bars.with_columns(special_treatment=False)
    latest = bars.select("symbol", "date").join_asof(
        periods.sort("start_date"),
        left_on="date",
        right_on="start_date",
        by="symbol",
        check_sortedness=False,
    )
    return bars.with_columns(
        special_treatment=(latest["date"] <= latest["end_date"]).fill_null(False)
    )


def _resample_to_timeframe(
    bars: pl.DataFrame, timeframe: str, labels: pl.DataFrame
) -> pl.DataFrame:
    is_target = pl.col("timeframe") == timeframe
    resampled = [
        resample_bars(rows, timeframe, market).join(labels, on="symbol")
        for (market,), rows in bars.filter(~is_target).group_by("market")
    ]
    bars = pl.concat([bars.filter(is_target), *resampled])
    if bars.is_empty():
        raise ExperimentError(f"There is too little history for one complete {timeframe} bar.")
    return bars.sort("symbol", "ts") if resampled else bars


def _select_series(series: pl.DataFrame, experiment: Experiment) -> tuple[pl.DataFrame, str]:
    """The coarsest usable series of each symbol, and the timeframe to resample them to."""
    source = experiment.source or _infer_source(series, experiment.symbols)
    symbols = _match_symbols(series, source, experiment.symbols)
    candidates = series.filter(pl.col("symbol").is_in(symbols), source=source)

    stored = sorted(candidates["timeframe"].unique(), key=parse_duration)
    timeframe = experiment.timeframe or ("1d" if "1d" in stored else stored[-1])
    usable = [t for t in stored if t == timeframe or can_resample(t, timeframe)]
    coarsest = (
        candidates.filter(pl.col("timeframe").is_in(usable))
        .sort(pl.col("timeframe").cast(pl.Enum(usable)))
        .unique("symbol", keep="last")
    )
    if missing := sorted(set(symbols) - set(coarsest["symbol"])):
        available = ", ".join(candidates.filter(symbol=missing[0])["timeframe"])
        raise ExperimentError(
            f"{missing[0]} has {available} bars in source '{source}', which cannot be resampled "
            f"to {timeframe}. Load finer bars, or set timeframe."
        )
    if len(symbols) > MAX_SYMBOLS or coarsest["rows"].sum() > MAX_BARS:
        raise ExperimentError(
            f"`symbols` selects {len(symbols):,} symbols and {coarsest['rows'].sum():,} bars; the "
            f"limits for one experiment are {MAX_SYMBOLS:,} and {MAX_BARS:,}. Name fewer symbols."
        )
    return coarsest.sort(SERIES_KEYS), timeframe


def _infer_source(series: pl.DataFrame, symbols: Sequence[str]) -> str:
    named = {symbol for symbol in symbols if "*" not in symbol}
    sources = sorted(s for (s,), rows in series.group_by("source") if named <= set(rows["symbol"]))
    if len(sources) > 1 and "files" not in sources:
        raise ExperimentError(
            f"Sources {' and '.join(sources)} both have those symbols. Set source."
        )
    return sources[0] if len(sources) == 1 else "files"


def _match_symbols(series: pl.DataFrame, source: str, patterns: Sequence[str]) -> list[str]:
    """The symbols of `source` that match `patterns`, each of which must match at least one."""
    stored = set(series.filter(source=source)["symbol"])
    matched: set[str] = set()
    for pattern in patterns:
        matches = [s for s in stored if fnmatchcase(s, pattern)] if "*" in pattern else [pattern]
        if not matches or matches[0] not in stored:
            other_sources = series.filter(symbol=pattern)["source"].unique().sort()
            suggestions = get_close_matches(pattern, stored, 3)
            hint = f"Load it with `tradetrial import PATH --source {source}`."
            if len(other_sources):
                hint = f"It is in '{other_sources[0]}': set source = \"{other_sources[0]}\"."
            elif suggestions:
                hint = f"Did you mean {' or '.join(suggestions)}?"
            problem = "Unknown symbol" if stored else "No bars of"
            raise ExperimentError(f"{problem} '{pattern}' in source '{source}'. {hint}")
        matched.update(matches)
    return sorted(matched)
