"""The account step, which training and backtests share.

A step takes an order decided at a bar's close, fills what the rules allow, and marks the account
at the next bar's close. An order is a target or a number of lots, according to the `Sizing`. NaN
holds the position, and an infinite number of lots trades as many as possible.
"""

from math import floor, inf, isfinite, isnan, trunc

from models.jit import inlined_kernel
from models.simulation.costs import compute_affordable_shares, compute_fee, compute_fee_per_share
from models.simulation.records import Sizing, Status, Struct

TOLERANCE = 1e-9


@inlined_kernel
def take_step(terms: Struct, bar: Struct, account: Struct, step: Struct) -> None:
    """Execute one order, and record everything that rewards, reports and agents read.

    Args:
        terms: The ledger's TERMS record.
        bar: The BAR record of the bar on which the order is decided.
        account: An ACCOUNT record, updated in place.
        step: A zeroed STEP record with `order` set. It receives the result, unless the account
            has stopped at ruin.
    """
    compounds, opening_equity = terms.compounds, account.cash + account.shares * bar.close
    if terms.stops_at_ruin and opening_equity <= 0:
        return
    step.previous_target, step.previous_marked = account.target, account.marked
    step.equity = advance_account(terms, bar, account, step)

    value = account.shares * bar.next_close
    step.shares, step.target, step.marked = account.shares, account.target, account.marked
    step.basis, step.profit = account.basis, step.equity - opening_equity
    step.stake = account.marked + step.fee if compounds else terms.capital
    step.earned = account.cash + account.shares * bar.next_fill - account.marked - step.fee
    step.net_return = step.profit / (opening_equity if compounds else terms.capital)

    exposure = value / step.equity if compounds and step.equity > 0 else value / terms.capital
    account.observed[0] = account.target if terms.sizing <= Sizing.EQUITY else exposure
    account.observed[1] = value - account.basis
    account.observed[2] = (value - account.basis) / abs(account.basis) if account.basis else 0.0


@inlined_kernel
def advance_account(terms: Struct, bar: Struct, account: Struct, step: Struct) -> float:
    """Execute `step.order`, carry `account` to the next close, and return its equity there."""
    if not terms.fills_at_close:
        _apply_corporate_action(terms, bar, account)
    _execute_order(terms, bar, account, step)
    account.marked = account.cash + account.shares * bar.fill
    if terms.fills_at_close:
        _apply_corporate_action(terms, bar, account)
    if terms.stops_at_ruin and account.cash + account.shares * bar.next_close <= 0:
        account.cash = account.shares = account.basis = account.target = 0.0
    return account.cash + account.shares * bar.next_close


@inlined_kernel
def _apply_corporate_action(terms: Struct, bar: Struct, account: Struct) -> None:
    """Multiply the shares held for a split or dividend. Whole-lot accounts get cash in lieu."""
    ratio = bar.adjustment_ratio
    # A factor derived from rounded prices is noisy, and rounding down would then remove shares.
    if ratio == 1 or account.shares == 0 or (terms.whole_lots and abs(ratio - 1) < 1e-4):
        return
    shares = account.shares * ratio
    account.shares = floor(shares + 1e-6) if terms.whole_lots else shares
    account.cash += max(shares - account.shares, 0.0) * bar.close / ratio
    account.basis *= account.shares / shares


@inlined_kernel
def _execute_order(terms: Struct, bar: Struct, account: Struct, step: Struct) -> None:
    """Fill as much of the order as the rules, cash and holdings allow, or record the refusal."""
    target = step.order if bar.can_short else max(step.order, 0.0)
    requested = 0.0 if isnan(step.order) else _size_order(terms, bar, account, step.order, target)
    if requested != 0:
        quantity, status = _constrain_order(terms, bar, account, requested)
        step.status = status
        if status != Status.FILLED:
            step.quantity = requested if isfinite(requested) else quantity
            return
        _settle_fill(terms, bar, account, step, quantity)
    if terms.sizing <= Sizing.EQUITY and not isnan(step.order):
        account.target = target if account.shares else 0.0


