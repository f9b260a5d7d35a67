"""Charts of portfolio performance and of learning curves."""

import polars as pl

from pipelines.experiments.published import PublishedResults
from pipelines.report.figure import (
    Figure,
    build_axis,
    build_band_traces,
    build_figure,
    build_trace,
    build_vertical_line,
    get_line_styles,
    to_json_values,
)
from pipelines.report.statistics import aggregate_seeds

MAX_COST_BP = 50


def _build_strategy_traces(results: PublishedResults, rows: pl.DataFrame, x: str, y: str) -> list:
    """A line and band for each strategy in `rows`. Agents are drawn last, so they are on top."""
    styles = get_line_styles(results)
    return [
        line | {"legendrank": results.strategies.index(name)}
        for name in reversed(results.strategies)
        if (strategy_rows := rows.filter(strategy=name)).height
        for line in build_band_traces(name, strategy_rows, x, y, styles[name])
    ]


def plot_equity(results: PublishedResults) -> Figure:
    fold_starts = results.portfolio.group_by("fold").agg(pl.min("ts")).sort("fold")["ts"]
    return build_figure(
        _build_strategy_traces(results, results.portfolio, "ts", "equity"),
        height=400,
        yaxis=build_axis("Equity", hoverformat=".3f"),
        shapes=[
            build_vertical_line(start, "retrained")
            for start in to_json_values(fold_starts[1:])[:12]
        ],
    )


def plot_drawdown(results: PublishedResults) -> Figure:
    drawdown = pl.col("equity") / pl.col("equity").cum_max().over("strategy", "seed") - 1
    rows = results.portfolio.with_columns(drawdown=drawdown)
    traces = _build_strategy_traces(results, rows, "ts", "drawdown")
    return build_figure(
        traces, 260, yaxis=build_axis("Drawdown", tickformat=".0%"), showlegend=False
    )


def plot_seed_sharpes(results: PublishedResults) -> Figure:
    overall = results.test_metrics.filter(pl.col("symbol").is_null(), pl.col("fold").is_null())
    traces = []
    for name, line in get_line_styles(results).items():
        strategy_rows, row = (
            overall.filter(strategy=name),
            results.leaderboard.filter(strategy=name),
        )
        interval = {
            "array": to_json_values(row["sharpe_high"] - row["sharpe"]),
            "arrayminus": to_json_values(row["sharpe"] - row["sharpe_low"]),
            "color": line["color"],
            "thickness": 1.5,
        }
        mean_marker = {"color": line["color"], "size": 11, "symbol": "diamond"}
        seed_marker = {"color": line["color"], "size": 8, "opacity": 0.35}
        seed_names = [f"seed {seed}" for seed in strategy_rows["seed"]]
        traces += [
            build_trace(
                name,
                strategy_rows["sharpe"].fill_null(0),
                strategy_rows["strategy"],
                mode="markers",
                marker=seed_marker,
                text=seed_names,
            ),
            build_trace(
                name,
                row["sharpe"],
                row["strategy"],
                mode="markers",
                marker=mean_marker,
                error_x=interval,
            ),
        ]
    return build_figure(
        traces,
        height=70 + 36 * len(results.strategies),
        xaxis=build_axis("Test Sharpe ratio"),
        yaxis=build_axis(type="category", autorange="reversed"),
        showlegend=False,
        hovermode="closest",
    )


def plot_cost_sweep(results: PublishedResults) -> Figure:
    sweep = results.read_table("cost_sweep").filter(pl.col("cost_bp") <= MAX_COST_BP)
    sharpes = sweep.group_by("strategy", "cost_bp").agg(aggregate_seeds("sharpe"))
    break_even = results.leaderboard.filter(
        ~pl.col("is_baseline"), pl.col("break_even_bp") <= MAX_COST_BP
    )
    points = build_trace(
        "break-even",
        break_even["break_even_bp"],
        break_even["break_even_bp"] * 0,
        mode="markers",
        marker={"symbol": "circle-open", "size": 12, "color": "#0f172a"},
        hovertemplate="%{x:.1f} bp",
    )
    return build_figure(
        [*_build_strategy_traces(results, sharpes, "cost_bp", "sharpe"), points],
        xaxis=build_axis("Cost, basis points of value traded"),
        yaxis=build_axis("Test Sharpe ratio", hoverformat=".2f"),
    )


def plot_learning_curves(results: PublishedResults) -> list[Figure]:
    curves = results.read_table("learning_curves")
    titles = {"validation_sharpe": "Validation Sharpe ratio", "reward": "Reward", "loss": "Loss"}
    positive_losses = (curves["loss"] > 0).all()  # a policy-gradient loss can be negative
    by_seed = curves.group_by("strategy", "seed", "pass").agg(pl.mean(*titles))
    return [
        build_figure(
            _build_strategy_traces(results, by_seed.drop_nulls(column), "pass", column),
            height=280,
            xaxis=build_axis("Pass"),
            yaxis=build_axis(
                title, type="log" if column == "loss" and positive_losses else "linear"
            ),
            showlegend=False,
        )
        for column, title in titles.items()
        if by_seed[column].count()
    ]
