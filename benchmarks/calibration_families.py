"""The families of generated markets that `calibrate.py` runs. Each function judges one market.

It returns, for each kind of strategy that it tried, every verdict that a user would have seen.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import generated_markets as generated
import numpy as np
import polars as pl
from generated_markets import NOISES, VOLATILITY, YEAR
from numpy.random import Generator

from models.evaluation.returns import StrategyReturns
from models.evaluation.statistics import compute_typical_sharpe
from models.evaluation.verdict import Evaluation
from models.strategies.base import AgentStrategy, RuleStrategy
from models.strategies.baselines import BASELINES, DEFAULT_BASELINES
from pipelines.experiments.config import Experiment
from pipelines.experiments.inputs import load_market
from pipelines.experiments.model_spec import get_jobs_by_key
from pipelines.experiments.plan import ExperimentPlan
from pipelines.experiments.publishing import publish_results
from pipelines.training import weights
from pipelines.training.runner import train_missing_seeds
from warehouse.ingestion.ingest import ingest_batches
from warehouse.ingestion.validation import validate_bars
from warehouse.storage.home import Home
from warehouse.storage.store import Snapshot

DECADE, WEEK = 10 * YEAR, 5
DRIFTLESS = [kind for kind in NOISES if kind != "drift"]
RULES = "import polars as pl\nfollow = pl.col('ret_1d').sign()\nfade = -follow\n"
SEARCHED_SETTINGS = [
    {"agents": [agent], "learner": learner}
    for learner, agent in product(
        [{}, {"gamma": 0.9}, {"hidden": [16]}, {"features": ["ret_1d", "rsi_14"]}, {"window": 3}],
        ["double-dqn", "a2c", "sharpe", "ppo"],
    )
]

type Outcome = dict[str, Any]


def store_bars(home: Home, bars: pl.DataFrame) -> None:
    ingest_batches(home, "files", [validate_bars(bars, origin="generated")])


@contextmanager
def open_home(bars: pl.DataFrame) -> Iterator[Home]:
    with tempfile.TemporaryDirectory() as directory:
        store_bars(home := Home(Path(directory)), bars)
        yield home


def run_experiment(home: Home, **settings: Any) -> tuple[ExperimentPlan, pl.DataFrame]:
    """As `tradetrial run` would. Returns the judged rows of the leaderboard."""
    experiment = Experiment(symbols=["*"], **settings)
    plan = ExperimentPlan("x", experiment, load_market(Snapshot(home), experiment))
    train_missing_seeds(home, get_jobs_by_key(plan.models))
    publish_results(home, plan)
    return plan, Snapshot(home).read("leaderboard").filter(is_baseline=False).sort("strategy")


def list_verdicts(home: Home, **settings: Any) -> list[str]:
    return run_experiment(home, **settings)[1]["verdict"].to_list()


def get_middle_date(bars: pl.DataFrame) -> Any:
    dates = bars["date"].unique().sort()
    return dates[len(dates) // 2]


@dataclass(frozen=True)
class NoiseFamily:
    """No drift and no costs, so that no strategy is better than another: `worse` is false too.

    The default agent and a one-day rule are each tried in a home of their own, as its first trial.
    """

    instruments: int
    years: int = 8  # half of them are the test
    settings: dict[str, Any] = field(default_factory=dict)
    correlation: float = 0
    distort: Callable[[pl.DataFrame, int, Generator], pl.DataFrame] = lambda bars, *_: bars
    vary: Callable[[int], dict[str, Any]] = lambda _: {}
    rule: str | None = None  # by default, the two alternate

    def __call__(self, index: int, random: Generator) -> Outcome:
        kind, count = DRIFTLESS[index % len(DRIFTLESS)], self.years * YEAR
        common, series = self.correlation**0.5 * generated.generate_noise(kind, count, random), []
        for position in range(self.instruments):
            values = (1 - self.correlation) ** 0.5 * generated.generate_noise(kind, count, random)
            series.append(
                self.distort(generated.build_bars(common + values, f"X{position}"), index, random)
            )
        bars = pl.concat(series)
        shared = {"test_start": get_middle_date(bars), "cost_bp": 0} | self.vary(index)
        shared |= self.settings
        name = self.rule or ("follow", "fade")[index % 2]
        rule = {"agents": [], "rules": {name: {"file": "rules.py", "name": name, "source": RULES}}}
        outcome = {}
        for strategy, strategy_settings in {"agent": {}, "rule": rule}.items():
            with open_home(bars) as home:
                outcome[strategy] = list_verdicts(home, **shared | strategy_settings)
        return outcome


def add_bounce(bars: pl.DataFrame, index: int, random: Generator) -> pl.DataFrame:
    """In a market that never closes, a repeated open does fill."""
    market = pl.lit("fx" if index % 4 == 1 else "us")
    return generated.add_bounce(bars, random).with_columns(market=market)


def smooth(bars: pl.DataFrame, index: int, random: Generator) -> pl.DataFrame:
    return generated.smooth_closes(bars, exponential=index % 4 < 2)


def alternate_fills(index: int) -> dict[str, str]:
    return {"fill": ("close", "next-open")[index % 2]}


def judge_with_drift_and_costs(index: int, random: Generator) -> Outcome:
    bars = generated.build_bars(
        generated.generate_noise(NOISES[index % len(NOISES)], 2 * DECADE, random)
    )
    with open_home(bars) as home:
        return {"agent": list_verdicts(home, test_start=get_middle_date(bars))}


def retrain_weekly(index: int, random: Generator) -> Outcome:
    """Half a year of the `retrain` schedule under the default split, which moves each week."""
    kind, first_count = DRIFTLESS[index % len(DRIFTLESS)], 6 * YEAR
    bars = generated.build_bars(generated.generate_noise(kind, first_count + 25 * WEEK, random))
    verdicts = []
    with open_home(bars[: first_count - WEEK]) as home:
        for count in range(first_count, bars.height + 1, WEEK):
            store_bars(home, bars[count - WEEK : count])
            verdicts += list_verdicts(home, cost_bp=0, seeds=4)
    return {"agent": verdicts}


def search_settings(index: int, random: Generator) -> Outcome:
    bars = generated.build_bars(
        generated.generate_noise(NOISES[index % len(NOISES)], 2 * DECADE, random)
    )
    shared = {"test_start": get_middle_date(bars), "cost_bp": 0}
    with open_home(bars) as home:
        return {
            "agent": [
                v for values in SEARCHED_SETTINGS for v in list_verdicts(home, **shared, **values)
            ]
        }


def _simulate_tie(bar_count: int, sharpe: float, random: Generator) -> dict[str, np.ndarray]:
    """The hardest tie: `long` is the best baseline, and a strategy that is unrelated to it is told
    each day's direction just often enough to have the same true Sharpe ratio."""
    drift, warmup = sharpe / YEAR**0.5, 400
    shocks = random.normal(size=warmup + bar_count + 1)
    market = generated.build_market(generated.build_bars(VOLATILITY * (drift + shocks)), [], 0)
    span = range(warmup, len(shocks) - 1)
    is_correct = random.random(len(span)) < (1 + drift / (2 / np.pi) ** 0.5) / 2
    orders = np.sign(shocks[warmup + 1 :]) * np.where(is_correct, 1, -1)
    rules = {name: RuleStrategy(BASELINES[name]) for name in DEFAULT_BASELINES}
    steps = {
        n: r.trade(market, 0, [span], r.get_ledger(market).open_accounts(1, 1))[0]
        for n, r in rules.items()
    }
    steps["tied"] = market.ledger.replay(span, orders[None])
    return {name: values["net_return"] for name, values in steps.items()}


