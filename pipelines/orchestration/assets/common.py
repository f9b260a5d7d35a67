"""What the assets share: the experiment partitions, error translation and metadata."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dagster as dg
import polars as pl

from pipelines.errors import USER_ERRORS
from warehouse.schema import TABLES
from warehouse.storage.home import Home
from warehouse.storage.store import Snapshot

EXPERIMENT_PARTITIONS = dg.DynamicPartitionsDefinition(name="experiments")


@contextmanager
def translate_user_errors() -> Iterator[None]:
    """Raise a user error as a `dg.Failure`, which shows its message without a traceback."""
    try:
        yield
    except USER_ERRORS as error:
        raise dg.Failure(str(error), allow_retries=False) from None


def is_asset_selected(context: dg.AssetExecutionContext, asset: str) -> bool:
    selection = context.run.asset_selection
    return not selection or dg.AssetKey(asset) in selection


def describe_table(table: str) -> dict[str, Any]:
    """Metadata for the definition of an asset that fills a table."""
    columns = [dg.TableColumn(c.name, c.type, c.comment) for c in TABLES[table].columns]
    return {"dagster/table_name": table, "dagster/column_schema": dg.TableSchema(columns)}


def get_row_count_metadata(home: Home, table: str, owner: str | None = None) -> dict[str, Any]:
    return {"dagster/row_count": Snapshot(home).count_rows(table, owner)}


def build_preview(rows: pl.DataFrame, limit: int = 20) -> dg.MetadataValue:
    cells = rows.head(limit).with_columns(pl.col(pl.Float64).round(3)).cast(pl.String).fill_null("")
    return dg.MetadataValue.table(
        [dg.TableRecord(row) for row in cells.to_dicts()],
        dg.TableSchema([dg.TableColumn(name) for name in rows.columns]),
    )


def truncate_lines(lines: Sequence[str], limit: int = 20) -> str:
    rest = [f"... and {len(lines) - limit:,} more."] if len(lines) > limit else []
    return "\n".join([*lines[:limit], *rest])
