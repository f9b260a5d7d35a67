"""Tables of results. Each stored file belongs to one experiment."""

from warehouse.schema.market import DATE, SOURCE, SYMBOL, TIMEFRAME, TS
from warehouse.schema.table import Column, Table

EXPERIMENT = Column("experiment", "varchar", "The experiment's name.")
STRATEGY = Column("strategy", "varchar", "The name of an agent, its ensemble or a baseline.")
SEED = Column("seed", "integer", "The random seed. A baseline or an ensemble has only seed 0.")
FOLD = Column("fold", "integer", "The walk-forward fold, from 0.")
SPLIT = Column("split", "varchar", "train, validation or test.")
DATA_VERSION = Column("data_version", "varchar", "Fingerprint of the input bars.")
NET_RETURN = Column(
    "net_return", "double", "Return over this bar, net of costs; 0 on the first bar."
)
LOOKS = Column(
    "looks",
    "integer",
    "Number of times the configuration was evaluated, each on a longer test period.",
)
_STRATEGY_KEYS = (EXPERIMENT, STRATEGY, SEED)
_POOL_KEYS = (
    SYMBOL._replace(comment="The instrument that the agent trained on. Null when pooled."),
    Column(
        "asset_class", "varchar", "The asset class that the agent trained on, if pooled by class."
    ),
)


def make_double_columns(**comments: str) -> tuple[Column, ...]:
    return tuple(Column(name, "double", comment) for name, comment in comments.items())


PERFORMANCE = make_double_columns(
    annual_return="Mean net return per bar * bars per year.",
    volatility="Annualised standard deviation of net returns.",
    downside_deviation="Annualised root mean square of min(net return, 0).",
    sharpe="annual_return / volatility. Null if volatility is 0.",
    sortino="annual_return / downside_deviation.",
    max_drawdown="Largest peak-to-trough decline of equity, as a positive fraction of the peak.",
    calmar="annual_return / max_drawdown.",
    positive_share="Fraction of the non-zero returns that are positive.",
    gain_loss_ratio="Mean gain / mean loss.",
    total_return="Final equity / initial equity - 1.",
    compound_annual_return="The annual rate that compounds to total_return.",
)

EXPERIMENTS = Table(
    "experiments",
    "The latest run of each experiment.",
    (
        *(EXPERIMENT, SOURCE, TIMEFRAME),
        Column("bars_a_year", "double", "Annualisation factor: test bars per year."),
        Column("symbols", "integer", "Number of instruments."),
        Column("test_start", "date", "First day of the test period."),
        Column("test_end", "date", "Last day of the test period."),
        Column("settings", "varchar", "The settings that were given, as JSON."),
        Column(
            "file",
            "varchar",
            "The experiment file that was run. Null if the experiment was run by name.",
        ),
        Column("overrides", "varchar", "The run's --set values, as JSON."),
        DATA_VERSION,
        Column(
            "simulation_version",
            "varchar",
            "Fingerprint of the market rules and the simulation code.",
        ),
        Column("release", "varchar", "The version of tradetrial."),
        Column("finished_at", "timestamp", "When the results were published, in UTC."),
        Column("notes", "varchar", "Notes on the input data, one per line."),
    ),
)

RUNS = Table(
    "runs",
    "One row per trained agent. Its learning curve is in learning_curves.",
    (
        *(*_STRATEGY_KEYS, FOLD, *_POOL_KEYS),
        Column("train_start", "date", "First day of the training period."),
        Column("validation_start", "date", "First day of validation, where training ends."),
        Column("test_start", "date", "First day of the fold's test, where validation ends."),
        Column("passes", "integer", "Number of epochs trained."),
        Column("chosen_pass", "integer", "The epoch whose weights had the best validation score."),
        Column("settings", "varchar", "All of the agent's settings, as JSON."),
        DATA_VERSION,
        Column("weights", "varchar", "The safetensors file, relative to the home."),
        Column("trained_at", "timestamp", "When training ended, in UTC."),
    ),
)

LEARNING_CURVES = Table(
    "learning_curves",
    "One row per trained agent and epoch.",
    (
        *(*_STRATEGY_KEYS, FOLD, *_POOL_KEYS),
        Column("pass", "integer", "The epoch (one pass over the training bars), from 1."),
        *make_double_columns(
            loss="Mean loss of the epoch's updates.",
            reward="Sum of the epoch's rewards under the exploration policy.",
            validation_sharpe="Validation Sharpe ratio after the epoch; 0 if volatility is 0.",
            test_sharpe="Test Sharpe ratio, if `hindsight` is set. Never used for selection.",
        ),
    ),
)

FILLS = Table(
    "fills",
    "One row per order, filled or refused, dated by the bar on which it was executed or refused.",
    (
        *(*_STRATEGY_KEYS, FOLD, SPLIT, SYMBOL, TS, DATE),
        *make_double_columns(
            quantity="Shares bought; negative if sold. If refused, the shares requested.",
            price="Fill price, on the scale of the source's prices and before costs.",
            fee="Commission, tax and spread paid.",
            realised_profit="Profit on the closed shares against their average cost, after fees.",
        ),
        Column("status", "varchar", "filled or refused."),
        Column("reason", "varchar", "Why the order was refused."),
    ),
)

