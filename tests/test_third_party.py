"""A third-party environment needs no changes to its argument names, scales, types and prints."""

import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
import toys
from gymnasium.spaces import Box
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit

import rlrobot
from rlrobot.core.logging import format_number
from rlrobot.runs.config import resolve_config
from rlrobot.runs.log_file import read_log

TABULAR = {"worlds": 2}


class Imitation(gym.Env):
    """Rewards an action near the observed target, in any units. A constant action scores -2.5."""

    action_space = Box(-1, 1, (1,))

    def __init__(self, unit=1.0, offset=0.0, reward_unit=1.0, has_bounds=True):
        self.unit, self.offset, self.reward_unit = unit, offset, reward_unit
        bound = unit if has_bounds else np.inf
        # The second column is of ordinary size, and carries no information.
        low, high = np.array([offset - bound, -1]), np.array([offset + bound, 1])
        self.observation_space = Box(low, high, dtype=np.float64)

    def sample_observation(self):
        self.target, noise = self.np_random.uniform(-1, 1, 2)
        return np.array([self.offset + self.unit * self.target, noise])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.sample_observation(), {}

    def step(self, action):
        reward = -self.reward_unit * abs(float(action[0]) - self.target)
        self.step_count += 1
        return self.sample_observation(), reward, self.step_count == 5, False, {}


class Reporting(Imitation):
    """`get_info` maps the step count to the info, and `convert` changes the reward's type."""

    def __init__(self, get_info=lambda step: {}, convert=float):
        super().__init__()
        self.get_info, self.convert = get_info, convert

    def step(self, action):
        observation, _, terminated, truncated, _ = super().step(action)
        info = self.get_info(self.step_count)
        return observation, self.convert(2), np.array([terminated]), int(truncated), info


class Gains(Imitation):
    received = []

    def __init__(self, Kp, kp=0, options=None, seed=None):
        super().__init__()
        self.received.append((Kp, kp, options))


gym.register("toys/Gains-v0", Gains)


@pytest.mark.parametrize("agent", ["sac", "q-learning"])
@pytest.mark.parametrize(
    "units",
    [
        {"unit": 1e-8, "reward_unit": 1e-9},
        {"unit": 1e-11, "has_bounds": False, "reward_unit": 1e9},
        {"offset": 1.7e9},
        {"offset": -40.0, "unit": 1e-7, "has_bounds": False},
    ],
    ids=str,
)
def test_learning_is_independent_of_units(agent, units, tiny):
    def make_env():
        return Imitation(**units)

    neural = tiny | {"worlds": 16, "hidden": (32, 32), "batch_size": 64, "discount": 0}
    neural |= {"learning_rate": 0.01, "averaging_rate": 0.2, "replay_size": 3200, "value_scale": 1}
    tabular = {"worlds": 16, "discount": 0, "exploration_steps": 2000, "state_bins": (8, 1)}
    settings = neural if agent == "sac" else tabular
    run = rlrobot.train(make_env, agent, steps=2400, set=settings)
    run = rlrobot.resume(run, steps=3200, env=make_env)
    (result,) = results = rlrobot.evaluate(run, env=make_env, episodes=20)
    assert result.return_mean / units.get("reward_unit", 1) > -1.2
    assert format_number(result.return_mean) in str(results)

    if agent == "sac":
        session = onnxruntime.InferenceSession(str(rlrobot.export(run, "policy.onnx")))
        dtype = np.float64 if "offset" in units else np.float32
        observations = np.array([make_env().reset(seed=seed)[0] for seed in range(5)], dtype)
        (actions,) = session.run(None, {"observation": observations})
        np.testing.assert_allclose(actions, run.policy()(observations), atol=1e-4)
        for text in session.get_modelmeta().custom_metadata_map.values():
            json.loads(text, parse_constant=pytest.fail)
        tuned = rlrobot.train(make_env, steps=16, seed=1, start_from=run, set=settings)
        np.testing.assert_allclose(tuned.policy()(observations), actions, atol=0.01)


@pytest.mark.parametrize(
    ("value", "expected"),
    [(-1.234e-9, "-1.23e-09"), (-0.0, "0"), (0.04567, "0.0457"), (10.54, "10.5"), (1900.4, "1900")],
)
def test_numbers_keep_their_significant_digits(value, expected):
    assert format_number(value) == expected


def test_arguments_keep_their_spelling_in_overrides_and_saved_settings():
    overrides = ["task.Kp=5", "task.kp=1", "task.seed=3", "worlds=1"]
    overrides.append('task.options={ maxSpeed = 2, "a.B-c" = { Empty = {} } }')
    run = rlrobot.train("toys/Gains-v0", "sarsa", steps=4, set=overrides)
    rlrobot.train("toys/Gains-v0", config=run.path / "settings.toml")
    expected = 5, 1, {"maxSpeed": 2, "a.B-c": {"Empty": {}}}
    assert len(Gains.received) >= 2 and all(item == expected for item in Gains.received)


