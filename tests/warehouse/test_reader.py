import zipfile
from datetime import date, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.warehouse.bars import read_stored
from warehouse.ingestion.ingest import ingest_batches
from warehouse.readers import data_files
from warehouse.readers.files import read_files
from warehouse.readers.options import ImportOptions

HEADER = "Date,Open,High,Low,Close,Volume\n"
SINGLE_BAR_CSV = HEADER + "2024-01-02,10,12,9,11,500\n"
DAY = datetime(2024, 1, 2)


def read_path(path, content=None, **options):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    batches = list(read_files([path], ImportOptions(**options)))
    bars, rejected = pl.concat(p.bars for p in batches), pl.concat(p.rejected for p in batches)
    return bars, rejected, batches[-1]


# Each holds the bar 10, 12, 9, 11 with 500 shares.
EXPORTS = [
    ("nan.us.txt", SINGLE_BAR_CSV, "NAN", "us", DAY),
    ("AAA_daily.csv", "Prices\n\n" + SINGLE_BAR_CSV + "\nSource: a broker\n", "AAA", None, DAY),
    (
        "AAA.csv",
        "Date,Close/Last,Volume,Open,High,Low\n01/02/2024,$11,500,$10,$12,$9",
        "AAA",
        None,
        DAY,
    ),
    ("ES_REV.CSV", "01/02/2024,10,12,9,11,500,7\n", "ES", "futures", DAY),
    (
        "t.csv",
        "ts_code,trade_date,open,high,low,close,vol\n600030.SH,20240102,10,12,9,11,5",
        "600030.SH",
        "cn",
        DAY,
    ),
    (
        "b.csv",
        "date,code,open,high,low,close,volume,tradestatus\n"
        "2024-01-02,sz.000001,10,12,9,11,500,1\n2024-01-03,sz.000001,11,11,11,11,,0",
        "000001.SZ",
        "cn",
        DAY,
    ),
    (
        "a.csv",
        "日期,股票代码,开盘,收盘,最高,最低,成交量,成交额,振幅\n2024-01-02,1,10,11,12,9,5,1,1",
        "000001.SZ",
        "cn",
        DAY,
    ),
    (
        "SH#600000.txt",
        "600000 浦发银行 日线\n  日期\t开盘\t最高\t最低\t收盘\t成交量\n"
        "2024/01/02,10,12,9,11,500\n数据来源:通达信\n".encode("gbk"),
        "600000.SH",
        "cn",
        DAY,
    ),
    (
        "000660.csv",
        "날짜,시가,고가,저가,종가,거래량\n2024-01-02,10,12,9,11,500\n2024-01-03,0,0,0,11,0".encode(
            "cp949"
        ),
        "000660",
        "kr",
        DAY,
    ),
    (
        "7203.csv",
        "日付,始値,高値,安値,終値,出来高\n2024年1月2日,10,12,9,11,500".encode("cp932"),
        "7203",
        None,
        DAY,
    ),
    (
        "EURUSD_H1.csv",
        "<DATE>\t<TIME>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<TICKVOL>\t<VOL>\n"
        "2024.01.02\t00:00:00\t10\t12\t9\t11\t500\t0\n2024.01.02\t01:00:00\t1\t1\t1\t1\t5\t0".encode(
            "utf-16"
        ),
        "EURUSD",
        "fx",
        DAY,
    ),
    (
        "EURUSD_1 Min_Bid_2024.csv",
        "Time (EET),Open,High,Low,Close,Volume\n"
        "2024.01.02 02:00:00,10,12,9,11,500\n2024.01.02 02:01:00,1,1,1,1,5",
        "EURUSD",
        "fx",
        DAY,
    ),
    (
        "USDJPY.csv",
        "Gmt time,Open,High,Low,Close,Volume\n"
        "31.12.2023 22:00:00.000,9,9,9,9,0\n01.01.2024 22:00:00.000,10,12,9,11,500",
        "USDJPY",
        "fx",
        DAY,
    ),
    (
        "y.csv",
        "Price,Close,Close,High,Low,Open,Volume\n"
        "Ticker,A,B,A,A,A,A\nDate,,,,,,\n2024-01-02,11,3,12,9,10,500",
        "A",
        None,
        DAY,
    ),
    (
        "y.csv",
        "Ticker,A,A,A,A,A\nPrice,Open,High,Low,Close,Volume\nDate,,,,,\n2024-01-02,10,12,9,11,500",
        "A",
        None,
        DAY,
    ),
]


@pytest.mark.parametrize(("name", "content", "symbol", "market", "ts"), EXPORTS)
def test_exports_load_without_options(tmp_path, name, content, symbol, market, ts):
    bars, rejected, summary = read_path(tmp_path / name, content)
    assert (summary.failures, rejected.height) == ((), 0)
    first = bars.select("symbol", "market", "ts", "open", "high", "low", "close", "volume").row(0)
    assert first == (symbol, market, ts, 10, 12, 9, 11, 500)
    assert (bars["volume"] > 0).all()


