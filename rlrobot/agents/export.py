"""Converts a torch policy network to a `NumpyMLP` that computes the same function."""

import copy
import math
from contextlib import suppress
from itertools import product

import numpy as np
import torch
from torch import nn

from rlrobot.agents.model import Model
from rlrobot.agents.networks import list_linear_layers
from rlrobot.core.errors import UsageError
from rlrobot.inference.actions import DiscreteActions
from rlrobot.inference.mlp import ACTIVATIONS, Activation, NumpyMLP

PROBE_COUNT = 32
MAX_PROBE_SCALE = 10.0
PARAMETER_NOISE = 0.05
TOLERANCE = 1e-3


def export_layers(network: nn.Module, output_size: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return copies of the weights and biases of `network`, for its first `output_size` outputs."""
    *hidden, (weight, bias) = list_linear_layers(network)
    layers = [*hidden, (weight[:, :output_size], bias[:output_size])]
    return [(weight.cpu().numpy().copy(), bias.cpu().numpy().copy()) for weight, bias in layers]


@torch.no_grad()
def identify_architecture(model: Model) -> tuple[bool, Activation]:
    """Return the `rms_norm` and `activation` with which a `NumpyMLP` equals `model.predict`.

    `model` must be on the CPU, in float32. A model that no `NumpyMLP` equals is refused.
    """
    model, spec = copy.deepcopy(model), model.spec
    # Otherwise a parameter that starts as the identity, such as a gain, would go unnoticed.
    for parameter in model.parameters():
        parameter.add_(
            PARAMETER_NOISE * parameter.shape.numel() ** -0.25 * torch.randn_like(parameter)
        )
    scales = torch.logspace(-1, math.log10(MAX_PROBE_SCALE), PROBE_COUNT)[:, None]
    state = scales * torch.randn(PROBE_COUNT, spec.critic_observation_size)
    expected, rows = model.predict(state).numpy(), model.get_actor_observation(state).numpy()

    settings = model.settings
    candidates = [(settings.rms_norm, settings.activation), *product((False, True), ACTIVATIONS)]
    with suppress(ValueError):  # its linear layers do not form a chain
        layers = export_layers(model.policy_network, spec.actions.output_size)
        for rms_norm, activation in candidates:
            outputs = NumpyMLP(np.zeros(1), np.ones(1), math.inf, layers, rms_norm, activation)(
                rows
            )
            actual = outputs if isinstance(spec.actions, DiscreteActions) else np.tanh(outputs)
            if np.allclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE):
                return rms_norm, activation
    raise UsageError(
        f"The policy of {type(model).__name__} cannot be saved as the function that it trains. "
        "policy_network must be a chain of linear layers with biases, with optional RMS "
        f"normalization and one of {', '.join(ACTIVATIONS)} between them. A continuous action "
        "must be the tanh of its first outputs."
    )
