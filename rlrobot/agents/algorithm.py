"""The interface between the runner and a learning algorithm."""

import platform
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from gymnasium import Space

from rlrobot.agents.presets import Presets
from rlrobot.agents.settings import RunnerSettings
from rlrobot.core.errors import UsageError
from rlrobot.core.mirror import Symmetry
from rlrobot.core.state import StateDict
from rlrobot.inference.actions import ActionCodec, make_action_codec
from rlrobot.inference.mlp import NumpyMLP
from rlrobot.inference.policy import Policy
from rlrobot.inference.tile_coding import QTable


@dataclass(frozen=True)
class EnvSpec:
    """What an algorithm knows of its environment.

    Attributes:
        observation_size: The number of leading columns of a critic observation that the actor sees.
        critic_observation_size: Those columns and the privileged ones.
        observation_offset: (observation_size,) values subtracted from each observation, or None.
        symmetry: The task's left-right symmetry, if it has one and the settings ask for it.
        observation_gains: (critic_observation_size,) deviations after normalization, or None for 1.
    """

    observation_space: Space
    actions: ActionCodec
    observation_size: int
    critic_observation_size: int
    observation_offset: np.ndarray | None = None
    symmetry: Symmetry | None = None
    observation_gains: np.ndarray | None = None

    def make_policy(self, network: NumpyMLP | QTable) -> Policy:
        """Return the policy that applies `network` to this environment's observations."""
        return Policy(self.observation_space, self.actions, network, self.observation_offset)


class ObservationFormat(NamedTuple):
    """How observations are flattened for an algorithm."""

    one_hot: bool = True  # or else a discrete observation is its index
    privileged: bool = False  # whether info["privileged"] is appended
    use_offset: bool = True  # whether values too large for float32 are relative to the first


class Resources(NamedTuple):
    """The torch device, such as "cuda:0", the thread budget and the seed of a run.

    Graphs are compiled after `uncompiled_steps`, or with None as soon as the compiler is done.
    """

    device: str = "cpu"
    threads: int = 1
    seed: int = 0
    uncompiled_steps: int | None = 0


class Transition(NamedTuple):
    """The result of the last actions, with one row for each environment.

    A row is invalid if its step only reset the environment, or if the physics diverged. After a
    termination or truncation, `next_observation` is the episode's true last observation, and the
    following row is invalid.
    """

    reward: np.ndarray
    terminated: np.ndarray
    valid_mask: np.ndarray
    next_observation: np.ndarray  # (num_envs, critic_observation_size), float32


class AlgorithmFactory:
    """The class members by which a registered agent is configured and its algorithm created."""

    Settings: ClassVar[type[RunnerSettings]] = RunnerSettings
    presets: ClassVar[Presets] = {}
    # The entry of `Task.training` that applies, before the entry with the agent's own name.
    family: ClassVar[str] = ""
    supports_cuda: ClassVar[bool] = False

    @classmethod
    def make_action_codec(cls, space: Space, settings: Any, agent_name: str) -> ActionCodec:
        """Return the agent's actions for `space`. They are discrete if it has `action_bins`."""
        return make_action_codec(space, getattr(settings, "action_bins", None), agent_name)

    @classmethod
    def get_observation_format(cls, settings: Any) -> ObservationFormat:
        """Return how the runner must flatten observations."""
        return ObservationFormat()

    @classmethod
    def count_background_threads(cls, settings: Any, resources: Resources) -> int:
        """Return how many threads the algorithm uses while the environments step."""
        return 0

    @classmethod
    def estimate_memory(cls, spec: EnvSpec, settings: Any, steps: int | None) -> int:
        """Return the peak bytes of buffers and tables in a run of `steps` environment steps."""
        return 0

    @classmethod
    @contextmanager
    def open_algorithm(
        cls, spec: EnvSpec, settings: Any, resources: Resources
    ) -> Iterator["Algorithm"]:
        """Yield the algorithm, and release its resources afterwards."""
        yield cls(spec, settings, resources)  # type: ignore[call-arg,misc]


class Algorithm(Protocol):
    """A learning algorithm, which owns its parameters and its buffer.

    In each step the runner calls `select_actions`, steps the environments, and then calls
    `record_transition` and `update_parameters`. All arrays are NumPy's.
    """

    @abstractmethod
    def select_actions(self, observation: np.ndarray) -> np.ndarray:
        """Return exploratory actions for a (num_envs, critic_observation_size) `observation`.

        They have the shape (num_envs, spec.actions.size), and are in [-1, 1] or are indices.
        """

    @abstractmethod
    def record_transition(self, transition: Transition) -> None:
        """Store the result of the last actions. Its arrays are valid until the next step."""

    @abstractmethod
    def update_parameters(self) -> None:
        """Make the updates that are due after this step."""

    @abstractmethod
    def export_policy(self) -> Policy:
        """Return a copy of the deterministic policy."""

    @abstractmethod
    def state_dict(self) -> StateDict:
        """Return all the state that further training depends on."""

    @abstractmethod
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the result of `state_dict`."""

    def discard_last_transition(self) -> None:
        """Do not link the last transition to the next observation, which starts new episodes."""

    def finish_training(self) -> None:
        """Called when training has ended without an error or an interrupt."""

    def load_policy(self, policy: Policy) -> None:
        """Start from the parameters of a saved `policy` that has the same architecture."""
        raise UsageError(f"{type(self).__name__} has no load_policy, so it cannot use start_from.")

    def get_metrics(self) -> dict[str, float]:
        """Return scalars of the latest update, which are logged as learning/NAME."""
        return {}

    def check_divergence(self) -> bool:
        """Raise `DivergenceError`, or return whether to keep the policy as the last good one."""
        return True

    def list_warnings(self) -> list[str]:
        """Return what anyone who uses the policy must know, such as that it is untrained."""
        return []

    def describe_hardware(self) -> dict[str, Any]:
        """Return the `hardware` entry of run.json."""
        processor = {"device": "cpu", "name": platform.machine()}
        return processor | {"precision": "float32", "compiled": False}


def describe_untrained_policy(step_count: int, cause: str) -> str:
    """Return the warning for a policy that has had no update in `step_count` steps."""
    return f"The policy has had no update in {step_count:,} steps: {cause}."
