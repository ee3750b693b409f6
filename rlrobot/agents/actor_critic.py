"""The base of DDPG, TD3 and SAC: critics regress on TD targets, and an actor maximizes Q."""

from abc import abstractmethod
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from rlrobot.agents.adam import Adam
from rlrobot.agents.algorithm import EnvSpec
from rlrobot.agents.base import Agent, Sample
from rlrobot.agents.module_state import NamedState
from rlrobot.agents.networks import make_frozen_copy, polyak_update
from rlrobot.agents.replay_buffer import Batch
from rlrobot.agents.settings import AgentSettings, Gain
from rlrobot.core.schedule import Schedule


class ActorCriticSettings(AgentSettings):
    """The settings that DDPG, TD3 and SAC share."""

    actor_learning_rate: float = Field(1e-3, gt=0, le=1)
    """Adam's learning rate for the actor."""
    critics: int = Field(2, ge=1, le=20)
    """Number of critics. The TD target uses their minimum."""
    policy_delay: int = Field(2, ge=1, le=8)
    """Critic updates for each update of the actor and the target networks."""
    expectile: float = Field(0.5, gt=0, lt=1)
    """Expectile of the critic loss. 0.5 is MSE; lower values penalize overestimation more."""
    noise_correlation: float = Field(0.0, ge=0, lt=1)
    """Autocorrelation of the exploration noise between consecutive steps."""
    calming_steps: int = Field(0, ge=0, le=10**12)
    """After this many steps, noise_correlation and target_rate decay as 1 / steps. 0 is off."""
    settling_steps: int = Field(50_000, ge=0, le=2_000_000_000)
    """When fine-tuning, the steps after the warm-up for which only the critics are updated."""
    action_gain: Gain = 1.0
    """A factor on the action at the critics' input, beside observations of deviation 1."""
    symmetry: bool = True
    """Mirror half of each batch left to right, if the robot and its terms are symmetric."""
    lookahead: bool = False
    """On a CPU, sample batches and compute TD targets one step early, on whichever core is idle."""

    def get_schedules(self) -> dict[str, Schedule]:
        return super().get_schedules() | {
            "actor_learning_rate": self.make_lr_schedule(self.actor_learning_rate),
            "noise_correlation": Schedule(self.noise_correlation, 0, self.calming_steps, "inverse"),
            "target_rate": Schedule(self.target_rate, 0, self.calming_steps, "inverse"),
        }

    def get_frozen_actor_steps(self) -> int:
        return self.warmup_steps + self.settling_steps


class CriticBatch(NamedTuple):
    """The concatenated batches of one call of `update`, with their (rows,) TD targets."""

    state: Tensor
    action: Tensor
    target: Tensor


class ActorCritic(Agent):
    """An off-policy actor-critic, whose actor has `actor_output_size` outputs."""

    settings: ActorCriticSettings

    def __init__(
        self, spec: EnvSpec, settings: ActorCriticSettings, actor_output_size: int
    ) -> None:
        super().__init__(spec, settings)
        self.actor = self.make_mlp(spec.observation_size, actor_output_size)
        critic_input_size = spec.critic_observation_size + spec.actions.size
        self.critics = self.make_mlp(critic_input_size, 1, settings.critics)
        self.critics.action_gain = nn.Buffer(torch.tensor(settings.action_gain), persistent=False)
        self.target_critics = make_frozen_copy(self.critics)
        self.actor_optimizer = Adam(self.actor)
        self.critic_optimizer = Adam(self.critics)
        self.noise = nn.Buffer(torch.zeros(settings.worlds, spec.actions.size))

    def get_named_state(self) -> NamedState:
        return {
            "actor": self.actor,
            "critics": self.critics,
            "target_critics": self.target_critics,
            "actor_optimizer": self.actor_optimizer,
            "critic_optimizer": self.critic_optimizer,
            "noise": self.noise,
        }

    @property
    def policy_network(self) -> nn.Module:
        return self.actor

    @property
    def updates_per_call(self) -> int:
        return self.settings.policy_delay

    @property
    def uses_lookahead(self) -> bool:
        # Lookahead calls the two halves of `update`, so it would bypass an override.
        return self.settings.lookahead and type(self).update is ActorCritic.update

    def update(self, sample: Sample) -> dict[str, Tensor]:
        return self.update_from_batch(*self.sample_with_targets(sample))

    def sample_with_targets(self, sample: Sample) -> CriticBatch:
        """Sample the `policy_delay` batches of one call of `update`, and compute their targets."""
        # The actor and the target networks are constant over these critic updates.
        batch = sample(self.settings.policy_delay)
        return CriticBatch(batch.state, batch.action, self.targets(batch))

    def update_from_batch(
        self, states: Tensor, actions: Tensor, targets: Tensor
    ) -> dict[str, Tensor]:
        """Update the critics on each batch of a `CriticBatch`, then the actor. Return metrics."""
        batches = [column.split(self.settings.batch_size) for column in (states, actions, targets)]
        for state, action, target in zip(*batches, strict=True):
            critic_loss = self.compute_critic_loss(state, action, target)
            self.critic_optimizer.minimise(critic_loss, self.setting("learning_rate"))
        metrics = self.update_actor(state)
        polyak_update(self.target_critics, self.critics, self.setting("target_rate"))
        return {"critic_loss": critic_loss, **metrics}

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        """Return the (rows,) TD targets of `batch`. It must not change the agent."""
        return batch.reward + batch.discount * self.target_value(batch.next_state)

    def compute_critic_loss(self, state: Tensor, action: Tensor, target: Tensor) -> Tensor:
        """Return the expectile regression loss of all critics, as a scalar."""
        error = action_values(self.critics, state, action) - target
        weight = 1 + (1 - 2 * self.setting("expectile")) * error.detach().sign()
        return (weight * error.square()).mean()

    @abstractmethod
    def target_value(self, state: Tensor) -> Tensor:
        """Return the (rows,) values of the next states, from which the critics bootstrap."""

    @abstractmethod
    def update_actor(self, state: Tensor) -> dict[str, Tensor]:
        """Take one gradient step for the actor on a batch of states, and return scalars to log."""

    def sample_noise(self) -> Tensor:
        """Return (num_envs, action size) standard normal Ornstein-Uhlenbeck noise."""
        correlation = self.setting("noise_correlation")
        white_noise = torch.randn_like(self.noise)
        return self.noise.copy_(
            correlation * self.noise + (1 - correlation**2).sqrt() * white_noise
        )


def action_values(critics: nn.Module, state: Tensor, action: Tensor) -> Tensor:
    """Return Q(s, a) of each critic as (critics, rows), for (rows, size) states and actions."""
    action = action * getattr(critics, "action_gain", 1)
    return critics(torch.cat([state, action], dim=1))[..., 0]
