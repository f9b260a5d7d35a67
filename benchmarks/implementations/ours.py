"""tradetrial, through the functions that its pipeline calls."""

import sys
import time
import tomllib
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np
import workload

from models.evaluation.pnl import compute_returns
from models.rl.job import TrainingJob
from models.simulation.account import AccountConfig
from models.simulation.metrics import compute_max_drawdown, compute_sharpe
from models.simulation.splits import Fold
from models.strategies.base import AgentStrategy
from pipelines.experiments.config import Experiment
from pipelines.runtime.process import configure_process

sys.path.append(str(Path(__file__).parents[1]))
from generated_markets import YEAR, build_bars, build_market

STUDIES = Path(sys.modules["pipelines"].__file__).with_name("studies")
MAX_LSTM_EPOCHS = 25


def build_close_market(prices, features, account, cost_bp=0):
    bars = build_bars(np.zeros(len(prices))).with_columns(
        close=prices, open=None, high=None, low=None
    )
    market = build_market(bars, features, cost_bp)
    return replace(market, account=account, fill="close")


def build_job(study, agent, prices, training_bars, seeds, account=None, **learner):
    """A study's agent with validation off."""
    experiment = Experiment(**tomllib.loads((STUDIES / f"{study}.toml").read_text()))
    settings = experiment.get_agent_config(agent, learner)
    market = build_close_market(prices, settings.features, account or experiment.account)
    days = market.frame["date"]
    end = days[training_bars - 1] + timedelta(days=1)
    return TrainingJob(market, Fold(0, days[0], end, end, end), 0, settings, tuple(seeds))


def time_training(job):
    from models.rl.training import train_population

    train_population(
        replace(job, seeds=(0, 1), settings=job.settings.model_copy(update={"passes": 1}))
    )
    start_time = time.perf_counter()
    trained = train_population(job)
    return time.perf_counter() - start_time, trained


def time_stock_agent(agent, seeds, **learner):
    job = build_job("us-dqn", agent, workload.load_stock_prices(), 446, seeds, **learner)
    return {"seconds": time_training(job)[0]}


def time_lstm(seeds):
    """Retrains with one more epoch each time, and times the run that reaches the target."""
    prices = 1000 + workload.generate_planted_changes().cumsum()
    account = AccountConfig(kind="volatility")
    settings = {
        "features": ["difference"],
        "learning_rate": workload.LSTM_LEARNING_RATE,
        "dropout": 0,
    }
    settings |= {"dueling": False, "double": False, "epsilon_end": 1}
    test_bars = range(workload.TRAINING_BARS, workload.TRAINING_BARS + workload.TEST_BARS)
    for passes in range(1, MAX_LSTM_EPOCHS + 1):
        job = build_job(
            "futures-lstm",
            "dqn",
            prices,
            workload.TRAINING_BARS,
            seeds,
            account,
            passes=passes,
            **settings,
        )
        seconds, trained = time_training(job)
        agent = AgentStrategy(job.settings, seeds, {0: [seed.weights for seed in trained]})
        (steps,) = agent.trade(
            job.market, 0, [test_bars], job.market.ledger.open_accounts(len(seeds), 1)
        )
        if (
            profit := workload.compute_profit_ratio(steps["order"])
        ) >= workload.TARGET_PROFIT_RATIO:
            break
    return {"seconds": seconds, "profit": profit}


def time_backtest(indices):
    market = build_close_market(
        workload.generate_prices(workload.BAR_COUNT),
        [],
        AccountConfig(kind="equity"),
        workload.COST * 1e4,
    )
    targets = workload.generate_targets(indices)  # run in batches, as in an experiment

    def compute_metrics(targets):
        (gains,) = market.ledger.compute_gains([range(workload.BAR_COUNT - 1)], [targets[:, :-1]])
        returns = compute_returns(gains, compounds=True)
        return compute_sharpe(returns, YEAR), compute_max_drawdown(returns, compounds=True)

    compute_metrics(targets[:2])
    start_time = time.perf_counter()
    sharpes, drawdowns = np.hstack(
        [compute_metrics(batch) for batch in np.array_split(targets, 25)]
    )
    seconds = time.perf_counter() - start_time
    return {"seconds": seconds, "sharpe": sharpes.mean(), "drawdown": drawdowns.mean()}


if __name__ == "__main__":
    configure_process()
    workload.run_workload(
        compile=partial(time_stock_agent, "dqn", passes=1),  # fills Numba's cache
        dqn=partial(time_stock_agent, "dqn"),
        a2c=partial(time_stock_agent, "a2c"),
        lstm=time_lstm,
        backtest=time_backtest,
    )
