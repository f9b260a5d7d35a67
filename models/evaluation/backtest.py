"""Aggregates one strategy's results over every instrument, fold and split."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from models.evaluation.instrument_result import InstrumentResult
from models.evaluation.look_ahead import LookAheadDetector
from models.evaluation.period import EvaluationPeriod
from models.evaluation.pnl import PnlSegment, PnlSeries, compute_metrics, compute_returns
from models.evaluation.replays import OrderReplays
from models.evaluation.returns import StrategyReturns
from models.simulation.market import Market
from models.simulation.metrics import (
    compute_equity,
    compute_performance,
    scale_to_volatility,
    stop_at_ruin,
)
from models.simulation.splits import Fold, Split
from models.strategies.base import Strategy

type MetricRows = tuple[dict[str, Any], dict[str, np.ndarray]]  # labels, and `[seed]` metrics
# Each series comes with the `fold` and `date` of its bars.
type PnlByPeriod = dict[EvaluationPeriod, tuple[PnlSeries, pl.DataFrame]]


class Backtest:
    """Accumulates results over batches of instruments, so memory does not grow with their number.

    Args:
        market: All the instruments. They are weighted equally, unless the account is a portfolio.
        folds: The folds, in order.
        warmup: The number of bars at the start of each series that only the test split trades.
        strategy: Supplies the seeds and the kind of ledger.
    """

    def __init__(
        self, market: Market, folds: Sequence[Fold], warmup: int, strategy: Strategy
    ) -> None:
        self.market, self.warmup, self.seeds = market, warmup, strategy.seeds
        ledger = strategy.get_ledger(market.select_instruments([market.instruments[0].symbol]))
        self.compounds, self.count_accounts = ledger.compounds, ledger.count_accounts
        self.test = EvaluationPeriod("test", tuple(folds))
        in_sample = [
            EvaluationPeriod(split, (fold,)) for fold in folds for split in ("train", "validation")
        ]
        self.timelines = {
            period: period.build_timeline(market) for period in (*in_sample, self.test)
        }
        self.portfolios = {
            period: PnlSeries.zeros(len(self.seeds), timeline.height, self.compounds)
            for period, timeline in self.timelines.items()
            if timeline.height
        }
        self.bars_a_year = self.test.compute_bars_a_year(market)
        shape = (len(self.seeds), self.timelines[self.test].height)
        self.gains_by_class: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(shape))
        self.replays = OrderReplays(shape)
        self.look_ahead, self.is_ruined = LookAheadDetector(), False
        self.metric_rows: list[MetricRows] = []

    def add_batch(self, batch: Market, strategy: Strategy) -> list[InstrumentResult]:
        """Trade a batch of instruments in every period, and add it to the totals.

        Args:
            batch: A subset of the market's instruments.
            strategy: The strategy, with the weights for those instruments if it is an agent.

        Returns:
            A result for each period and instrument with at least two bars.
        """
        by_period = {
            period: list(period.trade(batch, strategy, self.warmup)) for period in self.portfolios
        }
        if by_period[self.test]:
            self._add_test_results(batch, strategy, by_period[self.test])
        results = [(p, result) for p in by_period for result in by_period[p] if result.decisions]
        instrument_count = len(self.market.instruments)
        account_count = self.count_accounts(instrument_count)
        by_symbol: dict[str, PnlByPeriod] = defaultdict(dict)
        for period, result in results:
            indices = self._find_time_indices(period, result)
            self.portfolios[period].add_instrument(
                result.pnl, indices, instrument_count, account_count
            )
            by_symbol[result.symbol][period] = result.pnl, result.labels
        for symbol, _, _ in batch.instruments:
            self.metric_rows += self._compute_split_metrics(by_symbol[symbol], symbol)
        return [result for _, result in results]

    def build_tables(self) -> dict[str, pl.DataFrame]:
        """Return the result tables that need every instrument, by name."""
        totals = {period: (pnl, self.timelines[period]) for period, pnl in self.portfolios.items()}
        metrics = [*self.metric_rows, *self._compute_split_metrics(totals, None)]
        returns, timeline = self.compute_strategy_returns(), self.timelines[self.test]
        curves = (
            timeline.with_columns(
                seed=seed, net_return=row, equity=compute_equity(row, self.compounds)
            )
            for seed, row in zip(self.seeds, self.portfolios[self.test].returns, strict=True)
        )
        sweep = (self._measure_returns(row, cost_bp=cost) for cost, row in returns.by_cost.items())
        return {
            "metrics": self._build_table(metrics),
            "portfolio": pl.concat(curves),
            "class_metrics": self._build_table(self._compute_class_metrics(returns.test)),
            "cost_sweep": self._build_table(sweep),
        }

    def compute_strategy_returns(self) -> StrategyReturns:
        """Return the portfolio's returns and diagnostics, from which a verdict is computed."""
        count, replays = len(self.market.instruments), self.replays
        returns = {period: pnl.returns[:, 1:] for period, pnl in self.portfolios.items()}
        training = [values for period, values in returns.items() if period.split == "train"]
        return StrategyReturns(
            test=returns[self.test],
            by_cost={
                cost: self._convert_gains(gains, count) for cost, gains in replays.by_cost.items()
            },
            train=np.hstack(training) if training else None,
            delayed=self._convert_gains(replays.delayed, count),
            executable=self._convert_gains(replays.executable, count),
            fills_at_close=self.market.fill == "close",
            is_ruined=self.is_ruined,
            has_look_ahead=self.look_ahead.is_implausible(),
        )

    def _add_test_results(
        self, batch: Market, strategy: Strategy, results: list[InstrumentResult]
    ) -> None:
        time_indices = [self._find_time_indices(self.test, result) for result in results]
        classes = {instrument.symbol: instrument.asset_class for instrument in batch.instruments}
        for result, indices in zip(results, time_indices, strict=True):
            self.gains_by_class[classes[result.symbol]][:, indices] += result.pnl.flows["gain"]
            self.is_ruined |= result.is_ruined
            self.look_ahead.add_result(result)
        self.replays.add_results(batch, strategy, results, time_indices)

    def _find_time_indices(self, period: EvaluationPeriod, result: InstrumentResult) -> np.ndarray:
        return self.timelines[period]["ts"].to_numpy().searchsorted(result.labels["ts"].to_numpy())

    def _convert_gains(self, gains: np.ndarray, instrument_count: int) -> np.ndarray:
        """Convert gains summed over instruments to returns, without the opening bar."""
        return compute_returns(gains / self.count_accounts(instrument_count), self.compounds)[:, 1:]

    def _compute_split_metrics(
        self, by_period: PnlByPeriod, symbol: str | None
    ) -> Iterator[MetricRows]:
        """Yield rows for each split: for each fold, and for all folds concatenated."""
        groups: dict[tuple[Split, int | None], list[PnlSegment]] = defaultdict(list)
        for period, (pnl, labels) in by_period.items():
            dates, folds = labels["date"].to_numpy(), labels["fold"].to_numpy()
            for fold in (*np.unique(folds).tolist(), None):
                bounds = [0, len(folds)] if fold is None else folds.searchsorted([fold, fold + 1])
                rate = self.market.compute_bars_a_year(dates[max(bounds[0] - 1, 0) : bounds[1]])
                groups[period.split, fold].append(pnl.get_segment(slice(*bounds), rate))
        for (split, fold), segments in groups.items():
            keys = {"fold": fold, "split": split, "symbol": symbol}
            yield keys, compute_metrics(segments, self.compounds)

    def _compute_class_metrics(self, overall: np.ndarray) -> Iterator[MetricRows]:
        """Yield rows for the portfolio and each asset class, raw and volatility-targeted."""
        counts = Counter(instrument.asset_class for instrument in self.market.instruments)
        classes = [
            (name, self._convert_gains(gains, counts[name]))
            for name, gains in self.gains_by_class.items()
        ]
        target = self.market.account.volatility_target / self.bars_a_year**0.5
        for name, returns in [(None, overall), *classes]:
            yield self._measure_returns(returns, asset_class=name, volatility_targeted=False)
            scaled = stop_at_ruin(scale_to_volatility(returns, target), self.compounds)
            yield self._measure_returns(scaled, asset_class=name, volatility_targeted=True)

    def _measure_returns(self, returns: np.ndarray, **labels: Any) -> MetricRows:
        return labels, compute_performance(returns, self.compounds, self.bars_a_year)

    def _build_table(self, groups: Iterable[MetricRows]) -> pl.DataFrame:
        labels, metrics = zip(*groups, strict=True)
        columns = {name: np.concatenate([group[name] for group in metrics]) for name in metrics[0]}
        seeds = pl.DataFrame({"seed": self.seeds})
        keys = pl.DataFrame(labels, infer_schema_length=None).join(
            seeds, how="cross", maintain_order="left_right"
        )
        return keys.hstack(pl.DataFrame(columns, nan_to_null=True))
