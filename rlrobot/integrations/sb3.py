"""Trains Stable-Baselines3 on rlrobot's tasks, and converts its models for evaluation."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from rlrobot.core.errors import UsageError, require_range
from rlrobot.mdp.factory import MAX_SEED
from rlrobot.mdp.registry import find_environment, get_env_name, get_task_class, is_robot_file
from rlrobot.mdp.vector_env import TaskVectorEnv
from rlrobot.robots import ROBOT_ENV_ID

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.vec_env import VecEnv, VecNormalize


def make_vec_env(
    env: str | os.PathLike[str], num_envs: int = 1, seed: int | None = None, **settings: Any
) -> "VecEnv":
    """Return a Stable-Baselines3 `VecEnv` whose environments share one batched simulation.

    Args:
        env: The id of a task, "module:Id", or a robot's TOML file.
        num_envs: The number of parallel environments.
        seed: The seed of the first reset. A model's own `seed` replaces it.
        settings: The task's settings, or arguments of `TaskVectorEnv` such as `threads`.
    """
    _require_sb3()
    from rlrobot.integrations.sb3_vec_env import TaskVecEnv

    env_id = find_environment(env)
    if is_robot_file(env_id):
        env_id, settings = ROBOT_ENV_ID, settings | {"robot": env_id}
    if not get_task_class(env_id):
        raise UsageError(
            f"{get_env_name(env_id)} is not an rlrobot task. For a third-party environment, use "
            "stable_baselines3.common.env_util.make_vec_env."
        )
    if seed is not None:
        require_range("seed", seed, 0, MAX_SEED)
    if "n_envs" in settings:
        raise UsageError("Unknown argument 'n_envs'. rlrobot calls it num_envs.")
    settings.setdefault("render_mode", "rgb_array")
    settings.setdefault("autoreset_mode", gym.vector.AutoresetMode.SAME_STEP)
    envs = gym.make_vec(str(env_id), num_envs, **settings)
    assert isinstance(envs, TaskVectorEnv)
    vec_env = TaskVecEnv(envs)
    if seed is not None:
        vec_env.seed(seed)
    return vec_env


def make_policy_function(
    model: "BaseAlgorithm", vec_normalize: "VecNormalize | None" = None
) -> Callable[[np.ndarray], np.ndarray]:
    """Return the deterministic policy of a Stable-Baselines3 `model`.

    The function maps raw observations, (batch, observation size), to actions, (batch, action
    size). It reads the model's current weights, and never updates the normalization statistics.

    Args:
        model: A feedforward model, such as `PPO` or `SAC`.
        vec_normalize: The observation statistics. The default is the `VecNormalize` of the model's
            environment, if any. A model that was loaded without its environment has none.
    """
    if not hasattr(model, "get_vec_normalize_env"):
        raise UsageError(f"model must be a Stable-Baselines3 model, not {type(model).__name__}.")
    normalizer = model.get_vec_normalize_env() if vec_normalize is None else vec_normalize
    if normalizer is not None and not hasattr(normalizer, "normalize_obs"):
        raise UsageError(
            f"vec_normalize must be a VecNormalize, not {type(normalizer).__name__}. "
            "Load a saved one with VecNormalize.load(path, envs)."
        )

    def select_actions(observations: np.ndarray) -> np.ndarray:
        inputs = observations if normalizer is None else normalizer.normalize_obs(observations)
        return model.predict(inputs, deterministic=True)[0]

    return select_actions


def _require_sb3() -> None:
    try:
        import_module("stable_baselines3")
    except ImportError:
        raise UsageError(
            "make_vec_env needs the stable-baselines3 package: pip install stable-baselines3"
        ) from None
