"""Converts an agent's actions to those of an environment's action space."""

from collections.abc import Sequence

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from rlrobot.core.errors import UsageError
from rlrobot.core.spaces import get_category_counts

# With more combinations than this, each action dimension gets its own head.
MAX_JOINT_ACTIONS = 128


class ContinuousActions:
    """The agent's actions are in [-1, 1], and are scaled to the bounds of a Box."""

    bins = None

    def __init__(self, space: Box) -> None:
        low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
        unbounded = np.flatnonzero(~(high - low < np.finfo(np.float32).max))
        if len(unbounded):
            index = unbounded[0]
            raise UsageError(
                f"Action dimension {index} has the bounds [{low[index]}, {high[index]}], and they "
                "must be finite. Give the environment's action space finite bounds."
            )
        self.space = space
        self.size = self.output_size = len(low)
        self.center, self.half_range = (high + low) / 2, (high - low) / 2
        self._is_integer = space.dtype.kind != "f"

    def select_deterministic(self, outputs: np.ndarray) -> np.ndarray:
        """Return the (rows, size) actions in [-1, 1] for a network's (rows, size) outputs."""
        return np.tanh(outputs)

    def decode(self, actions: np.ndarray) -> np.ndarray:
        """Return (rows, size) actions in [-1, 1] as a batch of the action space."""
        values = (self.center + self.half_range * actions).reshape(-1, *self.space.shape)
        values = values.round() if self._is_integer else values
        return np.minimum(np.maximum(values, self.space.low), self.space.high).astype(
            self.space.dtype
        )


class DiscreteActions:
    """The agent selects one index on each of `size` heads. A Box is discretized into `bins`.

    Attributes:
        levels: The number of values in each dimension of the action space.
        is_joint: Whether one head enumerates all combinations of those values.
        head_sizes: The number of actions of each head.
        padding: (heads, largest head size), 0 for a valid index and -inf beyond a head's size.
    """

    def __init__(self, space: Box | Discrete | MultiDiscrete, bins: Sequence[int]) -> None:
        self.space, self.bins = space, list(bins)
        if isinstance(space, Box):
            self._box = ContinuousActions(space)
            if len(bins) not in (1, self._box.size):
                raise UsageError(
                    f"action_bins must be one number or {self._box.size}, not {len(bins)} numbers."
                )
            self.levels = np.broadcast_to(bins, self._box.size)
        else:
            self.levels = get_category_counts(space)
        combinations = np.prod(self.levels, dtype=float)
        self.is_joint = combinations <= MAX_JOINT_ACTIONS
        self.head_sizes = np.array([int(combinations)]) if self.is_joint else self.levels
        self.size = len(self.head_sizes)
        is_valid = np.arange(self.head_sizes.max()) < self.head_sizes[:, None]
        self.padding = np.where(is_valid, 0, -np.inf)
        self.output_size = self.padding.size

    def select_deterministic(self, outputs: np.ndarray) -> np.ndarray:
        """Return the (rows, heads) greedy indices for (rows, output_size) values or logits."""
        return (outputs.reshape(-1, *self.padding.shape) + self.padding).argmax(axis=2)

    def list_actions(self) -> np.ndarray:
        """Return what each index stands for, in the environment's units.

        With one head, that is a (head size, *action shape) batch of actions. Otherwise it is the
        (heads, largest head size) values of each dimension, with NaN beyond a head's size.
        """
        indices = np.minimum(np.arange(self.head_sizes.max())[:, None], self.head_sizes - 1)
        actions = self.decode(indices)
        if self.size == 1:
            return actions
        return np.where(self.padding == 0, actions.reshape(indices.shape).T, np.nan)

    def decode(self, actions: np.ndarray) -> np.ndarray:
        """Return (rows, heads) indices as a batch of the action space."""
        index = actions.astype(np.int64)
        if self.is_joint:
            index = np.stack(np.unravel_index(index[:, 0], tuple(self.levels)), axis=1)
        if isinstance(self.space, Box):
            return self._box.decode(2 * index / (self.levels - 1) - 1)
        return (index.reshape(-1, *(self.space.shape or ())) + self.space.start).astype(
            self.space.dtype
        )


ActionCodec = ContinuousActions | DiscreteActions


def make_action_codec(space: Space, bins: Sequence[int] | None, agent_name: str) -> ActionCodec:
    """Return discrete actions for `space` if `bins` is given, and else continuous ones."""
    if not isinstance(space, Box | Discrete | MultiDiscrete):
        raise UsageError(
            f"{type(space).__name__} actions are not supported. Use Box, Discrete or MultiDiscrete."
        )
    if bins is not None:
        return DiscreteActions(space, bins)
    if not isinstance(space, Box):
        raise UsageError(
            f"{agent_name} needs Box actions, not {space}. Use ppo, dqn, sarsa or q-learning."
        )
    return ContinuousActions(space)
