"""Loose cubes. Unlike the ground, they are part of each environment's own state."""

import mujoco
import numpy as np

from rlrobot.sim.simulation import Simulation
from rlrobot.terrain import course
from rlrobot.terrain.ground import SOLID, TILE_SPACING_M
from rlrobot.terrain.tiles import PAD_END_M

SIDE_M = 0.1
# One cube lies somewhere in each square of this size, which makes four to the square metre.
SQUARE_M = 0.5
SQUARE_CENTERS_M = (
    np.mgrid[
        PAD_END_M : course.FINISH_M : SQUARE_M,
        -course.LANE_HALF_WIDTH_M : course.LANE_HALF_WIDTH_M : SQUARE_M,
    ]
    .reshape(2, -1)
    .T
    + SQUARE_M / 2
)
SCATTER_M = (SQUARE_M - SIDE_M * 2**0.5) / 2  # so that no two overlap, however they are turned
COUNT = len(SQUARE_CENTERS_M)


def add_blocks(spec: mujoco.MjSpec, floor_height_m: float) -> None:
    """Add the cubes as the last bodies of `spec`, at `floor_height_m`, far from any lane."""
    for x, y in SQUARE_CENTERS_M:
        body = spec.worldbody.add_body(pos=[x, y + TILE_SPACING_M, floor_height_m + SIDE_M / 2])
        body.add_freejoint()
        body.add_geom(
            **SOLID, type=mujoco.mjtGeom.mjGEOM_BOX, size=[SIDE_M / 2] * 3, mass=1, material="wood"
        )


def scatter_blocks(
    simulation: Simulation,
    env_ids: np.ndarray,
    origins_m: np.ndarray,
    mass_kg: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Scatter cubes of `mass_kg`, (count,), in `env_ids` on lanes at `origins_m`, (count, 3)."""
    poses = np.zeros((len(env_ids), COUNT, 7))
    poses[..., :3] = origins_m[:, None] + [0, 0, SIDE_M / 2]
    poses[..., :2] += SQUARE_CENTERS_M + rng.uniform(
        -SCATTER_M, SCATTER_M, (len(env_ids), COUNT, 2)
    )
    half_yaw = rng.uniform(0, np.pi, (len(env_ids), COUNT))
    poses[..., 3], poses[..., 6] = np.cos(half_yaw), np.sin(half_yaw)
    simulation.qpos[env_ids, -7 * COUNT :] = poses.reshape(len(env_ids), 7 * COUNT)
    simulation.edit_model("body_mass")[env_ids, -COUNT:] = mass_kg[:, None]
    simulation.edit_model("body_inertia")[env_ids, -COUNT:] = mass_kg[:, None, None] * SIDE_M**2 / 6
