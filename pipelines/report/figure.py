"""Builders for Plotly figures, as plain dictionaries, in the style that all charts share."""

from html import escape
from itertools import cycle
from typing import Any

import polars as pl

from pipelines.experiments.published import PublishedResults
from pipelines.report.statistics import compute_quantile_band

type Figure = dict[str, Any]
type Trace = dict[str, Any]

MAX_POINTS = 800
BUY_COLOUR, SELL_COLOUR, HOLD_COLOUR = "#15803d", "#dc2626", "#94a3b8"
_AGENT_COLOURS = ("#2563eb", "#ea580c", "#0d9488", "#9333ea", "#db2777", "#ca8a04")
_BASELINE_LINES = (
    ("#0f172a", "solid"),
    ("#94a3b8", "solid"),
    ("#64748b", "dot"),
    ("#a8a29e", "dash"),
    ("#57534e", "dashdot"),
)


def get_line_styles(results: PublishedResults) -> dict[str, dict[str, Any]]:
    names_by_dash = {
        "solid": [*results.agents, *results.experiment.judged_rules],
        "dot": results.experiment.ensemble_names,
    }
    baselines = zip(results.experiment.baseline_names, cycle(_BASELINE_LINES))
    return {
        name: {"color": colour, "dash": dash, "width": 2.2}
        for dash, names in names_by_dash.items()
        for name, colour in zip(names, cycle(_AGENT_COLOURS))
    } | {name: {"color": colour, "dash": dash, "width": 1.2} for name, (colour, dash) in baselines}


def to_json_values(column: pl.Series) -> list:
    if column.dtype.is_float():
        return column.round_sig_figs(5).fill_nan(None).to_list()
    if column.dtype == pl.Datetime:
        return column.dt.strftime("%F %R").str.strip_suffix(" 00:00").to_list()
    return column.to_list()


def downsample_rows(rows: pl.DataFrame, max_rows: int = MAX_POINTS) -> pl.DataFrame:
    """Evenly spaced rows, including the first and the last."""
    if rows.height <= max_rows:
        return rows
    return rows[[round(index * (rows.height - 1) / (max_rows - 1)) for index in range(max_rows)]]


def build_trace(name: str, x: pl.Series, y: pl.Series, **style: Any) -> Trace:
    label = escape(name, quote=False)  # Plotly interprets some HTML in labels
    return {
        "name": label,
        "legendgroup": label,
        "x": to_json_values(x),
        "y": to_json_values(y),
        "mode": "lines",
    } | style


def build_band_traces(
    name: str, rows: pl.DataFrame, x: str, y: str, line: dict[str, Any]
) -> list[Trace]:
    """The median of `y` over seeds as a line, inside a band that covers 80% of them."""
    points = downsample_rows(compute_quantile_band(rows, x, y))
    median = build_trace(name, points[x], points[y], line=line)
    if points["low"].equals(points["high"]):
        return [median]
    edge = {"line": {"width": 0}, "showlegend": False, "hoverinfo": "skip"}
    red, green, blue = bytes.fromhex(line["color"][1:])
    fill = {"fill": "tonexty", "fillcolor": f"rgba({red},{green},{blue},0.15)"}
    return [
        build_trace(name, points[x], points["low"], **edge),
        build_trace(name, points[x], points["high"], **edge, **fill),
        median,
    ]


def build_axis(title: str = "", **style: Any) -> dict[str, Any]:
    defaults = {"gridcolor": "#eef2f6", "zerolinecolor": "#cbd5e1", "automargin": True}
    return {"title": {"text": title, "standoff": 8}} | defaults | style


def build_vertical_line(x: object, label: str) -> dict[str, Any]:
    text = {
        "text": label,
        "textposition": "end",
        "font": {"size": 11},
        "textangle": 0,
        "xanchor": "left",
    }
    line = {"color": "#64748b", "width": 1, "dash": "dot"}
    return {
        "type": "line",
        "x0": x,
        "x1": x,
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "line": line,
        "label": text,
    }


def build_figure(traces: list[Trace], height: int = 340, **layout: Any) -> Figure:
    defaults = {
        "height": height,
        "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#334155"},
        "legend": {
            "orientation": "h",
            "yanchor": "bottom",
            "y": 1.01,
            "x": 0,
            "traceorder": "normal",
        },
        "hovermode": "x unified",
        "xaxis": build_axis(),
        "yaxis": build_axis(),
    }
    return {"data": traces, "layout": defaults | layout}
