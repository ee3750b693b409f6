"""A robot's kinematics, and the detection of its legs."""

from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np

from rlrobot.core.errors import UsageError

TRUNK = 1
GeomType = mujoco.mjtGeom
# A joint with this range counts as unlimited. It gets a range of pi to each side of its zero pose.
PLACEHOLDER_SPAN_RAD = 2 * np.pi - 1e-3
POSE_SAMPLE_COUNT = 400
# A limb is a leg if it reaches at least this fraction of the lowest limb's depth below the trunk.
MIN_LEG_REACH_FRACTION = 0.75
MIN_LEG_JOINTS = 2
BOX_CORNERS = np.array(np.meshgrid(*[[-1.0, 1.0]] * 3)).reshape(3, -1).T


@dataclass
class Leg:
    """A kinematic chain from a hip to a foot."""

    body: int  # the id of the leaf body
    joints: list[int]  # hinge indices from the hip down, excluding those shared with other legs


class Skeleton:
    """Forward kinematics with the trunk fixed. A pose has shape (joints,), in radians."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model, self.data = model, mujoco.MjData(model)
        self.joint_names = [model.joint(index).name for index in range(1, model.njnt)]
        self.zero_rad = model.qpos0[7:].copy()
        low, high = model.jnt_range[1:].T
        self.is_limited = model.jnt_limited[1:].astype(bool) & (high - low < PLACEHOLDER_SPAN_RAD)
        self.low_rad = np.where(self.is_limited, low, self.zero_rad - np.pi)
        self.high_rad = np.where(self.is_limited, high, self.zero_rad + np.pi)
        self.rest_rad = np.clip(self.zero_rad, self.low_rad, self.high_rad)

    def set_pose(self, joint_rad: np.ndarray) -> mujoco.MjData:
        """Set the hinge angles to `joint_rad`, update the kinematics, and return `data`."""
        self.data.qpos[7:] = joint_rad
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_comPos(self.model, self.data)
        return self.data

    def get_collision_geoms(self, body: int) -> np.ndarray:
        """Return the ids of the collision geoms of `body`, or else of its visual geoms."""
        model = self.model
        body_geoms = np.flatnonzero(model.geom_bodyid == body)
        collision_geoms = body_geoms[
            (model.geom_contype[body_geoms] | model.geom_conaffinity[body_geoms]) > 0
        ]
        return collision_geoms if len(collision_geoms) else body_geoms

    def get_hull(self, geom: int) -> tuple[np.ndarray, float]:
        """Return world points of shape (n, 3) and a radius that enclose `geom`, in meters."""
        model, size = self.model, self.model.geom_size[geom]
        geom_type, radius = model.geom_type[geom], 0.0
        if geom_type == GeomType.mjGEOM_MESH:
            mesh = model.mesh(model.geom_dataid[geom])
            points = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
        elif geom_type in (GeomType.mjGEOM_SPHERE, GeomType.mjGEOM_CAPSULE):
            half_length_m = size[1] if geom_type == GeomType.mjGEOM_CAPSULE else 0
            points, radius = np.outer([-1, 1], [0, 0, half_length_m]), size[0]
        else:
            points = BOX_CORNERS * model.geom_aabb[geom, 3:]
        rotation = self.data.geom_xmat[geom].reshape(3, 3)
        return self.data.geom_xpos[geom] + points @ rotation.T, radius

    def get_lowest_z_m(self, body: int) -> float:
        """Return the world z of the lowest point of `body` in the current pose."""
        hulls = [self.get_hull(geom) for geom in self.get_collision_geoms(body)]
        return min(
            (points[:, 2].min() - radius for points, radius in hulls),
            default=self.data.xpos[body, 2],
        )

    def get_joint_chain(self, body: int) -> list[int]:
        """Return the indices of the hinges between the trunk and `body`."""
        bodies = []
        while body > TRUNK:
            bodies.append(body)
            body = self.model.body_parentid[body]
        return np.flatnonzero(np.isin(self.model.jnt_bodyid[1:], bodies)).tolist()

    def sample_poses(self) -> np.ndarray:
        """Return uniform random poses within the joint ranges, of shape (samples, joints)."""
        low = np.where(self.is_limited, self.low_rad, self.zero_rad - np.pi / 2)
        high = np.where(self.is_limited, self.high_rad, self.zero_rad + np.pi / 2)
        return np.random.default_rng(0).uniform(low, high, (POSE_SAMPLE_COUNT, len(low)))

    def find_legs(self, pose_rad: np.ndarray, path: Path) -> list[Leg]:
        """Return the limbs that reach lowest in `pose_rad` or, for a sprawled robot, in any pose.

        If there are none, raise a `UsageError` that names the model file `path`.
        """
        model = self.model
        leaf_bodies = [
            body
            for body in range(TRUNK + 1, model.nbody)
            if body not in model.body_parentid and len(self.get_joint_chain(body)) >= MIN_LEG_JOINTS
        ]
        feet = self._select_lowest_bodies(leaf_bodies, pose_rad[None])
        if not feet and len(leaf_bodies) > 2:
            feet = self._select_lowest_bodies(leaf_bodies, self.sample_poses())
        if not feet:
            raise UsageError(
                f"{path} has no legs: no limb of {MIN_LEG_JOINTS} or more hinges reaches below "
                f"its trunk, {model.body(TRUNK).name or 'the first body'}. z must point up."
            )
        chains = [self.get_joint_chain(foot) for foot in feet]
        shared_joints = set.intersection(*map(set, chains)) if len(feet) > 1 else set()  # a waist
        legs: dict[int, Leg] = {}
        for foot, chain in zip(feet, chains, strict=True):
            leg_joints = [joint for joint in chain if joint not in shared_joints]
            legs.setdefault(leg_joints[0], Leg(foot, leg_joints))  # toes of one leg count once
        return list(legs.values())

    def _select_lowest_bodies(self, leaf_bodies: list[int], poses_rad: np.ndarray) -> list[int]:
        bottoms_m = np.array(
            [
                [self.set_pose(pose) and self.get_lowest_z_m(body) for body in leaf_bodies]
                for pose in poses_rad
            ]
        )
        depths_m = self.data.xpos[TRUNK, 2] - bottoms_m.min(axis=0)
        trunk_depth_m = self.data.xpos[TRUNK, 2] - self.get_lowest_z_m(TRUNK)
        max_depth_m = depths_m.max(initial=-np.inf)
        if max_depth_m < 1.25 * max(trunk_depth_m, 0) + 1e-3:
            return []
        return [
            body
            for body, depth_m in zip(leaf_bodies, depths_m, strict=True)
            if depth_m >= MIN_LEG_REACH_FRACTION * max_depth_m
        ]
