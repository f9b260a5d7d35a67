"""Reconciles incoming bars with the stored bars that have the same keys.

Every frame in this module holds bars of one source, sorted by symbol, timeframe and time.
"""

import polars as pl

from warehouse.ingestion.adjustment import BAR_KEYS
from warehouse.ingestion.validation import PRICE_COLUMNS
from warehouse.schema.market import SYMBOL_TIMEFRAME

FACTOR_TOLERANCE = 2e-5  # two downloads of a single-precision adjusted close differ by less
MIN_RESCALING = 2e-3  # a smaller relative change in a close is rounding or a correction
MAX_STORED_PRICE_RATIO = 1.5  # a stored price further than this from a corrected close is discarded

_OPTIONAL_COLUMNS = ["open", "high", "low", "prev_close", "volume"]
_close, _factor = pl.col("close"), pl.col("adj_factor")


def _get_stored_column(name: str) -> pl.Expr:
    return pl.col(f"{name}_old")


def join_stored_bars(bars: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """Left-join `stored` to `bars`, with the stored columns suffixed `_old`."""
    return bars.join(stored, BAR_KEYS, "left", suffix="_old", maintain_order="left")


def find_changed_bars(bars: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """The rows of `bars` that are new or differ from `stored`. A null factor is no difference."""
    is_unchanged = pl.all_horizontal(
        *(
            pl.col(c).eq_missing(_get_stored_column(c))
            for c in ["date", *PRICE_COLUMNS, "volume", "prev_close"]
        ),
        _factor.is_close(_get_stored_column("adj_factor")).fill_null(True),
    )
    return join_stored_bars(bars, stored).filter(~is_unchanged).select(bars.columns)


def fill_from_stored(bars: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """Fill nulls in `bars` from `stored`, rescaled to the incoming close."""
    if not any(bars[name].has_nulls() and stored[name].count() for name in _OPTIONAL_COLUMNS):
        return bars
    joined = _add_price_scale(join_stored_bars(bars, stored))
    is_corrected = ~_close.is_close(_get_stored_column("close") * pl.col("scale"))

    def get_stored_price(name: str) -> pl.Expr:
        price = _get_stored_column(name) * pl.col("scale")
        is_near = (price / _close).is_between(1 / MAX_STORED_PRICE_RATIO, MAX_STORED_PRICE_RATIO)
        return pl.when(is_near | ~is_corrected).then(price)

    def get_bound(name: str, extreme: pl.Expr) -> pl.Expr:
        return pl.coalesce(name, pl.when(get_stored_price(name).is_not_null()).then(extreme))

    is_outside = (get_stored_price("open") > pl.col("high")) | (
        get_stored_price("open") < pl.col("low")
    )
    return (
        joined.with_columns(
            open=pl.coalesce(
                "open", pl.when(~is_outside.fill_null(False)).then(get_stored_price("open"))
            ),
            prev_close=pl.coalesce(
                "prev_close", _get_stored_column("prev_close") * pl.col("scale")
            ),
            volume=pl.coalesce("volume", _get_stored_column("volume")),
        )
        .with_columns(
            high=get_bound("high", pl.max_horizontal(get_stored_price("high"), "open", "close")),
            low=get_bound("low", pl.min_horizontal(get_stored_price("low"), "open", "close")),
        )
        .select(bars.columns)
    )


def _add_price_scale(joined: pl.DataFrame) -> pl.DataFrame:
    """Add `scale`, the ratio of incoming to stored prices.

    A rescaling also changes neighbouring closes. An isolated change is a correction, and takes the
    scale of its neighbours.
    """
    change = (_close - _get_stored_column("close")).abs() / _get_stored_column("close").abs()
    rounding = (0.00501 / _get_stored_column("close").abs()).clip(MIN_RESCALING, 0.01)
    ratios = joined.with_columns(
        ratio=pl.when(change <= rounding)
        .then(1.0)
        .when(_close * _get_stored_column("close") > 0)
        .then(_close / _get_stored_column("close"))
    )
    ratio = pl.col("ratio")
    if not ratios.select((ratio != 1).any()).item():
        return joined.with_columns(scale=1.0)
    before, after = (ratio.shift(offset).over(SYMBOL_TIMEFRAME) for offset in (1, -1))
    is_shared = pl.any_horizontal(
        *((ratio - other).abs() <= (ratio - 1).abs() / 4 for other in (before, after)),
        (ratio - before) * (after - ratio) > 0,  # a dividend in every bar
        ratio == 1,
    )
    scale = pl.col("scale").forward_fill().backward_fill().over(SYMBOL_TIMEFRAME).fill_null(1.0)
    return ratios.with_columns(scale=pl.when(is_shared).then(ratio)).with_columns(scale)


def rescale_to_stored_factors(
    bars: pl.DataFrame, stored: pl.DataFrame, series: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Rescale incoming factors to the stored scale, so that a dividend changes no earlier bar.

    Args:
        bars: The incoming bars.
        stored: The stored bars that overlap them.
        series: Their rows of the `series` table.

    Returns:
        The rescaled bars, and each series' `factor_scale`: the ratio of stored to incoming factors
        on most of the overlap, 1 if there is no such ratio, or the value in `series` if there is no
        overlap.
    """
    previous = series.select(*SYMBOL_TIMEFRAME, pl.col("factor_scale").fill_null(1.0))
    if not bars["adj_factor"].count():
        return bars, previous
    ratio = pl.col("ratio")
    joined = join_stored_bars(bars, stored).with_columns(
        ratio=pl.when(_close.is_close(_get_stored_column("close"))).then(
            _get_stored_column("adj_factor") / _factor
        ),
        tolerance=FACTOR_TOLERANCE + _get_rounding_error(_close * _factor),
    )
    agrees = (ratio / ratio.median() - 1).abs() <= pl.col("tolerance")
    overlap = (_factor.is_not_null() & _get_stored_column("close").is_not_null()).sum()
    is_rescaled = (agrees.sum() * 2 > overlap) & (pl.len() > 1)  # a single bar is a correction
    measured = joined.group_by(SYMBOL_TIMEFRAME).agg(
        factor_scale=pl.when(is_rescaled).then(ratio.median()).when(overlap > 0).then(1.0)
    )
    scales = previous.update(measured, SYMBOL_TIMEFRAME)
    scale = pl.col("factor_scale").fill_null(1.0)
    is_unchanged = (ratio / scale - 1).abs() <= pl.col("tolerance")
    rescaled = joined.join(scales, SYMBOL_TIMEFRAME, "left", maintain_order="left").with_columns(
        adj_factor=pl.when(is_unchanged)
        .then(_get_stored_column("adj_factor"))
        .otherwise(_factor * scale)
    )
    return rescaled.select(bars.columns), scales


def _get_rounding_error(adjusted: pl.Expr) -> pl.Expr:
    """The relative error between two copies of an adjusted close, from its printed decimals."""

    def has_decimals(count: int) -> pl.Expr:
        is_round = (adjusted - adjusted.round(count)).abs() < 1e-9
        # A round factor times a round close is exact.
        return is_round.all().over(SYMBOL_TIMEFRAME) & (_factor != _factor.round(6)).any().over(
            SYMBOL_TIMEFRAME
        )

    tick = pl.coalesce(*(pl.when(has_decimals(n)).then(10.0**-n) for n in (2, 3, 4)), 1e-6)
    return 1.5 * tick / adjusted.abs()
