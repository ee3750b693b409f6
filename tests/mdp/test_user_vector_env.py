import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rlrobot
from rlrobot.mdp.factory import make_envs


class Countdown(gym.Env):
    """Observes and rewards the steps that are left."""

    observation_space, action_space = gym.spaces.Box(0, 9), gym.spaces.Discrete(2)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.remaining = self.length
        return np.float32([self.remaining]), {}

    def step(self, action):
        self.remaining -= 1
        is_done = not self.remaining
        return np.float32([self.remaining]), self.remaining, is_done, False, {"success": is_done}


def make_countdowns(mode, vector_class=SyncVectorEnv):
    return vector_class([lambda n=n: Countdown(n) for n in (3, 1, 2)], autoreset_mode=mode)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_the_same_transitions(mode, tiny):
    expected = make_countdowns(AutoresetMode.NEXT_STEP)
    actual = make_envs(lambda: make_countdowns(mode), 3, {}, 1)
    np.testing.assert_equal(actual.reset(seed=0), expected.reset(seed=0))
    for actions in np.zeros((13, 3), int):
        np.testing.assert_equal(actual.step(actions)[:4], expected.step(actions)[:4])

    envs = make_countdowns(mode)
    run = rlrobot.train(envs, "dqn", steps=90, set=tiny | {"worlds": 3})
    (result,) = rlrobot.evaluate(run, env=envs, episodes=2)
    assert (result.return_mean, result.success, envs.closed) == (2 + 1 + 0, 1, False)


def test_the_size_is_the_environments_own_unless_its_factory_takes_one():
    def make_carts(num_envs):
        return gym.make_vec("CartPole-v1", num_envs, "vector_entry_point")

    def train(env, **values):
        run = rlrobot.train(env, "dqn", steps=10, set={"compile": False} | values)
        return run.settings.learning["worlds"], run.settings.learning["updates"]

    worlds, updates = train("CartPole-v1")
    assert train(make_carts) == (worlds, updates)
    assert train(lambda: make_carts(5)) == (5, pytest.approx(5 * updates / worlds))
    with pytest.raises(rlrobot.UsageError, match="has 5 copies, but worlds is 6"):
        train(make_carts(5), worlds=6)


def test_an_ignored_reset_mask_and_hidden_statistics_are_refused():
    class ResetsAll(SyncVectorEnv):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)

    with pytest.raises(rlrobot.UsageError, match=r"ignores.*reset_mask"):
        rlrobot.train(make_countdowns(AutoresetMode.SAME_STEP, ResetsAll), "sarsa", steps=30)
    normalized = gym.wrappers.vector.NormalizeObservation(gym.make_vec("CartPole-v1", 2, "sync"))
    with pytest.raises(rlrobot.UsageError, match="NormalizeObservation"):
        rlrobot.train(normalized, "sarsa", steps=30)
