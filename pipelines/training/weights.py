"""The weight store: one safetensors file per seed, under the fingerprint of its training job."""

import json
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

import safetensors.numpy

from models.rl.job import EpochMetrics, TrainedSeed
from pipelines.runtime import timestamps
from warehouse.storage.home import Home, write_atomically


def get_weights_path(home: Home, key: str, seed: int) -> Path:
    return home.weights / key / f"{seed}.safetensors"


def get_model_key(weights_path: str) -> str:
    """The key within a path that `get_weights_path` returned."""
    return Path(weights_path).parent.name


def find_missing_seeds(home: Home, key: str, seeds: Iterable[int]) -> list[int]:
    """The seeds whose file is absent or corrupt, and which therefore need training."""
    return [seed for seed in seeds if not _is_readable(get_weights_path(home, key, seed))]


def save_seed(home: Home, key: str, trained: TrainedSeed) -> None:
    metadata = {
        "curve": json.dumps([metrics._asdict() for metrics in trained.curve]),
        "chosen_pass": str(trained.chosen_pass),
        "trained_at": timestamps.get_utc_now().isoformat(),
    }
    content = safetensors.numpy.save(trained.weights, metadata)
    write_atomically(get_weights_path(home, key, trained.seed), content)


def load_seed(home: Home, key: str, seed: int) -> TrainedSeed:
    with safetensors.safe_open(get_weights_path(home, key, seed), "numpy") as file:
        metadata, names = file.metadata(), file.keys()
        weights = {name: file.get_tensor(name) for name in names}
    curve = [EpochMetrics(**metrics) for metrics in json.loads(metadata["curve"])]
    trained_at = datetime.fromisoformat(metadata["trained_at"])
    return TrainedSeed(seed, weights, curve, int(metadata["chosen_pass"]), trained_at)


def _is_readable(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "numpy"):
            return True
    except FileNotFoundError, safetensors.SafetensorError:
        return False
