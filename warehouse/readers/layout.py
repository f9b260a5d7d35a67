"""Infers from a table's first lines where its rows start and what role each column has."""

import csv
import re
from dataclasses import dataclass, replace

from warehouse.errors import WarehouseError
from warehouse.readers.dialects import NO_DIALECT, find_dialect_by_columns, find_dialect_by_name
from warehouse.readers.header import (
    COLUMNS_HINT,
    DATE_PATTERN,
    TICKER_PATTERN,
    Layout,
    assign_roles,
    find_separator,
    is_header,
    parse_header,
    split_cells,
    split_line,
)
from warehouse.readers.vocabulary import NUMBER_ROLES, ROLES, normalise_header

HEAD_LINES = 100
_NUMBER = re.compile(r"\W*\d[\d.,' ]*(e[-+]?\d+)?[kmb]?\W*", re.I)
_COMMA_PERCENTAGE = re.compile(r"\W?\d+,\d\d? ?%")
_TICKER_ROW = re.compile(r"\W*ticker", re.I)


@dataclass(frozen=True)
class TextTable:
    layout: Layout
    body: bytes  # complete lines
    first_line: int
    title: str


def find_table(text: bytes, stem: str, columns: str | None) -> TextTable | None:
    """Locate the table in delimited `text`, or return None if it has no rows.

    Args:
        text: The file's content, in UTF-8.
        stem: The file's name without its suffix, which may identify a dialect.
        columns: The value of `--columns`, if given.

    Raises:
        WarehouseError: The columns' roles cannot be inferred.
    """
    if b"\n" not in text:
        text = text.replace(b"\r", b"\n")
    if columns and columns.startswith("close="):
        text, columns = _rewrite_close_header(text, columns.removeprefix("close=")), None
    lines = text[: 2**20].split(b"\n", HEAD_LINES)[:HEAD_LINES]
    header = next((n for n, line in enumerate(lines) if is_header(line)), None)
    data_range = range(0 if header is None else header + 1, len(lines))
    first = next((n for n in data_range if _is_row(lines[n], header is not None)), None)
    if first is None:
        if header is None and re.search(rb"[^\s,;\"\x1a]", text):
            raise WarehouseError(
                f"Its first {HEAD_LINES} lines hold no table of dates and prices. "
                "Check that it is a price file, with a date and a close column."
            )
        if header is None or not re.search(rb"\d", text[sum(map(len, lines)) + len(lines) :]):
            return None
        first = header + 1
    head, row = [line.decode() for line in lines[:first]], lines[first].decode()
    if columns:
        layout = _parse_columns_option(columns, row)
    else:
        layout = (
            _infer_positional_layout(head, row)
            if header is None
            else _infer_header_layout(head, header, row)
        )
    # With no header, the lines above the first data row are titles.
    start = first if header is None or layout.groups[0][0] else header + 1
    body = text[sum(map(len, lines[:start])) + start :]
    if layout.separator == " ":
        body = re.sub(rb"(?m)^ +| +(?= )", b"", body)
    if layout.dialect is NO_DIALECT:
        layout = replace(layout, dialect=find_dialect_by_name(stem, layout.width))
    if "%" in row and any(map(_COMMA_PERCENTAGE.fullmatch, split_line(row, layout.separator))):
        layout = replace(layout, decimal="comma")
    title = " ".join(head[:header])
    return TextTable(layout, body if body.endswith(b"\n") else body + b"\n", start + 1, title)


def _rewrite_close_header(text: bytes, name: str) -> bytes:
    """Rewrite the header so that column `name` is the close and the only numeric column."""
    lines = text.split(b"\n", HEAD_LINES)
    for line_index, line in enumerate(line.decode(errors="replace") for line in lines[:HEAD_LINES]):
        cells = split_cells(line[: csv.field_size_limit()])
        if cells[1:] and normalise_header(name) in map(normalise_header, cells):
            masked = (
                c if ROLES.get(normalise_header(c)) in ("date", "time", "symbol") else "-"
                for c in cells
            )
            header = [
                "close" if normalise_header(c) == normalise_header(name) else k
                for c, k in zip(cells, masked, strict=True)
            ]
            header[0] = header[0].replace("-", "")  # an unnamed first column may hold the dates
            lines[line_index] = find_separator(line).join(header).encode()
            return b"\n".join(lines)
    raise WarehouseError(f"It has no column '{name}'. Give the header of the values.")


