"""The instruments of an experiment, with their features and the ledger that trades them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from itertools import batched
from typing import NamedTuple

import numpy as np
import polars as pl

from markets.calendar import Calendar
from markets.definitions import MARKETS
from models.errors import ExperimentError
from models.simulation.account import AccountConfig, Fees, Fill
from models.simulation.execution_data import build_execution_data
from models.simulation.ledger import Ledger
from models.simulation.portfolio_ledger import PortfolioLedger
from models.simulation.records import Sizing, concatenate_records
from models.simulation.timeline import Timeline

MAX_BATCH_STEPS = 1_500_000  # bounds the memory use of a backtest
CAPITAL_IN_LOTS = 100  # the stated capital of a `shares` account whose `capital` is unset


class Instrument(NamedTuple):
    symbol: str
    asset_class: str
    bars: range  # its row indices in `Market.frame`


@dataclass(frozen=True, eq=False)
class Market:
    """Bars and features, and the terms on which they are traded.

    A bar index is a row index of `frame`, and a span is a range of one instrument's bar indices.

    Attributes:
        frame: Bars, `market`, `asset_class` and features, sorted by symbol and time.
        account: The kind of account that trades.
        fill: When an order fills.
        fees: Replaces the markets' fees, if given.
        calendars: Those of all the experiment's markets, even if `frame` holds a subset.
        for_training: Disables ruin in a `volatility` account, so that exploration cannot stop it.
    """

    frame: pl.DataFrame
    account: AccountConfig
    fill: Fill
    fees: Fees | None
    calendars: Mapping[str, Calendar]
    for_training: bool = False

    @cached_property
    def instruments(self) -> list[Instrument]:
        rows = self.frame.group_by("symbol", maintain_order=True).agg(
            pl.first("asset_class").fill_null(pl.first("market")), pl.len()
        )
        stops = rows["len"].cum_sum()
        return [
            Instrument(symbol, asset_class, range(stop - count, stop))
            for (symbol, asset_class, count), stop in zip(rows.iter_rows(), stops, strict=True)
        ]

    @cached_property
    def dates(self) -> np.ndarray:
        """`[bar]` trading dates."""
        return self.frame["date"].to_numpy()

    @cached_property
    def time_index(self) -> np.ndarray:
        """`[bar]` index of each bar's timestamp among those of all instruments."""
        return self.frame["ts"].rank("dense").to_numpy().astype(np.int64) - 1

    @cached_property
    def ledger(self) -> Ledger:
        if self.account.kind != "volatility" and (self.frame["close"] <= 0).any():
            symbol = self.frame.filter(pl.col("close") <= 0)["symbol"][0]
            raise ExperimentError(
                f"{symbol} has prices at or below 0, so it has no percentage returns. "
                "Set account.kind = 'volatility'."
            )
        account, kind = self.account, self.account.kind
        execution_data = concatenate_records(
            [
                build_execution_data(self.get_rows(i.bars), account, self.fill, self.fees)
                for i in self.instruments
            ]
        )
        compounds = kind not in ("volatility", "shares")
        ledger = Ledger(
            execution_data,
            Sizing.EQUITY if kind == "portfolio" else Sizing[kind.upper()],
            account.starting_capital,
            whole_lots=not account.holds_targets,
            fills_at_close=self.fill == "close",
            compounds=compounds,
            stops_at_ruin=compounds or (kind == "volatility" and not self.for_training),
            capital_in_lots=CAPITAL_IN_LOTS * (kind == "shares" and not account.capital),
        )
        return PortfolioLedger.from_ledger(ledger, self.timeline) if kind == "portfolio" else ledger

    @cached_property
    def timeline(self) -> Timeline:
        is_last = self.frame["symbol"].is_last_distinct().to_numpy()
        return Timeline.build(self.time_index, self.dates, is_last)

    @property
    def allows_negative_prices(self) -> bool:
        return any(MARKETS[name].allows_negative_prices for name in self.calendars)

    def compute_bars_a_year(self, dates: np.ndarray) -> float:
        """Return the annualisation factor for bars with these sorted `dates`."""
        calendar = max(self.calendars.values(), key=lambda calendar: sum(calendar.week_mask))
        return calendar.compute_bars_a_year(dates)

    @cached_property
    def inverse_volatility(self) -> np.ndarray:
        """`[bar]` inverse of the volatility of returns, or 0 where that is unknown."""
        price, deviation = pl.col("close") * pl.col("adj_factor"), pl.col("ewmsd")
        inverse = pl.when(deviation > 1e-7 * price).then(price / deviation).otherwise(0)
        return self.frame.select(inverse).to_series().to_numpy()

    def allocate(
        self, spans: Sequence[range], raw_weights: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """Normalise each span's `[member, bar]` raw weights. See `Timeline.allocate`."""
        return self.timeline.allocate(spans, raw_weights)

    def measure_features(self, names: Sequence[str], bars: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the `[feature]` means and standard deviations of `names` over the indices `bars`.

        The standard deviation of a constant or null feature is infinite, which scales it to 0.
        """
        values = self.frame.select(names)[bars]
        mean, std = (row.fill_null(0).to_numpy()[0] for row in (values.mean(), values.std()))
        return mean, np.where(std > 1e-9 * np.abs(mean), std, np.inf)

    @property
    def orders(self) -> np.ndarray:
        """`[action]` ledger order for each discrete action."""
        can_short = bool(self.ledger.execution_data["can_short"].any())
        return np.array(self.account.list_orders(can_short), dtype=float)

    def get_rows(self, span: range) -> pl.DataFrame:
        return self.frame.slice(span.start, len(span))

    def get_span(self, instrument: Instrument, start: date, end: date, warmup: int = 0) -> range:
        """Return the span of dates in [`start`, `end`), without the series' first `warmup` bars."""
        first, stop = instrument.bars.start, instrument.bars.stop
        low, high = np.searchsorted(self.dates[first:stop], np.array([start, end], "datetime64[D]"))
        return range(first + min(max(int(low), warmup), int(high)), first + int(high))

    def select_instruments(self, symbols: Iterable[str], before: date = date.max) -> Market:
        """Return a market of the bars of `symbols` dated before `before`, with new bar indices."""
        spans = [self.get_span(self._by_symbol[symbol], date.min, before) for symbol in symbols]
        return replace(self, frame=pl.concat(map(self.get_rows, spans), rechunk=True))

    def split_by_instrument(self, symbols: Sequence[str], steps_per_bar: int) -> Iterator[Market]:
        """Yield `symbols` in batches of up to MAX_BATCH_STEPS steps. A portfolio is one batch."""
        max_length = max(len(self._by_symbol[symbol].bars) for symbol in symbols)
        batch_size = max(1, MAX_BATCH_STEPS // (max_length * steps_per_bar))
        batch_size = len(symbols) if self.account.kind == "portfolio" else batch_size
        return map(self.select_instruments, batched(symbols, batch_size, strict=False))

    @cached_property
    def _by_symbol(self) -> dict[str, Instrument]:
        return {instrument.symbol: instrument for instrument in self.instruments}
