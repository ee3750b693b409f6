"""Reusable reward terms. A function's name is the term's name in settings and logs."""

import numpy as np

from rlrobot.mdp.robot_task import RobotTask
from rlrobot.mdp.task import Task
from rlrobot.robots.state import FloatingBaseState, LeggedState, RobotState


def alive(task: Task) -> np.ndarray:
    """Return ones, (num_envs,). Its weight outweighs the penalties, so that a fall never pays."""
    return np.ones(task.num_envs)


def action_change(task: Task) -> np.ndarray:
    """Return the mean squared change of the action in one step, (num_envs,).

    If the setting `control_period_s` differs, it is scaled to the task class's own period.
    """
    change = average_columns((task.action - task.previous_action) ** 2)
    if task.settings.control_period_s is None:
        return change
    return change * (type(task).control_period_s / task.control_period_s) ** 2


def effort(task: RobotTask[RobotState]) -> np.ndarray:
    """Return the mean squared torque, as a fraction of each limit, (num_envs,)."""
    return average_columns((task.body.torque_nm / task.body.torque_limit_nm) ** 2)


def bounce(task: RobotTask[FloatingBaseState]) -> np.ndarray:
    """Return the base's squared vertical speed, (num_envs,), in (m/s)^2 and at most 1."""
    return np.minimum(task.body.velocity_m_s[:, 2] ** 2, 1)


def wobble(task: RobotTask[FloatingBaseState]) -> np.ndarray:
    """Return the norm of the base's roll and pitch rates, (num_envs,), in rad/s."""
    spin_rad_s = task.body.spin_rad_s[:, :2]
    return np.sqrt(np.einsum("wi,wi->w", spin_rad_s, spin_rad_s))


def foot_slip(task: RobotTask[LeggedState]) -> np.ndarray:
    """Return the mean speed of the feet's contact points, (num_envs,), in m/s and at most 1."""
    return average_columns(np.minimum(task.body.slip_m_s, 1))


def shank_contact(task: RobotTask[LeggedState]) -> np.ndarray:
    """Return the number of shanks that had a contact during the last step, (num_envs,)."""
    return task.body.shanks_touching


def compute_lorentzian(error: np.ndarray, tolerance: float) -> np.ndarray:
    """Return 1 / (1 + (error / tolerance)^2). Unlike a Gaussian, it has a gradient far from 0."""
    return 1 / (1 + (error / tolerance) ** 2)


def average_columns(values: np.ndarray) -> np.ndarray:
    """Return the row means, (num_envs,), of (num_envs, count) `values`, faster than mean()."""
    return np.einsum("wi->w", values) / values.shape[1]
