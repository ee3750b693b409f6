import gymnasium as gym
import mujoco
import numpy as np
import pytest
from rlrobot.envs.locomotion.events import apply_terrain_pushes

import rlrobot
from rlrobot.mdp.factory import get_eval_suite
from rlrobot.terrain import course

QUADRUPED = "rlrobot/Quadruped-v0"
WALKERS = [f"rlrobot/{name}-v0" for name in ("Quadruped", "Hopper", "Biped", "Humanoid")]


def make_envs(env_id=QUADRUPED, num_envs=1, **settings):
    envs = gym.make_vec(env_id, num_envs, **settings)
    envs.reset(seed=0)
    return envs, envs.task


def test_the_quadruped_has_the_courses_dimensions():
    envs, task = make_envs()
    model = task.worlds.model
    assert model.nu == 12 and envs.metadata["render_fps"] == 50
    assert 11 <= model.body_mass.sum() <= 13
    assert np.abs(model.actuator_forcerange).max() <= 25 and model.actuator_forcelimited.all()
    for leg in ("front_left", "front_right", "rear_left", "rear_right"):
        foot = model.geom(f"{leg}_foot")
        assert np.linalg.norm(model.body(f"{leg}_shank").pos) == pytest.approx(0.21)
        assert np.linalg.norm(foot.pos) == pytest.approx(0.21)
        assert foot.size[0] <= 0.025
        assert model.geom(f"{leg}_shank").contype & model.geom("floor").conaffinity


def test_commands_cover_every_direction_and_standstill():
    command = make_envs(num_envs=2000)[1].velocity_command.value
    np.testing.assert_allclose(command.max(axis=0), [1, 0.4, 0.8], atol=0.02)
    np.testing.assert_allclose(command.min(axis=0), [-0.6, -0.4, -0.8], atol=0.02)
    assert 0.05 < np.mean(~command.any(axis=1)) < 0.12


@pytest.mark.parametrize("env_id", WALKERS)
@pytest.mark.parametrize("terrain", ["flat", "stairs_down:0.2", "rough:0.2"])
def test_feet_start_just_above_the_ground(env_id, terrain):
    _, task = make_envs(env_id, 8, terrain=terrain, leg_error=0)
    model = task.worlds.model
    feet = [model.geom(name).id for name in task.robot.description.feet]
    for env_id in range(8):
        model, data = task.worlds.batch.get_model(env_id), task.worlds.batch.get_data(env_id)
        mujoco.mj_forward(model, data)
        assert data.ncon == 0
        solids = np.flatnonzero(model.geom_bodyid == 0)
        solids = solids[model.geom_type[solids] != mujoco.mjtGeom.mjGEOM_HFIELD]
        gaps = [mujoco.mj_geomDistance(model, data, a, b, 1, None) for a in feet for b in solids]
        assert min(gaps) == pytest.approx(0.003, abs=1e-4)


@pytest.mark.parametrize("terrain", ["flat", "stairs_down:0.1", "slope_up:10", "rough:0.1"])
def test_moving_all_the_terrain_up_or_down_changes_nothing(terrain):
    def record(floor_height_m):
        envs, task = make_envs(num_envs=4, terrain=terrain, floor_height_m=floor_height_m)
        task.worlds.qpos[:, [0, 2]] += 0.6, 0.15  # over the edge of the pad
        steps = [envs.step(np.zeros((4, 12))) for _ in range(25)]
        return [np.column_stack([*step[:4], step[4]["privileged"]]) for step in steps]

    for height in (-5, 5):
        np.testing.assert_allclose(record(height), record(0), atol=1e-3)


def test_height_is_measured_from_the_ground_below():
    envs, task = make_envs(terrain="stairs_down:0.05", randomise=False)
    task.worlds.qpos[0, [0, 2]] += 4.05, -0.57
    for _ in range(40):
        _, _, terminated, _, _ = envs.step(np.zeros((1, 12)))
        assert not terminated[0]
    assert task.body.position_m[0, 2] < -0.25
    assert task.body.height_m[0] == pytest.approx(0.29, abs=0.04)


def test_each_sample_starts_from_the_nominal_robot():
    envs, task = make_envs(num_envs=16, added_mass=(0.1, 0.2), friction=(0.3, 0.3))
    for _ in range(20):
        envs.reset()
    mass_kg = task.worlds.batch.expanded("body_mass").sum(axis=1)
    assert mass_kg.min() >= 13.2 and mass_kg.max() <= 14.4 and mass_kg.std() > 0.1
    for _ in range(10):
        envs.step(np.zeros((16, 12)))
    model, data = task.worlds.batch.get_model(0), task.worlds.batch.get_data(0)
    mujoco.mj_forward(model, data)
    assert data.ncon > 0
    np.testing.assert_allclose(data.contact.friction[:, 0], 0.3)


