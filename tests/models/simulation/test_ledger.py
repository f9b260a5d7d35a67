import numpy as np
import pytest
from pydantic import ValidationError
from pytest import approx  # noqa: PT013

from models.errors import ExperimentError
from models.simulation.account import AccountConfig, Fees
from tests.markets import generate_random_walk, make_bars, make_market
from tests.models.helpers import ALL, HOLD, list_fills, replay_orders


def make_cash_market(series, capital=1000, **settings):
    return make_market(series, kind="cash", capital=capital, **settings)


def test_fees_turn_a_small_gain_into_a_loss():
    steps = replay_orders(
        make_cash_market(make_bars([100, 100.5, 90]), fees=Fees(commission_bp=50)), 1, -1
    )
    assert steps["realised"] == approx([0, -0.5025])
    assert steps["profit"].sum() == approx(-0.5025)
    assert steps["equity"][-1] == approx(1000 - 0.5025)


def test_a_purchase_reserves_cash_for_its_fee():
    steps = replay_orders(
        make_cash_market(make_bars([333.2, 333.2]), fees=Fees(commission_bp=10)), ALL
    )
    assert steps["shares"] == [2]
    assert steps["fee"] == approx([0.6664])


@pytest.mark.parametrize(("fill", "price", "profit"), [("next-open", 110, 2), ("close", 100, 12)])
def test_only_a_fill_at_the_close_earns_the_gap(fill, price, profit):
    gap = make_cash_market(make_bars([100, 112], open=[100, 110]), fill=fill)
    assert replay_orders(gap, 1)["profit"] == approx([profit])
    day = gap.frame["date"][int(fill == "next-open")]
    assert list_fills(gap, 1).select("date", "price", "status").rows() == [(day, price, "filled")]


def test_a_sale_at_the_next_open_incurs_the_overnight_gap():
    gap = make_cash_market(make_bars([100, 100, 70], open=[100, 100, 90]), fill="next-open")
    assert replay_orders(gap, 1, -1)["profit"] == approx([0, -10])


def test_a_close_only_series_fills_at_the_next_close():
    assert replay_orders(make_cash_market(make_bars([100, 110, 111]), fill="next-open"), 1, HOLD)[
        "profit"
    ] == approx([0, 1])


def test_nothing_fills_in_a_halt_and_the_loss_follows_it():
    close = [10] * 6 + [9, 9]
    halted = make_cash_market(
        make_bars(close, high=close, low=close, volume=[1] + [0] * 5 + [1, 1])
    )
    assert replay_orders(halted, 10, *[-10] * 6)["profit"] == approx([0, 0, 0, 0, 0, -10, 0])
    reasons = list_fills(halted, 10, *[-10] * 6)["reason"].to_list()
    assert reasons == [None, *["trading is halted"] * 5, None]


def test_a_halt_is_detected_from_closes_and_volumes_alone():
    halted = make_cash_market(make_bars([10, 10, 10, 9], volume=[1, 0, 0, 1]))
    assert list_fills(halted, 1, -1)["reason"].to_list() == [None, "trading is halted"]


def test_a_series_that_never_has_volume_is_not_halted():
    index = make_bars([10, 11], high=[10, 11], low=[10, 11], volume=[0, 0])
    assert replay_orders(make_cash_market(index), 1)["shares"] == [1]


@pytest.mark.parametrize("fill", ["close", "next-open"])
@pytest.mark.parametrize("kind", ["cash", "equity"])
def test_a_split_does_not_change_equity(kind, fill):
    split = make_bars([20, 20, 10, 10], adj_factor=[1, 1, 2, 2])
    steps = replay_orders(make_market(split, kind=kind, capital=20, fill=fill), 1, HOLD, HOLD)
    assert steps["shares"] == approx([1, 2, 2])
    assert steps["equity"] == approx([20] * 3)
    assert steps["net_return"] == approx([0] * 3)


@pytest.mark.parametrize("fill", ["close", "next-open"])
def test_a_split_does_not_change_volatility_scaled_returns(fill):
    close, factor = generate_random_walk(120), np.repeat([1, 2], [90, 30])
    unsplit, split = (
        replay_orders(make_market(series, fill=fill, fees=Fees(commission_bp=20)), *[1] * 119)[
            "net_return"
        ]
        for series in (make_bars(close), make_bars(close / factor, adj_factor=factor))
    )
    assert unsplit[60:].all()
    assert split == approx(unsplit)


@pytest.mark.parametrize("fill", ["close", "next-open"])
def test_a_full_exit_sells_the_bonus_shares(fill):
    bonus = make_bars(
        [13, 13, 10, 10], adj_factor=[1, 1, 1.3, 1.3], market="cn", symbol="600000.SH"
    )
    rows = list_fills(make_cash_market(bonus, 2000, fill=fill), 1, HOLD, -ALL)
    assert rows["quantity"].to_list() == [100, -130]
    assert rows["realised_profit"].to_list() == approx([0, 0])


