"""The observation terms that are specific to locomotion."""

from typing import TYPE_CHECKING

import numpy as np

from rlrobot.mdp.observations import SCAN_AHEAD, SCAN_ASIDE

if TYPE_CHECKING:
    from .task import Walking


def get_velocity_command(task: "Walking") -> np.ndarray:
    """Return the forward and sideways command in m/s and the yaw rate in rad/s, (num_envs, 3)."""
    return task.velocity_command.value


def get_gait_clock(task: "Walking") -> np.ndarray:
    """Return the sine and cosine of the gait's phase, (num_envs, 2), or zeros at standstill."""
    angle_rad = 2 * np.pi * task.gait.phase[:, None]
    clock = np.concatenate([np.sin(angle_rad), np.cos(angle_rad)], axis=1)
    return clock * task.velocity_command.is_moving[:, None]


def get_encoder_bias(task: "Walking") -> np.ndarray:
    """Return what each encoder adds to the true joint position, (num_envs, joints), in rad."""
    return -task.randomization.joint_bias_rad


def get_friction(task: "Walking") -> np.ndarray:
    """Return the friction coefficient of the robot's contacts, (num_envs,)."""
    return task.randomization.friction


def get_added_mass(task: "Walking") -> np.ndarray:
    """Return the mass added to the trunk as a fraction of the robot's, (num_envs,)."""
    return task.randomization.added_mass


def get_leg_drop(task: "Walking") -> np.ndarray:
    """Return how much too low each leg is mounted, (num_envs, feet), in m."""
    return task.randomization.leg_drop_m


def get_mass_offset(task: "Walking") -> np.ndarray:
    """Return the forward offset of the trunk's center of mass, (num_envs,), in m."""
    return task.randomization.mass_offset_m[:, 0]


def get_local_ground(task: "Walking") -> np.ndarray:
    """Return the height scan in its default layout, (num_envs, 14 or 7), in m.

    The critic and the rewards use it, however the actor's scan is laid out.
    """
    return task.body.scan_ground(SCAN_AHEAD, SCAN_ASIDE)
