"""An n-step replay buffer. It lives on the training device and has fixed shapes, so it traces."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rlrobot.agents.module_state import NamedState, StatefulModule
from rlrobot.agents.settings import AgentSettings

FLOAT_BYTES = 4


class Batch(NamedTuple):
    """n-step transitions, whose TD target is `reward + discount * value(next_state)`.

    A state is a critic observation: the actor's observation followed by any privileged inputs.
    """

    state: Tensor  # (rows, critic_observation_size)
    action: Tensor  # (rows, action size)
    reward: Tensor  # (rows,)
    discount: Tensor  # (rows,), zero after a termination
    next_state: Tensor


class ReplayBuffer(StatefulModule):
    """Steps wait in a queue for their n rewards, and then enter a circular `storage`.

    No transition starts at an invalid step or runs through one, so each ends at or before its
    episode's last observation.
    """

    def __init__(self, state_size: int, action_size: int, settings: AgentSettings) -> None:
        super().__init__()
        queue_shape = settings.return_steps, settings.worlds
        self.capacity = max(settings.replay_size, settings.worlds)
        self.batch_size, self.recency = settings.batch_size, settings.recency
        self.column_sizes = [state_size, action_size, 1, 1, state_size]
        # The queue, oldest first. An outcome is (reward, terminated, valid).
        self.pending_states = nn.Buffer(torch.zeros(*queue_shape, state_size))
        self.pending_actions = nn.Buffer(torch.zeros(*queue_shape, action_size))
        self.pending_outcomes = nn.Buffer(torch.zeros(*queue_shape, 3))
        # The last row is never sampled. Environments without a transition write to it.
        storage = torch.empty(self.capacity + 1, sum(self.column_sizes))
        self.storage = nn.Buffer(storage, persistent=False)
        self.storage[0] = 0
        self.added_count = nn.Buffer(torch.zeros((), dtype=torch.int64))

    def get_named_state(self) -> NamedState:
        return {
            "pending_states": self.pending_states,
            "pending_actions": self.pending_actions,
            "pending_outcomes": self.pending_outcomes,
            "added_count": self.added_count,
        }

    @staticmethod
    def count_bytes(state_size: int, action_size: int, settings: AgentSettings) -> int:
        """Return the size of a full buffer."""
        row_count = settings.replay_size + settings.return_steps * settings.worlds
        return row_count * (2 * state_size + action_size + 2) * FLOAT_BYTES

    def add_action(self, state: Tensor, action: Tensor) -> None:
        """Queue a (num_envs, state size) `state` and the (num_envs, action size) `action` in it."""
        _push(self.pending_states, state)
        _push(self.pending_actions, action)

    def add_outcome(self, outcome: Tensor, state: Tensor, discount: Tensor) -> None:
        """Queue the last action's (num_envs, 3) `outcome`, and store the oldest transitions.

        `state` is the state after that action.
        """
        reward, terminated, valid_mask = _push(self.pending_outcomes, outcome).unbind(dim=2)
        total, weight = torch.zeros_like(reward[0]), torch.ones_like(reward[0])
        is_running = torch.ones_like(valid_mask[0], dtype=torch.bool)
        next_state = self.pending_states[0]
        for step, later_state in enumerate([*self.pending_states[1:], state]):
            is_running = is_running & (valid_mask[step] > 0)
            total = torch.where(is_running, total + weight * reward[step], total)
            weight = torch.where(is_running, weight * discount * (1 - terminated[step]), weight)
            next_state = torch.where(is_running[:, None], later_state, next_state)

        first_step = self.pending_states[0], self.pending_actions[0]
        rows = torch.cat([*first_step, total[:, None], weight[:, None], next_state], dim=1)
        is_stored = valid_mask[0] > 0
        index = (self.added_count + is_stored.cumsum(dim=0) - 1) % self.capacity
        self.storage[torch.where(is_stored, index, self.capacity)] = rows
        self.added_count.add_(is_stored.sum())

    def get_filled_storage(self) -> Tensor:
        """Return a view of the stored transitions, one in each row."""
        return self.storage[: min(int(self.added_count), self.capacity)]

    def get_max_reward(self) -> Tensor:
        """Return the largest absolute n-step reward, or zero if the buffer is empty."""
        rewards = self.get_filled_storage()[:, sum(self.column_sizes[:2])]
        return rewards.abs().max() if len(rewards) else rewards.new_zeros(())

    def sample(self, batch_count: int) -> Batch:
        """Return `batch_count` concatenated batches, with density recency ** `self.recency`."""
        size = self.added_count.clamp(min=1, max=self.capacity)
        # The maximum of k + 1 uniform samples has that density. In float32, some rows of a large
        # buffer could never be sampled.
        shape = self.recency + 1, batch_count * self.batch_size
        recency = torch.rand(shape, dtype=torch.float64, device=self.storage.device).amax(dim=0)
        age = ((1 - recency) * size).long().minimum(size - 1)
        rows = self.storage[(self.added_count.clamp(min=1) - 1 - age) % self.capacity]
        state, action, reward, discount, next_state = rows.split(self.column_sizes, dim=1)
        return Batch(state, action, reward[:, 0], discount[:, 0], next_state)


def _push(queue: Tensor, newest: Tensor) -> Tensor:
    return queue.copy_(torch.cat([queue[1:], newest[None]]))
