"""Plugins: the user-defined features, rewards, rules and data files of an experiment."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from types import ModuleType
from typing import Annotated, Any

import numpy as np
import polars as pl
from pydantic import ConfigDict, Field, NonNegativeInt

from features.time_series import build_talib_expression
from models.config import BaseConfig
from models.errors import ExperimentError
from models.simulation.rewards import Reward, RewardContext


class CodePlugin(BaseConfig):
    """An object in a user's Python file.

    It holds the file's source, so that workers and daily signals run the code that was tested.
    """

    file: str
    name: str
    source: str

    def build_expression(self) -> pl.Expr:
        with self._translate_errors():
            value = self._load_object()
            value = value() if callable(value) else value
        if not isinstance(value, pl.Expr):
            raise ExperimentError(
                f"{self} must be a Polars expression, or a function that "
                "takes no arguments and returns one."
            )
        return value

    def build_reward(self) -> Reward:
        with self._translate_errors():
            return Reward(self, tuple(getattr(self._load_object(), "features", ("price",))))

    def __call__(self, context: RewardContext) -> np.ndarray:
        with self._translate_errors():
            return np.broadcast_to(
                np.asarray(self._load_object()(context), float), context.steps.shape
            )

    def __str__(self) -> str:
        return f"{self.name} in {self.file}"

    def _load_object(self) -> Any:
        module = _load_module(self.file, self.source)
        if not hasattr(module, self.name):
            raise ExperimentError(f"{self.file} defines no '{self.name}'.")
        return getattr(module, self.name)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Raise any exception as an `ExperimentError` that gives the line in the user's file."""
        try:
            yield
        except ExperimentError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {frame.lineno}" for frame in frames if frame.filename == self.file]
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            raise ExperimentError(f"{self}{''.join(lines[-1:])}: {cause}") from None


@cache
def _load_module(file: str, source: str) -> ModuleType:
    """Execute `source` under a private module name, so a user's `models.py` shadows nothing."""
    module = ModuleType(f"_tradetrial_{sha256(source.encode()).hexdigest()[:16]}")
    sys.modules[module.__name__] = module
    exec(compile(source, file, "exec"), vars(module))
    return module


class TalibPlugin(BaseConfig):
    """A TA-Lib function. Any other key is one of its parameters."""

    model_config = ConfigDict(extra="allow")

    talib: str
    output: int | str | None = None

    def build_expression(self) -> pl.Expr:
        return build_talib_expression(self.talib, output=self.output, **self.model_extra or {})


class DataFileConfig(BaseConfig):
    """A user's file of dated values, for `columns` or `positions`."""

    file: str
    """A file, directory or zip, with a date column and perhaps a symbol column."""
    column: str | None = None
    """The header of the value column."""
    period: Annotated[str, Field(pattern=r"^[1-9]\d{0,2}(d|w|mo)$")] | None = None
    """The period that each value covers. By default it is inferred from the date spacing."""
    lag_days: NonNegativeInt = 0
    """The publication lag: days from the end of a value's period until it is available."""
    date_order: str | None = None
    """`dmy`, `mdy` or `ymd`, if the dates are ambiguous."""
    timezone: str | None = None
    """The time zone of timestamps that have no offset."""
