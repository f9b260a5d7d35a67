"""Fetches Yahoo Finance's daily charts through yfinance, and classifies its errors."""

import re
from datetime import date
from typing import TYPE_CHECKING, NamedTuple

import polars as pl
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from warehouse.errors import WarehouseError

if TYPE_CHECKING:
    import pandas as pd
    from yfinance import Ticker

MAX_ATTEMPTS = 4
_PRICES = ["Open", "High", "Low", "Close", "Adj Close"]
_NO_DATA = re.compile(r"no data found|data doesn't exist", re.IGNORECASE)


class ServiceError(WarehouseError):
    """Yahoo is unavailable, so requests for other symbols would fail too."""


class ResponseError(WarehouseError):
    """Yahoo returned an error for one ticker, other than that the ticker is unknown."""


class Chart(NamedTuple):
    rows: pl.DataFrame  # date, volume, dividends and the lower-case _PRICES
    zone: str | None
    exchange: str | None
    instrument_type: str | None


class YahooApi:
    def __init__(self) -> None:
        self._max_attempts = MAX_ATTEMPTS

    def fetch_chart(self, ticker: str, start: date | None, with_metadata: bool) -> Chart | None:
        """Rows from `start`, or None if Yahoo has none. Prices are adjusted for splits."""
        retrying = Retrying(
            retry=retry_if_exception_type((ServiceError, ResponseError)),
            stop=lambda state: _is_exhausted(state, self._max_attempts),
            wait=wait_exponential(2),
            reraise=True,
        )
        try:
            chart = retrying(_request_chart, ticker, start, with_metadata)
        except ResponseError:
            self._max_attempts = 1  # until a request succeeds, so that an outage costs one backoff
            raise
        self._max_attempts = MAX_ATTEMPTS
        return chart


def _is_exhausted(state: RetryCallState, max_response_attempts: int) -> bool:
    is_response_error = state.outcome and isinstance(state.outcome.exception(), ResponseError)
    return state.attempt_number >= (max_response_attempts if is_response_error else MAX_ATTEMPTS)


def _request_chart(ticker: str, start: date | None, with_metadata: bool) -> Chart | None:
    import yfinance
    from yfinance.exceptions import YFException, YFPricesMissingError, YFTickerMissingError

    yfinance.config.debug.hide_exceptions = False  # or an outage would look like an empty table
    client = yfinance.Ticker(ticker)
    try:
        table = _request_table(client, start)
    except YFPricesMissingError as error:
        if _NO_DATA.search(error.yahoo_reason or ""):
            return None
        raise ResponseError(f"Yahoo returned an error ({error.rationale}). Try later.") from error
    except YFTickerMissingError:
        return None
    except (LookupError, TypeError) as error:
        raise WarehouseError(
            "yfinance cannot parse Yahoo's response. Try a newer yfinance."
        ) from error
    except (YFException, OSError, ValueError) as error:
        if getattr(getattr(error, "response", None), "status_code", None) == 404:
            return None
        raise ServiceError(
            f"Yahoo stopped responding at {ticker} ({error}). Fetched bars are stored: "
            "run the same refresh later to resume."
        ) from error
    if table.empty:
        return None
    table = table.reindex(columns=[*_PRICES, "Volume", "Dividends"])
    columns = {name.lower(): table[name].to_numpy(float) for name in table.columns}
    rows = pl.DataFrame(columns | {"date": list(table.index.date)}, nan_to_null=True)
    zone = table.index.tz and str(table.index.tz)
    metadata = client.history_metadata if with_metadata else {}
    return Chart(rows, zone, metadata.get("exchangeName"), metadata.get("instrumentType"))


def _request_table(client: Ticker, start: date | None) -> pd.DataFrame:
    from yfinance.data import YfData
    from yfinance.exceptions import YFTzMissingError

    span = {"start": str(start)} if start else {"period": "max"}
    try:
        return client.history(**span, auto_adjust=False)
    except YFTzMissingError:
        # yfinance hides and caches Yahoo's error in its lookup of the zone. A range of days needs
        # no zone, so this request raises that error if it persists.
        YfData.cache_get.cache_clear()
        client.history(period="5d")
        raise ResponseError("Yahoo did not give its time zone. Try later.") from None
