"""The base of every module that holds an agent's networks and losses."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rlrobot.agents.algorithm import EnvSpec
from rlrobot.agents.module_state import StatefulModule
from rlrobot.agents.networks import MLP, list_linear_layers
from rlrobot.agents.settings import NeuralSettings
from rlrobot.inference.actions import DiscreteActions


class Model(StatefulModule, ABC):
    """An agent's networks and optimizers. Its methods take normalized observations.

    A `state` is a (rows, critic_observation_size) batch of critic observations.
    """

    def __init__(self, spec: EnvSpec, settings: NeuralSettings) -> None:
        super().__init__()
        self.spec = spec
        self.settings = settings
        values = {name: value for name, value in settings if isinstance(value, float)}
        self._hyperparameter_names = list(values)
        self.hyperparameters = nn.Buffer(torch.tensor(list(values.values())), persistent=False)

    def setting(self, name: str) -> Tensor:
        """Return a float setting's current value as a tensor, so that it never recompiles."""
        return self.hyperparameters[self._hyperparameter_names.index(name)]

    def make_mlp(self, input_size: int, output_size: int, member_count: int = 1) -> MLP:
        """Return an ensemble of MLPs with the settings `hidden`, `rms_norm` and `activation`."""
        sizes = input_size, *self.settings.hidden, output_size
        return MLP(sizes, member_count, self.settings.rms_norm, self.settings.activation)

    def get_actor_observation(self, state: Tensor) -> Tensor:
        """Return the (rows, observation_size) columns of `state` that the policy may see."""
        return state[:, : self.spec.observation_size]

    @property
    @abstractmethod
    def policy_network(self) -> nn.Module:
        """The network that is saved. Its first outputs are actions before tanh, or their scores."""

    def predict(self, state: Tensor) -> Tensor:
        """Return (rows, output_size) deterministic actions in [-1, 1], or discrete actions' scores.

        The saved policy is checked against this function before training starts.
        """
        actions = self.spec.actions
        outputs = self.policy_network(self.get_actor_observation(state)).reshape(len(state), -1)
        outputs = outputs[:, : actions.output_size]
        return outputs if isinstance(actions, DiscreteActions) else outputs.tanh()

    def load_policy_weights(self, layers: Sequence[tuple[Tensor, Tensor]]) -> None:
        """Copy a saved policy's (inputs, outputs) weights and biases into `policy_network`."""
        for target_layer, layer in zip(
            list_linear_layers(self.policy_network), layers, strict=True
        ):
            for target, source in zip(target_layer, layer, strict=True):
                target[..., : source.shape[-1]] = source  # a saved policy has the first outputs
