import mujoco
import numpy as np
import pytest

from rlrobot.rendering.scenery import add_scenery
from rlrobot.terrain import registry
from rlrobot.terrain.ground import Ground

QUADRUPED = registry.RobotSize()
LARGE = registry.RobotSize(height_m=0.63, mass_kg=48)
SPECS = "step_up:0.13", "step_down:0.27", "hurdles:0.11", "gap:0.137", "stepping_stones:0.073"


def make_ground(specs, size=QUADRUPED, count=2):
    rng = np.random.default_rng(0)
    conditions = [registry.parse_terrain(spec, size).conditions[0] for spec in specs]
    return Ground([registry.sample_tiles(item, size, count, rng) for item in conditions])


def get_heights(ground, x, y):
    points = ground.origins[0, :2] + np.stack(np.broadcast_arrays(x, y), axis=1)
    return ground.get_heights(np.array([0]), points[None])[0] - ground.origins[0, 2]


def find_edges(coordinates, heights):
    return coordinates[1:][np.diff(heights) != 0]


@pytest.mark.parametrize("size", [QUADRUPED, LARGE])
@pytest.mark.parametrize("others", [(), ("rough:0.1", "speed:1")])
def test_heights_are_those_that_mujocos_rays_find(size, others):
    ground, spec = make_ground([*others, *SPECS], size), mujoco.MjSpec()
    add_scenery(spec)
    ground.add_to(spec)
    data = mujoco.MjData(model := spec.compile())
    mujoco.mj_kinematics(model, data)
    local = np.random.default_rng(1).uniform(
        [-0.9, -1.9, 9], [7.5, 1.9, 9], (len(ground.tiles), 150, 3)
    )
    points = ground.origins[:, None] + local
    heights = ground.get_heights(np.arange(len(points)), points)
    for point, height in zip(points.reshape(-1, 3), heights.ravel(), strict=True):
        drop = mujoco.mj_ray(model, data, point, [0, 0, -1], None, 1, -1, None)
        assert point[2] - drop == pytest.approx(height, abs=1e-5)


@pytest.mark.parametrize(
    ("spec", "size", "edges_m", "heights_m", "finish_m"),
    [
        ("step_up:0.13", QUADRUPED, [3.5], [0, 0.13], 6),
        ("step_down:0.2", LARGE, [3.5], [-0.2, 0], 6),
        ("hurdles:0.1", QUADRUPED, [1.95, 2.05, 3.45, 3.55, 4.95, 5.05], [0, 0.1], 6),
        ("hurdles:0.1", LARGE, [1, 1.2, 4, 4.2, 7, 7.2], [0, 0.1], 8.2),
        ("gap:0.2", QUADRUPED, [2, 2.2, 3.4, 3.6, 4.8, 5], [-1, 0], 6),
        ("gap:0.2", LARGE, [1, 1.2, 3.6, 3.8, 6.2, 6.4], [-2, 0], 7.4),
    ],
)
def test_shapes_follow_the_course(spec, size, edges_m, heights_m, finish_m):
    ground, x = make_ground([spec], size), np.arange(-0.5, 9, 0.001)
    for y in (-1.5, 0, 1.5):
        heights = get_heights(ground, x, y)
        np.testing.assert_allclose(find_edges(x, heights), edges_m, atol=0.0011)
        np.testing.assert_allclose(np.unique(heights), heights_m, atol=1e-9)
    assert ground.tiles[0].finish_m == pytest.approx(finish_m)


def test_stones_are_squares_in_randomly_shifted_rows():
    ground, y = make_ground(["stepping_stones:0.1"]), np.arange(-1.5, 1.5, 0.001)
    first_edges = []
    for row in range(12):
        assert get_heights(ground, 1.05 + 0.4 * row, y).max() == pytest.approx(-1)
        edges = find_edges(y, get_heights(ground, 1.25 + 0.4 * row, y))
        assert set(np.diff(edges).round(2)) == {0.1, 0.3}
        first_edges.append(edges[0])
    assert np.ptp(first_edges) > 0.15 and ground.tiles[0] != ground.tiles[1]


def test_a_planar_robot_has_a_stone_in_every_row():
    size = registry.RobotSize(planar=True)
    (tile,) = make_ground(["stepping_stones:0.2"], size).tiles
    ground, x = Ground([[tile.extrude_profile()]]), np.arange(0.5, 5.9, 0.001)
    assert set(np.diff(find_edges(x, get_heights(ground, x, 0))).round(2)) == {0.2, 0.3}


def test_blocks_have_five_levels_on_the_course_and_twelve_in_training():
    blocks = registry.TERRAINS["blocks"]
    assert blocks.get_levels(QUADRUPED) == [0.25, 1, 4, 16, 64]
    assert blocks.get_levels(LARGE) == [1, 4, 16, 64, 256]
    assert blocks.get_levels(QUADRUPED, for_training=True) == [0.25 * n for n in range(1, 13)]
