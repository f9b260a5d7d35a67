"""Do verdicts tell skill from luck? Runs experiments on markets with known properties.

    python benchmarks/calibrate.py [FAMILY...] [--out FILE] [--share 0.1]

Results are appended to FILE as they come, and a later run does only what is missing.
"""

import argparse
import json
import multiprocessing
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from calibration_families import FAMILIES

from pipelines.runtime.process import configure_process


def judge_market(task: tuple[str, int]) -> dict[str, Any]:
    family, index = task
    random, start = np.random.default_rng([index, *family.encode()]), time.perf_counter()
    outcome = FAMILIES[family][0](index, random)
    return {"family": family, "index": index, "seconds": time.perf_counter() - start} | outcome


def print_summary(family: str, rows: list[dict[str, Any]]) -> None:
    """A market counts once if any strategy of a kind got the verdict at any time."""
    false_verdicts = FAMILIES[family][2]
    for strategy in (name for name in ("agent", "rule") if name in rows[0]):
        counts = {v: sum(v in row[strategy] for row in rows) for v in false_verdicts or ["edge"]}
        kind = "false" if false_verdicts else "true"
        rates = (f"{kind} {v} in {n} ({n / len(rows):.1%})" for v, n in counts.items())
        print(f"{family}, {strategy}, {len(rows)} markets: {', '.join(rates)}")
    if "true_sharpe" in rows[0]:
        covered, mean = (
            np.mean([row[key] for row in rows]) for key in ("is_covered", "true_sharpe")
        )
        print(
            f"  the interval holds the true Sharpe ratio in {covered:.0%}; it averages {mean:.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", choices=list(FAMILIES), metavar="FAMILY")
    parser.add_argument("--out", type=Path, default=Path("build/calibration.jsonl"))
    parser.add_argument("--share", type=float, default=1, help="run this share of the markets")
    arguments = parser.parse_args()
    families = arguments.families or list(FAMILIES)
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    arguments.out.touch()

    rows = [json.loads(line) for line in arguments.out.read_text().splitlines()]
    done = {(row["family"], row["index"]) for row in rows}
    counts = {name: max(1, round(FAMILIES[name][1] * arguments.share)) for name in families}
    tasks = [(name, n) for name in families for n in range(counts[name]) if (name, n) not in done]
    configure_process()
    # A process for each core, so none of them starts workers or threads of its own.
    os.environ |= dict.fromkeys(
        ("TRADETRIAL_WORKERS", "POLARS_MAX_THREADS", "OMP_NUM_THREADS"), "1"
    )
    with multiprocessing.get_context("spawn").Pool() as pool, arguments.out.open("a") as output:
        for row in pool.imap_unordered(judge_market, tasks):
            rows.append(row)
            print(json.dumps(row), file=output, flush=True)
            print(f"\r{len(rows)} of {len(done) + len(tasks)}", end="", file=sys.stderr)

    print()
    for family in families:
        print_summary(family, [row for row in rows if row["family"] == family])


if __name__ == "__main__":
    main()
