"""Small environments whose expected results can be computed analytically."""

import gymnasium as gym
import mujoco
import numpy as np

import rlrobot

SLIDER = """
<mujoco>
  <worldbody><body><joint name="x" type="slide" axis="1 0 0"/><geom size="0.1"/></body></worldbody>
  <actuator><motor joint="x"/></actuator>
</mujoco>
"""


def count(task):
    return task.steps.astype(float)


class Counting(rlrobot.Task):
    """Observes (index, step), with the step as reward. Even indices end at 3, odd ones at 5."""

    rewards = {count: 1.0}
    episode_s = 5 * rlrobot.Task.control_period_s

    def build(self):
        return mujoco.MjSpec.from_string(SLIDER)

    def start(self, env_ids):
        pass

    def observe(self):
        return np.column_stack([np.arange(self.num_envs), self.steps])

    def terminated(self):
        return (self.steps == 3) & (np.arange(self.num_envs) % 2 == 0)


class Exploding(Counting):
    """Environment 1 diverges during its third step."""

    def control(self):
        if self.steps[1] == 2:
            self.worlds.qvel[1] = 1e20
        return self.action


class Guessing(gym.Env):
    """Shows samples of any observation space, and checks that each action is in its own space."""

    def __init__(self, observation_space, action_space, length=5):
        self.observation_space, self.action_space, self.length = (
            observation_space,
            action_space,
            length,
        )
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        self.steps += 1
        return self.observation_space.sample(), 1.0, self.steps == self.length, False, {}


BOX = gym.spaces.Box(-1, 1, (2,))
UNEVEN = gym.spaces.Box(np.float32([0, -5]), np.float32([1, 2]))
OBSERVATION_SPACES = [
    gym.spaces.Box(0, 255, (2, 1), np.uint8),
    gym.spaces.Box(-np.inf, np.inf, (), np.float64),
    gym.spaces.Discrete(3, start=-1),
    gym.spaces.MultiDiscrete([[2, 3]], start=[[5, -2]]),
    gym.spaces.MultiBinary([2, 1]),
    gym.spaces.Tuple([gym.spaces.Discrete(2), BOX]),
    gym.spaces.Dict([("z", BOX), ("a", gym.spaces.Tuple([gym.spaces.Discrete(3, start=1)]))]),
]
BOX_ACTION_SPACES = [
    UNEVEN,
    gym.spaces.Box(-2, 3, (2, 3), np.float64),
    gym.spaces.Box(-3, 3, (1,), np.int32),
]
DISCRETE_ACTION_SPACES = [
    gym.spaces.Discrete(3, start=10),
    gym.spaces.MultiDiscrete([2, 3], start=[-1, 4]),
    gym.spaces.MultiDiscrete([[9, 2], [7, 3]], dtype=np.int32),
]

rlrobot.register("toys/Counting-v0", Counting)
rlrobot.register("toys/Exploding-v0", Exploding)
