"""Tests the importer on small models that have the defects of real ones."""

import hashlib
import shutil
import sys
import tomllib
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pytest
import trimesh

import rlrobot
from rlrobot.cli import main
from rlrobot.robots import ROBOT_ENV_ID

CORNERS = {"fl": (1, 1), "fr": (1, -1), "hl": (-1, 1), "hr": (-1, -1)}
MASS_KG = 4 + 4 * (0.3 + 0.4 + 0.2 + 0.05) + 0.1


def format_link(name, mass_kg, shape="", inertia="1e-3 1e-3 1e-3", visual=""):
    ixx, iyy, izz = inertia.split()
    return f"""<link name="{name}"><inertial><mass value="{mass_kg}"/>
      <inertia ixx="{ixx}" iyy="{iyy}" izz="{izz}" ixy="0" ixz="0" iyz="0"/></inertial>
      {shape and f"<collision>{shape}</collision>"}
      {visual and f"<visual>{visual}</visual>"}</link>"""


def format_joint(parent, child, xyz, axis=None, effort=1000):
    axis_and_limit = (
        f'<axis xyz="{axis}"/><limit lower="-10" upper="10" effort="{effort}" velocity="9"/>'
    )
    return f"""<joint name="{child}_joint" type="{"revolute" if axis else "fixed"}">
      <parent link="{parent}"/><child link="{child}"/><origin xyz="{xyz}"/>
      {axis_and_limit if axis else ""}
      </joint>"""


def format_mesh(reference, z=0.0):
    return f'<origin xyz="0 0 {z}"/><geometry><mesh filename="{reference}"/></geometry>'


@pytest.fixture
def urdf(tmp_path):
    """Return a URDF with a fixed base, no actuators, placeholder limits and a nonphysical inertia.

    Its trunk and thigh meshes are both named part.stl.
    """
    package = tmp_path / "workspace" / "dog_description"
    for name, extents in {
        "trunk/part.stl": (0.4, 0.16, 0.08),
        "thigh/part.stl": (0.03, 0.03, 0.18),
        "shell.dae": (0.42, 0.18, 0.1),
    }.items():
        (package / "meshes" / name).parent.mkdir(parents=True, exist_ok=True)
        trimesh.creation.box(extents).export(package / "meshes" / name)
    parts = [
        '<link name="world"/>',
        format_joint("world", "base", "0 0 1"),
        format_link("base", 4, format_mesh("package://dog_description/meshes/trunk/part.stl"),
                    "0.01 0.05 0.055", format_mesh("../meshes/shell.dae")),
        format_link("camera", 0.1, inertia="1e-6 1e-6 1",
                    visual=format_mesh("package://elsewhere/camera.dae")),
        format_joint("base", "camera", "0.2 0 0"),
    ]  # fmt: skip
    shank = '<origin xyz="0 0 -0.1"/><geometry><cylinder radius="0.02" length="0.2"/></geometry>'
    for leg, (x, y) in CORNERS.items():
        parts += [
            format_link(f"{leg}_hip", 0.3),
            format_link(f"{leg}_thigh", 0.4, format_mesh("../meshes/thigh/part.stl", -0.09)),
            format_link(f"{leg}_shank", 0.2, shank),
            format_link(
                f"{leg}_toe", 0.05, '<geometry><sphere radius="0.02"/></geometry>', "1e-5 " * 3
            ),
            format_joint("base", f"{leg}_hip", f"{0.18 * x} {0.06 * y} 0", "1 0 0"),
            format_joint(f"{leg}_hip", f"{leg}_thigh", f"0 {0.06 * y} 0", "0 1 0"),
            format_joint(f"{leg}_thigh", f"{leg}_shank", "0 0 -0.2", "0 1 0", effort=18),
            format_joint(f"{leg}_shank", f"{leg}_toe", "0 0 -0.2"),
        ]
    (path := package / "urdf" / "dog.urdf").parent.mkdir()
    path.write_text(
        '<?xml version="1.0"?>\n<robot name="dog">\n' + "\n".join(parts) + "\n</robot>\n"
    )
    return path


def write_mjcf(legs, keyframe=""):
    """Write an MJCF with torque motors, a floor, no free joint and unnamed geoms."""
    bodies = "".join(
        f"""<body pos="{x} {y} 0"><joint name="hip{index}" range="-60 90"/>
          <geom type="capsule" size="0.015" fromto="0 0 0 0 0 -0.15"/>
          <body pos="0 0 -0.15"><joint name="knee{index}" range="-150 -20"/>
            <geom type="capsule" size="0.015" fromto="0 0 0 0 0 -0.15"/></body></body>"""
        for index, (x, y) in enumerate(legs)
    )
    motors = "".join(
        f'<motor joint="{part}{index}" gear="5" ctrlrange="-2 2"/>'
        for index in range(len(legs))
        for part in ("hip", "knee")
    )
    Path("bug.xml").write_text(
        f"""<mujoco><default><joint axis="0 1 0"/></default><worldbody>
        <geom name="ground" type="plane" size="5 5 1"/>
        <body pos="0 0 1"><geom type="box" size="0.2 0.08 0.03"/>{bodies}</body>
        </worldbody><actuator>{motors}</actuator>{keyframe}</mujoco>"""
    )
    return "bug.xml"


