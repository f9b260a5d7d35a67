"""Times tradetrial beside each peer, on the same work and the same cores, and prints the ratios.

    python benchmarks/versus_peers.py [WORKLOAD...] [--quick] [--goog goog.us.txt]

The peers are installed into an environment of their own. Each side gets a process for each core,
and the pandas script is also timed as it is usually written, in one.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median_low

import duckdb
import numpy as np
from generated_files import generate_files
from implementations import workload
from timing import TRADETRIAL, Usage, measure_command

IMPLEMENTATIONS = Path(__file__).with_name("implementations")
CORES = sorted(os.sched_getaffinity(0))
SEEDS, LSTM_SEEDS, FILES, IMPORT_ROUNDS = 32, 8, 8_500, 3
IDLE_SECONDS = 10  # a virtual machine releases freed memory, which then causes slow page faults
WORKLOADS = ("dqn", "a2c", "lstm", "backtest", "import")

type Result = tuple[str, float, float, str]  # workload and peer, our seconds, theirs, a note


def install_peers(directory: Path) -> Path:
    python = directory / "bin" / "python"
    if not python.exists():
        venv.create(directory, with_pip=True)
    requirements = IMPLEMENTATIONS / "requirements.txt"
    subprocess.run([python, "-m", "pip", "install", "-q", "-r", requirements], check=True)
    return python


def run_script(
    python: str | Path, script: str, name: str, count: int, **variables: str
) -> dict[str, float]:
    """Divides the seeds or accounts among the cores. The time is the slowest process's."""
    start_time = time.perf_counter()
    processes = [
        subprocess.Popen(
            [python, "-W", "ignore", IMPLEMENTATIONS / script, name, *map(str, indices)],
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} | variables,
            preexec_fn=lambda core=core: os.sched_setaffinity(0, [core]),
            stdout=subprocess.PIPE,
        )
        for core, indices in zip(CORES, np.array_split(range(count), len(CORES)), strict=True)
        if len(indices)
    ]
    outputs = [process.communicate()[0] for process in processes]
    if any(process.returncode for process in processes):
        sys.exit(f"{script} {name} failed")
    results = [json.loads(output.splitlines()[-1]) for output in outputs]
    means = {key: float(np.mean([result[key] for result in results])) for key in results[0]}
    slowest = max(result["seconds"] for result in results)
    return means | {"seconds": slowest, "whole": time.perf_counter() - start_time}


def compare_workload(workload_name: str, peers: Path, quick: bool) -> Iterator[Result]:
    if workload_name == "import":
        yield from compare_imports(peers)
        return
    count = {"lstm": LSTM_SEEDS, "backtest": workload.ACCOUNT_COUNT}.get(workload_name, SEEDS)
    ours = run_script(sys.executable, "ours.py", workload_name, count)
    if workload_name == "backtest":
        theirs = run_script(peers, "vectorbt_backtest.py", workload_name, count)
        metrics = (f"{key} {ours[key]:.3f} and {theirs[key]:.3f}" for key in ("sharpe", "drawdown"))
        yield "backtest, vectorbt", ours["seconds"], theirs["seconds"], ", ".join(metrics)
        return
    timed_count = min(count, 2 * len(CORES)) if quick and workload_name != "lstm" else count
    theirs = run_script(peers, "sb3_agents.py", workload_name, timed_count)
    note = f"theirs scaled from {timed_count} seeds" * (timed_count < count)
    if workload_name == "lstm":
        note = f"{ours['profit']:.0%} and {theirs['profit']:.0%} of the best profit"
    yield (
        f"{workload_name}, Stable-Baselines3",
        ours["seconds"],
        theirs["seconds"] * count / timed_count,
        note,
    )
    if workload_name == "dqn":
        whole = run_script(peers, "rejax_dqn.py", workload_name, count)["whole"]
        with tempfile.TemporaryDirectory() as empty_cache:
            first = run_script(
                sys.executable, "ours.py", workload_name, count, NUMBA_CACHE_DIR=empty_cache
            )["whole"]
        yield "dqn, Rejax", first, whole, "whole processes, both compiling"
        yield "dqn, Rejax", ours["whole"], whole, "with our kernels already compiled"


def compare_imports(peers: Path) -> Iterator[Result]:
    """The implementations alternate, because the machine's speed drifts. Medians are compared."""
    pools = {"pandas": 1, "pooled pandas": len(CORES)}
    usages: dict[str, list[Usage]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory:
        data, home, database = (Path(directory, name) for name in ("data", "home", "peer.duckdb"))
        generate_files(data, FILES)
        script = [peers, IMPLEMENTATIONS / "pandas_import.py", data, database]
        for _ in range(IMPORT_ROUNDS):
            time.sleep(IDLE_SECONDS)
            usages["ours"].append(measure_command([TRADETRIAL, "import", data], home))
            for name, processes in pools.items():
                time.sleep(IDLE_SECONDS)
                usages[name].append(measure_command([*script, processes], home))
                if (stored := summarise_features(database)) != summarise_features(
                    home / "warehouse.duckdb"
                ):
                    sys.exit("The two imports differ.")
                database.unlink()
            shutil.rmtree(home)
    ours = median_low(usages["ours"])
    for name in pools:
        theirs = median_low(usages[name])
        ratios = (b.seconds / a.seconds for a, b in zip(usages["ours"], usages[name], strict=True))
        note = f"{stored[0]:,} rows, {ours.gigabytes:.1f} and {theirs.gigabytes:.1f} GB, by round"
        yield f"import, {name}", ours.seconds, theirs.seconds, f"{note} {np.round([*ratios], 1)}"


def summarise_features(database: Path) -> tuple:
    with duckdb.connect(database, read_only=True) as connection:
        return connection.sql("select count(*), round(avg(abs(macd)), 6) from features").fetchall()[
            0
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--quick", action="store_true", help="scale SB3 up from 2 seeds a core")
    parser.add_argument("--goog", type=Path, help="Kaggle's goog.us.txt, for a random walk")
    parser.add_argument("--environment", type=Path, default=Path("build/peers"))
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload: {unknown.pop()}")
    if arguments.goog:
        os.environ["GOOG_FILE"] = str(arguments.goog.resolve())
    peers = install_peers(arguments.environment.absolute())
    run_script(sys.executable, "ours.py", "compile", 1)
    print(f"{'On ' + str(len(CORES)) + ' cores':<26}{'ours':>9}{'theirs':>11}{'ratio':>7}")
    for workload_name in arguments.workloads or WORKLOADS:
        for name, ours, theirs, note in compare_workload(workload_name, peers, arguments.quick):
            line = f"{name:<26}{ours:7.2f} s{theirs:9.2f} s{theirs / ours:7.1f}  {note}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
