"""Data-quality warnings that are published with an experiment's results."""

from collections.abc import Iterator, Sequence

import polars as pl

from markets.definitions import MARKETS
from models.simulation.execution_data import MAX_REPEAT_SHARE, is_repeated_open
from models.simulation.market import Market
from models.simulation.splits import Fold
from warehouse.ingestion.resample import DAY, parse_duration
from warehouse.maintenance.quality import find_jumps


def list_data_notes(market: Market, folds: Sequence[Fold], warmup: int) -> Iterator[str]:
    start, end = folds[0].test_start, folds[-1].test_end
    yield from _describe_jumps(market)
    yield from _describe_repeated_opens(market)
    for instrument in market.instruments:
        if len(instrument.bars) <= warmup:
            yield (
                f"{instrument.symbol} has too little history for its features to warm up: "
                f"{len(instrument.bars)} of {warmup} bars."
            )
        if len(market.get_span(instrument, start, end)) < 2:
            yield f"{instrument.symbol} is not tested: it has too few bars from {start} on."


def _describe_jumps(market: Market) -> Iterator[str]:
    bars = market.frame["symbol", "timeframe", "market", "date", "close", "adj_factor"]
    if parse_duration(bars["timeframe"][0]) > DAY:
        return
    jumps = pl.concat(find_jumps(rows, name) for (name,), rows in bars.group_by("market"))
    if jumps.height:
        log_size = (pl.col("change") + 1).abs().log().abs()
        largest = jumps.sort(-log_size, "symbol", "date").select("symbol", "change", "date").head(3)
        examples = "; ".join("{} {:+,.0%} on {}".format(*row) for row in largest.rows())
        yield (
            f"Jumps the size of a missed split: {jumps.height:,}, led by {examples}. "
            "If those prices are wrong, so are the results."
        )


def _describe_repeated_opens(market: Market) -> Iterator[str]:
    session_markets = [name for name, definition in MARKETS.items() if not definition.is_continuous]
    is_repeat = is_repeated_open() & pl.col("market").is_in(session_markets)
    shares = market.frame.select("symbol", share=is_repeat).group_by("symbol").mean()
    symbols = shares.filter(pl.col("share") > MAX_REPEAT_SHARE)["symbol"].sort()
    if len(symbols) and market.fill == "next-open":
        yield (
            f"Most opens repeat the previous close in {len(symbols):,} series, such as "
            f"{symbols[0]}. Those opens were never tradable, so orders fill at that bar's close."
        )
