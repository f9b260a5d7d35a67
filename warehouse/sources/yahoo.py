"""Current daily bars of every market from Yahoo Finance."""

from dataclasses import replace
from datetime import date, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from markets import clock
from markets.definitions import MARKETS
from warehouse.errors import WarehouseError
from warehouse.ingestion.batch import BarBatch
from warehouse.sources.daily import (
    OVERLAP,
    build_daily_batch,
    compare_with_stored,
    read_date_ranges,
)
from warehouse.sources.source import NotConfiguredError, RefreshContext, Source, SourceSettings
from warehouse.sources.yahoo_api import Chart, ResponseError, ServiceError, YahooApi
from warehouse.sources.yahoo_tickers import EXAMPLE_SYMBOLS, KOREAN_SUFFIXES, Listing, parse_listing

_close, _adjusted = pl.col("close"), pl.col("adj close")


class _YahooLoader:
    def __init__(self, context: RefreshContext) -> None:
        self.context, self.api, self.date_ranges = context, YahooApi(), read_date_ranges(context)
        self.tickers: dict[str, str] = context.progress.setdefault("tickers", {})
        # Whether a symbol's factors are derived from its dividends, decided on its full history.
        self.from_dividends: dict[str, bool] = context.progress.setdefault("from_dividends", {})

    def update_listing(self, listing: Listing) -> None:
        if not self._append_recent(listing):
            self._load_history(listing)

    def _append_recent(self, listing: Listing) -> bool:
        """Add the new bars if the overlap shows that they continue the stored ones."""
        symbol, ticker = listing.symbol, self.tickers.get(listing.symbol, "")
        if not (
            symbol in self.date_ranges
            and symbol in self.from_dividends
            and ticker in listing.tickers
        ):
            return False
        chart = self._fetch_chart(listing, ticker, self.date_ranges[symbol][1] - OVERLAP)
        if chart is None or _is_wrong_exchange(chart, ticker):
            return False
        if _has_invalid_factors(chart) and not self.from_dividends[symbol]:
            return False
        recent = _validate_chart(chart, listing, ticker, self.from_dividends[symbol])
        if (new := self._find_continuation(recent)) is not None:
            self.context.add_batch(replace(recent, bars=new))
        return new is not None

    def _load_history(self, listing: Listing) -> None:
        ticker, chart = self._find_history(listing)
        symbol, from_dividends = listing.symbol, _has_invalid_factors(chart)
        history = _validate_chart(chart, listing, ticker, from_dividends)
        if history.bars.is_empty():
            raise WarehouseError("Yahoo has no valid, finished daily bars for it.")
        previous = self.tickers.get(symbol, ticker)
        if (
            symbol in self.date_ranges
            and previous != ticker
            and self._find_continuation(history) is None
        ):
            self.context.configured_symbols = sorted(
                {*self.context.configured_symbols, symbol}
            )  # so that a crash cannot lose it
            self.context.remove_series([symbol])
            self.context.result.notes.append(f"{symbol}: {ticker} replaces the bars of {previous}.")
        self.tickers[symbol], self.from_dividends[symbol] = ticker, from_dividends
        self.context.add_batch(history)

    def _find_history(self, listing: Listing) -> tuple[str, Chart]:
        """The first of the listing's tickers that Yahoo has, and its full chart."""
        errors: list[WarehouseError] = []
        for ticker in listing.tickers:
            try:
                chart = self._fetch_chart(listing, ticker, None)
            except ResponseError as error:
                errors.insert(0, error)
                continue
            if chart and not _is_wrong_exchange(chart, ticker):
                return ticker, chart
            if chart:
                hint = f"Write {listing.symbol} with no suffix."
                errors.append(WarehouseError(f"{ticker} is not on that exchange. {hint}"))
        if errors and (len(listing.tickers) == 1 or isinstance(errors[0], ResponseError)):
            raise errors[0]
        raise WarehouseError("Yahoo has no daily bars for it. Check the symbol.")

    def _fetch_chart(self, listing: Listing, ticker: str, start: date | None) -> Chart | None:
        types = MARKETS[listing.market].instrument_types
        with_metadata = any(instrument_type.asset_classes for instrument_type in types)
        chart = self.api.fetch_chart(ticker, start, with_metadata)
        if chart and chart.zone and listing.market == "us" and "America/" not in chart.zone:
            raise WarehouseError(f"no market is defined for it: it trades in {chart.zone}.")
        return chart

    def _find_continuation(self, batch: BarBatch) -> pl.DataFrame | None:
        """The bars that are not stored, or None unless some are stored and all of those agree."""
        new, restated, scales = compare_with_stored(self.context, batch.bars)
        return new if scales and not restated else None


