"""The interface of a task: named terms and hooks, on arrays whose first axis is the environment."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Protocol

import mujoco
import numpy as np

from rlrobot.core.errors import UsageError, make_unknown_name_error
from rlrobot.core.mirror import AsymmetryError, Mirror
from rlrobot.core.state import StateDict
from rlrobot.mdp.attribute_state import load_attributes, save_attributes
from rlrobot.mdp.state_slice import StateSlice
from rlrobot.mdp.suite import EvalSuite
from rlrobot.mdp.term_config import (
    TaskSettings,
    TermConfig,
    name_reward_terms,
    record_terms,
    resolve_terms,
)
from rlrobot.mdp.term_runner import TermRunner
from rlrobot.mdp.terms import Term
from rlrobot.rendering.views import View
from rlrobot.sim.simulation import Simulation

Terms = dict[str, Term | Callable[..., Any]]
Hyperparameters = dict[str, dict[str, Any]]

_DISCOUNT_KEYS = {"discount", "late_discount"}


class EpisodeRules(Protocol):
    """What ends an episode and measures it. A `Task` is its own by default."""

    def terminated(self) -> np.ndarray:
        """Return a (num_envs,) mask of the episodes in a terminal state."""

    def truncated(self) -> np.ndarray:
        """Return a (num_envs,) mask of the episodes that end although they could go on."""

    def outcome(self) -> dict[str, np.ndarray]:
        """Return each episode's metrics as (num_envs,) arrays by name."""


