"""Finds the joints and feet that a reflection in the base's x-z plane exchanges."""

from typing import NamedTuple

import mujoco
import numpy as np

from rlrobot.core.mirror import AsymmetryError, Mirror
from rlrobot.robots.robot import Robot

# The reflections of a position or a velocity, and of an axis or an angular velocity.
VECTOR_SIGNS, AXIS_SIGNS = np.array([1, -1, 1]), np.array([-1, 1, -1])
# Of a distance in standing heights, and of an angle in rad.
TOLERANCE = 0.05
# Relative. An imported robot's gains are rounded to two digits.
SERVO_TOLERANCE = 0.15
# Where two legs coincide, as in a planar model, each is matched with the other one.
SELF_MATCH_COST = 1e-6
SERVO_FIELDS = "range_rad", "stiffness_nm_rad", "damping_nms_rad", "torque_limit_nm"


class RobotSymmetry(NamedTuple):
    """The mirrors of (..., joints) offsets from the default pose, and of (..., feet) values."""

    joints: Mirror
    feet: Mirror


def find_robot_symmetry(robot: Robot, model: mujoco.MjModel) -> RobotSymmetry:
    """Return the symmetry of `robot`, as compiled in `model`, or raise `AsymmetryError`."""
    data = mujoco.MjData(model)
    qpos = np.concatenate([robot.root.make_qpos(np.zeros(3), 0), robot.pose_rad])
    data.qpos[: len(qpos)] = qpos
    mujoco.mj_kinematics(model, data)

    joint_ids = [model.joint(name).id for name in robot.joint_names]
    parents = model.dof_parentid[model.jnt_dofadr[joint_ids]] - robot.root.qvel_size
    axes = data.xaxis[joint_ids]
    alignment = (AXIS_SIGNS * axes) @ axes.T
    costs = _compute_distances(data.xanchor[joint_ids] / robot.height_m)
    costs += np.arccos(np.abs(alignment).clip(max=1))
    indices = np.zeros(len(joint_ids), np.int64)
    for index, name in enumerate(robot.joint_names):  # a parent precedes its children
        is_candidate = _select_mirrored_children(parents, parents[index], indices)
        indices[index] = _match(costs[index], is_candidate, f"the joint {name!r}")
    joints = Mirror(indices, np.sign(alignment[np.arange(len(indices)), indices]))

    geom_ids = [model.geom(name).id for name in robot.description.feet]
    links = model.body_weldid[model.geom_bodyid[geom_ids]]
    parents = model.body_dofadr[links] + model.body_dofnum[links] - 1 - robot.root.qvel_size
    costs = _compute_distances(data.geom_xpos[geom_ids] / robot.height_m)
    foot_indices = [
        _match(row, _select_mirrored_children(parents, parent, indices), f"the foot {name!r}")
        for name, row, parent in zip(robot.description.feet, costs, parents, strict=True)
    ]
    feet = Mirror(np.array(foot_indices), np.ones(len(foot_indices)))
    if not (joints.is_involution and feet.is_involution):
        raise AsymmetryError("the robot's joints do not form left and right pairs")
    _require_equal_joints(robot, joints, model.jnt_range[joint_ids], model.jnt_limited[joint_ids])
    return RobotSymmetry(joints, feet)


def _compute_distances(points: np.ndarray) -> np.ndarray:
    """Return the distance, (count, count), from each point's reflection to each point."""
    distances = np.linalg.norm((VECTOR_SIGNS * points)[:, None] - points, axis=2)
    return distances + SELF_MATCH_COST * np.eye(len(points))


def _select_mirrored_children(parents: np.ndarray, parent: int, indices: np.ndarray) -> np.ndarray:
    """Return which `parents` are the mirror of the joint `parent`. The base's index is negative."""
    return parents < 0 if parent < 0 else parents == indices[parent]


def _match(costs: np.ndarray, is_candidate: np.ndarray, description: str) -> int:
    costs = np.where(is_candidate, costs, np.inf)
    if costs.min() > TOLERANCE:
        raise AsymmetryError(f"{description} has no mirror image in the default pose")
    return int(costs.argmin())


def _require_equal_joints(
    robot: Robot, joints: Mirror, ranges_rad: np.ndarray, is_limited: np.ndarray
) -> None:
    limits_rad = (ranges_rad.T - robot.pose_rad) * is_limited
    differs = {"limits": (np.abs(np.sort(joints.apply(limits_rad), 0) - limits_rad) > TOLERANCE)}
    for field in SERVO_FIELDS:
        values = np.array([[getattr(servo, field) for servo in robot.servos]])
        differs[field] = ~np.isclose(values[:, joints.indices], values, rtol=SERVO_TOLERANCE)
    for field, mask in differs.items():
        for index in np.flatnonzero(mask.any(axis=0)):
            name, other = (robot.joint_names[i] for i in (index, joints.indices[index]))
            raise AsymmetryError(f"the {field} of {name!r} and {other!r} are not mirror images")
