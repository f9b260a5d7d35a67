"""The table of gaps in each series."""

from warehouse.schema.market import SOURCE, SYMBOL, TIMEFRAME
from warehouse.schema.table import Column, Table

COVERAGE = Table(
    "coverage",
    "Gaps in each series, counted on its market's calendar. A market with no exchange calendar, "
    "such as fx, has no holidays.",
    (
        *(SOURCE, SYMBOL, TIMEFRAME),
        Column("market", "varchar", "The market whose calendar applies."),
        Column("first_date", "date", "Trading day of the first bar."),
        Column("last_date", "date", "Trading day of the last bar."),
        Column("rows", "bigint", "Number of bars."),
        Column("gaps", "bigint", "Trading days with no bar. Null for bars longer than a day."),
        Column("longest_gap", "bigint", "Most consecutive trading days with no bar."),
        Column("longest_gap_after", "date", "Date of the last bar before the longest gap."),
    ),
    materialized=True,
)

TABLES = (COVERAGE,)
