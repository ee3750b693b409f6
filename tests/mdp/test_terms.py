"""Named terms, the settings that change them, and the recipes in the docs."""

import runpy
import tomllib
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tomli_w
from rlrobot.envs.classic.cart_pole import CartBalance, CartSwingUp
from rlrobot.envs.classic.door import Door
from rlrobot.envs.walkers import Quadruped
from toys import Counting

import rlrobot
from rlrobot.mdp.vector_env import TaskVectorEnv
from rlrobot.terrain import registry

SCRIPTS = Path(__file__).parents[2] / "scripts"


def make_envs(base=Quadruped, members=None, num_envs=3, **settings):
    envs = TaskVectorEnv(type("Custom", (base,), members or {}), num_envs, threads=1, **settings)
    envs.reset(seed=0)
    return envs


def step(envs, action=0.0):
    return envs.step(np.full(envs.action_space.shape, action))


def get_layout(envs):
    return dict(envs.task.get_export_metadata()["observation_layout"])


def save_settings(task_class, **values):
    return tomllib.loads(tomli_w.dumps(task_class.configure(values).model_dump(exclude_none=True)))


def test_the_critic_keeps_what_the_actor_loses():
    *_, default_info = default = step(make_envs(randomise=False), 0.2)
    envs = make_envs(observations="command,gravity,joint_offset_rad", randomise=False)
    observation, *_, info = step(envs, 0.2)
    assert get_layout(envs) == {"command": 3, "gravity": 3, "joint_offset_rad": 12}
    kept = np.r_[0:3, 11:14, 26:38]
    np.testing.assert_array_equal(observation, default[0][:, kept])
    expected = np.hstack([default_info["privileged"], np.delete(default[0], kept, axis=1)])
    np.testing.assert_array_equal(info["privileged"], expected)


def test_history_covers_any_term_and_restarts_with_the_episode():
    members = {
        "observations": {"step": lambda task: task.steps + 1},
        "observe": rlrobot.Task.observe,
    }
    envs = make_envs(Counting, members, 2, observations=["step[-2]", "step"])
    observations = np.array([step(envs)[0] for _ in range(5)])
    assert observations[:, 0].tolist() == [[1, 2], [1, 3], [2, 4], [1, 1], [1, 2]]
    assert observations[:, 1, 0].tolist() == [1, 1, 2, 3, 4]


@pytest.mark.parametrize("change", [{}, {"history": 3}, {"history": 0}, {"height_scan": True}])
def test_a_runs_settings_combine_with_history_and_height_scan(change):
    actual, expected = make_envs(**save_settings(Quadruped) | change), make_envs(**change)
    assert get_layout(actual) == get_layout(expected)
    assert actual.task.settings.model_dump() == expected.task.settings.model_dump()


def test_history_and_height_scan_add_to_a_saved_list():
    saved = save_settings(Quadruped, observations="command,action")
    layout = get_layout(make_envs(**saved | {"history": 2, "height_scan": True}))
    assert list(layout) == ["command", "ground_m", "action", "action[-1]", "action[-2]"]


def test_a_runs_settings_apply_to_a_subclass_without_some_terms():
    make_envs(CartSwingUp, **save_settings(CartBalance))
    make_envs(members={"terminations": {}}, **save_settings(Quadruped))


def test_the_layout_of_the_height_scan_changes_neither_reward_nor_critic():
    scan = {"observations": {"ground_m": {"ahead": [0, 3], "aside": 0}}}
    settings = {"terrain": "slope_up:20", "randomise": False, "start_noise": 0}
    envs = make_envs(height_scan=True, terms=scan, **settings)
    (observation, reward, *_, info), expected = step(envs), step(make_envs(**settings))
    rise_m = (0.5 + 3 * envs.task.robot.height_m - 1) * np.tan(np.radians(20))
    np.testing.assert_allclose(observation[:, 6] - observation[:, 5], rise_m, atol=0.002)
    np.testing.assert_array_equal(reward, expected[1])
    np.testing.assert_array_equal(info["privileged"], expected[4]["privileged"])
    parameters = envs.task.get_export_metadata()["observation_parameters"]
    assert parameters == {"ground_m": {"ahead": [0, 3], "aside": [0]}}


