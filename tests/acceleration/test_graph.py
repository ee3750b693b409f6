import shutil

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

from rlrobot.acceleration import compilation
from rlrobot.acceleration.tracing import trace_function
from rlrobot.agents.module_state import collect_tensors
from rlrobot.agents.registry import get_agent_class
from rlrobot.agents.sac import SAC

AGENTS = ["sac", "td3", "ddpg", "dqn", "ppo"]
UNREGISTERED_TENSOR = torch.ones(4)


def get_tensors(algorithm):
    return collect_tensors(algorithm.get_named_state())


@pytest.mark.parametrize("agent", AGENTS)
def test_the_trace_equals_the_eager_function(agent, make_algorithm, step_algorithm, no_compiler):
    traced, eager = make_algorithm(agent, compile=True), make_algorithm(agent)
    assert traced.act_executor.graph and traced.update_executor.graph
    for algorithm in (traced, eager):
        step_algorithm(algorithm, 8)
    assert traced.get_metrics() == eager.get_metrics() != {}
    np.testing.assert_equal(traced.state_dict(), eager.state_dict())


def test_compiled_graphs_agree_with_eager_execution_and_are_cached(
    make_algorithm, step_algorithm, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("RLROBOT_CACHE", str(tmp_path / "cache"))
    compiled = make_algorithm("sac", compile=True, updates=2, policy_delay=1, uncompiled_steps=16)
    eager = make_algorithm("sac", updates=2, policy_delay=1)
    for algorithm in (compiled, eager):
        step_algorithm(algorithm, 2)
    np.testing.assert_equal(compiled.state_dict(), eager.state_dict())
    assert compiled.compile_if_due()
    assert capsys.readouterr().err.splitlines() == [
        "Compiling in the background. Until then, training is slower."
    ]
    assert compiled.act_executor.graph.is_compiled and compiled.describe_hardware()["compiled"]
    for algorithm in (compiled, eager):
        step_algorithm(algorithm, 7)
    assert compiled.act_executor.graph and compiled.update_executor.graph
    torch.testing.assert_close(get_tensors(compiled), get_tensors(eager), atol=2e-4, rtol=1e-3)
    storages = [item.replay_buffer.get_filled_storage() for item in (compiled, eager)]
    torch.testing.assert_close(*storages, atol=1e-4, rtol=0)

    values = {"compile": True, "policy_delay": 1}
    cached = make_algorithm("sac", **values, learning_rate=0.5, discount=0.1, warmup_steps=7)
    assert cached.update_executor.graph.is_compiled
    assert "Compiling" not in capsys.readouterr().err

    for path in (tmp_path / "cache").glob("*.pt2"):
        path.write_bytes(b"damaged")
    assert not make_algorithm("sac", **values).update_executor.graph.is_compiled
    assert not list((tmp_path / "cache").glob("*.pt2"))


def test_the_hash_depends_on_code_and_shapes_only(make_algorithm, monkeypatch, no_compiler):
    def compute_hash(**overrides):
        algorithm = make_algorithm("sac", compile=True, **overrides)
        return algorithm.update_executor.graph.trace.compute_hash()

    default_hash = compute_hash()
    assert compute_hash(target_entropy=-3, initial_temperature=5) == default_hash
    assert compute_hash(batch_size=65) != default_hash
    monkeypatch.setattr("rlrobot.agents.sac.MIN_LOG_STD", -6.0)
    assert compute_hash() != default_hash


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_each_function_is_one_graph_without_host_tensors(
    agent, preset, make_algorithm, monkeypatch
):
    generator_class = torch.Generator
    with monkeypatch.context() as patch:  # the meta device has no generator
        patch.setattr(torch, "Generator", lambda device="cpu": generator_class())
        overrides = get_agent_class(agent).presets.get(preset, {}) | {"precision": "bfloat16"}
        algorithm = make_algorithm(agent, "meta", **overrides)
    members = algorithm.get_named_state().values()
    modules = [member for member in members if isinstance(member, torch.nn.Module)]
    root = torch.nn.ModuleList([algorithm.buffers, *modules])
    for executor in algorithm._executors:
        trace = trace_function(executor.function, [*root.parameters(), *root.buffers()])
        interpreter = torch.fx.Interpreter(trace.graph, garbage_collect_values=False)
        interpreter.run(*trace.inputs)
        values = tree_leaves(list(interpreter.env.values()))
        assert len(values) > 20
        assert all(isinstance(value, torch.Tensor) and value.is_meta for value in values)
        assert all(tensor.is_meta for tensor in trace.inputs)


def test_a_missing_compiler_is_reported_in_one_line(make_algorithm, no_compiler, capsys):
    algorithm = make_algorithm("sac", compile=True)
    assert capsys.readouterr().err.splitlines() == [
        "No C++ compiler was found, so the update runs eagerly, which is slower."
    ]
    assert algorithm.update_executor()["critic_loss"] > 0


def test_a_failing_toolchain_falls_back_to_eager(make_algorithm, monkeypatch, tmp_path, capsys):
    def raise_error(*arguments):
        raise RuntimeError("Python.h is missing\nand more")

    monkeypatch.setenv("RLROBOT_CACHE", str(tmp_path))
    monkeypatch.setattr(compilation._AotInductor, "build", raise_error)
    monkeypatch.setattr("sys.executable", shutil.which("false"))  # the second process fails too
    assert make_algorithm("dqn", compile=True).update_executor()["critic_loss"] > 0
    assert capsys.readouterr().err.count("runs eagerly, which is slower: Python.h is missing") == 2


@pytest.mark.parametrize(
    ("explore", "message"),
    [
        (lambda noise: torch.bernoulli(noise + 0.5), "bernoulli"),
        (lambda noise: noise if noise.sum() > 0 else -noise, "branch"),
        (lambda noise: noise * noise.sum().item(), "as a number"),
        (lambda noise: noise + noise[noise >= 0].mean(), "a shape"),
        (lambda noise: noise + UNREGISTERED_TENSOR, "in a parameter or a buffer"),
    ],
)
def test_an_untraceable_function_runs_eagerly_and_the_cause_is_reported(
    explore, message, make_algorithm, step_algorithm, monkeypatch, capsys, no_compiler
):
    monkeypatch.setattr(SAC, "explore", lambda self, *_: explore(self.noise))
    fallback, eager = make_algorithm("sac", compile=True), make_algorithm("sac")
    (line,) = capsys.readouterr().err.splitlines()
    assert "runs eagerly" in line and message in line
    for algorithm in (fallback, eager):
        step_algorithm(algorithm, 4)
    np.testing.assert_equal(fallback.state_dict(), eager.state_dict())


def test_a_literal_tensor_is_part_of_the_graph(make_algorithm, monkeypatch, no_compiler):
    hashes = set()
    for value in (0.25, 0.5):
        explore = lambda self, *_, value=value: self.noise + torch.tensor([value] * 4)  # noqa: E731
        monkeypatch.setattr(SAC, "explore", explore)
        graph = make_algorithm("sac", compile=True).act_executor.graph
        assert (graph()["action"] == value).all()
        hashes.add(graph.trace.compute_hash())
    assert len(hashes) == 2
