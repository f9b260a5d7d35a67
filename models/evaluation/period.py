"""Runs a strategy over one contiguous range of dates."""

from collections.abc import Iterator, Mapping
from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl

from models.evaluation.instrument_result import InstrumentResult
from models.simulation.market import Instrument, Market
from models.simulation.records import concatenate_records
from models.simulation.splits import Fold, Split
from models.strategies.base import Strategy


class EvaluationPeriod(NamedTuple):
    """Dates over which an account trades continuously. The test period covers every fold."""

    split: Split
    folds: tuple[Fold, ...]

    @property
    def dates(self) -> tuple[date, date]:
        """The start and the exclusive end."""
        return self.folds[0].get_dates(self.split)[0], self.folds[-1].get_dates(self.split)[1]

    def build_timeline(self, market: Market) -> pl.DataFrame:
        """Return the `ts`, `date` and `fold` of each time at which any instrument has a bar."""
        bars = market.frame.lazy().filter(pl.col("date").is_between(*self.dates, closed="left"))
        return self._add_fold_column(bars.group_by("ts").agg(pl.max("date")).sort("ts").collect())

    def compute_bars_a_year(self, market: Market) -> float:
        return market.compute_bars_a_year(self.build_timeline(market)["date"].to_numpy())

    def trade(self, market: Market, strategy: Strategy, warmup: int) -> Iterator[InstrumentResult]:
        """Run `strategy` from new accounts.

        Args:
            market: The instruments to trade.
            strategy: Decides the orders.
            warmup: The number of bars to skip at the start of each series, except in the test.

        Yields:
            A result for each instrument that has bars in the period.
        """
        skipped = 0 if self.split == "test" else warmup
        spans = {i: market.get_span(i, *self.dates, skipped) for i in market.instruments}
        spans = {instrument: span for instrument, span in spans.items() if span}
        if not spans:
            return
        ledger = strategy.get_ledger(market)
        all_steps = self._run_strategy(market, strategy, spans)
        for span, steps in zip(spans.values(), all_steps, strict=True):
            rows = market.get_rows(span).select("symbol", "ts", "date")
            labels = self._add_fold_column(rows).with_columns(split=pl.lit(self.split))
            yield InstrumentResult(ledger, strategy.seeds, span, steps, labels)

    def _run_strategy(
        self, market: Market, strategy: Strategy, spans: Mapping[Instrument, range]
    ) -> list[np.ndarray]:
        """Return `[seed, bar]` steps for each span.

        A series' last bar trades too, as it would have live: whether the series continues must not
        affect a portfolio's other positions.
        """
        by_fold = {
            fold.number: [
                _intersect_spans(span, market.get_span(instrument, *fold.get_dates(self.split)))
                for instrument, span in spans.items()
            ]
            for fold in self.folds
        }
        ledger, full_spans = strategy.get_ledger(market), list(spans.values())
        accounts = ledger.open_accounts(len(strategy.seeds), len(spans))
        if market.account.kind == "portfolio":  # a halt can delay a fill into a fold_offsets fold
            weights = strategy.allocate(market, full_spans, by_fold)
            return ledger.replay_all(full_spans, weights, accounts)
        fold_steps = [strategy.trade(market, fold, by_fold[fold], accounts) for fold in by_fold]
        return [concatenate_records(steps, axis=1) for steps in zip(*fold_steps, strict=True)]

    def _add_fold_column(self, bars: pl.DataFrame) -> pl.DataFrame:
        starts = np.array([fold.get_dates(self.split)[0] for fold in self.folds], "datetime64[D]")
        fold_offsets = starts.searchsorted(bars["date"].to_numpy(), "right") - 1
        return bars.with_columns(fold=self.folds[0].number + fold_offsets)


def _intersect_spans(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))
