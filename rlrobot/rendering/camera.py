"""An off-screen camera."""

from collections.abc import Iterable

import mujoco
import numpy as np

from rlrobot.core.errors import require_range
from rlrobot.rendering.gl import create_gl_context
from rlrobot.rendering.ground_scene import GroundScene
from rlrobot.rendering.shadows import create_shadow_map, get_caster_mask, get_map_size
from rlrobot.rendering.views import VIEWS, CameraController, GroundHeightFunction, View

MIN_SIDE_PX = 16
MAX_SIDE_PX = 8192
# In multiples of the camera distance: the shadow range around the target, and the far clip plane.
SHADOW_RANGE = 2.0
FAR_CLIP = 25.0
# The half width of the shadow map, as a fraction of the image's longer side at the camera's target.
SHADOW_MAP_EXTENT = 0.65
# From the camera's target to the cutaway plane, as a fraction of the image's shorter side there.
CUTAWAY_DISTANCE = 0.33


def set_visual_scale(model: mujoco.MjModel, distance_m: float) -> None:
    """Set the model's extent, the unit of its clip planes and shadow range, to `distance_m`.

    The default extent spans the whole terrain.
    """
    model.stat.extent = distance_m
    model.vis.map.znear, model.vis.map.zfar = 0.05, FAR_CLIP
    model.vis.map.shadowclip = SHADOW_RANGE


class Camera:
    """Renders off screen. The caller sets the state in `data`; `model` has the visual geoms."""

    def __init__(
        self, spec: mujoco.MjSpec, view: View, view_name: str, width: int, height: int
    ) -> None:
        """Compile `spec` for images of `width` x `height` pixels, from one of `VIEWS`."""
        require_range("width", width, MIN_SIDE_PX, MAX_SIDE_PX)
        require_range("height", height, MIN_SIDE_PX, MAX_SIDE_PX)
        self.model = model = spec.compile()
        self.data = mujoco.MjData(model)
        self._controller = controller = CameraController(model, view, view_name, width / height)
        self._has_cutaway = view.fit_robot and view_name == "side"
        set_visual_scale(model, controller.distance_m)
        model.vis.global_.fovy = controller.fov_deg
        # The light rotates with the view, so that the robot's visible side is lit.
        light_direction = np.exp(1j * np.radians(VIEWS[view_name])) * (
            model.light_dir[:, :2] @ [1, 1j]
        )
        model.light_dir[:, 0], model.light_dir[:, 1] = light_direction.real, light_direction.imag
        map_size_px = get_map_size(width, height)
        model.vis.global_.offwidth = max(width, map_size_px)
        model.vis.global_.offheight = max(height, map_size_px)
        half_width_m = SHADOW_MAP_EXTENT * max(controller.image_size_m)
        self._shadow_map = create_shadow_map(model, map_size_px, half_width_m)
        self._ground = GroundScene(model, (width, height))
        # Multisampling halves the speed of software rendering.
        model.vis.quality.offsamples = 0
        model.vis.quality.shadowsize = 1024
        model.vis.quality.numslices, model.vis.quality.numstacks = 16, 8
        model.vis.quality.numquads = 1

        self._camera = mujoco.MjvCamera()
        self._viewport = mujoco.MjrRect(0, 0, width, height)
        self._gl_context = create_gl_context(width, height)
        self._render_context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._render_context)

    def render_frame(self, env_id: int, get_ground_height: GroundHeightFunction) -> np.ndarray:
        """Return an RGB image of `data`, of shape (height, width, 3) and dtype uint8.

        Tracking is smoothed separately for each `env_id`. `get_ground_height` maps points of shape
        (n, 3) to ground heights of shape (n,), in meters.
        """
        model, data, camera = self.model, self.data, self._camera
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_camlight(model, data)
        steps = self._ground.find_steps(data)
        # From the side, risers are edge-on or hidden, unless a cutaway exposes their profile.
        is_cut = self._has_cutaway and steps is not None and steps.is_extruded
        self._controller.update_camera(
            camera, data, env_id, _get_no_ground if is_cut else get_ground_height
        )
        cutaway_m = CUTAWAY_DISTANCE * min(self._controller.image_size_m) if is_cut else np.inf
        data.light_xpos[:] = camera.lookat - SHADOW_RANGE * model.stat.extent * data.light_xdir
        scene = self._ground.update_scene(data, camera, camera.lookat[1] - cutaway_m)

        self._gl_context.make_current()
        viewport, context = self._viewport, self._render_context
        pixels = np.empty((viewport.height, viewport.width, 3), np.uint8)
        depth = np.empty(pixels.shape[:2], np.float32) if self._shadow_map else None
        mujoco.mjr_render(viewport, scene, context)
        mujoco.mjr_readPixels(pixels, depth, viewport, context)
        if self._shadow_map and depth is not None:
            is_caster = get_caster_mask(model) & ~self._ground.is_ground
            self._shadow_map.render_casters(data, camera, is_caster, context)
            self._shadow_map.shade_image(pixels, depth, scene)
        return pixels[::-1].copy()

    def reset_tracking(self, env_ids: Iterable[int]) -> None:
        """Reset the smoothed tracking of `env_ids`, as at the start of an episode."""
        self._controller.reset_tracking(env_ids)

    def close(self) -> None:
        """Free the rendering and OpenGL contexts."""
        self._gl_context.make_current()
        self._render_context.free()
        self._gl_context.free()


def _get_no_ground(points_m: np.ndarray) -> np.ndarray:
    return np.full(len(points_m), -np.inf)