def _is_wrong_exchange(chart: Chart, ticker: str) -> bool:
    """Whether the chart of a Korean ticker is from the other exchange, or of no listed security."""
    suffix = ticker[-3:]
    return suffix in KOREAN_SUFFIXES.values() and (
        KOREAN_SUFFIXES.get(chart.exchange or "", suffix) != suffix
        or chart.instrument_type == "MUTUALFUND"
    )


def _has_invalid_factors(chart: Chart) -> bool:
    return chart.rows.select(((_close > 0) & (_adjusted <= 0)).any()).item()


def _validate_chart(chart: Chart, listing: Listing, ticker: str, from_dividends: bool) -> BarBatch:
    is_priced = pl.any_horizontal(pl.col("open", "high", "low", "close").is_not_null())
    rows = chart.rows.with_columns(
        symbol=pl.lit(listing.symbol),
        asset_class=pl.lit("etf" if chart.instrument_type == "ETF" else None, pl.String),
        adj_factor=_chain_dividends() if from_dividends else (_adjusted / _close).fill_nan(None),
    ).filter(is_priced, pl.col("date") <= _get_last_finished_day(chart, listing.market))
    return build_daily_batch(rows, listing.market, f"Yahoo {ticker}")


def _chain_dividends() -> pl.Expr:
    """Factors that end at 1. A dividend as large as the previous close is a data error."""
    previous_close = pl.when(_close > 0).then(_close).forward_fill().shift()
    retained = 1 - pl.col("dividends") / previous_close
    factor = 1 / pl.when(retained > 0).then(retained).otherwise(1.0).cum_prod()
    return factor / factor.last()


def _get_last_finished_day(chart: Chart, market: str) -> date:
    """Yahoo ends an fx day at midnight in London, which is later than the market's close."""
    day = clock.get_last_finished_day(market)
    if MARKETS[market].is_continuous and chart.zone not in (None, MARKETS[market].zone):
        return min(
            day,
            clock.get_current_time().astimezone(ZoneInfo(str(chart.zone))).date() - timedelta(1),
        )
    return day


def _resolve_listings(context: RefreshContext) -> dict[str, Listing]:
    """One listing per canonical symbol, keyed by the user's spelling. The latest spelling wins."""
    newest = {symbol.strip().upper() for symbol in context.settings.symbols}
    resolved: dict[str, tuple[str, Listing]] = {}
    for user_symbol in sorted(
        context.list_symbols(), key=lambda user_symbol: user_symbol in newest
    ):
        try:
            listing = parse_listing(user_symbol)
        except WarehouseError as error:
            context.reject_symbol(user_symbol, str(error))
            continue
        if listing.symbol in resolved:
            context.configured_symbols = [
                name for name in context.configured_symbols if name != resolved[listing.symbol][0]
            ]
        resolved[listing.symbol] = user_symbol, listing
    return dict(sorted(resolved.values()))


def _fetch_bars(context: RefreshContext) -> None:
    if not context.list_symbols():
        raise NotConfiguredError(
            "yahoo has no symbols yet. Run `tradetrial refresh yahoo --set symbols=AAPL`, "
            f"or with symbols such as {EXAMPLE_SYMBOLS}."
        )
    loader, listings = _YahooLoader(context), _resolve_listings(context)
    for index, (user_symbol, listing) in enumerate(listings.items()):
        context.log_progress(f"{index} of {len(listings)} symbols")
        try:
            loader.update_listing(listing)
        except ServiceError:
            raise
        except ResponseError as error:
            context.result.failures.append(f"{user_symbol}: {error}")
        except WarehouseError as error:
            context.reject_symbol(user_symbol, str(error))


SOURCE = Source(
    "yahoo", "Current daily bars of any market from Yahoo Finance.", SourceSettings, _fetch_bars
)
