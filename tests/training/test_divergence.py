"""A run says if its policy diverged or was never trained."""

import numpy as np
import pytest
import torch

import rlrobot
from rlrobot.agents.registry import AGENTS
from rlrobot.agents.td3 import TD3
from rlrobot.cli import main
from rlrobot.core.storage import read_arrays
from rlrobot.training import logs


class Faulty(TD3):
    """From `FAULT_STEP` on, `corrupt` changes the critic's loss."""

    FAULT_STEP = 200

    def __init__(self, spec, settings):
        super().__init__(spec, settings)
        self.steps = torch.nn.Buffer(torch.zeros(()))

    def explore(self, state, steps):
        self.steps.copy_(steps)
        return super().explore(state, steps)

    def compute_critic_loss(self, state, action, target):
        loss = super().compute_critic_loss(state, action, target)
        return self.corrupt(loss, (self.steps >= self.FAULT_STEP).float())


CORRUPTIONS = {
    "critic_loss is nan": lambda loss, is_on: loss + (-is_on).sqrt(),
    r"critic_loss reached [\d.]+e\+1": lambda loss, is_on: loss + 1e17 * is_on,
    # The loss stays finite, but the square root has no derivative at 0.
    "updates had NaN or infinite gradients": lambda loss, is_on: (
        loss + (0 * loss + 1 - is_on).sqrt()
    ),
}


@pytest.mark.parametrize("cause", CORRUPTIONS)
def test_a_diverged_run_keeps_its_last_good_policy(cause, tiny, monkeypatch):
    monkeypatch.setattr(logs, "LOG_INTERVAL_VECTOR_STEPS", 25)
    monkeypatch.setattr(Faulty, "corrupt", staticmethod(CORRUPTIONS[cause]), raising=False)
    monkeypatch.setitem(AGENTS, "faulty", Faulty)
    expected = rlrobot.train("Door-v0", "faulty", steps=200, set=tiny)
    with pytest.raises(rlrobot.UsageError, match=f"diverged by step 300: .*{cause}.*from step 200"):
        rlrobot.train("Door-v0", "faulty", steps=1000, set=tiny, out="run")
    run = rlrobot.Run("run")
    assert run.policy_path.read_bytes() == expected.policy_path.read_bytes()
    assert (run.policy_steps, run.record["finished"]) == (200, False)
    arrays, _ = read_arrays(run.path / "checkpoint.safetensors")
    is_finite = [
        np.isfinite(arrays[name]).all() for name in arrays if name.startswith("algorithm/")
    ]
    assert is_finite and all(is_finite)
    assert "Learning diverged" in str(rlrobot.evaluate(run, episodes=1))


def test_a_learning_rate_of_one_is_reported_as_divergence(capsys):
    settings = "learning_rate=1 actor_learning_rate=1 compile=false warmup_steps=500"
    command = ["train", "Door-v0", "--steps", "8000", "--device", "cpu"]
    assert main([*command, *(f"--set={setting}" for setting in settings.split())]) == 2
    assert "Learning diverged" in capsys.readouterr().err


def test_large_raw_rewards_are_not_divergence(tiny):
    settings = tiny | {"normalise_rewards": False, "reward.approach": 1e9}
    assert rlrobot.train("Door-v0", steps=200, set=settings).record["finished"]


@pytest.mark.parametrize(
    ("env", "agent", "untrained_steps", "cause"),
    [
        ("Door-v0", "sac", 40, "warmup_steps = 40"),
        ("CartPole-v1", "sarsa", 400, "after 400 steps"),
        ("Door-v0", "ppo", 28, "worlds x rollout_steps = 32"),
    ],
)
def test_a_budget_within_the_warm_up_is_reported(
    env, agent, untrained_steps, cause, tiny_for, capsys
):
    run = rlrobot.train(env, agent, steps=untrained_steps, set=tiny_for(agent))
    assert cause in capsys.readouterr().err
    assert "has had no update" in str(rlrobot.evaluate(run, episodes=1))
    before = run.policy()
    run = rlrobot.resume(run, steps=untrained_steps + 8)
    assert not run.warnings and "no update" not in capsys.readouterr().err
    name = "values" if agent == "sarsa" else "weight.0"
    assert not np.array_equal(before.state_dict()[name], run.policy().state_dict()[name])


def test_a_budget_that_ends_while_the_actor_is_frozen_is_reported(tiny):
    parent = rlrobot.train("Door-v0", steps=4, set=tiny)
    (warning,) = rlrobot.train("Door-v0", steps=100, start_from=parent, set=tiny).warnings
    assert "settling_steps = 50,040" in warning
