"""Twin delayed DDPG (Fujimoto et al., 2018, arXiv:1802.09477)."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from rlrobot.agents.actor_critic import ActorCritic, ActorCriticSettings, action_values
from rlrobot.agents.algorithm import EnvSpec
from rlrobot.agents.module_state import NamedState
from rlrobot.agents.networks import make_frozen_copy, polyak_update
from rlrobot.agents.presets import CUDA, PAPER_BASE, THIRD_PARTY

_NOISE_PRESETS = {
    "terminating": {"exploration_noise": 0.15, "saturation_penalty": 0.05},
    "non_terminating": {"exploration_noise": 0.25, "saturation_penalty": 0.01},
    "high_dimensional": {"exploration_noise": 0.15, "saturation_penalty": 0.03, "return_steps": 1},
}
DETERMINISTIC_PRESETS = {
    name: THIRD_PARTY[name] | values | {"wary_actor": True}
    for name, values in _NOISE_PRESETS.items()
}


class TD3Settings(ActorCriticSettings):
    """The settings of `td3`."""

    exploration_noise: float = Field(0.2, ge=0, le=10)
    """Standard deviation of the exploration noise, for actions in [-1, 1]."""
    smoothing_noise: float = Field(0.1, ge=0, le=10)
    """Standard deviation of the noise on the target action."""
    smoothing_clip: float = Field(0.5, ge=0, le=10)
    """Limit of the noise on the target action."""
    saturation_penalty: float = Field(0.05, ge=0, le=10)
    """Weight of the actor's squared output before tanh, which keeps its gradient from vanishing."""
    wary_actor: bool = False
    """The actor maximizes the minimum of the critics, as in SAC, instead of the first critic."""


class TD3(ActorCritic):
    """Twin delayed DDPG: twin critics, delayed actor updates and target policy smoothing."""

    Settings: ClassVar[type[TD3Settings]] = TD3Settings
    settings: TD3Settings
    presets = {
        **CUDA,
        **DETERMINISTIC_PRESETS,
        "high_dimensional": DETERMINISTIC_PRESETS["high_dimensional"] | {"smoothing_noise": 0.2},
        "paper": PAPER_BASE
        | {
            "symmetry": False,
            "hidden": (400, 300),
            "batch_size": 100,
            "target_rate": 0.005,
            "warmup_steps": 10_000,
            "exploration_noise": 0.1,
            "smoothing_noise": 0.2,
            "saturation_penalty": 0,
        },
    }

    def __init__(self, spec: EnvSpec, settings: TD3Settings) -> None:
        super().__init__(spec, settings, actor_output_size=spec.actions.size)
        self.target_actor = make_frozen_copy(self.actor)

    def get_named_state(self) -> NamedState:
        return super().get_named_state() | {"target_actor": self.target_actor}

    def load_policy_weights(self, layers: Sequence[tuple[Tensor, Tensor]]) -> None:
        super().load_policy_weights(layers)
        self.target_actor.load_state_dict(self.actor.state_dict())

    def unsquashed(self, actor: nn.Module, state: Tensor) -> Tensor:
        """Return the (rows, action size) actions of `actor` in `state`, before tanh."""
        return actor(self.get_actor_observation(state)).reshape(len(state), -1)

    def predict(self, state: Tensor) -> Tensor:
        return self.unsquashed(self.actor, state).tanh()

    def explore(self, state: Tensor, steps: Tensor) -> Tensor:
        noise = self.setting("exploration_noise") * self.sample_noise()
        return (self.predict(state) + noise).clamp(-1, 1)

    def target_value(self, state: Tensor) -> Tensor:
        # Equation 14 smooths the target action, and equation 10 takes the minimum of the critics.
        action = self.unsquashed(self.target_actor, state).tanh()
        limit = self.setting("smoothing_clip")
        noise = (self.setting("smoothing_noise") * torch.randn_like(action)).clamp(-limit, limit)
        return action_values(self.target_critics, state, (action + noise).clamp(-1, 1)).amin(dim=0)

    def update_actor(self, state: Tensor) -> dict[str, Tensor]:
        # The deterministic policy gradient.
        unsquashed = self.unsquashed(self.actor, state)
        values = action_values(self.critics, state, unsquashed.tanh())
        value = (values.min(dim=0).values if self.settings.wary_actor else values[0]).mean()
        actor_loss = self.setting("saturation_penalty") * unsquashed.square().mean() - value
        self.actor_optimizer.minimise(actor_loss, self.setting("actor_learning_rate"))
        polyak_update(self.target_actor, self.actor, self.setting("target_rate"))
        return {"actor_loss": actor_loss, "value": value}
