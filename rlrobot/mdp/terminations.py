"""Reusable termination terms. Each returns a (num_envs,) boolean mask."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from rlrobot.mdp.robot_task import RobotTask
from rlrobot.mdp.terms import Fraction
from rlrobot.robots.state import FloatingBaseState, LeggedState

TiltAngle = Annotated[float, Field(gt=0, le=180)]


def has_trunk_contact(task: RobotTask[FloatingBaseState]) -> np.ndarray:
    """Return where the base had a contact during the last step, (num_envs,)."""
    return task.body.trunk_touching


def is_tilted(task: RobotTask[FloatingBaseState], max_tilt_deg: TiltAngle = 60.0) -> np.ndarray:
    """Return where the base is tilted by `max_tilt_deg` degrees or more, (num_envs,)."""
    return ~(task.body.gravity[:, 2] < -math.cos(math.radians(max_tilt_deg)))


def is_collapsed(task: RobotTask[FloatingBaseState], min_height: Fraction = 0.5) -> np.ndarray:
    """Return where the base is below `min_height` standing heights, (num_envs,)."""
    return task.body.height_m < min_height * task.body.standing_height_m


def has_shank_contact(task: RobotTask[LeggedState]) -> np.ndarray:
    """Return where a shank had a contact during the last step, (num_envs,)."""
    return task.body.shanks_touching > 0
