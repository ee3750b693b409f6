"""The base class of the off-policy neural agents."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

from torch import Tensor, nn

from rlrobot.agents.algorithm import EnvSpec, Resources
from rlrobot.agents.model import Model
from rlrobot.agents.off_policy import OffPolicyAlgorithm
from rlrobot.agents.presets import CUDA
from rlrobot.agents.replay_buffer import Batch, ReplayBuffer
from rlrobot.agents.settings import AgentSettings
from rlrobot.agents.torch_algorithm import TorchAlgorithmFactory
from rlrobot.inference.mlp import Layer

# The replay buffer's copy during a save, and the critic's privileged inputs.
REPLAY_MEMORY_FACTOR = 1.5

# Returns that many batches of normalized transitions, concatenated.
Sample = Callable[[int], Batch]


class Agent(Model, TorchAlgorithmFactory):
    """An off-policy agent defines `explore` and `update`, which `OffPolicyAlgorithm` runs.

    Both must keep their state in parameters and buffers, and change it in place. To be accelerated,
    they must also draw only with `torch.rand`, `torch.randn` or their `_like` forms, and never
    branch on a tensor's value.
    """

    family = "neural"
    Settings: ClassVar[type[AgentSettings]] = AgentSettings
    presets = CUDA
    settings: AgentSettings

    @abstractmethod
    def explore(self, state: Tensor, steps: Tensor) -> Tensor:
        """Return the (num_envs, action size) actions in `state`, after `steps` steps."""

    @abstractmethod
    def update(self, sample: Sample) -> dict[str, Tensor]:
        """Take gradient steps on batches from `sample`, and return scalars to log."""

    @property
    def updates_per_call(self) -> int:
        """The number of critic gradient steps in one call of `update`."""
        return 1

    @property
    def uses_lookahead(self) -> bool:
        """Whether its batches and targets are computed one step early on a CPU."""
        return False

    def export_q_layer(self, network: nn.Module, return_scale: float) -> Layer | None:
        """Return the saved policy's `q_layer`, or None if `policy_network` has no Q-values.

        `network` is the average of `policy_network` that is saved, and `return_scale` is the
        discounted return that a normalized value of 1 stands for.
        """
        return None

    @classmethod
    def create_algorithm(
        cls, spec: EnvSpec, settings: AgentSettings, resources: Resources
    ) -> OffPolicyAlgorithm:
        return OffPolicyAlgorithm(cls, spec, settings, resources)

    @classmethod
    def count_background_threads(cls, settings: AgentSettings, resources: Resources) -> int:
        # A GPU is asynchronous without a thread, and one environment steps in about the time that
        # it takes to wake a thread.
        is_useful = settings.compile and resources.device == "cpu" and settings.worlds > 1
        has_spare_thread = resources.threads > settings.learner_threads
        return settings.learner_threads if is_useful and has_spare_thread else 0

    @classmethod
    def estimate_memory(cls, spec: EnvSpec, settings: AgentSettings, steps: int | None) -> int:
        size = ReplayBuffer.count_bytes(spec.critic_observation_size, spec.actions.size, settings)
        filled_fraction = min(steps / settings.replay_size, 1) if steps else 1
        return int(REPLAY_MEMORY_FACTOR * filled_fraction * size)