def test_a_fraction_of_a_share_is_paid_in_cash():
    steps = replay_orders(
        make_cash_market(make_bars([15, 10, 10], adj_factor=[1, 1.5, 1.5])), 3, HOLD
    )
    assert steps["shares"] == approx([4, 4])
    assert steps["equity"] == approx([1000, 1000])


def test_a_sale_realises_its_gain_on_average_cost():
    steps = replay_orders(make_cash_market(make_bars([10, 20, 30, 12, 12])), 1, 3, -2, -ALL)
    assert steps["realised"] == approx([0, 0, 2 * (30 - 17.5), 2 * (12 - 17.5)])


def test_refused_orders_are_rows_with_reasons():
    rows = list_fills(make_cash_market(make_bars([600] * 5)), -1, 1, 1, HOLD)
    assert rows.select("status", "reason", "quantity", "fee").rows() == [
        ("refused", "nothing to sell", -1, 0),
        ("filled", None, 1, 0),
        ("refused", "not enough cash", 1, 0),
    ]


def test_a_shares_account_has_no_cash_limit_and_observes_its_unrealised_profit():
    prices = make_bars([500, 501.53, 498.51, 508.70])
    ledger = make_market(prices, kind="shares", capital=1, actions=["hold", 1, "sell-all"]).ledger
    account, observations = ledger.open_accounts(1), []
    for bar, order in enumerate([HOLD, 1, HOLD]):
        ledger.replay(range(bar, bar + 1), np.array([[order]]), account)
        observations.append(account["observed"][0].copy())
    assert np.array(observations)[:, 1] == approx([0, -3.02, 7.17])
    assert observations[-1][2] == approx(7.17 / 501.53)


def test_an_equity_account_compounds_long_and_short():
    steps = replay_orders(
        make_market(make_bars([100, 110, 99, 108.9]), kind="equity", capital=1000), 1, -1, 0.5
    )
    assert steps["net_return"] == approx([0.1, 0.1, 0.05])
    assert steps["equity"] == approx([1100, 1210, 1270.5])


def test_holding_keeps_the_shares_and_the_target():
    steps = replay_orders(
        make_market(make_bars([100, 110, 120]), kind="equity", capital=1000), -1, HOLD
    )
    assert steps["shares"] == approx([-10, -10])
    assert steps["target"] == approx([-1, -1])


def test_a_round_trip_pays_the_whole_spread():
    yen = make_bars([100] * 3, market="fx")
    steps = replay_orders(
        make_market(yen, kind="equity", capital=1e6, fees=Fees(half_spread=0.0015)), 1, 0
    )
    units = 1e6 / 100.0015
    assert steps["shares"] == approx([units, 0])
    assert steps["equity"][-1] == approx(units * 99.9985, abs=1e-6)


@pytest.mark.parametrize("fill", ["close", "next-open"])
def test_a_ruined_account_loses_everything_once_and_stops(fill):
    squeeze = make_market(make_bars([100, 100, 250, 100, 200]), kind="equity", fill=fill)
    steps = replay_orders(squeeze, -1, -1, 1, 1)
    assert steps["net_return"] == approx([0, -1, 0, 0])
    assert steps["equity"] == approx([1, 0, 0, 0])


def test_futures_trade_through_prices_below_zero():
    close = np.linspace(20, -20, 150) + np.random.default_rng(0).normal(0, 1, 150)
    oil = make_market(make_bars(close, market="futures"), fees=Fees(commission_bp=20))
    steps = replay_orders(oil, *[1] * 149)
    assert (steps["shares"][60:] > 0).all()
    assert (steps["fee"][60:] > 0).all()
    assert steps["profit"] == approx(steps["shares"] * np.diff(close) - steps["fee"])


def test_a_compounding_account_refuses_prices_below_zero():
    with pytest.raises(ExperimentError, match=r"AAA.*volatility"):
        replay_orders(make_market(make_bars([1, -1]), kind="equity"), 1)


def test_volatility_scaling_is_capped_on_a_nearly_flat_price():
    pegged = make_market(make_bars(100 + 1e-4 * generate_random_walk(100)))
    assert replay_orders(pegged, *[1] * 99)["shares"][-1] * 100.01 == approx(4, rel=1e-3)


@pytest.mark.parametrize(
    "settings", [{"actions": [0, 2]}, {"actions": [0, "buy-all"]}, {"kind": "shares"}]
)
def test_actions_must_match_the_account_kind(settings):
    with pytest.raises(ValidationError, match="account"):
        AccountConfig(**settings)


def test_an_account_in_lots_rejects_fractional_actions():
    with pytest.raises(ValidationError):
        AccountConfig(kind="cash", actions=[-0.5, 0, 0.5])
