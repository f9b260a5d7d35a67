"""Vendors' exports, with invented values."""

from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.warehouse.bars import read_stored
from tests.warehouse.test_reader import read_path
from warehouse.ingestion.ingest import ingest_batches
from warehouse.readers.files import read_files
from warehouse.readers.options import ImportOptions
from warehouse.readers.symbols import normalise_symbol, parse_file_name

BAR = ["open", "high", "low", "close", "volume"]


def to_unix(time, per_second=1):
    return int(time.replace(tzinfo=UTC).timestamp()) * per_second


def import_continuous_closes(home, tmp_path, *texts):
    """Imports each text in turn, and gives each symbol's adjusted closes relative to its first."""
    for text in texts:
        (tmp_path / "prices.csv").write_text(text)
        result = ingest_batches(
            home, "files", read_files([tmp_path / "prices.csv"], ImportOptions())
        )
        assert (result.failures, result.quarantined) == ([], 0)
    close = pl.col("close") * pl.col("adj_factor")
    return dict(read_stored(home).group_by("symbol").agg((close / close.first()).round(4)).rows())


@pytest.mark.parametrize(
    ("stem", "symbol", "market"),
    [
        ("NYSE_BRK.B, 1D", "BRK.B", "us"),
        ("NASDAQ_DLY_NDX, 1W (1)", "NDX", "us"),
        ("CME_MINI_ES1!, 60_a1b2c", "ES1!", "futures"),
        ("FX_IDC_EURUSD, 240", "EURUSD", "fx"),
        ("BINANCE_AAAUSDT, D", "AAAUSDT", "crypto"),
        ("HKEX_DLY_700, 1D", "0700.HK", "hk"),
        ("SSE_600030, 1D", "600030.SH", "cn"),
        ("AAAUSDT-15m-2025-01-31", "AAAUSDT", "crypto"),
        ("aaa-usd-max", "AAA-USD", "crypto"),
        ("Alpha Coin_3_4_2023-3_4_2024_historical_data_coinmarketcap", "ALPHA COIN", None),
        ("ZZZZ3 Dados Históricos (1)", "ZZZZ3", None),
        ("Datos históricos de ZZZ", "ZZZ", None),
        ("ZZZ - Données Historiques", "ZZZ", None),
        ("Прошлые данные - USD_RUB", "USDRUB", "fx"),
    ],
)
def test_a_file_name_gives_the_symbol(stem, symbol, market):
    assert normalise_symbol(parse_file_name(stem), None) == (symbol, market)


@pytest.mark.parametrize(
    "header",
    [
        "Data,Último,Abertura,Máxima,Mínima,Vol.,Var%",
        "Fecha,Último,Apertura,Máximo,Mínimo,Vol.,% var.",
        "Date,Dernier,Ouv., Plus Haut,Plus Bas,Vol.,Variation %",
        "Data,Ultimo,Apertura,Massimo,Minimo,Vol.,Var. %",
        "Datum,Zuletzt,Eröffn.,Hoch,Tief,Vol.,+/- %",
        "Tarih,Şimdi,Açılış,Yüksek,Düşük,Hac.,Fark %",
        "Дата,Цена,Откр.,Макс.,Мин.,Объём,Изм. %",
        "Tanggal,Terakhir,Pembukaan,Tertinggi,Terendah,Vol.,Perubahan%",
        "Ngày,Lần cuối,Mở,Cao,Thấp,KL,% Thay đổi",
        "日付け,終値,始値,高値,安値,出来高,変化率 %",
    ],
)
@pytest.mark.parametrize(("cell", "volume"), [("1,20M", 1.2e6), ("", None)])
def test_investing_com_headers_are_read_in_other_languages(tmp_path, header, cell, volume):
    row = f'"17.05.2024","2.050","2.010","2.090","2.000","{cell}","-0,50%"'
    bars, *_ = read_path(tmp_path / "ZZZ.csv", f"{header}\n{row}\n")
    assert bars.select("date", *BAR).rows() == [(date(2024, 5, 17), 2010, 2090, 2000, 2050, volume)]


def test_columns_without_a_role_are_reported(tmp_path):
    text = "Date,Avaus,Close,Settle,Määrä,OpenInt\n2024-01-02,10,11,11,5,0\n"
    assert (
        read_path(tmp_path / "A.csv", text)[2]
        .notes[0]
        .startswith("Columns not read (Avaus, Settle, Määrä)")
    )


