"""The locomotion task's event terms. Each acts on `env_ids`, and starts from the nominal model."""

from typing import TYPE_CHECKING, Any

import numpy as np

from rlrobot.mdp.events import push_base, push_joints
from rlrobot.mdp.terms import Positive, mark_symmetric
from rlrobot.terrain import blocks, course, registry

from . import payload
from .course_rules import has_crossed

if TYPE_CHECKING:
    from .task import Walking

START_JOINT_NOISE_RAD = 0.1
START_CLEARANCE_M = 0.003
# A trunk is longer than it is wide or tall.
MASS_OFFSET_SHAPE = np.array([1.0, 0.5, 0.5])
# A light trunk on heavy legs keeps at least this fraction of its mass.
MIN_TRUNK_MASS = 0.1
PHYSICS_TERRAINS = {registry.SLIPPERY, registry.PAYLOAD, registry.BLOCKS}


def sample_terrain(task: "Walking", env_ids: np.ndarray) -> None:
    """Choose each episode's terrain, level and tile, and clear the last episode's randomization."""
    task.arena.sample_tiles(env_ids, task.random)
    if pool := task.arena.geom_pool:
        pool.set_tiles(task.worlds, env_ids, task.arena.tile[env_ids])
    values = task.randomization
    values.friction[env_ids], values.added_mass[env_ids] = registry.NOMINAL_FRICTION, 0
    task.action_delay.ages[env_ids] = 0
    if values.snags:
        values.snags.remaining_s[env_ids] = 0


def randomize_friction(task: "Walking", env_ids: np.ndarray) -> None:
    """Sample `friction`. Training's lanes get the range's upper half, as ice cannot be climbed."""
    low, high = task.settings.friction
    is_climbing = task.arena.in_lane[env_ids] & (not task.settings.course_randomization)
    lows = np.where(is_climbing, (low + high) / 2, low)
    task.randomization.friction[env_ids] = task.random.uniform(lows, high)


def randomize_added_mass(task: "Walking", env_ids: np.ndarray) -> None:
    """Sample `added_mass`, a fraction of the robot's mass that is spread through the trunk."""
    sample = task.random.uniform(*task.settings.added_mass, len(env_ids))
    task.randomization.added_mass[env_ids] = sample


@mark_symmetric
def randomize_mass_offset(task: "Walking", env_ids: np.ndarray) -> None:
    """Sample the shift of the trunk's center of mass, within `mass_offset` standing heights."""
    severity = task.randomization.get_severity(env_ids)
    limit_m = severity * task.settings.mass_offset * task.robot.height_m * MASS_OFFSET_SHAPE
    sample = task.random.uniform(-1, 1, (len(env_ids), 3))
    task.randomization.mass_offset_m[env_ids] = limit_m * sample


@mark_symmetric
def randomize_leg_mounts(task: "Walking", env_ids: np.ndarray) -> None:
    """Mount each leg higher or lower, by about `leg_error` standing heights at most."""
    values, legs = task.randomization, task.randomization.leg_ids
    sample = task.random.uniform(-1, 1, (len(env_ids), len(legs)))
    sample -= sample.mean(axis=1, keepdims=True)  # so that the standing height stays the same
    limit_m = values.get_severity(env_ids) * task.settings.leg_error * task.robot.height_m
    values.leg_drop_m[env_ids] = drop_m = limit_m * sample
    mounts_m = task.worlds.model.body_pos[legs, 2] - drop_m
    task.worlds.edit_model("body_pos")[env_ids[:, None], legs, 2] = mounts_m


@mark_symmetric
def randomize_joint_bias(task: "Walking", env_ids: np.ndarray) -> None:
    """Sample each encoder's offset, within `joint_bias` of its joint's action range."""
    severity = task.randomization.get_severity(env_ids)
    limit_rad = severity * task.settings.joint_bias * task.robot.range_rad
    sample = task.random.uniform(-1, 1, limit_rad.shape)
    task.randomization.joint_bias_rad[env_ids] = limit_rad * sample


@mark_symmetric
def randomize_motor_strength(task: "Walking", env_ids: np.ndarray) -> None:
    """Scale each servo's stiffness and damping by a factor from `motor_strength`."""
    model = task.worlds.model
    factor = task.random.uniform(*task.settings.motor_strength, (len(env_ids), model.nu, 1))
    task.worlds.edit_model("actuator_gainprm")[env_ids] = factor * model.actuator_gainprm
    task.worlds.edit_model("actuator_biasprm")[env_ids] = factor * model.actuator_biasprm


@mark_symmetric
def randomize_latency(task: "Walking", env_ids: np.ndarray) -> None:
    """Sample the delay of the actions from `latency_s`, in s."""
    latency_s = task.random.uniform(*task.settings.latency_s, (len(env_ids), 1))
    task.action_delay.set_latency(env_ids, latency_s)


def apply_physics(task: "Walking", env_ids: np.ndarray) -> None:
    """Apply friction, mass and latency, as sampled or as a terrain's level sets them."""
    arena, values, worlds = task.arena, task.randomization, task.worlds
    if registry.DELAY in arena.terrain_names:
        ids = env_ids[arena.is_on(registry.DELAY)[env_ids]]
        task.action_delay.set_latency(ids, arena.level[ids, None])
    if task.settings.is_nominal and arena.terrain_names.isdisjoint(PHYSICS_TERRAINS):
        return
    for array, name in (
        (values.friction, registry.SLIPPERY),
        (values.added_mass, registry.PAYLOAD),
    ):
        if name in arena.terrain_names:
            array[env_ids] = np.where(arena.is_on(name), arena.level, array)[env_ids]
    worlds.edit_model("geom_friction")[env_ids, :, 0] = values.friction[env_ids, None]
    _apply_trunk_mass(task, env_ids)
    if registry.BLOCKS in arena.terrain_names and len(
        ids := env_ids[arena.is_on(registry.BLOCKS)[env_ids]]
    ):
        blocks.scatter_blocks(worlds, ids, arena.get_origins()[ids], arena.level[ids], task.random)


