"""Features as a network reads them: standardised, finite, and 0 before a series starts."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from models.rl.config import AgentConfig
from models.simulation.market import Market

CLIP = 5.0  # standard deviations


class Scaler(NamedTuple):
    mean: np.ndarray  # [feature]
    std: np.ndarray  # [feature]; infinite for one that never varied, which then stays 0

    @classmethod
    def fit(cls, market: Market, config: AgentConfig, bars: np.ndarray) -> Scaler:
        return cls(*market.measure_features(config.features, bars))


class Observations:
    """All of a market's features in one tensor, from which windows are gathered."""

    def __init__(
        self, market: Market, config: AgentConfig, scaler: Scaler, device: str = "cpu"
    ) -> None:
        values = market.frame.select(config.features).to_numpy()
        if config.scale_inputs:
            values = ((values - scaler.mean) / scaler.std).clip(-CLIP, CLIP)
        self.window, self.feature_count = config.window, values.shape[1]

        # Rows of zeros between the instruments keep one's window out of another's bars.
        padding = config.window + config.stretch
        lengths = [len(instrument.bars) for instrument in market.instruments]
        offsets = padding * np.repeat(np.arange(1, len(lengths) + 1), lengths)
        rows = np.arange(len(values)) + offsets
        table = np.zeros((rows[-1] + padding + 1, self.feature_count), np.float32)
        table[rows] = np.nan_to_num(values)
        self._table = torch.from_numpy(table).flatten().to(device)
        self._window_starts = rows - config.window + 1
        self._device = device

    def get_history(self, bars: np.ndarray, sequence_length: int) -> Tensor:
        """The features that a sequence of decisions needs.

        Args:
            bars: `[...]`, the first decision bar of each sequence.
            sequence_length: The number of decisions in a sequence.

        Returns:
            `[..., window + sequence_length - 1, feature]`.
        """
        size = (self.window + sequence_length - 1) * self.feature_count
        histories = self._table.unfold(0, size, self.feature_count)
        starts = torch.from_numpy(self._window_starts[bars.ravel()]).to(self._device)
        return histories.index_select(0, starts).view(*bars.shape, -1, self.feature_count)
