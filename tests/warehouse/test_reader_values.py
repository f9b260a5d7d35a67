import zipfile
from datetime import date, datetime

import pytest

from warehouse.errors import WarehouseError
from warehouse.readers.options import ImportOptions
from warehouse.readers.values import read_values


def read_text(tmp_path, text, column="score", **options):
    (tmp_path / "AAA.csv").write_text(text)
    return read_values(tmp_path / "AAA.csv", column, ImportOptions(**options))


def test_dated_values_keep_weekends_blanks_signs_and_future_dates(tmp_path):
    text = "date,close,score\n2024-01-07,1,\n2024-01-14,1,-2\n2024-01-21,1,n/a\n2024-01-28,1,0\n"
    values = read_text(tmp_path, text + "2124-02-04,1,3\n")
    assert values.columns == ["symbol", "timeframe", "ts", "date", "value"]
    assert values["value"].to_list() == [None, -2, None, 0, 3]
    assert values.row(0)[:4] == ("AAA", "1d", datetime(2024, 1, 7), date(2024, 1, 7))


def test_intraday_values_get_a_timeframe_and_utc_times_despite_blanks(tmp_path):
    cells = ["", "1,5", "", "2,5"]
    lines = [f"b;2024-01-08 1{n}:00;{cell}\na;2024-01-08 1{n}:00;" for n, cell in enumerate(cells)]
    values = read_text(tmp_path, "\n".join(["ticker;time;score", *lines]), timezone="Asia/Tokyo")
    assert values["timeframe"].unique().item() == "1h"
    assert values.select("symbol", "ts", "value").rows() == [
        (symbol, datetime(2024, 1, 8, hour), value)
        for symbol, column in {"A": [None] * 4, "B": [None, 1.5, None, 2.5]}.items()
        for hour, value in enumerate(column, 1)
    ]


def test_a_zip_gives_a_symbol_for_each_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("600030.csv", "date,score\n2024-01-08,1\n")
        archive.writestr("000001.csv", "score,date\n2,2024-01-08\n")
    values = read_values(tmp_path / "all.zip", "score", ImportOptions(market="cn"))
    assert values.select("symbol", "value").rows() == [("000001.SZ", 2), ("600030.SH", 1)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2024-01-09,high", "AAA.csv, line 3: value is not a finite number in '2024-01-09,high'"),
        ("2024-13-45,1", "line 3: date is missing or unreadable in '2024-13-45,1'"),
        ("2024-01-08,", "line 3: date is repeated in '2024-01-08,'"),
        ("2024-01-09,1,5", "line 3: row has more cells"),
    ],
)
def test_an_unreadable_row_is_reported(tmp_path, row, message):
    with pytest.raises(WarehouseError, match=message):
        read_text(tmp_path, f"date,score\n2024-01-08,1\n{row}\n2024-01-10,1\n")


def test_a_missing_column_is_reported(tmp_path):
    with pytest.raises(WarehouseError, match=r"AAA\.csv: It has no column 'score'"):
        read_text(tmp_path, "date,close\n2024-01-08,1\n")


def test_daily_values_and_then_hourly_ones_give_each_days_last(tmp_path):
    times = [f"{day} 23" for day in range(10, 16)] + [f"16 {hour}" for hour in range(10, 20)]
    rows = "".join(f"2024-01-{time}:00,{index}\n" for index, time in enumerate(times))
    values = read_text(tmp_path, "time,score\n" + rows)
    assert values["timeframe"].unique().item() == "1d"
    assert values["value"].to_list() == [0, 1, 2, 3, 4, 5, 15]
