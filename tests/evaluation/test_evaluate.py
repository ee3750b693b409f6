import csv
import json
import multiprocessing
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import toys

import rlrobot
from rlrobot.evaluation.results import DifficultyLimit, EvalResult, EvalResults
from rlrobot.evaluation.scheduler import run_sweeps
from rlrobot.mdp.factory import get_eval_suite, get_reset_seed
from rlrobot.terrain.conditions import Condition, DifficultySweep

FLAT_TRAINED = "pretrained:quadruped-flat"


def test_evaluation_is_not_biased_toward_short_episodes(tiny):
    run = rlrobot.train("toys/Counting-v0", steps=4, set=tiny)
    (result,) = rlrobot.evaluate(run, episodes=250)
    assert (result.episodes, result.return_mean) == (250, (6 + 15) / 2)
    assert (result.terrain, result.level, result.success) == (None, None, None)


def test_episode_without_time_limit_is_capped_with_message(tiny, capsys):
    def make_endless_env():
        return toys.Guessing(gym.spaces.Discrete(2), toys.BOX, length=None)

    run = rlrobot.train(make_endless_env, steps=4, set=tiny)
    assert rlrobot.evaluate(run, episodes=1, env=make_endless_env).results[0].return_mean == 10_000
    assert "capped at 10,000 steps" in capsys.readouterr().err
    with pytest.raises(rlrobot.UsageError, match="Name it again"):
        rlrobot.evaluate(run)
    with pytest.raises(rlrobot.UsageError, match="policy's observations are"):
        rlrobot.evaluate(run, env="Pendulum-v1")


def test_results_do_not_depend_on_thread_count():
    def evaluate_to_json(**arguments):
        terrain = ["rough:0.1", "blocks:1", "push:1"]
        return rlrobot.evaluate(FLAT_TRAINED, terrain, episodes=3, **arguments).to_json()

    assert evaluate_to_json(threads=1) == evaluate_to_json(threads=6) != evaluate_to_json(seed=1)


def test_untrained_policy_fails_first_level_of_every_sweep(tiny):
    run = rlrobot.train("Quadruped-v0", steps=4, set=tiny | {"control_period_s": 0.25})
    data = json.loads(rlrobot.evaluate(run, "unseen", episodes=1, out="e").to_json())
    names = "slope_up slope_down stairs_up stairs_down rough obstacles step_up step_down hurdles"
    names += " gap stepping_stones blocks slippery payload push speed delay"
    assert [(row["terrain"], row["seen"], row["success"]) for row in data["results"]] == [
        (name, False, 0) for name in names.split()
    ]
    assert (data["course"], data["limits"]) == (2, dict.fromkeys(names.split()))


def make_suite(env="Quadruped-v0", **settings):
    return get_eval_suite(f"rlrobot/{env}", settings)


def list_seen_flags(suite, specs):
    return [suite.is_seen(suite.parse(spec)[0].conditions[0]) for spec in specs.split()]


def test_seen_follows_training_settings():
    mixed_suite = make_suite(terrain=["stairs_up:0.05", "slope_down", "rough:0.03"])
    assert all(
        list_seen_flags(mixed_suite, "flat stairs_up:0.05 slope_down:44 slope_down:5 rough:0.02")
    )
    assert not any(
        list_seen_flags(mixed_suite, "stairs_up:0.06 stairs_down:0.05 slope_up:2 rough:0.04")
    )
    assert [str(sweep.conditions[0]) for sweep in mixed_suite.select_sweeps("unseen")] == [
        *["slope_up:2", "stairs_up:0.01", "stairs_down:0.01", "rough:0.04", "obstacles:0.01"],
        *["step_up:0.025", "step_down:0.05", "hurdles:0.025", "gap:0.025", "stepping_stones:0.025"],
        *["blocks:0.25", "slippery:0.35", "payload:0.3", "push:1.25", "speed:1.25", "delay:0.02"],
    ]
    randomized_specs = "slippery:0.4 payload:0.2 push:1.2 delay:0.01"
    assert all(list_seen_flags(make_suite(), randomized_specs)) and not any(
        list_seen_flags(make_suite(randomise=False), randomized_specs)
    )
    assert list_seen_flags(make_suite(friction=(0.2, 0.3)), "slippery:0.2 slippery:0.5") == [
        True,
        False,
    ]
    curriculum_suite = make_suite(terrain="curriculum:stairs_up:0.1,rough")
    assert list_seen_flags(
        curriculum_suite, "stairs_up:0.03 stairs_up:0.11 rough:0.3 slope_up:2"
    ) == [1, 0, 1, 0]


def test_default_settings_are_flat_trained():
    settings = gym.make("rlrobot/Quadruped-v0").unwrapped.task.settings
    assert settings.terrain == ("flat",)
    assert settings.friction[0] >= 0.4 and settings.added_mass[1] <= 0.25


def test_limit_is_last_level_before_first_failure():
    sweep = DifficultySweep(
        tuple(Condition("ice", level) for level in (0.4, 0.3, 0.2, 0.1)), "ice", "mu"
    )

    def format_limit(*success_counts):
        episode_metrics = [
            [{"return": 0, "success": index < count} for index in range(50)]
            for count in success_counts
        ]
        results = [
            EvalResult.from_episodes(condition, False, metrics, dict.fromkeys(range(50), "tilted"))
            for condition, metrics in zip(sweep.conditions, episode_metrics, strict=False)
        ]
        return str(DifficultyLimit.from_results(sweep, results))

    assert format_limit(50, 45, 44, 50) == "0.3 mu"
    assert format_limit(44) == "none passed"
    assert format_limit(50, 50, 50, 50) == "0.1 mu, the hardest level"


