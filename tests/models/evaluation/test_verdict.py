import numpy as np
import pytest

from models.evaluation.returns import StrategyReturns
from models.evaluation.verdict import Evaluation

BAR_COUNT = 1008


def make_returns(sharpe, seed=1, seeds=1, bars=BAR_COUNT):
    """Return identical seeds whose daily returns have exactly this annual Sharpe ratio."""
    draws = np.random.default_rng(seed).normal(size=bars)
    returns = (draws - draws.mean()) / draws.std(ddof=1) + sharpe / 252**0.5
    return np.tile(0.01 * returns, (seeds, 1))


def make_result(test, by_cost=None, **others):
    return StrategyReturns(
        **{"delayed": test, "executable": test} | others, test=test, by_cost=by_cost or {0: test}
    )


MARKET = make_returns(0.5, seed=0)


def make_evaluation(agents, baseline=MARKET):
    agents = {
        name: a if isinstance(a, StrategyReturns) else make_result(a) for name, a in agents.items()
    }
    return Evaluation(agents, {"buy-and-hold": make_result(baseline)}, 252)


def evaluate_agent(agent, baseline=MARKET):
    return make_evaluation({"agent": agent}, baseline).build_leaderboard(1)[0]


@pytest.mark.parametrize(("sharpe", "verdict"), [(3, "edge"), (1, "unproven"), (-2, "worse")])
def test_the_verdict_follows_the_sharpe_difference_from_the_best_baseline(sharpe, verdict):
    row = evaluate_agent(make_returns(sharpe))
    assert (row["verdict"], row["flags"], row["best_baseline"]) == (verdict, "", "buy-and-hold")
    assert row["sharpe"] == pytest.approx(sharpe)
    interval = row["sharpe_low"], row["sharpe_high"]
    assert interval == pytest.approx((sharpe - 0.98, sharpe + 0.98), abs=0.2)


def test_leverage_alone_is_no_edge():
    rising = make_returns(3)
    assert evaluate_agent(3 * rising, rising)["verdict"] == "unproven"


def test_beating_a_falling_market_is_no_edge_over_cash():
    row = evaluate_agent(make_returns(0.2), make_returns(-3, seed=0))
    assert (row["verdict"], row["best_baseline"]) == ("unproven", "cash")


def test_one_outlier_seed_does_not_change_the_sharpe_ratio():
    row = evaluate_agent(np.vstack([make_returns(9), make_returns(0.1, seeds=9)]))
    assert row["sharpe"] == pytest.approx(0.1)
    assert row["verdict"] == "unproven"


def test_more_trials_remove_an_edge():
    evaluation = make_evaluation({"agent": make_returns(2.2)})
    one_trial, many_trials = (evaluation.build_leaderboard(trials)[0] for trials in (1, 20))
    assert (one_trial["verdict"], many_trials["verdict"]) == ("edge", "unproven")
    assert many_trials["deflated_sharpe"] < one_trial["deflated_sharpe"]


def test_p_values_are_corrected_over_agents():
    rows = make_evaluation(
        {"agent": make_returns(1.5), "other": make_returns(0, seed=2)}
    ).build_leaderboard(1)
    assert rows[0]["p_value"] == pytest.approx(2 * evaluate_agent(make_returns(1.5))["p_value"])


def test_an_edge_is_possible_among_hundreds_of_strategies():
    others = {f"rule{n}": make_returns(0, seed=n, bars=300) for n in range(2, 150)}
    evaluation = make_evaluation(
        {"agent": make_returns(9, bars=300), **others}, make_returns(0, seed=0, bars=300)
    )
    assert evaluation.build_leaderboard(149)[0]["verdict"] == "edge"


def test_worse_is_corrected_for_selecting_the_best_of_several_baselines_on_the_test():
    agent, best = {"agent": make_result(make_returns(0))}, make_result(make_returns(1.4, seed=0))
    others = {f"rule{n}": make_result(make_returns(0, seed=n)) for n in range(2, 8)}
    alone, among = (
        Evaluation(agent, baselines, 252).build_leaderboard(1)[0]
        for baselines in ({"x": best}, {"x": best} | others)
    )
    assert among["p_worse"] == pytest.approx(4 * alone["p_worse"], rel=0.2)
    assert among["verdict"] == "unproven"