EQUITY = Table(
    "equity",
    "Each account at each bar's close. Every instrument has a separate account.",
    (
        *(*_STRATEGY_KEYS, FOLD, SPLIT, SYMBOL, TS, DATE),
        Column("position", "double", "Shares held going into this close; negative if short."),
        Column("target", "double", "The target, from -1 to 1, that produced the position, if any."),
        NET_RETURN,
        Column("equity", "double", "Cash plus the position's market value at this close."),
    ),
)

PORTFOLIO = Table(
    "portfolio",
    "The test accounts of all instruments together, each with an equal share of the capital.",
    (
        *_STRATEGY_KEYS,
        FOLD,
        TS,
        DATE,
        NET_RETURN,
        Column("equity", "double", "Equity, starting at 1."),
    ),
)

METRICS = Table(
    "metrics",
    "One row per strategy, seed, fold, symbol and split.",
    (
        *_STRATEGY_KEYS,
        FOLD._replace(comment="The walk-forward fold. Null for all folds concatenated."),
        SPLIT,
        SYMBOL._replace(comment="The instrument. Null for the portfolio."),
        *PERFORMANCE,
        *make_double_columns(
            turnover="Value traded per year / equity.",
            time_in_market="Fraction of bars with a position, over all accounts if a portfolio.",
            costs_paid="Sum of fees, in the account currency.",
            profit="Change in marked-to-market equity, in the account currency.",
            realised_profit="The realised part of profit.",
        ),
        Column("trades", "bigint", "Number of fills."),
        Column("bars", "bigint", "Number of bars."),
    ),
)

CLASS_METRICS = Table(
    "class_metrics",
    "Test metrics of an equal-weight portfolio of each asset class.",
    (
        *_STRATEGY_KEYS,
        Column("asset_class", "varchar", "The asset class. Null for all instruments."),
        Column("volatility_targeted", "boolean", "Whether rescaled by its trailing volatility."),
        *PERFORMANCE,
    ),
)

COST_SWEEP = Table(
    "cost_sweep",
    "The test portfolio when the same orders pay a flat proportional cost instead of all fees.",
    (
        *_STRATEGY_KEYS,
        Column("cost_bp", "double", "Cost in basis points of value traded."),
        *PERFORMANCE,
    ),
)

LEADERBOARD = Table(
    "leaderboard",
    "One row per experiment and strategy, on test data only, after costs.",
    (
        *(EXPERIMENT, STRATEGY),
        Column(
            "is_baseline", "boolean", "Whether the strategy is a baseline rather than an agent."
        ),
        Column("seeds", "integer", "Number of seeds."),
        *make_double_columns(
            sharpe="The portfolio's Sharpe ratio: interquartile mean over seeds. Null if "
            "volatility is 0.",
            sharpe_low="Lower bound of its 95% bootstrap interval over seeds and time.",
            sharpe_high="Upper bound of that interval.",
        ),
        Column("verdict", "varchar", "edge, worse or unproven. Null for a baseline."),
        Column("flags", "varchar", "Comma-separated warnings about the strategy."),
        Column("best_baseline", "varchar", "The baseline with the highest Sharpe ratio, or cash."),
        *make_double_columns(
            p_value="Largest p-value of the tests for beating each baseline and cash, "
            "corrected for multiple agents.",
            p_worse="p-value of the test for underperforming any baseline or cash, corrected for "
            "multiple baselines and agents.",
            deflated_sharpe="Probability that the true Sharpe ratio exceeds the expected maximum "
            "over the trials under the null hypothesis.",
            deflated_lead="The same probability for the smallest Sharpe difference to a baseline.",
            overfit_probability="Probability of backtest overfitting: that the best trial on half "
            "of the test period is below the median on the other half.",
            break_even_bp="The flat cost, in basis points, at which the Sharpe ratio is 0.",
            delayed_sharpe="The Sharpe ratio when the same orders are sent one bar later.",
            executable_sharpe="The Sharpe ratio when no order fills at a stale price.",
        ),
        Column(
            "trials", "integer", "Number of configurations tried on these symbols and test dates."
        ),
        LOOKS,
    ),
    materialized=True,
)

SEARCH_TRIALS = Table(
    "search_trials",
    "One row per trial of an experiment's hyper-parameter search.",
    (
        *(EXPERIMENT, STRATEGY),
        Column("trial", "integer", "The trial's number, from 0."),
        Column("settings", "varchar", "The trial's hyper-parameter values, as JSON."),
        Column("validation_sharpe", "double", "Sharpe ratio on the first fold's validation bars."),
        Column("chosen", "boolean", "Whether the trial scored best and was selected for the test."),
    ),
)

TRIALS = Table(
    "trials",
    "Every agent, custom rule and position file ever tested, by symbol. Rows are never removed.",
    (
        *(EXPERIMENT, STRATEGY),
        Column(
            "configuration", "varchar", "Fingerprint of all the settings that affect the agent."
        ),
        SYMBOL,
        Column("test_start", "date", "First day of the test period."),
        Column("test_end", "date", "Last day of the test period."),
        Column("sharpe", "double", "The Sharpe ratio on the leaderboard."),
        LOOKS,
        Column("tried_at", "timestamp", "Time of the first test, in UTC."),
    ),
)

_REPLACED_BY_RUN = (
    *(EXPERIMENTS, RUNS, LEARNING_CURVES, FILLS, EQUITY, PORTFOLIO),
    *(METRICS, CLASS_METRICS, COST_SWEEP, LEADERBOARD, SEARCH_TRIALS),
)
RUN_TABLES = tuple(table.name for table in _REPLACED_BY_RUN)
TABLES = (*_REPLACED_BY_RUN, TRIALS)
