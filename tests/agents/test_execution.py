"""Eager torch is the reference. Acceleration gives the same bits, or falls back to it."""

import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import rlrobot
from rlrobot.acceleration import compilation
from rlrobot.agents.execution import Executor
from rlrobot.agents.off_policy import OffPolicyAlgorithm
from rlrobot.agents.registry import AGENTS, get_agent_class
from rlrobot.agents.td3 import TD3
from rlrobot.core.state import read_state

pytestmark = pytest.mark.usefixtures("no_compiler")


@pytest.fixture
def train_door(tiny_for):
    """A function that trains for 120 steps, and returns the algorithm's final state."""

    def train(agent, threads=1, **overrides):
        settings = tiny_for(agent) | overrides
        run = rlrobot.train(
            "Door-v0", agent, steps=120, device="cpu", threads=threads, set=settings
        )
        assert run.record["finished"] and not run.record["hardware"]["compiled"]
        return read_state(run.path / "checkpoint.safetensors")["algorithm"]

    return train


@pytest.mark.parametrize(
    ("agent", "overrides"),
    [(agent, {}) for agent in ("sac", "td3", "ddpg", "dqn", "ppo")]
    + [("sac", {"lookahead": True})],
)
def test_eager_traced_and_threaded_runs_are_bit_identical(
    agent, overrides, train_door, monkeypatch, capsys
):
    expected = train_door(agent, **overrides)
    np.testing.assert_equal(train_door(agent, compile=True, **overrides), expected)
    thread_names, run_updates = set(), OffPolicyAlgorithm._run_updates

    def record_thread(*arguments):
        thread_names.add(threading.current_thread().name)
        run_updates(*arguments)

    def record_critic_thread(executor, *arguments):
        if executor.name == "critic update":
            thread_names.add(threading.current_thread().name)
        return call_executor(executor, *arguments)

    call_executor = Executor.__call__
    monkeypatch.setattr(Executor, "__call__", record_critic_thread)
    monkeypatch.setattr(OffPolicyAlgorithm, "_run_updates", record_thread)
    np.testing.assert_equal(train_door(agent, threads=2, compile=True, **overrides), expected)
    assert thread_names == {"critic_0" if agent == "ppo" else "updates_0"}
    assert "training runs eagerly" not in capsys.readouterr().err


# Off-policy: 2 critic updates in each of 20 vector steps. ppo: 3 rollouts, 2 epochs, 2 minibatches.
@pytest.mark.parametrize(("agent", "update_count"), [("td3", 20), ("dqn", 40), ("ppo", 12)])
def test_without_compile_the_python_of_every_update_runs_on_the_main_thread(
    agent, update_count, train_door, monkeypatch
):
    agent_class, calls = get_agent_class(agent), []
    model_class = getattr(agent_class, "model_class", agent_class)
    method_name = "update_actor" if agent == "ppo" else "update"
    update = getattr(model_class, method_name)

    def record_update(*arguments):
        calls.append(threading.current_thread())
        return update(*arguments)

    monkeypatch.setattr(model_class, method_name, record_update)
    train_door(agent, threads=2)
    assert calls == [threading.main_thread()] * update_count
    calls.clear()
    train_door(agent, compile=True)
    assert len(calls) == 1  # the trace


@pytest.mark.parametrize("agent", ["sac", "ppo"])
@pytest.mark.parametrize("failure", ["import", "trace"])
def test_a_failing_import_or_trace_falls_back_to_eager(
    failure, agent, train_door, monkeypatch, capsys
):
    if failure == "import":
        monkeypatch.setitem(sys.modules, "rlrobot.acceleration.graph", None)
    else:
        monkeypatch.setattr("rlrobot.acceleration.tracing._Recorder._run", lambda *_: 1 / 0)
    expected = train_door(agent)
    assert "eagerly" not in capsys.readouterr().err
    np.testing.assert_equal(train_door(agent, threads=2, compile=True), expected)
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "eagerly" in line]
    assert ("ModuleNotFoundError" if failure == "import" else "ZeroDivisionError") in line


