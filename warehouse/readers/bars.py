"""Converts parsed rows to valid bars: adds timestamps, and filters out rows that are not bars."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from markets.definitions import DEFAULT_MARKET, MARKETS
from warehouse.errors import WarehouseError
from warehouse.ingestion.batch import HALTS_SCHEMA, REJECTED_SCHEMA
from warehouse.ingestion.validation import (
    ALLOWS_NEGATIVE_PRICES,
    DUPLICATE_REASON,
    PRICE_COLUMNS,
    split_valid_rows,
)
from warehouse.readers import timing
from warehouse.readers.cells import Sheet, locate_rejected, parse_sheets
from warehouse.readers.clock import is_finished, is_intraday
from warehouse.readers.naming import assign_series
from warehouse.readers.options import ImportOptions
from warehouse.readers.periods import mark_partial_bars, merge_partial_bars
from warehouse.readers.spacing import infer_timeframes
from warehouse.readers.weekends import resolve_markets
from warehouse.schema.market import TIMEFRAME_PATTERN
from warehouse.storage.series import is_group_start

SHARES_PER_LOT = 100
_IS_NOT_A_BAR = pl.col("idle") | pl.col("unfinished")


@dataclass(frozen=True)
class ParsedBars:
    """The parsed content of some sheets. In each frame, `file` is an index into the sheets."""

    bars: pl.DataFrame  # sorted by `series`, which is one symbol in one file, and time
    rejected: pl.DataFrame
    series: pl.DataFrame
    halts: pl.DataFrame  # the symbol and date of each row that marks a day without trading


def read_bars(
    sheets: Sequence[Sheet],
    options: ImportOptions,
    now: datetime,
    stored_markets: Mapping[str, str],
) -> ParsedBars:
    """Parse and validate sheets that share a layout.

    Args:
        sheets: The tables to parse.
        options: Overrides of what would be inferred.
        now: The timezone-aware current time. Bars that have not ended by then are dropped.
        stored_markets: The market of each stored symbol.

    Returns:
        The valid bars, the rejected rows, a summary of each series and the halted days.

    Raises:
        WarehouseError: Any one of the sheets must be rejected as a whole.
    """
    rows, dialect = parse_sheets(sheets, options), sheets[0].table.layout.dialect
    if dialect.convert and rows.height:
        rows = dialect.convert(rows)
    rows = assign_series(rows, sheets, options)
    if rows.is_empty():
        return ParsedBars(rows, REJECTED_SCHEMA.to_frame(), pl.DataFrame(), HALTS_SCHEMA.to_frame())
    rows = _add_timeframes(rows, options.timeframe or dialect.timeframe)
    rows = resolve_markets(rows, stored_markets)
    combinations = (
        rows.filter(is_group_start("series")).select("market", "timeframe").unique().rows()
    )
    groups = rows.partition_by("market", "timeframe") if combinations[1:] else [rows]
    rows = pl.concat(
        [_apply_market_conventions(group, sheets[0], options, now) for group in groups],
        how="diagonal",
    )
    if combinations[1:]:
        rows = rows.sort("series", maintain_order=True)

    candidates = rows.remove(_IS_NOT_A_BAR) if rows.select(_IS_NOT_A_BAR.any()).item() else rows
    _check_negative_closes(candidates)
    overflow = {"row has more cells than the header": pl.col("overflows")}
    bars, rejected = split_valid_rows(candidates, series=["series"], extra_violations=overflow)
    _check_systematic_errors(bars, rejected, sheets)
    bars = merge_partial_bars(bars)
    halts = rows.select("symbol", "date", "idle").filter("idle").drop("idle").unique()
    return ParsedBars(
        bars, locate_rejected(rejected, sheets), _summarise_series(rows, bars, rejected), halts
    )


def _add_timeframes(rows: pl.DataFrame, timeframe: str | None) -> pl.DataFrame:
    if timeframe:
        return rows.with_columns(timeframe=pl.lit(timeframe))
    if "timeframe" in rows.columns:
        is_valid = rows["timeframe"].fill_null("").str.contains(TIMEFRAME_PATTERN)
        if is_valid.all():
            return rows
    timeframes = infer_timeframes(rows)
    by_file = pl.Series([timeframes.get(file) for file in range(max(timeframes) + 1)])
    return rows.with_columns(timeframe=by_file.gather(rows["file"]))


def _apply_market_conventions(
    rows: pl.DataFrame, sheet: Sheet, options: ImportOptions, now: datetime
) -> pl.DataFrame:
    """Add timestamps, and apply the conventions of the market and timeframe that `rows` share."""
    layout = sheet.table.layout
    market, timeframe = rows["market"][0] or DEFAULT_MARKET, rows["timeframe"][0]
    if is_intraday(timeframe):
        rows = timing.add_intraday_timestamps(rows, market, timeframe, layout, options)
    else:
        rows = mark_partial_bars(timing.add_daily_timestamps(rows, market, layout), timeframe)
    in_lots = (
        layout.dialect.volume_in_lots and market == "cn"
        if layout.in_lots is None
        else layout.in_lots
    )
    if options.volume_unit == "lots" if options.volume_unit else in_lots:
        rows = rows.with_columns((pl.col("volume") * SHARES_PER_LOT).round(4))
    derives_factor = pl.col("adj_factor").is_null() & pl.lit(MARKETS[market].has_corporate_actions)
    return rows.with_columns(
        prev_close=pl.when(derives_factor).then("prev_close"),
        idle=_find_idle_rows(rows, market, layout.dialect.pads_closed_hours).fill_null(False),
        unfinished=~is_finished(market, timeframe, now).fill_null(True),
    )


def _find_idle_rows(rows: pl.DataFrame, market: str, pads_closed_hours: bool) -> pl.Series:
    """True for placeholder rows of a halt or a closed market."""
    close, no_volume = pl.col("close"), pl.col("volume") == 0
    is_flat = pl.col("high") == pl.col("low")
    if MARKETS[market].pads_halts:
        is_flat = is_flat | (close == close.shift())
    elif market != "fx" and not pads_closed_hours:
        is_flat = is_flat & (pl.col("date").dt.weekday() > MARKETS[market].days_a_week)
    is_idle = rows.select(no_volume & is_flat).to_series()
    if (
        is_idle.any() and not pads_closed_hours
    ):  # zero volume is uninformative if the series never has any
        is_idle &= rows.select((pl.col("volume") > 0).any().over("series")).to_series()
    no_new_close = (close.fill_null(0) == 0) | (
        (close == close.shift()) & ~is_group_start("series")
    )
    is_all_zero = pl.all_horizontal(pl.col(PRICE_COLUMNS[:3]) == 0) & no_volume.fill_null(
        no_new_close
    )
    if MARKETS[market].pads_halts or MARKETS[market].allows_negative_prices:
        is_idle |= rows.select(is_all_zero).to_series()
    return is_idle | (rows["trading"] == "0") if "trading" in rows.columns else is_idle


def _check_negative_closes(rows: pl.DataFrame) -> None:
    is_negative = (pl.col("close") < 0) & ~ALLOWS_NEGATIVE_PRICES
    if not rows.select(is_negative.any()).item():
        return
    counts = rows.group_by("series").agg(
        count=(pl.col("close") <= 0).sum(),
        many=((is_negative & is_negative.shift()).sum() >= 3)
        | ((is_negative.sum() >= 3) & (is_negative.mean() > 0.2)),
    )
    if count := counts.filter("many")["count"].sum():
        raise WarehouseError(
            f"{count:,} closes are zero or negative, as when prices are adjusted by subtraction, "
            "which makes the other returns wrong too. Export unadjusted or ratio-adjusted prices, "
            "or give --market futures if these are futures."
        )


def _check_systematic_errors(
    bars: pl.DataFrame, rejected: pl.DataFrame, sheets: Sequence[Sheet]
) -> None:
    """Raise if one violation affects much of a file, which indicates a misparsed layout."""
    if rejected.is_empty():
        return
    valid_counts = dict(bars["file"].rle().struct.unnest().group_by("value").sum().iter_rows())
    if (
        rejected["reason"] == DUPLICATE_REASON
    ).any():  # an exact duplicate does not indicate misparsing
        rejected = rejected.join(bars, ["series", "ts", "close"], "anti")
    for (file, reason), rows in rejected.sort("row").group_by(
        "file", "reason", maintain_order=True
    ):
        valid_count = valid_counts.get(file, 0)
        is_systematic = rows.height >= max(5, valid_count / 2) and reason != "close is missing"
        if is_systematic or (not valid_count and rows["wall"].is_null().all()):
            line, text = locate_rejected(rows[0], sheets).select("line", "row").row(0)
            raise WarehouseError(
                f"In {rows.height:,} rows the {reason}, as on line {line}: {text[:80]!r}. "
                "Correct the file, or give each column's role with --columns."
            )


def _summarise_series(
    rows: pl.DataFrame, bars: pl.DataFrame, rejected: pl.DataFrame
) -> pl.DataFrame:
    labels = rows.filter(is_group_start("series")).select(
        "series", "file", "symbol", "timeframe", "market", "zone", "^is_unlinked$"
    )
    counts = (
        bars.select(pl.col("series").set_sorted(), "date")
        .group_by("series")
        .agg(first=pl.min("date"), last=pl.max("date"), kept=pl.len()),
        rejected.group_by("series").agg(rejected=pl.len()),
        rows.select(pl.col("series").set_sorted()).group_by("series").agg(read=pl.len()),
        rows.select("series", "idle", "unfinished").filter(_IS_NOT_A_BAR).group_by("series").sum(),
    )
    for count in counts:
        labels = labels.join(count, "series", "left", maintain_order="left")
    outcomes = pl.col("kept", "rejected", "idle", "unfinished").fill_null(0)
    return labels.with_columns(outcomes, merged=pl.col("read") - pl.sum_horizontal(outcomes))
