"""The workloads. They need only NumPy, so our environment and the peers' can both import them."""

import json
import os
import sys
from collections.abc import Callable

import numpy as np

# us-dqn on GOOG: 50 passes over the 446 bars before 2016, with 10 updates every 10 steps.
WINDOW, HIDDEN, BATCH_SIZE, BUFFER_SIZE, TRAIN_INTERVAL, STEP_COUNT = (
    90,
    [100, 100],
    20,
    200,
    10,
    22_250,
)
GAMMA, LEARNING_RATE = 0.97, 1e-3

# futures-lstm's network, on a market where the return three bars ago predicts the next.
LSTM_WINDOW, LSTM_HIDDEN, LSTM_BATCH_SIZE, LSTM_GAMMA, LSTM_LEARNING_RATE = (
    60,
    [64, 32],
    64,
    0.3,
    1e-2,
)
LAG, CORRELATION, TRAINING_BARS, TEST_BARS = 3, 0.5, 8000, 2000
TARGET_PROFIT_RATIO = 0.8  # of the best policy's, on the test bars
EVALUATION_INTERVAL = 1024  # steps

ACCOUNT_COUNT, BAR_COUNT, COST = 2000, 2520, 2e-4


def generate_prices(bar_count: int) -> np.ndarray:
    return 500 * np.exp(np.random.default_rng(0).normal(0, 0.015, bar_count).cumsum())


def load_stock_prices() -> np.ndarray:
    """GOOG's closes if the harness was given them, or else a random walk of the same length."""
    if file := os.environ.get("GOOG_FILE"):
        return np.loadtxt(file, delimiter=",", skiprows=1, usecols=4, max_rows=446)
    return generate_prices(446)


def build_windows(values: np.ndarray, length: int) -> np.ndarray:
    padded = np.r_[np.zeros(length - 1), values].astype(np.float32)
    return np.lib.stride_tricks.sliding_window_view(padded, length).copy()


def generate_planted_changes() -> np.ndarray:
    changes = np.random.default_rng(0).normal(size=TRAINING_BARS + TEST_BARS + 1)
    for bar in range(LAG, len(changes)):
        changes[bar] = CORRELATION * changes[bar - LAG] + (1 - CORRELATION**2) ** 0.5 * changes[bar]
    return changes


def compute_profit_ratio(positions: np.ndarray) -> float:
    """`positions[..., bar]` are those decided on the test bars."""
    changes = generate_planted_changes()
    next_changes, predictors = changes[-TEST_BARS:], changes[-TEST_BARS - LAG : -LAG]
    return float((positions * next_changes).mean() / (np.sign(predictors) * next_changes).mean())


def generate_targets(indices: list[int]) -> np.ndarray:
    """`[account, bar]`: 1 or 0, changing about every ten bars."""
    flips = np.random.default_rng(indices[0]).random((len(indices), BAR_COUNT)) < 0.1
    return (flips.cumsum(1) % 2).astype(float)


def run_workload(**workloads: Callable[[list[int]], dict[str, float]]) -> None:
    """Runs `script WORKLOAD INDEX...` on those seeds or accounts, and prints JSON."""
    name, *indices = sys.argv[1:]
    print(json.dumps(workloads[name]([int(number) for number in indices])))
