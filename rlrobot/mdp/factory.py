"""Creates any environment that a user can name, as a Gymnasium vector environment."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from rlrobot.core.errors import require_range
from rlrobot.mdp.registry import Environment, get_env_name, get_task_class
from rlrobot.mdp.suite import EvalSuite, TrainingOnlySuite
from rlrobot.mdp.third_party import make_vector_env

MAX_SEED = 2**32 - 1
_SEED_RANGE = 2**29


def get_reset_seed(seed: int, evaluation: bool, offset: int = 0) -> int:
    """Return the seed for `reset`. Training and evaluation have disjoint ranges of seeds.

    Gymnasium gives environment i the seed plus i, so `seed` is hashed first. Each `offset` gives
    another seed.
    """
    require_range("seed", seed, 0, MAX_SEED)
    hashed = int(np.random.default_rng([seed, offset]).integers(_SEED_RANGE))
    return hashed + 2 * _SEED_RANGE * evaluation


def make_envs(
    env: Environment,
    num_envs: int,
    settings: Mapping[str, Any],
    threads: int,
    autoreset: bool = True,
) -> VectorEnv:
    """Return `num_envs` environments, whose constructor receives `settings`.

    Without `autoreset`, a `Task`'s environments wait at the end of an episode.
    """
    if isinstance(env, str) and get_task_class(env):
        mode = AutoresetMode.NEXT_STEP if autoreset else AutoresetMode.DISABLED
        return gym.make_vec(env, num_envs, threads=threads, autoreset_mode=mode, **settings)
    return make_vector_env(env, num_envs, settings)


def get_eval_suite(env: Environment, settings: Mapping[str, Any]) -> EvalSuite:
    """Return the conditions on which a policy trained with `settings` can be evaluated."""
    task = get_task_class(env)
    suite = task.trials(task.configure(settings)) if task else None
    return suite or TrainingOnlySuite(get_env_name(env))