def _apply_trunk_mass(task: "Walking", env_ids: np.ndarray) -> None:
    values, worlds, model = task.randomization, task.worlds, task.worlds.model
    trunk, has_crate = values.trunk_id, task.arena.is_on(registry.PAYLOAD)[env_ids]
    spread_kg = values.added_mass[env_ids] * task.robot.mass_kg * ~has_crate
    factor = np.maximum(1 + spread_kg / model.body_mass[trunk], MIN_TRUNK_MASS)
    worlds.edit_model("body_mass")[env_ids, trunk] = factor * model.body_mass[trunk]
    worlds.edit_model("body_inertia")[env_ids, trunk] = np.outer(factor, model.body_inertia[trunk])
    center_m = model.body_ipos[trunk] + values.mass_offset_m[env_ids]
    worlds.edit_model("body_ipos")[env_ids, trunk] = center_m
    if registry.PAYLOAD in task.arena.terrain_names:
        worlds.edit_model("body_iquat")[env_ids, trunk] = model.body_iquat[trunk]
        if len(ids := env_ids[has_crate]):
            payload.add_crates(worlds, task.robot, ids, values.added_mass[ids])


def sample_initial_state(task: "Walking", env_ids: np.ndarray) -> None:
    """Sample the gait's phase, and stand each robot just above its pad, with `start_noise`."""
    arena, robot = task.arena, task.robot
    task.gait.initial_phase[env_ids] = task.random.random(len(env_ids))
    shape = len(env_ids), 2 + len(robot.pose_rad)
    samples = task.settings.start_noise * task.random.uniform(-1, 1, shape)
    tiles = arena.tile[env_ids]
    offsets = samples[:, 0] * (arena.half_width_m[tiles] / course.LANE_HALF_WIDTH_M)
    joints_rad = robot.pose_rad + START_JOINT_NOISE_RAD * samples[:, 2:]
    positions_m = arena.ground.origins[tiles]
    positions_m[:, 0] += course.START_M
    positions_m[:, 1] += course.START_OFFSET_M * offsets
    positions_m[:, 2] += task.randomization.leg_drop_m[env_ids].max(axis=1)
    yaws_rad = course.START_YAW_RAD * samples[:, 1]
    for env_id, position_m, yaw_rad, joint_rad in zip(
        env_ids, positions_m, yaws_rad, joints_rad, strict=True
    ):
        position_m[2] += robot.compute_trunk_height(joint_rad) + START_CLEARANCE_M
        task.body.set_pose(env_id, position_m, yaw_rad, joint_rad)


def update_curriculum(task: "Walking", env_ids: np.ndarray) -> None:
    """Move the environments whose episodes have just ended up or down the curriculum's levels."""
    if task.arena.curriculum:
        fell = task.terminated()
        if len(ended := env_ids[np.logical_or(fell, task.truncated())[env_ids]]):
            task.arena.curriculum.update_levels(ended, has_crossed(task, fell)[ended])


def apply_terrain_pushes(task: "Walking", env_ids: np.ndarray) -> None:
    """On the terrain `push`, add its level in m/s to the left or the right, at fixed intervals."""
    arena = task.arena
    if registry.PUSH in arena.terrain_names:
        is_due = task.steps % round(course.PUSH_INTERVAL_S / task.control_period_s) == 0
        ids = env_ids[(is_due & arena.is_on(registry.PUSH))[env_ids]]
        sign = task.random.choice([-1, 1], task.num_envs)[ids]
        axis = [1, 0] if task.robot.root.planar else [0, 1]
        velocity_m_s = np.outer(sign * arena.level[ids], axis)
        task.body.add_base_velocity(ids, velocity_m_s, np.zeros((len(ids), 3)))


@mark_symmetric
def apply_pushes(task: "Walking", env_ids: np.ndarray) -> None:
    """Push the base and the joints, each at random times that are `push_interval_s` apart."""
    settings, probability = task.settings, task.control_period_s / task.settings.push_interval_s
    is_base_due, is_joint_due = task.random.random((2, len(env_ids))) < probability
    if len(ids := env_ids[is_base_due]):
        severity: Any = task.randomization.get_severity(ids)
        push_base(task, ids, severity * settings.push_m_s, severity * settings.push_rad_s)
    if len(ids := env_ids[is_joint_due]):
        severity = task.randomization.get_severity(ids)
        push_joints(task, ids, severity * settings.joint_kick_rad_s)


@mark_symmetric
def apply_snags(task: "Walking", env_ids: np.ndarray, attempt_interval_s: Positive = 0.2) -> None:
    """Try to catch a random foot every `attempt_interval_s` on average, and pull on caught feet.

    Most attempts miss, because the foot is on the ground or above the snag.
    """
    if snags := task.randomization.snags:
        rng, body = task.random, task.body
        ids = env_ids[rng.random(len(env_ids)) < task.control_period_s / attempt_interval_s]
        if len(ids):
            limit_m = task.settings.snag_height * task.robot.description.gait.lift_m
            top_m = limit_m * task.randomization.get_severity(ids)[:, 0] * rng.random(len(ids))
            snags.catch_feet(body, ids, rng.integers(body.stance.shape[1], size=len(ids)), top_m)
        snags.apply_forces(body)
