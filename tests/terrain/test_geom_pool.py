import gymnasium as gym
import numpy as np
import pytest

import rlrobot


@pytest.mark.parametrize(
    "terrain", ["curriculum:stairs_up:0.03,rough:0.04,slope_down:6", ["obstacles:0.04", "gap:0.05"]]
)
def test_the_pool_simulates_exactly_what_all_the_tiles_do(terrain):
    policy, observations, geom_counts = rlrobot.load("pretrained:quadruped-rough"), [], []
    for geom_pool in (True, False):
        envs = gym.make_vec(
            "rlrobot/Quadruped-v0", 8, terrain=terrain, geom_pool=geom_pool, max_episode_steps=100
        )
        observation, _ = envs.reset(seed=0)
        for _ in range(195):  # each environment is on two tiles
            observation, *_ = envs.step(policy(observation))
        assert (envs.task.body.position_m[:, 0] > 1).any()  # past the pad
        observations.append(observation)
        geom_counts.append(envs.task.worlds.model.ngeom)
    np.testing.assert_array_equal(*observations)
    assert 2 * geom_counts[0] < geom_counts[1]
