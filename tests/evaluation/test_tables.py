import csv
import json
from pathlib import Path

import numpy as np
import pytest

import rlrobot
from rlrobot.cli import main
from rlrobot.evaluation import render
from rlrobot.evaluation.episode_runner import EpisodeRunner
from rlrobot.evaluation.results import DifficultyLimit, EvalResult, EvalResults
from rlrobot.mdp.factory import get_eval_suite
from rlrobot.mdp.suite import TrainingConditions
from rlrobot.terrain.conditions import Condition

FLAT_TRAINED = "pretrained:quadruped-flat"


def make_result(terrain, level, reasons):
    metrics = [{"return": 1, "success": index >= len(reasons)} for index in range(10)]
    return EvalResult.from_episodes(
        Condition(terrain, level), False, metrics, dict(enumerate(reasons))
    )


@pytest.fixture
def results():
    rows = [
        make_result("gap", 0.1, ["tilted"]),
        make_result("gap", 0.2, ["tilted", "foot_in_pit", "foot_in_pit"]),
        make_result("gap", 0.3, ["left_lane"] * 10),
        make_result("<b>map</b>", None, []),
    ]
    sweeps = {"gap": ["gap:0.1", "gap:0.2", "gap:0.3"], "<b>map</b>": ["<b>map</b>"]}
    limits = {"gap": DifficultyLimit(0.1, "m", top=False, whole=True)}
    return EvalResults("Env-v0", "sac", 0, rows, limits, sweeps=sweeps)


def test_the_default_table_has_the_limit_and_the_main_cause_just_above_it(results):
    assert [line.split() for line in str(results).splitlines()[3:]] == [
        ["gap", "0.1", "m", "no", "0.2", "70%", "foot_in_pit"],
        ["<b>map</b>", "passed", "no"],
    ]


def test_every_file_has_the_failure_reasons(results, tmp_path):
    results.save(tmp_path)
    data = json.loads((tmp_path / "results.json").read_text())
    assert data["results"][1]["failure_reasons"] == {"foot_in_pit": 2, "tilted": 1}
    assert "foot_in_pit 2, tilted 1" in (tmp_path / "results.txt").read_text()
    with (tmp_path / "results.csv").open() as file:
        assert list(csv.DictReader(file))[1]["failure_reasons"] == "foot_in_pit 2, tilted 1"
    with (tmp_path / "episodes.csv").open() as file:
        assert [row["failure_reason"] for row in csv.DictReader(file)][:2] == ["tilted", ""]


def test_a_notebook_gets_a_table_and_a_dataframe(results):
    html = results._repr_html_()
    assert html.count("<tr>") == 3 and "&lt;b&gt;map" in html and "<b>" not in html
    assert results.to_dataframe()["success"].tolist() == [0.9, 0.7, 0, 1]
    assert results.to_dataframe(episodes=True)["failure_reason"].count() == 14


def test_any_task_names_the_termination_that_ended_an_episode():
    def push_right(observations):
        return np.ones((len(observations), 1))

    (result,) = rlrobot.evaluate(push_right, env="CartBalance-v0", episodes=3)
    assert result.failure_reasons == {"out_of_bounds": 3}
    (result,) = rlrobot.evaluate(push_right, env="Door-v0", episodes=3)
    assert result.failure_reasons == {"time_limit": 3}


def test_the_command_test_exposes_a_heading_that_steering_hides(capsys):
    arguments = ["evaluate", "pretrained:humanoid", "--episodes", "1", "--json"]
    assert main([*arguments, "--terrain", "flat", "--terrain", "commands:forward"]) == 0
    flat, forward = json.loads(capsys.readouterr().out)["results"]
    assert (flat["success"], forward["success"]) == (1, 0)
    assert forward["measures"]["heading_drift_deg"] > 15


def test_a_planar_robot_has_three_commands():
    (sweep,) = get_eval_suite("rlrobot/Hopper-v0", {}).parse("commands")
    names = [str(condition).partition(":")[2] for condition in sweep.conditions]
    assert names == ["forward", "backward", "standstill"]


def test_first_failure_renders_the_episode_that_failed(monkeypatch):
    def record_outcome(path, panels, config):
        (panel,) = panels
        runner = EpisodeRunner.create(panel.env, panel.get_env_kwargs, panel.policy, config.seed)
        list(runner.run_episodes(range(panel.episode, panel.episode + 1)))
        outcomes.update(runner.failure_reasons)

    outcomes = {}
    monkeypatch.setattr(render, "record_video", record_outcome)
    rlrobot.render(FLAT_TRAINED, "push:1.25", out="clip.mp4", first_failure=True)
    (directory,) = Path().glob("runs/*/evaluations/*")
    with (directory / "episodes.csv").open() as file:
        first = next(row for row in csv.DictReader(file) if row["failure_reason"])
    assert outcomes == {int(first["episode"]): first["failure_reason"]}
    assert int(first["episode"]) > 0


BOTH = "leg_error", "snag_height"
STRICT = {"leg_error": 0, "snag_height": 0}


@pytest.mark.parametrize(
    ("settings", "ancestor", "expected"),
    [
        ({}, STRICT, ("flat-trained", BOTH)),
        ({"leg_error": 0}, STRICT, ("flat-trained", ("snag_height",))),
        (STRICT, STRICT, ("strictly flat-trained", ())),
        ({"randomise": False}, STRICT, ("strictly flat-trained", ())),
        (STRICT, {}, ("flat-trained", BOTH)),
        (STRICT, STRICT | {"terrain": "rough:0.01"}, ("terrain-trained", ())),
        (STRICT | {"friction": (0.3, 1)}, STRICT, ("not flat-trained", ())),
        (STRICT | {"terrain": "payload:0.3"}, STRICT, ("not flat-trained", ())),
        ({}, None, (None, BOTH)),
    ],
)
def test_the_training_label_covers_the_ancestors(settings, ancestor, expected):
    suite = get_eval_suite("rlrobot/Quadruped-v0", settings)
    parent = get_eval_suite("rlrobot/Quadruped-v0", ancestor or {}).get_training_conditions()
    suite.ancestors = [TrainingConditions() if ancestor is None else parent]
    assert suite.get_training_label() == expected
