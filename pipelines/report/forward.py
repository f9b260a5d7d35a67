"""The report's tables of signals and forward results."""

from pipelines.data.sql import query_frame
from pipelines.live.queries import read_latest_signals
from pipelines.report.tables import ReportTable
from warehouse.storage.home import Home

MAX_SIGNAL_ROWS = 200
_TITLES = {
    "live": "Recorded in time",
    "late": "Recorded late, though before the next bar was loaded",
    "backfilled": "Backfilled",
}
_FORWARD_RESULTS = """
    select timing, strategy as Strategy, first_date as "From", last_date as "To", bars as Bars,
        total_return as Return, sharpe as Sharpe, sharpe_margin as "Margin of error",
        format('{:.2f} to {:.2f}', backtest_low, backtest_high) as "Backtest's interval",
        standing as Standing
    from forward_results where experiment = $1 order by strategy, first_date"""


def build_targets_table(home: Home, experiment: str) -> ReportTable:
    rows = read_latest_signals(home, experiment).drop("experiment").head(MAX_SIGNAL_ROWS)
    rows.columns = ["Strategy", "Symbol", "Decided", "For", "Target", "Exposure", "Timing"]
    return ReportTable("Latest targets", rows, ("{}", "{}", "{}", "{:,.2f}", "{:.0%}", "{}"))


def build_forward_tables(home: Home, experiment: str) -> list[ReportTable]:
    rows = query_frame(home, _FORWARD_RESULTS, [experiment])
    formats = ("{}", "{}", "{:,}", "{:.1%}", "{:.2f}", "±{:.2f}", "{}", "{}")
    groups = (
        (title, rows.filter(timing=timing).drop("timing")) for timing, title in _TITLES.items()
    )
    return [ReportTable(title, group, formats) for title, group in groups if group.height]
