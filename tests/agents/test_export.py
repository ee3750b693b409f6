"""A saved policy is the trained function, or training is refused at the start."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import rlrobot
from rlrobot.agents.adam import Adam
from rlrobot.agents.networks import MLP, make_frozen_copy
from rlrobot.agents.registry import AGENTS
from rlrobot.agents.td3 import TD3


class EluMLP(MLP):
    def forward(self, x):
        for layer in self.layers[:-1]:
            x = nn.functional.elu(layer(x))
        return self.layers[-1](x)


class ResidualMLP(MLP):
    def forward(self, x):
        x = self.layers[0](x).relu()
        return self.layers[2](x + self.layers[1](x).relu())


def make_sequential(*middle):
    return nn.Sequential(nn.Linear(3, 16), *middle, nn.Linear(16, 1))


def make_agent_class(make_actor):
    class CustomActor(TD3):
        def __init__(self, spec, settings):
            super().__init__(spec, settings)
            self.actor = make_actor()
            self.target_actor, self.actor_optimizer = make_frozen_copy(self.actor), Adam(self.actor)

    return CustomActor


class SoftsignTD3(TD3):
    def predict(self, state):
        return nn.functional.softsign(self.unsquashed(self.actor, state))


class ScaledTD3(TD3):
    def unsquashed(self, actor, state):
        return 2 * super().unsquashed(actor, state)


class Capture(rlrobot.Callback):
    def on_training_end(self, runner):
        self.algorithm = runner.algorithm


@pytest.mark.parametrize(
    ("agent", "overrides", "activation"),
    [
        (make_agent_class(lambda: EluMLP((3, 16, 1), 1, True, "relu")), {}, "elu"),
        (make_agent_class(lambda: make_sequential(nn.ELU())), {}, "elu"),
        (make_agent_class(lambda: make_sequential(nn.ELU())), {"compile": True}, "elu"),
        ("td3", {"activation": "elu"}, "elu"),
        ("sac", {"activation": "silu"}, "silu"),
        ("ppo", {"activation": "tanh", "rms_norm": False}, "tanh"),
    ],
)
def test_the_saved_and_exported_policy_is_the_trained_function(
    agent, overrides, activation, tiny_for, no_compiler, monkeypatch
):
    if not isinstance(agent, str):
        monkeypatch.setitem(AGENTS, "custom", agent)
        agent = "custom"
    settings = tiny_for(agent) | {"averaging_rate": 1, "precision": "float32"} | overrides
    arguments = {"steps": 100, "device": "cpu", "callbacks": [capture := Capture()]}
    run = rlrobot.train("Pendulum-v1", agent, set=settings, **arguments)
    observations = np.float32(np.random.default_rng(0).normal(size=(50, 3)))
    state = capture.algorithm.normalize_observation(torch.from_numpy(observations))
    # Without `predict`, which the export relies on. The torque limit is 2.
    expected = 2 * capture.algorithm.model.actor(state).reshape(50, -1)[:, :1].tanh().detach()
    assert run.policy().network.activation == activation
    np.testing.assert_allclose(run.policy()(observations), expected, atol=1e-5)
    session = onnxruntime.InferenceSession(str(rlrobot.export(run, "policy.onnx")))
    (actions,) = session.run(None, {"observation": observations})
    np.testing.assert_allclose(actions, expected, atol=1e-5)


UNREPRESENTABLE_AGENTS = {
    "LayerNorm": make_agent_class(lambda: make_sequential(nn.LayerNorm(16), nn.ReLU())),
    "RMSNorm with a gain": make_agent_class(lambda: make_sequential(nn.RMSNorm(16), nn.ReLU())),
    "GELU": make_agent_class(lambda: make_sequential(nn.GELU())),
    "LeakyReLU": make_agent_class(lambda: make_sequential(nn.LeakyReLU())),
    "no bias": make_agent_class(lambda: nn.Linear(3, 1, bias=False)),
    "skip connection": make_agent_class(lambda: ResidualMLP((3, 16, 16, 1), 1, False, "relu")),
    "softsign": SoftsignTD3,
    "scaled before tanh": ScaledTD3,
}


@pytest.mark.parametrize("name", UNREPRESENTABLE_AGENTS)
def test_an_actor_that_cannot_be_saved_is_refused_before_training(name, tiny, monkeypatch):
    monkeypatch.setitem(AGENTS, "custom", agent_class := UNREPRESENTABLE_AGENTS[name])
    with pytest.raises(rlrobot.UsageError, match=f"{agent_class.__name__} cannot be saved"):
        rlrobot.train("Pendulum-v1", "custom", steps=4, set=tiny, out="run")
    assert not Path("run").exists()
