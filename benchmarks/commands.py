"""Times each command on a small home and a large one, and as the work grows tenfold.

python benchmarks/commands.py [small] [large] [tushare] [scaling] [market] [year]
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import duckdb
import generated_markets as markets
import numpy as np
import polars as pl
from generated_files import generate_files
from generated_tushare import generate_responses, run_server
from timing import TRADETRIAL, measure_command

from markets.clock import get_last_finished_day
from warehouse.storage import catalog
from warehouse.storage.home import Home

UI_PORT = 3917
QUERIES = {
    "one symbol": "select * from bars join features using (symbol, ts) where symbol = 'S7'",
    "one day": "from features where date = (select max(last_date) from series)",
    "every bar": "select symbol, avg(close) from bars group by all",
}


def time_command(name: str, home: Path, *arguments: object, **variables: str) -> None:
    print(f"{name:<44}{measure_command([TRADETRIAL, *arguments], home, **variables)}", flush=True)


def generate_bars(symbols: int, bars: int) -> pl.DataFrame:
    random = np.random.default_rng(0)
    series = (markets.build_bars(random.normal(0, 0.01, bars)) for _ in range(symbols))
    named = (rows.with_columns(symbol=pl.lit(f"S{n}")) for n, rows in enumerate(series))
    return pl.concat(named).select("symbol", "date", "open", "high", "low", "close")


@contextmanager
def start_ui(home: Path):
    """Yields a function that times a job from the UI's launch request to the run's end."""
    from dagster_graphql import DagsterGraphQLClient
    from tenacity import retry, stop_after_delay, wait_fixed

    command = [TRADETRIAL, "ui", "--port", str(UI_PORT)]
    options = {
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
        "start_new_session": True,
    }
    server = subprocess.Popen(command, env=os.environ | {"TRADETRIAL_HOME": str(home)}, **options)
    client = DagsterGraphQLClient("127.0.0.1", UI_PORT)

    def launch(name: str, job: str, **tags: str) -> None:
        start_time, run = time.perf_counter(), client.submit_job_execution(job, tags=tags)
        while (status := client.get_run_status(run).name) not in ("SUCCESS", "FAILURE"):
            time.sleep(0.5)
        print(f"{name:<44}{time.perf_counter() - start_time:7.2f} s {status.lower()}", flush=True)

    try:
        retry(stop=stop_after_delay(120), wait=wait_fixed(1))(launch)("UI: a first run", "track")
        yield launch
    finally:
        os.killpg(server.pid, 2)
        server.wait()


def time_small(directory: Path) -> None:
    home = directory / "home"
    time_command("--help", home, "--help")
    time_command(
        "demo, compiling too", directory / "first", "demo", NUMBA_CACHE_DIR=str(directory / "code")
    )
    measure_command(
        [TRADETRIAL, "demo"], directory / "warm-up"
    )  # fills the usual cache of compiled code
    time_command("demo, in a new home", home, "demo")
    time_command("demo again", home, "demo")
    time_command("sql, the leaderboard", home, "sql", "from leaderboard")
    time_command("signals", home, "signals")
    time_command("refresh, nothing new", home, "refresh")
    with start_ui(home) as launch:
        launch("UI: demo again", "experiment", **{"dagster/partition": "demo"})
        launch("UI: refresh, nothing new", "refresh")


def time_large(directory: Path) -> None:
    for files in (8_500, 5_000):
        home, data = directory / f"home{files}", directory / f"data{files}"
        generate_files(data, files)
        time_command(f"import {files:,} files", home, "import", data)
        time_command("sql, one symbol", home, "sql", "from bars where symbol = 'S04000X'")
    time_command("refresh, nothing new", home, "refresh")
    with duckdb.connect(home / "warehouse.duckdb", read_only=True) as connection:
        connection.sql(
            """select symbol, date + 3 as date, open, high, low, close, volume from bars
            where date = (select max(last_date) from series)"""
        ).write_csv(str(directory / "day.csv"))
    time_command("import one new day", home, "import", directory / "day.csv")
    with start_ui(home) as launch:
        launch("UI: refresh, nothing new", "refresh")


def time_tushare(directory: Path) -> None:
    """The whole market over ten years, and then each of three more days."""
    last, home = get_last_finished_day("cn"), directory / "home"
    days = pl.date_range(last - timedelta(days=3652), last, eager=True)
    days = days.filter(days.dt.weekday() <= 5).to_list()
    published = generate_responses(5_000, days)
    pending = [published.popitem() for _ in range(3)]
    with run_server(published) as url:
        os.environ |= {"TUSHARE_URL": url, "TUSHARE_TOKEN": "anything"}
        settings = ["--set", "whole_market=true", "--set", f"start={days[0]}"]
        time_command("refresh tushare, 5,000 codes", home, "refresh", "tushare", *settings)
        time_command("refresh, nothing new", home, "refresh")
        for day, response in reversed(pending):
            published[day] = response
            time_command("refresh, one new day", home, "refresh")


def time_experiment(directory: Path, symbols: int, bars: int, seeds: int) -> None:
    home, earlier = directory / "home", pl.col("date").dt.add_business_days(-bars)
    for index, rows in enumerate(generate_bars(symbols, bars).iter_slices(200 * bars)):
        rows.with_columns(earlier).write_parquet(directory / f"data/{index}.parquet", mkdir=True)
    measure_command([TRADETRIAL, "import", directory / "data"], home)
    (home / "experiments" / "all.toml").write_text(f'symbols = ["*"]\nseeds = {seeds}')
    time_command(f"run {symbols:,} symbols, {bars:,} bars, {seeds} seeds", home, "run", "all")
    print(f"its home takes {get_directory_size(home) / 1e9:.1f} GB")


def get_directory_size(directory: Path) -> int:
    return sum(file.lstat().st_size for file in directory.rglob("*"))


def time_scaling(directory: Path) -> None:
    for size in ((50, 2520, 10), (500, 2520, 10), (50, 25_200, 10), (50, 2520, 100)):
        time_experiment(directory / str(size), *size)


def time_market(directory: Path) -> None:
    time_experiment(directory, 5000, 2520, 10)


def time_year(directory: Path) -> None:
    """252 daily imports on top of five years of 200 symbols, beside one import of it all."""
    from pipelines.orchestration import launch

    rows, file = generate_bars(200, 6 * markets.YEAR), directory / "prices.parquet"
    days = rows["date"].unique().sort()[-markets.YEAR :]
    daily = [rows.filter(pl.col("date") < days[0]), *(rows.filter(date=day) for day in days)]
    for name, batches in {"daily": daily, "fresh": [rows]}.items():
        os.environ["TRADETRIAL_HOME"] = str(directory / name)
        home = Home.from_environment()
        for batch in batches:
            batch.write_parquet(file)
            if errors := launch.import_files(home, paths=[str(file)], timeframe="1d"):
                sys.exit(errors[0])
    seconds: dict[tuple[str, str], float] = {}
    for _ in range(20):
        for name, query in ((n, q) for n in ("daily", "fresh") for q in QUERIES):
            with catalog.connect(Home(directory / name)) as connection:
                start_time = time.perf_counter()
                connection.sql(QUERIES[query]).fetchall()
                seconds[name, query] = min(
                    seconds.get((name, query), 9), time.perf_counter() - start_time
                )
    for name in ("daily", "fresh"):
        times = (f"{query} {seconds[name, query] * 1e3:.0f} ms" for query in QUERIES)
        print(f"{name}: {get_directory_size(directory / name) / 1e6:.1f} MB,", ", ".join(times))


if __name__ == "__main__":
    benchmarks = {
        benchmark.__name__.removeprefix("time_"): benchmark
        for benchmark in (
            time_small,
            time_large,
            time_tushare,
            time_scaling,
            time_market,
            time_year,
        )
    }
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as directory:
            benchmarks[name](Path(directory))
