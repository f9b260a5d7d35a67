"""Conversions for vendors whose conventions a mapping of column names cannot express.

Each conversion takes the parsed rows of a batch of files, in any order. A corporate action becomes
an ex-rights `prev_close`, from which the warehouse chains factors across batches.
"""

from collections.abc import Callable

import polars as pl

from warehouse.ingestion.validation import PRICE_COLUMNS
from warehouse.readers.symbols import normalise_symbol

type Conversion = Callable[[pl.DataFrame], pl.DataFrame]

_CENT_TOLERANCE = 2e-4  # the relative change up to which a derived price is rounded to cents
_close = pl.col("close")


def convert_crsp(rows: pl.DataFrame) -> pl.DataFrame:
    """A negative price is a bid-ask midpoint, and only the return shows splits and dividends."""
    total_return = _get_number(rows, "dlyret", "mthret", "ret")  # -66 to -99 mean missing
    rows = rows.with_columns(
        pl.col(PRICE_COLUMNS).abs(), volume=pl.when(pl.col("volume") >= 0).then("volume")
    )
    reference = pl.when(total_return > -1).then(_close / (1 + total_return))
    in_cents = reference.round(2)
    is_cents = (in_cents / reference - 1).abs() < _CENT_TOLERANCE
    rows = _mark_untraded(rows).with_columns(
        prev_close=pl.when(is_cents).then(in_cents).otherwise(reference)
    )
    if not rows["prev_close"].count():
        rows = rows.with_columns(adj_factor=1 / _get_number(rows, "cfacpr").replace(0, None))
    return _name_by_permno(rows) if "permno" in rows.columns else rows


def _name_by_permno(rows: pl.DataFrame) -> pl.DataFrame:
    """Name each security by its last ticker. If two share one, the older appends its PERMNO."""
    if "symbol" not in rows.columns:
        return rows.with_columns(symbol="permno")
    permno, ticker = pl.col("permno"), pl.col("symbol")
    securities = (
        rows.drop_nulls(["permno", "wall"])
        .group_by("permno")
        .agg(ticker.sort_by("wall").drop_nulls().last(), pl.max("wall"))
        .sort("wall", "permno", descending=[True, False])
    )
    distinct = pl.when(ticker.is_first_distinct()).then(ticker).otherwise(ticker + "-" + permno)
    symbols = dict(securities.select(permno, symbol=pl.coalesce(distinct, permno)).iter_rows())
    return rows.with_columns(symbol=permno.replace_strict(symbols, default=ticker))


def convert_jquants(rows: pl.DataFrame) -> pl.DataFrame:
    """The factor is not cumulative: it is 0.5 on the first day of a two-for-one split."""
    security = "symbol" if "symbol" in rows.columns else "file"
    rows = rows.with_columns(step=_get_number(rows, "adjustmentfactor", "adjfactor"))
    keys, step = [security, "wall"], pl.col("step")
    days = rows.select(*keys, "close", "step").unique(keys, keep="last").sort(keys)
    if days.select(((step != 1) & (step == step.shift())).over(security).any()).item():
        return rows.with_columns(adj_factor=step)  # another vendor's cumulative factor
    scale = step.fill_null(1).cum_prod()
    last_scale, last_close = (
        pl.when(_close > 0).then(value).forward_fill().shift() for value in (scale, _close)
    )
    reference = pl.when(scale != last_scale).then(last_close * scale / last_scale)
    actions = days.select(
        *keys,
        prev_close=reference.over(security),
        is_unlinked=((step != 1) & last_close.is_null()).over(security),
    )
    rows = rows.drop("prev_close").join(actions, keys, "left", maintain_order="left")
    if security == "symbol":
        symbols = {
            code: normalise_symbol(code, "jp")[0] for code in days["symbol"].drop_nulls().unique()
        }
        rows = rows.with_columns(pl.col("symbol").replace(symbols))
    return _mark_untraded(rows)


def convert_polygon(rows: pl.DataFrame) -> pl.DataFrame:
    """A flat file holds one day or one minute a row. A lower-case letter marks a share class."""
    is_daily = pl.struct("symbol", pl.col("wall").dt.date()).n_unique() == pl.len()
    return rows.with_columns(
        pl.col("symbol").str.replace(r"^\s*[CX]:", "").str.replace(r"([A-Z])([a-z])", "${1}-${2}"),
        timeframe=pl.when(is_daily.over("file")).then(pl.lit("1d")).otherwise(pl.lit("1m")),
    )


def _get_number(rows: pl.DataFrame, *names: str) -> pl.Expr:
    """The first of the columns `names` that is present, null where it is not finite."""
    column = next(
        (pl.col(name) for name in names if name in rows.columns), pl.lit(None, pl.Float64)
    )
    return pl.when(column.is_finite()).then(column)


def _mark_untraded(rows: pl.DataFrame) -> pl.DataFrame:
    """These vendors give a row without a price for each listed day without a trade."""
    is_untraded = (_close.fill_null(0) == 0) & pl.col("wall").is_not_null()
    return rows.with_columns(trading=pl.when(is_untraded).then(pl.lit("0")).otherwise(pl.lit("1")))
