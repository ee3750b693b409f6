"""Geoms that take the shape of each environment's own tile, so that it collides with no other."""

import mujoco
import numpy as np

from rlrobot.sim.simulation import Simulation
from rlrobot.terrain.ground import SOLID, Ground, add_height_field
from rlrobot.terrain.tiles import TREAD_M

# A geom that a tile does not need lies this far below the floor, out of reach.
UNUSED_DEPTH_M = 100.0
UNUSED_SIZE_M = 0.01


class GeomPool:
    """As many boxes as the largest tile of `ground` has, and a height field if any tile has one."""

    def __init__(self, ground: Ground) -> None:
        self._ground = ground
        self._box_count = max(len(tile.slabs) for tile in ground.tiles)
        self._has_field = np.array([tile.field is not None for tile in ground.tiles])
        shape = len(ground.tiles), self._box_count + int(self._has_field.any())
        unused_m = ground.origins * [1, 1, 0] + [0, 0, ground.floor_height_m - UNUSED_DEPTH_M]
        # The values of each tile, (tile count, geom count, size), by field of the model.
        self._fields = fields = {
            "geom_pos": np.repeat(unused_m[:, None], shape[1], axis=1),
            "geom_size": np.full((*shape, 3), UNUSED_SIZE_M),
            "geom_quat": np.tile([1.0, 0, 0, 0], (*shape, 1)),
        }
        for index, tile in enumerate(ground.tiles):
            for number, slab in enumerate(tile.slabs):
                for name, value in ground.get_box(slab, ground.origins[index]).items():
                    fields[f"geom_{name}"][index, number] = value
            if tile.field is not None:
                fields["geom_pos"][index, -1] = ground.get_field_position(index)

    def add_to(self, spec: mujoco.MjSpec) -> None:
        """Add the floor, the pool and the tiles' height fields to `spec`."""
        self._ground.add_floor(spec)
        for number in range(self._box_count):
            # The compiler groups the geoms for collision tests by these positions.
            spec.worldbody.add_geom(
                **SOLID,
                name=f"rlrobot/terrain_{number}",
                type=mujoco.mjtGeom.mjGEOM_BOX,
                size=[UNUSED_SIZE_M] * 3,
                pos=[number * TREAD_M, 0, self._ground.floor_height_m - UNUSED_DEPTH_M],
            )
        names = [
            add_height_field(spec, self._ground.tiles[index], index)
            for index in np.flatnonzero(self._has_field).tolist()
        ]
        if names:
            spec.worldbody.add_geom(
                **SOLID,
                type=mujoco.mjtGeom.mjGEOM_HFIELD,
                hfieldname=names[0],
                pos=[0, 0, self._ground.floor_height_m - UNUSED_DEPTH_M],
            )

    def set_tiles(self, simulation: Simulation, env_ids: np.ndarray, tiles: np.ndarray) -> None:
        """Give each of `env_ids` the geoms of its index in `tiles`."""
        model = simulation.model
        start = model.geom("rlrobot/terrain_0").id
        geoms = slice(start, start + self._fields["geom_pos"].shape[1])
        for name, values in self._fields.items():
            simulation.edit_model(name)[env_ids, geoms] = values[tiles]
        if self._has_field.any():
            offsets = np.maximum(np.cumsum(self._has_field) - 1, 0)
            field_ids = model.geom_dataid[geoms.stop - 1] + offsets[tiles]
            simulation.edit_model("geom_dataid")[env_ids, geoms.stop - 1] = field_ids
            half_sizes_m = model.hfield_size[field_ids, :3]
            simulation.edit_model("geom_size")[env_ids, geoms.stop - 1] = half_sizes_m