def test_the_course_has_the_nominal_robot_and_no_noise():
    envs, task = make_envs(num_envs=3, course=True)
    observation, *_ = envs.step(np.zeros((3, 12)))
    assert task.worlds.batch.expanded("body_mass") is None
    layout = task.get_export_metadata()["observation_layout"]
    edges = np.cumsum([width for _, width in layout])
    parts = dict(zip(dict(layout), np.split(observation, edges[:-1], axis=1), strict=True))
    assert edges[-1] == observation.shape[1]
    np.testing.assert_allclose(parts["command"][:, :2], [[0.8, 0]] * 3)
    np.testing.assert_allclose(parts["joint_speed_rad_s"], task.worlds.qvel[:, 6:], rtol=1e-6)


def test_latency_delays_the_target_by_whole_physics_steps():
    _, task = make_envs(latency_s=(0.01, 0.01), joint_bias=0)
    task.action[:] = 1
    assert task.control()[0, :, 0].tolist() == [0, 0, 0.45, 0.45]


def finish_episode(change, terrain="flat", seconds=5.5 / 0.8):
    """Return (success, fell) for a robot that is put on the finish line after `seconds`."""
    envs, task = make_envs(course=True, terrain=terrain, start_noise=0)
    for _ in range(15):
        envs.step(np.zeros((1, 12)))
    task.steps[:] = round(seconds * 50)
    task.worlds.qpos[0, 0] = course.FINISH_M + 0.05
    task.worlds.qpos[0, 2] += task.arena.ground.get_heights(
        task.arena.tile, task.worlds.qpos[None, :, :3]
    )[0, 0]
    task.worlds.qpos[0, 2] -= task.arena.ground.origins[0, 2]
    change(task)
    *_, terminated, truncated, info = envs.step(np.zeros((1, 12)))
    assert terminated[0] or truncated[0]
    return bool(info["success"][0]), bool(info["fell"][0])


def test_the_courses_rules():
    def make_setter(array, index, value):
        return lambda task: array(task).__setitem__(index, value)

    def qpos(task):
        return task.worlds.qpos[0]

    def leave_unchanged(task):
        pass

    assert finish_episode(leave_unchanged) == (True, False)
    assert (
        finish_episode(leave_unchanged, seconds=9)
        == finish_episode(leave_unchanged, seconds=5.5)
        == (False, False)
    )
    assert finish_episode(leave_unchanged, "slope_up:2", seconds=13) == (True, False)
    assert finish_episode(make_setter(qpos, 1, 1.55)) == (False, False)
    assert finish_episode(
        make_setter(lambda task: task.episode_metrics.totals["shank_contacts"], 0, 1)
    ) == (False, False)
    assert finish_episode(make_setter(lambda task: task.episode_metrics.totals["slip"], 0, 20)) == (
        False,
        False,
    )
    assert finish_episode(make_setter(qpos, 2, 0.02)) == (False, True)
    rolled = [0.9, np.cos(np.radians(31)), np.sin(np.radians(31)), 0, 0]
    assert finish_episode(make_setter(qpos, slice(2, 7), rolled)) == (False, True)


def test_slip_is_the_speed_of_the_contact_point():
    envs, task = make_envs(friction=(0.01, 0.01), push_m_s=0)
    for _ in range(15):
        envs.step(np.zeros((1, 12)))
    task.worlds.qvel[0] = 0
    task.worlds.qvel[0, 0] = 2
    envs.step(np.zeros((1, 12)))
    assert task.body.slip_m_s.sum() / task.body.stance.sum() == pytest.approx(2, abs=0.15)


def compute_contacts(task, env_id=0):
    model, data = task.worlds.batch.get_model(env_id), task.worlds.batch.get_data(env_id)
    mujoco.mj_forward(model, data)
    return model, data


@pytest.mark.parametrize("env_id", WALKERS)
def test_every_walker_steps_on_every_terrain_that_it_has(env_id):
    suite = get_eval_suite(env_id, {})
    names = [name for name in suite.names if name != "commands"]
    assert len(names) == (17 if "Hopper" in env_id or "Biped" in env_id else 18)
    hardest = [str(suite.parse(name)[0].conditions[-1]) for name in names]
    envs, task = make_envs(env_id, 24, terrain=hardest)
    for _ in range(3):
        observation, *_, info = envs.step(np.zeros(envs.action_space.shape))
        assert np.isfinite(observation).all() and not info["diverged"].any()
    assert len(set(task.arena.condition)) > 6


def test_slippery_is_the_friction_that_the_contact_has():
    envs, task = make_envs(course=True, terrain="slippery:0.15")
    for _ in range(5):
        envs.step(np.zeros((1, 12)))
    assert set(compute_contacts(task)[1].contact.friction[:, 0]) == {0.15}


