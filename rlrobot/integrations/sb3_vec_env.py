"""A `TaskVectorEnv` as a Stable-Baselines3 `VecEnv`. Importing this module needs that library."""

import time
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices

from rlrobot.core.errors import UsageError
from rlrobot.mdp.vector_env import Info, TaskVectorEnv


class TaskVecEnv(VecEnv):
    """Adapts `vector_env`, which must use same-step autoreset.

    An environment's info is empty, except in the last step of an episode. It then has
    `terminal_observation`, `TimeLimit.truncated`, `Monitor`'s `episode`, the task's episode
    metrics and, if one of them is `success`, `is_success`.
    """

    def __init__(self, vector_env: TaskVectorEnv) -> None:
        mode = vector_env.metadata["autoreset_mode"]
        if mode is not gym.vector.AutoresetMode.SAME_STEP:
            raise UsageError(f"Stable-Baselines3 needs autoreset_mode=SAME_STEP, not {mode.name}.")
        self.vector_env, self.task = vector_env, vector_env.task
        super().__init__(
            vector_env.num_envs, vector_env.single_observation_space, vector_env.single_action_space
        )
        self.metadata = self.metadata | {"render_fps": vector_env.metadata["render_fps"]}
        self._returns = np.zeros(self.num_envs)
        self._lengths = np.zeros(self.num_envs, np.int64)
        self._start_s = time.monotonic()

    def reset(self) -> np.ndarray:
        """Reset all environments, and return their observations, (num_envs, size)."""
        # The environments share one random generator, so only the first seed is used.
        observations, _ = self.vector_env.reset(seed=self._seeds[0])
        self._reset_seeds()
        self._reset_options()
        self._returns[:] = self._lengths[:] = 0
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        """Store `actions`, (num_envs, nu), for `step_wait`."""
        self._actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[Info]]:
        """Return observations, (num_envs, size), rewards and dones, (num_envs,), and infos."""
        observations, rewards, terminated, truncated, info = self.vector_env.step(self._actions)
        self._returns += rewards
        self._lengths += 1
        dones = terminated | truncated
        infos: list[Info] = [{} for _ in range(self.num_envs)]  # distinct: wrappers mutate them
        if dones.any():
            metrics = {
                name: values
                for name, values in info["final_info"].items()
                if not name.startswith(("_", "reward/", "privileged"))
            }
            if "success" in metrics:
                metrics["is_success"] = metrics["success"] > 0
            metrics["TimeLimit.truncated"] = truncated
            elapsed_s = round(time.monotonic() - self._start_s, 6)
            for env_id in np.flatnonzero(dones):
                episode = {"r": self._returns.item(env_id), "l": self._lengths.item(env_id)}
                infos[env_id] = {name: values.item(env_id) for name, values in metrics.items()}
                infos[env_id]["terminal_observation"] = info["final_obs"][env_id]
                infos[env_id]["episode"] = episode | {"t": elapsed_s}
            self._returns[dones] = self._lengths[dones] = 0
        return observations, rewards, dones, infos

    def close(self) -> None:
        """Release the renderer."""
        self.vector_env.close()

    def get_images(self) -> list[np.ndarray | None]:
        """Return an RGB image, (height, width, 3), of each environment."""
        return list(self.vector_env.render() or [None] * self.num_envs)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Return an attribute of the vectorized environment, once for each of `indices`."""
        prefix = "single_" if attr_name in ("observation_space", "action_space") else ""
        value = getattr(self.vector_env, prefix + attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Set an attribute of the vectorized environment. `indices` must select all."""
        self._require_all_indices(f"set_attr({attr_name!r})", indices)
        setattr(self.vector_env, attr_name, value)

    def env_method(
        self,
        method_name: str,
        *method_args: Any,
        indices: VecEnvIndices = None,
        **method_kwargs: Any,
    ) -> list[Any]:
        """Call a method of the vectorized environment, or else of its task, and repeat the result.

        `indices` must select all, except for "render", which returns each environment's image.
        """
        if method_name == "render":
            return [self.vector_env.render_frame(env_id) for env_id in self._get_indices(indices)]
        self._require_all_indices(f"env_method({method_name!r})", indices)
        owner = self.vector_env if hasattr(self.vector_env, method_name) else self.task
        return [getattr(owner, method_name)(*method_args, **method_kwargs)] * self.num_envs

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None
    ) -> list[bool]:
        """Return True only for `Monitor`, so that `evaluate_policy` reads `info["episode"]`."""
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def _require_all_indices(self, call: str, indices: VecEnvIndices) -> None:
        if set(self._get_indices(indices)) != set(range(self.num_envs)):
            raise UsageError(
                f"{call} applies to all {self.num_envs} environments, which share one task, "
                f"not to indices={indices}."
            )
