import json
import sys

import gymnasium as gym
import numpy as np
import onnx
import pytest
import torch
import toys
from onnx import helper

import rlrobot
from rlrobot.cli import main

FLAT_TRAINED, QUADRUPED = "pretrained:quadruped-flat", "Quadruped-v0"
OBSERVATION_SIZE = 74


def write_linear_model(path, input_shape, output_size=12, extra_inputs=()):
    """Write a graph without metadata, as other libraries export it. Its actions are 0.01."""
    weight = np.zeros((input_shape[-1], output_size), np.float32)
    constants = {"weight": weight, "bias": np.full(output_size, 0.01, np.float32)}
    graph = helper.make_graph(
        [helper.make_node("Gemm", ["obs", "weight", "bias"], ["actions"])],
        "policy",
        [helper.make_tensor_value_info(name, 1, input_shape) for name in ("obs", *extra_inputs)],
        [helper.make_tensor_value_info("actions", 1, [input_shape[0], output_size])],
        [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def edit_metadata(path, remove=(), **values):
    model = onnx.load(path)
    metadata = {item.key: item.value for item in model.metadata_props if item.key not in remove}
    helper.set_model_props(model, metadata | {key: json.dumps(values[key]) for key in values})
    onnx.save(model, path)


def test_a_function_and_an_onnx_file_give_the_runs_results():
    policy, terrain = rlrobot.load(FLAT_TRAINED), ["stairs_up:0.1", "push:1"]
    expected = rlrobot.evaluate(FLAT_TRAINED, terrain, episodes=2)
    wrapped = rlrobot.evaluate(lambda batch: policy(batch), terrain, episodes=2, env=QUADRUPED)
    for actual, result in zip(wrapped, expected, strict=True):
        assert vars(actual) == vars(result) | {"seen": None}
    assert (wrapped.course, wrapped.training, wrapped.steps) == (2, None, None)

    exported = rlrobot.evaluate(rlrobot.export(FLAT_TRAINED, "p.onnx"), terrain, episodes=2)
    assert [(item.seen, item.success) for item in exported] == [(False, 0), (True, 1)]
    assert exported.results[1].return_mean == pytest.approx(expected.results[1].return_mean, 0.02)
    assert (exported.training, exported.steps) == ("flat-trained", expected.steps)


@pytest.mark.parametrize("has_settings", [True, False], ids=["current", "format 1"])
def test_an_export_brings_its_own_observations_and_control_rate(has_settings, tiny):
    settings = {"observations": "gravity,action,action[-2]", "control_period_s": 0.04}
    run = rlrobot.train(QUADRUPED, steps=4, set=tiny | settings)
    path = rlrobot.export(run, "p.onnx")
    if not has_settings:
        edit_metadata(path, remove=["task", "training_conditions", "steps"])
    (expected,), actual = (rlrobot.evaluate(item, episodes=1) for item in (run, path))
    assert actual.results[0].return_mean == pytest.approx(expected.return_mean, 0.01)
    assert (actual.results[0].seen, actual.off_course) == (has_settings or None, [])


@pytest.mark.parametrize(
    ("observation_space", "action_space", "agent"),
    [
        (gym.spaces.Dict(a=toys.BOX, b=gym.spaces.Discrete(3)), gym.spaces.Discrete(3), "dqn"),
        (gym.spaces.Tuple([toys.BOX, toys.BOX]), toys.BOX, "sac"),
    ],
)
def test_a_third_party_environment_takes_any_policy(observation_space, action_space, agent, tiny):
    def make_env():
        return toys.Guessing(observation_space, action_space)

    run = rlrobot.train(make_env, agent, steps=4, set=tiny)
    policy = rlrobot.load(run)

    def act_on_batch(observations):
        actions = policy(observations)
        assert actions.shape == (1, *action_space.shape)
        return actions

    policies = run, act_on_batch, policy, rlrobot.export(run, "p.onnx")
    returns = [
        rlrobot.evaluate(p, env=make_env, episodes=2).results[0].return_mean for p in policies
    ]
    assert returns == pytest.approx(returns[:1] * 4, 1e-4)


def test_a_foreign_file_with_a_batch_size_of_one_and_a_torch_module_agree():
    module = torch.nn.Linear(6, 12)
    torch.nn.init.zeros_(module.weight), torch.nn.init.constant_(module.bias, 0.01)
    path = write_linear_model("foreign.onnx", [1, 6])
    arguments = {"env": QUADRUPED, "episodes": 1, "set": "observations=command,gravity"}
    from_file, from_module = (
        rlrobot.evaluate(policy, "push:4", **arguments)
        for policy in (path, lambda batch: module(torch.from_numpy(batch)))
    )
    assert from_file.results == from_module.results
    assert (from_file.course, from_file.off_course) == (2, [])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: np.zeros((len(batch), 8)), r"shape \(50, 8\); expected \(50, 12\)"),
        (lambda batch: np.zeros(12), r"shape \(12,\); expected \(50, 12\)"),
        (lambda batch: np.full((50, 12), np.nan), r"actions\[0, 0\] = NaN; expected a finite"),
        (lambda batch: (np.zeros((50, 12)), None), r"a tuple; expected .* first element"),
        (lambda batch: None, r"a NoneType; expected an array of shape \(50, 12\)"),
        (lambda batch: batch @ np.zeros((48, 12)), r"shape \(50, 74\).*size 48 is different"),
    ],
)
def test_a_bad_function_is_refused_with_expected_and_actual_values(function, message):
    with pytest.raises(rlrobot.UsageError, match=message):
        rlrobot.evaluate(function, env=QUADRUPED)


