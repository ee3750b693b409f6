"""Reusable command terms."""

from typing import Annotated

import numpy as np
from pydantic import BeforeValidator

from rlrobot.core.settings import Range, make_range_validator, to_range
from rlrobot.mdp.task import Task

Bounds = Annotated[Range, BeforeValidator(to_range), make_range_validator(-np.inf, np.inf)]


def sample_uniform(task: Task, env_ids: np.ndarray, bounds: Bounds) -> np.ndarray:
    """Return a scalar command, (len(env_ids),), that is uniform within `bounds`."""
    return task.random.uniform(*bounds, len(env_ids))
