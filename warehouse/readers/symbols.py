"""Normalises symbols, and infers the market from a symbol's format."""

import re
import unicodedata
from functools import lru_cache

from markets.definitions import find_market

_CURRENCY = (
    "USD|EUR|JPY|GBP|CHF|AUD|NZD|CAD|CNY|CNH|HKD|SGD|KRW|SEK|NOK|DKK|PLN|CZK|HUF|TRY|ZAR|MXN|"
    "BRL|INR|RUB|ILS|THB|TWD|IDR|MYR|PHP|VND|AED|SAR|EGP|ARS|CLP|COP|RON|XAU|XAG|XPT|XPD"
)
_PAIR = rf"({_CURRENCY})[-_/ .]?({_CURRENCY})"
_EXCHANGES = {"SH": "SH", "SS": "SH", "XSHG": "SH", "SHSE": "SH", "SZ": "SZ", "XSHE": "SZ"}
_EXCHANGES |= {"SZSE": "SZ", "BJ": "BJ"}
_EXCHANGE = "|".join(_EXCHANGES)
_CHINESE = rf"(?:({_EXCHANGE})[#._]?(\d{{6}})|(\d{{6}})[._]?({_EXCHANGE}))"
_JAPANESE = r"(\d[\dA-Z]\d[\dA-Z])(?:0|([1-9]))?"  # a fifth digit of 0 marks common stock
_CODE_RANGES = {
    "SH": "60|68|5[0168]|900",
    "SZ": "00[0-3]|30[0-2]|399|15|16|200",
    "BJ": "[48]3|87|92",
}
_MIN_WON_PRICE = 20_000  # above any Chinese share or index

# Patterns that capture the symbol in a file name. The first match wins; the default is the name.
_FILLER_WORDS = (
    r"(?:(?:19|20)\d\d(?:[-_.]?\d\d){0,2}|\(\d+\)|copy|historical|history|data|daily|weekly|monthly"
    r"|prices?|ohlcv?|candlestick|bid|ask|part ?\d+|\d+ ?(?:[mhdw]|mins?)|[mhdw]\d{1,2}(?=_|$))"
)
_FILE_NAME_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(?i)^(.+\.us)$",
        r"^(\w+)-\d+(?:[smhdw]|mo)-\d{4}-\d\d",  # Binance
        r"(?i)^(.+?)_\d.*_coinmarketcap",
        r"^(.+-[a-z]{3,4})-max\b",  # CoinGecko
        r"(?i)^dat_[a-z]+_([a-z]+)_",
        r"(?i)^(\w\w)_(?:rad|rev|non)$",
        rf"(?i)(?<![a-z\d])({_CHINESE}|\d{{6}}\.K[SQ])(?![a-z\d])",
        rf"(?i)(?<![a-z])({_PAIR})(?=[mhdw]?(?:[^a-z]|$)|daily|weekly|monthly)",
        r"(?<![\dA-Za-z])(?!(?:19|20)\d\d[01]\d)(\d{6})(?![\dA-Za-z])",
        rf"(?i)^(.+?)(?:[_ ]+(?:- )?{_FILLER_WORDS})+$",
        rf"(?i)^([a-z.\d]+)_(?:{_FILLER_WORDS}[_ ]).*$",
    )
]
# Investing.com's "Historical Data" in its other languages, before or after the instrument.
_HISTORY_TITLE = re.compile(
    r"(?i)[ _-]*(?:dados hist.ricos|datos hist.ricos(?: del?\b)?|donn.es historiques|dati storici"
    r"|cronologia dati|historische (?:daten|data|gegevens)|historiska data|geçmiş verileri"
    r"|dane historyczne(?: dla)?|data historis|dữ liệu lịch sử|прошлые данные|stock price history"
    r"|과거 데이터|過去データ|历史数据|歷史數據)[ _-]*"
)
_TRADINGVIEW = re.compile(
    r"(?P<exchange>[A-Z\d]+)_(?:\w+_)?(?P<ticker>[^_,]+),[ _]?\d*[\dSDWM](?![a-z])"
)
_TRADINGVIEW_SUFFIXES = dict.fromkeys(("NYSE", "NASDAQ", "AMEX", "BATS"), ".US")
_TRADINGVIEW_SUFFIXES |= {"HKEX": ".HK", "TSE": ".T", "LSE": ".L", "KRX": ".KS"}
_TRADINGVIEW_SUFFIXES |= {"SSE": ".SH", "SZSE": ".SZ"}


def parse_file_name(stem: str) -> str:
    """Extract the symbol from a file name without its suffix."""
    stem = unicodedata.normalize("NFKC", stem)
    if match := _TRADINGVIEW.match(stem):
        return match["ticker"] + _TRADINGVIEW_SUFFIXES.get(match["exchange"], "")
    stem = _HISTORY_TITLE.sub(" ", stem).strip() or stem
    return next(
        (match[1] for pattern in _FILE_NAME_PATTERNS if (match := pattern.search(stem))), stem
    )


@lru_cache(maxsize=100_000)
def normalise_symbol(label: str, market: str | None) -> tuple[str, str | None]:
    """The canonical symbol and its implied market. `market` resolves a bare numeric code."""
    text = _clean_label(label)
    if match := re.fullmatch(r"(.+)\.US", text):
        return match[1], "us"
    if match := re.fullmatch(_CHINESE, text):
        return f"{match[2] or match[3]}.{_EXCHANGES[match[1] or match[4]]}", "cn"
    if match := re.fullmatch(r"(\d{5}\w)\.K[SQ]|A(\d{6})", text):
        return match[1] or match[2], "kr"
    if match := re.fullmatch(rf"{_PAIR}(=X|\.FXCM)?", text):
        return match[1] + match[2], "fx"
    if market in ("cn", "kr") and re.fullmatch(r"\d{1,6}", text):
        code = text.zfill(6)  # spreadsheets drop leading zeros
        exchange = _find_chinese_exchange(code) if market == "cn" else None
        return f"{code}.{exchange}" if exchange else code, market
    if match := re.fullmatch(r"0*(\d{1,5})(\.HK)" + "?" * (market == "hk"), text):
        return f"{match[1]:0>4}.HK", "hk"
    if market == "jp" and (match := re.fullmatch(_JAPANESE, text)):
        return f"{match[1]}{match[2] or ''}.T", "jp"
    symbol = re.sub(r"(?<=\w)/(?=\w)", "-", text)
    return symbol, "futures" if re.fullmatch(r".+\d!", symbol) else find_market(symbol)


def infer_code_market(label: str, price: float, has_integer_prices: bool) -> str | None:
    """Distinguish Chinese from Korean six-digit codes by code range and price level."""
    code = _clean_label(label)
    if not re.fullmatch(r"\d{6}", code):
        return None
    in_won = price > _MIN_WON_PRICE or (has_integer_prices and price >= 500)
    return "cn" if _find_chinese_exchange(code) and (code[0] == "6" or not in_won) else "kr"


def _clean_label(label: str) -> str:
    """Remove the quotes and the decimal point that spreadsheets add to a code."""
    text = unicodedata.normalize("NFKC", label).upper().strip().lstrip("='").strip('"')
    return re.sub(r"^(\d+)\.0$", r"\1", text)


def _find_chinese_exchange(code: str) -> str | None:
    return next((name for name, start in _CODE_RANGES.items() if re.match(start, code)), None)
