"""Terms of your own: a quadruped with a new observation, termination and randomization."""

import numpy as np
from rlrobot.envs.walkers import Quadruped

import rlrobot
from rlrobot.mdp.events import scale_model_field


def get_foot_contact(task: Quadruped) -> np.ndarray:
    """Return where each foot touched the ground during the last step, (num_envs, feet)."""
    return task.body.stance > 0


def is_spinning(task: Quadruped, max_spin_rad_s: float = 8.0) -> np.ndarray:
    """Return where the trunk turns faster than `max_spin_rad_s`, (num_envs,)."""
    return np.linalg.norm(task.body.spin_rad_s, axis=1) > max_spin_rad_s


class CarefulQuadruped(Quadruped):
    """The quadruped, with foot switches, a limit on its spin and uncertain rotor inertia."""

    observations = Quadruped.observations | {"foot_contact": get_foot_contact}
    terminations = Quadruped.terminations | {"spinning": is_spinning}
    events = Quadruped.events | {
        "armature": rlrobot.EventTerm(scale_model_field, field="dof_armature", factor=(0.5, 2.0))
    }


rlrobot.register("CarefulQuadruped-v0", CarefulQuadruped)

if __name__ == "__main__":
    print(rlrobot.evaluate(rlrobot.train("CarefulQuadruped-v0", seconds=60)))