def _get_tie_verdict(returns: dict[str, np.ndarray], bar_count: int, looks: int = 1) -> str:
    tests = {name: values[:, :bar_count] for name, values in returns.items()}
    records = {
        name: StrategyReturns(values, {0: values}, values, values) for name, values in tests.items()
    }
    evaluation = Evaluation({"tied": records.pop("tied")}, records, YEAR, looks)
    return evaluation.build_leaderboard(trials=1)[0]["verdict"]


def judge_tie(index: int, random: Generator) -> Outcome:
    return {
        "rule": [_get_tie_verdict(_simulate_tie(DECADE, (1.0, 1.5)[index % 2], random), DECADE)]
    }


def judge_tie_weekly(index: int, random: Generator) -> Outcome:
    """The same on a test of three years, judged again each week for half a year."""
    counts = range(3 * YEAR, 3 * YEAR + 26 * WEEK, WEEK)
    returns = _simulate_tie(counts[-1], (1.0, 1.5)[index % 2], random)
    return {
        "rule": [_get_tie_verdict(returns, count, look) for look, count in enumerate(counts, 1)]
    }


def find_planted_signal(index: int, random: Generator) -> Outcome:
    correlation = generated.find_planted_correlation(1 if index % 2 else -1)
    bars = generated.build_bars(generated.generate_autocorrelated(correlation, 2 * DECADE, random))
    with open_home(bars) as home:
        plan, leaderboard = run_experiment(home, test_start=get_middle_date(bars))
        (model,), settings = plan.models, plan.models[0].job.settings
        members = [weights.load_seed(home, model.key, seed).weights for seed in model.job.seeds]
    later_bars = generated.build_bars(
        generated.generate_autocorrelated(correlation, 11 * DECADE + 1, random)
    )
    market = generated.build_market(later_bars, settings.features, generated.PLANTED_COST_BP)
    spans = [range(decade * DECADE, (decade + 1) * DECADE) for decade in range(1, 11)]
    agent = AgentStrategy(settings, model.job.seeds, {0: members})
    steps = agent.trade(market, 0, spans, market.ledger.open_accounts(len(agent.seeds), len(spans)))
    true = compute_typical_sharpe(np.hstack([decade["net_return"] for decade in steps])) * YEAR**0.5
    is_covered = bool(leaderboard["sharpe_low"][0] <= true <= leaderboard["sharpe_high"][0])
    return {
        "agent": leaderboard["verdict"].to_list(),
        "true_sharpe": true,
        "is_covered": is_covered,
    }


