"""Derives adjustment factors, and keeps a series continuous when its history is restated.

Every frame in this module holds bars of one source, sorted by symbol, timeframe and time.
"""

import polars as pl

from warehouse.ingestion.corporate_actions import ActionFinder, get_implied_step
from warehouse.schema.market import SYMBOL_TIMEFRAME
from warehouse.storage.series import is_group_start

BAR_KEYS = [*SYMBOL_TIMEFRAME, "ts"]
EDGE_BARS = 5  # bars at each end of an overlap that determine whether history was rescaled

_factor = pl.col("adj_factor")


def fill_factors(bars: pl.DataFrame, action_finder: ActionFinder | None = None) -> pl.DataFrame:
    """Fill null `adj_factor` values by chaining corporate actions from the last known factor.

    Args:
        bars: Sorted bars. A series with no factor starts at 1.
        action_finder: Finds the factor steps. Without it, no trading day is assumed to be missing.

    Returns:
        `bars` with a non-null `adj_factor`.
    """
    non_null_count = bars["adj_factor"].count()
    if non_null_count == bars.height:
        return bars
    if not non_null_count and not bars["prev_close"].count():
        return bars.with_columns(adj_factor=pl.lit(1.0))
    is_anchor = is_group_start(*SYMBOL_TIMEFRAME) | _factor.is_not_null()
    first = _factor.backward_fill().over(SYMBOL_TIMEFRAME).fill_null(1.0)
    step = action_finder.find_steps(bars) if action_finder else get_implied_step()
    steps_and_anchors = bars.with_columns(
        adj_factor=pl.when(is_anchor).then(first).otherwise(step), run=is_anchor.cum_sum()
    )
    return steps_and_anchors.with_columns(_factor.cum_prod().over("run")).drop("run")


def merge_bars(
    stored: pl.DataFrame, incoming: pl.DataFrame, action_finder: ActionFinder
) -> pl.DataFrame:
    """Merge two versions of the same series, with no jump in the adjusted close at the joins.

    Args:
        stored: The stored bars.
        incoming: The new bars, which take precedence where both have a bar.
        action_finder: Finds the steps of factors that must be derived.

    Returns:
        The sorted union, with a non-null `adj_factor`.
    """
    shifts = _measure_shifts(stored, fill_factors(incoming, action_finder))
    with_factors = incoming.filter(_factor.is_not_null()).select(SYMBOL_TIMEFRAME)
    rebased = pl.concat(
        [with_factors, shifts.filter("prices_shifted").select(SYMBOL_TIMEFRAME)]
    ).unique()

    def split_by_rebased(bars: pl.DataFrame) -> list[pl.DataFrame]:
        return [
            bars.join(rebased, SYMBOL_TIMEFRAME, how, maintain_order="left")
            for how in ("semi", "anti")
        ]

    (old, old_unshifted), (new, new_unshifted) = (
        split_by_rebased(stored),
        split_by_rebased(incoming),
    )
    merged = (
        _rebase_factors(old, fill_factors(new, action_finder), shifts),
        _rechain_factors(old_unshifted, new_unshifted, action_finder),
    )
    return pl.concat(merged).sort(BAR_KEYS)


def _union_bars(stored: pl.DataFrame, incoming: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([stored.join(incoming, BAR_KEYS, "anti"), incoming]).sort(BAR_KEYS)


def _rebase_factors(
    stored: pl.DataFrame, incoming: pl.DataFrame, shifts: pl.DataFrame
) -> pl.DataFrame:
    """Rescale the stored factors before and after the overlap to the scale of `incoming`."""
    scale = pl.when(pl.col("ts") < pl.col("overlap_end")).then("before").otherwise("after")
    rescaled = stored.join(shifts, SYMBOL_TIMEFRAME, "left").with_columns(
        _factor * scale.fill_null(1.0)
    )
    return _union_bars(rescaled.select(stored.columns), incoming)


def _rechain_factors(
    stored: pl.DataFrame, incoming: pl.DataFrame, action_finder: ActionFinder
) -> pl.DataFrame:
    """Re-derive factors from the first bar, keeping the stored steps that cannot be re-derived.

    Those steps were given by the source, or implied by `prev_close` across a known suspension.
    """
    step, implied, old = pl.col("step"), pl.col("implied"), pl.col("stored_factor")
    steps = stored.select(
        *BAR_KEYS,
        stored_factor=_factor,
        step=pl.when(~is_group_start(*SYMBOL_TIMEFRAME)).then(_factor / _factor.shift()),
        implied=get_implied_step(),
        derived=action_finder.find_steps(stored),
    )
    bars = _union_bars(stored, incoming).join(steps, BAR_KEYS, "left", maintain_order="left")
    is_outdated = step.is_close(implied) & ~implied.is_close(get_implied_step())
    is_kept = ~step.is_close(pl.col("derived")) & ~is_outdated
    steps_and_anchors = bars.with_columns(
        adj_factor=pl.when(is_group_start(*SYMBOL_TIMEFRAME))
        .then(old.backward_fill().over(SYMBOL_TIMEFRAME))
        .when(is_kept)
        .then(step)
        .otherwise(action_finder.find_steps(bars))
    )
    chained = steps_and_anchors.with_columns(_factor.cum_prod().over(SYMBOL_TIMEFRAME))
    snapped = pl.when(_factor.is_close(old)).then(old).otherwise(_factor)
    return chained.with_columns(adj_factor=snapped).select(stored.columns)


def _measure_shifts(stored: pl.DataFrame, incoming: pl.DataFrame) -> pl.DataFrame:
    """Per series, the ratio of incoming to stored adjusted prices at each end of the overlap."""
    counted = incoming.with_columns(delivered=pl.len().over(SYMBOL_TIMEFRAME))
    overlap = counted.join(stored, BAR_KEYS, suffix="_old", maintain_order="left").with_columns(
        pl.col(name) / pl.col(f"{name}_old") for name in ("open", "close", "adj_factor")
    )

    def estimate_shift(*columns: str, at_start: bool) -> pl.Expr:
        """The ratio shared by most bars at one end, or 1 if only a few bars were corrected."""
        ratios = [
            pl.col(c).head(EDGE_BARS) if at_start else pl.col(c).tail(EDGE_BARS) for c in columns
        ]
        ratio = ratios[0].median()
        agrees = pl.all_horizontal(
            ((r - ratio).abs() < (ratio - 1).abs() / 2).fill_null(True) for r in ratios
        )
        # A single bar counts only if it links to new bars and its prices share the ratio.
        is_link = (pl.col("delivered").first() > 1) & ratios[-1].is_not_null().all()
        shifted = (agrees.mean() > 0.5) & (ratio > 0) & ((pl.len() > 1) | is_link)
        return pl.when(shifted).then(ratio).otherwise(1.0)

    start, end = (estimate_shift("close", "open", at_start=side) for side in (True, False))
    return overlap.group_by(SYMBOL_TIMEFRAME).agg(
        overlap_end=pl.max("ts"),
        prices_shifted=(start != 1) | (end != 1),
        before=start * estimate_shift("adj_factor", at_start=True),
        after=end * estimate_shift("adj_factor", at_start=False),
    )
