"""Fits a robot's feet, and computes a standing pose by inverse kinematics."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from rlrobot.robots.importer.skeleton import TRUNK, GeomType, Leg, Skeleton
from rlrobot.robots.robot import MAX_BALANCING_FOOT_COUNT

# The standing hip height, as a fraction of its maximum.
STANDING_HEIGHT_FRACTION = {True: 0.94, False: 0.77}  # keyed by `needs_balancing`
# A leg is sprawled if its lowest foot position has a horizontal / vertical hip offset above this.
SPRAWL_RATIO = 0.7
FOOT_RADIUS_FRACTIONS = 0.03, 0.08  # min and max, of the leg length, if the model has no sphere
IK_INITIAL_NOISE_RAD = 0.7


@dataclass
class Foot:
    """A sphere or, for a sole, a box. `center_m`, of shape (3,), is in its body's frame."""

    leg: Leg
    center_m: np.ndarray
    size_m: np.ndarray  # a radius, or three half-extents
    replaced_geom_ids: list[int]  # in the source model

    def get_position_m(self, skeleton: Skeleton) -> np.ndarray:
        """Return the world position of the foot's center in the current pose, with shape (3,)."""
        body = skeleton.data.body(self.leg.body)
        return body.xpos + body.xmat.reshape(3, 3) @ self.center_m

    @property
    def depth_m(self) -> float:
        """The distance from the foot's center to its bottom."""
        return float(self.size_m[-1])


def needs_balancing(legs: list[Leg]) -> bool:
    """Return whether a robot with `legs` has too few feet to be statically stable."""
    return len(legs) <= MAX_BALANCING_FOOT_COUNT


def find_foot(skeleton: Skeleton, leg: Leg, allow_sole: bool) -> Foot:
    """Fit a foot to the end of `leg`.

    With `allow_sole`, a link that is longer than it is tall becomes a box, level in the zero pose.
    """
    data = skeleton.set_pose(skeleton.zero_rad)
    geom_ids, body = skeleton.get_collision_geoms(leg.body), data.body(leg.body)
    hip_m, knee_m = data.xanchor[1 + leg.joints[0]], data.xanchor[1 + leg.joints[-1]]
    hulls = [skeleton.get_hull(geom) for geom in geom_ids] or [(body.xipos[None], 0.0)]

    def make_foot(center_m: np.ndarray, size_m: object, replaced_geom_ids: object) -> Foot:
        local_m = (center_m - body.xpos) @ body.xmat.reshape(3, 3)
        return Foot(
            leg, local_m, np.array(size_m, float), np.array(replaced_geom_ids, int).tolist()
        )

    reaches_m = [np.linalg.norm(points - knee_m, axis=1).max() + radius for points, radius in hulls]
    length_m = np.linalg.norm(knee_m - hip_m) + max(reaches_m)
    low_m = np.min([points.min(axis=0) - radius for points, radius in hulls], axis=0)
    high_m = np.max([points.max(axis=0) + radius for points, radius in hulls], axis=0)
    if allow_sole and high_m[0] - low_m[0] > high_m[2] - low_m[2]:  # a sole, and not a shank
        half_size_m = np.maximum((high_m - low_m) / 2, FOOT_RADIUS_FRACTIONS[0] * length_m / 2)
        center_m = np.append((low_m + high_m)[:2] / 2, low_m[2] + half_size_m[2])
        return make_foot(center_m, half_size_m, geom_ids)

    farthest = int(np.argmax(reaches_m))
    points, radius_m = hulls[farthest]
    tip_m = points[np.linalg.norm(points - knee_m, axis=1).argmax()]
    if radius_m:  # a sphere, or the end of a capsule
        is_sphere = skeleton.model.geom_type[geom_ids[farthest]] == GeomType.mjGEOM_SPHERE
        return make_foot(tip_m, [radius_m], geom_ids[farthest : farthest + is_sphere])
    # Fit a sphere to the width of the geom near its tip.
    direction = (points.mean(axis=0) - knee_m) / np.linalg.norm(points.mean(axis=0) - knee_m)
    end_m = (points - knee_m) @ direction
    tip_points = points[end_m > end_m.max() - FOOT_RADIUS_FRACTIONS[1] * length_m]
    midpoint_m = (tip_points.min(axis=0) + tip_points.max(axis=0)) / 2
    radius_m = np.clip(
        np.ptp(tip_points, axis=0).max() / 2, *np.multiply(FOOT_RADIUS_FRACTIONS, length_m)
    )
    center_m = midpoint_m + direction * (end_m.max() - radius_m - (midpoint_m - knee_m) @ direction)
    return make_foot(
        center_m, [radius_m], geom_ids[farthest : farthest + (np.ptp(end_m) < 3 * radius_m)]
    )


