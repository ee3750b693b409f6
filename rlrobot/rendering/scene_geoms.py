"""Selects and measures the geoms that a camera draws."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product

import mujoco
import numpy as np

# MuJoCo draws the first three geom groups by default.
VISIBLE_GROUP_COUNT, HIDDEN_GROUP = 3, 5
BOX_CORNER_SIGNS = np.array(list(product([-1, 1], repeat=3)))


def get_visible_mask(model: mujoco.MjModel) -> np.ndarray:
    """Return which geoms, (ngeom,), are in a group that is drawn."""
    return model.geom_group < VISIBLE_GROUP_COUNT


@contextmanager
def hide_geoms(model: mujoco.MjModel, mask: np.ndarray) -> Iterator[None]:
    """Move the geoms in `mask`, (ngeom,), to a hidden group within the block."""
    groups = model.geom_group.copy()
    model.geom_group[mask] = HIDDEN_GROUP
    try:
        yield
    finally:
        model.geom_group[:] = groups


def compute_corners(model: mujoco.MjModel, data: mujoco.MjData, body_name: str) -> np.ndarray:
    """Return the corners in m, (count, 3), of the visible geoms' boxes in the tree of a body."""
    in_tree = model.body_rootid[model.geom_bodyid] == model.body(body_name).rootid
    geom_ids = np.flatnonzero(in_tree & get_visible_mask(model))
    if not len(geom_ids):
        return data.body(body_name).xpos[None].copy()
    boxes_m = model.geom_aabb[geom_ids, None]
    local_m = boxes_m[..., :3] + boxes_m[..., 3:] * BOX_CORNER_SIGNS
    rotations = data.geom_xmat[geom_ids].reshape(-1, 3, 3)
    return (local_m @ rotations.swapaxes(1, 2) + data.geom_xpos[geom_ids, None]).reshape(-1, 3)
