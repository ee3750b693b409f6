import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
from rlrobot.envs.walkers import Quadruped

import rlrobot
from rlrobot.runs.ancestry import get_run_suite


@pytest.fixture
def train_walker(tiny):
    def train(env="Quadruped-v0", settings=None, **arguments):
        return rlrobot.train(env, steps=4, set=tiny | (settings or {}), **arguments)

    return train


def list_seen(run, specs, env=None):
    suite = get_run_suite(run, run.resolve_env(env))
    return [suite.is_seen_in_lineage(suite.parse(spec)[0].conditions[0]) for spec in specs.split()]


def test_fine_tuning_a_pretrained_policy_inherits_its_terrain(train_walker):
    run = train_walker(settings={"hidden": (128, 128)}, start_from="pretrained:quadruped-rough")
    results = rlrobot.evaluate(run, ["stairs_up:0.12", "obstacles:0.01"], episodes=1)
    assert [result.seen for result in results] == [True, False]
    unseen = get_run_suite(run, run.settings.env).select_sweeps("unseen")
    names = "obstacles step_up step_down hurdles gap stepping_stones blocks slippery payload push"
    assert [sweep.name for sweep in unseen] == [*names.split(), "speed", "delay"]


def test_a_run_has_seen_what_its_deleted_ancestors_saw(train_walker, monkeypatch):
    np.save("map.npy", np.outer([1, 2], [0, 0.1, 0]))
    np.save("other.npy", np.outer([1, 2], [0, 0.2, 0]))
    rlrobot.register("toys/Parent-v0", type("Parent", (Quadruped,), {}))
    grandparent = train_walker("toys/Parent-v0", {"push_m_s": 3}, terrain="map.npy:3x2")
    monkeypatch.delitem(gym.registry, "toys/Parent-v0")
    shutil.move("map.npy", "renamed.npy")
    parent = train_walker(terrain="slope_up:10", start_from=grandparent)
    child = train_walker(start_from=parent)
    child = rlrobot.resume(child, steps=8)
    for ancestor in (grandparent, parent):
        shutil.rmtree(ancestor)
    child = rlrobot.Run(shutil.move(child, "moved"))
    assert all(list_seen(child, "push:3 renamed.npy:3x2 slope_up:10"))
    assert list_seen(child, "push:3.25 other.npy:3x2 slope_up:12") == [False] * 3


def test_ancestry_follows_a_settings_file_and_a_best_policy(train_walker):
    parent = train_walker(settings={"judge_steps": 4}, terrain="rough:0.05")
    child = train_walker(start_from=parent, best=True)
    assert child.settings.start_from.endswith("best.safetensors")
    repeated = rlrobot.train("Quadruped-v0", config=child.path / "settings.toml")
    assert list_seen(repeated, "rough:0.05 rough:0.06") == [True, False]


def test_unrecorded_ancestry_is_unknown_in_the_run_and_its_descendants(train_walker):
    run = train_walker(start_from=train_walker(terrain="stairs_up:0.1"))
    del run.record["ancestors"]
    (run.path / "run.json").write_text(json.dumps(run.record))
    for descendant in (run, train_walker(start_from=run)):
        results = rlrobot.evaluate(descendant, ["flat", "stairs_up:0.1"], episodes=1)
        assert [row["seen"] for row in json.loads(results.to_json())["results"]] == [True, None]
        assert "unknown" in str(results)


def test_terrain_inside_a_function_is_unknown(tiny):
    run = rlrobot.train(
        lambda: gym.make("rlrobot/Quadruped-v0", terrain="rough:0.1"), steps=4, set=tiny
    )
    assert list_seen(run, "rough:0.1", "Quadruped-v0") == [None]
    child = rlrobot.train("Quadruped-v0", steps=4, set=tiny, start_from=run)
    assert list_seen(child, "rough:0.1 flat") == [None, True]


def test_physics_ranges_are_inherited():
    parent = rlrobot.train("Door-v0", "sarsa", steps=4, set={"worlds": 2, "mass": (1, 4)})
    child = rlrobot.train("Door-v0", "sarsa", steps=4, set={"worlds": 2}, start_from=parent)
    assert list_seen(child, "mass:4 mass:0.6 mass:6") == [True, True, False]


def test_levels_between_two_trained_ones_are_seen(train_walker):
    run = train_walker(terrain=["stairs_up:0.05", "stairs_up:0.1"])
    assert list_seen(run, "stairs_up:0.04 stairs_up:0.08") == [False, True]


def test_resume_refuses_another_environment():
    run = rlrobot.train("CartBalance-v0", "sarsa", steps=4, set={"worlds": 2})
    with pytest.raises(rlrobot.UsageError, match="not sarsa on rlrobot/CartSwingUp-v0"):
        rlrobot.resume(run, steps=8, env="CartSwingUp-v0")