@inlined_kernel
def _size_order(terms: Struct, bar: Struct, account: Struct, order: float, target: float) -> float:
    """Return the number of shares that `order` requests, negative for a sale."""
    if terms.sizing == Sizing.BUY_ONCE:
        return inf if account.shares == 0 and bar.fill != 0 else 0.0
    if terms.sizing > Sizing.EQUITY:
        return order * bar.lot
    if terms.sizing == Sizing.EQUITY:
        target_shares = _convert_to_shares(target, bar, account)
    else:
        target_shares = target * bar.shares_per_capital * terms.capital
        if not bar.can_short:  # a market without shorting has no borrowing either
            target_shares = min(target_shares, _convert_to_shares(1.0, bar, account))
    change = target_shares - account.shares
    if terms.whole_lots and target_shares > 0 and account.shares > 0:
        # Only an order that closes the position sells an odd lot.
        change = trunc(change / bar.lot_step) * bar.lot_step if abs(change) >= bar.lot else 0.0
    return change if abs(change) > TOLERANCE * abs(target_shares) else 0.0


@inlined_kernel
def _convert_to_shares(fraction: float, bar: Struct, account: Struct) -> float:
    """Return the position worth `fraction` of the equity that remains after the trade's fee."""
    price, equity = abs(bar.fill), account.cash + account.shares * bar.fill
    side = 1.0 if fraction * equity > account.shares * price else -1.0
    fee = side * compute_fee_per_share(bar, side)
    return fraction * max(equity + fee * account.shares, 0.0) / (price + fraction * fee)


@inlined_kernel
def _constrain_order(
    terms: Struct, bar: Struct, account: Struct, requested: float
) -> tuple[float, int]:
    """Return the part of `requested` that cash, holdings and lot sizes allow, and its Status."""
    is_cash_limited = terms.sizing == Sizing.BUY_ONCE or (terms.whole_lots and terms.compounds)
    if requested > 0:
        quantity = requested
        if is_cash_limited:
            quantity = min(quantity, compute_affordable_shares(bar, account.cash, terms.whole_lots))
        if terms.whole_lots:
            quantity = floor(quantity / bar.lot_step + TOLERANCE) * bar.lot_step
        if quantity <= 0 or (terms.whole_lots and quantity < bar.lot):
            return 0.0, Status.NOT_ENOUGH_CASH.value
        return quantity, bar.buy_status
    if terms.sizing <= Sizing.EQUITY and bar.can_short:
        return requested, bar.sell_status
    if account.shares <= 0:
        return 0.0, Status.NOTHING_TO_SELL.value
    sellable = account.shares - (account.locked if account.locked_day == bar.day else 0.0)
    if sellable <= TOLERANCE * account.shares:
        return -account.shares, Status.T_PLUS_ONE.value
    quantity = max(requested, -sellable)
    cash_before_fee = account.cash - quantity * bar.fill
    if is_cash_limited and compute_fee(bar, quantity, terms.whole_lots) > cash_before_fee:
        return quantity, Status.NOT_ENOUGH_CASH.value
    return quantity, bar.sell_status


@inlined_kernel
def _settle_fill(
    terms: Struct, bar: Struct, account: Struct, step: Struct, quantity: float
) -> None:
    """Update cash, shares and cost basis for a fill of `quantity` shares."""
    step.quantity, step.fee = quantity, compute_fee(bar, quantity, terms.whole_lots)
    outflow = quantity * bar.fill + step.fee
    closed = min(abs(quantity), abs(account.shares)) if quantity * account.shares < 0 else 0.0
    if closed:
        step.sold_cost = account.basis * closed / abs(account.shares)
        step.realised = -outflow * closed / abs(quantity) - step.sold_cost
    account.basis += outflow + step.realised
    account.shares += quantity
    account.cash -= outflow
    if account.shares == 0:
        account.basis = 0.0
    if terms.sizing == Sizing.CASH:
        account.cash = max(account.cash, 0.0)  # only rounding error can make it negative
    if bar.t_plus_one and quantity > 0:
        account.locked = quantity + (account.locked if account.locked_day == bar.day else 0.0)
        account.locked_day = bar.day
