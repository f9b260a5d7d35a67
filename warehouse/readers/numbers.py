"""Parses numbers in the formats that people and spreadsheets write."""

from math import nan

import polars as pl

from warehouse.errors import WarehouseError

_NULL_VALUES = ["", "-", "--", ".", "null", "none", "nan", "na", "n/a", "#n/a", "\\n"]
_SUFFIX_MULTIPLIERS = {"k": 1e3, "m": 1e6, "b": 1e9, "万": 1e4, "亿": 1e8}
_NUMBER_PATTERNS = {
    "point": r"^[-+]?(\d*|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?(e[-+]?\d+)?$",
    "comma": r"^[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?(e[-+]?\d+)?$",
}


def parse_numbers(
    rows: pl.DataFrame, columns: list[str], decimal: str | None, separator: str
) -> pl.DataFrame:
    """Cast `columns` to floats: null where blank, NaN where unparseable.

    Args:
        rows: Rows with a `file` column.
        columns: The columns to parse.
        decimal: `point` or `comma`. None infers the decimal mark of each file.
        separator: The files' delimiter.

    Raises:
        WarehouseError: A file's decimal mark is ambiguous.
    """
    if decimal != "comma":
        floats = rows.select(pl.col(columns).cast(pl.Float64, strict=False))
        if floats.select(pl.any_horizontal(pl.all().is_nan().any())).item():
            floats = floats.fill_nan(None)
        lossy = (name for name in columns if floats[name].count() < rows[name].count())
        failed = (rows[name].filter(floats[name].is_null()).drop_nulls() for name in lossy)
        if all(
            cells.cast(pl.String).str.to_lowercase().is_in(_NULL_VALUES).all() for cells in failed
        ):
            return rows.with_columns(floats)
    text = rows.select("file", *(_strip_formatting(pl.col(name)) for name in columns))
    digits = text.with_columns(pl.col(columns).str.strip_chars_end("".join(_SUFFIX_MULTIPLIERS)))
    uses_comma = (
        pl.lit(decimal == "comma") if decimal else _infer_decimal_comma(digits, columns, separator)
    )

    def parse_column(name: str) -> pl.Expr:
        cell = pl.col(name)
        as_point = pl.when(_matches_format(cell, "point")).then(
            cell.str.replace_all(",", "", literal=True)
        )
        as_comma = pl.when(_matches_format(cell, "comma")).then(
            cell.str.replace_many({".": "", ",": "."})
        )
        value = (
            pl.when(uses_comma).then(as_comma).otherwise(as_point).cast(pl.Float64, strict=False)
        )
        multiplier = text[name].str.tail(1).replace_strict(_SUFFIX_MULTIPLIERS, default=1.0)
        value = pl.when(multiplier > 1).then((value * multiplier).round(4)).otherwise(value)
        return pl.when(cell.is_not_null()).then(value.fill_null(nan)).alias(name)

    return rows.with_columns(digits.select(map(parse_column, columns)))


def _strip_formatting(cell: pl.Expr) -> pl.Expr:
    """Remove currency signs, spaces and quotes, and move the minus sign to the front."""
    text = cell.str.normalize("NFKC").str.to_lowercase()
    text = text.str.replace_all(r"""[\s\p{Sc}"'’=元円원]|usd|eur|jpy|gbp|cny|krw""", "")
    signed = text.str.replace("−", "-").str.replace(r"^\((.+)\)$|^([\d.,]+)-$", "-${1}${2}")
    return pl.when(~text.is_in(_NULL_VALUES)).then(signed)


def _matches_format(cell: pl.Expr, decimal: str) -> pl.Expr:
    return cell.str.contains(_NUMBER_PATTERNS[decimal])


def _infer_decimal_comma(digits: pl.DataFrame, columns: list[str], separator: str) -> pl.Expr:
    """Whether each row's file has decimal commas, by a majority of its unambiguous cells."""
    cells = digits.unpivot(columns, index="file").drop_nulls()
    cell = pl.col("value")
    point, comma = _matches_format(cell, "point"), _matches_format(cell, "comma")
    grouped = point & cell.str.contains(",", literal=True)
    files = cells.group_by("file").agg(
        comma_votes=(comma & ~point).sum().cast(pl.Int64) - (point & ~comma).sum(),
        ambiguous_cell=cell.filter(grouped).first(),
        grouped_volume=(grouped & (pl.col("variable") == "volume")).any(),
    )
    # 1,234 has a thousands separator if volumes have one too, and otherwise a decimal comma if the
    # delimiter is a semicolon.
    is_ambiguous = (pl.col("comma_votes") == 0) & pl.col("ambiguous_cell").is_not_null()
    ambiguous = files.filter(is_ambiguous & ~pl.col("grouped_volume"))
    if ambiguous.height and separator != ";":
        raise WarehouseError(
            f"The comma in {ambiguous['ambiguous_cell'][0]} could mark thousands or decimals. "
            "Give --decimal point if it marks thousands, or else --decimal comma."
        )
    return pl.col("file").is_in(
        [*files.filter(pl.col("comma_votes") > 0)["file"], *ambiguous["file"]]
    )
