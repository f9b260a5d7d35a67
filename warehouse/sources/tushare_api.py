"""Client of Tushare Pro's HTTP API. The token is redacted from all server text."""

import logging
import os
import re
from typing import Any

import httpx
import polars as pl
from tenacity import RetryCallState, retry, retry_if_exception_type, wait_exponential

from warehouse.errors import WarehouseError
from warehouse.sources.source import NotConfiguredError

DEFAULT_URL = "https://api.tushare.pro"
FIELDS = ("ts_code", "trade_date", "open", "high", "low", "close", "pre_close", "vol")
_FIELDS_BY_API = {"daily": FIELDS, "adj_factor": (*FIELDS[:2], "adj_factor")}
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")
_RATE_LIMIT = re.compile("最多访问|频率超限")
_HOURLY_OR_DAILY_LIMIT = re.compile("小时|天|日")
_RESUME_HINT = "Fetched bars are stored: run the same refresh later to resume."

log = logging.getLogger(__name__)


class AccessError(WarehouseError):
    """The token may not call an API: at all, or for the rest of the hour or day."""


class TransientError(WarehouseError):
    """An error that a retry may resolve."""

    max_attempts = 5


class RateLimitError(TransientError):
    max_attempts = 9  # the backoff totals two minutes


def _is_exhausted(state: RetryCallState) -> bool:
    error = state.outcome and state.outcome.exception()
    return not isinstance(error, TransientError) or state.attempt_number >= error.max_attempts


def _log_retry(state: RetryCallState) -> None:
    if state.upcoming_sleep > 2:
        log.info("tushare: busy or rate-limited; trying again in %d s", state.upcoming_sleep)


class TushareApi:
    def __init__(self) -> None:
        self._token = os.environ.get("TUSHARE_TOKEN", "").strip()
        if not self._token:
            raise NotConfiguredError(
                "tushare needs a token from tushare.pro. Run `export TUSHARE_TOKEN=...` first."
            )
        self._url = _get_api_url()
        for library in ("httpx", "httpcore"):  # they log the server's status line and headers
            logging.getLogger(library).setLevel(logging.WARNING)
        # Plain HTTP must not leave the machine through a proxy either.
        self._client = httpx.Client(timeout=30, trust_env=self._url.scheme == "https")

    def close(self) -> None:
        self._client.close()

    @retry(
        retry=retry_if_exception_type(TransientError),
        stop=_is_exhausted,
        wait=wait_exponential(max=32),
        before_sleep=_log_retry,
        reraise=True,
    )
    def fetch(self, name: str, **params: str | int) -> tuple[pl.DataFrame, bool]:
        """Call the API `name`. Return its rows, and the response's `has_more` flag."""
        request = {
            "api_name": name,
            "token": self._token,
            "params": params,
            "fields": ",".join(_FIELDS_BY_API[name]),
        }
        try:
            response = self._client.post(self._url, json=request)
            if response.status_code != httpx.codes.OK:
                raise _build_http_error(response.status_code)
            body = response.json()
            if body["code"] != 0:
                raise self._build_api_error(name, str(body["code"]), str(body.get("msg")))
            return _parse_table(name, body["data"]), bool(body["data"].get("has_more"))
        except httpx.HTTPError as error:
            cause = f"could not be reached ({type(error).__name__})"
        except ValueError, LookupError, TypeError, pl.exceptions.PolarsError:
            cause = f"sent a response that is not a table of `{name}`"
        # Raised outside the handler, so that the cause, which may quote the server, is not chained.
        raise TransientError(f"Tushare {cause}. {_RESUME_HINT}")

    def _build_api_error(self, name: str, code: str, message: str) -> WarehouseError:
        redacted = " ".join(f"{code}: {message}".replace(self._token, "***").split())[:200]
        if _RATE_LIMIT.search(message):
            is_long_term = "分钟" not in message and _HOURLY_OR_DAILY_LIMIT.search(message)
            error_type = AccessError if is_long_term else RateLimitError
            return error_type(f"Tushare's limit on calls is reached ({redacted}). {_RESUME_HINT}")
        if code == "40101":
            return WarehouseError(f"Tushare refused the token ({redacted}). Check TUSHARE_TOKEN.")
        if code in ("2002", "40203"):
            return AccessError(
                f"This token may not call `{name}` ({redacted}). Check its account at tushare.pro."
            )
        return TransientError(f"Tushare reported an error ({redacted}). {_RESUME_HINT}")


def _get_api_url() -> httpx.URL:
    try:
        url = httpx.URL(os.environ.get("TUSHARE_URL") or DEFAULT_URL)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme == "https" or (url.scheme == "http" and _LOOPBACK.fullmatch(url.host)):
        return url
    raise WarehouseError("TUSHARE_URL must start with https://, or the token would be readable.")


def _build_http_error(status: int) -> WarehouseError:
    if status == httpx.codes.TOO_MANY_REQUESTS:
        return RateLimitError(f"Tushare's limit on calls is reached (HTTP 429). {_RESUME_HINT}")
    if httpx.codes.is_server_error(status):
        return TransientError(f"Tushare returned HTTP {status}. {_RESUME_HINT}")
    return WarehouseError(f"Tushare returned HTTP {status}. Check TUSHARE_URL, if it is set.")


def _parse_table(name: str, data: dict[str, Any]) -> pl.DataFrame:
    fields = _FIELDS_BY_API[name]
    indices = {field: data["fields"].index(field) for field in fields if data["items"]}
    columns = {field: [item[indices[field]] for item in data["items"]] for field in fields}
    types = dict.fromkeys(fields, pl.Float64()) | dict.fromkeys(fields[:2], pl.String())
    table = pl.DataFrame(columns, schema=types, strict=False).select(
        *fields[2:],
        symbol=pl.col("ts_code").str.extract(r"^\w{6,9}\.[A-Z]{2}$", 0),
        date=pl.col("trade_date").str.to_date("%Y%m%d"),
    )
    if name != "daily":
        return table
    in_shares = (pl.col("vol") * 100).round()  # the API's unit is lots of 100
    return table.with_columns(in_shares).rename({"pre_close": "prev_close", "vol": "volume"})
