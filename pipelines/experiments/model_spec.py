"""The unit of training, and the fingerprint under which its weights are stored."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from models.rl.job import LEARNER_VERSION, TrainingJob
from models.simulation.market import Market
from models.simulation.splits import MIN_TRAINING_BARS
from pipelines.experiments.fingerprints import (
    FORMAT_1_DEFAULTS,
    compute_fingerprint,
    group_by_rules,
    hash_bars,
    hash_columns,
    hash_execution,
    to_canonical,
)


@dataclass(frozen=True)
class InstrumentPool:
    """Instruments that share a model. `symbol` or `asset_class` is set if it defines the pool."""

    symbols: tuple[str, ...]
    symbol: str | None = None
    asset_class: str | None = None


@dataclass(frozen=True)
class ModelSpec:
    """One agent on one pool in one fold, for all seeds."""

    agent: str
    pool: InstrumentPool
    job: TrainingJob

    @cached_property
    def data_shortage(self) -> str:
        """A message if there are too few training bars, else the empty string."""
        job = self.job
        bar_count = max(map(len, job.decisions("train")), default=0)
        if bar_count >= (required := max(MIN_TRAINING_BARS, job.settings.stretch)):
            return ""
        return (
            f"There is too little history to train {self.agent} on "
            f"{', '.join(self.pool.symbols[:5])} before {job.fold.test_start}: {bar_count} bars "
            f"are left after a warm-up of {job.warmup} and validation, and it needs {required}."
        )

    @cached_property
    def data_version(self) -> str:
        return _hash_market(self.job.market)[0]

    @cached_property
    def key(self) -> str:
        """A fingerprint of everything that can affect a seed's weights or learning curve."""
        job, market, fold = self.job, self.job.market, self.job.fold
        features = tuple(dict.fromkeys((*job.settings.features, *job.reward.features, "ewmsd")))
        markets = [market, job.hindsight] if job.hindsight else [market]
        return compute_fingerprint(
            {
                "version": LEARNER_VERSION,
                "learner": to_canonical(job.settings, FORMAT_1_DEFAULTS["learner"]),
                "reward": job.own_reward and job.own_reward.function,
                "dates": [fold.train_start, fold.validation_start, fold.test_start],
                "warmup": job.warmup,
                "account": to_canonical(market.account, FORMAT_1_DEFAULTS["account"]),
                "fill": market.fill,
                "device": job.device,
                "data": [[*_hash_market(m), hash_columns(m.frame, features)] for m in markets],
            }
        )

    def list_constant_features(self) -> list[str]:
        """The features that are constant or null on all the training bars."""
        names, bars = self.job.settings.features, np.concatenate(self.job.decisions("train"))
        scales = self.job.market.measure_features(names, bars)[1]
        return [name for name, scale in zip(names, scales, strict=True) if np.isinf(scale)]


def get_jobs_by_key(models: Iterable[ModelSpec]) -> dict[str, TrainingJob]:
    return {model.key: model.job for model in models}


@lru_cache(maxsize=2)  # the agents of one pool and fold call it consecutively
def _hash_market(market: Market) -> tuple[str, str]:
    """Fingerprints of the market's bars, and of how orders execute on them."""
    groups = group_by_rules(market.frame, market.account, market.fees)
    sample = market.select_instruments(symbols[0] for symbols in groups.values())
    return hash_bars(market.frame), hash_execution(groups, sample)
