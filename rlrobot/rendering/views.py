"""Camera placement: smoothed tracking of a body, without occlusion by the ground."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import mujoco
import numpy as np

from rlrobot.rendering.scene_geoms import compute_corners

# The azimuth of each view in degrees, relative to the task's side view.
VIEWS = {"side": 0.0, "front": 55.0, "chase": -90.0, "fixed": 0.0}
CHASE_ELEVATION_DEG = -20.0
POSITION_TIME_CONSTANT_S, ANGLE_TIME_CONSTANT_S = 0.6, 0.8
OCCLUSION_TIME_CONSTANT_S = 0.2
# The line of sight is sampled at these fractions of the camera distance. At the camera, it must
# clear the ground by `CLEARANCE_FRACTION` of that distance.
LINE_OF_SIGHT_FRACTIONS = np.linspace(0.25, 1.1, 12)
CLEARANCE_FRACTION = 0.12
MAX_ELEVATION_RAD = np.radians(85)
# With `View.fit_robot`, the largest fractions of the image's width and height that the robot fills
# when it stands, and of its width when it lies.
WIDTH_FILL, HEIGHT_FILL, LYING_WIDTH_FILL = 0.44, 0.6, 0.7
# The camera backs away if the robot would reach beyond this fraction of the image, from its center.
MAX_EXTENT = 0.92
# The camera's target stays within this fraction of the image's shorter side of the tracked body.
MAX_TRACKING_ERROR = 0.08
# The fixed view ignores pits and gaps that are narrower than this.
MAX_PIT_WIDTH_M = 2.0

GroundHeightFunction = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class View:
    """A task's default camera placement."""

    follow: str | None = None  # the tracked body; with None, the camera looks at `center_m`
    center_m: tuple[float, float, float] = (0, 0, 0.5)
    distance_m: float = 3.0
    azimuth_deg: float = 105.0
    elevation_deg: float = -14.0
    # The body's expected travel along x, all of which the fixed view covers.
    path_m: float = 0.0
    # Whether to center the whole robot that `follow` is part of, and zoom to its size.
    fit_robot: bool = False


@dataclass
class _CameraState:
    time_s: float
    center_m: np.ndarray
    heading: complex  # of the tracked body, as a point on the unit circle
    corners_m: np.ndarray | None = None  # (count, 3) points that must be in the image
    distance_m: float = 0.0
    elevation_rad: float = 0.0  # of the camera above the horizontal, seen from `center_m`
    velocity_m_s: np.ndarray | float = 0.0  # of `center_m`


