import gymnasium as gym
import numpy as np
import pytest

import rlrobot
from rlrobot.agents.algorithm import ObservationFormat
from rlrobot.agents.replay_packing import unpack_rows
from rlrobot.core.state import read_state
from rlrobot.mdp.factory import make_envs
from rlrobot.training import runner
from rlrobot.training.collector import Collector


class StepCounter(gym.Env):
    """Observes its step count. Each of its 20 steps has the reward 1."""

    observation_space = gym.spaces.Box(0, 20, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.float32([0]), {"privileged": np.float32([0])}

    def step(self, action):
        self.steps += 1
        observation = np.float32([self.steps])
        return observation, 1.0, False, self.steps == 20, {"privileged": -observation}


def test_episodes_are_truncated_at_staggered_lengths_and_only_full_ones_are_logged():
    collector = Collector(make_envs(StepCounter, 5, {}, 1), 0, ObservationFormat(privileged=True))
    states = []
    for _ in range(30):
        collector.step(np.zeros((5, 1), np.float32))
        collector.truncate_episodes(8)
        states.append(collector.transition.next_observation.copy())
    observation, privileged = np.moveaxis(states, 2, 0)
    assert observation.max(axis=0).tolist() == [20, 6, 8, 10, 12]
    np.testing.assert_array_equal(privileged, -observation)
    assert collector.get_episode_metrics() == {"return": 20, "episode_steps": 20}


def test_early_truncation_is_not_a_termination_and_no_transition_crosses_it(tiny):
    settings = {"early_episode_steps": 6, "return_steps": 3, "discount": 1, "privileged": False}
    run = rlrobot.train(StepCounter, steps=240, device="cpu", set=tiny | settings)
    storage = unpack_rows(
        read_state(run.path / "checkpoint.safetensors")["algorithm"]["replay_buffer"]
    )
    before, _, reward, discount, after = storage.T
    np.testing.assert_array_equal(after - before, reward)
    assert set(reward) == {1, 2, 3} and set(discount) == {1}
    assert np.count_nonzero(before == 0) > 20  # full episodes would give 12


def test_the_episode_limit_doubles_and_is_then_removed(tiny, monkeypatch):
    limits = []
    monkeypatch.setattr(runner, "EPISODE_DOUBLING_STEPS", 8)
    monkeypatch.setattr(Collector, "truncate_episodes", lambda _, steps: limits.append(steps))
    rlrobot.train(StepCounter, steps=200, device="cpu", set=tiny | {"early_episode_steps": 3})
    assert limits[::2] == pytest.approx([3, 6, 12, 24, 48, 96, 192, 384, 768, 1536])
