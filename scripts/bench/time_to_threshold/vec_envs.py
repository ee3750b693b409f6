"""The benchmark's tasks as Stable-Baselines3 `VecEnv`s."""

from functools import partial

import gymnasium as gym
from evaluator import QUADRUPED
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv


def make_vec_env(task: str, num_envs: int, episode_steps: int | None) -> VecEnv:
    if task == QUADRUPED:
        from rlrobot.integrations import sb3  # only for this task, since import time is measured

        return sb3.make_vec_env(task, num_envs)
    return DummyVecEnv([partial(gym.make, task, episode_steps)] * num_envs)
