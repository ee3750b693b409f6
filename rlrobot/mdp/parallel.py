"""Creates the training environments, in worker processes if that is faster or asked for."""

import pickle
import random
import sys
import time
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv, VectorEnv

from rlrobot.core.errors import UsageError, describe_error
from rlrobot.core.logging import logger
from rlrobot.mdp.factory import make_envs
from rlrobot.mdp.process_vector_env import ProcessVectorEnv
from rlrobot.mdp.registry import Environment, get_task_class
from rlrobot.mdp.third_party import require_independent_copies

DEFAULT_TIMEOUT_S = 60.0
# The time that a vector step spends on each worker process, and on waiting for any.
PROCESS_OVERHEAD_S, WAKEUP_OVERHEAD_S = 1e-4, 1e-3
PROBE_STEPS, PROBE_DURATION_S = 10, 0.2


def make_parallel_envs(
    env: Environment,
    num_envs: int,
    settings: Mapping[str, Any],
    threads: int,
    process_count: int | Literal["auto"] = "auto",
    timeout_s: float = DEFAULT_TIMEOUT_S,
) -> VectorEnv:
    """Return `num_envs` environments on `threads` cores, in `process_count` worker processes.

    With 0 they are in this process. "auto" is 0 for a `Task`, whose results depend on the count.
    """
    is_auto, is_task = process_count == "auto", get_task_class(env) is not None
    is_serial = is_task or min(threads, num_envs) == 1 or sys.platform == "win32"
    if not process_count or (is_auto and is_serial):
        return make_envs(env, num_envs, settings, threads)
    with closing(make_envs(env, 1 if is_task else min(num_envs, 2), settings, 1)) as template:
        if isinstance(template, SyncVectorEnv):
            require_independent_copies(template, has_evaluation=False)
        elif not (is_auto or is_task):
            raise UsageError("A vector environment cannot be split. Leave out env_processes.")
        count = _choose_count(template, num_envs, threads) if is_auto else int(process_count)
    if not count:
        return make_envs(env, num_envs, settings, threads)
    spec = gym.registry[env] if isinstance(env, str) else None
    group_settings = dict(settings) | ({"total_num_envs": num_envs} if is_task else {})
    make_group = partial(_make_group, env, spec, group_settings, max(threads // count, 1))
    try:
        return ProcessVectorEnv(make_group, template, num_envs, count, timeout_s)
    except Exception as error:
        cause = f"cannot be created in a worker process: {describe_error(error).rstrip('.')}."
        if not is_auto:
            raise UsageError(f"The environment {cause} Set env_processes=0.") from error
        logger.info(f"The environment uses one core, since it {cause}")
        return make_envs(env, num_envs, settings, threads)


def _make_group(
    env: Environment, spec: EnvSpec | None, settings: Mapping[str, Any], threads: int, size: int
) -> VectorEnv:
    if spec:
        gym.registry[spec.id] = spec
    return make_envs(env, size, settings, threads)


def _choose_count(template: VectorEnv, num_envs: int, threads: int) -> int:
    """Return the fastest number of processes, or 0 if they could change the results."""
    if not isinstance(template, SyncVectorEnv):
        return 0
    global_state = _get_global_random_state()
    try:
        step_s = _measure_step_s(template) / template.num_envs
    except Exception:  # training reports it, and saves the run
        return 0
    if _get_global_random_state() != global_state:
        return 0
    durations_s = [num_envs * step_s] + [
        -(-num_envs // count) * step_s + count * PROCESS_OVERHEAD_S + WAKEUP_OVERHEAD_S
        for count in range(1, min(threads, num_envs) + 1)
    ]
    return int(np.argmin(durations_s))


def _measure_step_s(envs: VectorEnv) -> float:
    envs.reset(seed=0)
    envs.action_space.seed(0)
    durations_s: list[float] = []
    while len(durations_s) < PROBE_STEPS and sum(durations_s) < PROBE_DURATION_S:
        actions, start_s = envs.action_space.sample(), time.perf_counter()
        envs.step(actions)
        durations_s.append(time.perf_counter() - start_s)
    return float(np.median(durations_s))


def _get_global_random_state() -> bytes:
    """Copies that draw from a global generator depend on each other."""
    return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002
