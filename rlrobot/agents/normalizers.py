"""Running statistics that normalize observations, rewards and returns."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from rlrobot.agents.module_state import NamedState, StatefulModule
from rlrobot.inference.mlp import OBSERVATION_CLIP

# The minimum scale, which keeps a constant input from being amplified when it first varies.
MIN_SCALE = 1e-4
# For an input in small units, the minimum is this fraction of its own root mean square instead.
MIN_RELATIVE_SCALE = 0.1
# An input this much smaller than the largest one is the rounding error of a constant zero.
ROUNDING_ERROR = 1e-13
# Statistics that are loaded from a policy count as this many samples.
LOADED_SAMPLE_COUNT = 1_000_000
FULL_WEIGHT_AUTOCORRELATION = 0.5
MIN_INPUT_WEIGHT = 0.1


class RunningMeanStd(StatefulModule):
    """The mean and standard deviation of `size` columns (Chan et al.'s parallel update).

    Columns after `observation_size` keep `MIN_SCALE`, since a privileged input may ramp from 0.
    `gains`, (size,), are the columns' deviations after normalization, and default to 1.
    """

    def __init__(
        self, size: int, observation_size: int | None = None, gains: ArrayLike | None = None
    ) -> None:
        super().__init__()
        self.gains = nn.Buffer(
            torch.ones(size) if gains is None else torch.tensor(gains), persistent=False
        )
        is_observed = torch.arange(size) < (observation_size or size)
        self.is_observed = nn.Buffer(is_observed, persistent=False)
        self.count = nn.Buffer(torch.zeros(size, dtype=torch.float64))
        self.running_mean = nn.Buffer(torch.zeros(size, dtype=torch.float64))
        self.running_variance = nn.Buffer(torch.zeros(size, dtype=torch.float64))
        self.mean = nn.Buffer(torch.zeros(size))
        self.scale = nn.Buffer(torch.ones(size))

    def get_named_state(self) -> NamedState:
        return {
            "count": self.count,
            "running_mean": self.running_mean,
            "running_variance": self.running_variance,
            "mean": self.mean,
            "scale": self.scale,
        }

    def update(self, rows: Tensor, weight: Tensor | float = 1) -> None:
        """Add (rows, size) samples. `weight` is a further factor on each column's gain."""
        self.count.add_(len(rows))
        fraction = len(rows) / self.count
        deviation = rows.double() - self.running_mean
        mean_change = fraction * deviation.mean(dim=0)
        added_variance = fraction * deviation.square().mean(dim=0) - mean_change.square()
        self.running_variance.copy_((1 - fraction) * self.running_variance + added_variance)
        self.running_mean.add_(mean_change)
        self.mean.copy_(self.running_mean)
        self.scale.copy_(self.get_floored_variance().sqrt() / (weight * self.gains))

    def get_floored_variance(self) -> Tensor:
        """Return each column's variance plus the square of its minimum scale."""
        variance = self.running_variance.clamp(min=0)
        mean_square = variance + self.running_mean.square()
        is_signal = self.is_observed & (mean_square > ROUNDING_ERROR**2 * mean_square.max())
        floor = (MIN_RELATIVE_SCALE**2 * mean_square).clamp(max=MIN_SCALE**2)
        return variance + torch.where(is_signal, floor, MIN_SCALE**2)

    def load_statistics(self, mean: Tensor, scale: Tensor) -> None:
        """Set the statistics of the first `len(mean)` columns, so that they change only slowly."""
        columns = slice(len(mean))
        self.count[columns] = LOADED_SAMPLE_COUNT
        self.mean[columns] = self.running_mean[columns] = mean
        self.scale[columns] = scale
        self.running_variance[columns] = (scale.double() * self.gains[columns]) ** 2
        floor = self.get_floored_variance() - self.running_variance
        self.running_variance[columns] -= floor[columns]

    def normalize(self, rows: Tensor) -> Tensor:
        """Return (rows, size) values standardized and clipped."""
        return ((rows - self.mean) / self.scale).clamp(-OBSERVATION_CLIP, OBSERVATION_CLIP)


class AutocorrelationWeights(StatefulModule):
    """A weight for each of `size` inputs, which rises with its one-step autocorrelation.

    Under random actions, contact forces are noise or zero. At unit variance they would dominate.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.count = nn.Buffer(torch.zeros(()))
        self.squared_changes = nn.Buffer(torch.zeros(size))
        self.weight = nn.Buffer(torch.ones(size))

    def get_named_state(self) -> NamedState:
        return {"count": self.count, "squared_changes": self.squared_changes, "weight": self.weight}

    def update(self, change: Tensor, mask: Tensor, statistics: RunningMeanStd) -> None:
        """Add the (num_envs, size) change over one step, for the environments in `mask`."""
        self.count.add_(mask.sum())
        self.squared_changes.add_((mask[:, None] * change.square()).sum(dim=0))
        # The mean squared change is 2 * variance * (1 - autocorrelation).
        half_mean_square = self.squared_changes / (2 * self.count.clamp(min=1))
        autocovariance = statistics.running_variance - half_mean_square
        autocorrelation = autocovariance / statistics.get_floored_variance()
        weight = (autocorrelation / FULL_WEIGHT_AUTOCORRELATION).clamp(MIN_INPUT_WEIGHT, 1)
        self.weight.copy_(torch.where(mask.any(), weight, self.weight))


class RewardNormalizer(StatefulModule):
    """Divides rewards by the running root mean square of the discounted return."""

    def __init__(self, num_envs: int) -> None:
        super().__init__()
        self.returns = nn.Buffer(torch.zeros(num_envs))
        self.statistics = RunningMeanStd(1)

    def get_named_state(self) -> NamedState:
        return {"returns": self.returns, "statistics": self.statistics}

    def update(self, reward: Tensor, valid_mask: Tensor, discount: Tensor) -> None:
        """Add one step's (num_envs,) rewards. An invalid step resets that environment's return."""
        self.returns.copy_(valid_mask * (discount * self.returns + reward))
        self.statistics.update(self.returns[:, None])

    def normalize(self, reward: Tensor) -> Tensor:
        """Return (rows,) rewards scaled so that the discounted return has unit RMS."""
        return reward / torch.hypot(self.statistics.mean, self.statistics.scale)
