import shutil

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from PIL import Image

import rlrobot
from rlrobot.terrain import heightmaps

# Seen from above, 4 m long and 2 m wide. It rises 0.2 m forward, and 0.05 m to the left.
ROWS, COLUMNS = np.mgrid[:6, :11]
RAMP_M = 0.02 * COLUMNS + 0.01 * (5 - ROWS)


def save_heightmap(name, heights_m=RAMP_M):
    """Save `heights_m` in the format that `name` implies, and return its terrain spec."""
    brightness = heights_m / 0.255
    if name.endswith("npy"):
        np.save(name, heights_m)
    elif name.endswith("csv"):
        np.savetxt(name, heights_m, delimiter=",", fmt="%.3f")
    elif name.startswith("float"):
        Image.fromarray(heights_m.astype(np.float32)).save(name)
    else:
        dtype = np.uint16 if name.startswith("16") else np.uint8
        image = Image.fromarray((brightness * np.iinfo(dtype).max).round().astype(dtype))
        (image.convert("RGBA") if name.startswith("rgb") else image).save(name)
        return f"{name}:4x2x{np.ptp(heights_m):g}"
    return f"{name}:4x2"


def measure_heights(spec, points):
    """Return the ground heights above the start pad, by ray casting and by `get_ground_height`."""
    task = gym.make("rlrobot/Quadruped-v0", terrain=spec).unwrapped.task
    model, origin = task.worlds.model, task.arena.ground.origins[0]
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    ray_origins = origin + np.column_stack([points, np.full(len(points), 9)])
    ray_heights = [
        9 - mujoco.mj_ray(model, data, point, [0, 0, -1], None, 1, -1, None)
        for point in ray_origins
    ]
    return ray_heights, task.get_ground_height(0, ray_origins) - origin[2]


FORMATS = ["8.png", "16.png", "rgb.PNG", "8.tif", "16.tiff", "float.tif", "a.npy", "a.csv"]


@pytest.mark.parametrize("name", FORMATS)
def test_asymmetric_ramp_keeps_scale_and_orientation(name):
    points = np.array([[1.5, 0.8], [1.5, -0.8], [4.7, 0.3], [0.5, 0.5], [5.5, 0]])
    expected = [0.025 + 0.02, 0.025 - 0.02, 0.185 + 0.0075, 0, 0.2]
    for heights in measure_heights(save_heightmap(name), points):
        np.testing.assert_allclose(heights, expected, atol=1e-4)


@pytest.mark.parametrize("name", FORMATS)
def test_constant_map_is_flat(name):
    spec = save_heightmap(name, np.full((3, 5), 0.1))
    is_metric = spec.endswith(":4x2")
    np.testing.assert_allclose(
        heightmaps.parse_spec(spec).load_heights_m(), 0.1 * is_metric, atol=1e-5
    )
    np.testing.assert_allclose(
        measure_heights(spec, np.array([[2, 0.3], [4.9, -0.9]])), 0, atol=1e-5
    )


VALID_TABLE = "0.5,1.25,2\n3,4.5,-6\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff0.5,1.25,2\r\n3,4.5,-6\r\n",
        "0,5;1,25;2\n3;4,5;-6\n;;\n\n",
        "sep=;\nSite 7;;\nx0;x1;x2\n0,5;1,25;2;\n3;4,5;-6;",
        "Heights in m, from the 2024 survey\n\n0.5, 1.25, 2\n3, 4.5, -6\n,,\n",
        '"0.5","1.25","2"\n"3","4.5","-6"\n',
        "0.5\t1.25\t2\n3\t4.5\t-6\n",
        "# comment\n5e-1 1.25 2\n  3   4.5  -6\n",
        ",0,1,2\n0,0.5,1.25,2\n1,3,4.5,-6\n",
    ],
)
def test_table_dialects_give_same_heights(text, tmp_path):
    (tmp_path / "a.csv").write_bytes(text.encode())
    heights = heightmaps.parse_spec("a.csv:2x1").load_heights_m()
    assert heights.tolist() == [[3, 0.5], [4.5, 1.25], [-6, 2]]