class CameraController:
    """Moves a camera from frame to frame, with a separate smoothed state for each environment.

    Attributes:
        distance_m: From the camera to its target.
        image_size_m: The width and height that the image covers at that distance.
        fov_deg: The vertical field of view.
    """

    def __init__(
        self, model: mujoco.MjModel, view: View, view_name: str, aspect_ratio: float
    ) -> None:
        """`aspect_ratio` is the image's width divided by its height."""
        self._model, self._view, self._view_name = model, view, view_name
        self.distance_m = view.distance_m + (view.path_m * 0.8 if view_name == "fixed" else 0)
        height_m = 2 * self.distance_m * np.tan(np.radians(model.vis.global_.fovy) / 2)
        if view.fit_robot and view.follow and view_name != "fixed":
            height_m = _fit_image_height(model, view.follow, aspect_ratio) or height_m
        self.image_size_m = height_m * aspect_ratio, height_m
        self.fov_deg = 2 * np.degrees(np.arctan(height_m / 2 / self.distance_m))
        self._previous_states: dict[int, _CameraState] = {}

    def reset_tracking(self, env_ids: Iterable[int]) -> None:
        """Discard the smoothed state of `env_ids`, so that the camera jumps to its target."""
        for env_id in env_ids:
            self._previous_states.pop(env_id, None)

    def update_camera(
        self,
        camera: mujoco.MjvCamera,
        data: mujoco.MjData,
        env_id: int,
        get_ground_height: GroundHeightFunction,
    ) -> None:
        """Set the pose of `camera` for the state `data` of environment `env_id`.

        `get_ground_height` maps points of shape (n, 3) to ground heights of shape (n,), in meters.
        """
        view, state = self._view, self._get_target_state(data, get_ground_height)
        previous = self._previous_states.get(env_id, state)
        if self._view_name == "fixed":
            state.center_m = previous.center_m
        else:
            self._smooth_center(state, previous)
        angle_decay = np.exp((previous.time_s - state.time_s) / ANGLE_TIME_CONSTANT_S)
        state.heading += (previous.heading - state.heading) * angle_decay
        azimuth_rad = np.radians(view.azimuth_deg + VIEWS[self._view_name])
        if self._view_name in ("front", "chase"):
            azimuth_rad += np.angle(state.heading)

        # The elevation increases quickly on occlusion, and decays back slowly.
        default_rad = -np.radians(
            CHASE_ELEVATION_DEG if self._view_name == "chase" else view.elevation_deg
        )
        unoccluded_rad = self._find_unoccluded_elevation(
            state.center_m, azimuth_rad, default_rad, get_ground_height, LINE_OF_SIGHT_FRACTIONS
        )
        error_rad = 0.0 if previous is state else previous.elevation_rad - unoccluded_rad
        rise_decay = np.exp((previous.time_s - state.time_s) / OCCLUSION_TIME_CONSTANT_S)
        state.elevation_rad = unoccluded_rad + error_rad * (
            angle_decay if error_rad > 0 else rise_decay
        )
        if state.elevation_rad < unoccluded_rad:  # the camera itself must clear the ground
            state.elevation_rad = self._find_unoccluded_elevation(
                state.center_m, azimuth_rad, state.elevation_rad, get_ground_height, np.ones(1)
            )
        fitted_m = self._fit_distance(state, azimuth_rad)
        state.distance_m = fitted_m + max(previous.distance_m - fitted_m, 0) * angle_decay
        self._previous_states[env_id] = state
        camera.lookat, camera.distance = state.center_m, state.distance_m
        camera.azimuth, camera.elevation = np.degrees(azimuth_rad), -np.degrees(state.elevation_rad)

    def _fit_distance(self, state: _CameraState, azimuth_rad: float) -> float:
        """Return the minimum distance in m, from `distance_m` up, that crops no `corners_m`."""
        if state.corners_m is None:
            return self.distance_m
        right = np.array([np.sin(azimuth_rad), -np.cos(azimuth_rad), 0])
        forward = np.array([-right[1], right[0], -np.tan(state.elevation_rad)])
        forward *= np.cos(state.elevation_rad)
        offsets_m = state.corners_m - state.center_m
        extents_m = np.abs(offsets_m @ np.array([right, np.cross(right, forward)]).T)
        slopes = MAX_EXTENT * np.array(self.image_size_m) / (2 * self.distance_m)
        return max(self.distance_m, ((extents_m / slopes).max(axis=1) - offsets_m @ forward).max())

    def _smooth_center(self, state: _CameraState, previous: _CameraState) -> None:
        """Apply a critically damped alpha-beta filter, which has no lag at a constant velocity."""
        elapsed_s = max(state.time_s - previous.time_s, 1e-9)
        decay = np.exp(-elapsed_s / POSITION_TIME_CONSTANT_S)
        predicted_m = previous.center_m + previous.velocity_m_s * elapsed_s
        error_m = state.center_m - predicted_m
        state.velocity_m_s = previous.velocity_m_s + (1 - decay) ** 2 / elapsed_s * error_m
        # The saturation is smooth, so that a fall or a push does not jerk the camera.
        ratio = np.linalg.norm(error_m) / (MAX_TRACKING_ERROR * min(self.image_size_m))
        state.center_m = state.center_m - decay**2 * error_m / (1 + ratio**8) ** (1 / 8)

    def _get_target_state(
        self, data: mujoco.MjData, get_ground_height: GroundHeightFunction
    ) -> _CameraState:
        if self._view.follow is None:
            return _CameraState(data.time, np.array(self._view.center_m, float), 1)
        body = data.body(self._view.follow)
        center_m, corners_m = body.xpos.copy(), None
        if self._view.fit_robot:
            corners_m = compute_corners(self._model, data, self._view.follow)
            center_m = (corners_m.min(axis=0) + corners_m.max(axis=0)) / 2
        if self._view_name == "fixed":
            path_points_m = center_m + np.outer([0, self._view.path_m / 2], [1, 0, 0])
            start_m, middle_m = (
                _get_height_without_pits(point_m, get_ground_height) for point_m in path_points_m
            )
            center_m = path_points_m[1] + [0, 0, middle_m - start_m]
            corners_m = None
        return _CameraState(data.time, center_m, complex(body.xmat[0], body.xmat[3]), corners_m)

    def _find_unoccluded_elevation(
        self,
        center_m: np.ndarray,
        azimuth_rad: float,
        min_elevation_rad: float,
        get_ground_height: GroundHeightFunction,
        fractions: np.ndarray,
    ) -> float:
        """Return the minimum elevation in radians, to 0.25 degrees, without occlusion.

        The line of sight is tested at `fractions`, (count,), of the camera's distance.
        """
        elevations_rad = np.arange(min_elevation_rad, MAX_ELEVATION_RAD, np.radians(0.25))
        horizontal = -np.cos(elevations_rad)
        directions = np.column_stack(
            [
                horizontal * np.cos(azimuth_rad),
                horizontal * np.sin(azimuth_rad),
                np.sin(elevations_rad),
            ]
        )
        distances_m = self.distance_m * fractions
        points_m = center_m + directions[:, None] * distances_m[:, None]
        ground_m = get_ground_height(points_m.reshape(-1, 3)).reshape(len(elevations_rad), -1)
        clearances_m = points_m[..., 2] - ground_m
        is_unoccluded = (clearances_m >= CLEARANCE_FRACTION * distances_m * fractions).all(axis=1)
        return float(
            elevations_rad[is_unoccluded.argmax()] if is_unoccluded.any() else MAX_ELEVATION_RAD
        )


def _fit_image_height(model: mujoco.MjModel, body_name: str, aspect_ratio: float) -> float:
    """Return the height in m that the image must cover, for the robot in its reference pose."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    *footprint_m, height_m = np.ptp(compute_corners(model, data, body_name), axis=0)
    length_m = max(footprint_m)
    width_m = max(length_m / WIDTH_FILL, height_m / LYING_WIDTH_FILL)
    return max(width_m / aspect_ratio, height_m / HEIGHT_FILL, length_m / LYING_WIDTH_FILL)


def _get_height_without_pits(point_m: np.ndarray, get_ground_height: GroundHeightFunction) -> float:
    """Return the ground's height in m at `point_m`, (3,), or its lower rim's if that is a pit."""
    offsets_m = np.linspace(0, MAX_PIT_WIDTH_M, 41)[:, None, None] * [[1, 0, 0], [1, 0.25, 0]]
    return min(
        get_ground_height((point_m + sign * offsets_m).reshape(-1, 3)).max() for sign in (-1, 1)
    )
