"""Forward testing: a strategy's target positions, and the returns of recorded signals."""

from dataclasses import replace

import numpy as np
import polars as pl

from models.evaluation.instrument_result import InstrumentResult
from models.evaluation.pnl import compute_returns
from models.simulation.execution_data import get_first_prices
from models.simulation.ledger import Ledger
from models.simulation.market import Market
from models.simulation.records import Sizing, Status, copy_records
from models.strategies.baselines import BASELINES


def build_signal_ledger(market: Market) -> Ledger:
    """Return a ledger that fills at the decision's close, and so needs no later bar."""
    ledger = replace(market, fill="close").ledger
    execution_data = copy_records(ledger.execution_data)
    execution_data["adjustment_ratio"] = 1
    execution_data["next_close"] = execution_data["close"]
    execution_data["t_plus_one"] = False
    execution_data[["buy_status", "sell_status"]] = Status.FILLED
    terms = (ledger.whole_lots, True, ledger.compounds, ledger.stops_at_ruin)
    return Ledger(execution_data, ledger.sizing, ledger.capital, *terms)


def compute_targets(result: InstrumentResult, ledger: Ledger, start: int) -> pl.DataFrame:
    """Compute the position that each order would produce.

    Args:
        result: The steps of one seed.
        ledger: From `build_signal_ledger`.
        start: The index in `result.bars` of the first order to include.

    Returns:
        `symbol`, `ts`, `date`, `target_position` (a target, or shares in a whole-lot account) and
        `exposure` (the position's value as a fraction of equity or capital) for each order.
    """
    (steps,), bars = result.all_steps, np.array(result.bars)[start:]
    accounts, orders = ledger.open_accounts(1, len(bars)), steps["order"][start:]
    if ledger.whole_lots:
        accounts["shares"] = np.r_[0, steps["shares"][:-1]][start:]
        equity = np.r_[ledger.capital, steps["equity"][:-1]][start:]
        accounts["cash"] = equity - accounts["shares"] * ledger.execution_data["close"][bars]
    else:
        orders = np.where(np.isnan(orders), steps["previous_target"][start:], orders)
        if ledger.sizing == Sizing.VOLATILITY:  # a ruined account has stopped
            orders = orders * (np.r_[1, steps["equity"][:-1]][start:] > 0)
    next_steps = ledger.trade(accounts, bars[:, None], orders[None, :, None]).ravel()
    value = next_steps["shares"] * ledger.execution_data["close"][bars]
    stake = next_steps["equity"] if ledger.compounds else ledger.capital
    return result.labels[start:].select(
        *("symbol", "ts", "date"),
        target_position=next_steps["shares" if ledger.whole_lots else "target"],
        exposure=value / np.maximum(stake, 1e-12),
    )


def _set_fill_prices(market: Market, bars: np.ndarray, choices: np.ndarray) -> Market:
    """Return `market` with next-open fills, at the price that `choices` names on `bars`."""
    prices = pl.concat(get_first_prices(market.get_rows(i.bars)) for i in market.instruments)
    close, factor = market.frame["close"].to_numpy(), market.frame["adj_factor"].to_numpy()
    decision_close = close[bars - 1] * factor[bars - 1] / factor[bars]
    fill_prices = np.select(
        [choices == "decision", choices == "close"],
        [decision_close, close[bars]],
        prices.to_numpy()[bars],
    )
    frame = market.frame.with_columns(first_price=prices.scatter(bars, fill_prices))
    return replace(market, frame=frame, fill="next-open")


def score_signals(market: Market, signals: pl.DataFrame, bars_a_year: float) -> pl.DataFrame:
    """Replay recorded signals from new accounts.

    An account that trades lots is replayed by its exposure, as its baselines are.

    Args:
        market: Holds each signal's bar and the next one.
        signals: `symbol`, `ts`, `date`, `target_position`, `exposure` and `fills_at`, which is the
            next bar's `open` or `close`, or `decision` for the close of the signal's own bar.
        bars_a_year: The annualisation factor, copied to the result.

    Returns:
        `signals` with the next bar's `ts` and `date`, and with `position`, `net_return`,
        `contribution` (to the portfolio's return), `bars_a_year` and `compounds`.
    """
    indices = market.frame.select("symbol", "ts").with_row_index("bar").cast({"bar": pl.Int64})
    signals = signals.join(indices, ["symbol", "ts"]).sort("bar")
    bars, orders = signals["bar"].to_numpy(), np.full(market.frame.height, np.nan)
    orders[bars] = signals["target_position" if market.account.holds_targets else "exposure"]
    repriced = _set_fill_prices(market, bars + 1, signals["fills_at"].to_numpy())
    ledger = BASELINES["long"].get_ledger(repriced)
    bounds = signals.group_by("symbol", maintain_order=True).agg(
        low=pl.min("bar"), high=pl.max("bar")
    )
    spans = [range(low, high + 1) for _, low, high in bounds.rows()]
    span_orders = [orders[None, span.start : span.stop] for span in spans]
    span_steps = ledger.replay_all(spans, span_orders, ledger.open_accounts(1, len(spans)))

    traded_bars, steps = np.concatenate(spans), np.concatenate(span_steps, axis=1)[0]
    gains = steps["profit"] / ledger.capital / ledger.count_accounts(len(spans))
    time_index = market.time_index[traded_bars + 1]
    totals = np.bincount(time_index, gains)[None]
    inverse_equity = compute_returns(totals, ledger.compounds, np.ones_like(totals))[0, time_index]
    step_indices = traded_bars.searchsorted(bars)
    return signals.drop("ts", "date").with_columns(
        *market.frame[bars + 1].select("ts", "date"),
        position=steps["shares"][step_indices],
        net_return=steps["net_return"][step_indices],
        contribution=(gains * inverse_equity)[step_indices],
        bars_a_year=bars_a_year,
        compounds=ledger.compounds,
    )
