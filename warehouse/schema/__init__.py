"""Every table and view of the SQL contract, with its column types and comments."""

from warehouse.schema import coverage, forward, market, results
from warehouse.schema.table import Column, Table

__all__ = ["TABLES", "Column", "Table"]

TABLES: dict[str, Table] = {
    table.name: table
    for table in (*market.TABLES, *coverage.TABLES, *results.TABLES, *forward.TABLES)
}
