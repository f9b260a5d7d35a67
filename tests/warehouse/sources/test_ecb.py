import io
import zipfile
from datetime import date

import pytest

from tests.warehouse.services import read_stored_bars, run_server
from warehouse.sources import refresh_source

DAYS = ["2024-01-03,1.25,150,0.75,N/A,", "2024-01-02,1.1,154,N/A,N/A,"]


def make_archive_response(lines):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        file.writestr("eurofxref-hist.csv", "\n".join(["Date,USD,JPY,GBP,CYP,", *lines, ""]))
    return 200, {}, content.getvalue()


@pytest.fixture
def responses(monkeypatch):
    queue = []
    with run_server(lambda *_: queue.pop(0)) as address:
        monkeypatch.setenv("ECB_URL", address)
        yield queue


def test_any_pair_is_derived_from_the_euro_rates(home, responses):
    responses += [(503, {}, b""), None, make_archive_response(DAYS)]
    result = refresh_source(home, "ecb", symbols=["USDJPY", "GBPEUR", "USDXXX", "USDCYP"])
    assert read_stored_bars(home, "ecb").select("symbol", "date", "open", "close").rows() == [
        ("GBPEUR", date(2024, 1, 3), None, pytest.approx(4 / 3)),
        ("USDJPY", date(2024, 1, 2), None, pytest.approx(140)),
        ("USDJPY", date(2024, 1, 3), None, 120),
    ]
    assert [failure.split(":")[0] for failure in result.failures] == ["USDCYP", "USDXXX"]
    assert result.quarantined == 0


def test_the_default_is_the_yen_pairs_and_a_refresh_adds_only_new_days(home, responses):
    responses += [
        make_archive_response(DAYS),
        make_archive_response(["2024-01-04,1.2,156,0.8,N/A,", *DAYS]),
    ]
    refresh_source(home, "ecb", is_requested=True)
    assert set(read_stored_bars(home, "ecb")["symbol"]) == {"USDJPY", "EURJPY", "GBPJPY"}
    assert refresh_source(home, "ecb").changed_bars == 3


@pytest.mark.parametrize("response", [(200, {}, b"<html>Maintenance</html>"), (404, {}, b"")])
def test_a_bad_response_is_a_failure_and_loses_nothing(home, responses, response):
    responses += [make_archive_response(DAYS), response, response, response]
    refresh_source(home, "ecb", symbols=["USDJPY"])
    assert "Try later" in refresh_source(home, "ecb").failures[0]
    assert read_stored_bars(home, "ecb").height == 2
