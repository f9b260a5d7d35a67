"""Reads one numeric column that is not a price, such as a prediction or a position."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from markets.definitions import DEFAULT_MARKET
from warehouse.errors import WarehouseError
from warehouse.readers import timing
from warehouse.readers.cells import Sheet, locate_rejected, parse_sheets
from warehouse.readers.clock import is_intraday
from warehouse.readers.data_files import READ_ERRORS
from warehouse.readers.import_log import ImportLog
from warehouse.readers.options import ImportOptions
from warehouse.readers.sheets import find_sheets
from warehouse.readers.spacing import infer_timeframes
from warehouse.readers.symbols import normalise_symbol
from warehouse.storage.series import is_group_start

# Each expression is true for an invalid row. The first match gives the reason.
_VIOLATIONS = {
    "row has more cells than the header": pl.col("overflows"),
    "symbol is missing": pl.col("symbol").is_null(),
    "date is missing or unreadable": pl.col("ts").is_null(),
    "value is not a finite number": ~pl.col("close").is_finite(),
    "date is repeated": ~pl.struct("symbol", "ts").is_first_distinct(),
}


def read_values(path: Path, column: str, options: ImportOptions) -> pl.DataFrame:
    """Read the values of `column` from a file, directory or zip.

    Args:
        path: The file, directory or zip.
        column: The header of the values.
        options: `market` resolves numeric symbols, and sets the local time zone of intraday rows.

    Returns:
        `symbol`, `timeframe`, `ts`, `date` and `value`, sorted by symbol and ts. A blank cell is a
        null `value`. Rows a day or more apart are `1d`, on their dates as written.

    Raises:
        WarehouseError: A file or row is invalid, or there are no values.
    """
    if not path.exists():
        raise WarehouseError(f"{path} does not exist. Give a file, a directory or a zip.")
    options, import_log = replace(options, columns=f"close={column}"), ImportLog()
    sheets = list(find_sheets([path], options, import_log, None))
    frames = []
    for index, sheet in enumerate(sheets):
        try:
            frames.append(_read_sheet(sheet, options).with_columns(file=index))
        except (WarehouseError, *READ_ERRORS) as error:
            import_log.add_failure(sheet.file.name, error)
    if import_log.failures or not any(map(len, frames)):
        raise WarehouseError(
            next(iter(import_log.failures), f"{path} has no values of '{column}'.")
        )
    rows = pl.concat(filter(len, frames))
    _check_rows(rows, sheets)
    return rows.select("symbol", "timeframe", "ts", "date", value="close").sort("symbol", "ts")


def _read_sheet(sheet: Sheet, options: ImportOptions) -> pl.DataFrame:
    rows = parse_sheets([sheet], options)
    if rows.is_empty():
        return rows
    if options.symbol or "symbol" not in rows.columns:
        rows = rows.with_columns(symbol=pl.lit(options.symbol or sheet.label))
    labels = rows["symbol"].drop_nulls().unique()
    symbols = {label: normalise_symbol(label, options.market)[0] for label in labels}
    rows = rows.with_columns(pl.col("symbol").replace(symbols))
    rows = rows.sort("symbol", "wall", maintain_order=True)
    rows = rows.with_columns(series=is_group_start("symbol").cum_sum())
    timeframe = options.timeframe or infer_timeframes(rows)[0]
    if is_intraday(timeframe):
        market = options.market or DEFAULT_MARKET
        rows = timing.add_intraday_timestamps(rows, market, timeframe, sheet.table.layout, options)
    else:
        timeframe, day = "1d", pl.col("wall").dt.date()
        rows = rows.with_columns(date=day, ts=day.cast(pl.Datetime("us")))
        # If daily rows are followed by intraday ones, keep each day's last.
        if not options.timeframe:
            is_superseded = pl.col("wall") < pl.max("wall").over("symbol", "date")
            rows = rows.remove(is_superseded & ~pl.col("close").is_nan().fill_null(False))
    return rows.sort("row").select(
        "row", "overflows", "symbol", "ts", "date", "close", timeframe=pl.lit(timeframe)
    )


def _check_rows(rows: pl.DataFrame, sheets: Sequence[Sheet]) -> None:
    reason = pl.coalesce(
        pl.when(violation).then(pl.lit(reason_text))
        for reason_text, violation in _VIOLATIONS.items()
    )
    invalid = rows.with_columns(reason=reason).drop_nulls("reason")
    if invalid.height:
        first = locate_rejected(invalid.head(1), sheets).row(0, named=True)
        raise WarehouseError(
            f"{first['file']}, line {first['line']}: {first['reason']} in {first['row'][:80]!r}."
        )
