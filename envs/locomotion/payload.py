"""The payload: a solid crate on top of the trunk."""

import mujoco
import numpy as np

from rlrobot.robots.robot import Robot
from rlrobot.sim.simulation import Simulation

# The half-sides of a crate of the robot's own mass, in the lengths of a small trunk.
CRATE_SHAPE = np.array([0.36, 0.27, 0.2])


def get_crate_size(robot: Robot, mass_fraction: np.ndarray) -> np.ndarray:
    """Return half-sides in m, (count, 3), for `mass_fraction`, (count,), of the robot's mass."""
    return np.outer(np.cbrt(mass_fraction), CRATE_SHAPE * min(robot.height_m, robot.trunk_length_m))


def get_crate_center(robot: Robot, mass_fraction: np.ndarray) -> np.ndarray:
    """Return the centers in m, (count, 3), in the trunk's frame, for `mass_fraction`, (count,)."""
    return (get_crate_size(robot, mass_fraction) + robot.trunk_top_m) * [0, 0, 1]


def add_crates(
    simulation: Simulation, robot: Robot, env_ids: np.ndarray, mass_fraction: np.ndarray
) -> None:
    """Merge crates of `mass_fraction`, (len(env_ids),), into the trunks as rigid bodies."""
    trunk = simulation.model.body(robot.description.trunk).id
    mass, center, inertia, quaternion = (
        simulation.edit_model(f"body_{name}") for name in ("mass", "ipos", "inertia", "iquat")
    )
    trunk_kg, crate_kg = mass[env_ids, trunk], mass_fraction * robot.mass_kg
    squares_m2 = get_crate_size(robot, mass_fraction) ** 2
    crate_inertia = crate_kg[:, None] / 3 * (squares_m2.sum(axis=1, keepdims=True) - squares_m2)
    offset_m = get_crate_center(robot, mass_fraction) - center[env_ids, trunk]
    reduced_kg = trunk_kg * crate_kg / (trunk_kg + crate_kg)
    spread_m2 = np.vecdot(offset_m, offset_m)[:, None, None] * np.eye(3)
    spread_m2 -= offset_m[:, :, None] * offset_m[:, None, :]
    axes = np.empty((3, 3))
    mujoco.mju_quat2Mat(axes.ravel(), simulation.model.body_iquat[trunk])
    tensors = (axes * inertia[env_ids, trunk, None]) @ axes.T
    tensors += crate_inertia[:, None] * np.eye(3) + reduced_kg[:, None, None] * spread_m2

    mass[env_ids, trunk] += crate_kg
    center[env_ids, trunk] += (crate_kg / mass[env_ids, trunk])[:, None] * offset_m
    for env_id, tensor in zip(env_ids, tensors, strict=True):
        inertia[env_id, trunk], principal_axes = np.linalg.eigh(tensor)
        principal_axes *= np.sign(np.linalg.det(principal_axes))  # a rotation, not a reflection
        mujoco.mju_mat2Quat(quaternion[env_id, trunk], principal_axes.ravel())