@pytest.mark.parametrize(
    ("text", "size", "message"),
    [
        ("1,5,3\n4,5\n", "2x1", "a.csv, line 2, has 2 heights, and the first row has 3"),
        ("1,5,3\n4,NaN,6\n", "2x1", "a.csv has nan in row 2, column 2"),
        ("1,5,3\n\n4,,6\n", "2x1", "a.csv, line 3, column 2: '' is not a number"),
        ("l,5,3\n4,5,6\n", "2x1", "line 1, column 1: 'l' is not a number"),
        ("0,1,2\n0.4,0.5,0.6\n", "2x1", "counts 0, 1, ..., like the numbers of columns"),
        ("1,-9999\n1,2\n", "2x1", "no-data"),
        ("", "2x1", "is empty"),
        ("1,5,3\n#N/A,5,6\n", "2x1", "line 2, column 1: '#N/A' is not a number"),
        ("1," * 9000, "2x1", "the limit is 8,192"),
        (VALID_TABLE, "", "a.csv:LENGTHxWIDTH"),
        (VALID_TABLE, "2x0.01", "from 0.5 to 500 m"),
    ],
)
def test_invalid_table_is_rejected_with_cause(text, size, message, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(rlrobot.UsageError, match=message):
        heightmaps.parse_spec(f"a.csv:{size}").load_heights_m()


def test_invalid_image_or_array_is_rejected_with_cause(tmp_path):
    Image.new("1", (9000, 9000)).save("large.png")
    Image.new("L", (4, 4)).save("small.png")
    np.save("objects.npy", np.array([[{}, {}]]), allow_pickle=True)
    for spec, message in {
        "large.png:9x9x1": "9,000 points along a side",
        "small.png:2x2": "Add its height",
        "objects.npy:2x2": "Cannot read the heightmap objects.npy",
        "absent.png:2x2x1": "No such file",
    }.items():
        with pytest.raises(rlrobot.UsageError, match=message):
            gym.make("rlrobot/Quadruped-v0", terrain=spec)


def test_fine_map_is_resampled_to_prevent_penetration(capsys):
    noise = np.random.default_rng(0).uniform(-0.005, 0.005, (401, 801))
    np.save("fine.npy", np.linspace(0, 0.4, 801) + noise)
    envs = gym.make_vec("rlrobot/Quadruped-v0", 8, terrain="fine.npy:4x2", course=True)
    assert "801 x 401 points were resampled to 81 x 41" in capsys.readouterr().err
    heights = heightmaps.parse_spec("fine.npy:4x2").load_heights_m()
    np.testing.assert_allclose(heights[1:-1, 20], np.linspace(0, 0.4, 81)[1:-1], atol=0.002)

    envs.reset(seed=0)
    envs.task.worlds.qpos[:, [0, 2]] += 1.5, 0.15
    envs.task.worlds.qvel[:, 2] = -3
    for _ in range(20):
        envs.step(np.zeros((8, 12)))
        assert envs.task.body.foot_lift_m.min() > -0.023  # a foot's center stays above ground


def test_wide_map_is_split_into_lanes():
    np.save("wide.npy", np.outer(np.linspace(12, 0, 25), [0, 0.01]))
    tiles = heightmaps.parse_spec("wide.npy:3x12").make_tiles(0.05)
    assert [(tile.half_width_m, tile.finish_m) for tile in tiles] == [(2, 4)] * 3
    assert [tile.slabs[1].back_height_m for tile in tiles] == pytest.approx([0.02, 0.06, 0.1])


def test_success_requires_crossing_map_length():
    (result,) = rlrobot.evaluate("pretrained:quadruped-flat", save_heightmap("a.npy"), episodes=5)
    assert (result.terrain, result.level, result.seen, result.success) == (
        "a.npy:4x2",
        None,
        False,
        1,
    )
    assert result.measures["distance_m"] == pytest.approx(4.5, abs=0.03)


def test_run_copies_its_map_and_identifies_it_by_content(tiny, tmp_path):
    run = rlrobot.train(
        "Quadruped-v0", steps=40, terrain=save_heightmap("a.npy"), set=tiny, out="first"
    )
    (tmp_path / "a.npy").unlink()
    run = shutil.move(run, "moved")
    assert rlrobot.resume(run, steps=80).record["steps"] == 80
    results = rlrobot.evaluate(
        run, [save_heightmap("b.csv"), save_heightmap("c.npy", RAMP_M * 2)], episodes=1
    )
    assert [result.seen for result in results] == [True, False]
    retrained_run = rlrobot.train("Quadruped-v0", config="moved/settings.toml")
    assert retrained_run.policy_path.read_bytes() == rlrobot.Run(run).policy_path.read_bytes()