def test_a_payload_rides_on_the_trunk():
    envs, task = make_envs(course=True, terrain="payload:0.5")
    envs.reset()
    model, _ = compute_contacts(task)
    assert model.body_mass.sum() == pytest.approx(18) == model.body_subtreemass[1]
    assert model.body("trunk").ipos[2] > 0.03


@pytest.mark.parametrize(("env_id", "axis"), [(QUADRUPED, 1), ("rlrobot/Biped-v0", 0)])
def test_a_push_comes_every_2_s_from_either_side(env_id, axis):
    _, task = make_envs(env_id, 20, course=True, terrain="push:1.5")
    pushes = {}
    for step in range(1, 250):
        task.worlds.qvel[:] = 0
        task.steps[:] = step
        apply_terrain_pushes(task, np.arange(20))
        if task.worlds.qvel.any():
            pushes[step] = set(task.worlds.qvel[:, axis]), np.count_nonzero(task.worlds.qvel)
    assert pushes == dict.fromkeys([100, 200], ({-1.5, 1.5}, 20))


def test_blocks_are_loose_cubes_four_to_the_square_meter():
    envs, task = make_envs(num_envs=2, course=True, terrain="blocks:0.75")
    model, data = compute_contacts(task)
    cubes = slice(-60, None)
    assert set(model.body_mass[cubes]) == {0.75} and (model.geom_size[cubes] == 0.05).all()
    counts, *_ = np.histogram2d(*data.xpos[cubes, :2].T, bins=(5, 3), range=((1, 6), (-1.5, 1.5)))
    assert (counts == 4).all()
    assert not np.allclose(*task.worlds.qpos[:, 19:])

    before = task.worlds.qpos[:, 19:].reshape(2, 60, 7).copy()
    policy, observation = rlrobot.load("pretrained:quadruped-flat"), task.observe()
    for _ in range(250):
        observation, *_ = envs.step(policy(observation))
    moved_m = np.linalg.norm((task.worlds.qpos[:, 19:].reshape(2, 60, 7) - before)[..., :3], axis=2)
    assert 1 <= (moved_m > 0.03).sum() < 30


def test_randomise_false_turns_all_randomization_off():
    def record(seed):
        envs = gym.make_vec(QUADRUPED, 1, randomise=False, start_noise=0, command=(0, 0, 0))
        envs.reset(seed=seed)
        return [envs.step(np.zeros((1, 12)))[0] for _ in range(200)]

    np.testing.assert_array_equal(record(0), record(1))


def test_randomization_ramps_with_the_step_count():
    envs, task = make_envs(num_envs=50, ramp_steps=500)
    assert np.abs(task.randomization.leg_drop_m).max() < 0.001
    for _ in range(10):
        envs.step(np.zeros((50, 12)))
    envs.reset()
    # Less the mean of four, a sample from -1 to 1 is at most 1.5.
    assert 0.05 < np.abs(task.randomization.leg_drop_m).max() < 1.5 * 0.32 * task.robot.height_m
    assert min(compute_contacts(task, env_id)[1].ncon for env_id in range(50)) == 0


def test_the_height_scan_sees_the_stairs_ahead_at_any_heading():
    def scan(yaw_rad):
        envs, task = make_envs(
            course=True, terrain="stairs_up:0.1", height_scan=True, start_noise=0
        )
        task.worlds.qpos[0, 0] += 0.25
        task.worlds.qpos[0, 3:7] = np.cos(yaw_rad / 2), 0, 0, np.sin(yaw_rad / 2)
        assert task.get_export_metadata()["observation_layout"][2] == ("ground_m", 14)
        return envs.step(np.zeros((1, 12)))[0][0, 5:19:2].round(1).tolist()

    # The points are 0.14 m apart, from 0.28 m behind. The risers are 0.25 and 0.55 m ahead.
    assert scan(0) == pytest.approx([0, 0, 0, 0, 0.1, 0.1, 0.2])
    assert scan(np.pi) == pytest.approx([0.1, 0, 0, 0, 0, 0, 0])


def test_a_curriculum_promotes_environments_that_cross_and_keeps_to_its_terrains():
    envs, task = make_envs(num_envs=30, terrain="curriculum:slope_up", randomise=False)
    assert {condition.terrain for condition in task.arena.conditions} == {"flat", "slope_up"}
    policy, observation = rlrobot.load("pretrained:quadruped-flat"), task.observe()
    assert task.get_log_metrics() == {"level/slope_up": 2}
    for _ in range(900):
        observation, *_ = envs.step(policy(observation))
    assert task.get_log_metrics()["level/slope_up"] > 4


@pytest.mark.parametrize("name", ["quadruped-flat", "quadruped-rough"])
def test_a_pretrained_quadruped_does_not_fall_under_random_commands(name):
    envs, task = make_envs(num_envs=64, randomise=False)
    policy, observation = rlrobot.load(f"pretrained:{name}"), task.observe()
    for _ in range(100):
        observation, _, terminated, _, _ = envs.step(policy(observation))
        assert not terminated.any()
