import numpy as np
import pandas as pd
import pytest

from models.simulation.metrics import compute_performance, scale_to_volatility, stop_at_ruin


def compute_metrics(returns, compounds=True):
    metrics = compute_performance(np.array([returns], float), compounds, 252)
    return {name: values[0] for name, values in metrics.items()}


def test_every_metric_of_five_returns():
    std, downside = (0.0058 / 4) ** 0.5, (0.001 / 5 * 252) ** 0.5
    assert compute_metrics([0.02, -0.01, 0, -0.03, 0.07], compounds=False) == pytest.approx(
        {
            "annual_return": 2.52,
            "volatility": std * 252**0.5,
            "downside_deviation": downside,
            "sharpe": 0.01 / std * 252**0.5,
            "sortino": 2.52 / downside,
            "max_drawdown": 0.04 / 1.02,
            "calmar": 2.52 * 1.02 / 0.04,
            "positive_share": 0.5,
            "gain_loss_ratio": 0.045 / 0.02,
            "total_return": 0.05,
            "compound_annual_return": 1.05**50.4 - 1,
        }
    )


def test_the_first_loss_counts_as_drawdown():
    assert compute_metrics([-0.2, 0.1])["max_drawdown"] == pytest.approx(0.2)


def test_ten_percent_in_half_a_year_is_21_a_year():
    assert compute_metrics([1.1 ** (1 / 126) - 1] * 126)["compound_annual_return"] == pytest.approx(
        0.21
    )


def test_ratios_of_a_flat_account_are_undefined():
    undefined = {name for name, value in compute_metrics([0] * 10).items() if np.isnan(value)}
    assert undefined == {"sharpe", "sortino", "calmar", "positive_share", "gain_loss_ratio"}


def test_volatility_scaling_uses_earlier_returns_only():
    returns = pd.Series(np.random.default_rng(0).normal(0, 0.02, 200))
    scale = (0.005 / returns.ewm(span=60, min_periods=60).std().shift()).fillna(1)
    targeted = scale_to_volatility(returns.to_numpy()[None], 0.005)[0]
    np.testing.assert_allclose(targeted, returns * scale)


@pytest.mark.parametrize(
    ("compounds", "expected"), [(True, [-0.5, -1, 0]), (False, [-0.5, -0.5, 0])]
)
def test_a_rescaled_portfolio_loses_no_more_than_its_equity(compounds, expected):
    assert stop_at_ruin(np.array([[-0.5, -1.5, 3]]), compounds)[0] == pytest.approx(expected)