def make_env_and_task(path, **settings):
    env = gym.make(ROBOT_ENV_ID, robot=path, randomise=False, **settings)
    env.reset(seed=0)
    return env, env.unwrapped.task


def hash_files(directory):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in directory.rglob("*.*")}


def test_urdf_is_repaired_and_source_is_unchanged(urdf, capsys):
    before = hash_files(urdf.parent.parent)
    assert main(["import-robot", str(urdf), "--out", "robots/dog.toml"]) == 0
    out, errors = capsys.readouterr()
    assert out == "robots/dog.toml\n" and hash_files(urdf.parent.parent) == before
    for message in (
        "Repaired nonphysical inertias, keeping the mass: camera",
        "Dropped visual meshes, because the file was not found: camera.dae",
        "Converted meshes: shell.dae",
        "Added a floating base",
        "placeholder torque limits: fl_hip_joint",
        "It stands for 2 s",
    ):
        assert message in errors
    assert Path("robots/dog.stand.png").stat().st_size > 10_000

    description = tomllib.loads(Path("robots/dog.toml").read_text())
    assert list(description["feet"].values()) == [0, 0.5, 0.5, 0]  # a trot
    servos = description["joints"]
    assert servos["hl_shank_joint"]["torque_limit_nm"] == 18
    assert 5 < servos["hl_thigh_joint"]["torque_limit_nm"] < 30
    assert servos["fl_shank_joint"]["pose_rad"] == pytest.approx(-1.4, abs=0.2)  # knees back

    _, task = make_env_and_task("robots/dog.toml")
    model = task.worlds.model
    assert model.nu == 12 and model.body_mass.sum() == pytest.approx(MASS_KG)
    boxes = model.geom_size[
        (model.geom_type == mujoco.mjtGeom.mjGEOM_BOX) & (model.geom_bodyid > 0)
    ]
    np.testing.assert_allclose(boxes.max(axis=1), [0.2, 0.09, 0.09, 0.09, 0.09], atol=1e-4)


def test_fixed_base_robot_gets_floating_base(urdf):
    env, task = make_env_and_task(rlrobot.import_robot(urdf, "dog.toml"), start_noise=0)
    task.worlds.qpos[0, 2] += 5
    for _ in range(25):
        env.step(np.zeros(12))
    assert task.worlds.qvel[0, 2] == pytest.approx(-9.81 * 0.5, rel=0.01)


def test_byte_order_mark_and_crlf_are_ignored(urdf):
    for source in (urdf, Path(write_mjcf([(0.15 * x, 0.1 * y) for x, y in CORNERS.values()]))):
        expected = rlrobot.import_robot(source, "a.toml", force=True).read_text()
        source.write_bytes(b"\xef\xbb\xbf" + source.read_bytes().replace(b"\n", b"\r\n"))
        assert rlrobot.import_robot(source, "a.toml", force=True).read_text() == expected
    Path("a.toml").write_bytes(b"\xef\xbb\xbf" + expected.encode().replace(b"\n", b"\r\n"))
    assert make_env_and_task("a.toml")[1].worlds.model.nu == 8


def test_hexapod_gets_tripod_gait_and_keyframe_pose(capsys):
    legs = [(x, y) for x in (0.18, 0, -0.18) for y in (0.1, -0.1)]
    keyframe = f'<keyframe><key name="home" qpos="{"0.5 -1.0 " * 6}"/></keyframe>'
    description = tomllib.loads(
        rlrobot.import_robot(write_mjcf(legs, keyframe), "bug.toml").read_text()
    )
    assert list(description["feet"].values()) == [0, 0.5, 0.5, 0, 0, 0.5]
    assert [description["joints"]["knee3"][key] for key in ("pose_rad", "torque_limit_nm")] == [
        -1,
        10,
    ]
    assert "Dropped the floor and scenery: ground" in capsys.readouterr().err
    env, task = make_env_and_task("bug.toml")
    for _ in range(50):
        env.step(np.zeros(12))
    assert task.body.stance.tolist() == [[1] * 6] and not task.body.shanks_touching


