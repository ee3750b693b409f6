"""A randomization that catches a swinging foot, and pulls it back until it is lifted clear."""

import numpy as np

from rlrobot.core.state import StateDict
from rlrobot.robots.course_physics import GRAVITY_M_S2
from rlrobot.robots.robot import Robot
from rlrobot.robots.state import LeggedState
from rlrobot.sim.simulation import Simulation

MAX_FORCE = 0.4  # of the robot's weight
# How far past its snag a foot is pulled with that force, in standing heights.
MAX_STRETCH = 0.15
# The force is constant for a control period, so it uses the position this many periods ahead.
LEAD_PERIODS = 0.75


class Snags:
    """Each environment has at most one snag. It pulls horizontally, for at most a gait period."""

    def __init__(self, simulation: Simulation, robot: Robot) -> None:
        self._simulation, self._robot = simulation, robot
        feet = robot.description.feet
        self._links = np.array([simulation.model.geom(foot).bodyid[0] for foot in feet])
        simulation.batch.bind("xipos")  # from now on, each step brings it up to date
        self.foot = np.zeros(simulation.num_envs, np.int64)
        self.remaining_s = np.zeros(simulation.num_envs)
        self.top_m = np.zeros(simulation.num_envs)
        # Where the foot was caught, and which way it was going.
        self.anchor_m = np.zeros((simulation.num_envs, 2))
        self.direction = np.zeros((simulation.num_envs, 2))

    def catch_feet(
        self, body: LeggedState, env_ids: np.ndarray, foot: np.ndarray, top_m: np.ndarray
    ) -> None:
        """Catch `foot` in each of `env_ids`, if it is airborne and no other is caught.

        `foot` and `top_m`, the lift that frees it, have the shape of `env_ids`.
        """
        is_free = (body.stance[env_ids, foot] == 0) & (self.remaining_s[env_ids] <= 0)
        env_ids, foot = env_ids[is_free], foot[is_free]
        self.foot[env_ids], self.top_m[env_ids] = foot, top_m[is_free]
        self.remaining_s[env_ids] = self._robot.description.gait.period_s
        self.anchor_m[env_ids] = body.foot_position_m[env_ids, foot, :2]
        speed_m_s = np.maximum(body.foot_speed_m_s[env_ids, foot, None], 1e-6)
        self.direction[env_ids] = body.foot_velocity_m_s[env_ids, foot, :2] / speed_m_s

    def apply_forces(self, body: LeggedState) -> None:
        """Set the force on each caught foot for the next step."""
        robot, batch = self._robot, self._simulation.batch
        env_ids = np.flatnonzero(self.remaining_s > 0)
        if not len(env_ids):
            return
        foot, direction = self.foot[env_ids], self.direction[env_ids]
        self.remaining_s[env_ids] -= self._simulation.period_s
        self.remaining_s[env_ids] *= body.foot_lift_m[env_ids, foot] < self.top_m[env_ids]

        position_m = body.foot_position_m[env_ids, foot]
        lead_s = LEAD_PERIODS * self._simulation.period_s
        next_m = position_m[:, :2] + lead_s * body.foot_velocity_m_s[env_ids, foot, :2]
        stretch = np.vecdot(next_m - self.anchor_m[env_ids], direction) / (
            MAX_STRETCH * robot.height_m
        )
        fraction = np.clip(stretch, 0, 1) * (self.remaining_s[env_ids] > 0)
        fx, fy = -MAX_FORCE * robot.mass_kg * GRAVITY_M_S2 * fraction * direction.T
        # MuJoCo applies a force at the link's center of mass, so a torque moves it to the foot.
        link = self._links[foot]
        x, y, z = (position_m - batch.xipos[env_ids, link]).T
        wrench = fx, fy, np.zeros(len(env_ids)), -z * fy, z * fx, x * fy - y * fx
        batch.xfrc_applied[env_ids, link] = np.column_stack(wrench)

    def get_state_arrays(self) -> StateDict:
        """Return the live arrays that a checkpoint holds, by key."""
        return {
            "foot": self.foot,
            "remaining_s": self.remaining_s,
            "top_m": self.top_m,
            "anchor_m": self.anchor_m,
            "direction": self.direction,
        }
