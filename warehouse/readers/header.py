"""Splits a line into cells, and infers each column's role from the header."""

import csv
import re
from dataclasses import dataclass
from functools import lru_cache

from warehouse.errors import WarehouseError
from warehouse.readers.dialects import NO_DIALECT, Dialect, find_dialect_by_columns
from warehouse.readers.options import find_zone
from warehouse.readers.vocabulary import (
    HEADER_ZONES,
    IGNORED_HEADERS,
    NUMBER_ROLES,
    RANKS,
    ROLES,
    infer_script_market,
    normalise_header,
)

_SEPARATORS = "\t;|, "
DATE_PATTERN = re.compile(
    r"\d{1,4} ?[-/.年년] ?\d\d? ?[-/.月월] ?\d|^(19|20)\d{6}|^\d{10}(\d{3}){0,3}$"
    r"|[a-z]{3}\W+\d\d?\W+\d{4}|\d\W?[a-z]{3,}\W+\d\d",
    re.I,
)
TICKER_PATTERN = re.compile(r"[A-Z\d^][A-Z\d.=/_-]{0,14}")
COLUMNS_HINT = "Name each column with --columns, such as date,open,high,low,close,volume."

type Columns = tuple[tuple[str, int], ...]  # (role, column index) pairs


@dataclass(frozen=True)
class Layout:
    """The structure of a table. Files with equal layouts are parsed together."""

    separator: str
    width: int
    # One entry in long format; one per symbol in wide format.
    groups: tuple[tuple[str | None, Columns], ...]
    names: frozenset[str] = frozenset()  # empty if there is no header
    zone: str | None = None  # as the header states it
    in_lots: bool | None = None  # likewise
    language_market: str | None = None  # the market that the header's language suggests
    dialect: Dialect = NO_DIALECT
    unused_columns: tuple[str, ...] = ()  # headers of columns that have no role
    decimal: str | None = None  # the decimal mark, if inferred from a percentage

    @property
    def number_roles(self) -> tuple[str, ...]:
        return (*NUMBER_ROLES, *self.dialect.extra_number_columns.split())


def split_line(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line.replace("\r", "")
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]


def find_separator(line: str) -> str:
    unquoted = re.sub(r'"[^"]*"', "", line) if '"' in line else line
    return next((separator for separator in _SEPARATORS if separator in unquoted), ",")


def split_cells(line: str) -> list[str]:
    return split_line(line, find_separator(line))


def _split_role_and_symbol(cell: str) -> tuple[str, str | None]:
    """Split a header such as Close_AAPL, SPY.Close or ('Close', 'AAPL')."""
    if normalise_header(cell) not in ROLES:
        for match in TICKER_PATTERN.finditer(cell.replace("_", " ")):
            symbol = (
                re.sub(r"\.[A-Z]$", "", match[0]) if cell[match.end() :][:1].islower() else match[0]
            )
            rest = normalise_header(cell.replace(symbol, "", 1).strip("()"))
            if len(rest) > 2 and ROLES.get(rest) in NUMBER_ROLES:
                return rest, symbol
    return normalise_header(cell), None


@lru_cache(maxsize=1024)
def is_header(line: bytes) -> bool:
    if len(line) > csv.field_size_limit():
        return False
    text = line.decode(errors="replace")
    cells = split_cells(text)
    roles = [ROLES.get(_split_role_and_symbol(cell)[0]) for cell in cells]
    known_count = len(roles) - roles.count(None)
    if find_separator(text) == " " and known_count * 2 <= len(cells):
        return False  # prose, not a header
    has_date = bool({"date", "time"} & set(roles)) or not any(cells[:1])
    has_close = bool({"close", "adj_close"} & set(roles))
    return has_close and (has_date or known_count > 2) and not any(map(DATE_PATTERN.search, cells))


