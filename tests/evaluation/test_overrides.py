import csv
import json

import gymnasium as gym
import numpy as np
import pytest

import rlrobot
from rlrobot.evaluation.sources import open_policy
from rlrobot.terrain.conditions import Condition

FLAT_TRAINED = "pretrained:quadruped-flat"


def make_envs(terrain="flat", **arguments):
    source = open_policy(FLAT_TRAINED, **arguments)
    (sweep,) = source.suite.select_sweeps(terrain)
    envs = gym.make_vec(source.env, 8, **source.get_env_kwargs(sweep.conditions[0], 0))
    return envs, envs.reset(seed=0)[0]


def list_deviations(**arguments):
    """Return the quantities that differ from the nominal robot's."""
    envs, observation = make_envs(**arguments)
    task, values = envs.task, envs.task.randomization
    gains = task.worlds.edit_model("actuator_gainprm")
    deviations = {
        "friction": task.worlds.edit_model("geom_friction")[..., 0] != 1,
        "added_mass": task.worlds.edit_model("body_mass") != task.worlds.model.body_mass,
        "leg_error": values.leg_drop_m,
        "joint_bias": values.joint_bias_rad,
        "motor_strength": gains != task.worlds.model.actuator_gainprm,
        "latency_s": task.action_delay.ages,
        "sensor_noise": observation[:, 5:8],  # the base's velocity is 0 after a reset
        "snag_height": values.snags is not None,
        "push_m_s": task.term_runner.config.events["pushes"].is_enabled,
    }
    return {name for name, deviation in deviations.items() if np.any(deviation)}


def test_an_override_takes_effect_alone():
    values = {"friction": 0.5, "added_mass": 0.1, "leg_error": 0.1, "joint_bias": 0.1}
    values |= {"motor_strength": 0.8, "latency_s": 0.05, "snag_height": 1, "push_m_s": 1}
    values |= {"sensor_noise": 1}  # as in training, but the course has none
    assert list_deviations() == set()
    for name, value in values.items():
        assert list_deviations(set={name: value}) == {name}
    assert list_deviations(set="randomise=true") == set(values)


def test_an_override_applies_at_full_size_on_terrain():
    envs, _ = make_envs("stairs_up:0.1", set=["friction=0.1,0.9", "leg_error=0.3"])
    assert envs.task.randomization.friction.min() < 0.5
    assert np.abs(envs.task.randomization.leg_drop_m).max() > 0.2 * 0.315


def test_overridden_results_are_labeled_everywhere(tmp_path):
    results = rlrobot.evaluate(FLAT_TRAINED, episodes=2, set="latency_s=0.1", out="e")
    assert results.results[0].success == 0
    assert "Off the standard course, with latency_s=0.1." in str(results)
    data = json.loads(results.to_json())
    assert (data["course"], data["off_course"]) == (None, ["latency_s=0.1"])
    for name in ("results.csv", "episodes.csv"):
        with (tmp_path / "e" / name).open() as file:
            assert {row["off_course"] for row in csv.DictReader(file)} == {"latency_s=0.1"}


def test_a_randomized_episode_does_not_depend_on_the_episode_count():
    def get_first_episode(episodes):
        arguments = {"episodes": episodes, "set": "randomise=true"}
        return (
            rlrobot.evaluate(FLAT_TRAINED, "stairs_up:0.2", **arguments)
            .results[0]
            .episode_metrics[0]
        )

    assert get_first_episode(1) == get_first_episode(3)


def test_a_forward_command_sets_the_speed_on_the_lane():
    results = rlrobot.evaluate(FLAT_TRAINED, episodes=1, command="1.1,0,0")
    assert results.results[0].measures["speed_m_s"] == pytest.approx(1.1, abs=0.12)
    assert (results.results[0].success, results.off_course) == (1, ["command=1.1,0.0,0.0"])
    assert make_envs(command=(0.2, 0, 0))[0].task.episode_s == pytest.approx(2 * 5.5 / 0.2)


def test_any_other_command_is_held_on_level_ground():
    source = open_policy(FLAT_TRAINED, command="0,0,0.5")
    settings = source.get_env_kwargs(Condition("slippery", 0.5), 0)
    assert (settings["command"], settings["command_test"]) == ((0, 0, 0.5), True)
    labels = [sweep.label for sweep in source.suite.select_sweeps("all")]
    assert labels == ["flat", "slippery", "payload", "push", "delay"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"set": "latency=0.02"}, "Did you mean latency_s"),
        ({"set": "latency_s=7"}, "latency_s"),
        ({"set": "learning.discount=0.9"}, "a setting of training"),
        ({"set": "terrain=rough"}, "Use --terrain"),
        ({"set": "terms.terminations.tilted.max_tilt_deg=90"}, "its own terminations"),
        ({"set": "observations=gravity,action"}, "was trained with observations="),
        ({"command": "-0.5,0,0", "terrain": "stairs_up"}, "stairs_up needs a command of the form"),
        ({"command": "0.5,0,0", "terrain": "speed"}, "speed sets its own command"),
        ({"command": "nan,0,0"}, "command"),
        ({"terrain": "commands:backwards"}, "Did you mean backward"),
    ],
)
def test_a_bad_override_is_refused(arguments, message):
    with pytest.raises(rlrobot.UsageError, match=message):
        rlrobot.evaluate(FLAT_TRAINED, **arguments)
