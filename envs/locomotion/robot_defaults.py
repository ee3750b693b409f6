"""How the locomotion task's defaults, which are the quadruped's, change for another robot."""

from typing import Any

from rlrobot.robots.course_physics import GRAVITY_M_S2
from rlrobot.robots.robot import Robot

from .settings import WalkingSettings

# A robot with one or two feet tolerates far less randomization.
BALANCING_SETTINGS = {
    "push_m_s": 0.5,
    "push_rad_s": 0.5,
    "joint_kick_rad_s": 4.0,
    "push_interval_s": 3.0,
    "mass_offset": 0.03,
    "leg_error": 0.05,
    "joint_bias": 0.06,
    "snag_height": 0.0,
}
# Any other gets less if its mean torque limit is below this fraction of its weight x its height.
FULL_STRENGTH = 0.6


def get_settings(robot: Robot) -> dict[str, Any]:
    """Return the default randomization settings for `robot`."""
    if robot.needs_balance:
        return BALANCING_SETTINGS
    defaults, speed = WalkingSettings.parse({}), robot.size.get_scale("m/s")
    weight_nm = GRAVITY_M_S2 * robot.mass_kg * robot.height_m
    strength = min(float(robot.torque_limit_nm.mean()) / weight_nm / FULL_STRENGTH, 1)
    factors = {"push_m_s": speed, "push_rad_s": 1 / speed, "joint_kick_rad_s": 1 / speed}
    factors |= {"leg_error": 1, "mass_offset": 1, "snag_height": 1}
    return {
        name: float(f"{getattr(defaults, name) * factor * strength:.2g}")
        for name, factor in factors.items()
    }


def get_reward_weights(robot: Robot) -> dict[str, float]:
    """Return the reward weights that differ for `robot`, if it is planar or has one foot."""
    weights = {"follow_turn": 0.0} if robot.root.planar else {}
    if len(robot.description.feet) == 1:
        weights |= {"bounce": 0.0, "foot_drag": -1.0}
    return weights
