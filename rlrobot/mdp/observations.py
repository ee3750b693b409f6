"""Reusable observation terms. Vectors are in the base's frame."""

from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, Field

from rlrobot.core.settings import to_tuple
from rlrobot.mdp.robot_task import RobotTask
from rlrobot.mdp.task import Task
from rlrobot.robots.state import FloatingBaseState, LeggedState, RobotState

# The default points of a height scan, ahead of the base and to its left, in standing heights.
SCAN_AHEAD = -0.9, -0.45, 0.0, 0.45, 0.9, 1.35, 1.8
SCAN_ASIDE = -0.4, 0.4

ScanAxis = Annotated[tuple[float, ...], BeforeValidator(to_tuple), Field(min_length=1)]


def get_last_action(task: Task) -> np.ndarray:
    """Return the latest action, (num_envs, nu), in [-1, 1]."""
    return task.action


def get_joint_offset(task: RobotTask[RobotState]) -> np.ndarray:
    """Return the joint positions minus the default pose, (num_envs, joints), in rad."""
    return task.body.joint_offset_rad


def get_joint_speed(task: RobotTask[RobotState]) -> np.ndarray:
    """Return the joint velocities, (num_envs, joints), in rad/s."""
    return task.body.joint_speed_rad_s


def get_joint_torque(task: RobotTask[RobotState]) -> np.ndarray:
    """Return the mean actuator torques over the last step, (num_envs, joints), in N m."""
    return task.body.torque_nm


def get_base_velocity(task: RobotTask[FloatingBaseState]) -> np.ndarray:
    """Return the base's linear velocity, (num_envs, 3), in m/s."""
    return task.body.velocity_m_s


def get_base_spin(task: RobotTask[FloatingBaseState]) -> np.ndarray:
    """Return the base's angular velocity, (num_envs, 3), in rad/s."""
    return task.body.spin_rad_s


def get_projected_gravity(task: RobotTask[FloatingBaseState]) -> np.ndarray:
    """Return the unit vector of gravity, (num_envs, 3)."""
    return task.body.gravity


def get_base_height(task: RobotTask[FloatingBaseState]) -> np.ndarray:
    """Return the base's height above the ground, (num_envs,), in m."""
    return task.body.height_m


def get_height_scan(
    task: RobotTask[FloatingBaseState], ahead: ScanAxis = SCAN_AHEAD, aside: ScanAxis = SCAN_ASIDE
) -> np.ndarray:
    """Return the ground's height on a grid around the base, (num_envs, points), in m.

    `ahead` and `aside` are the grid's coordinates in standing heights, and `aside` varies fastest.
    A height of 0 is one standing height below the base.
    """
    return task.body.scan_ground(tuple(ahead), tuple(aside))


def get_foot_lift(task: RobotTask[LeggedState]) -> np.ndarray:
    """Return each sole's height above the ground, (num_envs, feet), in m."""
    return task.body.foot_lift_m


def get_foot_stance(task: RobotTask[LeggedState]) -> np.ndarray:
    """Return the fraction of the last step that each foot was in contact, (num_envs, feet)."""
    return task.body.stance
