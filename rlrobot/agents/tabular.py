"""What SARSA and Q-learning share: one Q-table, updated from all environments at once."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field

from rlrobot.agents.algorithm import (
    Algorithm,
    AlgorithmFactory,
    EnvSpec,
    ObservationFormat,
    Resources,
    Transition,
    describe_untrained_policy,
)
from rlrobot.agents.settings import Bins, RunnerSettings
from rlrobot.core import spaces
from rlrobot.core.errors import UsageError
from rlrobot.core.machine import MAX_NUM_ENVS, get_available_memory, require_memory
from rlrobot.core.schedule import Schedule
from rlrobot.core.settings import Range, to_tuple
from rlrobot.core.state import StateDict
from rlrobot.inference.actions import DiscreteActions
from rlrobot.inference.policy import Policy
from rlrobot.inference.tile_coding import QTable, make_tiling_shifts

# Without `state_bins`, the continuous dimensions share about this many cells in each tiling.
DEFAULT_CELL_COUNT = 10_000
MIN_BINS, MAX_BINS = 2, 12
# An unbounded dimension spans these quantiles of the warm-up's observations, plus a margin.
RANGE_QUANTILES, RANGE_MARGIN = (0.005, 0.995), 0.25
WARMUP_VECTOR_STEPS = 100
# With a discount of exactly 1, a loop that earns nothing ties with the path to the goal once the
# values converge, and the greedy policy may never arrive.
MAX_DISCOUNT = 0.9999
# The live table, the latest and the best policy's copies, and the file that is being written.
TABLE_COPY_COUNT = 4


class TabularSettings(RunnerSettings):
    """The settings of `sarsa` and `q-learning`."""

    worlds: int = Field(128, ge=1, le=MAX_NUM_ENVS)
    discount: float = Field(0.99, ge=0, le=1)
    """Discount factor (gamma). At most 0.9999 is applied."""
    learning_rate: float = Field(0.2, gt=0, le=1)
    """Step size (alpha)."""
    cooling_visits: int = Field(0, ge=0, le=10**12)
    """Once epsilon is final, a discrete state's alpha decays as 1 / sqrt(1 + updates / this)."""
    state_bins: Annotated[tuple[Annotated[int, Field(ge=1)], ...], BeforeValidator(to_tuple)] = ()
    """Cells along each dimension of the observation, or one number for all. 1 ignores it."""
    state_ranges: tuple[Range, ...] = ()
    """[low, high] for each dimension. By default its bounds, or its range during the warm-up."""
    tilings: int = Field(8, ge=1, le=256)
    """Number of offset grids in the tile coding. 1 is a plain table."""
    action_bins: Bins = (5,)
    """Discrete values of each continuous action: one number, or one for each dimension."""
    final_exploration: float = Field(0.02, ge=0, le=1)
    """Final probability of a random action on each head (epsilon). It starts at 1."""
    exploration_steps: float = Field(300_000.0, ge=0, le=1e12)
    """Steps over which epsilon decays linearly."""
    initial_value: float = 0.0
    """Initial value of every action. An optimistic value encourages exploration."""


