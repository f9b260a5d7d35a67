"""Converts an instrument's bars and its market's rules to the BAR records of a ledger."""

from math import inf

import numpy as np
import polars as pl

from markets.calendar import DAYS_PER_YEAR
from markets.definitions import MARKETS, Rule
from markets.rules import evaluate_rule, get_rules
from models.simulation.account import AccountConfig, Fees, Fill
from models.simulation.costs import BASIS_POINT
from models.simulation.records import BAR, Status

# The real opens of liquid stocks equal the previous close much less often than this.
REPEAT_WINDOW, MAX_REPEAT_SHARE = 20, 0.7


def build_execution_data(
    bars: pl.DataFrame, account: AccountConfig, fill: Fill, fees: Fees | None
) -> np.ndarray:
    """Compute the prices, fees and restrictions that apply to an order decided on each bar.

    Args:
        bars: One instrument's rows of `Market.frame`, sorted by time.
        account: Supplies the volatility target and the symbols under special treatment.
        fill: Whether an order fills at its bar's close, or at the next bar's first price.
        fees: Replaces the market's fees, if given.

    Returns:
        `[bar]` BAR records. The last has no next bar, so the profit of its step is meaningless.
    """
    indices = np.arange(bars.height)
    next_indices = np.minimum(indices + 1, indices[-1])
    fill_indices = indices if fill == "close" else next_indices
    close, factor = bars["close"].to_numpy(), bars["adj_factor"].to_numpy()
    dates, rules = bars["date"].to_numpy(), _evaluate_rules(bars, account, fees)
    price = close if fill == "close" else get_first_prices(bars).to_numpy()
    volatility = account.volatility_target / _estimate_bars_a_year(dates, bars["market"][0]) ** 0.5
    ratio = factor[next_indices] / factor

    execution_data = np.zeros(bars.height, BAR)
    execution_data["close"] = close
    execution_data["fill"] = price[fill_indices]
    execution_data["next_close"] = execution_data["next_fill"] = close[next_indices]
    execution_data["adjustment_ratio"] = ratio
    execution_data["shares_per_capital"] = _size_full_position(bars, volatility, rules["leverage"])
    if fill == "next-open":
        execution_data["shares_per_capital"] *= ratio  # the order fills after the split
        execution_data["next_fill"][:-2] = price[2:] * ratio[1:-1]
    at_fill = {
        "day": dates.astype("i4"),
        "commission": rules["commission_bp"] * BASIS_POINT,
        "buy_tax": (rules["buy_tax_bp"] + rules["transfer_fee_bp"]) * BASIS_POINT,
        "sell_tax": (rules["sell_tax_bp"] + rules["transfer_fee_bp"]) * BASIS_POINT,
        "buy_status": _compute_status(bars, price, rules, side=1),
        "sell_status": _compute_status(bars, price, rules, side=-1),
    }
    for name, values in (rules | at_fill).items():
        if name in (BAR.names or ()):
            execution_data[name] = values[fill_indices]
    return execution_data


def is_repeated_open() -> pl.Expr:
    """Whether a bar's open equals the previous close, raw or adjusted, within one series."""
    previous = pl.col("close").shift()
    adjusted = previous * pl.col("adj_factor").shift() / pl.col("adj_factor")
    repeats = (pl.col("open").is_close(price, rel_tol=1e-6) for price in (previous, adjusted))
    return pl.any_horizontal(repeats).fill_null(False)


def is_untradable_open(market: str) -> pl.Expr:
    """Whether a bar's open repeats the previous close, as over MAX_REPEAT_SHARE of recent ones do.

    Such a vendor has no real opens, and unless the market trades continuously, the previous close
    is no longer available when the order arrives.
    """
    if MARKETS[market].is_continuous:
        return pl.lit(False)
    share = is_repeated_open().cast(pl.Float64).rolling_mean(REPEAT_WINDOW, min_samples=1)
    return is_repeated_open() & (share > MAX_REPEAT_SHARE)


def get_first_prices(bars: pl.DataFrame) -> pl.Series:
    """Return each bar's first tradable price in one series, or the column `first_price`."""
    if "first_price" in bars.columns:
        return bars["first_price"]
    tradable = pl.when(~is_untradable_open(bars["market"][0])).then("open")
    return bars.select(first_price=pl.coalesce(tradable, "close")).to_series()


