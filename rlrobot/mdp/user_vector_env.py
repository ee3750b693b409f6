"""Adapts a user's own `VectorEnv` to training, which expects next-step autoreset."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from rlrobot.core import spaces
from rlrobot.core.errors import UsageError

Info = dict[str, Any]


class BorrowedVectorEnv:
    """A factory that returns the user's one instance `envs`, and leaves it open."""

    def __init__(self, envs: VectorEnv) -> None:
        self._envs, self.__name__ = envs, type(envs.unwrapped).__name__

    def __call__(self) -> VectorEnv:
        return _KeepOpen(self._envs)


class _KeepOpen(VectorWrapper):
    def close(self, **kwargs: Any) -> None:
        pass


class NextStepAutoreset(VectorWrapper):
    """`env` with next-step autoreset. In another mode it must support `options["reset_mask"]`.

    A copy whose episode has ended makes one more step, whose result is dropped, and is then reset.
    """

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._is_done = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset all, or `options["reset_mask"]`."""
        if (mask := (options or {}).get("reset_mask")) is not None:
            self._is_done &= ~mask
            return self._reset_copies(mask)
        self._is_done[:] = False
        self._observation, info = self.env.reset(seed=seed)
        return self._observation, info

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        """Step every copy. One whose episode ended in the previous step is reset instead."""
        was_done = self._is_done & (self._mode is not AutoresetMode.NEXT_STEP)
        if was_done.any() and self._mode is AutoresetMode.DISABLED:
            self._reset_copies(was_done)
        self._observation, reward, terminated, truncated, info = self.env.step(actions)
        reward = np.where(was_done, 0, np.asarray(reward, float))
        terminated, truncated = (np.asarray(x, bool) & ~was_done for x in (terminated, truncated))
        self._is_done, observation = terminated | truncated, self._observation
        info = dict(info) | dict(info.get("final_info", {}))
        if was_done.any():
            observation, reset_info = self._reset_copies(was_done)
            if "privileged" in info:
                info["privileged"] = np.array(info["privileged"])
                info["privileged"][was_done] = reset_info["privileged"][was_done]
        if self._mode is AutoresetMode.SAME_STEP and self._is_done.any():
            rows = list(iterate(self.observation_space, observation))
            for index in np.flatnonzero(self._is_done):
                rows[index] = info["final_obs"][index]
            observation = _stack(self.single_observation_space, rows)
        return observation, reward, terminated, truncated, info

    def _reset_copies(self, mask: np.ndarray) -> tuple[Any, Info]:
        space = self.single_observation_space
        before = spaces.flatten(space, self._observation, False)[~mask]
        self._observation, info = self.env.reset(options={"reset_mask": mask})
        if not np.array_equal(spaces.flatten(space, self._observation, False)[~mask], before):
            raise UsageError(
                'The vector environment\'s reset() ignores options["reset_mask"]. Support that, '
                "or use next-step autoreset and early_episode_steps=0."
            )
        return self._observation, info


class FirstCopyEnv(gym.Env):
    """The first copy of `envs`, for evaluation. The others get the same actions."""

    def __init__(self, envs: VectorEnv) -> None:
        self.envs, self.metadata, self.render_mode = envs, envs.metadata, envs.render_mode
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        self._stepper = NextStepAutoreset(envs)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset every copy."""
        observation, info = self._stepper.reset(seed=seed)
        return self._select_observation(observation), _select_info(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        """Step every copy with `action`."""
        actions = _stack(self.action_space, [action] * self.envs.num_envs)
        observation, reward, terminated, truncated, info = self._stepper.step(actions)
        observation = self._select_observation(observation)
        return observation, reward[0], terminated[0], truncated[0], _select_info(info)

    def render(self) -> Any:
        """Return the first copy's image."""
        frames = self.envs.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        """Close the vector environment."""
        self.envs.close()

    def _select_observation(self, observation: Any) -> Any:
        return copy.deepcopy(next(iterate(self.envs.observation_space, observation)))


def _stack(space: gym.Space, rows: list[Any]) -> Any:
    batch: Any = create_empty_array(space, len(rows))
    return concatenate(space, rows, batch)


def _select_info(info: Info) -> Info:
    return {
        key: values[0]
        for key, values in info.items()
        if isinstance(values, np.ndarray) and values.ndim and info.get(f"_{key}", [True])[0]
    }
