"""Draws terrain that is made of level boxes, with outlined edges and an optional cutaway."""

import mujoco
import numpy as np

from rlrobot.rendering.scene_geoms import BOX_CORNER_SIGNS
from rlrobot.rendering.scenery import GROUND_COLORS

# A smaller difference in height is not an edge.
MIN_RISE_M = 0.004
# Heights are sampled this far beside an edge.
PROBE_OFFSET_M = 0.005
# Outlines lie this far outside their box, so that its faces do not hide them.
OUTLINE_OFFSET_M = 0.0015
OUTLINE_RGBA = np.array([0.24, 0.17, 0.1, 1], np.float32)
PIT_RGB = 0.22, 0.19, 0.16
OUTLINE_WIDTH_FRACTION = 0.004  # of the image's height
# The top's corners in counterclockwise order, as signs of the half sizes along x and y.
CORNER_SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
_IDENTITY, _ZERO = np.eye(3).ravel(), np.zeros(3)


class Steps:
    """The axis-aligned boxes `geom_ids` of one terrain tile.

    Attributes:
        is_extruded: Whether all boxes span the same range of y, as those of stairs do.
        edges_m: The end points of the convex edges, (count, 2, 3).
    """

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, geom_ids: np.ndarray) -> None:
        self.geom_ids = geom_ids
        centers_m, half_sizes_m = data.geom_xpos[geom_ids], model.geom_size[geom_ids]
        self._low_m, self._high_m = centers_m - half_sizes_m, centers_m + half_sizes_m
        is_full_width = np.isclose(half_sizes_m[:, 1], half_sizes_m[:, 1].max())
        self.is_extruded = bool(is_full_width.all())
        self._colors = np.ones((len(geom_ids), 4), np.float32)
        self._colors[:, :3] = GROUND_COLORS["terrain_dark"][0]
        self._colors[is_full_width, :3] = GROUND_COLORS["terrain"][0]
        # The bottom of a pit extends under the starting pad, unlike the ground under obstacles.
        backs_m = np.column_stack([self._low_m[:, 0] + PROBE_OFFSET_M, centers_m[:, 1]])
        self._is_pit = self._get_heights(backs_m) > self._high_m[:, 2] + MIN_RISE_M
        self._colors[self._is_pit, :3] = PIT_RGB
        self.edges_m = self._find_edges(centers_m, half_sizes_m)

    def add_to(self, scene: mujoco.MjvScene, min_y_m: float, image_size: tuple[int, int]) -> None:
        """Add the boxes and their outlines to `scene`, without their parts before y = `min_y_m`.

        `image_size` is (width, height) in pixels.
        """
        eye, geoms = mujoco.mjv_averageCamera(*scene.camera), scene.geoms
        min_y_m = min(min_y_m, self._high_m[:, 1].max() - PROBE_OFFSET_M)
        low_m, edges_m = self._low_m.copy(), self.edges_m.copy()
        low_m[:, 1] = low_m[:, 1].clip(min_y_m)
        edges_m[..., 1] = edges_m[..., 1].clip(min_y_m - OUTLINE_OFFSET_M)
        centers_m, half_sizes_m = (self._high_m + low_m) / 2, (self._high_m - low_m) / 2
        half_sizes_m[self._is_pit, :2] -= PROBE_OFFSET_M  # coplanar sides would z-fight
        # Nearest first, so that the depth test discards hidden fragments before they are shaded.
        distances_m = np.linalg.norm((eye.pos.clip(low_m, self._high_m) - eye.pos)[:, :2], axis=1)
        box, line = mujoco.mjtGeom.mjGEOM_BOX, mujoco.mjtGeom.mjGEOM_LINE
        corners_m = centers_m[:, None] + half_sizes_m[:, None] * BOX_CORNER_SIGNS
        order = distances_m.argsort()
        for index in order[_get_frustum_mask(corners_m, eye, image_size)[order]]:
            geom, color = geoms[scene.ngeom], self._colors[index]
            mujoco.mjv_initGeom(geom, box, half_sizes_m[index], centers_m[index], _IDENTITY, color)
            geom.specular = 0
            scene.ngeom += 1
        for start_m, end_m in edges_m[_get_frustum_mask(edges_m, eye, image_size)]:
            geom = geoms[scene.ngeom]
            mujoco.mjv_initGeom(geom, line, _ZERO, _ZERO, _IDENTITY, OUTLINE_RGBA)
            width_px = max(OUTLINE_WIDTH_FRACTION * image_size[1], 1)
            mujoco.mjv_connector(geom, line, width_px, start_m, end_m)
            scene.ngeom += 1

    def _find_edges(self, centers_m: np.ndarray, half_sizes_m: np.ndarray) -> np.ndarray:
        def get_corners(margin_x_m: float, margin_y_m: float) -> np.ndarray:
            extents_m = half_sizes_m[:, None, :2] + [margin_x_m, margin_y_m]
            return centers_m[:, None, :2] + CORNER_SIGNS * extents_m

        # The ground beside each corner, (boxes, 4): across its x face, and across its y face.
        beside_x_m = self._get_heights(get_corners(PROBE_OFFSET_M, -PROBE_OFFSET_M))
        beside_y_m = self._get_heights(get_corners(-PROBE_OFFSET_M, PROBE_OFFSET_M))
        tops_m = np.repeat(self._high_m[:, 2:], 4, axis=1)
        corners_m = get_corners(OUTLINE_OFFSET_M, OUTLINE_OFFSET_M)
        upper_m = np.dstack([corners_m, tops_m + OUTLINE_OFFSET_M])

        # Edge i joins corners i and i + 1, and lies on a y face if i is even.
        beside_edge_m = np.where(
            np.arange(4) % 2,
            np.minimum(beside_x_m, np.roll(beside_x_m, -1, axis=1)),
            np.minimum(beside_y_m, np.roll(beside_y_m, -1, axis=1)),
        )
        horizontal_m = np.stack([upper_m, np.roll(upper_m, -1, axis=1)], axis=2)
        bottoms_m = np.maximum(beside_x_m, beside_y_m)
        vertical_m = np.stack([upper_m, np.dstack([corners_m, bottoms_m])], axis=2)
        return np.concatenate(
            [
                horizontal_m[tops_m - beside_edge_m > MIN_RISE_M],
                vertical_m[tops_m - bottoms_m > MIN_RISE_M],
            ]
        )

    def _get_heights(self, points_m: np.ndarray) -> np.ndarray:
        """Return the height in m of the highest box, or else the floor, at (..., 2) points."""
        points_m = points_m[..., None, :]
        is_inside = ((points_m > self._low_m[:, :2]) & (points_m < self._high_m[:, :2])).all(-1)
        return np.where(is_inside, self._high_m[:, 2], self._low_m[:, 2].min()).max(axis=-1)


def _get_frustum_mask(
    vertices_m: np.ndarray, eye: mujoco.MjvGLCamera, image_size: tuple[int, int]
) -> np.ndarray:
    """Return which convex shapes, with `vertices_m` of (count, vertices, 3), may be visible."""
    axes = np.array([np.cross(eye.forward, eye.up), eye.up, eye.forward])
    points_m = (vertices_m - eye.pos) @ axes.T
    slopes = eye.frustum_top / eye.frustum_near * np.array(image_size) / image_size[1]
    offsets_m, limits_m = points_m[..., :2], points_m[..., 2:] * slopes
    is_outside = (offsets_m > limits_m).all(axis=1) | (offsets_m < -limits_m).all(axis=1)
    return ~is_outside.any(axis=1)
