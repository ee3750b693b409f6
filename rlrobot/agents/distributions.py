"""Action distributions, as functions of an actor's (rows, output_size) outputs."""

import math

import torch
from torch import Tensor, nn

from rlrobot.agents.module_state import NamedState, StatefulModule
from rlrobot.agents.networks import select_by_index
from rlrobot.inference.actions import DiscreteActions

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
# Finite, so that a padded action's probability times its log-probability is 0 and not NaN.
PADDING_LOGIT = -1e9


class Gaussian(StatefulModule):
    """A diagonal Gaussian whose standard deviation is learned and independent of the state.

    The action is the tanh of a sample. Probabilities are those of the sample, since the Jacobian
    of tanh cancels in a ratio.
    """

    def __init__(self, size: int, initial_std: float) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.full((size,), math.log(initial_std)))

    def get_named_state(self) -> NamedState:
        return {"log_std": self.log_std}

    def sample(self, mean: Tensor) -> Tensor:
        """Return (rows, size) samples."""
        return mean + self.log_std.exp() * torch.randn_like(mean)

    def to_action(self, sample: Tensor) -> Tensor:
        """Return the (rows, size) actions in [-1, 1] for `sample`."""
        return sample.tanh()

    def compute_log_prob(self, mean: Tensor, sample: Tensor) -> Tensor:
        """Return the (rows,) log-densities of `sample`."""
        z_score = (sample - mean) * (-self.log_std).exp()
        return (-0.5 * z_score.square() - self.log_std - LOG_SQRT_2PI).sum(dim=1)

    def compute_entropy(self, mean: Tensor) -> Tensor:
        """Return the (rows,) entropies in nats."""
        return (self.log_std + 0.5 + LOG_SQRT_2PI).sum().expand(len(mean))


class Categorical(StatefulModule):
    """An independent categorical distribution for each head of `actions`."""

    def __init__(self, actions: DiscreteActions) -> None:
        super().__init__()
        padding = torch.tensor(actions.padding).float().clamp(min=PADDING_LOGIT)
        self.padding = nn.Buffer(padding, persistent=False)

    def sample(self, logits: Tensor) -> Tensor:
        """Return (rows, heads) indices as floats, by the Gumbel-max method."""
        log_probs = self._normalize(logits)
        return (log_probs - (-torch.rand_like(log_probs).log()).log()).argmax(dim=2).float()

    def to_action(self, sample: Tensor) -> Tensor:
        """Return `sample`, which is already the (rows, heads) action."""
        return sample

    def compute_log_prob(self, logits: Tensor, sample: Tensor) -> Tensor:
        """Return the (rows,) log-probabilities of `sample`."""
        return select_by_index(self._normalize(logits), sample).sum(dim=1)

    def compute_entropy(self, logits: Tensor) -> Tensor:
        """Return the (rows,) entropies in nats."""
        log_probs = self._normalize(logits)
        return -(log_probs.exp() * log_probs).sum(dim=(1, 2))

    def _normalize(self, logits: Tensor) -> Tensor:
        return (logits.unflatten(1, self.padding.shape) + self.padding).log_softmax(dim=2)
