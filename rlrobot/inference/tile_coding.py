"""A Q-table over tile-coded observations (Sutton and Barto, 2018, section 9.5.4)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from rlrobot.core.state import StateDict


@dataclass
class QTable:
    """Several tilings, each offset by a fraction of a cell. Q is the mean over the tilings.

    One tiling is a plain table. Observations are clipped to [`low`, `high`].

    Attributes:
        low, high, bins: (dimensions,) bounds and cell counts. A dimension with 1 bin is ignored.
        shifts: (tilings, dimensions) offsets, in cells.
        values: (cells of all tilings, outputs) action values.
    """

    uses_one_hot: ClassVar[bool] = False  # a discrete observation is given as its index

    low: np.ndarray
    high: np.ndarray
    bins: np.ndarray
    shifts: np.ndarray
    values: np.ndarray

    @cached_property
    def _grid_shape(self) -> np.ndarray:
        return self.bins + self.shifts.any(axis=0)  # an offset tiling needs one more cell

    @cached_property
    def _strides(self) -> np.ndarray:
        return np.cumprod([1, *self._grid_shape])

    @property
    def cell_count(self) -> int:
        """The number of cells in all tilings together."""
        return len(self.shifts) * math.prod(self._grid_shape.tolist())

    def find_cells(self, rows: np.ndarray) -> np.ndarray:
        """Return the (rows, tilings) cell indices of (rows, dimensions) observations."""
        position = np.clip((rows - self.low) / (self.high - self.low), 0, 1 - 1e-9) * self.bins
        index = (position[:, None] + self.shifts).astype(np.int64)
        return index @ self._strides[:-1] + self._strides[-1] * np.arange(len(self.shifts))

    def get_values(self, cells: np.ndarray) -> np.ndarray:
        """Return the (rows, outputs) action values of (rows, tilings) cell indices."""
        return np.einsum("rto->ro", self.values[cells]) / cells.shape[1]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Return the (rows, outputs) action values of (rows, dimensions) observations."""
        return self.get_values(self.find_cells(rows))

    def describe_architecture(self) -> dict[str, Any]:
        """Return the settings that two tables must share for one to load the other's values."""
        return {"state_bins": tuple(self.bins.tolist()), "tilings": len(self.shifts)}

    def state_dict(self) -> StateDict:
        """Return the arrays, as the entries of a policy file."""
        grid = {"low": self.low, "high": self.high, "bins": self.bins, "shifts": self.shifts}
        return grid | {"values": self.values}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        """Return the table whose `state_dict` is `state`."""
        return cls(state["low"], state["high"], state["bins"], state["shifts"], state["values"])


def make_tiling_shifts(tiling_count: int, is_continuous: np.ndarray) -> np.ndarray:
    """Return (tilings, dimensions) offsets in cells. Odd multiples avoid diagonal artifacts."""
    odd_multiples = 2 * np.cumsum(is_continuous) - 1
    shifts = np.arange(tiling_count)[:, None] * odd_multiples % tiling_count / tiling_count
    return shifts * is_continuous
