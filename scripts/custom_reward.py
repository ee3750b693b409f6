"""A custom reward term: a penalty on the quadruped's mechanical power."""

import numpy as np
from rlrobot.envs.walkers import Quadruped

import rlrobot


def power(task: Quadruped) -> np.ndarray:
    """Return the (num_envs,) absolute mechanical power in W, summed over the joints."""
    return np.abs(task.body.torque_nm * task.body.joint_speed_rad_s).sum(axis=1)


class FrugalQuadruped(Quadruped):
    """The quadruped with a power penalty."""

    rewards = Quadruped.rewards | {power: -0.002}


rlrobot.register("FrugalQuadruped-v0", FrugalQuadruped)

if __name__ == "__main__":
    print(rlrobot.evaluate(rlrobot.train("FrugalQuadruped-v0", seconds=60)))