def find_planted_signals(index: int, random: Generator) -> Outcome:
    """Ten instruments, each with half of that autocorrelation."""
    correlation = generated.find_planted_correlation(1 if index % 2 else -1) / 2
    returns = (generated.generate_autocorrelated(correlation, DECADE, random) for _ in range(10))
    bars = pl.concat(
        generated.build_bars(values, f"X{position}") for position, values in enumerate(returns)
    )
    with open_home(bars) as home:
        return {"agent": list_verdicts(home, test_start=get_middle_date(bars))}


_SHARES_SETTINGS = {
    "account": {"kind": "shares", "actions": ["hold", 1, "sell-all"]},
    "learner": {"reward": "strict-trade-sign", "sees": ["gain"], "gamma": 0.9},
}

# Name: (function, number of markets, the verdicts that are false there).
BOTH, ONLY_EDGE = ("edge", "worse"), ("edge",)
FAMILIES: dict[str, tuple[Callable[[int, Generator], Outcome], int, tuple[str, ...]]] = {
    "planted, 1 instrument": (find_planted_signal, 50, ()),
    "planted, 10 instruments": (find_planted_signals, 30, ()),
    "1 instrument": (NoiseFamily(1), 100, BOTH),
    "10 instruments": (NoiseFamily(10), 60, BOTH),
    "100 instruments": (NoiseFamily(100, years=4), 40, BOTH),
    "correlated instruments": (NoiseFamily(10, correlation=0.6), 60, BOTH),
    "equity accounts": (NoiseFamily(5, settings={"account": {"kind": "equity"}}), 40, BOTH),
    "cash accounts": (NoiseFamily(5, settings={"account": {"kind": "cash"}}), 40, BOTH),
    "shares accounts": (NoiseFamily(10, settings=_SHARES_SETTINGS), 40, BOTH),
    "portfolio": (NoiseFamily(5, settings={"account": {"kind": "portfolio"}}), 40, BOTH),
    "bouncing prices": (
        NoiseFamily(5, distort=add_bounce, vary=alternate_fills, rule="fade"),
        40,
        BOTH,
    ),
    "smoothed prices": (
        NoiseFamily(5, distort=smooth, vary=alternate_fills, rule="follow"),
        40,
        BOTH,
    ),
    "weekly retraining": (retrain_weekly, 20, BOTH),
    "drift and costs": (judge_with_drift_and_costs, 40, ONLY_EDGE),
    "20 tries": (search_settings, 5, ONLY_EDGE),
    "tie": (judge_tie, 1000, BOTH),
    "tie, judged weekly": (judge_tie_weekly, 200, BOTH),
}
