"""The runner's interfaces: a user's algorithm, callbacks, and the log."""

import ast
import inspect
import math
from pathlib import Path

import numpy as np
import pytest
import toys
from pydantic import Field

import rlrobot
from rlrobot.agents.registry import AGENTS
from rlrobot.agents.settings import RunnerSettings
from rlrobot.inference.mlp import NumpyMLP
from rlrobot.runs.log_file import read_log
from rlrobot.training import logs, runner


class HebbianSettings(RunnerSettings):
    step_size: float = Field(0.01, gt=0)


class Hebbian(rlrobot.Algorithm, rlrobot.AlgorithmFactory):
    """A linear policy that moves toward rewarded actions. It has only the required methods."""

    Settings = HebbianSettings

    def __init__(self, spec, settings, resources):
        self.spec, self.settings, self.rng = spec, settings, np.random.default_rng(resources.seed)
        self.weight = np.zeros((spec.observation_size, spec.actions.size), np.float32)

    def select_actions(self, observation):
        self.observation = observation.copy()
        self.noise = self.rng.normal(size=(len(observation), self.spec.actions.size))
        return np.tanh(observation @ self.weight + self.noise)

    def record_transition(self, transition):
        self.reward = transition.reward * transition.valid_mask

    def update_parameters(self):
        self.weight += self.settings.step_size * (self.observation.T * self.reward) @ self.noise

    def export_policy(self):
        input_size, output_size = self.weight.shape
        layers = [(self.weight.copy(), np.zeros(output_size, np.float32))]
        statistics = np.zeros(input_size, np.float32), np.ones(input_size, np.float32)
        return self.spec.make_policy(NumpyMLP(*statistics, math.inf, layers, False, "relu"))

    def state_dict(self):
        return {"weight": self.weight, "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state):
        self.weight[:], self.rng.bit_generator.state = state["weight"], state["rng"]


@pytest.fixture
def train(monkeypatch):
    """A function that trains `Hebbian` in 2 environments, with a log row every 20 steps."""
    monkeypatch.setattr(logs, "LOG_INTERVAL_VECTOR_STEPS", 10)
    monkeypatch.setitem(AGENTS, "hebbian", None)  # so that it is unregistered afterwards
    rlrobot.register_agent("hebbian", Hebbian)
    settings = {"worlds": 2, "step_size": 0.001}
    return lambda steps=100, **arguments: rlrobot.train(
        "CartBalance-v0", "hebbian", steps=steps, set=settings, **arguments
    )


def assert_resumes_exactly(run, train):
    resumed = rlrobot.resume(run, steps=100)
    assert resumed.record["finished"] and resumed.policy().network.layers[0][0].any()
    assert resumed.policy_path.read_bytes() == train().policy_path.read_bytes()


def test_a_minimal_algorithm_trains_resumes_evaluates_and_exports(train):
    run = train(steps=30)
    assert run.settings.learning["step_size"] == 0.001
    assert_resumes_exactly(run, train)
    assert rlrobot.evaluate(run, episodes=1).results[0].return_mean > 0
    assert rlrobot.export(run, "policy.onnx").exists()
    with pytest.raises(rlrobot.UsageError, match="Hebbian has no load_policy"):
        train(start_from=run)


def test_a_class_that_is_not_an_algorithm_cannot_be_registered():
    with pytest.raises(rlrobot.UsageError, match="'custom' must subclass"):
        rlrobot.register_agent("custom", dict)


def test_the_runner_knows_no_algorithm():
    nodes = list(ast.walk(ast.parse(inspect.getsource(runner))))
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    assert not names & {"isinstance", "issubclass", "hasattr", "getattr"}
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    agent_modules = {name.rpartition(".")[2] for name in modules if ".agents." in name}
    assert agent_modules <= {"algorithm", "devices", "registry", "settings"}
    assert not {node.value for node in nodes if isinstance(node, ast.Constant)} & AGENTS.keys()


def test_a_function_receives_its_own_copy_of_each_log_row(train):
    rows = []
    run = train(steps=50, callbacks=[dict.clear, rows.append])
    assert [(type(row), row["steps"]) for row in rows] == [(dict, 20), (dict, 40), (dict, 50)]
    for row, logged_row in zip(rows, read_log(run.path / "progress.csv"), strict=True):
        assert row == pytest.approx(logged_row, rel=1e-5)
    rlrobot.resume(run, steps=60, callbacks=[rows.append])
    assert [row["steps"] for row in rows[3:]] == [60]


@pytest.mark.parametrize("to_bool", [bool, np.bool_])
def test_returning_true_stops_and_saves_a_run_that_resumes(to_bool, train, capsys):
    run = train(callbacks=[lambda row: to_bool(row["steps"] >= 40)])
    assert (run.record["steps"], run.record["finished"]) == (40, False)
    assert [row["steps"] for row in read_log(run.path / "progress.csv")] == [20, 40]
    assert "Stopped and saved" in capsys.readouterr().err
    assert_resumes_exactly(run, train)


def test_another_truthy_result_does_not_stop_training(train):
    with Path("rows.txt").open("w") as file:
        assert train(callbacks=[lambda row: file.write(f"{row}\n")]).record["steps"] == 100


class Recorder(rlrobot.Callback):
    def __init__(self, at_step_6=lambda runner: None):
        self.calls, self.at_step_6 = [], at_step_6

    def on_training_start(self, runner):
        self.calls.append(("start", runner.steps))

    def on_step(self, runner):
        self.calls.append(("step", runner.steps))
        if runner.steps == 6:
            self.at_step_6(runner)

    def on_training_end(self, runner):
        self.calls.append(("end", runner.steps))


@pytest.mark.parametrize(
    ("callback", "steps"), [(lambda row: row["absent"], 20), (Recorder(lambda _: {}["absent"]), 6)]
)
def test_an_exception_in_a_callback_saves_the_run(callback, steps, train):
    with pytest.raises(KeyError, match="absent") as error:
        train(callbacks=[callback], out="run")
    assert error.value.__notes__ == [f"The run was saved in run, at step {steps}."]
    assert rlrobot.Run("run").record["steps"] == steps
    assert_resumes_exactly("run", train)


def test_a_callback_object_gets_every_hook_and_can_stop_training(train):
    run = train(callbacks=[callback := Recorder(runner.Runner.stop)])
    assert callback.calls == [("start", 0), ("step", 2), ("step", 4), ("step", 6), ("end", 6)]
    assert (run.record["steps"], run.record["finished"]) == (6, False)
    rlrobot.resume(run, steps=8, callbacks=(callback := Recorder()))
    assert callback.calls == [("start", 6), ("step", 8), ("end", 8)]


@pytest.mark.parametrize("callbacks", [[Recorder], ["print"], [None], 3, {"log": print}], ids=str)
def test_an_invalid_callback_is_refused_before_training(callbacks, train):
    with pytest.raises(rlrobot.UsageError, match="callbacks must list"):
        train(callbacks=callbacks)
    assert not Path("runs").exists()


@pytest.mark.parametrize("agent", ["sac", "td3", "ppo"])
def test_the_log_has_the_standard_metrics(agent, tiny_for):
    settings = tiny_for(agent) | {"worlds": 2, "judge_steps": 50}
    settings |= {"rollout_steps": 64} if agent == "ppo" else {"updates": 0.1}
    run = rlrobot.train("CartBalance-v0", agent, steps=300, set=settings)
    (row,) = read_log(run.path / "progress.csv")
    assert row["success_rate"] == 0 and row["eval/return"] > 0
    assert math.isfinite(row["learning/actor_loss"]) and 0 < row["learning/learning_rate"] < 0.1
    assert row["steps_per_s"] == pytest.approx(300 / row["seconds"], rel=1e-4)


@pytest.mark.parametrize(("key", "expected"), [("success", 1), ("is_success", 0), ("other", None)])
def test_the_success_rate_is_that_of_the_last_step_of_each_episode(key, expected):
    class Reporting(toys.Guessing):
        def step(self, action):
            *result, _ = super().step(action)
            return *result, {key: result[2] == bool(expected)}

    run = rlrobot.train(lambda: Reporting(toys.BOX, toys.BOX), "sarsa", steps=20, set="worlds=2")
    assert read_log(run.path / "progress.csv")[-1].get("success_rate") == expected


def test_gains_set_the_deviation_of_each_input_and_survive_fine_tuning(tiny):
    def read_scales(values, **arguments):
        values = tiny | {"warmup_steps": 10**6, "observations": "clock,gravity,clock[-1]"} | values
        return rlrobot.train("Hopper-v0", steps=40, set=values, **arguments).policy().network.scale

    plain = read_scales({"input_gains.clock": 1, "input_gains.gravity": 1, "history_gain": 1})
    gains = {"input_gains.clock": 4, "input_gains.gravity": 2, "history_gain": 0.5}
    weighted = read_scales(gains, out="parent")
    np.testing.assert_allclose(plain / weighted, [4, 4, 2, 2, 2, 0.5, 0.5], rtol=1e-5)
    tuned = read_scales(gains, start_from="parent")
    np.testing.assert_allclose(tuned, weighted, rtol=0.01)
    with pytest.raises(rlrobot.UsageError, match=r"input_gains: 'clok'.*clock"):
        read_scales({"input_gains.clok": 1})