def compute_standing_pose(skeleton: Skeleton, feet: list[Foot]) -> np.ndarray:
    """Return joint angles in radians, of shape (joints,), in which the robot stands on `feet`.

    The knees are bent, and the feet are at one height and centered under the center of mass.
    """
    is_balancing, pose_rad = needs_balancing([foot.leg for foot in feet]), skeleton.rest_rad.copy()
    skeleton.set_pose(pose_rad)
    hips_m = np.array([_get_hip_position_m(skeleton, foot.leg) for foot in feet])
    targets_m = np.array([foot.get_position_m(skeleton) for foot in feet])
    level_axes = skeleton.set_pose(skeleton.zero_rad).xmat[[foot.leg.body for foot in feet]]

    lowest_m = np.array([_find_lowest_foot_position_m(skeleton, foot) for foot in feet])
    depths_m = hips_m[:, 2] - lowest_m[:, 2]
    is_sprawled = (
        np.linalg.norm((lowest_m - hips_m)[:, :2], axis=1).mean() > SPRAWL_RATIO * depths_m.mean()
    )
    is_sideways = np.abs(targets_m - hips_m)[:, 1].mean() > SPRAWL_RATIO * depths_m.mean()
    if is_sprawled or is_sideways:  # keep the feet to the sides, as on a hexapod
        targets_m[:, :2] = (targets_m[:, :2] + lowest_m[:, :2]) / 2
    else:
        targets_m[:, 0] = hips_m[:, 0]
    targets_m[:, 2] = (hips_m[:, 2] - STANDING_HEIGHT_FRACTION[is_balancing] * depths_m).max()

    for _ in range(3):  # bending the legs moves the center of mass
        for foot, target_m, axes in zip(feet, targets_m, level_axes, strict=True):
            sole_axes = axes if len(foot.size_m) == 3 else None
            pose_rad[foot.leg.joints] = _solve_leg_ik(
                skeleton, foot, pose_rad, target_m, sole_axes, is_balancing
            )
        data = skeleton.set_pose(pose_rad)
        if not (is_sprawled or is_sideways):
            midpoint_m = np.mean([foot.get_position_m(skeleton)[0] for foot in feet])
            targets_m[:, 0] += data.subtree_com[TRUNK, 0] - midpoint_m
    return pose_rad


def _get_hip_position_m(skeleton: Skeleton, leg: Leg) -> np.ndarray:
    """Return the world position of the first joint that swings `leg` forward and backward."""
    swing_joints = [joint for joint in leg.joints if abs(skeleton.data.xaxis[1 + joint, 0]) < 0.7]
    return skeleton.data.xanchor[1 + (swing_joints or leg.joints)[0]].copy()


def _find_lowest_foot_position_m(skeleton: Skeleton, foot: Foot) -> np.ndarray:
    """Return the world position of `foot` when its leg extends as far down as it can."""
    skeleton.set_pose(skeleton.rest_rad)
    hip_m, rest_m = _get_hip_position_m(skeleton, foot.leg), foot.get_position_m(skeleton)
    if len(foot.size_m) == 3:
        return rest_m
    target_m = np.append(hip_m[:2], hip_m[2] - 10 * np.linalg.norm(rest_m - hip_m))
    pose_rad = skeleton.rest_rad.copy()
    pose_rad[foot.leg.joints] = _solve_leg_ik(skeleton, foot, pose_rad, target_m, None, False)
    skeleton.set_pose(pose_rad)
    return foot.get_position_m(skeleton)


def _solve_leg_ik(
    skeleton: Skeleton,
    foot: Foot,
    pose_rad: np.ndarray,
    target_m: np.ndarray,
    level_axes: np.ndarray | None,
    knee_forward: bool,
) -> np.ndarray:
    """Return the leg's joint angles that bring `foot` closest to `target_m`, height first."""
    joints, pose_rad = foot.leg.joints, pose_rad.copy()
    rest_rad, low, high = (
        angles[joints] for angles in (skeleton.rest_rad, skeleton.low_rad, skeleton.high_rad)
    )
    skeleton.set_pose(skeleton.rest_rad)
    scale_m = np.linalg.norm(target_m - _get_hip_position_m(skeleton, foot.leg))

    def compute_residuals(angles_rad: np.ndarray) -> np.ndarray:
        pose_rad[joints] = angles_rad
        data = skeleton.set_pose(pose_rad)
        position_error = (foot.get_position_m(skeleton) - target_m) / scale_m * [1, 1, 5]
        orientation_error = [] if level_axes is None else data.xmat[foot.leg.body] - level_axes
        return np.concatenate([position_error, orientation_error, 0.01 * (angles_rad - rest_rad)])

    def compute_cost(angles_rad: np.ndarray) -> float:
        total = np.square(compute_residuals(angles_rad)).sum()
        # Break the tie between the two knee directions with `knee_forward`.
        knee_offset = (skeleton.data.xanchor[np.add(joints, 1), 0].mean() - target_m[0]) / scale_m
        return total + 1e-4 * (-knee_offset if knee_forward else knee_offset)

    initial_guesses = rest_rad + IK_INITIAL_NOISE_RAD * np.random.default_rng(0).uniform(
        -1, 1, (6, len(joints))
    )
    initial_guesses = np.clip([*initial_guesses, *(2 * rest_rad - initial_guesses)], low, high)
    return min(
        (
            least_squares(compute_residuals, guess, bounds=(low, high)).x
            for guess in initial_guesses
        ),
        key=compute_cost,
    )
