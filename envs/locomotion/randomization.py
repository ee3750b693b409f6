"""How each environment's robot differs from the nominal one."""

import numpy as np

from rlrobot.core.state import StateDict
from rlrobot.robots.robot import Robot
from rlrobot.sim.simulation import Simulation
from rlrobot.terrain.registry import NOMINAL_FRICTION

from .arena import Arena
from .settings import WalkingSettings
from .snags import Snags

# In a lane, pushes and model errors are this fraction of their size on flat ground.
LANE_SEVERITY = 0.3


class Randomization:
    """The values that the events have sampled for each episode, which the critic observes."""

    def __init__(
        self, simulation: Simulation, robot: Robot, arena: Arena, settings: WalkingSettings
    ) -> None:
        self._arena, self._settings = arena, settings
        num_envs, model = simulation.num_envs, simulation.model
        self.trunk_id = model.body(robot.description.trunk).id
        self.leg_ids = [model.body(name).id for name in robot.leg_roots]
        self.friction = np.full(num_envs, NOMINAL_FRICTION)
        self.added_mass = np.zeros(num_envs)
        self.mass_offset_m = np.zeros((num_envs, 3))
        self.leg_drop_m = np.zeros((num_envs, len(self.leg_ids)))
        self.joint_bias_rad = np.zeros((num_envs, model.nu))
        # Environment steps since the last seeded reset.
        self.step_count = np.zeros((), np.int64)
        has_snags = settings.snag_height and settings.is_randomized("snags")
        self.snags = Snags(simulation, robot) if has_snags else None

    def record_steps(self, step_count: int) -> None:
        """Advance the ramp by `step_count` environment steps."""
        if not self._settings.is_nominal:
            self.step_count += step_count

    def get_severity(self, env_ids: np.ndarray) -> np.ndarray:
        """Return a factor from 0 to 1, (len(env_ids), 1), that grows over `ramp_steps`.

        A policy that cannot walk yet learns nothing from being pushed over.
        """
        if self._settings.course_randomization:
            return np.ones((len(env_ids), 1))
        ramp = min((int(self.step_count) + 1) / (self._settings.ramp_steps + 1), 1)
        return ramp * np.where(self._arena.in_lane[env_ids, None], LANE_SEVERITY, 1)

    def get_state_arrays(self) -> StateDict:
        """Return the live arrays that a checkpoint holds, by key."""
        return {
            "friction": self.friction,
            "added_mass": self.added_mass,
            "mass_offset_m": self.mass_offset_m,
            "leg_drop_m": self.leg_drop_m,
            "joint_bias_rad": self.joint_bias_rad,
            "step_count": self.step_count,
            "snags": self.snags.get_state_arrays() if self.snags else {},
        }