def test_repeated_looks_at_a_growing_test_remove_an_edge():
    agents, baselines = (
        {"agent": make_result(make_returns(1.9))},
        {"buy-and-hold": make_result(MARKET)},
    )
    first, later = (
        Evaluation(agents, baselines, 252, looks).build_leaderboard(1)[0] for looks in (1, 52)
    )
    assert (first["verdict"], later["verdict"]) == ("edge", "unproven")


@pytest.mark.parametrize(
    ("others", "verdict", "flags"),
    [
        ({"executable": make_returns(0.3)}, "unproven", "stale-prices"),
        ({"has_look_ahead": True}, "edge", ""),
        ({"has_look_ahead": True, "provenance": "unchecked"}, "unproven", "likely-leak"),
        ({"provenance": "imported"}, "edge", "unverified"),
    ],
)
def test_stale_prices_and_leaks_get_no_edge(others, verdict, flags):
    row = evaluate_agent(make_result(make_returns(3), **others))
    assert (row["verdict"], row["flags"]) == (verdict, flags)


def test_the_overfitting_probability_is_over_all_the_trials_or_null():
    def estimate_overfitting(agents, trials):
        return make_evaluation(agents).build_leaderboard(trials, list(agents))[0][
            "overfit_probability"
        ]

    noise = {f"rule{n}": make_returns(0, seed=n) for n in range(1, 9)}
    assert estimate_overfitting({"loser": make_returns(-3)}, trials=1) is None
    assert estimate_overfitting(noise, trials=9) is None
    # With equal totals, a gain in one half is a loss in the other.
    assert estimate_overfitting(noise, trials=8) > 0.95
    assert estimate_overfitting(noise | {"skilled": make_returns(5, seed=9)}, trials=9) == 0


def test_a_short_test_is_unproven():
    assert (
        evaluate_agent(make_returns(30, bars=40), make_returns(0, seed=0, bars=40))["verdict"]
        == "unproven"
    )


def test_a_flat_agent_is_flagged_and_has_no_sharpe_ratio():
    row = evaluate_agent(np.zeros((3, BAR_COUNT)))
    assert (row["flags"], row.get("sharpe"), row["verdict"]) == ("flat", None, "unproven")


def test_an_agent_that_buys_once_is_flagged_as_buy_and_hold():
    assert evaluate_agent(0.3 * MARKET * (np.arange(BAR_COUNT) > 100))["flags"] == "buy-and-hold"


@pytest.mark.parametrize(
    ("agent", "flags"),
    [
        (make_result(np.vstack([make_returns(1, seeds=2), np.zeros(BAR_COUNT)])), ""),
        (make_result(-MARKET), ""),
        (make_result(make_returns(-0.2), by_cost={0: make_returns(1)}), "only-before-costs"),
        (make_result(make_returns(0.2), by_cost={0: make_returns(1)}), ""),
        (
            make_result(make_returns(2), executable=make_returns(0.9), fills_at_close=True),
            "stale-prices, needs-close-fill",
        ),
        (make_result(make_returns(3.5), executable=make_returns(2), fills_at_close=True), ""),
        (make_result(make_returns(0.5), train=make_returns(3)), "overfitted"),
        (make_result(make_returns(0.5), train=make_returns(1.2)), ""),
        (make_result(make_returns(2), train=make_returns(3.8)), ""),
    ],
)
def test_each_flag_needs_its_own_cause(agent, flags):
    assert evaluate_agent(agent)["flags"] == flags


def test_the_break_even_cost_lies_between_the_swept_ones():
    by_cost = {0: make_returns(1), 10: make_returns(0.6), 50: make_returns(-1)}
    assert evaluate_agent(make_result(by_cost[10], by_cost=by_cost))[
        "break_even_bp"
    ] == pytest.approx(25)
