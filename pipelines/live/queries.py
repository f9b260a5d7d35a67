"""Reads the current signals."""

import polars as pl

from pipelines.data.sql import query_frame
from warehouse.storage.home import Home

_LATEST_SIGNALS = """
    select experiment, strategy, symbol, date, next_date, target_position, exposure, timing
    from signals semi join metrics using (experiment, strategy, symbol)
    where coalesce(experiment = $1, true) and (model is null
        or (experiment, model) in (select experiment, parse_path(weights)[-2] from runs))
    qualify row_number() over (
        partition by experiment, strategy, symbol order by ts desc, made_at desc) = 1
    order by all"""


def read_latest_signals(home: Home, experiment: str | None = None) -> pl.DataFrame:
    """The published models' newest signal for each strategy and symbol."""
    return query_frame(home, _LATEST_SIGNALS, [experiment])
