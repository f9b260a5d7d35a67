"""Do the kernels learn as well as the reference? Trains us-dqn's `dqn` on both backends.

python benchmarks/compare_backends.py
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).with_name("implementations")))
import ours
import workload

SEEDS, PRINTED_EPOCHS = range(160), (1, 5, 10, 20, 30, 40, 50)


def compute_curves(backend: str, seeds: range) -> np.ndarray:
    """Learning curves, as `[seed, epoch, loss or reward]`."""
    from models.rl.training import train_population

    job = ours.build_job("us-dqn", "dqn", workload.load_stock_prices(), 446, seeds)
    trained = train_population(replace(job, backend=backend))
    return np.array([[(epoch.loss, epoch.reward) for epoch in seed.curve] for seed in trained])


if __name__ == "__main__":
    ours.configure_process()
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        jobs = [(backend, SEEDS[n::10]) for backend in ("fastest", "torch") for n in range(10)]
        curves = np.concatenate(list(pool.map(compute_curves, *zip(*jobs, strict=True))))
    curves = curves.reshape(2, len(SEEDS), -1, 2)
    curves[..., 0] = np.log10(curves[..., 0])  # a few seeds' losses are 1,000 times the others'
    means, errors = curves.mean(1), curves.std(1, ddof=1) / len(SEEDS) ** 0.5
    print("epoch  log loss: kernels, torch     reward: kernels, torch")
    for epoch in PRINTED_EPOCHS:
        pairs = zip(means[:, epoch - 1].T.flat, errors[:, epoch - 1].T.flat, strict=True)
        print(f"{epoch:4}", *(f"{mean:8.2f} ±{error:5.2f}" for mean, error in pairs))
    is_different = np.abs(means[0] - means[1]) > 2 * np.hypot(*errors)
    print(f"{is_different.sum()} of {is_different.size} points differ by over two standard errors.")
