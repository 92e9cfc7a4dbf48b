"""What every analysis returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from interp_physics.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Result(ABC):
    table: pd.DataFrame
    """Tidy. `low` and `high` bound a 95% bootstrap interval over trajectories."""

    @abstractmethod
    def plot(self, ax: Axes | None = None) -> Axes: ...

    def where(self, **values: Any) -> pd.DataFrame:
        """The rows that have these values."""
        return self.table[(self.table[list(values)] == pd.Series(values, dtype=object)).all(axis=1)]

    def row(self, **values: Any) -> pd.Series:
        """The one row that has these values."""
        rows = self.where(**values)
        if len(rows) != 1:
            raise InputError(f"{len(rows)} rows of the table match {values}; exactly one must.")
        return rows.iloc[0]

    def __repr__(self) -> str:
        return f"{type(self).__name__}\n{self.table}"
