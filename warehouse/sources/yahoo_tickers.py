"""Maps a symbol as the user writes it to its canonical form, market and Yahoo tickers."""

import re
from typing import NamedTuple

from markets.definitions import find_market
from warehouse.errors import WarehouseError
from warehouse.readers.symbols import normalise_symbol

KOREAN_SUFFIXES = {"KSC": ".KS", "KOE": ".KQ"}  # by Yahoo's names for KOSPI and KOSDAQ
_KOREAN = re.compile(r"(\d[\dA-Z]{5})(\.K[SQ])?")
_AMERICAN = re.compile(r"\^?[A-Z][A-Z\d]*(-[A-Z]{1,2}|-P[A-Z]{2})?")
EXAMPLE_SYMBOLS = "BRK-B, 005930, 600030.SS, 0700.HK, 7203.T, VOD.L, BTC-USD, USDJPY=X or CL=F"


class Listing(NamedTuple):
    symbol: str
    market: str
    tickers: tuple[str, ...]  # a Korean code with no suffix has two candidates


def parse_listing(user_symbol: str) -> Listing:
    if korean := _KOREAN.fullmatch(user_symbol):
        code, suffix = korean.groups()
        suffixes = [suffix] if suffix else KOREAN_SUFFIXES.values()
        return Listing(code, "kr", tuple(code + suffix for suffix in suffixes))
    symbol, market = normalise_symbol(re.sub(r"^([A-Z]{3}=X)$", r"USD\1", user_symbol), None)
    market = market or find_market(symbol) or ("us" if _AMERICAN.fullmatch(symbol) else None)
    if market is None:
        suffix = re.search(r"[.=]\w+$", symbol)
        cause = f"no market has the suffix {suffix[0]}" if suffix else "it names no market"
        raise WarehouseError(f"{cause}. Write symbols as {EXAMPLE_SYMBOLS}.")
    if market == "kr" and symbol != user_symbol:
        return parse_listing(symbol)
    ticker = f"{symbol}=X" if market == "fx" else re.sub(r"\.SH$", ".SS", symbol)
    return Listing(symbol, market, (ticker,))
