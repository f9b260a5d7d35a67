"""Training on a real Dask cluster, all of it on loopback."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from polars.testing import assert_frame_equal

from pipelines.training import cluster
from tests.markets import generate_random_walk
from tests.pipelines.commands import (
    find_free_port,
    get_error_message,
    run_command,
    run_query,
    store_files,
    write_candles,
    write_experiment,
)
from warehouse.storage.home import Home

pytestmark = pytest.mark.slow

distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")
DASK = str(Path(sys.executable).with_name("dask"))
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def scheduler_address(tmp_path):
    """A scheduler and two workers, which have no home and are not restarted."""
    port, environment = (
        find_free_port(),
        os.environ | {"TRADETRIAL_HOME": str(tmp_path / "missing")},
    )
    worker = [DASK, "worker", f"tcp://127.0.0.1:{port}", "--nthreads", "1", "--no-nanny"]
    processes = [
        subprocess.Popen([*command, *LOOPBACK], env=environment, cwd=tmp_path)
        for command in ([DASK, "scheduler", "--port", str(port)], worker, worker)
    ]
    yield f"tcp://127.0.0.1:{port}"
    for process in processes:
        process.kill()
        process.wait()


def prepare_experiment(home, tmp_path, monkeypatch):
    monkeypatch.setenv("TRADETRIAL_HOME", str(home.root))
    for seed, symbol in enumerate("ABC"):
        write_candles(tmp_path / "data", symbol, generate_random_walk(400, seed))
    store_files(home, tmp_path / "data")
    home.experiments.joinpath("mine.py").write_text(
        "def reward(c): return c.steps['earned'] - 1e-4"
    )
    plugins = {"rewards": {"mine": "mine.py:reward"}, "agent": {"dqn": {"reward": "mine"}}}
    write_experiment(home, "x", symbols=["*"], pool="symbol", agents=["sharpe", "dqn"], **plugins)


def test_a_cluster_that_loses_a_worker_gives_identical_results(
    home, scheduler_address, tmp_path, monkeypatch
):
    prepare_experiment(home, tmp_path, monkeypatch)
    run_command("run", "x")

    with distributed.Client(scheduler_address, set_as_default=False) as client:
        client.wait_for_workers(2, 120)
        pids, killed = client.run(os.getpid), []

        def kill_busy_worker():
            while not (busy := [worker for worker, jobs in client.processing().items() if jobs]):
                time.sleep(0.02)
            os.kill(pids[busy[0]], signal.SIGKILL)
            killed.append(busy[0])

        prepare_experiment(cluster_home := Home(tmp_path / "spread"), tmp_path, monkeypatch)
        monkeypatch.setenv("TRADETRIAL_DASK_SCHEDULER", scheduler_address)
        threading.Thread(target=kill_busy_worker, daemon=True).start()
        run_command("run", "x")
        assert (len(killed), len(client.nthreads())) == (1, 1)
    for table in ("fills", "learning_curves"):
        rows = (
            run_query(each_home, f"from {table} order by all") for each_home in (home, cluster_home)
        )
        assert_frame_equal(*rows, check_exact=True)
    assert not (tmp_path / "missing").exists()


def test_an_unreachable_scheduler_is_reported(home, tmp_path, monkeypatch):
    prepare_experiment(home, tmp_path, monkeypatch)
    monkeypatch.setattr(cluster, "TIMEOUT_SECONDS", 1)
    monkeypatch.setenv("TRADETRIAL_DASK_SCHEDULER", f"tcp://127.0.0.1:{find_free_port()}")
    assert "Cannot connect to a Dask scheduler at tcp://127.0.0.1" in get_error_message("run", "x")


def test_a_killed_local_worker_is_replaced(home, tmp_path, monkeypatch):
    prepare_experiment(home, tmp_path, monkeypatch)
    monkeypatch.setenv("TRADETRIAL_WORKERS", "2")
    existing, killed = set(psutil.Process().children()), []

    def kill_first_worker():
        while not killed:
            time.sleep(0.5)
            new = set(psutil.Process().children()) - existing
            killed.extend([child for child in new if "spawn_main" in str(child.cmdline())][:1])
        killed[0].kill()

    threading.Thread(target=kill_first_worker, daemon=True).start()
    run_command("run", "x")
    assert (len(killed), run_query(home, "from runs").height) == (1, 12)
