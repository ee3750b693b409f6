"""Two-dimensional slices of a task's state space, over which a report maps values and actions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rlrobot.mdp.observation_group import ObservationGroup

if TYPE_CHECKING:
    from rlrobot.mdp.task import Task


class StateAxis(NamedTuple):
    """A state variable from `low` to `high`. Its `label` names it and its unit."""

    label: str
    low: float
    high: float


@dataclass(frozen=True)
class StateSlice:
    """The states in which the variables `x` and `y` vary, and all others are constant.

    Attributes:
        set_state: Called after a reset with the task and the (num_envs,) values of `x` and `y`. It
            must set everything that the observations read, including what is held constant.
        held: The values of the other variables, as text.
        action_label: The name of the action that is shown, which is in [-1, 1].
        action_index: That action's index.
    """

    x: StateAxis
    y: StateAxis
    set_state: Callable[[Any, np.ndarray, np.ndarray], None]
    held: str
    action_label: str = "Action"
    action_index: int = 0


def observe_slice(task: "Task", state_slice: StateSlice) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the observations and the privileged inputs, or None, on a grid over `state_slice`.

    The grid has `task.num_envs` points along each axis, and the results have the shape
    (num_envs ** 2, size), with x varying fastest. They have no noise, and any history repeats the
    current state. `task` must have been reset, and cannot be used for episodes afterwards.
    """
    runner, env_ids = task.term_runner, np.arange(task.num_envs)
    runner.actor = ObservationGroup(task, runner.config.observations, runner.config.actor_inputs)
    x_values, y_values = (
        np.linspace(axis.low, axis.high, task.num_envs) for axis in (state_slice.x, state_slice.y)
    )
    observations, privileged = [], []
    for y_value in y_values:
        state_slice.set_state(task, x_values, np.full(task.num_envs, y_value))
        for group in (runner.actor, runner.critic):
            if group.terms:
                group.update(env_ids, is_reset=True)
        observations.append(np.array(task.observe(), np.float32))
        if (inputs := task.privileged()) is not None:
            privileged.append(np.array(inputs, np.float32))
    return np.vstack(observations), np.vstack(privileged) if privileged else None
