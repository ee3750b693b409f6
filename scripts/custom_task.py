"""A custom vectorized task: push a puck to the center of a table."""

import mujoco
import numpy as np

import rlrobot

PUCK = """
<mujoco>
  <worldbody>
    <light pos="0 0 3"/>
    <geom type="plane" size="1.5 1.5 1" contype="0" conaffinity="0"/>
    <body>
      <joint name="x" type="slide" axis="1 0 0" damping="1"/>
      <joint name="y" type="slide" axis="0 1 0" damping="1"/>
      <geom type="cylinder" size="0.1 0.05" mass="0.5" rgba="0.9 0.4 0.1 1"/>
    </body>
  </worldbody>
  <actuator><motor joint="x" gear="3"/><motor joint="y" gear="3"/></actuator>
</mujoco>
"""


def distance(task: "Puck") -> np.ndarray:
    return np.linalg.norm(task.worlds.qpos, axis=1)


class Puck(rlrobot.Task):
    """Push a puck to the center."""

    rewards = {distance: -1.0}
    control_period_s = 0.05
    episode_s = 3.0

    def build(self) -> mujoco.MjSpec:
        return mujoco.MjSpec.from_string(PUCK)

    def start(self, env_ids: np.ndarray) -> None:
        self.worlds.qpos[env_ids] = self.random.uniform(-1, 1, (len(env_ids), 2))

    def observe(self) -> np.ndarray:
        return np.hstack([self.worlds.qpos, self.worlds.qvel])

    def outcome(self) -> dict[str, np.ndarray]:
        return {"success": distance(self) < 0.1}


rlrobot.register("Puck-v0", Puck)

if __name__ == "__main__":
    print(rlrobot.evaluate(rlrobot.train("Puck-v0", steps=40_000)))
