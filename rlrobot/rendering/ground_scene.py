"""Builds the scene of a frame, with the ground last and its steps outlined."""

import mujoco
import numpy as np

from rlrobot.rendering.scene_geoms import get_visible_mask, hide_geoms
from rlrobot.rendering.scenery import GROUND_COLORS
from rlrobot.rendering.steps import MIN_RISE_M, Steps

SPARE_GEOM_COUNT = 100  # for sites and tendons
# The number of grid cells of the infinite floor within the far clip distance. Its lighting is
# uniform, so more cells would only add vertices.
FLOOR_CELL_COUNT = 4


class GroundScene:
    """Treats the static geoms that have a material of `GROUND_COLORS` as the ground.

    Attributes:
        is_ground: Which geoms those are, (ngeom,).
    """

    def __init__(self, model: mujoco.MjModel, image_size: tuple[int, int]) -> None:
        """`image_size` is (width, height) in pixels. `model` must have no rendering context yet."""
        self._model, self._image_size = model, image_size
        material_ids = [i for i in range(model.nmat) if model.material(i).name in GROUND_COLORS]
        self.is_ground = (model.geom_bodyid == 0) & np.isin(model.geom_matid, material_ids)
        geom_types = mujoco.mjtGeom
        self._is_floor = self.is_ground & (model.geom_type == geom_types.mjGEOM_PLANE.value)
        self._is_level_box = self.is_ground & (model.geom_type == geom_types.mjGEOM_BOX.value)
        self._is_level_box &= ~model.geom_quat[:, 1:].any(axis=1)
        self._scene = mujoco.MjvScene()
        far_m = model.vis.map.zfar * model.stat.extent
        model.geom_size[self._is_floor, 2] = far_m / FLOOR_CELL_COUNT
        self._options, self._floor_options = mujoco.MjvOption(), mujoco.MjvOption()
        self._floor_options.sitegroup[:] = self._floor_options.tendongroup[:] = 0
        self._steps: Steps | None = None

    def find_steps(self, data: mujoco.MjData) -> Steps | None:
        """Return the visible terrain, if it consists of level boxes of several heights."""
        model = self._model
        geom_ids = np.flatnonzero(self.is_ground & ~self._is_floor & get_visible_mask(model))
        if self._steps is None or not np.array_equal(geom_ids, self._steps.geom_ids):
            tops_m = data.geom_xpos[geom_ids, 2] + model.geom_size[geom_ids, 2]
            is_stepped = len(geom_ids) and np.ptp(tops_m) > MIN_RISE_M
            is_stepped = is_stepped and self._is_level_box[geom_ids].all()
            self._steps = Steps(model, data, geom_ids) if is_stepped else None
        return self._steps

    def update_scene(
        self, data: mujoco.MjData, camera: mujoco.MjvCamera, min_y_m: float
    ) -> mujoco.MjvScene:
        """Return the scene, with the result of `find_steps` cut away before y = `min_y_m`."""
        model, categories = self._model, mujoco.mjtCatBit
        geom_count = np.count_nonzero(get_visible_mask(model)) + SPARE_GEOM_COUNT
        geom_count += len(self._steps.edges_m) if self._steps else 0
        if geom_count > self._scene.maxgeom:
            self._scene = mujoco.MjvScene(model, maxgeom=geom_count)
            self._scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        scene = self._scene
        # mjv_updateScene centers an infinite plane on the scene's camera before it moves that
        # camera.
        mujoco.mjv_updateCamera(model, data, camera, scene)
        is_deferred = self._is_floor.copy()
        if self._steps:
            is_deferred[self._steps.geom_ids] = True
        with hide_geoms(model, is_deferred):
            mujoco.mjv_updateScene(
                model, data, self._options, None, camera, categories.mjCAT_ALL, scene
            )
        if self._steps:
            self._steps.add_to(scene, min_y_m, self._image_size)
        # The floor is last, so that the depth test discards its hidden fragments before shading.
        with hide_geoms(model, ~self._is_floor):
            mujoco.mjv_addGeoms(
                model,
                data,
                self._floor_options,
                mujoco.MjvPerturb(),
                categories.mjCAT_STATIC,
                scene,
            )
        return scene
