"""Deep Q-learning (Mnih et al., 2015), with one head for each dimension of a large action space.

The value of an action is the mean of its heads' values (Seyde et al., 2023, arXiv:2210.12566).
Double Q-learning is from van Hasselt et al., 2016, and dueling from Wang et al., 2016.
"""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import huber_loss

from rlrobot.agents.adam import Adam
from rlrobot.agents.algorithm import EnvSpec
from rlrobot.agents.base import Agent, Sample
from rlrobot.agents.export import export_layers
from rlrobot.agents.module_state import NamedState
from rlrobot.agents.networks import make_frozen_copy, polyak_update, select_by_index
from rlrobot.agents.presets import CUDA, PAPER_BASE
from rlrobot.agents.settings import AgentSettings, Bins
from rlrobot.inference.actions import DiscreteActions
from rlrobot.inference.mlp import Layer
from rlrobot.inference.q_layer import make_q_layer


class DQNSettings(AgentSettings):
    """The settings of `dqn`."""

    action_bins: Bins = (5,)
    """Discrete values of each continuous action: one number, or one for each dimension."""
    double: bool = True
    """Select the next action with the online network (double Q-learning)."""
    dueling: bool = True
    """Learn the state value and the advantages separately."""
    final_exploration: float = Field(0.05, ge=0, le=1)
    """Final probability of a random action on each head (epsilon). It starts at 1."""
    exploration_steps: float = Field(50_000.0, ge=1, le=1e12)
    """Steps over which epsilon decays linearly."""
    target_interval: int = Field(1, ge=1, le=10_000_000)
    """Gradient steps between updates of the target network."""


class DQN(Agent):
    """Deep Q-network. It discretizes continuous actions."""

    Settings = DQNSettings
    settings: DQNSettings
    presets = CUDA | {
        "cuda_batched": CUDA["cuda_batched"] | {"exploration_steps": 500_000},
        "paper": PAPER_BASE
        | {
            "hidden": (512,),
            "updates": 0.25,
            "learner_threads": 1,
            "batch_size": 32,
            "learning_rate": 2.5e-4,
            "target_rate": 1,
            "target_interval": 10_000,
            "warmup_steps": 50_000,
            "final_exploration": 0.1,
            "exploration_steps": 1_000_000,
            "double": False,
            "dueling": False,
        },
    }

    def __init__(self, spec: EnvSpec, settings: DQNSettings) -> None:
        super().__init__(spec, settings)
        assert isinstance(spec.actions, DiscreteActions)
        self.head_sizes = nn.Buffer(torch.tensor(spec.actions.head_sizes), persistent=False)
        self.padding = nn.Buffer(torch.tensor(spec.actions.padding).float(), persistent=False)
        # With dueling, the last output is the state value. It does not affect the greedy action.
        output_size = spec.actions.output_size + settings.dueling
        self.q_network = self.make_mlp(spec.observation_size, output_size)
        self.target_network = make_frozen_copy(self.q_network)
        self.optimizer = Adam(self.q_network)
        self.update_count = nn.Buffer(torch.zeros((), dtype=torch.int64))

    def get_named_state(self) -> NamedState:
        return {
            "q_network": self.q_network,
            "target_network": self.target_network,
            "optimizer": self.optimizer,
            "update_count": self.update_count,
        }

    @property
    def policy_network(self) -> nn.Module:
        return self.q_network

    def load_policy_weights(self, layers: Sequence[tuple[Tensor, Tensor]]) -> None:
        super().load_policy_weights(layers)
        self.target_network.load_state_dict(self.q_network.state_dict())

    def compute_q_values(self, network: nn.Module, state: Tensor) -> Tensor:
        """Return the value of each action of each head, as (rows, heads, largest head size)."""
        outputs = network(self.get_actor_observation(state))[0]
        values = outputs[:, : self.padding.numel()].unflatten(1, self.padding.shape)
        if self.settings.dueling:
            values = values - values.mean(dim=2, keepdim=True) + outputs[:, -1, None, None]
        return values

    def export_q_layer(self, network: nn.Module, return_scale: float) -> Layer | None:
        if type(self).compute_q_values is not DQN.compute_q_values:
            return None  # the outputs may have another meaning
        actions = self.spec.actions
        assert isinstance(actions, DiscreteActions)
        layers = export_layers(network, actions.output_size + self.settings.dueling)
        return make_q_layer(layers[-1], actions, return_scale)

    def select_greedy(self, q_values: Tensor) -> Tensor:
        """Return the (rows, heads) index of the highest valid value of `compute_q_values`."""
        return (q_values + self.padding).argmax(dim=2)

    def explore(self, state: Tensor, steps: Tensor) -> Tensor:
        greedy_action = self.select_greedy(self.compute_q_values(self.q_network, state)).float()
        progress = (steps / self.setting("exploration_steps")).clamp(max=1)
        epsilon = 1 + progress * (self.setting("final_exploration") - 1)
        random_action = (torch.rand_like(greedy_action) * self.head_sizes).floor()
        return torch.where(torch.rand_like(greedy_action) < epsilon, random_action, greedy_action)

    def update(self, sample: Sample) -> dict[str, Tensor]:
        batch = sample(1)
        with torch.no_grad():
            next_values = scores = self.compute_q_values(self.target_network, batch.next_state)
            if self.settings.double:
                scores = self.compute_q_values(self.q_network, batch.next_state)
            next_value = select_by_index(next_values, self.select_greedy(scores)).mean(dim=1)
            target = batch.reward + batch.discount * next_value
        q_values = self.compute_q_values(self.q_network, batch.state)
        value = select_by_index(q_values, batch.action).mean(dim=1)
        loss = huber_loss(value, target)
        self.optimizer.minimise(loss, self.setting("learning_rate"))

        self.update_count.add_(1)
        is_due = self.update_count % self.settings.target_interval == 0
        polyak_update(self.target_network, self.q_network, is_due * self.setting("target_rate"))
        return {"critic_loss": loss, "value": value.mean()}
