"""Derives servo gains, gait timing and command ranges from a robot's mass and leg length."""

from dataclasses import dataclass

import mujoco
import numpy as np

from rlrobot.robots.course_physics import GRAVITY_M_S2
from rlrobot.robots.importer.import_log import ImportLog
from rlrobot.robots.importer.skeleton import Skeleton
from rlrobot.robots.importer.stance import Foot, needs_balancing
from rlrobot.robots.robot import Gait, Servo, Speeds
from rlrobot.terrain.registry import RobotSize

# The stiffness per radian is at least `STIFFNESS_FACTOR` x weight x height, and enough to swing the
# limb at the natural frequency. The damping meets both the ratio and the time constant.
STIFFNESS_FACTOR, NATURAL_FREQUENCY_RAD_S, DAMPING_RATIO, DAMPING_TIME_S = 0.7, 20.0, 0.5, 0.04
# Position errors at which a servo reaches its torque limit.
PLACEHOLDER_ERROR_RAD = 10.0  # beyond this, the limit is a placeholder
DEFAULT_SATURATION_RAD = 0.9  # for a missing or placeholder limit
LINEAR_RANGE_RAD = 0.7  # below this, the stiffness is reduced
STRIDE_FRACTION = 0.4  # of the maximum stride length


@dataclass(frozen=True)
class GaitTemplate:
    """Gait parameters at the reference size. Times and speeds scale with sqrt(height)."""

    period_s: float
    swing_fraction: float
    lift_fraction: float  # of the standing height
    speed_m_s: float
    stride_range_rad: float
    side_range_rad: float
    hip_posture_weight: float


TROTTING = GaitTemplate(0.52, 0.5, 0.3, 0.8, 1.0, 0.45, 0.35)
BALANCING = GaitTemplate(0.5, 0.42, 0.12, 0.55, 0.6, 0.25, 0.0)
NON_LEG_RANGE_RAD = 0.3


@dataclass(frozen=True)
class ControlConfig:
    """The derived parts of a robot description. `lift_phases` has one entry for each foot."""

    servos: dict[str, Servo]
    lift_phases: list[float]
    gait: Gait
    speeds: Speeds


def derive_control_config(
    skeleton: Skeleton,
    feet: list[Foot],
    pose_rad: np.ndarray,
    model: mujoco.MjModel,
    size: RobotSize,
    torque_limit_nm: dict[str, float],
    import_log: ImportLog,
) -> ControlConfig:
    """Return the servos, gait and speeds for a robot that stands on `feet` in `pose_rad`.

    `pose_rad` has shape (joints,). `model` is the rebuilt model, and `torque_limit_nm` holds the
    source file's limits by joint name.
    """
    template = BALANCING if needs_balancing([foot.leg for foot in feet]) else TROTTING
    speed_scale = size.get_scale("m/s")
    # The slip limit is 0.1 m/s at any size, so lift and speed scale less than proportionally.
    size_derating = min(speed_scale, 1) / speed_scale if template is TROTTING else 1
    range_rad, posture_weights = _compute_action_ranges(skeleton, feet, pose_rad, template)
    inertia = _compute_joint_inertias(model, pose_rad)
    is_load_bearing = np.isin(
        np.arange(len(pose_rad)),
        [joint for foot in feet for joint in skeleton.get_joint_chain(foot.leg.body)],
    )
    support_stiffness = (
        STIFFNESS_FACTOR
        * size.mass_kg
        * GRAVITY_M_S2
        * size.height_m
        * np.where(is_load_bearing, 1, 0.15)
    )
    # Lower the stiffness of a weak motor, which would otherwise saturate at small errors.
    limits_nm = np.array([torque_limit_nm[name] or np.inf for name in skeleton.joint_names])
    support_stiffness = np.clip(
        limits_nm / LINEAR_RANGE_RAD, support_stiffness / 2, support_stiffness
    )
    stiffness = np.maximum(
        support_stiffness, inertia * (NATURAL_FREQUENCY_RAD_S / speed_scale) ** 2
    )
    damping = np.maximum(
        stiffness * DAMPING_TIME_S * speed_scale, 2 * DAMPING_RATIO * np.sqrt(stiffness * inertia)
    )

    servos = {}
    for index, name in enumerate(skeleton.joint_names):
        limit_nm = torque_limit_nm[name]
        if not 0 < limit_nm <= PLACEHOLDER_ERROR_RAD * stiffness[index]:
            import_log.add("Replaced missing or placeholder torque limits", name)
            limit_nm = _round_significant(DEFAULT_SATURATION_RAD * stiffness[index])
        servos[name] = Servo(
            pose_rad=round(pose_rad[index], 3) + 0,
            range_rad=_round_significant(range_rad[index]),
            stiffness_nm_rad=_round_significant(stiffness[index]),
            damping_nms_rad=_round_significant(damping[index]),
            torque_limit_nm=limit_nm,
            posture_weight=posture_weights[index],
        )

    stride_m, rise_m = _measure_foot_workspace(skeleton, feet, pose_rad, range_rad)
    period_s = round(template.period_s * speed_scale, 2)
    stance_s = period_s * (1 - template.swing_fraction)
    if not size.planar and min(len(foot.leg.joints) for foot in feet) < 3:
        stride_m /= 2  # the feet move on arcs, so only a short stride is straight
    speed_m_s = _round_significant(
        min(
            template.speed_m_s * speed_scale * size_derating**0.5,
            STRIDE_FRACTION * stride_m / stance_s,
        )
    )
    lift_m = _round_significant(
        min(template.lift_fraction * size.height_m * size_derating, 0.6 * rise_m)
    )
    can_turn = not size.planar
    import_log.add("Scaled the gains, gait and speeds to the mass and the leg length")
    return ControlConfig(
        servos,
        _assign_lift_phases(skeleton, feet, pose_rad),
        Gait(period_s=period_s, swing_fraction=template.swing_fraction, lift_m=lift_m),
        Speeds(
            forward_m_s=(
                _round_significant(-0.6 * speed_m_s),
                _round_significant(1.25 * speed_m_s),
            ),
            sideways_m_s=_round_significant(0.45 * speed_m_s * can_turn),
            turn_rad_s=_round_significant(0.8 / speed_scale * can_turn),
            course_m_s=speed_m_s,
        ),
    )


