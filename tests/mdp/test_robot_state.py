"""The reusable terms on a robot that does not walk."""

import mujoco
import numpy as np

import rlrobot
from rlrobot.mdp import events, observations, rewards
from rlrobot.mdp.vector_env import TaskVectorEnv
from rlrobot.robots.state import RobotState, add_joint_sensors

ARM = """
<mujoco>
  <option gravity="0 0 0"/>
  <worldbody><body><joint name="elbow"/><geom size="0.5"/></body></worldbody>
  <actuator><motor name="elbow" joint="elbow" forcerange="-2 2"/></actuator>
</mujoco>
"""


class Arm(rlrobot.Task):
    observations = {"angle": observations.get_joint_offset, "speed": observations.get_joint_speed}
    rewards = {rewards.effort: -1.0}
    events = {"push": rlrobot.EventTerm(events.push_joints, mode="step", interval_s=0.1)}

    def build(self):
        add_joint_sensors(spec := mujoco.MjSpec.from_string(ARM))
        return spec

    def prepare(self):
        self.body = RobotState(self.worlds, np.array([0.3]))

    def start(self, env_ids):
        self.body.update(self.steps == 0)

    sense = start


def test_joint_terms_and_interval_events_work_on_a_fixed_base():
    envs, resumed = TaskVectorEnv(Arm, 1000, threads=1), TaskVectorEnv(Arm, 1000, threads=1)
    np.testing.assert_allclose(envs.reset(seed=0)[0], [[-0.3, 0]] * 1000)
    observation, reward, *_ = envs.step(actions := np.ones((1000, 1)))
    np.testing.assert_allclose(reward, -0.25)
    is_pushed = ~np.isclose(envs.task.worlds.qvel[:, 0], observation[:, 1])
    assert 0.16 < is_pushed.mean() < 0.24
    resumed.load_state_dict(envs.state_dict())
    np.testing.assert_array_equal(resumed.task.body.torque_nm, 1)
    np.testing.assert_array_equal(resumed.step(actions)[0], envs.step(actions)[0])