def test_episode_does_not_depend_on_episode_count():
    def get_episode_metrics(episodes):
        return (
            rlrobot.evaluate(FLAT_TRAINED, "push:2", episodes=episodes).results[0].episode_metrics
        )

    assert get_episode_metrics(2) == get_episode_metrics(5)[:2] != get_episode_metrics(5)[2:4]


def test_saved_files_match_results(tmp_path):
    results = rlrobot.evaluate(
        FLAT_TRAINED, ["flat", "stairs_up:0.3"], episodes=3, trajectories=True
    )
    (directory,) = tmp_path.glob("runs/pretrained-*/evaluations/*")
    assert EvalResults.load(directory) == results
    with (directory / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["terrain"], float(row["success"])) for row in rows] == [
        ("flat", 1),
        ("stairs_up", 0),
    ]
    assert [result.failed_episodes for result in results] == [[], [0, 1, 2]]

    trajectory = np.load(directory / "trajectories_flat_from0.npz")
    assert trajectory["torque_nm"].shape == (3, trajectory["steps"].max() + 1, 12)
    assert trajectory["joints"][2] == "front_left_knee" and trajectory["foot_contact"].shape[2] == 4
    for index, episode in enumerate(results.results[0].episode_metrics):
        step_count = trajectory["steps"][index]
        assert np.isnan(trajectory["joint_rad"][index, step_count + 1 :]).all()
        joint_delta_rad = np.diff(trajectory["joint_rad"][index, : step_count + 1], axis=0)
        work_j = np.abs(trajectory["torque_nm"][index, 1 : step_count + 1] * joint_delta_rad).sum()
        distance_m = trajectory["position_m"][index, step_count, 0] - 0.5
        assert episode["cost_of_transport"] == pytest.approx(
            work_j / (12 * 9.81 * distance_m), 1e-3
        )
        assert episode["distance_m"] == pytest.approx(distance_m)


def test_leaving_the_lane_is_a_failure():
    envs = gym.make_vec(
        "rlrobot/Quadruped-v0", 5, course=True, terrain="blocks:1", autoreset_mode="Disabled"
    )
    policy, (observation, _) = rlrobot.load(FLAT_TRAINED), envs.reset(seed=0)
    envs.task.worlds.qpos[:, 1] = 1.8  # on the flat floor beside the blocks
    *_, truncated, info = envs.step(policy(observation))
    assert truncated.all() and not info["success"].any()


def test_door_is_evaluated_on_unseen_physics(tiny):
    run = rlrobot.train("Door-v0", steps=4, set=tiny)
    results = rlrobot.evaluate(run, "unseen", episodes=2)
    assert not any(result.seen for result in results)
    assert [str(result.condition) for result in results][:3] == [
        "mass:1.5",
        "mass:0.5",
        "friction:1.25",
    ]
    assert set(results.limits) == {
        f"{name}_{direction}"
        for name in ("mass", "friction", "spring", "length")
        for direction in ("up", "down")
    }
    assert list_seen_flags(make_suite("Door-v0"), "mass:1.25 spring:1 spring:1.1") == [
        True,
        True,
        False,
    ]
    with pytest.raises(
        rlrobot.UsageError, match=r"no terrain.*name mass, friction, spring, length"
    ):
        rlrobot.evaluate(run, "stairs_up")


def test_training_and_evaluation_seeds_are_disjoint():
    training_seeds = [get_reset_seed(seed, False) for seed in range(200)]
    assert max(training_seeds) + 65_536 < min(get_reset_seed(seed, True) for seed in range(200))
    assert np.diff(sorted(training_seeds[:10])).min() > 65_536


def test_speculative_levels_do_not_change_a_sweep():
    sweep = DifficultySweep(tuple(Condition("ice", level) for level in range(9)), "ice")

    def evaluate_level(condition):
        if condition.level > 3:
            raise RuntimeError("this level is past the early stop")
        time.sleep(0.01 * (4 - condition.level))  # later levels end sooner
        metrics = [{"return": 0, "success": condition.level < 3}]
        return EvalResult.from_episodes(condition, False, metrics, {0: "tilted"})

    with ThreadPoolExecutor(6) as pool:
        (results,) = run_sweeps([sweep], partial(pool.submit, evaluate_level), 6, True)
    assert [result.level for result in results] == [0, 1, 2, 3]


def test_a_function_runs_in_the_calling_process_and_its_error_leaves_no_worker():
    def fail_later(observations):
        process_ids.append(os.getpid())
        return np.full((len(observations), 12), np.nan if len(process_ids) > 20 else 0)

    process_ids = []
    with pytest.raises(rlrobot.UsageError, match=r"actions\[0, 0\] = NaN"):
        rlrobot.evaluate(fail_later, "slope_up", env="Quadruped-v0", threads=3)
    assert set(process_ids) == {os.getpid()} and not multiprocessing.active_children()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems evaluate in threads")
def test_a_killed_worker_is_reported():
    def kill_a_worker(observations):
        for worker in multiprocessing.active_children()[:1]:
            worker.kill()
        return np.zeros((len(observations), 12))

    with pytest.raises(rlrobot.UsageError, match="process was killed"):
        rlrobot.evaluate(kill_a_worker, "slope_up", env="Quadruped-v0", threads=2)
