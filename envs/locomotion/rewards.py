"""The reward terms that are specific to locomotion. Heights are above the local ground."""

from typing import TYPE_CHECKING

import numpy as np

from rlrobot.mdp.observations import SCAN_AHEAD, SCAN_ASIDE
from rlrobot.mdp.rewards import average_columns, compute_lorentzian
from rlrobot.mdp.terms import NonNegative, Positive

from .observations import get_local_ground

if TYPE_CHECKING:
    from .task import Walking

# In a lane, a robot with more than two feet walks this much taller, so that its nose stays clear.
EXTRA_HEIGHT = 0.12
# Scan points within this many trunk lengths of the trunk's center count as under it.
TRUNK_REACH = 0.8


def follow_speed(task: "Walking", tolerance: Positive = 0.375) -> np.ndarray:
    """Return the speed tracking, (num_envs,): 0.5 at an error of `tolerance` x `course_m_s`."""
    tolerance_m_s = tolerance * task.robot.description.speeds.course_m_s
    return compute_lorentzian(task.velocity_command.speed_error_m_s, tolerance_m_s)


def follow_turn(task: "Walking", tolerance_rad_s: Positive = 0.35) -> np.ndarray:
    """Return the yaw-rate tracking, (num_envs,). It is 0.5 at an error of `tolerance_rad_s`."""
    return compute_lorentzian(task.velocity_command.turn_error_rad_s, tolerance_rad_s)


def foot_lift_error(task: "Walking", high_step_factor: NonNegative = 0.2) -> np.ndarray:
    """Return the mean distance from the swing curve in gait lifts, (num_envs,), at most 1.

    On terrain, the error of too high a step is multiplied by `high_step_factor`. An absolute
    error keeps its gradient when the feet shuffle, unlike a bell curve.
    """
    target = task.gait.target_lift
    excess = task.body.foot_lift_m / task.robot.description.gait.lift_m - target
    if not task.arena.ground.is_level:
        excess[task.arena.in_lane[:, None] & (target > 0) & (excess > 0)] *= high_step_factor
    return average_columns(np.minimum(np.abs(excess), 1))


def off_beat(task: "Walking") -> np.ndarray:
    """Return the fraction of feet in contact in swing or airborne in stance, (num_envs,)."""
    return average_columns(np.abs(task.body.stance - (task.gait.target_lift == 0)))


def foot_drag(task: "Walking", max_lift: Positive = 0.5) -> np.ndarray:
    """Return the mean horizontal speed in m/s, (num_envs,), of feet below `max_lift` gait lifts.

    Unlike slip, it varies smoothly with the foot's height.
    """
    lift = task.body.foot_lift_m / task.robot.description.gait.lift_m
    return average_columns(task.body.foot_speed_m_s * (1 - lift / max_lift).clip(0, 1))


def tilt(task: "Walking", pitch_fraction: float = 0.85) -> np.ndarray:
    """Return the sine of the tilt from `pitch_fraction` of the ground's pitch, (num_envs,)."""
    along, across, _ = task.body.gravity.T
    if not task.arena.ground.is_level:
        ahead_m = _get_scan_distances(task)
        ahead_m = ahead_m - ahead_m.mean()
        pitch_rad = np.arctan(get_local_ground(task) @ ahead_m / (ahead_m @ ahead_m))
        along = along + np.sin(pitch_fraction * pitch_rad)
    return np.hypot(along, across)


def height_error(task: "Walking", extra_height: float = EXTRA_HEIGHT) -> np.ndarray:
    """Return the trunk's height error in standing heights, (num_envs,).

    The target is 1, plus `extra_height` in a lane for a robot with more than two feet.
    """
    return np.abs(task.body.height_m / task.robot.height_m - _get_target_height(task, extra_height))


def low_clearance(
    task: "Walking", min_clearance: NonNegative = 0.78, extra_height: float = EXTRA_HEIGHT
) -> np.ndarray:
    """Return how far, in standing heights, any part of the trunk is too low in a lane, (num_envs,).

    The limit is `min_clearance` of the target height, which includes `extra_height`. Without this
    term, a long trunk stays level on a climb and hits the ground.
    """
    body, robot = task.body, task.robot
    if task.arena.ground.is_level:
        return np.zeros(task.num_envs)
    ahead_m = _get_scan_distances(task)
    is_under = np.abs(ahead_m) < TRUNK_REACH * robot.trunk_length_m
    rise_m = np.outer(-body.gravity[:, 0], ahead_m[is_under])
    clearance = 1 + (rise_m - get_local_ground(task)[:, is_under]).min(axis=1) / robot.height_m
    limit = min_clearance * _get_target_height(task, extra_height)
    return task.arena.in_lane * np.maximum(limit - clearance, 0)


def posture_error(task: "Walking") -> np.ndarray:
    """Return the squared joint offsets in rad^2, summed with each `posture_weight`, (num_envs,)."""
    return np.einsum("wj,j->w", task.body.joint_offset_rad**2, task.robot.posture_weight)


def _get_scan_distances(task: "Walking") -> np.ndarray:
    return task.body.get_scan_points(SCAN_AHEAD, SCAN_ASIDE).real


def _get_target_height(task: "Walking", extra_height: float) -> np.ndarray | float:
    if task.arena.ground.is_level or task.robot.needs_balance:
        return 1.0
    return 1 + extra_height * task.arena.in_lane
