"""Tables of market data. Each stored file belongs to one source."""

from markets.definitions import MARKETS
from warehouse.schema.table import Column, Table

TIMEFRAME_PATTERN = r"^([1-9]\d{0,4})(s|m|h|d|w|mo)$"
SERIES_KEYS = ["source", "symbol", "timeframe"]
SYMBOL_TIMEFRAME = ["symbol", "timeframe"]  # identifies a series within one source

SOURCE = Column("source", "varchar", "Name of the data source. Sources are never spliced.")
SYMBOL = Column("symbol", "varchar", "Instrument identifier, in upper case.")
TIMEFRAME = Column("timeframe", "varchar", "Bar interval, such as 1d, 12h or 1m.")
TS = Column("ts", "timestamp", "Start of the bar in UTC; midnight of `date` for daily bars.")
DATE = Column("date", "date", "The trading day that the bar belongs to.")


def _make_momentum_column(name: str, bar_count: int) -> Column:
    comment = f"Normalised momentum: (p[t] - p[t-{bar_count}]) / (ewmsd * sqrt({bar_count}))."
    return Column(name, "double", comment)


BARS = Table(
    "bars",
    "Validated prices: one row per source, symbol, timeframe and ts.",
    (
        *(SOURCE, SYMBOL, TIMEFRAME, TS, DATE),
        Column(
            "open", "double", "Opening price, as the source gives it. Null in a close-only series."
        ),
        Column("high", "double", "High, as the source gives it. Null in a close-only series."),
        Column("low", "double", "Low, as the source gives it. Null in a close-only series."),
        Column("close", "double", "Closing price, as the source gives it."),
        Column("volume", "double", "Shares traded. Null where the source gives none."),
        Column(
            "adj_factor",
            "double",
            "Cumulative adjustment factor: close * adj_factor is the adjusted close.",
        ),
        Column(
            "prev_close", "double", "Ex-rights previous close, if adj_factor is derived from it."
        ),
    ),
)

QUARANTINE = Table(
    "quarantine",
    "Input rows that failed validation.",
    (
        *(SOURCE, SYMBOL),
        Column("reason", "varchar", "The validation rule that the row violates."),
        Column("file", "varchar", "The file or service that supplied the row."),
        Column("line", "bigint", "Line number in the file, from 1. Null for a service."),
        Column("row", "varchar", "The raw text of the row."),
    ),
)

SERIES = Table(
    "series",
    "The stored series: one row per source, symbol and timeframe.",
    (
        *(SOURCE, SYMBOL, TIMEFRAME),
        Column("market", "varchar", f"The market whose trading rules apply: {', '.join(MARKETS)}."),
        Column(
            "asset_class",
            "varchar",
            "Asset class, if known; for an imported file, the name of its subdirectory.",
        ),
        Column("first_date", "date", "Trading day of the first bar."),
        Column("last_date", "date", "Trading day of the last bar."),
        Column("rows", "bigint", "Number of bars."),
        Column(
            "features_stale_from",
            "timestamp",
            "ts of the first bar whose features are out of date. Null if none is.",
        ),
        Column(
            "factor_scale",
            "double",
            "Stored adj_factor / the factor in the latest import. Null means 1.",
        ),
    ),
)

FEATURES = Table(
    "features",
    "The standard features of each bar, from the adjusted close p. Null during the warm-up.",
    (
        *(SOURCE, SYMBOL, TIMEFRAME, TS, DATE),
        Column("ewmsd", "double", "Exponentially weighted std of one-bar changes in p, span 60."),
        _make_momentum_column("ret_1d", 1),
        _make_momentum_column("ret_1m", 21),
        _make_momentum_column("ret_2m", 42),
        _make_momentum_column("ret_3m", 63),
        _make_momentum_column("ret_1y", 252),
        Column(
            "macd", "double", "Mean of three volatility-normalised MACDs: 8/24, 16/48 and 32/96."
        ),
        Column("rsi_14", "double", "Relative strength index over 14 bars, from 0 to 100."),
        Column("rsi_30", "double", "Relative strength index over 30 bars, from 0 to 100."),
        Column("open_change", "double", "Adjusted open / previous adjusted close - 1."),
        Column("close_change", "double", "close / open - 1, within the bar."),
        Column("close_z", "double", "Rolling z-score of p over 252 bars."),
    ),
)

FEATURE_STATE = Table(
    "feature_state",
    "Checkpoint of each series' feature computation, from which new bars are processed.",
    (
        *(SOURCE, SYMBOL, TIMEFRAME),
        Column("rows", "bigint", "Number of bars."),
        Column("last_ts", "timestamp", "Start of the last bar with features."),
        Column("state", "blob", "Running averages and recent prices, in an internal format."),
    ),
)

SPECIAL_TREATMENT = Table(
    "special_treatment",
    "Periods of special treatment (ST) status of a Chinese stock, which narrows its price limits.",
    (
        *(SOURCE, SYMBOL),
        Column("start_date", "date", "Trading day of the period's first bar."),
        Column("end_date", "date", "Trading day of its last bar; the latest bar if still ongoing."),
    ),
)

TABLES = (BARS, QUARANTINE, SERIES, SPECIAL_TREATMENT, FEATURES, FEATURE_STATE)
