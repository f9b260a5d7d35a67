"""A replay buffer for each member. It stores the indices of bars, never their features."""

import numpy as np

from models.rl.algorithms.collector import Experience
from models.rl.config.algorithms import DqnConfig
from models.rl.networks.population import SeedGenerators

MIN_PRIORITY = 1e-6


class ReplayBuffer:
    """A ring buffer of `capacity` sequences."""

    def __init__(self, config: DqnConfig, capacity: int, generators: SeedGenerators) -> None:
        self.config, self.capacity, self.generators = config, capacity, generators
        self.members = np.arange(len(generators))[:, None]
        self.fields: list[np.ndarray] = []  # those of `Experience`, each [member, capacity, ...]
        self.added_count = 0
        self.is_prioritised = config.replay in ("sliced", "proportional")
        self.errors = np.zeros(
            (len(generators), capacity)
        )  # absolute TD errors, when last replayed
        self.max_error = np.ones((len(generators), 1))

    def __len__(self) -> int:
        return min(self.added_count, self.capacity)

    def add(self, experience: Experience) -> None:
        """Stores a rollout's sequences over the oldest, with the maximum priority."""
        member_count, env_count, sequence_count = experience.starts.shape
        indices = (self.added_count + np.arange(env_count * sequence_count)) % self.capacity
        self.added_count += len(indices)
        if not self.fields:
            shape = (member_count, self.capacity)
            self.fields = [np.zeros((*shape, *new.shape[3:]), new.dtype) for new in experience]
        for field, new in zip(self.fields, experience, strict=True):
            field[:, indices] = new.reshape(member_count, len(indices), *new.shape[3:])
        self.errors[:, indices] = self.max_error

    def sample_indices(
        self, batch_count: int, batch_size: int, progress: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Chooses sequences to replay.

        Args:
            batch_count: The number of minibatches.
            batch_size: The sequences in each.
            progress: The share of training that is done, which anneals the importance exponent.

        Returns:
            `[member, batch_count * batch_size]` indices, and their importance weights.
        """
        size, count, method = len(self), batch_count * batch_size, self.config.replay
        weights = np.ones((len(self.members), count), np.float32)
        if method == "sweep":
            permutations = self.generators.draw(lambda generator: generator.permutation(size))
            return permutations.take(np.arange(count), axis=1, mode="wrap"), weights
        draws = self.generators.draw(lambda generator: generator.random(count))
        if method == "uniform":
            return (draws * size).astype(int), weights
        errors = self.errors[:, :size]
        if method == "sliced":  # a minibatch takes one from each quantile of the errors
            strata = np.tile(np.arange(batch_size), batch_count)
            ranks = ((strata + draws) * size / batch_size).astype(int)
            return np.argsort(errors, axis=1, kind="stable")[self.members, ranks], weights

        priorities = (errors + MIN_PRIORITY) ** self.config.priority_exponent
        pairs = zip(priorities.cumsum(axis=1), draws, strict=True)
        indices = np.stack([totals.searchsorted(own * totals[-1]) for totals, own in pairs])
        beta = self.config.importance_exponent
        importance = priorities[self.members, indices] ** -(beta + (1 - beta) * progress)
        return indices, (importance / importance.max(axis=1, keepdims=True)).astype(np.float32)

    def get_batch(self, indices: np.ndarray) -> Experience:
        flat_indices = self.members * self.capacity + indices  # `take` is far faster than indexing
        flat = (f.reshape(f.shape[0] * f.shape[1], *f.shape[2:]) for f in self.fields)
        return Experience(*(field.take(flat_indices, axis=0) for field in flat))

    def update_priorities(self, indices: np.ndarray, errors: np.ndarray) -> None:
        self.errors[self.members, indices] = errors
        self.max_error = np.maximum(self.max_error, errors.max(axis=1, keepdims=True))
