"""Helpers that run tradetrial's commands, and write their input files."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import polars as pl
import tomlkit
from click.testing import CliRunner
from tenacity import retry, stop_after_delay, wait_fixed

from pipelines.cli import main
from tests.markets import make_bars
from warehouse.ingestion.ingest import ingest_batches
from warehouse.readers.files import read_files
from warehouse.readers.options import ImportOptions
from warehouse.storage import catalog

COMMAND = str(Path(sys.executable).with_name("tradetrial"))
FAST_SETTINGS = {"seeds": 2, "learner": {"passes": 2, "shortest_pass": 0}}

wait_until = retry(stop=stop_after_delay(400), wait=wait_fixed(1), reraise=True)


def run_command(*arguments):
    result = CliRunner().invoke(
        main, [str(argument) for argument in arguments], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result


def run_in_home(home, environment, *arguments):
    """Run a command in `home`. The target of a forked process."""
    os.environ |= environment | {"TRADETRIAL_HOME": str(home.root), "TRADETRIAL_WORKERS": "1"}
    run_command(*arguments)


def get_error_message(*arguments):
    """The message of a command that must fail in at most four lines, without a traceback."""
    result = CliRunner().invoke(
        main, [str(argument) for argument in arguments], catch_exceptions=False
    )
    assert result.exit_code != 0, result.output
    message = result.output[result.output.index("Error: ") :]
    assert "Traceback" not in result.output
    assert len(message.splitlines()) <= 4
    return message


def start_command(home, *arguments, cwd=None, **environment):
    """Start the installed command in a subprocess."""
    return subprocess.Popen(
        [COMMAND, *map(str, arguments)],
        env=os.environ | {"TRADETRIAL_HOME": str(home.root)} | environment,
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def wait_for_output(process):
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0, output
    return output


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serve_ui(home, *options, **process_options):
    """Start the real web server and daemon, and yield the server's URL."""
    port = find_free_port()
    server = start_command(home, "ui", "--port", port, *options, **process_options)
    try:
        wait_until(httpx.get)(f"http://127.0.0.1:{port}/server_info", trust_env=False)
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(server.pid, signal.SIGINT)
        server.communicate(timeout=60)


def read_examples(page, language):
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def run_query(home, sql):
    with catalog.connect(home) as connection:
        relation = connection.sql(sql)
        return pl.DataFrame(
            relation.fetchall(), relation.columns, orient="row", infer_schema_length=None
        )


def store_files(home, path, source="files", **options):
    """Store bars as `tradetrial import` does, without the cost of a Dagster run."""
    batches = read_files([path], ImportOptions(**options))
    assert not ingest_batches(home, source, batches, authoritative=False).failures


def write_prices(directory, symbol, close, **columns):
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{symbol}.csv"
    value_columns = [name for name in columns if name not in ("start", "date")]
    make_bars(close, **columns).select("date", "close", *value_columns).write_csv(path)
    return path


def write_candles(directory, symbol, close, **columns):
    prices = pl.Series(close)
    gaps = pl.Series([1.0002, 0.9998]).gather(pl.int_range(len(prices), eager=True) % 2)
    opens = prices.shift(fill_value=prices[0]) * gaps
    extremes = {
        "high": opens.zip_with(opens > prices, prices),
        "low": opens.zip_with(opens < prices, prices),
    }
    return write_prices(directory, symbol, close, open=opens, **extremes, **columns)


def write_experiment(home, name, **settings):
    home.create()
    path = home.experiments / f"{name}.toml"
    path.write_text(tomlkit.dumps(FAST_SETTINGS | settings))
    return path
