"""Reusable event terms, for domain randomization."""

import math
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator

from rlrobot.core.errors import make_unknown_name_error
from rlrobot.core.settings import Range, make_range_validator, to_range
from rlrobot.mdp.robot_task import RobotTask
from rlrobot.mdp.task import Task
from rlrobot.mdp.terms import mark_symmetric
from rlrobot.robots.state import FloatingBaseState, RobotState
from rlrobot.sim.simulation import MODEL_FIELDS

FactorRange = Annotated[Range, BeforeValidator(to_range), make_range_validator(0, math.inf)]


@mark_symmetric
def scale_model_field(task: Task, env_ids: np.ndarray, field: str, factor: FactorRange) -> None:
    """Set the `MjModel` field `field` to its nominal value times a factor, uniform in `factor`.

    Each of `env_ids` samples one factor for each row of the field, such as a joint or a body.
    """
    if field not in MODEL_FIELDS:
        raise make_unknown_name_error("model field", field, MODEL_FIELDS)
    nominal = getattr(task.worlds.model, field)
    shape = len(env_ids), len(nominal), *[1] * (nominal.ndim - 1)
    task.worlds.edit_model(field)[env_ids] = nominal * task.random.uniform(*factor, shape)


@mark_symmetric
def push_base(
    task: RobotTask[FloatingBaseState],
    env_ids: np.ndarray,
    max_speed_m_s: float = 1.0,
    max_spin_rad_s: float = 0.0,
) -> None:
    """Add a horizontal velocity in a random direction, and a spin about each axis, to the base.

    Both are uniform up to their limits, which may also be (len(env_ids), 1) arrays.
    """
    count = len(env_ids)
    speed_m_s = task.random.uniform(0, max_speed_m_s, (count, 1))
    bearing_rad = task.random.uniform(-np.pi, np.pi, (count, 1))
    spin_rad_s = max_spin_rad_s * task.random.uniform(-1, 1, (count, 3))
    direction = np.hstack([np.cos(bearing_rad), np.sin(bearing_rad)])
    task.body.add_base_velocity(env_ids, speed_m_s * direction, spin_rad_s)


@mark_symmetric
def push_joints(
    task: RobotTask[RobotState], env_ids: np.ndarray, max_speed_rad_s: float = 1.0
) -> None:
    """Add joint velocities, uniform within `max_speed_rad_s`, a number or (len(env_ids), 1)."""
    sample = task.random.uniform(-1, 1, (len(env_ids), len(task.body.pose_rad)))
    task.body.add_joint_speed(env_ids, max_speed_rad_s * sample)
