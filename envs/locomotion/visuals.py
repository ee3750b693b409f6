"""The camera, the caption and the visual geoms of the locomotion task."""

import mujoco
import numpy as np

from rlrobot.rendering.scene_geoms import HIDDEN_GROUP
from rlrobot.rendering.views import View
from rlrobot.robots.robot import Robot
from rlrobot.robots.state import LeggedState
from rlrobot.terrain import course, registry
from rlrobot.terrain.ground import TILE_SPACING_M

from .arena import Arena
from .payload import get_crate_center, get_crate_size

# The camera is this far away, and further for each meter of the robot's height or span.
CAMERA_DISTANCE_M, CAMERA_DISTANCE_PER_SIZE = 0.7, 3.0
CAMERA_AZIMUTH_DEG, CAMERA_ELEVATION_DEG = 102.0, -11.0


def get_view(robot: Robot, finish_m: float) -> View:
    """Return a camera that follows `robot`, and zooms to its size. Its lane ends at `finish_m`."""
    distance_m = CAMERA_DISTANCE_M + CAMERA_DISTANCE_PER_SIZE * max(robot.height_m, robot.span_m)
    path_m = finish_m - course.START_M
    return View(
        robot.description.trunk,
        distance_m=distance_m,
        azimuth_deg=CAMERA_AZIMUTH_DEG,
        elevation_deg=CAMERA_ELEVATION_DEG,
        path_m=path_m,
        fit_robot=True,
    )


def add_payload(spec: mujoco.MjSpec, robot: Robot) -> None:
    """Add a hidden, massless crate to the trunk in `spec`."""
    spec.body(robot.description.trunk).add_geom(
        name="rlrobot/payload",
        type=mujoco.mjtGeom.mjGEOM_BOX,
        size=get_crate_size(robot, np.ones(1))[0],
        material="wood",
        **{"contype": 0, "conaffinity": 0, "mass": 0, "group": HIDDEN_GROUP},
    )


def show_terrain(model: mujoco.MjModel, robot: Robot, arena: Arena, env_id: int) -> None:
    """Make `model` show only the tile of `env_id`, with its ice or its payload."""
    # Other tiles are out of sight, but would still take time to draw.
    fixed = np.flatnonzero(model.geom_bodyid == 0)
    owner = np.searchsorted(
        arena.ground.origins[:, 0] - TILE_SPACING_M / 2, model.geom_pos[fixed, 0]
    )
    model.geom_group[fixed] = HIDDEN_GROUP * (owner - 1 != arena.tile[env_id])
    model.geom("floor").group = 0
    model.geom("floor").matid = model.material(
        "ice" if arena.is_on(registry.SLIPPERY)[env_id] else "floor"
    ).id

    crate, has_payload = model.geom("rlrobot/payload"), arena.is_on(registry.PAYLOAD)[env_id]
    crate.group = 0 if has_payload else HIDDEN_GROUP
    if has_payload:
        crate.size = get_crate_size(robot, arena.level)[env_id]
        model.geom_aabb[crate.id, 3:] = crate.size  # by which the camera frames it
        crate.pos, crate.sameframe = get_crate_center(robot, arena.level)[env_id], 0


def format_caption(command: np.ndarray, body: LeggedState, env_id: int, in_lane: bool) -> str:
    """Return the actual and the commanded velocity of `env_id`, for its `command`, (3,)."""
    actual = *body.travel_m_s[env_id], body.spin_rad_s[env_id, 2]
    parts = [f"{actual[0]:.2f} of {command[0]:.2f} m/s"]
    if command[1]:
        parts.append(f"left {actual[1]:.2f} of {command[1]:.2f} m/s")
    if command[2] and not in_lane:
        parts.append(f"turn {actual[2]:.2f} of {command[2]:.2f} rad/s")
    return "   ".join(parts)
