"""Parses the tables of many files into typed rows in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from warehouse.errors import WarehouseError
from warehouse.ingestion.batch import REJECTED_SCHEMA
from warehouse.ingestion.validation import PRICE_COLUMNS
from warehouse.readers.data_files import InputFile
from warehouse.readers.dates import parse_dates
from warehouse.readers.layout import TextTable
from warehouse.readers.numbers import parse_numbers
from warehouse.readers.options import ImportOptions
from warehouse.readers.vocabulary import NUMBER_ROLES, ROLES, normalise_header

_BOOLEAN_VALUES = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}


@dataclass(frozen=True)
class Sheet:
    """A table, with its file and the symbol inferred from the file's name."""

    file: InputFile
    table: TextTable
    label: str


def parse_sheets(sheets: Sequence[Sheet], options: ImportOptions) -> pl.DataFrame:
    """Parse sheets that share a layout into one frame.

    Returns:
        A column per role, with `wall` (the timestamp as written), its UTC `offset`, `file` (an
        index into `sheets`) and `row` (the line index in that sheet's body).
    """
    layout = sheets[0].table.layout
    decimal = options.decimal or layout.decimal
    cells = _split_cells(sheets, decimal)
    rows = pl.concat(
        [
            cells.select(
                "file",
                "row",
                *([pl.lit(symbol).alias("symbol")] if symbol else []),
                *(pl.col(str(index)).alias(role) for role, index in columns),
                overflows=pl.col(str(layout.width)).str.contains(r"\S").fill_null(False),
            )
            for symbol, columns in layout.groups
        ],
        how="diagonal",
    )
    numbers = [role for role in layout.number_roles if role in rows.columns]
    rows = rows.with_columns(date_text="date")
    rows = parse_dates(rows, options.date_order, layout.dialect.date_order)
    rows = parse_numbers(_drop_non_data_lines(rows), numbers, decimal, layout.separator)
    rows = rows.with_columns(
        pl.lit(None, pl.Float64).alias(role) for role in NUMBER_ROLES if role not in numbers
    )
    if layout.groups[1:]:  # in wide format, a symbol is blank on days when only others traded
        rows = rows.filter(pl.any_horizontal(pl.col(PRICE_COLUMNS).is_not_null()))
    factor = pl.coalesce("adj_factor", pl.col("adj_close") / pl.col("close"))
    flag = pl.lit(None, pl.Boolean)
    if "special_treatment" in rows.columns:
        text = pl.col("special_treatment").str.strip_chars().str.to_lowercase()
        flag = text.replace_strict(_BOOLEAN_VALUES, default=None, return_dtype=pl.Boolean)
    rows = rows.with_columns(adj_factor=factor, special_treatment=flag)
    return rows.drop("adj_close", "date_text")


def locate_rejected(rejected: pl.DataFrame, sheets: Sequence[Sheet]) -> pl.DataFrame:
    """Rejected rows with their file's name, their line number and their text."""
    rows = []
    for (file,), group in rejected.sort("file", "row").group_by("file", maintain_order=True):
        sheet = sheets[file]
        lines = sheet.table.body.split(b"\n")
        rows += [
            (
                symbol,
                reason,
                sheet.file.name,
                sheet.table.first_line + n,
                lines[n].decode().rstrip("\r"),
            )
            for symbol, reason, n in group.select("symbol", "reason", "row").iter_rows()
        ]
    return pl.DataFrame(rows, schema=REJECTED_SCHEMA, orient="row")


def _split_cells(sheets: Sequence[Sheet], decimal: str | None) -> pl.DataFrame:
    """One row per line, with an extra column that detects cells beyond the header's width.

    Cells are strings, unless every number parses directly as a float.
    """
    layout = sheets[0].table.layout
    roles = {index: role for _, columns in layout.groups for role, index in columns}
    bodies = [sheet.table.body for sheet in sheets]
    line_counts = np.array(
        [np.count_nonzero(np.frombuffer(b, np.uint8) == ord("\n")) for b in bodies]
    )

    def scan_cells(text: bytes, number_type: type[pl.DataType] = pl.String) -> pl.DataFrame | None:
        scan = pl.scan_csv(
            text,
            has_header=False,
            separator=layout.separator,
            schema={
                str(index): number_type if roles.get(index) in layout.number_roles else pl.String
                for index in range(layout.width + 1)
            },
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        )
        try:
            cells = scan.select(map(str, [*roles, layout.width])).collect()
        except pl.exceptions.ComputeError:
            return None
        return cells if cells.height == line_counts.sum() else None

    text = b"".join(bodies)
    cells = None if decimal == "comma" else scan_cells(text, pl.Float64)
    cells = scan_cells(text) if cells is None else cells
    if cells is None:  # an unbalanced quote must not consume the following lines
        lines = (s.replace(b'"', b"") if s.count(b'"') % 2 else s for s in text.split(b"\n"))
        cells = scan_cells(b"\n".join(lines))
    if cells is None:
        raise WarehouseError("Its quotation marks are unbalanced. Save it again as CSV.")
    file = np.arange(len(sheets), dtype=np.uint32).repeat(line_counts)
    row = np.concatenate([np.arange(count, dtype=np.uint32) for count in line_counts])
    return cells.rechunk().with_columns(file=file, row=row)


def _drop_non_data_lines(rows: pl.DataFrame) -> pl.DataFrame:
    """Drop blank lines, comments, repeated headers and footers. Other undated lines are kept."""
    if not rows["wall"].has_nulls():
        return rows
    is_undated = pl.col("wall").is_null()
    first, close = (
        pl.col(name).cast(pl.String).str.strip_chars().fill_null("")
        for name in ("date_text", "close")
    )
    cells = rows.filter(is_undated).select(close.unique()).to_series()
    header_cells = [cell for cell in cells if normalise_header(cell) in ROLES]
    below_last = pl.col("row") > pl.col("row").filter(~is_undated).max().over("file")
    is_non_data = (
        first.str.starts_with("#")
        | close.is_in(header_cells)
        | (below_last & ~close.str.contains(r"^\W*\d"))
        | ((close == "") & ~first.str.contains(r"\d"))
    )
    return rows.remove(is_undated & is_non_data)