@pytest.mark.parametrize(
    ("header", "cells"), [("Volume BTC,Volume USDT", "5,55"), ("Volume USD,Volume BTC", "55,5")]
)
def test_volume_is_base_volume_rather_than_quote_volume(tmp_path, header, cells):
    text = f"date,symbol,close,{header}\n2024-01-02,BTC/USDT,11,{cells}\n"
    bars, _, summary = read_path(tmp_path / "x.csv", text)
    assert bars.select("symbol", "market", "volume").rows() == [("BTC-USDT", "crypto", 5)]
    assert "Volume USD" in summary.notes[0]


@settings(max_examples=12)
@given(
    start=st.dates(date(1960, 1, 1), date(1973, 3, 1)),
    hour=st.sampled_from([0, 9]),
    step_days=st.sampled_from([1, 30, 400]),
    per_second=st.sampled_from([1, 1000]),
)
def test_unix_times_around_1970_are_parsed(tmp_path_factory, start, hour, step_days, per_second):
    first = datetime(start.year, start.month, start.day, hour)
    times = [first - timedelta(3), first - timedelta(2)]
    times += [first + timedelta(n * step_days) for n in range(8)] + [datetime(2020, 1, 2, hour)]
    text = "time,close\n" + "".join(f"{to_unix(time, per_second)},5\n" for time in times)
    bars, *_ = read_path(tmp_path_factory.mktemp("unix") / "NYSE_ZZZ, 1D.csv", text, timeframe="1d")
    assert bars["date"].to_list() == [time.date() for time in times]


def test_a_stray_zero_is_no_unix_time(tmp_path):
    bars, rejected, _ = read_path(
        tmp_path / "A.csv", "time,close\n1704153600,5\n0,5\n1704240000,5\n"
    )
    assert (bars.height, rejected["row"].to_list()) == (2, ["0,5"])


def test_binance_files_of_any_period_and_unit_are_one_series(tmp_path):
    header = "open_time,open,high,low,close,volume,close_time,quote_volume,count,a,b,ignore\n"
    times = [datetime(2024, 12, 31, 23), datetime(2025, 1, 1), datetime(2025, 2, 1, 5)]
    files = [("2024-12", 10**3, ""), ("2025-01", 10**6, ""), ("2025-02-01", 10**3, header)]
    for time, (period, per_second, head) in zip(times, files, strict=True):
        row = f"{to_unix(time, per_second)},10,12,9,11,500,{to_unix(time, per_second)},1,1,1,1,0\n"
        (tmp_path / f"AAABTC-1h-{period}.csv").write_text(head + row)
    assert read_path(tmp_path)[0].select(
        "symbol", "market", "timeframe", "ts", "date", *BAR
    ).rows() == [
        ("AAABTC", "crypto", "1h", time, time.date(), 10, 12, 9, 11, 500) for time in times
    ]


def test_coinmarketcap_series_are_reported_after_their_files(tmp_path):
    header = "timeOpen;timeClose;name;open;high;low;close;volume;timestamp\n"
    start, end = '"2024-03-09T00:00:00.000Z"', '"2024-03-09T23:59:59.999Z"'
    for name in ("Alpha", "Beta"):
        (tmp_path / f"{name}.csv").write_text(f'{header}{start};{end};"2781";10;12;9;11;5;{end}')
    assert read_path(tmp_path)[0].select("symbol", "market", "timeframe", "date").rows() == [
        (symbol, "crypto", "1d", date(2024, 3, 9)) for symbol in ("ALPHA", "BETA")
    ]


def test_a_coingecko_price_at_midnight_closes_the_day_before(tmp_path):
    text = "snapped_at,price,market_cap,total_volume\n2024-03-09 00:00:00 UTC,11,900,500\n"
    bars, *_ = read_path(tmp_path / "aaa-usd-max.csv", text)
    assert bars.select("date", "close", "volume").rows() == [(date(2024, 3, 8), 11, 500)]


@pytest.mark.parametrize(
    ("timeframe", "times"),
    [
        ("1d", [datetime(2024, 1, 8, 5)]),
        ("1d", [datetime(2024, 7, 8, 4), datetime(2024, 7, 9, 4)]),
        (
            "1m",
            [datetime(2024, 1, 8, 20), datetime(2024, 1, 8, 20, 7), datetime(2024, 1, 9, 0, 30)],
        ),
    ],
)
def test_polygon_flat_files_give_symbols_timeframes_and_dates(tmp_path, timeframe, times):
    text = "ticker,volume,open,close,high,low,window_start,transactions\n" + "".join(
        f"{ticker},500,10,11,12,9,{to_unix(time, 10**9)},3\n"
        for ticker in ("ZZPA", "ZZpA")
        for time in times
    )
    bars, *_ = read_path(tmp_path / "2024-01-08.csv", text)
    days = [(time - timedelta(hours=4)).date() for time in times]
    assert bars.select("symbol", "timeframe", "date", *BAR).rows() == [
        (symbol, timeframe, day, 10, 12, 9, 11, 500) for symbol in ("ZZ-PA", "ZZPA") for day in days
    ]


