"""What the reusable terms require of a task."""

from typing import Protocol, TypeVar

import numpy as np

from rlrobot.robots.state import RobotState

State = TypeVar("State", bound=RobotState, covariant=True)


class RobotTask(Protocol[State]):
    """A `Task` whose attribute `body` is a `RobotState`, updated in `start` and `sense`."""

    random: np.random.Generator

    @property
    def body(self) -> State:
        """The robot's state."""