def assign_roles(names: dict[int, str]) -> dict[str, int]:
    """Map each role to the index of its best-ranked header in `names`."""
    known = sorted((RANKS[name], n, ROLES[name]) for n, name in names.items() if name in ROLES)
    columns = {role: n for _, n, role in reversed(known)}
    if "time" in columns and "date" not in columns:
        columns["date"] = columns.pop("time")
    if "adj_close" in columns and "close" not in columns:
        columns["close"] = columns.pop("adj_close")
    return columns


@lru_cache(maxsize=1024)
def parse_header(line: str, ticker_rows: tuple[str, ...]) -> Layout:
    """Infer the layout from the header `line`, and from yfinance's `ticker_rows` if any."""
    cells = split_cells(line)
    names = frozenset(map(normalise_header, cells))
    dialect = find_dialect_by_columns(names)
    extra_names = f"{dialect.extra_text_columns} {dialect.extra_number_columns}".split()
    extra_columns = {
        normalise_header(c): n for n, c in enumerate(cells) if normalise_header(c) in extra_names
    }
    labelled = {
        n: _split_role_and_symbol(c) for n, c in enumerate(cells) if n not in extra_columns.values()
    }
    if normalise_header(cells[0]) == "price" and ticker_rows and ticker_rows != (line,):
        # yfinance puts each column's symbol in a second header row.
        tickers = dict(enumerate(split_cells(ticker_rows[0])))
        labelled = {n: (name, tickers.get(n)) for n, (name, _) in labelled.items() if n}
    shared = assign_roles({n: name for n, (name, symbol) in labelled.items() if not symbol})
    groups: dict[str | None, dict[str, int]] = {None: shared}
    if "close" in shared and "volume" not in shared:
        shared |= _find_unit_volume(labelled)
    elif "close" not in shared:
        groups = {}
        for symbol in dict.fromkeys(symbol for _, symbol in labelled.values() if symbol):
            symbol_columns = assign_roles(
                {n: name for n, (name, s) in labelled.items() if s in (symbol, None)}
            )
            if "close" in symbol_columns:
                groups[symbol] = symbol_columns
    if not groups:
        raise WarehouseError(f"It has no close column among {', '.join(cells)}. {COLUMNS_HINT}")
    used = {n for columns in (*groups.values(), extra_columns) for n in columns.values()}
    headers_by_role = {role: cells[n].lower() for role, n in next(iter(groups.values())).items()}
    unit = re.search("[(（]([手股])", headers_by_role.get("volume", ""))
    return Layout(
        find_separator(line),
        len(cells),
        tuple(
            (symbol, tuple((columns | extra_columns).items())) for symbol, columns in groups.items()
        ),
        names=names,
        zone=_parse_header_zone(
            f"{headers_by_role.get('date', '')} {headers_by_role.get('time', '')}"
        ),
        in_lots=unit[1] == "手" if unit else None,
        language_market=infer_script_market(headers_by_role["close"]),
        dialect=dialect,
        unused_columns=tuple(
            cells[n] for n in labelled if n not in used and _may_hold_prices(cells[n])
        ),
    )


def _find_unit_volume(labelled: dict[int, tuple[str, str | None]]) -> dict[str, int]:
    """Of Volume BTC and Volume USDT, select the base volume rather than the quote volume."""
    units = {
        n: unit
        for n, (name, unit) in labelled.items()
        if ROLES.get(name) == "volume" and unit and not re.search(r"MA\d*$|^\d", unit)
    }
    ranked = sorted(units, key=lambda n: bool(re.search("USD|EUR|GBP|JPY|KRW", units[n])))
    return {"volume": ranked[0]} if ranked else {}


def _may_hold_prices(header: str) -> bool:
    name = normalise_header(header)
    return ROLES[name] in NUMBER_ROLES if name in ROLES else name not in IGNORED_HEADERS


def _parse_header_zone(header: str) -> str | None:
    if offset := re.search(r"(utc|gmt) ?[-+][\d:]+", header):
        return find_zone(offset[0])
    words = re.findall("[a-z]+", header)
    return next((HEADER_ZONES[word] for word in words if word in HEADER_ZONES), None)
