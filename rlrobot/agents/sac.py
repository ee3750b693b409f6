"""Soft actor-critic with automatic temperature (Haarnoja et al., 2018, arXiv:1812.05905)."""

import math

import torch
from pydantic import Field
from torch import Tensor, nn

from rlrobot.agents.actor_critic import ActorCritic, ActorCriticSettings, action_values
from rlrobot.agents.adam import Adam
from rlrobot.agents.algorithm import EnvSpec
from rlrobot.agents.module_state import NamedState
from rlrobot.agents.presets import CUDA, PAPER_BASE, THIRD_PARTY
from rlrobot.core.schedule import Schedule

MIN_LOG_STD, MAX_LOG_STD = -5.0, 2.0


class SACSettings(ActorCriticSettings):
    """The settings of `sac`."""

    initial_temperature: float = Field(0.08, gt=0, le=100)
    """Initial entropy coefficient (alpha)."""
    target_entropy: float = Field(-0.5, ge=-10, le=0.69)
    """Target entropy in nats for each action dimension. A uniform policy has log 2."""
    entropy_rise: float = Field(0.0, ge=0, le=10)
    """The target entropy starts this much lower, and rises linearly."""
    entropy_rise_steps: int = Field(1_200_000, ge=1, le=10**12)
    """Steps over which the target entropy rises."""

    def get_schedules(self) -> dict[str, Schedule]:
        initial, final = self.target_entropy - self.entropy_rise, self.target_entropy
        entropy_schedule = Schedule(initial, final, self.entropy_rise_steps)
        return super().get_schedules() | {"target_entropy": entropy_schedule}


class SAC(ActorCritic):
    """Soft actor-critic: twin critics and a stochastic actor with an entropy bonus."""

    Settings = SACSettings
    presets = CUDA | {
        # Strong, correlated noise escapes the local optimum of standing still. It and the target
        # rate then decay, because both lower the final speed.
        "terminating": THIRD_PARTY["terminating"]
        | {"initial_temperature": 0.4, "noise_correlation": 0.7, "target_rate": 0.12}
        | {"calming_steps": 150_000, "late_discount": 0.993},
        # The number of critic updates limits progress, so each is made cheap.
        "non_terminating": THIRD_PARTY["non_terminating"]
        | {"worlds": 32, "updates": 12, "batch_size": 128, "hidden": (96, 96), "policy_delay": 4}
        | {"target_rate": 0.2, "calming_steps": 150_000, "averaging_rate": 0.02, "value_scale": 4},
        # Wide networks dominate the run time, and learn as fast from half the batch.
        "high_dimensional": THIRD_PARTY["high_dimensional"]
        | {"worlds": 32, "updates": 4, "batch_size": 128, "policy_delay": 4, "lookahead": True}
        | {"initial_temperature": 0.08, "target_rate": 0.2, "averaging_rate": 0.006},
        "paper": PAPER_BASE
        | {
            "symmetry": False,
            "hidden": (256, 256),
            "learning_rate": 3e-4,
            "actor_learning_rate": 3e-4,
            "target_rate": 0.005,
            "policy_delay": 1,
            "initial_temperature": 1,
            "target_entropy": -1,
        },
    }

    def __init__(self, spec: EnvSpec, settings: SACSettings) -> None:
        super().__init__(spec, settings, actor_output_size=2 * spec.actions.size)
        initial = torch.tensor(math.log(settings.initial_temperature))
        self.log_temperature = nn.ParameterList([initial])
        self.temperature_optimizer = Adam(self.log_temperature)

    def get_named_state(self) -> NamedState:
        return super().get_named_state() | {
            "log_temperature": self.log_temperature,
            "temperature_optimizer": self.temperature_optimizer,
        }

    @property
    def temperature(self) -> Tensor:
        """The entropy coefficient (alpha), as a scalar without a gradient."""
        return self.log_temperature[0].detach().exp()

    def sample_action(self, state: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return (rows, action size) squashed Gaussian actions, and (rows,) log-probabilities."""
        mean, log_std = self.actor(self.get_actor_observation(state))[0].chunk(2, dim=1)
        log_std = MIN_LOG_STD + (MAX_LOG_STD - MIN_LOG_STD) * log_std.sigmoid()
        noise = torch.randn_like(mean) if noise is None else noise
        unsquashed = mean + log_std.exp() * noise
        log_density = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
        action = unsquashed.tanh()
        # Appendix C: log(1 - tanh(u)^2), in a form that stays finite.
        log_jacobian = 2 * ((1 + action.abs()).log() - unsquashed.abs())
        return action, (log_density - log_jacobian).sum(dim=1)

    def predict(self, state: Tensor) -> Tensor:
        return self.sample_action(state, state.new_zeros(len(state), self.spec.actions.size))[0]

    def explore(self, state: Tensor, steps: Tensor) -> Tensor:
        return self.sample_action(state, self.sample_noise())[0]

    def target_value(self, state: Tensor) -> Tensor:
        # Equation 3: the soft value, with the minimum of the target critics.
        action, log_probability = self.sample_action(state)
        value = action_values(self.target_critics, state, action).amin(dim=0)
        return value - self.temperature * log_probability

    def update_actor(self, state: Tensor) -> dict[str, Tensor]:
        # Equation 9.
        action, log_probability = self.sample_action(state)
        value = action_values(self.critics, state, action).min(dim=0).values
        actor_loss = (self.temperature * log_probability - value).mean()
        self.actor_optimizer.minimise(actor_loss, self.setting("actor_learning_rate"))

        # Equation 18, in log temperature: it rises while the entropy is below its target.
        entropy = -log_probability.detach().mean() / self.spec.actions.size
        temperature_loss = self.log_temperature[0] * (entropy - self.setting("target_entropy"))
        self.temperature_optimizer.minimise(temperature_loss, self.setting("learning_rate"))
        return {
            "actor_loss": actor_loss,
            "value": value.mean(),
            "entropy": entropy,
            "temperature": self.temperature,
        }