def _round_significant(value: float) -> float:
    return float(f"{value:.2g}")


def _compute_joint_inertias(model: mujoco.MjModel, pose_rad: np.ndarray) -> np.ndarray:
    """Return the joint-space inertia matrix's diagonal for the hinges, in kg m^2."""
    data = mujoco.MjData(model)
    data.qpos[-len(pose_rad) :] = pose_rad
    mujoco.mj_forward(model, data)
    inertias = []
    for unit_vector in np.eye(model.nv)[-len(pose_rad) :]:
        mujoco.mj_mulM(model, data, column := np.zeros(model.nv), unit_vector)
        inertias.append(column @ unit_vector)
    return np.array(inertias)


def _compute_action_ranges(
    skeleton: Skeleton, feet: list[Foot], pose_rad: np.ndarray, template: GaitTemplate
) -> tuple[np.ndarray, np.ndarray]:
    """Return each joint's action range and posture weight. Stride joints get the widest range."""
    data = skeleton.set_pose(pose_rad)
    range_rad = np.full(len(pose_rad), NON_LEG_RANGE_RAD)
    posture_weights = np.full(len(pose_rad), 0.5)
    for foot in feet:
        for joint in foot.leg.joints:
            axis = data.xaxis[1 + joint]
            motion = np.cross(axis, foot.get_position_m(skeleton) - data.xanchor[1 + joint])
            is_stride_joint = abs(axis[1]) > 0.5 or (
                template is TROTTING and np.hypot(*motion[::2]) > 0.7 * abs(motion[1])
            )
            range_rad[joint] = (
                template.stride_range_rad if is_stride_joint else template.side_range_rad
            )
            posture_weights[joint] = 0 if is_stride_joint else 1
        # Without a posture penalty on the hip, a trotting policy may converge to a splayed gait.
        stride_joints = [joint for joint in foot.leg.joints if not posture_weights[joint]]
        posture_weights[stride_joints[:1]] = template.hip_posture_weight
    travel_rad = np.maximum(pose_rad - skeleton.low_rad, skeleton.high_rad - pose_rad)
    return np.minimum(range_rad, 1.2 * travel_rad), posture_weights


def _measure_foot_workspace(
    skeleton: Skeleton, feet: list[Foot], pose_rad: np.ndarray, range_rad: np.ndarray
) -> tuple[float, float]:
    """Return the minimum over feet of the fore-aft range and of the lift, in meters."""
    actions = np.random.default_rng(0).uniform(-1, 1, (300, len(pose_rad)))
    actions[0] = 0
    poses_rad = np.clip(pose_rad + range_rad * actions, skeleton.low_rad, skeleton.high_rad)
    positions_m = np.array(
        [
            [skeleton.set_pose(pose) and foot.get_position_m(skeleton) for foot in feet]
            for pose in poses_rad
        ]
    )
    rises_m = positions_m[..., 2].max(axis=0) - positions_m[0, :, 2]
    return float(np.ptp(positions_m[..., 0], axis=0).min()), float(rises_m.min())


def _assign_lift_phases(skeleton: Skeleton, feet: list[Foot], pose_rad: np.ndarray) -> list[float]:
    """Return alternating phases for adjacent feet: a walk for 2, a trot for 4, a tripod for 6."""
    skeleton.set_pose(pose_rad)
    positions_m = np.array([foot.get_position_m(skeleton) for foot in feet])
    if len(feet) <= 2:
        return [0.0, 0.5][: len(feet)]
    is_left = positions_m[:, 1] > positions_m[:, 1].mean()
    ranks = [
        np.sum((positions_m[:, 0] > x) & (is_left == side))
        for x, side in zip(positions_m[:, 0], is_left, strict=True)
    ]
    return [float((rank + (not side)) % 2 / 2) for rank, side in zip(ranks, is_left, strict=True)]
