import gymnasium as gym
import numpy as np
import pytest
import toys  # noqa: F401
from gymnasium.vector import AutoresetMode
from mujoco.batch import SimulationError

import rlrobot


def record_transitions(mode, steps=14):
    """(step, reward, next step, terminated, truncated) of each environment's valid steps."""
    envs = gym.make_vec("toys/Counting-v0", 2, autoreset_mode=mode)
    observation, _ = envs.reset(seed=0)
    recorded, ended = [[], []], np.zeros(2, bool)
    for _ in range(steps):
        after, reward, terminated, truncated, info = envs.step(np.zeros((2, 1)))
        for env_id in range(2):
            if not (ended[env_id] and mode is AutoresetMode.NEXT_STEP):
                final = info.get("final_obs", [None, None])[env_id]
                reached = (after[env_id] if final is None else final)[1]
                ends = terminated[env_id], truncated[env_id]
                recorded[env_id].append((observation[env_id, 1], reward[env_id], reached, *ends))
        observation, ended = after, terminated | truncated
        if mode is AutoresetMode.DISABLED and ended.any():
            observation, _ = envs.reset(options={"reset_mask": ended})
    return recorded


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_the_same_transitions(mode):
    ending, timing_out = record_transitions(mode)
    assert ending[:9] == [(t, t + 1, t + 1, t == 2, False) for t in range(3)] * 3
    assert timing_out[:10] == [(t, t + 1, t + 1, False, t == 4) for t in range(5)] * 2


def test_gymnasiums_vector_wrappers_work():
    envs = gym.make_vec("toys/Counting-v0", 2)
    assert envs.metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP
    envs = gym.wrappers.vector.RecordEpisodeStatistics(envs)
    envs = gym.wrappers.vector.DictInfoToList(gym.wrappers.vector.NormalizeObservation(envs))
    envs.reset(seed=0)
    infos = [envs.step(np.zeros((2, 1)))[-1] for _ in range(7)]
    assert infos[2][0]["episode"]["r"] == infos[6][0]["episode"]["r"] == 1 + 2 + 3
    assert infos[4][1]["episode"]["r"] == 15
    assert infos[1][0]["reward/count"] == 2


def test_divergence_ends_only_its_own_episode():
    envs = gym.make_vec("toys/Exploding-v0", 4)
    envs.reset(seed=0)
    steps = [envs.step(np.zeros((4, 1))) for _ in range(5)]
    observation, reward, terminated, truncated, info = steps[2]
    assert info["diverged"].tolist() == truncated.tolist() == [False, True, False, False]
    assert (observation[1, 1], reward[1], terminated[1]) == (2, 0, False)
    assert steps[4][0][:, 1].tolist() == [1, 1, 1, 5]
    assert not steps[4][-1]["diverged"].any()


def test_a_simulation_error_ends_only_the_episodes_that_it_names(monkeypatch):
    envs = gym.make_vec("toys/Counting-v0", 3)
    envs.reset(seed=0)

    def fail(*arguments, **keywords):
        raise SimulationError(np.array([2]), "out of memory")

    monkeypatch.setattr(envs.task.worlds.batch, "rollout", fail)
    assert envs.step(np.zeros((3, 1)))[3].tolist() == [False, False, True]


def test_one_environment_is_a_batch_of_one():
    single, batch = gym.make("rlrobot/Quadruped-v0"), gym.make_vec("rlrobot/Quadruped-v0", 1)
    np.testing.assert_array_equal(single.reset(seed=3)[0], batch.reset(seed=3)[0][0])
    for action in np.random.default_rng(0).uniform(-0.3, 0.3, (10, 12)):
        single_step, batch_step = single.step(action), batch.step(action[None])
        np.testing.assert_array_equal(single_step[0], batch_step[0][0])
        assert single_step[1] == batch_step[1][0]


@pytest.mark.parametrize(
    ("action", "message"),
    [(np.zeros((2, 2)), r"shape \(2, 1\)"), ([[0], [np.nan]], r"actions\[1, 0\] is NaN")],
)
def test_bad_actions_are_refused(action, message):
    envs = gym.make_vec("toys/Counting-v0", 2)
    envs.reset()
    with pytest.raises(rlrobot.UsageError, match=message):
        envs.step(action)


def test_a_single_environment_steps_on_past_the_end_of_its_episode():
    env = gym.make("toys/Counting-v0")
    env.reset(seed=0)
    assert [env.step(np.zeros(1))[0][1] for _ in range(4)] == [1, 2, 3, 4]


def test_each_seed_of_a_list_gives_the_start_of_a_single_environment():
    envs, single = gym.make_vec("rlrobot/Quadruped-v0", 3), gym.make("rlrobot/Quadruped-v0")
    observations, _ = envs.reset(seed=[7, 8, 7])
    for seed, observation in zip([7, 8, 7], observations, strict=True):
        np.testing.assert_array_equal(observation, single.reset(seed=seed)[0])
    expected = envs.step(np.zeros((3, 12)))[0]
    envs.reset(seed=np.array([7, 8, 7]))
    np.testing.assert_array_equal(envs.step(np.zeros((3, 12)))[0], expected)
    np.testing.assert_array_equal(envs.reset(seed=[None, 8, None])[0][1], observations[1])
    with pytest.raises(rlrobot.UsageError, match="must list 3 seeds, not 2"):
        envs.reset(seed=[1, 2])


def test_max_episode_steps_truncates():
    envs = gym.make_vec("rlrobot/Door-v0", 2, max_episode_steps=3)
    envs.reset(seed=0)
    steps = [envs.step(np.zeros((2, 1))) for _ in range(7)]
    assert [step[3].all() for step in steps] == [False, False, True, False, False, False, True]
    assert steps[2][4]["_success"].all()


def test_final_info_covers_only_the_environments_that_ended():
    envs = gym.make_vec("toys/Counting-v0", 2, autoreset_mode=AutoresetMode.SAME_STEP)
    envs.reset(seed=0)
    *_, info = (envs.step(np.zeros((2, 1)))[-1] for _ in range(3))
    masks = [mask.tolist() for name, mask in info["final_info"].items() if name.startswith("_")]
    assert masks and all(mask == [True, False] for mask in masks)
    assert info["_reward/count"].all()
