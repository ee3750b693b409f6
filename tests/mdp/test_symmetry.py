import shutil
from importlib.resources import files

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from rlrobot.envs.walkers import Quadruped

import rlrobot
from rlrobot.agents.augmentation import AlternateRowMirror
from rlrobot.core.mirror import AsymmetryError, Mirror, fit_mirror
from rlrobot.mdp.events import scale_model_field
from rlrobot.mdp.symmetry import find_symmetry
from rlrobot.mdp.vector_env import TaskVectorEnv

# The quadruped's legs are front left, front right, rear left and rear right. Each has an abduction
# about x, which changes sign, and a hip and a knee about y.
JOINTS = [3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8], [-1, 1, 1] * 4
FEET = [1, 0, 3, 2], [1] * 4


def find_mirrors(task_class=Quadruped, **values):
    """Return the indices and signs of each input by name, and those of the action."""
    envs = TaskVectorEnv(task_class, 1, **values)
    envs.reset(seed=0)
    observation, action = find_symmetry(envs.task, values, privileged=True)
    mirrors, start = {"": (action.indices.tolist(), action.signs.tolist())}, 0
    for name, size in envs.task.term_runner.actor.layout + envs.task.term_runner.critic.layout:
        indices, signs = (column[start : start + size] for column in observation)
        mirrors[name], start = ((indices - start).tolist(), signs.tolist()), start + size
    return mirrors


def extend_quadruped(**terms):
    return type("Extended", (Quadruped,), {k: getattr(Quadruped, k) | v for k, v in terms.items()})


def test_the_quadruped_has_the_mirror_that_its_geometry_implies():
    mirrors = find_mirrors(terrain="rough", height_scan=True)
    for name in ("", "joint_offset_rad", "joint_speed_rad_s", "action", "action[-1]"):
        assert mirrors[name] == JOINTS
    for name in ("foot_lift_m", "stance", "leg_drop_m"):
        assert mirrors[name] == FEET
    assert mirrors["command"] == ([0, 1, 2], [1, -1, -1])
    assert mirrors["clock"] == ([0, 1], [-1, -1])  # half a cycle later
    assert mirrors["velocity_m_s"] == mirrors["gravity"] == ([0, 1, 2], [1, -1, 1])
    assert mirrors["spin_rad_s"] == ([0, 1, 2], [-1, 1, -1])
    assert mirrors["ground_m"] == ([index ^ 1 for index in range(14)], [1] * 14)
    assert mirrors["mass_offset_m"] == mirrors["friction"] == ([0], [1])


def test_a_planar_biped_exchanges_its_legs_and_a_hopper_has_no_symmetry():
    biped, hopper = (gym.spec(f"rlrobot/{name}-v0").kwargs["task"] for name in ("Biped", "Hopper"))
    assert find_mirrors(biped)[""] == ([3, 4, 5, 0, 1, 2], [1] * 6)
    with pytest.raises(AsymmetryError, match="no left and right"):
        find_mirrors(hopper)


def test_a_new_term_needs_no_declaration():
    task_class = extend_quadruped(
        observations={
            "heading": lambda task: task.body.yaw_rad,
            "touching": lambda task: task.body.stance > 0,
        },
        events={
            "rotor": rlrobot.EventTerm(scale_model_field, field="dof_armature", factor=(0.2, 5))
        },
    )
    mirrors = find_mirrors(task_class)
    assert (mirrors["heading"], mirrors["touching"]) == (([0], [-1]), FEET)


def weaken_one_leg(task, env_ids):
    for field in ("actuator_gainprm", "actuator_biasprm"):
        task.worlds.edit_model(field)[env_ids, :3] = 0.5 * getattr(task.worlds.model, field)[:3]


def turn_left(task):
    return task.body.spin_rad_s[:, 2]


@pytest.mark.parametrize(
    ("terms", "values", "cause"),
    [
        ({"observations": {"knee": lambda task: task.body.joint_offset_rad[:, 2]}}, {}, "'knee'"),
        ({"rewards": {turn_left: 0.5}}, {}, "'turn_left'"),
        ({"terminations": {"left": lambda task: turn_left(task) > 0.5}}, {}, "terminations"),
        ({"events": {"injury": weaken_one_leg}}, {}, "move differently"),
        ({}, {"command": (0.5, 0, 0.3)}, "commands"),
        ({}, {"terms": {"commands": {"velocity": {"turn_rad_s": (0, 1)}}}}, "commands"),
    ],
)
def test_an_asymmetric_term_is_named(terms, values, cause):
    with pytest.raises(AsymmetryError, match=cause):
        find_mirrors(extend_quadruped(**terms), **values)


@pytest.mark.parametrize(
    ("suffix", "old", "new", "cause"),
    [
        ("toml", "rear_right_foot = 0.0", "rear_right_foot = 0.2", r"phases of \[feet\]"),
        (
            "toml",
            '[joints."*_knee"]',
            "[joints.front_left_knee]\npose_rad = -1.6\nrange_rad = 1.0\nstiffness_nm_rad = 25.0\n"
            'damping_nms_rad = 1.0\ntorque_limit_nm = 5.0\n[joints."*_knee"]',
            "torque_limit_nm of 'front_left_knee' and 'front_right_knee'",
        ),
        ("xml", 'pos="0 0 0" mass="5.2"', 'pos="0 0.08 0" mass="5.2"', "masses"),
    ],
)
def test_an_asymmetric_robot_is_explained(suffix, old, new, cause, tmp_path):
    for name in ("quadruped.toml", "quadruped.xml", "materials.xml"):
        shutil.copy(files("rlrobot.assets") / name, tmp_path)
    path = tmp_path / f"quadruped.{suffix}"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(AsymmetryError, match=cause):
        find_mirrors(robot=str(tmp_path / "quadruped.toml"))


def test_training_says_why_it_has_no_symmetry_and_otherwise_uses_it(tiny, capsys):
    rlrobot.train("Hopper-v0", steps=4, set=tiny)
    assert "without left-right symmetry: the robot has no left and right" in capsys.readouterr().err
    policies = [
        rlrobot.train("Biped-v0", steps=80, set=tiny | {"symmetry": flag}).policy()
        for flag in (True, False)
    ]
    assert "symmetry" not in capsys.readouterr().err
    observation = np.zeros(policies[0].observation_space.shape, np.float32)
    assert not np.array_equal(policies[0](observation), policies[1](observation))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.permutations(range(6)), st.lists(st.sampled_from([-1, 1]), min_size=6, max_size=6))
def test_a_mirror_is_recovered_from_noisy_samples_and_applied_to_odd_rows(indices, signs):
    rng, mirror = np.random.default_rng(0), Mirror(np.array(indices), np.array(signs))
    values = rng.normal(size=(40, 6)).astype(np.float32)
    image = np.column_stack([sign * values[:, i] for i, sign in zip(indices, signs, strict=True)])
    np.testing.assert_equal(fit_mirror(values, image + rng.normal(0, 0.1, image.shape)), mirror)
    augmented = AlternateRowMirror(mirror)(torch.from_numpy(values)).numpy()
    np.testing.assert_equal((augmented[::2], augmented[1::2]), (values[::2], image[1::2]))
