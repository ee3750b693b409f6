"""A policy from outside rlrobot: a function from a batch of observations to a batch of actions."""

import threading
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Tuple

from rlrobot.core import spaces
from rlrobot.core.errors import UsageError, describe_error

PolicyFunction = Callable[[Any], Any]


class Actor(Protocol):
    """What an episode needs of a policy."""

    @property
    def observation_space(self) -> Space:
        """The observation space of one environment."""

    @property
    def action_space(self) -> Space:
        """The action space of one environment."""

    def __call__(self, observation: Any) -> Any:
        """Return the action for one observation, or a batch of actions for a batch."""


class ExternalPolicy:
    """Calls `function` with batches, one call at a time, and checks the actions that it returns."""

    def __init__(
        self, name: str, function: PolicyFunction, observation_space: Space, action_space: Space
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self._name, self._function, self._lock = name, function, threading.Lock()

    def __call__(self, observation: Any) -> Any:
        """Return the action for one observation, or a batch of actions for a batch."""
        is_batch = spaces.is_batch(self.observation_space, observation)
        batch = observation if is_batch else _add_batch_axis(self.observation_space, observation)
        batch_size = len(spaces.flatten(self.observation_space, batch, one_hot=False))
        try:
            with self._lock:
                result = self._function(batch)
        except Exception as error:
            raise UsageError(
                f"The policy {self._name} failed on the environment's observations, "
                f"{_describe_batch(batch)}. {describe_error(error)}"
            ) from error
        actions = self._to_actions(result, batch_size)
        return actions if is_batch else actions[0]

    def _to_actions(self, result: Any, batch_size: int) -> np.ndarray:
        space, source = self.action_space, f"The policy {self._name} returned"
        expected_shape = batch_size, *(space.shape or ())
        if hasattr(result, "detach"):  # a torch tensor, on any device
            result = result.detach().cpu().double()
        try:
            actions = np.asarray(result)
        except ValueError:
            actions = np.array(None)
        if actions.dtype.kind not in "biuf":
            hint = " Return its first element." if isinstance(result, tuple) else ""
            raise UsageError(
                f"{source} a {type(result).__name__}; expected an array of shape "
                f"{expected_shape}.{hint}"
            )
        if actions.shape != expected_shape:
            raise UsageError(
                f"{source} actions of shape {actions.shape}; expected {expected_shape}, "
                "a row for each observation."
            )
        if not (is_finite := np.isfinite(actions)).all():
            index = np.argwhere(~is_finite)[0].tolist()
            value = str(actions[tuple(index)]).replace("nan", "NaN")
            raise UsageError(f"{source} actions{index} = {value}; expected a finite number.")
        if isinstance(space, Box):
            return np.clip(actions, space.low, space.high).astype(space.dtype)
        converted = actions.astype(space.dtype)
        for action, exact in zip(converted, actions, strict=True):
            if action not in space or np.any(action != exact):
                raise UsageError(f"{source} the action {exact}; expected one of {space}.")
        return converted


def _add_batch_axis(space: Space, observation: Any) -> Any:
    if not isinstance(space, Tuple | Dict):
        return np.array(observation)[None]
    parts = {
        key: _add_batch_axis(part, observation[key]) for key, part in spaces.list_subspaces(space)
    }
    return parts if isinstance(space, Dict) else tuple(parts.values())


def _describe_batch(batch: Any) -> str:
    if isinstance(batch, np.ndarray):
        return f"a {batch.dtype} array of shape {batch.shape}"
    items = batch.items() if isinstance(batch, dict) else enumerate(batch)
    return ", ".join(f"[{key!r}] {_describe_batch(part)}" for key, part in items)