def test_command_ranges_are_parameters():
    ranges = {"forward_m_s": [1.5, 2], "turn_rad_s": 0.1, "standstill_fraction": 0}
    envs = make_envs(num_envs=200, terms={"commands": {"velocity": ranges}})
    command = envs.task.command_values["velocity"]
    np.testing.assert_allclose(command.min(axis=0), [1.5, -0.4, -0.1], atol=0.03)
    np.testing.assert_allclose(command.max(axis=0), [2, 0.4, 0.1], atol=0.03)


def test_the_control_period_keeps_durations_in_seconds():
    default, fast = make_envs(), make_envs(control_period_s=0.01)
    assert (fast.metadata["render_fps"], fast.task.episode_steps) == (100, 1000)
    assert fast.task.get_export_metadata()["control_period_s"] == 0.01
    expected = step(default, 0.2)[4]["reward/action_change"]
    np.testing.assert_allclose(step(fast, 0.1)[4]["reward/action_change"], expected)
    assert fast.task.worlds.batch.time[0] == pytest.approx(0.01)
    discount = Quadruped.get_default_hyperparameters(fast.task.settings)["neural"]["discount"]
    assert discount**2 == pytest.approx(0.95, abs=1e-5)


def test_added_terms_run_and_are_recorded():
    task_class = runpy.run_path(str(SCRIPTS / "custom_terms.py"))["CarefulQuadruped"]
    terms = {"terminations": {"spinning": {"max_spin_rad_s": 1e-9}}}
    envs = make_envs(task_class, terms=terms)
    assert get_layout(envs)["foot_contact"] == 4 and step(envs, 0.3)[2].all()
    factors = envs.task.worlds.batch.expanded("dof_armature")[:, 6:] / 0.01
    assert 0.5 <= factors.min() < 0.8 and 1.7 < factors.max() <= 2
    assert save_settings(task_class)["terms"]["events"]["armature"]["factor"] == [0.5, 2]
    assert make_envs(task_class, course=True).task.worlds.batch.expanded("dof_armature") is None


def test_a_disabled_randomization_is_neither_applied_nor_seen():
    task = make_envs(terms={"events": {"friction": {"enabled": False}}}).task
    suite = task.trials(task.settings)
    assert (task.randomization.friction == 1).all()
    assert not suite.is_seen(suite.parse("slippery:0.6")[0].conditions[0])


def test_a_registered_terrain_is_built_trained_on_and_seen(monkeypatch):
    monkeypatch.setattr(registry, "TERRAINS", dict(registry.TERRAINS))
    runpy.run_path(str(SCRIPTS / "custom_terrain.py"))
    task = make_envs(terrain="curriculum:waves:0.1").task
    assert [str(item) for item in task.arena.conditions] == ["flat", "waves:0.05", "waves:0.1"]
    assert [tile.field.max() for tile in task.arena.ground.tiles[9:]] == pytest.approx(
        [0.1] * 8, abs=0.003
    )
    (unseen,) = (s for s in task.trials(task.settings).select_sweeps("unseen") if s.name == "waves")
    assert [condition.level for condition in unseen.conditions] == [0.15, 0.2]

    rlrobot.register_terrain("wall", lambda m, rng: [rlrobot.Slab(2, 2.3, m, m)], [0.01, 0.5])
    results = rlrobot.evaluate("pretrained:quadruped-flat", "wall", episodes=1)
    assert [(result.success, result.seen) for result in results] == [(1, False), (0, False)]
    rlrobot.register_terrain("wall", lambda m, rng: [rlrobot.Slab(2, 2.33, m, m)], [0.1, 0.2])
    with pytest.raises(rlrobot.UsageError, match=r"wall:0\.1 .* multiples of 0\.1 m"):
        make_envs(terrain="wall")


def fill(task, value=1.0):
    return np.full(task.num_envs, value)


class Constant:
    def __call__(self, task):
        return fill(task, 3.0)


def test_lambdas_partials_and_objects_each_have_their_own_weight():
    rewards = {lambda task: fill(task): 1, lambda task: fill(task, 0): -5, fill: 10}
    rewards |= {
        partial(fill, value=2): 100,
        Constant(): 1000,
        rlrobot.RewardTerm(fill, name="x"): 0,
    }
    _, reward, *_, info = step(make_envs(Counting, {"rewards": rewards}, reward={"x": 0.5}))
    terms = {key[7:]: value[0] for key, value in info.items() if key.startswith("reward/")}
    assert terms == {
        "<lambda>": 1,
        "<lambda>_2": 0,
        "fill": 10,
        "fill_2": 200,
        "Constant": 3000,
        "x": 0.5,
    }
    assert (reward == 3211.5).all()