@pytest.mark.parametrize(
    ("name", "feet", "mass_kg"), [("ant", 4, 0.911), ("walker2d_v5", 2, 23.677)]
)
def test_gymnasium_models_import_and_stand(name, feet, mass_kg, capsys):
    source = Path(gym.__file__).parent / "envs" / "mujoco" / "assets" / f"{name}.xml"
    robot = make_env_and_task(rlrobot.import_robot(source, "a.toml"))[1].robot
    assert (len(robot.description.feet), robot.mass_kg) == (feet, pytest.approx(mass_kg, abs=1e-3))
    assert "It stands for 2 s" in capsys.readouterr().err


def test_model_without_legs_is_rejected():
    source = Path(gym.__file__).parent / "envs" / "mujoco" / "assets" / "reacher.xml"
    with pytest.raises(rlrobot.UsageError, match=r"reacher\.xml has no legs: no limb"):
        rlrobot.import_robot(source, "a.toml")


def test_run_does_not_depend_on_source_files(urdf, tiny, tmp_path):
    description = rlrobot.import_robot(urdf, "robots/dog.toml")
    uninterrupted_run = rlrobot.train(description, steps=120, set=tiny)
    run = shutil.move(rlrobot.train(description, steps=60, set=tiny), "moved")
    for directory in ("robots", "workspace"):
        shutil.rmtree(tmp_path / directory)
    run = rlrobot.resume(run, steps=120)
    assert run.policy_path.read_bytes() == uninterrupted_run.policy_path.read_bytes()
    assert rlrobot.evaluate(run, episodes=1).env == "dog.toml"
    assert rlrobot.render(run, out="a.mp4", seconds=0.1).exists()
    assert b"fl_shank_joint" in rlrobot.export(run, "p.onnx").read_bytes()
    assert str(tmp_path) not in (run.path / "settings.toml").read_text()


def test_built_in_description_trains_like_built_in_env(tiny):
    description = gym.make("rlrobot/Biped-v0").unwrapped.task.description
    runs = [rlrobot.train(env, steps=120, set=tiny) for env in ("Biped-v0", description)]
    assert runs[0].settings.learning == runs[1].settings.learning
    observation = np.linspace(-1, 1, 44)
    np.testing.assert_allclose(*(rlrobot.load(run)(observation) for run in runs), atol=1e-3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("thigh/part", "thigh/gone", r"dog.urdf, line \d+: fl_thigh collides through .*gone.stl"),
        ('"0 0 -0.2"', '"0 0 ${-length}"', r"line \d+: \$\{-length\} is xacro.*xacro dog.urdf >"),
        ("</robot>", "<xacro:leg/></robot>", "<xacro:leg is xacro"),
        ("</robot>", "", r"not valid XML: no element found: line \d+"),
        ('"revolute"', '"fixed"', "has no legs"),
        ('link="fl_hip"', 'link="nowhere"', "MuJoCo cannot load .*dog.urdf"),
    ],
)
def test_invalid_model_is_rejected_without_output(urdf, old, new, message, tmp_path):
    urdf.write_text(urdf.read_text().replace(old, new))
    with pytest.raises(rlrobot.UsageError, match=message):
        rlrobot.import_robot(urdf, "dog.toml")
    assert [path.name for path in tmp_path.iterdir()] == ["workspace"]


def test_missing_trimesh_drops_only_converted_visual_meshes(urdf, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "trimesh", None)
    rlrobot.import_robot(urdf, "dog.toml")
    assert "pip install trimesh pycollada: shell.dae" in capsys.readouterr().err


def test_edited_description_is_validated_and_not_overwritten(urdf):
    text = (path := rlrobot.import_robot(urdf, "dog.toml")).read_text()
    with pytest.raises(rlrobot.UsageError, match="--force"):
        rlrobot.import_robot(urdf, path)
    line = text[: text.index("lift_m")].count("\n") + 1
    for old, new, message in [
        (
            "lift_m",
            "lfit_m",
            f"dog.toml, line {line}: Unknown setting 'lfit_m'. Did you mean lift_m",
        ),
        (
            "range_rad = 0.4",
            "range_rad = -1",
            r"line \d+: joints.fl_hip_joint.range_rad must be above 0",
        ),
        ('"fl_shank_foot"', '"fl_shank_fot"', r"dog.toml, \[feet\]: .*Did you mean fl_shank_foot"),
        ('"fl_hip_joint" =', '"fl_hp_joint" =', r"\[joints\]: .*Did you mean fl_hip_joint"),
        ("dog.model.mjz", "gone.mjz", "gone.mjz, is missing"),
    ]:
        path.write_text(text.replace(old, new))
        with pytest.raises(rlrobot.UsageError, match=message):
            rlrobot.train(path, steps=4)