class TabularAgent(Algorithm, AlgorithmFactory):
    """Epsilon-greedy TD control. An action's value is the mean over its heads, as in DQN.

    SARSA's target needs the next action, so each update is for the transition before the latest.
    """

    family = "tabular"
    Settings: ClassVar[type[TabularSettings]] = TabularSettings
    presets = {
        # As in Sutton and Barto's example 6.6.
        "paper": {
            "worlds": 1,
            "tilings": 1,
            "learning_rate": 0.5,
            "discount": 1,
            "final_exploration": 0.1,
            "exploration_steps": 0,
        },
    }

    def __init__(self, spec: EnvSpec, settings: TabularSettings, resources: Resources) -> None:
        assert isinstance(spec.actions, DiscreteActions)
        self.spec, self.settings, self.actions = spec, settings, spec.actions
        self.rng = np.random.default_rng(resources.seed)
        self.table, self._is_unbounded = _allocate_table(spec, settings)
        num_envs, final_epsilon = settings.worlds, settings.final_exploration
        initial_epsilon = 1 if settings.exploration_steps else final_epsilon
        self._epsilon = Schedule(initial_epsilon, final_epsilon, settings.exploration_steps)
        self.vector_step_count = 0
        warmup_length = WARMUP_VECTOR_STEPS * self._is_unbounded.any()
        self._warmup_observations = np.zeros((warmup_length, num_envs, len(self.table.bins)))
        # The latest cells and actions of each environment, and their (reward, terminated, valid).
        self._cells = np.zeros((num_envs, len(self.table.shifts)), np.int64)
        self._action = np.zeros((num_envs, self.actions.size), np.int64)
        self._outcome = np.zeros((num_envs, 3), np.float32)
        self._pending_update: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
        self._td_error = np.zeros(0)
        has_decay = settings.cooling_visits and spaces.get_bounds(spec.observation_space)[2].all()
        self._update_counts = np.zeros(self.table.values.size if has_decay else 0, np.int64)

    @abstractmethod
    def get_next_value(self, q_values: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Return the (num_envs, heads) bootstrap values.

        `q_values` is Q(s', .) as (num_envs, heads, actions), and `action` is (num_envs, heads).
        """

    @classmethod
    def get_observation_format(cls, settings: TabularSettings) -> ObservationFormat:
        return ObservationFormat(one_hot=False)

    @classmethod
    def estimate_memory(cls, spec: EnvSpec, settings: TabularSettings, steps: int | None) -> int:
        return TABLE_COPY_COUNT * min(_count_table_bytes(spec, settings), 2**60)

    def select_actions(self, observation: np.ndarray) -> np.ndarray:
        if self.vector_step_count < len(self._warmup_observations):
            self._measure_ranges(observation)
        cells, padding = self.table.find_cells(observation), self.actions.padding
        q_values = self.table.get_values(cells).reshape(-1, *padding.shape) + padding
        action = self._select_epsilon_greedy(q_values)
        if self.vector_step_count >= len(self._warmup_observations):
            reward, terminated, valid_mask = self._outcome.T
            next_value = (1 - terminated) * self.get_next_value(q_values, action).mean(axis=1)
            target = reward + min(self.settings.discount, MAX_DISCOUNT) * next_value
            is_valid = valid_mask > 0
            self._pending_update = self._cells[is_valid], self._action[is_valid], target[is_valid]
        self._cells, self._action = cells, action
        return action

    def record_transition(self, transition: Transition) -> None:
        self._outcome.T[:] = transition[:3]

    def update_parameters(self) -> None:
        if self._pending_update:
            self._apply_td_update(*self._pending_update)
        self.vector_step_count += 1

    def discard_last_transition(self) -> None:
        self._outcome[:] = 0

    def export_policy(self) -> Policy:
        table = self.table
        arrays = {"low": table.low.copy(), "high": table.high.copy(), "values": table.values.copy()}
        return self.spec.make_policy(replace(table, **arrays))

    def load_policy(self, policy: Policy) -> None:
        table = policy.network
        assert isinstance(table, QTable)
        self.table.low[:], self.table.high[:] = table.low, table.high
        self.table.values[:] = table.values
        # Use the final epsilon when fine-tuning.
        decay_length = math.ceil(self.settings.exploration_steps / self.settings.worlds)
        self.vector_step_count = max(decay_length, len(self._warmup_observations))

    def state_dict(self) -> StateDict:
        counters = {"vector_step_count": self.vector_step_count}
        return {**self._get_named_arrays(), **counters, "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for key, array in self._get_named_arrays().items():
            array[...] = state[key]
        self.vector_step_count = state["vector_step_count"]
        self.rng.bit_generator.state = state["rng"]

    def get_metrics(self) -> dict[str, float]:
        if not len(self._td_error):
            return {}
        td_error = float(np.abs(self._td_error).mean())
        return {"learning_rate": self.settings.learning_rate, "td_error": td_error}

    def check_divergence(self) -> bool:
        return False  # a Q-table may be too large to copy, so the last good one is that on disk

    def list_warnings(self) -> list[str]:
        first_update_step = max(len(self._warmup_observations), 1)
        if self.vector_step_count > first_update_step:
            return []
        cause = f"learning starts after {first_update_step * self.settings.worlds:,} steps"
        return [describe_untrained_policy(self.vector_step_count * self.settings.worlds, cause)]

    def _get_named_arrays(self) -> dict[str, np.ndarray]:
        arrays = {
            "low": self.table.low,
            "high": self.table.high,
            "values": self.table.values,
            "last_cells": self._cells,
            "last_action": self._action,
            "last_outcome": self._outcome,
            "warmup_observations": self._warmup_observations,
        }
        return arrays | ({"update_counts": self._update_counts} if self._update_counts.size else {})

    def _select_epsilon_greedy(self, q_values: np.ndarray) -> np.ndarray:
        """Ties are broken at random."""
        epsilon = self._epsilon.get_value(self.vector_step_count * self.settings.worlds)
        is_greedy = q_values == q_values.max(axis=2, keepdims=True)
        greedy_action = np.where(is_greedy, self.rng.random(q_values.shape), -1).argmax(axis=2)
        explore_sample, action_sample = self.rng.random((2, *greedy_action.shape))
        random_action = (action_sample * self.actions.head_sizes).astype(np.int64)
        return np.where(explore_sample < epsilon, random_action, greedy_action)

    def _apply_td_update(self, cells: np.ndarray, action: np.ndarray, target: np.ndarray) -> None:
        """Q(s, a) += alpha * (target - Q(s, a)). Updates of the same entry are averaged."""
        settings, (head_count, head_size) = self.settings, self.actions.padding.shape
        columns = np.arange(head_count) * head_size + action
        entries = cells[:, :, None] * head_count * head_size + columns[:, None, :]
        values = self.table.values.reshape(-1)
        self._td_error = target - values[entries].mean(axis=(1, 2))
        updated, inverse = np.unique(entries.ravel(), return_inverse=True)
        total = np.bincount(inverse, np.repeat(self._td_error, head_count * entries.shape[1]))
        # While epsilon decays, the values that SARSA learns are still changing.
        is_epsilon_final = self.vector_step_count * settings.worlds >= settings.exploration_steps
        if self._update_counts.size and is_epsilon_final:
            total = total / np.sqrt(1 + self._update_counts[updated] / settings.cooling_visits)
            self._update_counts[updated] += 1
        values[updated] += settings.learning_rate * total / np.bincount(inverse)

    def _measure_ranges(self, observation: np.ndarray) -> None:
        self._warmup_observations[self.vector_step_count] = observation
        if self.vector_step_count == len(self._warmup_observations) - 1:
            low, high = np.quantile(self._warmup_observations, RANGE_QUANTILES, axis=(0, 1))
            margin = np.where(high > low, RANGE_MARGIN * (high - low), 1)
            np.copyto(self.table.low, low - margin, where=self._is_unbounded)
            np.copyto(self.table.high, high + margin, where=self._is_unbounded)


def _count_table_bytes(spec: EnvSpec, settings: TabularSettings) -> int:
    cell_count = _make_grid(spec, settings)[0].cell_count
    return cell_count * spec.actions.output_size * np.float32().nbytes


def _allocate_table(spec: EnvSpec, settings: TabularSettings) -> tuple[QTable, np.ndarray]:
    """Return the table, and a mask of the dimensions whose range the warm-up must measure."""
    table, is_unbounded = _make_grid(spec, settings)
    require_memory(
        f"A Q-table over {len(table.bins)} dimensions, with {spec.actions.output_size} action "
        "values a cell,",
        _count_table_bytes(spec, settings),
        get_available_memory(),
        "Lower state_bins (1 ignores a dimension), action_bins or tilings, or use dqn.",
    )
    if spec.observation_offset is not None:  # observations are relative to it
        for bound in (table.low, table.high):
            bound -= np.where(is_unbounded, 0, spec.observation_offset)
    shape = table.cell_count, spec.actions.output_size
    return replace(table, values=np.full(shape, settings.initial_value, np.float32)), is_unbounded


def _make_grid(spec: EnvSpec, settings: TabularSettings) -> tuple[QTable, np.ndarray]:
    """Return a table without values, and the mask of its unbounded dimensions."""
    low, high, counts = spaces.get_bounds(spec.observation_space)
    is_continuous, size = counts == 0, len(counts)
    for name in ("state_bins", "state_ranges"):
        if len(getattr(settings, name)) not in (0, 1, size):
            raise UsageError(f"{name} needs one entry, or one for each of {size} dimensions.")
    default_bins = int(DEFAULT_CELL_COUNT ** (1 / max(is_continuous.sum(), 1)))
    bins = np.broadcast_to(settings.state_bins or np.clip(default_bins, MIN_BINS, MAX_BINS), size)
    bins = np.where(is_continuous | (bins == 1), bins, counts).astype(np.int64)
    if settings.state_ranges:
        ranges = np.broadcast_to(settings.state_ranges, (size, 2))
        if (ranges[:, 0] >= ranges[:, 1]).any():
            raise UsageError("Each of state_ranges must be [low, high], with low below high.")
        low, high = np.where(is_continuous, ranges.T, [low, high])
    is_unbounded = ~((high > low) & (high - low < np.finfo(np.float32).max))
    low, high = np.where(is_unbounded, -1.0, low), np.where(is_unbounded, 1.0, high)

    is_tiled = is_continuous & (bins > 1)
    shifts = make_tiling_shifts(settings.tilings if is_tiled.any() else 1, is_tiled)
    return QTable(low, high, bins, shifts, np.empty((0, 0), np.float32)), is_unbounded & is_tiled
