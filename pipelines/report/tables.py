"""The report's tables. Every value for an agent is the interquartile mean over its seeds."""

from typing import NamedTuple

import polars as pl

from pipelines.experiments.published import PublishedResults
from pipelines.report.statistics import aggregate_seeds

MIN_BARS_PER_YEAR = 20

# Column: (heading, format)
METRIC_FORMATS = {
    "total_return": ("Cumulative return", "{:.1%}"),
    "compound_annual_return": ("Compound annual", "{:.1%}"),
    "annual_return": ("Annual return", "{:.1%}"),
    "volatility": ("Volatility", "{:.1%}"),
    "downside_deviation": ("Downside deviation", "{:.1%}"),
    "sharpe": ("Sharpe", "{:.2f}"),
    "sortino": ("Sortino", "{:.2f}"),
    "max_drawdown": ("Max drawdown", "{:.1%}"),
    "calmar": ("Calmar", "{:.2f}"),
    "positive_share": ("Positive returns", "{:.1%}"),
    "gain_loss_ratio": ("Gain / loss", "{:.2f}"),
    "turnover": ("Turnover a year", "{:,.1f}"),
    "return_per_turnover": ("Return per turnover, bp", "{:,.1f}"),
    "time_in_market": ("In market", "{:.0%}"),
    "trades": ("Fills", "{:,.0f}"),
    "profit": ("Profit", "{:,.2f}"),
    "realised_profit": ("Realised profit", "{:,.2f}"),
}
_ASSET_CLASS_METRICS = tuple(METRIC_FORMATS)[2:11]


class ReportTable(NamedTuple):
    title: str
    rows: pl.DataFrame  # the first column labels the rows
    formats: tuple[str, ...] = ()  # of the other columns; empty means shaded Sharpe ratios


def _get_strategy_order(results: PublishedResults) -> pl.Expr:
    return pl.col("strategy").cast(pl.Enum(results.strategies))


def _build_metrics_table(
    results: PublishedResults, title: str, rows: pl.DataFrame, names: tuple[str, ...]
) -> ReportTable:
    means = (
        rows.group_by("strategy")
        .agg(map(aggregate_seeds, names))
        .sort(_get_strategy_order(results))
    )
    headings = {name: METRIC_FORMATS[name][0] for name in names} | {"strategy": "Strategy"}
    return ReportTable(
        title, means.rename(headings), tuple(METRIC_FORMATS[name][1] for name in names)
    )


def _build_sharpe_table(
    results: PublishedResults, title: str, rows: pl.DataFrame, column: str
) -> ReportTable:
    means = rows.group_by(column, "strategy").agg(aggregate_seeds("sharpe")).sort(column)
    wide = means.pivot("strategy", on_columns=results.strategies, index=column, values="sharpe")
    return ReportTable(title, wide.rename({column: column.title() + " "}))


def build_overall_table(results: PublishedResults) -> ReportTable:
    rows = results.test_metrics.filter(pl.col("symbol").is_null(), pl.col("fold").is_null())
    per_turnover = pl.when(pl.col("turnover") > 0).then(
        1e4 * pl.col("annual_return") / pl.col("turnover")
    )
    names = (
        "total_return",
        "annual_return",
        "volatility",
        "sortino",
        "max_drawdown",
        "calmar",
        "turnover",
        "return_per_turnover",
        "time_in_market",
        "trades",
    )
    return _build_metrics_table(
        results, "", rows.with_columns(return_per_turnover=per_turnover), names
    )


def build_breakdown_tables(results: PublishedResults) -> list[ReportTable]:
    metrics, returns = results.test_metrics, pl.col("net_return")
    annualised = returns.mean() / returns.std() * results.metadata["bars_a_year"] ** 0.5
    # The first bar has no return.
    years = (
        results.portfolio.filter(pl.col("ts") > pl.min("ts"))
        .group_by("strategy", "seed", year=pl.col("date").dt.year())
        .agg(sharpe=pl.when(pl.len() >= MIN_BARS_PER_YEAR, returns.std() > 0).then(annualised))
    )
    splits = results.read_table("metrics").filter(
        pl.col("symbol").is_null(), pl.col("fold").is_null()
    )
    splits = splits.with_columns(pl.col("split").cast(pl.Enum(["train", "validation", "test"])))
    folds = metrics.filter(pl.col("symbol").is_null(), pl.col("fold").is_not_null())
    symbols = metrics.filter(pl.col("symbol").is_not_null(), pl.col("fold").is_null())
    tables = [
        _build_sharpe_table(results, "From training to test", splits, "split"),
        _build_sharpe_table(results, "By year", years, "year"),
        _build_sharpe_table(results, "By fold", folds, "fold"),
        _build_sharpe_table(results, "By instrument", symbols, "symbol"),
    ]
    return [table for table in tables if table.rows.height > 1]


def build_comparison_tables(results: PublishedResults, max_symbols: int = 12) -> list[ReportTable]:
    """All strategies side by side on each of the first instruments."""
    rows = results.test_metrics.filter(pl.col("symbol").is_not_null(), pl.col("fold").is_null())
    names = (
        "total_return",
        "compound_annual_return",
        "volatility",
        "sharpe",
        "max_drawdown",
        "trades",
        "profit",
        "realised_profit",
    )
    groups = rows.sort("symbol").partition_by("symbol")[:max_symbols]
    return [_build_metrics_table(results, group["symbol"][0], group, names) for group in groups]


def build_asset_class_tables(results: PublishedResults) -> list[ReportTable]:
    rows = results.read_table("class_metrics").sort(
        "volatility_targeted", "asset_class", nulls_last=True
    )
    return [
        _build_metrics_table(
            results,
            (name or "all") + ", with a portfolio volatility target" * targeted,
            group,
            _ASSET_CLASS_METRICS,
        )
        for (targeted, name), group in rows.group_by(
            "volatility_targeted", "asset_class", maintain_order=True
        )
    ]


def build_hindsight_table(results: PublishedResults) -> ReportTable:
    """Each model's test Sharpe ratio at the epoch that validation chose, and at its best epoch."""
    model_keys = ["strategy", "seed", "fold", "symbol", "asset_class"]
    curves = results.read_table("learning_curves").join(
        results.read_table("runs"), on=model_keys, nulls_equal=True
    )
    test = pl.col("test_sharpe")
    sharpes = curves.group_by(model_keys).agg(
        selected=test.filter(pl.col("pass") == pl.col("chosen_pass")).first(), best=test.max()
    )
    label = pl.concat_str("strategy", "symbol", "asset_class", separator=", ", ignore_nulls=True)
    means = sharpes.group_by(Model=label).agg(map(aggregate_seeds, ("selected", "best")))
    headings = {"selected": "Pass picked on validation", "best": "Pass picked on test"}
    return ReportTable("", means.sort("Model").rename(headings))


def build_search_table(results: PublishedResults) -> ReportTable:
    ranked = results.read_table("search_trials").sort(
        "strategy", -pl.col("validation_sharpe"), "trial"
    )
    best = ranked.group_by("strategy", maintain_order=True).head(5)
    headings = {
        "strategy": "Agent",
        "validation_sharpe": "Validation Sharpe",
        "settings": "Settings",
    }
    return ReportTable("", best.select(*headings).rename(headings), ("{:.2f}", "{}"))
