import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch

import rlrobot
from rlrobot.acceleration import compilation
from rlrobot.agents.module_state import collect_tensors, list_tensors

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
AGENTS = ["sac", "td3", "ddpg", "dqn", "ppo"]


def flatten_state(algorithm):
    """Return CPU copies of the algorithm's tensors, in a fixed order."""
    tensors = list_tensors(collect_tensors(algorithm.get_named_state()))
    return [tensor.cpu().double().clone() for tensor in tensors]


def list_all_tensors(algorithm):
    """Return the tensors that the traced functions use, including those that are not saved."""
    members = algorithm.get_named_state().values()
    modules = [member for member in members if isinstance(member, torch.nn.Module)]
    root = torch.nn.ModuleList([algorithm.buffers, *modules])
    return [tensor.detach() for tensor in (*root.parameters(), *root.buffers())]


@pytest.mark.parametrize("agent", AGENTS)
def test_a_replayed_update_agrees_with_the_cpu(agent, make_algorithm, step_algorithm, monkeypatch):
    gpu = make_algorithm(agent, "cuda:0", compile=True)
    monkeypatch.setenv("CXX", "no-such-compiler")
    cpu = make_algorithm(agent, compile=True)
    gpu_graph, cpu_graph = gpu.update_executor.graph, cpu.update_executor.graph
    assert gpu_graph.is_compiled
    if agent == "ppo":  # fill the rollout buffer, and return to the first of two minibatches
        step_algorithm(gpu, 4)
        gpu._actor_index.zero_()
    gpu_graph()  # the run before the capture
    for target, source in zip(list_all_tensors(cpu), list_all_tensors(gpu), strict=True):
        target.copy_(source)
    initial_state = flatten_state(cpu)

    gpu_outputs = gpu_graph()
    assert 1 in gpu_graph._cuda_graphs
    for (target, _), (source, _) in zip(cpu_graph.trace.noise, gpu_graph.trace.noise, strict=True):
        target.copy_(source)
    cpu_graph._run()

    torch.testing.assert_close(gpu_outputs, cpu_graph.trace.outputs, check_device=False)
    changed_count = 0
    states = zip(initial_state, flatten_state(cpu), flatten_state(gpu), strict=True)
    for initial, expected, actual in states:
        assert (actual - expected).norm() <= 1e-3 * (expected - initial).norm() + 1e-7
        changed_count += bool((expected != initial).any())
    assert changed_count > 5


@pytest.mark.parametrize("agent", AGENTS)
def test_each_replay_samples_new_noise_without_host_synchronization(
    agent, make_algorithm, no_compiler
):
    algorithm, samples = make_algorithm(agent, "cuda:0", compile=True), []
    graph = (algorithm.act_executor if agent == "ppo" else algorithm.update_executor).graph
    graph(3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(3):
            graph(3)
            samples.append(torch.cat([tensor.flatten() for tensor, _ in graph.trace.noise]))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(torch.cat(samples).unique()) > 0.99 * len(torch.cat(samples))


def assert_close_weights(actual, expected):
    weights = [run.policy().network.layers[0][0] for run in (actual, expected)]
    np.testing.assert_allclose(*weights, atol=1e-5)


def test_training_continues_if_capture_fails(monkeypatch, tiny, no_compiler, capsys):
    def interpret_with_sync(trace):
        return lambda: (trace.inputs[0].sum().item(), trace.graph(*trace.inputs))[1]

    arguments = {"steps": 400, "device": "cuda", "set": tiny | {"compile": True}}
    captured = rlrobot.train("Pendulum-v1", **arguments)
    monkeypatch.setattr(compilation, "interpret", interpret_with_sync)
    uncaptured = rlrobot.train("Pendulum-v1", **arguments)
    assert "capture failed" in capsys.readouterr().err
    assert_close_weights(uncaptured, captured)


@pytest.mark.parametrize("agent", AGENTS)
def test_eager_training_agrees_with_cuda_graphs(agent, tiny_for, no_compiler, capsys):
    rng_state = torch.cuda.get_rng_state()
    settings = tiny_for(agent) | {"precision": "float32"}
    eager, captured = (
        rlrobot.train("Door-v0", agent, steps=200, device="cuda", set=settings | {"compile": flag})
        for flag in (False, True)
    )
    assert "failed" not in capsys.readouterr().err
    assert_close_weights(eager, captured)
    assert torch.equal(torch.cuda.get_rng_state(), rng_state)


@pytest.mark.parametrize("is_captured", [False, True])
@pytest.mark.parametrize("agent", ["sac", "ppo"])
def test_resuming_on_the_gpu_is_exact(agent, is_captured, tiny_for, no_compiler, tmp_path):
    settings = tiny_for(agent) | {"compile": is_captured}
    arguments = {"agent": agent, "device": "cuda", "set": settings}
    uninterrupted = rlrobot.train(
        "Quadruped-v0", steps=800, out=tmp_path / "uninterrupted", **arguments
    )
    resumed = rlrobot.train("Quadruped-v0", steps=400, out=tmp_path / "resumed", **arguments)
    rlrobot.resume(resumed, steps=800, device="cuda")
    policies = [(run.path / "policy.safetensors").read_bytes() for run in (uninterrupted, resumed)]
    assert policies[0] == policies[1]


@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_moves_between_devices(first, second, tiny, tmp_path):
    run = rlrobot.train("Quadruped-v0", steps=400, device=first, set=tiny, out=tmp_path / "a")
    shutil.copytree(run, tmp_path / "b")
    moved = rlrobot.resume(tmp_path / "b", steps=404, device=second)
    assert (moved.record["steps"], moved.record["hardware"]["device"]) == (404, second)
    # One more step changes the weights, but by far less than a new initialization would.
    change = np.abs(moved.policy().network.layers[0][0] - run.policy().network.layers[0][0])
    assert 0 < change.max() < 2e-3
    assert rlrobot.evaluate(moved, episodes=2).results[0].episodes == 2

    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(str(rlrobot.export(moved, tmp_path / "policy.onnx")))
    observation, _ = gym.make_vec("rlrobot/Quadruped-v0", 3).reset(seed=0)
    (action,) = session.run(None, {"observation": observation})
    np.testing.assert_allclose(action, moved.policy()(observation), atol=1e-5)


def test_auto_selects_the_gpu(tiny, tmp_path):
    run = rlrobot.train("Pendulum-v1", steps=8, set=tiny, out=tmp_path)
    assert run.record["hardware"]["device"] == "cuda"


def test_a_replay_buffer_too_large_for_the_gpu_is_refused(tmp_path):
    with pytest.raises(rlrobot.UsageError, match=r"on cuda:0 needs 776\.0 GB"):
        rlrobot.train("Quadruped-v0", device="cuda", set={"replay_size": 10**9}, out=tmp_path)


def test_divergence_within_a_cuda_graph_is_detected(no_compiler, tmp_path):
    settings = {"learning_rate": 1, "actor_learning_rate": 1, "worlds": 64, "compile": True}
    with pytest.raises(rlrobot.UsageError, match="Learning diverged"):
        rlrobot.train("Door-v0", steps=48_000, device="cuda", set=settings, out=tmp_path)
    assert np.isfinite(rlrobot.load(tmp_path).network.layers[0][0]).all()
