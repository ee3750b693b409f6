import copy

import numpy as np
import pytest
import torch

import rlrobot
from rlrobot.agents.td3 import TD3
from rlrobot.core.storage import read_arrays


@pytest.mark.parametrize("is_traced", [False, True])
def test_targets_come_from_the_agent_before_the_last_updates(
    is_traced, make_algorithm, step_algorithm, no_compiler
):
    overrides = {"smoothing_noise": 0, "target_rate": 1, "learning_rate": 0.05, "updates": 2}
    algorithm = make_algorithm("td3", lookahead=True, compile=is_traced, **overrides)
    step_algorithm(algorithm, 7)
    previous_agent = copy.deepcopy(algorithm.model)
    step_algorithm(algorithm)
    # With one distinct transition in the replay buffer, every sample is known.
    storage = algorithm.replay_buffer.storage
    storage[:] = storage[3].clone()
    batch = algorithm.sample(2)
    stale_target, current_target = previous_agent.targets(batch), algorithm.model.targets(batch)
    step_algorithm(algorithm)
    actual = [tensor.data for tensor in algorithm.lookahead.batch]
    torch.testing.assert_close(actual, [batch.state, batch.action, stale_target])
    assert not torch.allclose(stale_target, current_target, atol=1e-3)


def test_each_update_has_a_distinct_batch(make_algorithm, step_algorithm):
    algorithm, checksums = make_algorithm("ddpg", lookahead=True, updates=2.5), []
    update_executor = algorithm.update_executor

    def record_batch(*arguments):
        checksums.append(algorithm.lookahead.batch[0].sum().item())
        return update_executor(*arguments)

    algorithm.update_executor = record_batch
    step_algorithm(algorithm, 10)
    # Three-step returns first reach a prefetched batch after four steps, which leaves six.
    assert len(set(checksums)) == len(checksums) == 15


@pytest.mark.parametrize("agent", ["sac", "td3", "ddpg"])
def test_lookahead_is_bit_exact_across_thread_counts_and_resume(agent, tiny, no_compiler):
    settings = tiny | {"lookahead": True, "updates": 3, "cooling_steps": 50, "compile": True}
    arguments = {"device": "cpu", "set": settings}
    runs = [rlrobot.train("Door-v0", agent, steps=320, threads=n, **arguments) for n in (1, 2)]
    resumed = rlrobot.train("Door-v0", agent, steps=160, threads=2, **arguments)
    runs.append(rlrobot.resume(resumed, steps=320, device="cpu", threads=2))
    expected, *others = (read_arrays(run.path / "checkpoint.safetensors")[0] for run in runs)
    assert any(name.startswith("algorithm/lookahead/") for name in expected)
    for actual in others:
        np.testing.assert_equal(actual, expected)


def test_a_checkpoint_without_a_snapshot_uses_the_agent(make_algorithm):
    source, algorithm = make_algorithm("sac"), make_algorithm("sac", lookahead=True)
    source.update_executor(3)
    algorithm.load_state_dict(source.state_dict())
    expected = source.model.state_dict()
    for name in ("actor.layers.0.weight", "target_critics.layers.1.bias", "log_temperature.0"):
        assert torch.equal(algorithm.lookahead.snapshot.state_dict()[name], expected[name])


def test_an_overridden_update_is_not_bypassed(make_algorithm, step_algorithm, monkeypatch):
    monkeypatch.setattr(TD3, "update", lambda self, sample: {"custom": sample(1).reward.mean()})
    algorithm = make_algorithm("td3", lookahead=True)
    step_algorithm(algorithm, 6)
    assert list(algorithm.get_metrics()) == ["learning_rate", "custom"]
