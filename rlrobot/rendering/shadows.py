"""Soft shadows of a directional light, applied to a rendered image through its depth buffer.

MuJoCo's own shadows are unfiltered, and draw the whole scene twice more, which triples the time of
software rendering.
"""

import mujoco
import numpy as np

from rlrobot.rendering.scene_geoms import hide_geoms

MIN_MAP_SIZE_PX, MAX_MAP_SIZE_PX = 128, 1024
MAP_SIZE_FRACTION = 0.65  # of the image's longer side
# Each pass averages neighboring texels along both axes. An even count keeps the map centered.
BLUR_PASS_COUNT = 4
# Shadows fade out over this fraction of the map at its border.
FADE_FRACTION = 0.1
# In texels behind the caster: where a shadow begins, and the distance to its full strength.
DEPTH_BIAS, DEPTH_RAMP = 2.0, 5.0
# The fraction of red, green and blue that a full shadow removes.
SHADOW_ATTENUATION = 0.45, 0.43, 0.38
# The depth range of the map on each side of its center, in multiples of its half width.
DEPTH_RANGE = 3.0
# Pixels are shaded in bands of about this many, which fit in the CPU's cache.
BAND_PIXEL_COUNT = 2**15


def get_map_size(width: int, height: int) -> int:
    """Return the side in texels of the shadow map for an image of `width` x `height` pixels."""
    return int(np.clip(MAP_SIZE_FRACTION * max(width, height), MIN_MAP_SIZE_PX, MAX_MAP_SIZE_PX))


