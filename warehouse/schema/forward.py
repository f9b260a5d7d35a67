"""Tables of signals and forward tests. Each stored file belongs to one experiment."""

from warehouse.schema.market import DATE, SYMBOL, TS
from warehouse.schema.results import EXPERIMENT, STRATEGY, make_double_columns
from warehouse.schema.table import Column, Table

MIN_FORWARD_BARS = 60

_STRATEGY_KEYS = (EXPERIMENT, STRATEGY)
_CONFIGURATION = Column("configuration", "varchar", "Fingerprint of the experiment's settings.")
_TIMING = Column(
    "timing",
    "varchar",
    "live: recorded before the next bar opened. late: after that, but with no later bar stored. "
    "backfilled: when later bars were stored already.",
)
_BACKTEST = make_double_columns(
    backtest_sharpe="The leaderboard's Sharpe ratio when the signals were made.",
    backtest_low="Lower bound of its 95% interval.",
    backtest_high="Upper bound of that interval.",
)

SIGNALS = Table(
    "signals",
    "Target positions for the next bar, dated by the bar on which they were decided. Append-only.",
    (
        *(*_STRATEGY_KEYS, SYMBOL, TS, DATE),
        Column("next_date", "date", "The trading day on which the next bar falls."),
        *make_double_columns(
            target_position="The target from -1 to 1, or shares in an account that trades lots.",
            exposure="The target's market value at this close / the account's capital.",
        ),
        _TIMING,
        Column("made_at", "timestamp", "When the signal was recorded, in UTC."),
        Column(
            "model",
            "varchar",
            "The directory under weights/ with the weights that made the signal.",
        ),
        *(_CONFIGURATION, *_BACKTEST),
    ),
)

FORWARD_RETURNS = Table(
    "forward_returns",
    "Each signal's return over the next bar, simulated by the ledger and dated by that bar.",
    (
        *(*_STRATEGY_KEYS, SYMBOL, TS, DATE),
        Column("position", "double", "Shares held going into this close; negative if short."),
        *make_double_columns(
            net_return="The instrument's return over this bar, after costs.",
            contribution="The instrument's contribution to the portfolio's return.",
        ),
        *(_TIMING, _CONFIGURATION, *_BACKTEST),
        Column("bars_a_year", "double", "Annualisation factor: bars per year."),
        Column(
            "compounds",
            "boolean",
            "True if the account's returns compound; false if they are additive.",
        ),
    ),
)

FORWARD_RESULTS = Table(
    "forward_results",
    "Each ensemble's performance since its backtest, with a separate row for each timing.",
    (
        *(*_STRATEGY_KEYS, _TIMING),
        Column("bars", "bigint", "Number of bars scored."),
        Column("first_date", "date", "Trading day of the first scored bar."),
        Column("last_date", "date", "Trading day of the last scored bar."),
        *make_double_columns(
            total_return="The portfolio's return over those bars, after costs.",
            sharpe="The portfolio's annualised Sharpe ratio. Null if volatility is 0.",
            sharpe_margin="Half-width of its 95% interval: 1.96 * sqrt(bars per year / bars).",
        ),
        *_BACKTEST,
        Column(
            "standing",
            "varchar",
            "below or above the backtest's interval by more than sharpe_margin; otherwise within. "
            f"With fewer than {MIN_FORWARD_BARS} bars: too early.",
        ),
        _CONFIGURATION,
    ),
    query=f"""
        with portfolio as (
            select experiment, strategy, timing, configuration, ts, max(date) as date,
                sum(contribution) as net, max(bars_a_year) as year,
                bool_and(compounds) as compounds,
                avg(backtest_sharpe) as middle, avg(backtest_low) as low, avg(backtest_high) as high
            from forward_returns group by all
        ), totals as (
            select experiment, strategy, timing, count(*) as bars,
                min(date) as first_date, max(date) as last_date,
                if(bool_and(compounds), product(1 + net) - 1, sum(net)) as total_return,
                avg(net) / nullif(stddev_samp(net), 0) * sqrt(max(year)) as sharpe,
                1.96 * sqrt(max(year) / count(*)) as sharpe_margin,
                avg(middle) as backtest_sharpe, avg(low) as backtest_low,
                avg(high) as backtest_high, configuration
            from portfolio group by experiment, strategy, timing, configuration
        )
        select * exclude (configuration),
            case when bars < {MIN_FORWARD_BARS} then 'too early'
                when coalesce(sharpe, 0) + sharpe_margin < backtest_low then 'below'
                when coalesce(sharpe, 0) - sharpe_margin > backtest_high then 'above'
                else 'within' end as standing,
            configuration
        from totals""",
)

STATUS = Table(
    "status",
    "Whether each experiment's results are up to date with its data and settings.",
    (
        EXPERIMENT,
        Column("stale", "varchar", "Why the results are stale. Null if they are up to date."),
        Column("problem", "varchar", "Why signal generation failed. Null if it succeeded."),
        Column("newest_date", "date", "Trading day of the experiment's latest bar."),
        Column("inputs_version", "varchar", "Fingerprint of the current settings and tested data."),
        Column("seen", "varchar", "Fingerprint of the files from which this row was computed."),
        Column("checked_at", "timestamp", "Time of the check, in UTC."),
    ),
)

TABLES = (SIGNALS, FORWARD_RETURNS, FORWARD_RESULTS, STATUS)
