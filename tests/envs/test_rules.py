"""The rules to which every built-in environment is held."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rlrobot.mdp.factory import make_envs
from rlrobot.mdp.registry import get_task_class, list_task_ids

BUILT_IN = [env_id for env_id in list_task_ids() if env_id.startswith("rlrobot/")]
pytestmark = pytest.mark.parametrize("env_id", BUILT_IN)


def test_gymnasiums_checker_passes(env_id):
    env = gym.make(env_id, render_mode="rgb_array", width=64, height=48).unwrapped
    with warnings.catch_warnings(action="error"):
        check_env(env)
    env.reset(seed=0)
    assert env.render().std() > 10
    env.close()


def test_a_seed_fixes_everything_at_any_thread_count(env_id):
    def record(seed, threads):
        envs, rng = gym.make_vec(env_id, 6, threads=threads), np.random.default_rng(0)
        observations = [envs.reset(seed=seed)[0]]
        for _ in range(80):
            observation, reward, _, _, info = envs.step(rng.uniform(-1, 1, envs.action_space.shape))
            terms = [value for name, value in info.items() if name.startswith("reward/")]
            np.testing.assert_allclose(sum(terms), reward)
            assert observation in envs.observation_space
            observations.append(observation)
        return np.array(observations)

    np.testing.assert_array_equal(record(0, threads=1), record(0, threads=3))
    assert (record(0, threads=1) != record(1, threads=1)).any()


@pytest.mark.parametrize("spread", [0, 1], ids=["zero", "random"])
def test_an_idle_or_random_policy_hardly_ever_succeeds(env_id, spread):
    legged = "course" in get_task_class(env_id).Settings.model_fields
    num_envs = 24 if legged else 200
    envs = make_envs(env_id, num_envs, {"course": True} if legged else {}, 2, autoreset=False)
    envs.reset(seed=0)
    rng, successes, done_count = np.random.default_rng(0), 0, 0
    for _ in range(envs.task.episode_steps):
        *_, terminated, truncated, info = envs.step(
            rng.uniform(-spread, spread, envs.action_space.shape)
        )
        assert not info["diverged"].any()
        successes += np.sum(info.get("success", 0))
        done_count += np.sum(terminated | truncated)
        if done_count == num_envs:
            break
    assert done_count == num_envs
    assert successes < 0.05 * num_envs


def test_physics_steps_are_at_most_5_ms_and_can_be_finer(env_id):
    for settings, step_s in (({}, 0.005), ({"physics_step_s": 0.001}, 0.001)):
        envs = gym.make_vec(env_id, 1, **settings)
        envs.reset(seed=0)
        envs.step(np.zeros(envs.action_space.shape))
        assert envs.task.worlds.model.opt.timestep == step_s
        assert envs.task.worlds.batch.time[0] == pytest.approx(1 / envs.metadata["render_fps"])