def get_instrument_rules(
    market: str, symbol: str, asset_class: str | None, special_treatment: bool, fees: Fees | None
) -> dict[str, Rule]:
    """Return the instrument's trading rules, with `fees`, if given, replacing the market's."""
    rules = get_rules(market, symbol, asset_class, special_treatment)
    return rules | fees.model_dump() | {"transfer_fee_bp": 0} if fees else rules


def _evaluate_rules(
    bars: pl.DataFrame, account: AccountConfig, fees: Fees | None
) -> dict[str, np.ndarray]:
    """Return the `[bar]` values of each rule."""
    market, symbol, asset_class = bars.select("market", "symbol", "asset_class").row(0)
    dates = bars["date"].to_numpy()

    def evaluate_all(special_treatment: bool) -> dict[str, np.ndarray]:
        rules = get_instrument_rules(market, symbol, asset_class, special_treatment, fees)
        return {name: evaluate_rule(rule, dates) for name, rule in rules.items()}

    rules = evaluate_all(symbol in account.special_treatment)
    if (is_special := bars["special_treatment"].to_numpy()).any():
        special = evaluate_all(special_treatment=True)
        return {name: np.where(is_special, special[name], rules[name]) for name in special}
    return rules


def _estimate_bars_a_year(dates: np.ndarray, market: str) -> np.ndarray:
    """Return each bar's estimate from all earlier dates, which is infinite on the first date."""
    week_mask = MARKETS[market].week_mask
    years = np.busday_count(dates[0], dates, week_mask) * 7 / sum(week_mask) / DAYS_PER_YEAR
    return np.divide(dates.searchsorted(dates), years, np.full(len(dates), inf), where=years > 0)


def _size_full_position(
    bars: pl.DataFrame, volatility: np.ndarray, leverage: np.ndarray
) -> np.ndarray:
    """Return the shares per unit of capital with `volatility` per bar; 0 if `ewmsd` is unknown."""
    deviation = pl.col("ewmsd") / pl.col("adj_factor")
    capped = pl.min_horizontal(
        pl.Series(volatility) / deviation, pl.Series(leverage) / pl.col("close").abs()
    )
    return bars.select(pl.when(deviation > 0).then(capped).otherwise(0)).to_series().to_numpy()


def _compute_status(
    bars: pl.DataFrame, price: np.ndarray, rules: dict[str, np.ndarray], side: int
) -> np.ndarray:
    """Return the Status of a purchase (`side` 1) or a sale (`side` -1) at each bar's `price`."""
    volume = pl.col("volume")
    flat = (pl.col("high") == pl.col("low")).fill_null(pl.col("close").diff() == 0)
    no_trades = (volume == 0) & flat & (volume.cum_max() > 0)
    halted = bars.select(no_trades.fill_null(False)).to_series().to_numpy() & rules["can_halt"]
    status = np.full(bars.height, Status.FILLED)
    if np.isfinite(rules["price_limit"]).any():
        limit = Status.LIMIT_UP if side > 0 else Status.LIMIT_DOWN
        status[_is_at_limit(bars, price, rules, side)] = limit
    return np.where(halted, Status.HALTED, status)


def _is_at_limit(
    bars: pl.DataFrame, price: np.ndarray, rules: dict[str, np.ndarray], side: int
) -> np.ndarray:
    """Return whether each `price` is at the upper (`side` 1) or lower (`side` -1) limit."""
    adjusted_close = bars["close"] * bars["adj_factor"]
    previous = bars["prev_close"].fill_null(adjusted_close.shift() / bars["adj_factor"]).to_numpy()
    limit_price = previous * (1 + side * rules["price_limit"])

    # Adjusted prices are not multiples of the tick, so they are compared within a tolerance.
    extreme = bars["high" if side > 0 else "low"].fill_null(bars["close"]).to_numpy()
    at_extreme = np.isclose(price, extreme) | (price != bars["close"].to_numpy())
    is_near = at_extreme & (np.abs(price - limit_price) <= rules["limit_tolerance"] * previous)
    if not (tick := rules["limit_tick"][0]):
        return is_near
    ticks = np.stack([price, previous]) / tick
    on_tick = (np.abs(ticks - ticks.round()) < 1e-3).all(axis=0)
    ticks_beyond = side * (ticks[0].round() - np.floor(limit_price / tick + 0.5 + 1e-6))
    return np.where(on_tick, (ticks_beyond == 0) | (ticks_beyond == 1), is_near)
