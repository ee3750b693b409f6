import gymnasium as gym
import mujoco
import numpy as np
import pytest

import rlrobot
from rlrobot.rendering.scenery import add_scenery
from rlrobot.terrain import course, registry, tiles
from rlrobot.terrain.curriculum import Curriculum
from rlrobot.terrain.ground import Ground

SPECS = ["slope_up:30", "slope_down:12", "stairs_up:0.1", "stairs_down:0.17", "rough:0.3", "flat"]
SPECS += ["obstacles:0.12"]
SIZE = registry.RobotSize()


def build(specs, ball=False):
    rng = np.random.default_rng(0)
    ground = Ground(
        [
            registry.sample_tiles(registry.parse_terrain(spec, SIZE).conditions[0], SIZE, 2, rng)
            for spec in specs
        ]
    )
    spec = mujoco.MjSpec()
    spec.option.timestep = 0.005
    add_scenery(spec)
    ground.add_to(spec)
    if ball:
        body = spec.worldbody.add_body()
        body.add_joint(type=mujoco.mjtJoint.mjJNT_SLIDE, axis=[0, 0, 1])
        body.add_geom(size=[0.023, 0, 0], mass=1, solref=[0.01, 1], priority=1)
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    return ground, model, data


def get_local_height(ground, x, y=0.0):
    point = ground.origins[0] + [x, y, 0]
    return ground.get_heights(np.array([0]), point[None, None])[0, 0] - ground.origins[0, 2]


def test_heights_are_those_that_mujocos_rays_find():
    ground, model, data = build(SPECS)
    rng = np.random.default_rng(1)
    local = rng.uniform([-0.9, -1.9, 20], [7.5, 1.9, 20], (len(ground.tiles), 200, 3))
    points = ground.origins[:, None] + local
    heights = ground.get_heights(np.arange(len(points)), points)
    for point, height in zip(points.reshape(-1, 3), heights.ravel(), strict=True):
        drop = mujoco.mj_ray(model, data, point, [0, 0, -1], None, 1, -1, None)
        assert point[2] - drop == pytest.approx(height, abs=1e-5)


@pytest.mark.parametrize(
    ("spec", "x", "height"),
    [
        ("slope_up:40", 0.9, 0),
        ("slope_up:30", 4.0, 3**0.5),
        ("slope_down:30", 4.0, -(3**0.5)),
        ("stairs_up:0.1", 0.999, 0),
        ("stairs_up:0.1", 1.001, 0.1),
        ("stairs_up:0.1", 1.299, 0.1),
        ("stairs_up:0.1", 1.301, 0.2),
        ("stairs_down:0.1", 6.0, -1.7),
    ],
)
def test_shapes_follow_the_course(spec, x, height):
    assert get_local_height(build([spec])[0], x) == pytest.approx(height)


def test_rough_ground_is_uniform_within_half_its_level_on_a_20_cm_grid():
    ground, model, _ = build(["rough:0.1"])
    knots = [
        [get_local_height(ground, 1.2 + 0.2 * i, 0.2 * j) for j in range(-7, 8)] for i in range(25)
    ]
    assert -0.05 <= np.min(knots) < -0.048 and 0.048 < np.max(knots) <= 0.05
    assert np.std(knots) == pytest.approx(0.1 / 12**0.5, rel=0.1)
    assert get_local_height(ground, 1.3) == pytest.approx((knots[0][7] + knots[1][7]) / 2)
    assert (model.hfield_data.min(), model.hfield_data.max()) == (0, 1)


@pytest.mark.parametrize("speed_m_s", [0, 3])
def test_a_foot_comes_to_rest_on_the_summit(speed_m_s):
    ground, model, data = build(["rough:0.2"], ball=True)
    field = ground.tiles[0].field[:-1, 1:-1]
    row, column = np.unravel_index(field.argmax(), field.shape)
    summit = ground.origins[0] + [1 + 0.2 * row, -1.8 + 0.2 * column, field.max()]
    model.body_pos[1] = summit
    data.qpos[0], data.qvel[0] = 0.03, -speed_m_s
    heights = []
    for _ in range(200):
        mujoco.mj_step(model, data)
        heights.append(data.qpos[0])
    assert min(heights) > 0
    assert heights[-1] == pytest.approx(0.023, abs=0.001)


def test_a_batch_gets_different_tiles():
    rng = np.random.default_rng(0)
    ground = Ground([[tiles.make_rough(0.1, rng) for _ in range(50)]])
    assert sorted(ground.sample_tiles(np.zeros(50, int), rng)) == list(range(50))


