"""Runs the terms of one task instance, and checks the shapes that they return."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rlrobot.core.errors import make_unknown_name_error
from rlrobot.core.state import StateDict
from rlrobot.mdp.observation_group import ObservationGroup
from rlrobot.mdp.term_config import TermConfig
from rlrobot.mdp.terms import require_shape

EventFunction = Callable[[Any, np.ndarray], None]


class TermRunner:
    """Holds the values of `task`'s commands and observations, and calls the terms in `config`."""

    def __init__(self, task: Any, config: TermConfig) -> None:
        self._task, self.config = task, config
        self._shape = (task.num_envs,)
        self._rewards = [(name, term.bind()) for name, term in config.rewards.items()]
        self._terminations = {
            truncates: [
                (name, term.bind())
                for name, term in config.terminations.items()
                if term.is_enabled and term.truncates == truncates
            ]
            for truncates in (False, True)
        }

        commands = config.commands
        self.command_values = {
            name: np.zeros((task.num_envs, *term.shape)) for name, term in commands.items()
        }
        samplers = {
            name: partial(self._sample_command, name, term.bind())
            for name, term in commands.items()
        }
        self._command_updates = [term.update for term in commands.values() if term.update]
        self._command_resamplers: list[tuple[EventFunction, float | None]] = [
            (samplers[name], term.options["interval_s"])
            for name, term in commands.items()
            if term.options["interval_s"]
        ]
        self._reset_events = self._order_reset_events(samplers)
        self._step_events = [
            (term.bind(), term.options.get("interval_s"))
            for term in config.events.values()
            if term.is_enabled and term.mode == "step"
        ]

        # Buffering hides a step event from the actor until the physics has responded to it.
        terms, inputs = config.observations, config.actor_inputs
        self.actor = ObservationGroup(
            task, terms, inputs, config.noise_scale, bool(self._step_events)
        )
        candidates = dict.fromkeys([*config.critic_inputs, *config.default_inputs])
        self.critic = ObservationGroup(
            task, terms, [text for text in candidates if text not in inputs]
        )
        groups = {"actor": self.actor, "critic": self.critic}
        self._buffered_groups = {
            name: group for name, group in groups.items() if group.terms and group.is_buffered
        }

    def run_reset_events(self, env_ids: np.ndarray) -> None:
        """Run the reset events and sample the commands in `env_ids`."""
        for function in self._reset_events:
            function(self._task, env_ids)
        self._task.worlds.update_constants(env_ids)

    def finish_reset(self, env_ids: np.ndarray) -> None:
        """Compute the first observations of `env_ids`."""
        self._update_observations(env_ids, is_reset=True)

    def finish_step(self, env_ids: np.ndarray) -> None:
        """Resample the commands, compute the observations and run the step events of `env_ids`."""
        for function, interval_s in self._command_resamplers:
            self._run_event(function, interval_s, env_ids)
        self._update_observations(env_ids, is_reset=False)
        for function, interval_s in self._step_events:
            self._run_event(function, interval_s, env_ids)

    def compute_rewards(self) -> np.ndarray:
        """Return the weighted reward terms, (term count, num_envs)."""
        task, shape, weights = self._task, self._shape, self._task.weights
        rewards = np.empty((len(self._rewards), *shape))
        for index, (name, function) in enumerate(self._rewards):
            value = function(task)
            # A Python number is a constant. A NumPy scalar is a reduction without an axis.
            if getattr(value, "shape", None) != shape and type(value) not in (int, float):
                value = require_shape(value, shape, f"The reward term {name!r}")
            np.multiply(weights[name], value, rewards[index])
        return rewards

    def apply_terminations(self, mask: np.ndarray, truncates: bool) -> np.ndarray:
        """Set `mask`, (num_envs,), wherever a terminating or a truncating term holds. Return it."""
        for name, function in self._terminations[truncates]:
            if getattr(value := function(self._task), "shape", None) != self._shape:
                value = require_shape(value, self._shape, f"The termination term {name!r}")
            np.logical_or(mask, value, mask)
        return mask

    def find_terminations(self) -> dict[str, np.ndarray]:
        """Return the (num_envs,) mask of each terminating and truncating term, by name."""
        terms = [*self._terminations[False], *self._terminations[True]]
        return {name: np.asarray(function(self._task)) for name, function in terms}

    def get_state_arrays(self) -> StateDict:
        """Return the live arrays that a checkpoint holds, by key."""
        buffers = {name: group.buffer for name, group in self._buffered_groups.items()}
        return {"commands": self.command_values, "observations": buffers}

    def _order_reset_events(self, samplers: dict[str, Any]) -> list[EventFunction]:
        events = {name: term for name, term in self.config.events.items() if term.mode == "reset"}
        samplers_after: dict[str | None, list[EventFunction]] = {None: []}
        for name, term in self.config.commands.items():
            if term.after is not None and term.after not in events:
                raise make_unknown_name_error(f"reset event before {name!r}:", term.after, events)
            samplers_after.setdefault(term.after, []).append(samplers[name])
        functions = samplers_after[None]
        for name, event in events.items():
            functions += [event.bind()] * event.is_enabled + samplers_after.get(name, [])
        return functions

    def _sample_command(self, name: str, function: Any, task: Any, env_ids: np.ndarray) -> None:
        values = self.command_values[name]
        shape = len(env_ids), *values.shape[1:]
        values[env_ids] = require_shape(
            function(task, env_ids), shape, f"The command term {name!r}"
        )

    def _run_event(
        self, function: EventFunction, interval_s: float | None, env_ids: np.ndarray
    ) -> None:
        task = self._task
        if interval_s:
            env_ids = env_ids[task.random.random(len(env_ids)) < task.control_period_s / interval_s]
            if not len(env_ids):
                return
        function(task, env_ids)
        task.worlds.update_constants(env_ids)

    def _update_observations(self, env_ids: np.ndarray, is_reset: bool) -> None:
        for update in self._command_updates:
            update(self._task)
        for group in self._buffered_groups.values():
            group.update(env_ids, is_reset)
