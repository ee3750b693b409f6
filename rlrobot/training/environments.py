"""Creates the vectorized environment of a run, and refuses one that cannot be trained on."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from gymnasium.vector import SyncVectorEnv, VectorEnv

from rlrobot.agents.settings import RunnerSettings
from rlrobot.core.errors import UsageError
from rlrobot.mdp.parallel import make_parallel_envs
from rlrobot.mdp.registry import Environment, get_task_class
from rlrobot.mdp.third_party import require_independent_copies
from rlrobot.mdp.user_vector_env import BorrowedVectorEnv


@contextmanager
def open_training_envs(
    env: Environment,
    env_settings: Mapping[str, Any],
    settings: RunnerSettings,
    threads: int,
    learner_threads: int,
) -> Iterator[VectorEnv]:
    """Yield the environments. `learner_threads` of the `threads` are busy while they step."""
    has_evaluation = bool(settings.judge_steps or settings.film_s)
    if isinstance(env, BorrowedVectorEnv) and has_evaluation:
        raise UsageError(
            "judge_steps and film_s need a second environment. Give a function that creates the "
            "vector environment."
        )
    # A third-party environment that is slow enough for processes leaves the learner's core idle.
    if get_task_class(env):
        threads -= learner_threads
        env_settings = {**env_settings, "training_step_s": settings.training_step_s}
    elif settings.training_step_s:
        raise UsageError("training_step_s is only for rlrobot's own tasks.")
    processes = settings.env_processes, settings.env_timeout_s
    envs = make_parallel_envs(env, settings.worlds, env_settings, threads, *processes)
    with closing(envs):
        if envs.num_envs != settings.worlds:
            raise UsageError(
                f"The vector environment has {envs.num_envs} copies, but worlds is "
                f"{settings.worlds}. Leave out worlds, or give a function with a num_envs argument."
            )
        if isinstance(envs, SyncVectorEnv):
            require_independent_copies(envs, has_evaluation)
        yield envs
