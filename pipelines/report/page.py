"""Renders an experiment's report, and the index of all reports."""

from base64 import b64encode
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from models.evaluation.flags import FLAGS
from pipelines.experiments.published import PublishedResults
from pipelines.report import assumptions, charts, forward, tables, trades
from pipelines.report.figure import downsample_rows, get_line_styles
from pipelines.report.statistics import compute_quantile_band
from pipelines.report.summary import get_report_path, summarise_leaderboard
from warehouse.storage import catalog
from warehouse.storage.home import Home, write_atomically
from warehouse.storage.store import Snapshot

_TEMPLATES = Environment(
    loader=PackageLoader("pipelines.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


class WrittenReport(NamedTuple):
    path: Path
    verdict: str
    chart: str  # Markdown with the equity chart inline


def _render_template(template: str, **context: Any) -> bytes:
    return _TEMPLATES.get_template(template).render(context).encode()


def write_report(home: Home, name: str) -> WrittenReport:
    """Write the HTML report of the experiment `name`, and update the index."""
    results = PublishedResults(Snapshot(home), name)
    summary, sections = summarise_leaderboard(results.leaderboard), results.experiment.figures
    raised_flags = {flag for flags in results.leaderboard["flags"] for flag in flags.split(", ")}
    page = _render_template(
        "report.html",
        results=results,
        summary=summary,
        styles=get_line_styles(results),
        flags={flag: text for flag, text in FLAGS.items() if flag in raised_flags},
        stale=results.read_table("status")["stale"].drop_nulls().to_list(),
        forward=forward.build_forward_tables(home, name),
        targets=forward.build_targets_table(home, name),
        equity=charts.plot_equity(results),
        drawdown=charts.plot_drawdown(results),
        seeds=charts.plot_seed_sharpes(results),
        costs=charts.plot_cost_sweep(results),
        learning=charts.plot_learning_curves(results),
        trades=trades.plot_trades(results),
        overall=tables.build_overall_table(results),
        breakdowns=tables.build_breakdown_tables(results),
        comparison=tables.build_comparison_tables(results) if "comparison" in sections else [],
        classes=tables.build_asset_class_tables(results) if "classes" in sections else [],
        hindsight=results.experiment.hindsight
        and results.agents
        and tables.build_hindsight_table(results),
        search=tables.build_search_table(results),
        assumptions=assumptions.describe_assumptions(results),
        settings_file=assumptions.dump_settings_file(results),
        agent_settings=assumptions.read_agent_settings(results),
        plotly=files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8"),
    )
    write_atomically(get_report_path(home, name), page)
    write_index(home)
    thumbnail = b64encode(_render_thumbnail(results)).decode()
    image = f"![Test equity](data:image/svg+xml;base64,{thumbnail})"
    return WrittenReport(get_report_path(home, name), f"{summary.sentence} {summary.reason}", image)


def write_index(home: Home) -> None:
    with catalog.lock_home(home) as manifest:  # so that the last index written is the newest
        snapshot = Snapshot(home, manifest)
        leaderboards = snapshot.read("leaderboard").partition_by("experiment", as_dict=True)
        entries = [
            (metadata, summarise_leaderboard(leaderboards[metadata["experiment"],]))
            for metadata in snapshot.read("experiments")
            .sort("finished_at", descending=True)
            .to_dicts()
            if get_report_path(home, metadata["experiment"]).exists()
        ]
        write_atomically(
            home.reports / "index.html", _render_template("index.html", entries=entries)
        )


def _render_thumbnail(results: PublishedResults) -> bytes:
    """The equity chart as SVG for Dagster's UI. Plotly cannot export one without a browser."""
    curves = {
        name: downsample_rows(
            compute_quantile_band(results.portfolio.filter(strategy=name), "ts", "equity"), 200
        )
        for name in results.strategies
    }
    extremes = pl.concat(curves.values()).select(pl.min("low"), pl.max("high"))
    low, high = extremes.row(0)

    def format_points(values: pl.Series) -> list[str]:
        heights = (high - values) / (high - low or 1)
        return [f"{x / (len(values) - 1):.3f},{y:.3f}" for x, y in enumerate(heights)]

    lines = [
        (
            name,
            style,
            format_points(curves[name]["equity"]),
            format_points(curves[name]["low"]) + format_points(curves[name]["high"])[::-1],
        )
        for name, style in get_line_styles(results).items()
    ]
    return _render_template(
        "thumbnail.svg", lines=lines, low=low, high=high, metadata=results.metadata
    )
