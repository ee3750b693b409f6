"""What the built-in tasks share."""

from importlib.resources import files
from pathlib import Path

import mujoco
import numpy as np

from rlrobot.mdp.task import Task
from rlrobot.rendering.scenery import add_scenery

ASSETS = Path(str(files("rlrobot.assets")))


def load_scene(file_name: str) -> mujoco.MjSpec:
    """Return the built-in model `file_name`, with the sky, lights and materials."""
    spec = mujoco.MjSpec.from_file(str(ASSETS / file_name))
    add_scenery(spec)
    return spec


def effort(task: Task) -> np.ndarray:
    """Return the squared action, (num_envs,), of a task that has one motor."""
    return task.action[:, 0] ** 2
