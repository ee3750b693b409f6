"""A task as a `gymnasium.Env`, which is a vector environment of size one."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from rlrobot.mdp.task import Task
from rlrobot.mdp.vector_env import Info, TaskVectorEnv


class TaskEnv(gym.Env):
    """One environment of a task. It takes the arguments of `TaskVectorEnv`."""

    metadata = {"render_modes": ["rgb_array"]}

    def __init__(
        self, task: str | type[Task], render_mode: str | None = None, **arguments: Any
    ) -> None:
        self._envs = TaskVectorEnv(
            task, autoreset_mode=AutoresetMode.DISABLED, render_mode=render_mode, **arguments
        )
        self.task = self._envs.task
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": self._envs.metadata["render_fps"]}
        self.observation_space = self._envs.single_observation_space
        self.action_space = self._envs.single_action_space

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[np.ndarray, Info]:
        """Begin an episode, and return its first observation, (size,), and the info."""
        super().reset(seed=seed)
        if seed is not None:
            self.task.forget()
        self._envs.np_random = self.np_random
        observation, info = self._envs.reset()
        return observation[0], _unbatch_info(info)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Info]:
        """Apply `action`, (nu,), for one control period, also after the episode has ended."""
        self._envs.reopen_episodes()
        observation, reward, terminated, truncated, info = self._envs.step(np.asarray(action)[None])
        return (
            observation[0],
            float(reward[0]),
            bool(terminated[0]),
            bool(truncated[0]),
            _unbatch_info(info),
        )

    def render(self) -> Any:
        """Return an RGB image, (height, width, 3), or None without a `render_mode`."""
        return self._envs.render_frame(0) if self.render_mode else None

    def close(self) -> None:
        """Release the renderer."""
        self._envs.close()


def _unbatch_info(info: Info) -> Info:
    return {
        name: value[0] if value.ndim > 1 else value.item()
        for name, value in info.items()
        if not name.startswith("_")
    }
