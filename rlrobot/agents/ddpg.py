"""Deep deterministic policy gradient (Lillicrap et al., 2016, arXiv:1509.02971)."""

from pydantic import Field
from torch import Tensor

from rlrobot.agents.presets import CUDA, PAPER_BASE
from rlrobot.agents.td3 import DETERMINISTIC_PRESETS, TD3, TD3Settings


class DDPGSettings(TD3Settings):
    """The settings of `ddpg`."""

    critics: int = Field(1, ge=1, le=20)
    policy_delay: int = Field(1, ge=1, le=8)
    smoothing_noise: float = Field(0.0, ge=0, le=10)
    critic_weight_decay: float = Field(0.0, ge=0, le=1)
    """L2 penalty on the critic's parameters."""


class DDPG(TD3):
    """Deep deterministic policy gradient: TD3 with one critic, no delay and no smoothing."""

    Settings = DDPGSettings
    presets = {
        **CUDA,
        **DETERMINISTIC_PRESETS,
        "paper": PAPER_BASE
        | {
            "symmetry": False,
            "hidden": (400, 300),
            "batch_size": 64,
            "actor_learning_rate": 1e-4,
            "target_rate": 0.001,
            "warmup_steps": 64,
            "critic_weight_decay": 0.01,
            # The Ornstein-Uhlenbeck process with theta 0.15 and sigma 0.2.
            "noise_correlation": 0.85,
            "exploration_noise": 0.38,
            "saturation_penalty": 0,
        },
    }

    def compute_critic_loss(self, state: Tensor, action: Tensor, target: Tensor) -> Tensor:
        squared_norm = sum(weight.square().sum() for weight in self.critics.parameters())
        penalty = self.setting("critic_weight_decay") / 2 * squared_norm
        return super().compute_critic_loss(state, action, target) + penalty