@pytest.mark.parametrize(
    "header", ["PERMNO,Ticker,DlyCalDt,DlyPrc,DlyRet,DlyVol\n", "PERMNO,TICKER,date,PRC,RET,VOL\n"]
)
def test_crsp_returns_give_splits_and_dividends(home, tmp_path, header):
    first = [
        "1,OLD,20240304,300,C,9",
        "1,OLD,20240305,-300,0,-99",  # a bid-ask midpoint
        "1,,20240306,,,",
        "1,ZZZ,20240307,153,0.02,9",  # two for one
        "2,ZZZ,20240304,7,0,9",
    ]
    later = ["1,ZZZ,20240308,51,0,9", "1,ZZZ,20240311,51,0.001961,9"]  # three for one; 10 cents
    closes = import_continuous_closes(
        home, tmp_path, *(header + "\n".join(r) for r in (first, later))
    )
    assert closes == {"ZZZ": [1, 1, 1.02, 1.02, 1.022], "ZZZ-2": [1]}


@pytest.mark.parametrize(
    "header", ["Date,Code,Close,Volume,AdjustmentFactor\n", "Date,Code,C,Vo,AdjFactor\n"]
)
def test_a_jquants_factor_is_not_cumulative(home, tmp_path, header):
    first = ["2024-03-25,99990,2000,1,1", "2024-03-26,99990,,,0.5", "2024-03-27,99990,1010,1,1"]
    first += ["2024-03-25,130A5,10,1,1", "2024-03-26,130A5,100,1,10"]
    later = ["2024-03-28,99990,1010,1,1", "2024-03-29,99990,202,1,0.2"]
    closes = import_continuous_closes(
        home, tmp_path, *(header + "\n".join(r) for r in (first, later))
    )
    assert closes == {"9999.T": [1, 1.01, 1.01, 1.01], "130A5.T": [1, 1]}
    assert read_stored(home, "series")["market"].unique().item() == "jp"


def test_overlapping_jquants_files_apply_a_split_once(tmp_path):
    text = "Date,Code,Close,AdjustmentFactor\n2024-03-25,99990,20,1\n2024-03-26,99990,10,0.5\n"
    for name in ("1.csv", "2.csv"):
        (tmp_path / name).write_text(text)
    assert read_path(tmp_path)[0]["prev_close"].to_list() == [None, 10] * 2


def test_a_jquants_file_saved_by_a_spreadsheet_is_read(tmp_path):
    text = "Date;Code;Close;AdjustmentFactor\n"
    text += "2024-03-25; 99990.0;2.000;1\n2024-03-26; 99990.0;1.000;0,5"
    bars, *_ = read_path(tmp_path / "x.csv", text)
    assert bars.select("symbol", "close", "prev_close").row(1) == ("9999.T", 1000, 1000)


def test_a_jquants_split_without_an_earlier_close_is_reported(tmp_path):
    text = "Date,Code,Close,AdjustmentFactor\n2024-03-26,99990,1000,0.5\n"
    assert "not applied" in read_path(tmp_path / "x.csv", text)[2].notes[0]


def test_a_cumulative_factor_under_the_same_header_is_kept(tmp_path):
    rows = "".join(f"2024-03-2{n},AAA,10,{factor}\n" for n, factor in enumerate([0.5, 0.5, 1], 5))
    bars, *_ = read_path(tmp_path / "x.csv", "Date,Code,Close,AdjustmentFactor\n" + rows)
    assert bars["adj_factor"].to_list() == [0.5, 0.5, 1]


def test_real_multiple_prices_files_give_each_dates_last_price(real_data):
    directory = real_data / "futures_panel/prices"
    bars, *_ = read_path(directory)
    assert bars.select("market", "timeframe").unique().rows() == [("futures", "1d")]
    for symbol in ("BUND", "CAD", "FEEDCOW"):
        rows = pl.read_csv(directory / f"{symbol}.csv.gz", infer_schema=False).drop_nulls("PRICE")
        expected = {
            date.fromisoformat(t[:10]): float(p) for t, p in rows["DATETIME", "PRICE"].rows()
        }
        assert dict(bars.filter(symbol=symbol)["date", "close"].rows()) == expected
