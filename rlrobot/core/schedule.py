"""Hyperparameters that change with the number of environment steps."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Schedule:
    """A value that moves from `initial` toward `final`. With `steps` = 0 it stays at `initial`.

    The remaining fraction of the distance after t environment steps is:

    - linear: max(1 - t / steps, 0)
    - inverse: min(steps / t, 1)
    - inverse_sqrt: 1 / sqrt(1 + t / steps)

    The value never rises above `maximum`.
    """

    initial: float
    final: float
    steps: float
    shape: Literal["linear", "inverse", "inverse_sqrt"] = "linear"
    maximum: float = float("inf")

    def get_value(self, step_count: int) -> float:
        """Return the value after `step_count` environment steps."""
        if not (self.steps and step_count):
            return self.initial
        if self.shape == "linear":
            remaining = max(1 - step_count / self.steps, 0)
        elif self.shape == "inverse":
            remaining = min(self.steps / step_count, 1)
        else:
            remaining = (1 + step_count / self.steps) ** -0.5
        return min(self.final + (self.initial - self.final) * remaining, self.maximum)