def _is_row(line: bytes, has_header: bool) -> bool:
    if len(line) > csv.field_size_limit():
        return False
    text = line.decode(errors="replace")
    if has_header:
        return bool(re.search(r"\d", text)) and not _TICKER_ROW.match(text)
    cells = split_cells(text)
    index = _find_date_index(cells[:3])
    if index is None or text.startswith("#") or (index and find_separator(text) == " "):
        return False
    return any(map(_NUMBER.fullmatch, cells[index + 1 :]))


def _find_date_index(cells: list[str]) -> int | None:
    return next((n for n, cell in enumerate(cells) if DATE_PATTERN.search(cell)), None)


def _infer_header_layout(head: list[str], header: int, row: str) -> Layout:
    ticker_rows = tuple(line for line in head if _TICKER_ROW.match(line))
    layout = parse_header(head[header], ticker_rows)
    if layout.separator not in row.strip() or layout.separator == " ":
        # TongDaXin's header uses another one.
        layout = replace(layout, separator=find_separator(row))
    roles = dict(layout.groups[0][1])
    is_named = "name" in roles and "name" not in layout.dialect.extra_text_columns
    if "date" in roles and not is_named:
        return layout
    cells = split_line(row, layout.separator)
    inferred = {}
    if "date" not in roles:
        if (date_index := _find_date_index(cells)) is None or date_index in roles.values():
            raise WarehouseError(f"It has no date column. {COLUMNS_HINT}")
        inferred["date"] = date_index
    if is_named and TICKER_PATTERN.fullmatch("".join(cells[roles["name"] :][:1])):
        inferred["symbol"] = roles["name"]
    groups = tuple((s, tuple((inferred | dict(columns)).items())) for s, columns in layout.groups)
    used = [name for n, name in enumerate(split_cells(head[header])) if n in inferred.values()]
    unused_columns = tuple(name for name in layout.unused_columns if name not in used)
    return replace(layout, groups=groups, unused_columns=unused_columns)


def _infer_positional_layout(head: list[str], row: str) -> Layout:
    """The layout with no known header: one close column per symbol, or else OHLCV order."""
    separator, cells = find_separator(row), split_cells(row)
    index = _find_date_index(cells) or 0
    columns = {"date": index}
    previous_cells = next(
        (c for line in reversed(head) if any(c := split_line(line, separator))), []
    )
    if len(previous_cells) == len(cells) and all(previous_cells[index + 1 : index + 2]):
        tickers = {n: name for n, name in enumerate(previous_cells) if n > index and name}
        if any(
            ROLES.get(normalise_header(name)) in NUMBER_ROLES
            for name in tickers.values()
            if name[1:]
        ):
            raise WarehouseError(
                f"It has no close column among {', '.join(previous_cells)}. {COLUMNS_HINT}"
            )
        if not all(map(TICKER_PATTERN.fullmatch, tickers.values())):
            raise WarehouseError(
                f"Its column names are not known: {', '.join(previous_cells)}. {COLUMNS_HINT}"
            )
        groups = tuple((name, (("date", index), ("close", n))) for n, name in tickers.items())
        return Layout(separator, len(cells), groups, names=frozenset(previous_cells))
    if index and re.search(r"[A-Za-z]|^\d{6}$", cells[0]):
        columns["symbol"] = 0
    if re.match(r"\d\d?:\d\d|\d{6}$" if "symbol" in columns else r"\d\d?:\d\d", cells[index + 1]):
        columns["time"] = index = index + 1
    numbers = [n for n in range(index + 1, len(cells)) if cells[n]]
    if len(numbers) in (0, 2, 3):
        raise WarehouseError(
            f"It has no header, and its columns cannot be identified. {COLUMNS_HINT}"
        )
    roles = ["open", "high", "low", "close", "volume"] if numbers[1:] else ["close"]
    columns.update(zip(roles, range(index + 1, len(cells)), strict=False))
    return Layout(separator, len(cells), ((None, tuple(columns.items())),))


def _parse_columns_option(columns: str, row: str) -> Layout:
    names = [normalise_header(name) for name in columns.split(",")]
    roles = assign_roles(dict(enumerate(names)))
    if not {"date", "close"} <= roles.keys() or any(name not in ROLES for name in names if name):
        raise WarehouseError(
            "--columns needs date and close, and may have time, symbol, "
            f"{', '.join(role for role in NUMBER_ROLES if role != 'close')} and - for any other."
        )
    separator = find_separator(row)
    width = max(len(names), len(split_line(row, separator)))
    header = frozenset(names)
    groups = ((None, tuple(roles.items())),)
    return Layout(separator, width, groups, names=header, dialect=find_dialect_by_columns(header))
