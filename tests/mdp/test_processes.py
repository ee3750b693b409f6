import os
import signal
import threading
import time
from contextlib import closing
from copy import deepcopy
from functools import partial

import gymnasium as gym
import numpy as np
import psutil
import pytest
from toys import OBSERVATION_SPACES, Guessing

import rlrobot
from rlrobot.core.state import read_state
from rlrobot.mdp.parallel import make_parallel_envs
from rlrobot.mdp.process_vector_env import ProcessVectorEnv

TABULAR = {"worlds": 4, "judge_steps": 0, "env_processes": 2}


def make_faulty_env(fault=None, step_s=0.0):
    """Return a cart that calls `fault` at its 20th step. The class is pickled by value."""

    class Faulty(gym.Wrapper):
        step_count = 0

        def step(self, action):
            time.sleep(step_s)
            self.step_count += 1
            if fault and self.step_count == 20:
                fault()
            return super().step(action)

    return lambda: Faulty(gym.make("CartPole-v1"))


@pytest.fixture(autouse=True)
def _leave_no_process():
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before


def test_processes_return_what_one_process_does():
    actions = gym.spaces.Tuple([gym.spaces.Discrete(2), gym.spaces.Discrete(3)])
    factory, results = lambda: Guessing(deepcopy(OBSERVATION_SPACES[-1]), actions, 3), []
    for count in (0, 2):
        with closing(make_parallel_envs(factory, 5, {}, 2, count)) as envs:
            envs.action_space.seed(0)
            steps = [envs.reset(seed=7), envs.step(envs.action_space.sample())]
            steps.append(envs.reset(options={"reset_mask": np.arange(5) == 3}))
            results.append(steps + [envs.step(envs.action_space.sample()) for _ in range(5)])
    np.testing.assert_equal(*results)


def test_only_a_slow_independent_and_picklable_environment_gets_processes(capsys):
    def uses_processes(factory):
        with closing(make_parallel_envs(factory, 4, {}, 2)) as envs:
            return isinstance(envs, ProcessVectorEnv)

    slow, lock = make_faulty_env(step_s=0.005), threading.Lock()
    assert uses_processes(slow) and not uses_processes(make_faulty_env())
    draw = np.random.random
    assert not uses_processes(lambda: gym.wrappers.TransformReward(slow(), lambda _: draw()))
    assert not uses_processes(lambda: lock and slow())
    assert "uses one core, since it cannot be created in a worker" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fault", "error_type", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), rlrobot.UsageError, "0 to 1 was killed by"),
        (partial(time.sleep, 1000), rlrobot.UsageError, "not answer within 3 s.*env_timeout_s"),
        (partial(int, "one"), ValueError, "invalid literal"),
    ],
)
def test_a_failed_process_stops_the_run_with_its_cause_and_a_checkpoint(fault, error_type, message):
    values = TABULAR | {"env_timeout_s": 3, "tilings": 1}
    with pytest.raises(error_type, match=message):
        rlrobot.train(make_faulty_env(fault), "sarsa", steps=1000, set=values, out="run")
    assert rlrobot.Run("run").record["steps"] >= 76
    assert rlrobot.resume("run", steps=160, env=make_faulty_env()).record["finished"]


def test_a_task_in_processes_resumes_exactly_and_counts_all_steps_for_its_ramp(tiny):
    values = tiny | {"env_processes": 2}
    whole, parts = (rlrobot.train("Biped-v0", steps=steps, set=values) for steps in (120, 60))
    rlrobot.resume(parts, steps=120, threads=1)
    expected, actual = (read_state(run.path / "checkpoint.safetensors") for run in (whole, parts))
    np.testing.assert_equal(actual["algorithm"], expected["algorithm"])
    first, second = actual["env"]["groups"]
    assert not np.array_equal(first["observation"], second["observation"])
    assert 110 <= first["task_arrays"]["randomization"]["step_count"] <= 120
