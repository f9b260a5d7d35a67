"""The rollout kernel, against the torch backend."""

import numpy as np
import pytest

from models.rl.inference import run_policy
from tests.markets import generate_random_walk, make_bars, make_market
from tests.models.rl.reference import collect_rollout, make_algorithm

SPANS = [range(100, 124), range(140, 149)]
SEES = ["gain", "position", "unrealised"]


@pytest.mark.parametrize("account", [{}, {"kind": "cash", "actions": ["hold", -2, 3]}], ids=str)
@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("dqn", {"lanes": 1, "epsilon_start": 0.3}),
        ("dueling-double-dqn", {"dueling_hidden": 9, "epsilon_start": 0.3, "sees": SEES}),
        ("a2c", {"window": 5, "stretch": 3, "sees": SEES, "leak": 0.1}),
    ],
)
def test_it_explores_and_backtests_as_the_reference_does(agent, settings, account):
    pair = make_market(
        make_bars(generate_random_walk(130)),
        make_bars(generate_random_walk(130, seed=1), symbol="BBB"),
        **account,
    )
    results = []
    for backend in ("fastest", "torch"):
        algorithm = make_algorithm(agent, SPANS, pair, backend, **settings)
        rollouts = [collect_rollout(algorithm)[0] for _ in range(4)]
        accounts = [pair.ledger.open_accounts(count, len(SPANS)) for count in (2, 1)]
        steps = [run_policy(algorithm.policy, SPANS, own) for own in accounts]
        results.append((rollouts, algorithm.collector.accounts, *steps, *accounts))
    assert len(np.unique([experience.actions for experience in rollouts])) == 3
    (rollouts, *records), (expected_rollouts, *expected_records) = results
    np.testing.assert_equal(rollouts, expected_rollouts)
    for actual, expected in zip(records, expected_records, strict=True):
        np.testing.assert_equal(
            [row.tolist() for row in actual], [row.tolist() for row in expected]
        )