def test_sweeps_have_the_courses_steps():
    def first_levels(size):
        names = [name for name in registry.list_terrain_names(size) if name != "flat"]
        return {
            name: [
                condition.level for condition in registry.parse_terrain(name, size).conditions[:2]
            ]
            for name in names
        }

    lengths = "stairs_up", "stairs_down", "rough", "obstacles"
    quadruped = first_levels(gym.make("rlrobot/Quadruped-v0").unwrapped.task.robot.size)
    assert quadruped == {
        **dict.fromkeys(["slope_up", "slope_down"], [2, 4]),  # noqa: RUF024
        **dict.fromkeys(lengths, [0.01, 0.02]),  # noqa: RUF024
        **dict.fromkeys(["step_up", "hurdles", "gap", "stepping_stones"], [0.025, 0.05]),  # noqa: RUF024
        "step_down": [0.05, 0.1],
        "speed": [0.75, 1],
        "delay": [0.01, 0.02],
        "blocks": [0.25, 1],
        "slippery": [0.95, 0.9],
        "payload": [0.1, 0.2],
        "push": [0.25, 0.5],
    }
    large = first_levels(registry.RobotSize(height_m=0.63, mass_kg=50))
    assert (large["rough"], large["blocks"], large["slope_up"]) == ([0.02, 0.04], [1, 4], [2, 4])
    assert "blocks" not in first_levels(registry.RobotSize(planar=True))
    assert registry.parse_terrain(" Stairs-Down", SIZE).conditions[6].level == 0.07


def test_obstacles_are_boxes_of_30_to_60_cm_over_a_third_of_the_lane():
    rng = np.random.default_rng(0)
    samples = [tiles.make_obstacles(0.1, rng) for _ in range(30)]
    boxes = [slab for tile in samples for slab in tile.slabs[1:]]
    sides = np.round([[box.front_m - box.back_m, box.left_m - box.right_m] for box in boxes], 6)
    assert (sides.min(), sides.max()) == (0.3, 0.6)
    lanes = np.array([tile.get_corner_heights()[20:70, 5:35, 0, 0] for tile in samples])
    assert set(np.unique(lanes)) == {0, 0.1}
    assert np.mean(lanes > 0) == pytest.approx(1 / 3, abs=0.01)


def test_a_curriculum_moves_each_environment_by_its_success():
    sweeps = [registry.parse_terrain("slope_up", SIZE)]
    curriculum, env_ids, rng = Curriculum(sweeps, 3), np.arange(3), np.random.default_rng(0)
    for outcome in ([1, 1, 0], [1, 1, 0], [1, 0, 1]):
        curriculum.sample_conditions(env_ids, rng)
        curriculum.update_levels(env_ids, np.array(outcome, bool))
    assert curriculum.sample_conditions(env_ids, rng).tolist() == [6, 2, 2]
    assert curriculum.get_mean_levels() == {"slope_up": (14 + 6 + 6) / 3}
    curriculum.level_index[:] = 23  # past the top
    assert curriculum.sample_conditions(env_ids, rng).max() < 22


def test_a_fifth_of_a_curriculums_environments_stay_on_flat_ground():
    sweeps = [registry.parse_terrain(name, SIZE) for name in ("flat", "slope_up", "rough")]
    curriculum, rng = Curriculum(sweeps, 10), np.random.default_rng(0)
    for _ in range(20):
        assert np.flatnonzero(curriculum.sample_conditions(np.arange(10), rng) == 0).tolist() == [
            4,
            9,
        ]
    alone = Curriculum(sweeps, 1)
    assert len({int(alone.sample_conditions(np.arange(1), rng)[0]) for _ in range(30)}) == 3


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("stair_up:0.1", "Did you mean stairs_up"),
        ("slope_up:80", r"from 0.001 to 44 \(degrees\)"),
        ("rough:nan", "must be a number"),
        ("rough:", "must be a number"),
        ("flat:1", "no levels"),
        ("slippery:1.5", "from 0.001 to 1"),
        ("hill.jpg:2x2x1", r"ends in one of \.png"),
    ],
)
def test_bad_specs_are_explained(spec, message):
    with pytest.raises(rlrobot.UsageError, match=message):
        registry.parse_terrain(spec, SIZE)


def test_steering_turns_toward_the_center():
    turn = course.compute_steering(np.array([1, -1, 0, 0]), np.array([0, 0, 0.3, 2 * np.pi]))
    assert np.sign(turn.round(9)).tolist() == [-1, 1, -1, 0]
    assert course.get_time_limit(0.8) == pytest.approx(13.75)
