"""A fake compiler, whose code rounds differently and which finishes after a given time."""

import itertools
import sys

import psutil
import pytest
import torch

import rlrobot
from rlrobot.acceleration import compilation, graph


class FakeBuild:
    def __init__(self, poll_count):
        self._polls = itertools.count(poll_count, -1)

    @property
    def is_running(self):
        return next(self._polls) > 0

    wait = cancel = lambda self: None


def compile_imprecisely(trace, description):
    def run():
        trace.graph(*trace.inputs)
        for tensor in trace.inputs:
            if tensor.dtype == torch.float32 and tensor.ndim == 3:  # the weights
                tensor.mul_(1 + 1e-6)

    return run


@pytest.fixture
def train(tiny_for, monkeypatch, tmp_path):
    monkeypatch.setattr(compilation, "compile_trace", compile_imprecisely)

    def train(agent, poll_count, cache, values=None, **arguments):
        """With a `poll_count` of 0, the graphs are in the cache."""
        monkeypatch.setenv("RLROBOT_CACHE", str(tmp_path / cache))
        build = FakeBuild(poll_count) if poll_count else None
        monkeypatch.setattr(graph, "start_background_build", lambda _: build)
        values = tiny_for(agent) | {"compile": True} | (values or {})
        return rlrobot.train("Door-v0", agent, device="cpu", set=values, **arguments)

    return train


@pytest.mark.parametrize(("agent", "values"), [("sac", {"lookahead": True}), ("ppo", {})])
def test_a_run_that_learned_while_compiling_repeats_exactly(agent, values, train):
    def read_policy(run):
        return run.policy_path.read_bytes()

    first = train(agent, 20, "cache", values, steps=160, threads=2)
    assert first.settings.uncompiled_steps == 76 and first.record["hardware"]["compiled"]
    config = first.path / "settings.toml"
    assert read_policy(train(agent, 3, "other", values, config=config)) == read_policy(first)
    assert read_policy(train(agent, 0, "other", values, steps=160)) != read_policy(first)
    for steps in (60, 76, 120):  # the same seed, stopped before, at and after the switch
        part = train(agent, 0, "cache", values, steps=steps, threads=1)
        assert read_policy(rlrobot.resume(part, steps=160)) == read_policy(first)


def test_a_failed_run_ends_its_compiler_and_a_finished_run_does_not(tiny, monkeypatch, tmp_path):
    def fail(row):
        raise KeyError

    (python := tmp_path / "python").write_text("#!/bin/sh\nsleep 1000 &\nwait\n")
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setenv("RLROBOT_CACHE", str(tmp_path))
    before = set(psutil.Process().children(recursive=True))
    arguments = {"seconds": 0.1, "device": "cpu", "set": tiny | {"compile": True}}
    with pytest.raises(KeyError):
        rlrobot.train("Door-v0", "dqn", callbacks=[fail], **arguments)
    assert set(psutil.Process().children(recursive=True)) <= before
    run = rlrobot.train("Door-v0", "dqn", **arguments)
    assert run.settings.uncompiled_steps == run.record["steps"]
    processes = set(psutil.Process().children(recursive=True)) - before
    for process in processes:
        process.kill()
    assert len(processes) == 2
