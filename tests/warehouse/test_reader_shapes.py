"""Containers, timeframes and layouts that a one-row sample cannot show."""

import gzip
import zipfile
from datetime import date, datetime

import polars as pl
import pytest
import xlsxwriter

from tests.warehouse.test_reader import HEADER, SINGLE_BAR_CSV, read_path
from warehouse.readers import data_files

ROW = "10,12,9,11,500"


@pytest.mark.parametrize(
    ("content", "volume"),
    [
        ("DATE,OPEN,HIGH,CLOSE,LOW,VOLUME,PRICE_CHANGE,P_CHANGE\n2024-01-02,10,12,11,9,5,0,0", 500),
        (
            '"Price","Close","Volume"\n"Ticker","A1","A1"\n"Date","",""\n"2024-01-02","11","500"',
            500,
        ),
        (",ts_code,trade_date,close,vol\n0,600030.SH,20240102,11,17909.01", 1_790_901),
        (
            'Date,Price,Open,High,Low,Vol.,Change %\n"01/22/2024","11","10","12","9","1.5M","1%"',
            1.5e6,
        ),
        ("Date,Symbol,Close,Volume,Dividends\n2024-01-02 00:00:00-05:00,A,11,500,0", 500),
        ("date,open,high,low,close,volume,Name\n2024-01-02,10,12,9,11,500,AAL", 500),
        ("日付,始値,高値,安値,終値,出来高,終値調整値\n2024/1/2,10,12,9,11,500,11", 500),
        (
            '일자,종가,대비,등락률,시가,고가,저가,거래량\n"2024/01/02","11","0","0","10","12","9","500"',
            500,
        ),
    ],
)
def test_a_single_daily_bar_is_read_in_each_layout(tmp_path, content, volume):
    bars, rejected, summary = read_path(tmp_path / "x.csv", content)
    assert (summary.failures, rejected.height) == ((), 0)
    assert bars.select("timeframe", "close", "volume").rows() == [("1d", 11, volume)]
    assert bars["date"][0] in (date(2024, 1, 2), date(2024, 1, 22))


@pytest.mark.parametrize(("every", "timeframe"), [("1w", "1w"), ("1mo", "1mo"), ("1d", "1d")])
def test_the_timeframe_is_inferred_from_row_spacing(tmp_path, every, timeframe):
    days = pl.date_range(date(2023, 1, 2), date(2024, 1, 2), every, eager=True)
    bars, *_ = read_path(tmp_path / "x.csv", HEADER + "".join(f"{day},{ROW}\n" for day in days))
    assert (bars["timeframe"].unique().item(), bars.height) == (timeframe, len(days))


def test_chinese_minutes_labelled_by_their_end_get_their_start_time(tmp_path):
    rows = "".join(f"2024-01-02 {time},{ROW}\n" for time in ("11:20", "11:25", "11:30"))
    bars, *_ = read_path(tmp_path / "600030.SH.csv", HEADER + rows)
    assert bars.select("timeframe", "ts").row(0) == ("5m", datetime(2024, 1, 2, 3, 15))


def test_baostock_minute_times_are_parsed(tmp_path):
    rows = "".join(f"2024-01-02,20240102{t}00000,sh.600000,{ROW}\n" for t in ("1455", "1500"))
    bars, *_ = read_path(tmp_path / "x.csv", "date,time,code,open,high,low,close,volume\n" + rows)
    assert bars.select("symbol", "ts").row(1) == ("600000.SH", datetime(2024, 1, 2, 6, 55))


def test_difference_adjusted_prices_load_only_as_futures(tmp_path):
    rows = "Date,Close\n" + "".join(f"2024-01-{day},{12 - day}\n" for day in range(10, 20))
    assert "--market futures" in read_path(tmp_path / "CL.csv", rows)[2].failures[0]
    bars, rejected, _ = read_path(tmp_path / "CL.csv", market="futures")
    assert (bars["close"].to_list(), rejected.height) == (list(range(2, -8, -1)), 0)


def test_a_gzip_file_is_decompressed(tmp_path):
    bars, *_ = read_path(tmp_path / "AAA.csv.gz", gzip.compress(SINGLE_BAR_CSV.encode()))
    assert bars.select("symbol", "close").rows() == [("AAA", 11)]


def test_a_workbook_gives_a_symbol_for_each_sheet(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "prices.xlsx") as workbook:
        for close, symbol in enumerate(["AAA", "BBB"], 1):
            rows = pl.DataFrame({"Date": [date(2024, 1, 2)], "Close": [close]})
            rows.write_excel(workbook, symbol, position="B3")
    bars, *_ = read_path(tmp_path / "prices.xlsx")
    assert bars.select("symbol", "date", "close").rows() == [
        ("AAA", date(2024, 1, 2), 1),
        ("BBB", date(2024, 1, 2), 2),
    ]


@pytest.mark.parametrize("limit", ["MAX_ARCHIVE_BYTES", "MAX_ARCHIVE_FILES"])
def test_an_archive_past_a_limit_is_rejected_entirely(tmp_path, monkeypatch, limit):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for symbol in "AB":
            archive.writestr(f"{symbol}.csv", SINGLE_BAR_CSV)
    monkeypatch.setattr(data_files, limit, 1)
    bars, _, summary = read_path(tmp_path / "a.zip")
    assert bars.is_empty()
    assert "Split it" in summary.failures[0]


@pytest.mark.parametrize("cell", ["", "n/a", "0"])
@pytest.mark.parametrize("column", ["open", "high", "low"])
def test_a_missing_price_beside_a_good_close_keeps_the_bar(tmp_path, column, cell):
    prices = {"open": 10, "high": 12, "low": 9, "close": 11}
    row = ",".join(map(str, (prices | {column: cell}).values()))
    bars, *_ = read_path(
        tmp_path / "A.csv", f"{SINGLE_BAR_CSV}2024-01-03,{row},500\n2024-01-04,x,12,9,11,500"
    )
    assert bars.select(*prices).to_dicts() == [prices, prices | {column: None}]


def test_zeros_beside_a_new_close_are_not_a_halt(tmp_path):
    rows = "".join(f"2024-01-0{n},0,0,0,{close}\n" for n, close in enumerate([5, 6, 6, 0], 2))
    bars, *_ = read_path(tmp_path / "CL=F.csv", "Date,Open,High,Low,Close\n" + rows)
    assert bars.select("open", "close").rows() == [(None, 5), (None, 6)]


def test_baostock_special_treatment_flags_are_read(tmp_path):
    rows = "".join(f"2024-01-0{n},sh.600000,5,{flag}\n" for n, flag in enumerate(["0", "1", ""], 2))
    bars, *_ = read_path(tmp_path / "x.csv", "date,code,close,isST\n" + rows)
    assert bars["special_treatment"].to_list() == [False, True, None]
