"""The ground that all environments share: a floor, with a row of tiles on it.

An environment moves to other terrain by starting its next episode on another tile.
"""

from collections.abc import Sequence
from itertools import compress

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from rlrobot.terrain.box_heights import BoxHeights
from rlrobot.terrain.tiles import (
    BACK_M,
    CELL_M,
    HALF_WIDTH_M,
    PAD_END_M,
    Slab,
    Tile,
    interpolate,
)

# Far enough apart that a camera on one tile does not see the next.
TILE_SPACING_M = 150.0
# A tile's lowest point lies this far above the floor, so that only the tile is ever touched.
CLEARANCE_M = 0.1
RAMP_THICKNESS_M = 0.3
MIN_FIELD_RANGE_M = 1e-6  # MuJoCo refuses a field with no range
# The ground touches every solid of a robot, whichever collision bits its file uses.
ALL_COLLISION_BITS = 2**31 - 1
SOLID = {"contype": ALL_COLLISION_BITS, "conaffinity": ALL_COLLISION_BITS}


class Ground:
    """Tiles come in groups: the samples of one terrain at one level."""

    def __init__(self, groups: Sequence[Sequence[Tile]], floor_height_m: float = 0.0) -> None:
        self.tiles = tiles = [tile for group in groups for tile in group]
        self._group_sizes = np.array([len(group) for group in groups])
        self.floor_height_m = floor_height_m
        # Heights come from one of three structures, by the type of the tile.
        self._heightmap_indices = [
            index for index, tile in enumerate(tiles) if tile.finish_m and tile.field is not None
        ]
        self._is_boxes = np.array([bool(t.finish_m and t.slabs) and t.field is None for t in tiles])
        self._box_index = np.cumsum(self._is_boxes) - 1
        box_tiles = list(compress(tiles, self._is_boxes))
        self._boxes = BoxHeights(box_tiles) if box_tiles else None
        self._corners = np.stack(
            [(Tile() if t.finish_m else t).get_corner_heights() for t in tiles]
        )
        self._corners.flags.writeable = False
        self.is_level = not any(tile.slabs for tile in tiles)
        is_raised = np.array([bool(tile.slabs) for tile in tiles])
        # Where each tile's own frame lies in the world.
        self.origins = np.zeros((len(tiles), 3))
        self.origins[1:, 0] = np.cumsum([TILE_SPACING_M + (t.finish_m or 0) for t in tiles[:-1]])
        self.origins[:, 2] = floor_height_m + CLEARANCE_M * is_raised - [t.lowest_m for t in tiles]

    def sample_tiles(self, group: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a tile index, (count,), from each of `group`, round-robin within a group."""
        size = self._group_sizes[group]
        first = np.cumsum(self._group_sizes)[group] - size
        return first + (rng.integers(size.max()) + np.arange(len(group))) % size

    def get_heights(self, tile: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the world height in m, (num_envs, count), on the tiles `tile`, (num_envs,).

        `points` are world positions in m, (num_envs, count, 2 or 3).
        """
        origin = self.origins[tile][:, None]
        if self.is_level:
            return np.broadcast_to(origin[..., 2], points.shape[:-1])
        x, y = points[..., 0] - origin[..., 0], points[..., 1] - origin[..., 1]
        if self._boxes and self._is_boxes.all():
            return origin[..., 2] + self._boxes.get_heights(tile, x, y)
        cell = (x - BACK_M) / CELL_M, (y + HALF_WIDTH_M) / CELL_M
        heights = interpolate(self._corners, *cell, tile[:, None])
        if self._boxes and (mask := self._is_boxes[tile]).any():
            heights[mask] = self._boxes.get_heights(self._box_index[tile[mask]], x[mask], y[mask])
        for index in self._heightmap_indices:
            if (mask := tile == index).any():
                heights[mask] = self.tiles[index].get_heights(x[mask], y[mask])
        return origin[..., 2] + heights

    def add_to(self, spec: mujoco.MjSpec) -> None:
        """Add the floor and every tile to `spec`."""
        self.add_floor(spec)
        for index, (tile, origin) in enumerate(zip(self.tiles, self.origins, strict=True)):
            for number, slab in enumerate(tile.slabs):
                is_narrow = slab.left_m - slab.right_m < 2 * tile.half_width_m
                is_dark = (number % 2 or is_narrow) and tile.field is None
                spec.worldbody.add_geom(
                    **SOLID,
                    **self.get_box(slab, origin),
                    type=mujoco.mjtGeom.mjGEOM_BOX,
                    material="terrain_dark" if is_dark else "terrain",
                )
            if tile.field is not None:
                spec.worldbody.add_geom(
                    **SOLID,
                    type=mujoco.mjtGeom.mjGEOM_HFIELD,
                    hfieldname=add_height_field(spec, tile, index),
                    pos=self.get_field_position(index),
                    material="terrain_dark",
                )

    def add_floor(self, spec: mujoco.MjSpec) -> None:
        """Add the floor to `spec`, which must have the materials of `rendering.scenery`."""
        spec.worldbody.add_geom(
            **SOLID,
            name="floor",
            type=mujoco.mjtGeom.mjGEOM_PLANE,
            size=[0, 0, 1],
            pos=[0, 0, self.floor_height_m],
            material="floor",
        )

    def get_box(self, slab: Slab, origin: np.ndarray) -> dict[str, ArrayLike]:
        """Return the size, pos and quat of the geom for `slab`, in a tile at `origin`, (3,)."""
        middle_m, half_width_m = (slab.left_m + slab.right_m) / 2, (slab.left_m - slab.right_m) / 2
        back = origin + np.array([slab.back_m, middle_m, slab.back_height_m])
        front = origin + np.array([slab.front_m, middle_m, slab.front_height_m])
        run, _, rise = front - back
        pitch = np.arctan2(rise, run)
        thickness = RAMP_THICKNESS_M if rise else back[2] - self.floor_height_m
        upward = np.array([-np.sin(pitch), 0, np.cos(pitch)])
        return {
            "size": [np.hypot(run, rise) / 2, half_width_m, thickness / 2],
            "pos": (back + front) / 2 - upward * thickness / 2,
            "quat": [np.cos(pitch / 2), 0, -np.sin(pitch / 2), 0],
        }

    def get_field_position(self, index: int) -> np.ndarray:
        """Return the world position in m, (3,), of the height field of the tile `index`."""
        tile = self.tiles[index]
        assert tile.field is not None
        center_m = (PAD_END_M + tile.field_end_m) / 2, 0, tile.field.min()
        return self.origins[index] + center_m


def add_height_field(spec: mujoco.MjSpec, tile: Tile, index: int) -> str:
    """Add the field of `tile`, which has that `index`, to the assets, and return its name."""
    field = tile.field
    assert field is not None
    # MuJoCo keeps heights as fractions of a range, in rows along y.
    lowest, span = field.min(), max(np.ptp(field), MIN_FIELD_RANGE_M)
    return spec.add_hfield(
        name=f"field_{index}",
        size=[(tile.field_end_m - PAD_END_M) / 2, tile.half_width_m, span, CLEARANCE_M],
        nrow=field.shape[1],
        ncol=field.shape[0],
        userdata=((field - lowest) / span).T.ravel(),
    ).name
