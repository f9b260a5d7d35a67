"""Splits parsed rows into series, and assigns each its symbol, market and asset class."""

import re
from collections.abc import Sequence

import polars as pl

from warehouse.errors import WarehouseError
from warehouse.ingestion.validation import is_symbol
from warehouse.readers import symbols
from warehouse.readers.cells import Sheet
from warehouse.readers.options import ImportOptions
from warehouse.readers.vocabulary import infer_script_market
from warehouse.storage.series import is_group_start, join_labels

_DIRECTORY_MARKETS = {"futures": "futures", "fx": "fx", "forex": "fx", "crypto": "crypto"}
_IDENTITY_SCHEMA = {"symbol": pl.String, "market": pl.String, "asset_class": pl.String}


def assign_series(
    rows: pl.DataFrame, sheets: Sequence[Sheet], options: ImportOptions
) -> pl.DataFrame:
    """Add `series` (an index in symbol order), `symbol`, `market` and `asset_class`, and sort."""
    keys = [name for name in ("file", "symbol", "timeframe") if name in rows.columns]
    close = pl.col("close")
    series = rows.group_by(keys).agg(price=close.max(), whole=(close == close.floor()).all())
    labels = series["symbol"] if "symbol" in keys else [None] * series.height
    identities = pl.DataFrame(
        [
            _identify_series(
                sheets[file], label, price or 0, has_integer_prices, options, "symbol" in keys
            )
            for label, (file, price, has_integer_prices) in zip(
                labels, series.select("file", "price", "whole").iter_rows(), strict=True
            )
        ],
        schema=_IDENTITY_SCHEMA,
        orient="row",
    )
    if (
        options.symbol
        and "symbol" in keys
        and series.drop_nulls("symbol")["file"].is_duplicated().any()
    ):
        raise WarehouseError("It holds several symbols. Omit --symbol.")
    series = series.select(keys).hstack(identities.rename({"symbol": "stored_symbol"}))
    series_keys = ["stored_symbol", *(key for key in keys if key != "symbol")]
    series = series.sort(series_keys).with_columns(series=is_group_start(*series_keys).cum_sum())
    rows = join_labels(rows, series, keys).drop("symbol", strict=False)
    rows = rows.rename({"stored_symbol": "symbol"})
    step = pl.col("series").cast(pl.Int64).diff()
    is_sorted = (step > 0) | ((step == 0) & (pl.col("wall") >= pl.col("wall").shift()))
    if rows["wall"].has_nulls() or not rows.select(is_sorted.all()).item():
        return rows.sort("series", "wall", maintain_order=True)
    return rows


def _identify_series(
    sheet: Sheet,
    cell: str | None,
    price: float,
    has_integer_prices: bool,
    options: ImportOptions,
    has_symbol_column: bool,
) -> tuple[str | None, str | None, str | None]:
    """A series' symbol, its market if that can be inferred, and its asset class."""
    layout, file = sheet.table.layout, sheet.file
    label = options.symbol or (cell if has_symbol_column else sheet.label)
    if label is None:
        return None, options.market, file.asset_class
    market = options.market or layout.dialect.market
    language = layout.language_market or infer_script_market(file.stem)
    market_hint = market or language or symbols.infer_code_market(label, price, has_integer_prices)
    symbol, symbol_market = symbols.normalise_symbol(label, market_hint)
    if not (has_symbol_column and not options.symbol) and not is_symbol(symbol):
        raise WarehouseError(f"{label!r} is not a valid symbol. Give one with --symbol.")
    directory_market = next(
        filter(None, (_DIRECTORY_MARKETS.get(f.lower()) for f in file.directories)), None
    )
    language_market = None if re.fullmatch(r"[A-Z.-]{1,5}", symbol) else language
    return symbol, market or symbol_market or directory_market or language_market, file.asset_class