def evaluate_on_course(members):
    envs = make_envs(
        members=members, course=True, terrain="stairs_up:0.05", autoreset_mode="Disabled"
    )
    policy, observation, results = (
        rlrobot.load("pretrained:quadruped-flat"),
        envs.task.observe(),
        [],
    )
    envs.task.worlds.qpos[0, 0] -= 1.05  # behind the lane
    envs.task.worlds.qpos[1, 2] -= 0.3  # with the trunk on the ground
    envs.task.steps[2] = envs.task.episode_steps - 5
    for _ in range(6):
        observation, _, terminated, truncated, info = envs.step(policy(observation))
        results.append(
            [terminated, truncated, *(info.get(key, terminated) for key in ("fell", "success"))]
        )
    return np.array(results)


@pytest.mark.parametrize(
    "members",
    [
        {"terminations": {"shank": lambda task: task.body.shanks_touching >= 0}},
        {"terminations": {}},
        {"terminated": lambda task: fill(task) > 0},
        {"truncated": lambda task: fill(task) > 0},
        {"outcome": lambda task: {"success": fill(task) > 0, "fell": fill(task) > 0}},
    ],
)
def test_the_course_is_independent_of_training_terminations(members):
    expected = evaluate_on_course({})
    assert expected.any(axis=0)[:2].tolist() == [[False, True, False], [True, False, True]]
    np.testing.assert_array_equal(evaluate_on_course(members), expected)


@pytest.mark.parametrize(
    "change", [lambda x: x[:, 3:], lambda x: np.hstack([x, x]), lambda x: 2 * x, np.fliplr]
)
def test_an_overridden_observe_exports_no_term_names(change):
    envs = make_envs(members={"observe": lambda task: change(Quadruped.observe(task))})
    assert get_layout(envs) == {"observation": step(envs)[0].shape[1]}


def get_column(task, env_ids=None):
    return np.zeros((task.num_envs, 1))


@pytest.mark.parametrize(
    ("members", "settings", "message"),
    [
        ({}, {"observations": "eror_deg"}, "'eror_deg'. Did you mean error_deg"),
        ({}, {"observations": "error_deg,error_deg"}, "'error_deg' twice"),
        ({}, {"observations": "error_deg[1]"}, r"Unknown observation term 'error_deg\[1\]'"),
        ({}, {"observations": ""}, "observations is empty"),
        ({}, {"terms": {"events": {"wind": {"enabled": False}}}}, "Unknown event term 'wind'"),
        ({}, {"terms": {"rewards": {"approach": {"scale": 1}}}}, "'approach'.*'scale'"),
        (
            {},
            {"terms": {"rewards": {"approach": {"scale_deg": -1}}}},
            "scale_deg = -1 .*'approach'",
        ),
        ({}, {"control_period_s": 0.033}, "must divide the control period"),
        (
            {"rewards": {fill: 1, rlrobot.RewardTerm(fill): 2}},
            {},
            "Two reward terms are named 'fill'",
        ),
        ({"critic_observations": {"error_deg": fill}}, {}, "'error_deg' is in both"),
        (
            {"rewards": {get_column: 1}},
            {},
            r"reward term 'get_column' .* \(3, 1\); expected \(3,\)",
        ),
        ({"rewards": {lambda task: fill(task).sum(): 1}}, {}, r"'<lambda>' .* shape \(\)"),
        ({"observations": {"bad": lambda task: np.zeros(2)}}, {}, r"term 'bad' .* shape \(2,\)"),
        ({"terminations": {"bad": get_column}}, {}, r"termination term 'bad' .* \(3, 1\)"),
        ({"commands": {"target_deg": get_column}}, {}, r"command term 'target_deg' .* \(3, 1\)"),
        ({"events": {"bad": lambda task: None}}, {}, r"event term 'bad' .* \(task, env_ids\)"),
        ({"observe": fill}, {}, r"observe\(\) returned an array of shape \(3,\)"),
        ({"terminated": get_column}, {}, r"terminated\(\) returned an array of shape \(3, 1\)"),
    ],
)
def test_a_bad_term_is_named(members, settings, message):
    with pytest.raises(rlrobot.UsageError, match=message):
        step(make_envs(Door, members, **settings))


def test_history_without_its_terms_is_refused():
    with pytest.raises(rlrobot.UsageError, match="history=2"):
        gym.make_vec("rlrobot/Quadruped-v0", 1, observations="gravity", history=2)
