"""Charts of the median seed's trades and positions against the price."""

from typing import NamedTuple

import polars as pl

from pipelines.experiments.bars import load_bars
from pipelines.experiments.published import PublishedResults
from pipelines.report.figure import (
    BUY_COLOUR,
    HOLD_COLOUR,
    SELL_COLOUR,
    Figure,
    Trace,
    build_axis,
    build_figure,
    build_trace,
    build_vertical_line,
    to_json_values,
)

MAX_CHARTS = 12
MAX_CHART_BARS = 1500


class TradeChart(NamedTuple):
    label: str
    figure: Figure


def plot_trades(results: PublishedResults) -> list[TradeChart]:
    """For the first few instruments, each agent's seed with the median test Sharpe ratio."""
    overall = results.test_metrics.filter(pl.col("fold").is_null())
    names = [*results.agents, *results.experiment.judged_rules][:MAX_CHARTS] or ["sign"]
    tested = overall["symbol"].drop_nulls().unique().sort()
    ordered_symbols = dict.fromkeys([*results.experiment.symbols, *tested])
    symbols = [symbol for symbol in ordered_symbols if symbol in tested][: MAX_CHARTS // len(names)]
    stored = set(results.snapshot.read("series", results.metadata["source"])["symbol"])
    if not (symbols := [symbol for symbol in symbols if symbol in stored]):
        return []  # their source has been removed
    bars = load_bars(
        results.snapshot, results.pinned_experiment.model_copy(update={"symbols": symbols})
    )
    charts = []
    for symbol in symbols:
        for name in names:
            ranked = overall.filter(strategy=name, symbol=symbol).sort("sharpe", "seed")
            seed = ranked["seed"][(ranked.height - 1) // 2]
            rows = _load_trade_history(results, bars.filter(symbol=symbol), name, seed)
            charts.append(
                TradeChart(f"{symbol}: {name}, seed {seed}", _plot_history(results, rows))
            )
    return charts


def _load_trade_history(
    results: PublishedResults, bars: pl.DataFrame, strategy: str, seed: int
) -> pl.DataFrame:
    """Adjusted prices, with each bar's `position` and the `side` of any change of direction."""
    first_fold = (pl.col("fold") == 0) & ("actions" in results.experiment.figures)
    account, fills = (
        results.snapshot.scan(table, results.name, [bars["symbol"][0]])
        .filter(first_fold | (pl.col("split") == "test"), strategy=strategy, seed=seed)
        .collect()
        for table in ("equity", "fills")
    )
    # A target account rebalances on every bar, so only a change of direction gets a marker.
    direction_changed = (
        pl.col("target").sign().diff().shift(-(results.experiment.fill == "close")) != 0
    )
    return (
        bars.with_columns(
            pl.col("open", "high", "low", "close") * pl.col("adj_factor") / pl.last("adj_factor")
        )
        .join(account.select("ts", "target", "position"), on="ts")
        .join(fills.filter(status="filled").select("ts", "quantity"), on="ts", how="left")
        .sort("ts")
        .with_columns(
            position=pl.coalesce("target", "position"),
            side=(pl.col("quantity").sign() * direction_changed.fill_null(True)).fill_null(0),
        )
        .tail(MAX_CHART_BARS)
    )


def _plot_history(results: PublishedResults, rows: pl.DataFrame) -> Figure:
    with_candles = "actions" in results.experiment.figures and rows["open"].null_count() == 0
    sides = {"buy": (1, BUY_COLOUR), "sell": (-1, SELL_COLOUR), "stay": (0, HOLD_COLOUR)}
    markers = [
        (_build_candle_trace if with_candles else _build_arrow_trace)(
            name, rows.filter(side=side), colour
        )
        for name, (side, colour) in sides.items()
        if side or with_candles
    ]
    thin_line = {"color": "#64748b", "width": 1}
    price = (
        [] if with_candles else [build_trace("price", rows["ts"], rows["close"], line=thin_line)]
    )
    position_style = {
        "yaxis": "y2",
        "fill": "tozeroy",
        "line": thin_line | {"shape": "vh"},
        "showlegend": False,
    }
    start = results.metadata["test_start"]
    return build_figure(
        [*price, *markers, build_trace("position", rows["ts"], rows["position"], **position_style)],
        height=420,
        xaxis=build_axis(anchor="y2", rangeslider={"visible": False}),
        yaxis=build_axis("Price", domain=[0.27, 1]),
        yaxis2=build_axis("Position", domain=[0, 0.2]),
        shapes=[build_vertical_line(str(start), "test")]
        if "actions" in results.experiment.figures
        else [],
    )


def _build_arrow_trace(name: str, rows: pl.DataFrame, colour: str) -> Trace:
    shape = "triangle-up" if name == "buy" else "triangle-down"
    marker = {"color": colour, "symbol": shape, "size": 6}
    return build_trace(name, rows["ts"], rows["close"], mode="markers", marker=marker)


def _build_candle_trace(name: str, rows: pl.DataFrame, colour: str) -> Trace:
    style = {"line": {"color": colour, "width": 1}, "fillcolor": colour}
    prices = {column: to_json_values(rows[column]) for column in ("open", "high", "low", "close")}
    return {
        "type": "candlestick",
        "name": name,
        "x": to_json_values(rows["ts"]),
        "increasing": style,
        "decreasing": style,
    } | prices
