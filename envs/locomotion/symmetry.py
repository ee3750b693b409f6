"""The mirror image of the locomotion task's state, in the vertical plane along the lane."""

from typing import TYPE_CHECKING, Any

import numpy as np

from rlrobot.core.mirror import AsymmetryError, Mirror
from rlrobot.robots.symmetry import AXIS_SIGNS, VECTOR_SIGNS, RobotSymmetry
from rlrobot.terrain import registry

if TYPE_CHECKING:
    from .task import Walking

# Of the forward speed, the sideways speed and the yaw rate.
COMMAND_SIGNS = np.array([1, -1, -1])
# This slope is its own mirror image, and gives each point of a height scan another height.
PROBE_SLOPE, PROBE_ADVANCE_M, PROBE_LIFT = "slope_up:4", 3.0, 0.05


def get_probe_settings(task: "Walking") -> dict[str, Any]:
    """Return the settings under which the symmetry is checked."""
    command = task.velocity_command
    limits = np.array([command.fixed] * 2) if command.fixed else command.limits
    if (limits.sum(axis=0) * (COMMAND_SIGNS < 0)).any():
        raise AsymmetryError("the commands to the left and to the right differ")
    return {"terrain": registry.FLAT if task.arena.ground.is_level else PROBE_SLOPE}


def prepare_probe(task: "Walking") -> None:
    """Vary the state that the probe's settings leave constant, so that its mirror is determined."""
    values, worlds, arena = task.randomization, task.worlds, task.arena
    for array in (values.leg_drop_m, values.mass_offset_m, values.joint_bias_rad):
        array[:] = task.random.uniform(-0.01, 0.01, array.shape)
    task.velocity_command.is_steered = False
    arena.in_lane[::2] = False
    env_ids = np.arange(task.num_envs)
    sample_command = task.term_runner.config.commands["velocity"].bind()
    task.velocity_command.value[:] = sample_command(task, env_ids)
    if not arena.ground.is_level:
        position_m = task.robot.root.get_pose(worlds.qpos)[0] + [PROBE_ADVANCE_M, 0, 0]
        rise_m = arena.get_heights(position_m[:, None])[:, 0] - arena.get_origins()[:, 2]
        position_m[:, 2] += rise_m + PROBE_LIFT * task.robot.height_m
        for env_id, yaw_rad in enumerate(task.random.uniform(-1, 1, task.num_envs)):
            task.body.set_pose(env_id, position_m[env_id], yaw_rad, task.robot.pose_rad)


def mirror_state(task: "Walking", symmetry: RobotSymmetry) -> Mirror:
    """Reflect every environment, and return the mirror of the actions."""
    robot, joints, values = task.robot, symmetry.joints, task.randomization
    qpos, qvel, count = task.worlds.qpos, task.worlds.qvel, len(robot.pose_rad)
    if not robot.root.planar:
        qpos[:, :7] *= [*VECTOR_SIGNS, 1, *AXIS_SIGNS]
        qvel[:, :6] *= [*VECTOR_SIGNS, *AXIS_SIGNS]
    angles_rad = qpos[:, robot.root.qpos_size :][:, :count]
    angles_rad[:] = robot.pose_rad + joints.apply(angles_rad - robot.pose_rad)
    speeds_rad_s = qvel[:, robot.root.qvel_size :][:, :count]
    for array in (speeds_rad_s, task.action, task.previous_action, values.joint_bias_rad):
        array[:] = joints.apply(array)
    values.leg_drop_m[:] = symmetry.feet.apply(values.leg_drop_m)
    values.mass_offset_m *= VECTOR_SIGNS
    task.velocity_command.value *= COMMAND_SIGNS
    task.gait.initial_phase += _get_phase_shift(robot.lift_phase, symmetry.feet)
    return joints


def _get_phase_shift(lift_phase: np.ndarray, feet: Mirror) -> float:
    """Return the shift of the clock, in cycles, after which each foot moves as its image did."""
    shifts = np.exp(2j * np.pi * (feet.apply(lift_phase) - lift_phase))
    if not np.allclose(shifts, shifts[0], atol=1e-3):
        raise AsymmetryError("the phases of [feet] make the gait differ from its mirror image")
    return float(np.angle(shifts[0]) / (2 * np.pi))