@pytest.mark.parametrize(("successful_runs", "threads"), [(0, 1), (3, 2)])
@pytest.mark.parametrize(
    ("agent", "overrides"), [("dqn", {}), ("ppo", {}), ("sac", {"lookahead": True})]
)
def test_a_graph_that_fails_when_it_runs_falls_back_without_repeating_an_update(
    agent, overrides, successful_runs, threads, train_door, monkeypatch, capsys
):
    interpret = compilation.interpret

    def interpret_until_failure(trace):
        function, remaining_runs = interpret(trace), [None] * successful_runs
        return lambda: (remaining_runs.pop(), function())

    expected = train_door(agent, **overrides)
    monkeypatch.setattr(compilation, "interpret", interpret_until_failure)
    actual = train_door(agent, threads, compile=True, **overrides)
    errors = capsys.readouterr().err
    for name in ("act", *(("actor update", "critic update") if agent == "ppo" else ["update"])):
        assert errors.count(f"The {name} graph failed, so training runs eagerly") == 1
    key = "optimizer" if agent == "dqn" else "critic_optimizer"
    # The bias correction is a function of the number of gradient steps.
    assert actual["model"][key]["bias_correction2"] == expected["model"][key]["bias_correction2"]


class InstanceCounter(TD3):
    def __init__(self, spec, settings):
        super().__init__(spec, settings)
        self.call_count = 0

    def update(self, sample):
        self.call_count += 1
        return super().update(sample)


class ClassCounter(TD3):
    call_count = 0

    def explore(self, state, steps):
        self.call_count += 1
        return super().explore(state, steps)


class ReassignedBuffer(TD3):
    def explore(self, state, steps):
        self.noise = self.noise + 1
        return super().explore(state, steps)


@pytest.mark.parametrize(
    ("agent_class", "attribute"),
    [(InstanceCounter, "call_count"), (ClassCounter, "call_count"), (ReassignedBuffer, "noise")],
)
def test_an_assignment_that_a_graph_would_not_repeat_is_refused_by_name(
    agent_class, attribute, train_door, monkeypatch
):
    monkeypatch.setitem(AGENTS, "custom", agent_class)
    with pytest.raises(
        rlrobot.UsageError, match=rf"{agent_class.__name__}\.{attribute} is assigned"
    ):
        train_door("custom", compile=True)
    assert not Path("runs").exists()


class TorchOptimizerAgent(TD3):
    """Keeps an optimizer, a counter and a plain tensor outside its parameters and buffers."""

    def __init__(self, spec, settings):
        super().__init__(spec, settings)
        self.optimizer = torch.optim.AdamW(self.actor.parameters())
        self.call_count, self.mean_loss = 0, torch.zeros(())

    def update_actor(self, state):
        loss = (self.predict(state) - 1 / (1 + self.call_count) - self.mean_loss).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.call_count += 1
        self.mean_loss = 0.9 * self.mean_loss + 0.1 * loss.detach()
        return {"actor_loss": loss}


def test_an_agent_with_a_torch_optimizer_trains_eagerly_and_resumes_exactly(
    tiny, monkeypatch, capsys
):
    monkeypatch.setitem(AGENTS, "torch-optimizer", TorchOptimizerAgent)
    arguments = {"agent": "torch-optimizer", "device": "cpu", "set": tiny | {"compile": True}}
    uninterrupted = rlrobot.train("Door-v0", steps=160, **arguments)
    assert "torch.optim cannot be traced" in capsys.readouterr().err
    resumed = rlrobot.resume(
        rlrobot.train("Door-v0", steps=100, **arguments), steps=160, device="cpu"
    )
    assert resumed.policy_path.read_bytes() == uninterrupted.policy_path.read_bytes()
