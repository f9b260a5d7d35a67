"""vectorbt, timed after a first call has compiled it."""

import time

import vectorbt
import workload


def compute_metrics(prices, targets):
    portfolio = vectorbt.Portfolio.from_orders(
        prices[:, None], targets, size_type="targetpercent", fees=workload.COST, freq="1D"
    )
    return portfolio.sharpe_ratio(year_freq="252D"), -portfolio.max_drawdown()


def time_backtest(indices):
    prices, targets = (
        workload.generate_prices(workload.BAR_COUNT),
        workload.generate_targets(indices).T,
    )
    targets[-1] = targets[-2]  # an order on the last bar has no outcome
    compute_metrics(prices, targets[:, :2])
    start_time = time.perf_counter()
    sharpe, drawdown = compute_metrics(prices, targets)
    seconds = time.perf_counter() - start_time
    return {"seconds": seconds, "sharpe": sharpe.mean(), "drawdown": drawdown.mean()}


if __name__ == "__main__":
    workload.run_workload(backtest=time_backtest)
