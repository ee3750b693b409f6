"""The buffer of an on-policy algorithm, with generalized advantage estimation."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rlrobot.agents.module_state import NamedState, StatefulModule

FLOAT_BYTES = 4


class RolloutBatch(NamedTuple):
    """A minibatch. All but `state` and `action`, which are (rows, size), are (rows,)."""

    state: Tensor
    action: Tensor
    log_probability: Tensor
    advantage: Tensor
    value_target: Tensor
    valid_mask: Tensor

    def get_weights(self) -> Tensor:
        """Return the (rows,) weights of a mean over the valid rows."""
        return self.valid_mask / self.valid_mask.sum().clamp(min=1)


class RolloutBuffer(StatefulModule):
    """Holds `length` consecutive steps of `num_envs` environments.

    Attributes:
        storage: (length, num_envs, columns), whose columns are the fields of `RolloutBatch`.
        outcomes: (length, num_envs, 3): the reward, terminated and valid.
    """

    def __init__(self, length: int, num_envs: int, state_size: int, action_size: int) -> None:
        super().__init__()
        self.column_sizes = [state_size, action_size, 1, 1, 1, 1]
        self.storage = nn.Buffer(torch.zeros(length, num_envs, sum(self.column_sizes)))
        self.outcomes = nn.Buffer(torch.zeros(length, num_envs, 3))

    def get_named_state(self) -> NamedState:
        return {"storage": self.storage, "outcomes": self.outcomes}

    @staticmethod
    def count_bytes(length: int, num_envs: int, state_size: int, action_size: int) -> int:
        """Return the size of a buffer."""
        return length * num_envs * (state_size + action_size + 7) * FLOAT_BYTES

    def add_action(self, index: int, columns: Tensor) -> None:
        """Store the state, action and log-probability of step `index`, as (num_envs, size)."""
        self.storage[index, :, : columns.shape[1]] = columns

    def get_rows(self) -> RolloutBatch:
        """Return views of all length x num_envs rows."""
        return _split_columns(self.storage.flatten(0, 1), self.column_sizes)


class Minibatches(nn.Module):
    """A copy of a rollout, in shuffled minibatches for `epoch_count` epochs.

    Each epoch omits the rows that do not fill a minibatch.
    """

    def __init__(self, buffer: RolloutBuffer, batch_size: int, epoch_count: int) -> None:
        super().__init__()
        self._column_sizes = buffer.column_sizes
        self.rows = nn.Buffer(torch.zeros_like(buffer.storage.flatten(0, 1)))
        batch_size = min(batch_size, len(self.rows))
        self.count_per_epoch = len(self.rows) // batch_size
        shape = epoch_count * self.count_per_epoch, batch_size
        self.indices = nn.Buffer(torch.zeros(shape, dtype=torch.int64))

    def __len__(self) -> int:
        return len(self.indices)

    def shuffle(self, buffer: RolloutBuffer, generator: torch.Generator) -> None:
        """Copy the rows of `buffer`, and draw each epoch's order from `generator`."""
        self.rows.copy_(buffer.storage.flatten(0, 1))
        for epoch in self.indices.split(self.count_per_epoch):
            order = torch.randperm(len(self.rows), generator=generator, device=generator.device)
            epoch.copy_(order[: epoch.numel()].view_as(epoch))

    def get_batch(self, index: Tensor) -> RolloutBatch:
        """Return the minibatch at `index`, a tensor of shape (1,)."""
        return _split_columns(self.rows[self.indices[index][0]], self._column_sizes)


def _split_columns(rows: Tensor, column_sizes: list[int]) -> RolloutBatch:
    state, action, *scalars = rows.split(column_sizes, dim=1)
    return RolloutBatch(state, action, *(column[:, 0] for column in scalars))


def compute_gae(outcomes: Tensor, values: Tensor, discount: Tensor, gae_lambda: Tensor) -> Tensor:
    """Return (length, num_envs) advantages (Schulman et al., 2016, arXiv:1506.02438).

    Args:
        outcomes: (length, num_envs, 3): the reward, terminated and valid. The step after the end of
            an episode is invalid, so a truncated episode bootstraps from its last observation.
        values: (length + 1, num_envs) value estimates, the last for the state after the rollout.
        discount, gae_lambda: Scalars.
    """
    reward, terminated, valid_mask = outcomes.unbind(dim=2)
    advantage = valid_mask * (reward + discount * (1 - terminated) * values[1:] - values[:-1])
    decay = valid_mask * (1 - terminated) * discount * gae_lambda
    # A[t] = delta[t] + decay[t] * A[t + 1], as a parallel scan in log2(length) passes.
    offset = 1
    while offset < len(advantage):
        advantage[:-offset] += decay[:-offset] * advantage[offset:]
        decay[:-offset] = decay[:-offset] * decay[offset:]
        offset *= 2
    return advantage
