"""The gait clock, and the foot trajectory that it prescribes."""

from typing import TYPE_CHECKING

import numpy as np

from rlrobot.core.state import StateDict

if TYPE_CHECKING:
    from .task import Walking


class GaitClock:
    """`target_lift`, (num_envs, feet), is each foot's reference height in gait lifts."""

    def __init__(self, task: "Walking") -> None:
        self._task, self._gait = task, task.robot.description.gait
        self.initial_phase = np.zeros(task.num_envs)
        self.target_lift = np.zeros((task.num_envs, len(task.robot.lift_phase)))

    @property
    def phase(self) -> np.ndarray:
        """The clock in cycles, (num_envs,)."""
        return self.initial_phase + self._task.time_s / self._gait.period_s

    def update_target_lift(self) -> None:
        """Compute `target_lift` for the current phase. It is 0 in stance and at standstill."""
        task = self._task
        swing = (self.phase[:, None] - task.robot.lift_phase) % 1 / self._gait.swing_fraction
        is_moving = task.velocity_command.is_moving[:, None]
        self.target_lift = np.sin(np.pi * swing) ** 2 * (swing < 1) * is_moving

    def get_state_arrays(self) -> StateDict:
        """Return the live arrays that a checkpoint holds, by key."""
        return {"initial_phase": self.initial_phase, "target_lift": self.target_lift}
