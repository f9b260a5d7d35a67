import html
import re

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.markets import generate_random_walk, make_bars
from tests.pipelines.commands import run_command, run_query, write_experiment
from warehouse.ingestion.ingest import ingest_batches
from warehouse.ingestion.validation import validate_bars

pytestmark = pytest.mark.slow

HTML_INJECTION = "</SCRIPT><IMG SRC=X ONERROR=ALERT(1)>'\"../"


@pytest.fixture
def report(home):
    rows = pl.concat(
        make_bars(generate_random_walk(600, seed=n), symbol=s)
        for n, s in enumerate(["AAA", "B&B (1)"])
    )
    ingest_batches(home, "files", [validate_bars(rows, origin="test")])
    figures = ["actions", "classes", "comparison"]
    description = "<script>alert(1)</script>"
    write_experiment(
        home,
        "my test",
        symbols=["*"],
        asset_classes={HTML_INJECTION: ["AAA"]},
        description=description,
        figures=figures,
        hindsight=True,
    )
    run_command("run", "my test")
    return home.reports / "my test.html"


def test_the_settings_in_a_report_reproduce_it(home, report, tmp_path):
    settings = re.search(r'<pre id="settings">(.*?)</pre>', report.read_text(), re.DOTALL)[1]
    (tmp_path / "again.toml").write_text(html.unescape(settings))
    assert "Nothing to train" in run_command("run", tmp_path / "again.toml").output
    original, reproduced = (
        run_query(home, f"select * exclude experiment from leaderboard where experiment = '{name}'")
        for name in ("my test", "again")
    )
    assert_frame_equal(original, reproduced)


def test_an_outlier_price_is_reported_beside_the_verdict(home, report):
    assert "missed split" not in report.read_text()
    outlier = make_bars(generate_random_walk(600))[300:301].with_columns(symbol=pl.lit("AAA"))
    prices = pl.col("open", "high", "low", "close")
    ingest_batches(
        home, "files", [validate_bars(outlier.with_columns(prices * 100), origin="test")]
    )
    run_command("run", "my test")
    header = report.read_text().partition("<h2>Leaderboard")[0]
    assert "missed split: 2, led by AAA" in header
    assert f"on {outlier['date'].item()}" in header


def test_the_report_renders_offline_fits_a_phone_and_escapes_text(home, report, page):
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((home.reports / "index.html").as_uri())
    page.get_by_role("link", name="my test").click()
    page.wait_for_selector(".js-plotly-plot .scatterlayer path")

    verdict = run_query(home, "select verdict from leaderboard where strategy = 'sharpe'").item()
    assert page.inner_text("#verdict").lower().startswith(verdict)
    assert page.locator("#leaderboard tbody tr").count() == 6
    assert page.locator(".js-plotly-plot").count() == 8
    page.select_option("#trades", index=1)
    assert page.locator(".trade:visible .js-plotly-plot").count() == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert "B&B (1)" in page.inner_text("#trades")
    assert HTML_INJECTION in page.inner_text("main")
    assert "<script>alert(1)</script>" in page.inner_text("main")
    assert errors == []
    assert [url for url in requests if not url.endswith(".html")] == []