def test_a_discrete_action_outside_the_space_is_refused():
    for action in (2, 0.5):
        with pytest.raises(rlrobot.UsageError, match=rf"action {action}; expected one of Discrete"):
            rlrobot.evaluate(lambda batch, action=action: [action], env="CartPole-v1")


def test_a_bad_file_is_refused_with_expected_and_actual_values(tmp_path):
    (tmp_path / "text.onnx").write_text("not a model")
    shape = ["n", OBSERVATION_SIZE]
    for path, message in {
        write_linear_model("narrow.onnx", [1, 48]): r"takes obs \(1, 48\), .* \(batch, 74\)",
        write_linear_model("short.onnx", shape, 8): r"shape \(50, 8\); expected \(50, 12\)",
        write_linear_model("lstm.onnx", shape, extra_inputs=["h"]): r"and h \(n, 74\), but",
        "text.onnx": "not a valid ONNX file",
        "missing.onnx": "no file missing.onnx",
    }.items():
        with pytest.raises(rlrobot.UsageError, match=message):
            rlrobot.evaluate(path, env=QUADRUPED)
    with pytest.raises(rlrobot.UsageError, match="does not say what environment"):
        rlrobot.evaluate("narrow.onnx")


def test_an_onnx_file_never_causes_an_import_or_opens_a_file(tmp_path, monkeypatch, capsys):
    (tmp_path / "planted_module.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    path = rlrobot.export(FLAT_TRAINED, "p.onnx")
    edit_metadata(path, env="planted_module:Env-v0", agent="planted_module:agent")
    assert main(["evaluate", "p.onnx"]) == 2
    assert "not registered here" in capsys.readouterr().err
    edit_metadata(path, task={"Robot": "missing.toml", "terrain": ["missing.png:6x3x1"]})
    assert rlrobot.evaluate(path, env=QUADRUPED, episodes=1).results[0].terrain == "flat"
    assert "planted_module" not in sys.modules


def test_an_export_holds_no_argument_of_a_third_party_environment(tiny):
    run = rlrobot.train("Pendulum-v1", steps=4, set=tiny | {"task.g": 3.25})
    path = rlrobot.export(run, "p.onnx")
    assert b"3.25" not in path.read_bytes()
    with pytest.raises(rlrobot.UsageError, match=r"--set task\.g=VALUE"):
        rlrobot.evaluate(path)
    expected = rlrobot.evaluate(run, episodes=1, env="Pendulum-v1").results[0].return_mean
    actual = rlrobot.evaluate(path, episodes=1, set="task.g=3.25")
    assert actual.results[0].return_mean == pytest.approx(expected, 1e-4)


def test_two_functions_of_one_name_do_not_share_results(tmp_path):
    for action in (0, 1):
        rlrobot.evaluate(lambda batch, action=action: [action], env="CartPole-v1", episodes=1)
    assert len(list(tmp_path.glob("runs/*/evaluations/*/results.json"))) == 2