class Task(ABC):
    """A control problem in `num_envs` environments. Actions are in [-1, 1], one for each actuator.

    A task defines `build`, `rewards`, and either `observations` or `observe`. The rest is optional.
    """

    Settings: ClassVar[type[TaskSettings]] = TaskSettings

    # Terms by name. Each is a function, or a term of that kind with options and parameters.
    observations: ClassVar[Terms] = {}
    critic_observations: ClassVar[Terms] = {}
    terminations: ClassVar[Terms] = {}
    events: ClassVar[Terms] = {}
    commands: ClassVar[Terms] = {}
    # Each reward term with its weight.
    rewards: ClassVar[dict[Callable[..., Any], float]]

    # Hyperparameters for the task: for the family "neural" (off-policy), "on_policy" or "tabular",
    # for an agent by its name, and on "cuda".
    training: ClassVar[Hyperparameters] = {}
    control_period_s: float = 0.02
    episode_s: float = 10.0
    view: View = View()
    # The planes of the state space over which a report maps the learned value and the action.
    state_slices: ClassVar[tuple[StateSlice, ...]] = ()
    # What the keys up, down, left, right, page_up, page_down and enter do in the live viewer.
    keys: ClassVar[str] = ""
    # Attributes that `state_dict` leaves out, besides those that base classes list.
    unsaved_attributes: ClassVar[tuple[str, ...]] = (
        *("num_envs", "settings", "control_period_s", "random", "worlds", "view"),
        *("steps", "action", "previous_action", "command_values", "term_runner"),
        *("total_num_envs", "observation_size", "_initial_values"),
    )

    def __init__(self, num_envs: int, settings: TaskSettings, threads: int) -> None:
        # With worker processes, the total counts the environments of all of them.
        self.num_envs = self.total_num_envs = num_envs
        self.settings = settings
        self.weights = self.get_reward_weights(settings)
        self.random = np.random.default_rng()
        self.control_period_s = settings.control_period_s or self.control_period_s
        substeps = _count_substeps(self.control_period_s, settings.physics_step_s)
        spec = self.build_physics()
        spec.option.timestep = settings.physics_step_s
        # Visual geoms would otherwise be moved at every physics step.
        spec.compiler.discardvisual = True
        self.worlds = Simulation(spec.compile(), num_envs, substeps, threads)
        self.steps = np.zeros(num_envs, np.int64)
        self.action = np.zeros((num_envs, self.worlds.model.nu))
        self.previous_action = np.zeros_like(self.action)
        self.term_runner = TermRunner(self, self.select_terms(resolve_terms(type(self), settings)))
        self.command_values = self.term_runner.command_values
        self.observation_size = 0  # the environment sets it from the first observation
        self.prepare()
        self._initial_values = {"weights": dict(self.weights), "episode_s": self.episode_s}

    @classmethod
    def configure(cls, values: Mapping[str, Any]) -> TaskSettings:
        """Return the validated settings for `values`, with every term and parameter spelled out."""
        settings = cls.Settings.parse(values)
        period_s = settings.control_period_s
        resolved = record_terms(cls, resolve_terms(cls, settings))
        resolved["control_period_s"] = None if period_s == cls.control_period_s else period_s
        if period_s:
            _count_substeps(period_s, settings.physics_step_s)
        return settings.model_copy(update=resolved)

    @classmethod
    def get_reward_names(cls) -> list[str]:
        """Return the name of each reward term."""
        return list(name_reward_terms(cls.rewards))

    @classmethod
    def get_reward_weights(cls, settings: TaskSettings | None = None) -> dict[str, float]:
        """Return the weight of each reward term by name, after the overrides in `settings`."""
        weights = dict(zip(cls.get_reward_names(), cls.rewards.values(), strict=True))
        overrides = settings.reward if settings else {}
        for name in overrides:
            if name not in weights:
                raise make_unknown_name_error("reward term", name, weights)
        return weights | overrides

    @classmethod
    def get_default_hyperparameters(cls, settings: Any) -> Hyperparameters:
        """Return `training`, adapted to `settings`."""
        return cls.rescale_discounts(cls.training, settings)

    @classmethod
    def rescale_discounts(cls, tables: Hyperparameters, settings: TaskSettings) -> Hyperparameters:
        """Return `tables` with the same horizon in seconds at `settings.control_period_s`."""
        if settings.control_period_s is None:
            return tables
        exponent = settings.control_period_s / cls.control_period_s
        return {
            name: table
            | {key: round(table[key] ** exponent, 6) for key in table.keys() & _DISCOUNT_KEYS}
            for name, table in tables.items()
        }

    @classmethod
    def trials(cls, settings: Any) -> EvalSuite | None:
        """Return the conditions on which a policy that was trained with `settings` is evaluated."""
        return None

    @property
    def episode_steps(self) -> int:
        """The time limit of an episode, in control steps."""
        return count_steps(self.episode_s, self.control_period_s)

    @property
    def time_s(self) -> np.ndarray:
        """The time since each episode began, (num_envs,)."""
        return self.steps * self.control_period_s

    @abstractmethod
    def build(self) -> mujoco.MjSpec:
        """Return the model that all environments share."""

    def build_physics(self) -> mujoco.MjSpec:
        """Return the model that is simulated. It has the joints of `build`, which is rendered."""
        return self.build()

    def select_terms(self, config: TermConfig) -> TermConfig:
        """Return the terms that this instance runs, if they depend on its settings or its model."""
        return config

    def prepare(self) -> None:  # noqa: B027
        """Allocate the task's own arrays, once `worlds` exists."""

    def start(self, env_ids: np.ndarray) -> None:  # noqa: B027
        """Begin an episode in `env_ids`, after the reset events. Sample only from `random`."""

    def forget(self) -> None:  # noqa: B027
        """Drop what carries over between episodes, so that a seed fixes all that follows it."""

    def control(self) -> np.ndarray:
        """Return MuJoCo's controls for `action`, (num_envs, nu) or (num_envs, substeps, nu)."""
        return self.action

    def sense(self, env_ids: np.ndarray) -> None:  # noqa: B027
        """Update what the task derives from the physics, after `env_ids` have stepped."""

    def observe(self) -> np.ndarray:
        """Return the actor's input, (num_envs, size)."""
        if not self.term_runner.actor.terms:
            raise UsageError(f"{type(self).__name__} must define observations or observe().")
        return self.term_runner.actor.get_values()

    def privileged(self) -> np.ndarray | None:
        """Return the inputs that only the critic gets, (num_envs, size), or None."""
        critic = self.term_runner.critic
        return critic.get_values() if critic.terms else None

    def terminated(self) -> np.ndarray:
        """Return a (num_envs,) mask of the episodes in a terminal state, such as a fall."""
        return self.term_runner.apply_terminations(np.zeros(self.num_envs, bool), truncates=False)

    def truncated(self) -> np.ndarray:
        """Return a (num_envs,) mask of the episodes that end although they could go on."""
        return self.term_runner.apply_terminations(self.steps >= self.episode_steps, truncates=True)

    def outcome(self) -> dict[str, np.ndarray]:
        """Return each episode's metrics, such as "success", as (num_envs,) arrays by name."""
        return {}

    def get_episode_rules(self) -> EpisodeRules:
        """Return what ends and measures episodes: the task, unless a benchmark has its own."""
        return self

    def get_state_arrays(self) -> StateDict:
        """Return live arrays, in nested dicts, that a checkpoint saves and restores in place.

        Their keys, unlike the names of attributes, stay the same when the code is refactored.
        """
        return {}

    def state_dict(self) -> StateDict:
        """Return a copy of every attribute but `unsaved_attributes`, as arrays and JSON data.

        An attribute that cannot be saved is a `UsageError`, unless this method is overridden.
        """
        unchanged = {
            name for name, value in self._initial_values.items() if getattr(self, name) == value
        }
        is_strict = type(self).state_dict is Task.state_dict
        return save_attributes(self, self._list_unsaved_attributes() | unchanged, is_strict)

    def load_state_dict(self, state: StateDict) -> None:
        """Restore the result of `state_dict`."""
        load_attributes(self, state, self._list_unsaved_attributes())

    def get_log_metrics(self) -> dict[str, float]:
        """Return scalars for the training log by name, such as the levels of a curriculum."""
        return {}

    def get_symmetry_probe_settings(self) -> dict[str, Any] | None:
        """Return the settings to change for the check of `mirror_state`, or None if it has none."""
        return None

    def prepare_symmetry_probe(self) -> None:  # noqa: B027
        """After the reset of that check, vary any state that would be constant during it."""

    def mirror_state(self) -> Mirror:
        """Exchange left and right in every environment, and return the mirror of the actions."""
        raise AsymmetryError(f"{type(self).__name__} defines no mirror_state()")

    def trajectory(self) -> dict[str, np.ndarray]:
        """Return what an evaluation records at each step, as (num_envs, ...) arrays by name."""
        return {"qpos": self.worlds.qpos, "qvel": self.worlds.qvel, "action": self.action}

    def get_export_metadata(self) -> dict[str, Any]:
        """Return what a program needs in order to run the policy, as JSON data.

        `observation_layout` has the name and size of each input. The columns of an overridden
        `observe` are unknown, so they form one input, named "observation".
        """
        metadata: dict[str, Any] = {"control_period_s": self.control_period_s}
        if self.overrides_hook("observe"):
            return metadata | {"observation_layout": [("observation", self.observation_size)]}
        actor = self.term_runner.actor
        metadata["observation_layout"] = list(actor.layout)
        for name, term in actor.terms.items():
            if parameters := {k: v for k, v in term.get_settings().items() if k != "noise"}:
                metadata.setdefault("observation_parameters", {})[name] = parameters
        return metadata

    def overrides_hook(self, name: str) -> bool:
        """Return whether the method `name` of this task differs from that of `Task`."""
        return getattr(getattr(self, name), "__func__", None) is not getattr(Task, name)

    def dress(self, model: mujoco.MjModel, data: mujoco.MjData, env_id: int) -> None:  # noqa: B027
        """Before `env_id` is rendered, add to `model` and `data` what is not simulated."""

    def caption(self, env_id: int) -> str:
        """Return a line about `env_id` for the overlay of a video."""
        return ""

    def get_ground_height(self, env_id: int, points_m: np.ndarray) -> np.ndarray:
        """Return the ground's height in m, (count,), under `points_m`, (count, 3), in `env_id`."""
        return np.zeros(len(points_m))

    def handle_key(self, key: str) -> None:  # noqa: B027
        """Respond to `key`, one of those in `keys`, in the live viewer."""

    def _list_unsaved_attributes(self) -> set[str]:
        declarations = (vars(base).get("unsaved_attributes", ()) for base in type(self).__mro__)
        return {name for names in declarations for name in names}


def count_steps(duration_s: float, period_s: float) -> int:
    """Return the number of whole periods of `period_s` in `duration_s`."""
    return int(duration_s / period_s + 1e-9)


def _count_substeps(control_period_s: float, physics_step_s: float) -> int:
    substeps = control_period_s / physics_step_s
    if not np.isclose(substeps, round(substeps)):
        raise UsageError(
            f"physics_step_s must divide the control period of {control_period_s} s, "
            f"and {physics_step_s} does not."
        )
    return round(substeps)
