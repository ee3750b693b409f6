"""The course's physics, against models that MuJoCo itself compiles."""

import shutil
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from rlrobot.envs.locomotion.payload import get_crate_center, get_crate_size
from rlrobot.envs.walkers import Quadruped

import rlrobot
from rlrobot.mdp.vector_env import TaskVectorEnv

ASSETS = Path(__file__).parents[2] / "assets"
DEFAULTS = "<default>\n"
OPTIONS = '<include file="materials.xml"/>'
SOLID = '<geom contype="1"/>'


def walk_course(old="", new="", terrain="slope_up:20"):
    """Returns the final joint and trunk positions of a quadruped whose MJCF file was edited."""
    directory = Path("robot")
    shutil.copytree(ASSETS, directory, ignore=lambda *_: ["pretrained"], dirs_exist_ok=True)
    text = (ASSETS / "quadruped.xml").read_text()
    assert old in text
    (directory / "quadruped.xml").write_text(text.replace(old, new, 1))
    robot = directory / "quadruped.toml"
    envs = gym.make_vec("rlrobot-file/Robot-v0", 1, robot=robot, course=True, terrain=terrain)
    policy, (observation, _) = rlrobot.load("pretrained:quadruped-flat"), envs.reset(seed=0)
    for _ in range(80):
        observation, *_ = envs.step(policy(observation))
    return envs.task.worlds.qpos[0]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (SOLID, '<geom contype="1" friction="0.4"/>'),
        (SOLID, '<geom contype="1" condim="1" adhesion="20" surfacevel="1 0 0 0 0 0"/>'),
        (SOLID, '<geom contype="2" conaffinity="4"/>'),
        (SOLID, '<geom contype="0" conaffinity="1"/>'),
        (OPTIONS, OPTIONS + '<option gravity="2 0 -3" wind="9 0 0" density="50" viscosity="1"/>'),
        (OPTIONS, OPTIONS + '<option o_friction="0.1"><flag override="enable"/></option>'),
        (OPTIONS, OPTIONS + '<option actuatorgroupdisable="0"><flag gravity="disable"/></option>'),
        (DEFAULTS, DEFAULTS + '<motor gear="3" ctrlrange="-0.1 0.1" forcelimited="false"/>'),
        (DEFAULTS, DEFAULTS + '<general dyntype="filter" dynprm="0.2" armature="1" damping="3"/>'),
        ('<joint armature="0.01"', '<joint actuatorfrcrange="-1 1" armature="0.01"'),
        ('<body name="trunk"', '<body gravcomp="1" name="trunk"'),
    ],
)
def test_a_robots_file_cannot_change_the_course(old, new):
    np.testing.assert_array_equal(walk_course(old, new), walk_course())


def test_a_robots_geom_defaults_do_not_reach_the_terrain():
    text = (
        (ASSETS / "quadruped.xml")
        .read_text()
        .replace(
            '<geom contype="0"', '<geom friction="0.1" gap="0.01" euler="0 0.3 0" contype="0"', 1
        )
    )
    shutil.copytree(ASSETS, "robot", ignore=lambda *_: ["pretrained"])
    Path("robot/quadruped.xml").write_text(text)
    models = [
        gym.make_vec("rlrobot/Quadruped-v0", 1, terrain="blocks:1", **robot).task.worlds.model
        for robot in ({}, {"robot": "robot/quadruped.toml"})
    ]
    for field in ("friction", "gap", "quat"):
        for index in (0, -1):  # the floor and a block
            expected, actual = (getattr(model, f"geom_{field}")[index] for model in models)
            np.testing.assert_array_equal(actual, expected)


def test_loose_blocks_do_not_share_in_a_robots_total_mass():
    walk_course(OPTIONS, OPTIONS + '<compiler settotalmass="15"/>')
    envs = gym.make_vec("rlrobot/Quadruped-v0", 1, terrain="blocks:1", robot="robot/quadruped.toml")
    assert envs.task.worlds.model.body("trunk").subtreemass == pytest.approx(15)


def test_scenery_in_a_body_of_the_robots_file_is_refused():
    with pytest.raises(rlrobot.UsageError, match="scenery of its own"):
        walk_course(
            "</worldbody>", '<body><geom contype="1" size="1" mass="1"/></body></worldbody>'
        )


def get_inertia_tensor(inertia, quaternion):
    mujoco.mju_quat2Mat(axes := np.empty(9), quaternion)
    return axes.reshape(3, 3) @ np.diag(inertia) @ axes.reshape(3, 3).T


@pytest.mark.parametrize("env", ["Quadruped", "Humanoid", "Biped"])
@pytest.mark.parametrize("mass_fraction", [0.1, 1.4])
def test_a_payload_has_the_mass_and_inertia_of_a_real_crate(env, mass_fraction):
    envs = gym.make_vec(f"rlrobot/{env}-v0", 2, course=True, terrain=f"payload:{mass_fraction}")
    for seed in range(2):  # a second episode must not add a second crate
        envs.reset(seed=seed)
    robot, fraction = envs.task.robot, np.array([mass_fraction])
    spec = robot.build()
    spec.compiler.fusestatic = True
    spec.body(robot.description.trunk).add_body().add_geom(
        type=mujoco.mjtGeom.mjGEOM_BOX,
        size=get_crate_size(robot, fraction)[0],
        pos=get_crate_center(robot, fraction)[0],
        mass=mass_fraction * robot.mass_kg,
    )
    expected = spec.compile().body(robot.description.trunk)
    mass, center, inertia, quaternion = (
        envs.task.worlds.batch.expand(f"body_{name}")[1, expected.id]
        for name in ("mass", "ipos", "inertia", "iquat")
    )
    np.testing.assert_allclose([mass, *center], [*expected.mass, *expected.ipos], atol=1e-9)
    tensor = get_inertia_tensor(inertia, quaternion)
    np.testing.assert_allclose(
        tensor, get_inertia_tensor(expected.inertia, expected.iquat), atol=1e-6
    )


@pytest.mark.parametrize("control_period_s", [0.005, 0.01, 0.02])
@pytest.mark.parametrize("latency_s", [0, 0.005, 0.015, 0.02])
def test_an_action_arrives_after_the_latency_at_any_control_period(control_period_s, latency_s):
    task = type("Fast", (Quadruped,), {"control_period_s": control_period_s})
    envs = TaskVectorEnv(task, 1, latency_s=latency_s, joint_bias=0)
    targets, step = [], envs.task.worlds.step
    envs.task.worlds.step = lambda control, ids: (
        targets.extend(control[0, :, 0]),
        step(control, ids),
    )[1]
    for _ in range(2):  # the second episode must not receive the actions of the first
        targets.clear()
        envs.reset(seed=0)
        for _ in range(6):
            envs.step(np.full((1, 12), 0.1))
        assert np.flatnonzero(targets)[0] * 0.005 == pytest.approx(latency_s)