def test_an_argument_in_another_case_still_finds_its_only_parameter():
    assert resolve_config("Pendulum-v1", {"agent": "dqn"}, None, "TASK.G=2", "cpu").task == {"g": 2}


def test_a_reward_term_keeps_its_capital_letters():
    def Bonus(task):
        return np.ones(task.num_envs)

    rlrobot.register("toys/Bonus-v0", type("BonusTask", (toys.Counting,), {"rewards": {Bonus: 1}}))
    for key in ("reward.Bonus", "Reward.bonus"):
        assert resolve_config("toys/Bonus-v0", {}, None, {key: 3}, "cpu").task["reward"] == {
            "Bonus": 3
        }


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("toys/Gains-v0", {}, "missing 1 required positional argument: 'Kp'.*--set task.NAME"),
        ("toys/Gains-v0", {"Kp": 1}, "is written task.Kp"),
        ("FrozenLake-v1", {"task.map_name": "3x3"}, "KeyError: '3x3'"),
        (Imitation(), {}, "not a Imitation object"),
        (lambda: Reporting(convert=lambda reward: [reward] * 2), {}, "reward must be one number"),
        (lambda: NormalizeReward(Imitation()), {}, "uses NormalizeReward"),
        (lambda: TimeLimit(NormalizeObservation(Imitation()), 3), {}, "uses NormalizeObservation"),
    ],
)
def test_an_unusable_environment_gives_one_line(env, settings, message):
    with pytest.raises(rlrobot.UsageError, match=message) as error:
        rlrobot.train(env, "sarsa", steps=8, set=TABULAR | settings)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("num_envs", [1, 3])
@pytest.mark.parametrize("sharing", ["object", "wrapped", "attribute"])
def test_copies_that_share_a_simulator_are_refused(sharing, num_envs, tmp_path):
    shared = Imitation()

    def make_env():
        if sharing != "attribute":
            return shared if sharing == "object" else TimeLimit(shared, 9)
        (env := Imitation()).inner = shared
        return env

    with pytest.raises(rlrobot.UsageError, match="share the same Imitation object"):
        rlrobot.train(make_env, "sarsa", steps=8, set={"worlds": num_envs})
    assert not list(tmp_path.iterdir())
    run = rlrobot.train(make_env, "sarsa", steps=8, set={"worlds": 1, "judge_steps": 0})
    assert run.record["finished"]


@pytest.mark.parametrize(
    "convert",
    [int, np.float32, np.array, lambda x: np.array([x]), lambda x: [x], torch.tensor, Decimal],
)
def test_every_scalar_type_is_accepted_as_reward_and_success(convert):
    def make_env():
        return Reporting(
            lambda step: {
                "is_success": convert(int(step == 2)),
                "reward/number": convert(2),
                "reward/text": "none",
                7: None,
            },
            convert,
        )

    run = rlrobot.train(make_env, "sarsa", steps=40, set=TABULAR)
    (row,) = read_log(run.path / "progress.csv")
    assert (row["return"], row["reward/number"]) == (10, 2) and "reward/text" not in row
    (result,) = table = rlrobot.evaluate(run, env=make_env, episodes=2, out="results")
    assert (result.return_mean, result.success, result.success_any_step) == (10, 0, 1)
    assert "Success, any step" in str(table)
    assert "success_any_step" in Path("results/results.csv").read_text()


def test_success_that_is_reported_only_when_it_happens_counts():
    def make_env():
        return Reporting(lambda step: {"success": True} if step == 1 else {"episode": 9})

    run = rlrobot.train(make_env, "sarsa", steps=4, set=TABULAR)
    (result,) = rlrobot.evaluate(run, env=make_env, episodes=2, out="results")
    assert (result.success, result.success_any_step) == (0, 1)
    assert ",episode,failure_reason,info/episode," in Path("results/episodes.csv").read_text()


def test_a_nan_reward_in_evaluation_is_named():
    run = rlrobot.train(Reporting, "sarsa", steps=4, set=TABULAR)
    with pytest.raises(rlrobot.UsageError, match="a reward that is NaN or infinite, in episode 0"):
        rlrobot.evaluate(run, env=lambda: Reporting(convert=lambda _: np.nan))


def test_standard_output_is_json_whatever_the_environment_prints():
    run = rlrobot.train("CartPole-v1", "sarsa", steps=4, set=TABULAR)
    Path("noisy.py").write_text("""
import atexit, ctypes, os, gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv
print("import")
atexit.register(print, "exit")
class Noisy(CartPoleEnv):
    def step(self, action):
        os.write(1, b"descriptor")
        ctypes.CDLL(None).printf(b"buffered in C")
        return *super().step(action)[:4], {"metric": float("nan")}
gym.register("Noisy-v0", Noisy)
""")
    command = [sys.executable, "-m", "rlrobot", "evaluate", run, "--env", "noisy:Noisy-v0"]
    process = subprocess.run([*command, "--json"], capture_output=True, text=True, check=True)
    assert json.loads(process.stdout, parse_constant=pytest.fail)["env"] == "Noisy-v0"
    assert all(word in process.stderr for word in ("import", "exit", "descriptor", "buffered"))