class ShadowMap:
    """The blurred coverage and mean depth of the shadow casters, as seen from one light."""

    def __init__(
        self, model: mujoco.MjModel, light_id: int, size_px: int, half_width_m: float
    ) -> None:
        """Replace MuJoCo's shadows of `light_id`, within `half_width_m` of the camera's target."""
        self._model, self._light_id, self._size_px = model, light_id, size_px
        self._half_width_m = half_width_m
        model.light_castshadow[light_id] = False
        self._scene = mujoco.MjvScene(model, maxgeom=model.ngeom + 100)
        self._scene.flags[:] = 0
        self._scene.flags[mujoco.mjtRndFlag.mjRND_CULL_FACE] = True
        self._options = mujoco.MjvOption()
        self._options.sitegroup[:] = 0
        border_distance = np.minimum(np.arange(size_px), np.arange(size_px)[::-1])
        fade = np.clip((border_distance - 1) / (FADE_FRACTION * size_px), 0, 1)
        self._fade = np.outer(fade, fade).astype(np.float32)

    def render_casters(
        self,
        data: mujoco.MjData,
        camera: mujoco.MjvCamera,
        is_caster: np.ndarray,
        context: mujoco.MjrContext,
    ) -> None:
        """Render the geoms in `is_caster`, (ngeom,), around the target of `camera`."""
        model, scene, size_px = self._model, self._scene, self._size_px
        with hide_geoms(model, ~is_caster):
            all_categories = mujoco.mjtCatBit.mjCAT_ALL
            mujoco.mjv_updateScene(model, data, self._options, None, camera, all_categories, scene)
        forward = data.light_xdir[self._light_id] / np.linalg.norm(data.light_xdir[self._light_id])
        right = np.cross(forward, np.eye(3)[np.abs(forward).argmin()])
        right /= np.linalg.norm(right)
        up, half_width_m = np.cross(right, forward), self._half_width_m
        position_m = camera.lookat - DEPTH_RANGE * half_width_m * forward
        for eye in scene.camera:
            eye.pos = position_m - half_width_m * forward  # which puts the near plane there
            eye.forward, eye.up, eye.orthographic = forward, up, True
            eye.frustum_center, eye.frustum_width = 0, half_width_m
            eye.frustum_bottom, eye.frustum_top = -half_width_m, half_width_m
            eye.frustum_near, eye.frustum_far = half_width_m, (1 + 2 * DEPTH_RANGE) * half_width_m
        viewport = mujoco.MjrRect(0, 0, size_px, size_px)
        depth = np.empty((size_px, size_px), np.float32)
        mujoco.mjr_render(viewport, scene, context)
        mujoco.mjr_readPixels(None, depth, viewport, context)

        coverage = (depth < 1) * self._fade
        self._coverage = _blur(coverage).ravel()
        self._weighted_depth = _blur(coverage * depth * (DEPTH_RANGE * size_px)).ravel()
        # Map coordinates are the column, the row and the depth, all in texels.
        self._rotation = np.array([right, up, forward]) * size_px / (2 * half_width_m)
        self._offset = np.array([1, 1, 0]) * (size_px - 1) / 2 - self._rotation @ position_m

    def shade_image(self, pixels: np.ndarray, depth: np.ndarray, scene: mujoco.MjvScene) -> None:
        """Darken `pixels`, (height, width, 3), in place, given their `depth`, (height, width).

        Both are as `mjr_readPixels` returns them for `scene`, with the bottom row first.
        """
        height, width = depth.shape
        eye = mujoco.mjv_averageCamera(*scene.camera)
        near_m, far_m = eye.frustum_near, eye.frustum_far
        pixel_size = 2 * eye.frustum_top / near_m / height  # at a distance of 1
        axes = np.array([np.cross(eye.forward, eye.up), eye.up, eye.forward])
        right, up, forward = (axes @ self._rotation.T).astype(np.float32)[..., None, None]
        origin = (self._rotation @ eye.pos + self._offset).astype(np.float32)[:, None, None]
        x, y = (
            (np.arange(count, dtype=np.float32) - (count - 1) / 2) * pixel_size
            for count in (width, height)
        )
        row_rays, band_height = forward + right * x, max(BAND_PIXEL_COUNT // width, 1)
        for start in range(0, height, band_height):
            rows = slice(start, start + band_height)
            distances_m = near_m / (1 - depth[rows] * (1 - near_m / far_m))
            points = (row_rays + up * y[rows, None]) * distances_m + origin
            self._shade_points(pixels[rows].reshape(-1, 3), points.reshape(3, -1))

    def _shade_points(self, colors: np.ndarray, points: np.ndarray) -> None:
        """Darken `colors`, (count, 3), at `points`, (3, count), in map coordinates."""
        size_px = self._size_px
        cells = points[:2].clip(0, size_px - 2).astype(np.int32)
        texels = cells[1] * size_px + cells[0]
        indices = np.flatnonzero(self._coverage.take(texels) > 0)
        points = points.take(indices, axis=1)
        u, v = points[:2] - np.floor(points[:2])
        corners = texels.take(indices) + np.array([[0], [1], [size_px], [size_px + 1]])
        weights = np.array([(1 - u) * (1 - v), u * (1 - v), (1 - u) * v, u * v])
        coverage = np.einsum("ij,ij->j", self._coverage.take(corners), weights)
        caster_depth = np.einsum("ij,ij->j", self._weighted_depth.take(corners), weights)
        distance = points[2] - caster_depth / np.maximum(coverage, 1e-6)
        shadow = coverage * ((distance - DEPTH_BIAS) / DEPTH_RAMP).clip(0, 1)
        values = colors.ravel()
        for channel, attenuation in enumerate(SHADOW_ATTENUATION):
            offsets = 3 * indices + channel
            values[offsets] = (values.take(offsets) * (1 - shadow * attenuation) + 0.5).astype("u1")


def create_shadow_map(model: mujoco.MjModel, size_px: int, half_width_m: float) -> ShadowMap | None:
    """Return a `ShadowMap` for the first directional light that casts shadows, if there is one."""
    is_directional = model.light_type == mujoco.mjtLightType.mjLIGHT_DIRECTIONAL.value
    light_ids = np.flatnonzero(is_directional & model.light_castshadow & model.light_active)
    if not len(light_ids) or model.vis.global_.orthographic:
        return None
    return ShadowMap(model, int(light_ids[0]), size_px, half_width_m)


def get_caster_mask(model: mujoco.MjModel) -> np.ndarray:
    """Return which geoms, (ngeom,), cast shadows: the opaque ones, except for planes."""
    material_alpha = np.concatenate([model.mat_rgba[:, 3], [1]])[model.geom_matid]
    is_opaque = np.minimum(model.geom_rgba[:, 3], material_alpha) == 1
    is_plane = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE.value
    return model.geom_castshadow & is_opaque & ~is_plane


def _blur(image: np.ndarray) -> np.ndarray:
    """Return `image` filtered with a binomial kernel, with zeros along its border."""
    for _ in range(BLUR_PASS_COUNT):
        image = image[1:] + image[:-1]
        image = image[:, 1:] + image[:, :-1]
    return np.pad(image / 4**BLUR_PASS_COUNT, BLUR_PASS_COUNT // 2)
