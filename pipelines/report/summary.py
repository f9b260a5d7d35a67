"""The verdict and the leaderboard as text."""

from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from models.evaluation.comparison import SIGNIFICANCE
from models.evaluation.flags import FLAGS
from pipelines.experiments.published import PublishedResults
from warehouse.storage.home import Home
from warehouse.storage.store import Snapshot

HEADLINE_COLUMNS = (
    "strategy",
    "seeds",
    "sharpe",
    "sharpe_low",
    "sharpe_high",
    "delayed_sharpe",
    "verdict",
    "flags",
)


class VerdictSummary(NamedTuple):
    verdict: str  # edge, unproven, worse, or empty if there are no agents
    sentence: str
    reason: str


def get_report_path(home: Home, name: str) -> Path:
    return home.reports / f"{name}.html"


def summarise_leaderboard(leaderboard: pl.DataFrame) -> VerdictSummary:
    """The best verdict among the candidates, with a headline and the evidence for it."""
    rows = {row["strategy"]: row for row in leaderboard.to_dicts()}
    agents = [row for row in rows.values() if not row["is_baseline"]]
    best_baseline = leaderboard["best_baseline"][0]
    baseline = (
        f"{rows[best_baseline]['sharpe']:.2f} for {best_baseline}"
        if best_baseline in rows
        else "0 for cash"
    )
    if not agents:
        return VerdictSummary("", "Only baselines ran.", f"The best Sharpe ratio was {baseline}.")

    leader = max(agents, key=lambda row: (row["verdict"] == "edge", row["verdict"] != "worse"))
    winners = [row for row in agents if row["verdict"] == "edge"]
    data = "the test data" if any(map(_is_imported, winners)) else "unseen data"
    sentence = {
        "edge": f"Edge: {' and '.join(row['strategy'] for row in winners)} beat every simple rule "
        f"on {data}, after costs.",
        "unproven": "Unproven: no agent was shown to beat simple rules on unseen data.",
        "worse": "Worse: every agent did significantly worse than a simple rule on unseen data.",
    }[leader["verdict"]]
    if imported := [row["strategy"] for row in agents if _is_imported(row)]:
        sentence += (
            f" Imported positions ({', '.join(imported)}) cannot be verified as out of sample."
        )
    score = "never took a position"
    if leader["sharpe"] is not None:
        score = (
            f"has a test Sharpe ratio of {leader['sharpe']:.2f} across {leader['seeds']} "
            f"seed{'s' * (leader['seeds'] > 1)} (95% interval {leader['sharpe_low']:.2f} to "
            f"{leader['sharpe_high']:.2f})"
        )
    comparison = f"{leader['strategy']} {score}, against {baseline}, the best baseline."
    return VerdictSummary(leader["verdict"], sentence, f"{comparison} {_explain_verdict(leader)}")


def _is_imported(row: dict[str, Any]) -> bool:
    return "unverified" in row["flags"]


def _explain_verdict(row: dict[str, Any]) -> str:
    tried = f"{row['trials']} configuration{'s' * (row['trials'] > 1)} tried on this test data"
    for flag in ("short-test", "likely-leak", "stale-prices"):
        if flag in row["flags"]:
            return FLAGS[flag]
    if row["verdict"] == "worse":
        return f"Luck is unlikely to explain the shortfall (p = {row['p_worse']:.3f})."
    if row["verdict"] == "edge":
        return f"Luck is unlikely to explain that (p = {row['p_value']:.3f}), even with {tried}."
    if row["p_value"] <= SIGNIFICANCE:
        return f"Alone it would pass (p = {row['p_value']:.3f}), but not as the best of {tried}."
    return f"Luck could explain the difference (p = {row['p_value']:.2f})."


def format_table(rows: pl.DataFrame, decimals: int = 2) -> str:
    with pl.Config(
        tbl_formatting="NOTHING",
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
        tbl_cell_numeric_alignment="RIGHT",
        tbl_rows=-1,
        tbl_width_chars=-1,
        fmt_str_lengths=200,
        float_precision=decimals,
        tbl_cols=-1,
    ):
        return str(rows)


def format_results(home: Home, name: str) -> str:
    results = PublishedResults(Snapshot(home), name)
    leaderboard = results.leaderboard
    rows = leaderboard.with_columns(pl.col("verdict").fill_null("baseline"))
    table = format_table(rows.select(HEADLINE_COLUMNS))
    _, sentence, reason = summarise_leaderboard(leaderboard)
    dates = "Tested from {test_start} to {test_end}.".format(**results.metadata)
    return f"\n{dates}\n{table}\n\n{sentence}\n{reason}\n\nReport: {get_report_path(home, name)}"