@pytest.mark.slow
@given(
    cents=st.lists(st.integers(1, 10**8), min_size=20, max_size=25),
    separator=st.sampled_from(",;\t|"),
    dates=st.sampled_from(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%Y%m%d", "%b %d, %Y", "%d-%b-%y"]),
    number=st.sampled_from(["{:.2f}", "{:,.2f}", "${:.2f}"]),
    marks=st.sampled_from([".,", ",."]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_any_csv_format_round_trips(
    tmp_path_factory, cents, separator, dates, number, marks, encoding, newline
):
    bars = [(date(2021, 3, 1) + timedelta(n), c / 100) for n, c in enumerate(cents)]
    translation = str.maketrans(".,", marks)
    lines = [
        f'"{d:{dates}}"{separator}"{number.format(c).translate(translation)}"' for d, c in bars
    ]
    text = newline.join([f"DATE{separator}close", *reversed(lines)])
    found, _, _ = read_path(tmp_path_factory.mktemp("spelt") / "A.csv", text.encode(encoding))
    assert found.select("date", "close").rows() == bars


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_binary_tables_with_many_symbols(tmp_path, suffix):
    rows = pl.DataFrame({"symbol": ["NAN", "TRUE"], "date": DAY.date(), "close": [1.25, 2.5]})
    (rows.write_parquet if suffix == "parquet" else rows.write_excel)(tmp_path / f"x.{suffix}")
    assert read_path(tmp_path / f"x.{suffix}")[0].select(rows.columns).equals(rows)


def test_a_zip_loads_all_but_its_unreadable_file(tmp_path):
    bad_row = "2024-01-03,10,8,9,11,5"
    files = {
        "Stocks/a.us.txt": SINGLE_BAR_CSV + bad_row,
        "Data/Stocks/a.us.txt": SINGLE_BAR_CSV + bad_row,
    }
    files |= {"Stocks/e.us.txt": "", "README.txt": "Hello", "__MACOSX/a.txt": "x", "bad.csv": "?!"}
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    bars, rejected, summary = read_path(tmp_path / "set.zip")
    assert bars.select("symbol", "asset_class").rows() == [("A", "Stocks")]
    assert rejected.select("line", "row").rows() == [(3, bad_row)]
    assert ["bad.csv" in failure for failure in summary.failures] == [True]
    assert any("empty" in note and "e.us.txt" in note for note in summary.notes)


@pytest.mark.parametrize(
    ("text", "option"),
    [
        (
            "Date,Close\n" + "".join(f"2024-01-1{n},{n - 6}\n" for n in range(9)),
            {"market": "futures"},
        ),
        ("Date,Close\n01/02/2024,1\n01/03/2024,2\n", {"date_order": "mdy"}),
        ('Date,Close\n2024-01-02,"1,234"\n', {"decimal": "point"}),
        ("2024-01-02,11,500\n", {"columns": "date,close,volume"}),
    ],
)
def test_an_ambiguity_error_names_the_option_that_resolves_it(tmp_path, text, option):
    bars, _, summary = read_path(tmp_path / "A.csv", text)
    assert bars.is_empty()
    assert f"--{next(iter(option))}".replace("_", "-") in summary.failures[0]
    assert read_path(tmp_path / "A.csv", **option)[0].height == text.count("2024")


@pytest.mark.parametrize(("sunday", "utc_hour"), [(date(2024, 1, 7), 23), (date(2024, 7, 7), 22)])
def test_sunday_evening_in_new_york_is_monday(tmp_path, sunday, utc_hour):
    text = f"Date,Close\n{sunday} 18:00,1\n{sunday} 19:00,1\n"
    bar = read_path(tmp_path / "USDJPY.csv", text, timezone="America/New_York")[0].row(
        0, named=True
    )
    assert (bar["date"], bar["ts"].hour) == (sunday + timedelta(1), utc_hour)


def test_flat_bars_without_volume_load_but_unfinished_ones_do_not(tmp_path):
    days = ["2024-01-05", "2024-01-06", date.today() + timedelta(2)]
    text = HEADER + "".join(f"{day},5,5,5,5,0\n" for day in days)
    assert read_path(tmp_path / "A.csv", text, market="cn")[0].height == 2


def test_a_hostile_name_and_an_oversized_file_are_rejected(tmp_path, monkeypatch):
    assert "--symbol" in read_path(tmp_path / "<script>'.csv", SINGLE_BAR_CSV)[2].failures[0]
    monkeypatch.setattr(data_files, "MAX_FILE_BYTES", 10)
    assert "limit" in read_path(tmp_path / "A.csv", SINGLE_BAR_CSV)[2].failures[0]


def test_real_kaggle_files_give_the_expected_row_counts(real_data):
    bars, rejected, _ = read_path(real_data / "kaggle")
    assert (bars.height, rejected.height) == (554_055, 34)
    assert {"NAN", "INF", "TRUE"} <= set(bars["symbol"])


def test_real_netease_file_has_no_false_fall(real_data, home):
    ingest_batches(
        home, "files", read_files([real_data / "exports/netease_600030.csv"], ImportOptions())
    )
    bars = read_stored(home).with_columns(
        change=(pl.col("close") * pl.col("adj_factor")).pct_change()
    )
    assert bars.height == 4219
    assert bars.filter(date=date(2010, 6, 24))["change"].item() == pytest.approx(0.0029, abs=1e-4)


def test_utf_8_wins_where_the_header_fits_any_encoding(tmp_path):
    rows = "".join(f"2024-01-{day:02},CAFÉ,\N{MINUS SIGN}0.5\n" for day in range(8, 13))
    bars, _, _ = read_path(tmp_path / "a.csv", "date,symbol,close\n" + rows, market="futures")
    assert bars.select("symbol", "close").rows() == [("CAFÉ", -0.5)] * 5
