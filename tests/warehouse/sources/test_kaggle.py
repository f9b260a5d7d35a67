import os
import shutil
import zipfile
from datetime import date
from pathlib import Path

import pytest

from tests.warehouse.services import list_weekdays, read_stored_bars, run_server
from warehouse.sources import refresh_source
from warehouse.storage.store import Snapshot


def format_prices(count, last_high=11):
    lines = [f"{day},10,11,9,10,3000000000,0" for day in list_weekdays(date(2017, 1, 2), count)]
    lines[-1] = lines[-1].replace(",11,", f",{last_high},")
    return "\r\n".join(["Date,Open,High,Low,Close,Volume,OpenInt", *lines, ""])


@pytest.fixture
def directory(tmp_path):
    files = {
        "Stocks/goog.us.txt": format_prices(10),
        "Stocks/brk-b.us.txt": format_prices(6, last_high=1),
        "Stocks/empty.us.txt": "",
        "ETFs/spy.us.txt": format_prices(7),
    }
    for name, text in files.items():
        for tree in ("", "Data"):
            path = tmp_path / "set" / tree / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    return tmp_path / "set"


@pytest.fixture
def archive(directory):
    return Path(shutil.make_archive(directory.with_name("archive"), "zip", directory))


def count_bars(home):
    return dict(Snapshot(home).read("series").select("symbol", "rows").rows())


@pytest.mark.parametrize("copy", ["directory", "archive"])
def test_only_given_symbols_are_read_unless_the_refresh_is_explicit(home, request, copy):
    path = request.getfixturevalue(copy)
    result = refresh_source(home, "kaggle", {"path": str(path)}, ["BRK-B", "EMPTY", "NOSUCH"])
    assert [failure.split(":")[0] for failure in result.failures] == ["EMPTY", "NOSUCH"]
    assert refresh_source(home, "kaggle").bars == 0
    assert count_bars(home) == {"BRK-B": 5}
    assert Snapshot(home).read("quarantine")["file"].item() == f"{path}/Stocks/brk-b.us.txt"

    assert refresh_source(home, "kaggle", is_requested=True).bars == 17
    series = Snapshot(home).read("series").select("symbol", "asset_class", "market")
    assert sorted(series.rows()) == [
        ("BRK-B", "Stocks", "us"),
        ("GOOG", "Stocks", "us"),
        ("SPY", "ETFs", "us"),
    ]


def test_only_changed_and_failed_files_are_read_again(home, directory, monkeypatch, tmp_path):
    shutil.rmtree(directory / "Data")
    (directory / "Stocks/bad.us.txt").write_text("no prices here")
    monkeypatch.chdir(directory)
    assert "bad.us.txt" in refresh_source(home, "kaggle", {"path": "."}).failures[0]
    monkeypatch.chdir(tmp_path)
    (directory / "ETFs/spy.us.txt").write_text(format_prices(8))
    result = refresh_source(home, "kaggle")
    assert (result.bars, result.changed_bars) == (8, 1)
    assert result.failures[0].startswith(f"{directory}/Stocks/bad.us.txt")


def test_a_wrong_path_is_reported_and_not_saved(home, directory):
    refresh_source(home, "kaggle", {"path": str(directory)})
    assert (
        "--set path=" in refresh_source(home, "kaggle", {"path": f"{directory}-typo"}).failures[0]
    )
    assert refresh_source(home, "kaggle").failures == []


def test_a_member_whose_name_leads_out_of_the_archive_is_not_written(home, archive, tmp_path):
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr(zipfile.ZipInfo(f"{tmp_path}/out.us.txt"), format_prices(3))
        file.writestr(zipfile.ZipInfo(f"{'../' * 12}{tmp_path}/out.us.txt"), format_prices(3))
    refresh_source(home, "kaggle", {"path": str(archive)}, ["OUT"])
    assert not (tmp_path / "out.us.txt").exists()


def test_kagglehub_downloads_once_and_a_broken_download_loads_nothing(
    home, archive, monkeypatch, tmp_path
):
    for name in [name for name in os.environ if name.startswith("KAGGLE")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KAGGLE_API_ENVIRONMENT", "TEST")  # which means localhost:7777
    monkeypatch.setenv("KAGGLEHUB_CACHE", str(tmp_path / "cache"))
    content, zipped = archive.read_bytes(), {"Content-Type": "application/zip"}
    responses = [
        (503, {}, b""),
        (200, zipped | {"Content-Length": len(content)}, content[:100]),
        (200, {"Content-Type": "text/html"}, b"<html>"),
        (200, zipped, content),
    ]
    with run_server(lambda *_: responses.pop(0), port=7777):
        for _ in range(3):
            assert "--set path=" in refresh_source(home, "kaggle", is_requested=True).failures[0]
        assert count_bars(home) == {}
        assert refresh_source(home, "kaggle", symbols=["GOOG"]).failures == []
        assert refresh_source(home, "kaggle", is_requested=True).failures == []
        shutil.rmtree(tmp_path / "cache")
        assert refresh_source(home, "kaggle").failures == []
    assert count_bars(home) == {"GOOG": 10, "BRK-B": 5, "SPY": 7}


def test_real_files_give_the_expected_row_counts(home, real_data):
    refresh_source(home, "kaggle", {"path": str(real_data / "kaggle")}, ["GOOG", "NAN"])
    assert read_stored_bars(home, "kaggle", symbol="GOOG").height == 916
    refresh_source(home, "kaggle", is_requested=True)
    assert (Snapshot(home).count_rows("bars"), Snapshot(home).count_rows("quarantine")) == (
        554_055,
        34,
    )
