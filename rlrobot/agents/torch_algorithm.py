"""What the neural algorithms share: seeding, normalization, schedules, export and checkpoints."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from rlrobot.agents import devices
from rlrobot.agents.adam import Adam
from rlrobot.agents.algorithm import (
    Algorithm,
    AlgorithmFactory,
    EnvSpec,
    ObservationFormat,
    Resources,
)
from rlrobot.agents.augmentation import AlternateRowMirror
from rlrobot.agents.compile_schedule import CompileSchedule
from rlrobot.agents.eager_state import EagerState
from rlrobot.agents.execution import Executor, Outputs, trace_executors
from rlrobot.agents.export import export_layers, identify_architecture
from rlrobot.agents.model import Model
from rlrobot.agents.module_state import NamedState, collect_tensors, load_arrays, to_arrays
from rlrobot.agents.networks import make_frozen_copy, polyak_update, set_matmul_dtype
from rlrobot.agents.normalizers import RunningMeanStd
from rlrobot.agents.settings import NeuralSettings
from rlrobot.core.errors import DivergenceError
from rlrobot.core.logging import logger
from rlrobot.core.state import StateDict
from rlrobot.inference.mlp import OBSERVATION_CLIP, NumpyMLP
from rlrobot.inference.policy import Policy

LARGE_MATMUL_SIZE = 2_000_000  # multiplications
# Limits on the critic's root-mean-square error, as multiples of the largest possible return. Up to
# the first the policy counts as good, and above the second learning has diverged.
MAX_GOOD_ERROR, MAX_ERROR = 1.0, 100.0
MAX_NONFINITE_FRACTION = 0.5
MAX_HORIZON_STEPS = 10_000


class TorchAlgorithmFactory(AlgorithmFactory):
    """The class members that the registered neural agents share."""

    supports_cuda = True

    @classmethod
    def get_observation_format(cls, settings: NeuralSettings) -> ObservationFormat:
        return ObservationFormat(True, settings.privileged, settings.normalise_observations)

    @classmethod
    def create_algorithm(
        cls, spec: EnvSpec, settings: Any, resources: Resources
    ) -> "TorchAlgorithm":
        """Return the algorithm, without changing torch's global settings."""
        return cls(spec, settings, resources)  # type: ignore[call-arg,return-value]

    @classmethod
    @contextmanager
    def open_algorithm(
        cls, spec: EnvSpec, settings: NeuralSettings, resources: Resources
    ) -> Iterator[Algorithm]:
        threads = min(settings.learner_threads, resources.threads)
        with devices.use_device(torch.device(resources.device), threads), ExitStack() as stack:
            algorithm = cls.create_algorithm(spec, settings, resources)
            if algorithm.has_large_float32_matmuls():
                stack.enter_context(devices.use_onednn_float32())
            stack.callback(algorithm.close)
            yield algorithm


class TorchAlgorithm(Algorithm):
    """An algorithm that trains a `Model`.

    A subclass creates its buffer and its executors, and then calls `accelerate_executors`. Its
    `select_actions` starts with `compile_if_due`.

    Attributes:
        buffers: Tensors that the traced functions use, besides those of `get_named_state`.
        step_count: The environment steps for which actions have been selected.
    """

    def __init__(
        self,
        model_class: type[Model],
        spec: EnvSpec,
        settings: NeuralSettings,
        resources: Resources,
    ) -> None:
        self.spec, self.settings = spec, settings
        self.device = device = torch.device(resources.device)
        # Weights are initialized on the CPU, so that a seed gives the same ones on every device.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(resources.seed)
            model = model_class(spec, settings)
            self.generator = torch.Generator(device).manual_seed(int(torch.randint(2**62, ())))
            self._architecture = identify_architecture(model)
        self.matmul_dtype = devices.get_matmul_dtype(settings.precision, device)
        set_matmul_dtype(model, self.matmul_dtype)
        self.model = model.to(device)
        self._eager_state = EagerState(model)
        self.ema_policy = make_frozen_copy(model.policy_network)
        sizes = spec.critic_observation_size, spec.observation_size
        self.observation_normalizer = RunningMeanStd(*sizes, spec.observation_gains).to(device)
        self.buffers = nn.Module()
        if spec.symmetry:
            self.mirror_states = AlternateRowMirror(spec.symmetry.observation).to(device)
            self.mirror_actions = AlternateRowMirror(spec.symmetry.action).to(device)
            self.buffers.add_module("mirror_states", self.mirror_states)
            self.buffers.add_module("mirror_actions", self.mirror_actions)
        self.peak_critic_loss = self.add_buffer(torch.zeros(()))

        self.step_count = 0
        self.is_fine_tuning = False
        self.metrics: Outputs = {}
        self._executors: list[Executor] = []
        self._uncompiled_steps = resources.uncompiled_steps
        self._compile_schedule = CompileSchedule([], [], 0)
        self._schedules = settings.get_schedules()
        self._scheduled_values: dict[str, float] = {}
        # The totals at the last call of `check_divergence`.
        self._checked_update_count = self._nonfinite_count = 0

    @abstractmethod
    def count_updates(self, step_count: int) -> int:
        """Return how often the update function has run after `step_count` environment steps."""

    @abstractmethod
    def get_max_reward(self) -> float:
        """Return the largest absolute reward in the buffer, in the units of the critic's loss."""

    def get_named_state(self) -> NamedState:
        """Return the tensors and modules to save, by their keys in a checkpoint."""
        return {
            "model": self.model,
            "ema_policy": self.ema_policy,
            "observation_normalizer": self.observation_normalizer,
        }

    def add_buffer(self, tensor: Tensor) -> Tensor:
        """Return `tensor` on the training device, registered for use in traced functions."""
        tensor = tensor.to(self.device)
        self.buffers.register_buffer(str(len(list(self.buffers.buffers()))), tensor)
        return tensor

    def make_host_buffer(self, *shape: int) -> Tensor:
        """Return zeros on the CPU, pinned if training is on a GPU."""
        return torch.zeros(shape, pin_memory=self.device.type == "cuda")

    def accelerate_executors(self, updates: list[Executor], others: list[Executor]) -> None:
        """Trace and compile the executors, if the settings ask for it."""
        self._executors = executors = updates + others
        if self.settings.compile and self._eager_state.has_torch_optimizer:
            logger.warning(
                "torch.optim cannot be traced, so training runs eagerly, which is slower. "
                "rlrobot.agents.adam.Adam can."
            )
        elif self.settings.compile:
            state = self.get_named_state().values()
            modules = [self.buffers, *(item for item in state if isinstance(item, nn.Module))]
            trace_executors(executors, modules)
        self._compile_schedule = CompileSchedule(updates, others, self._uncompiled_steps)

    def compile_if_due(self) -> bool:
        """Before a step, switch to the compiled graphs if that is due, and return whether it is."""
        if is_due := self._compile_schedule.is_due(self.step_count):
            self.synchronize()
            self._compile_schedule.compile(self.step_count)
        return is_due

    def normalize_observation(self, observation: Tensor) -> Tensor:
        """Return a (rows, critic_observation_size) `observation` as the networks take it."""
        if not self.settings.normalise_observations:
            return observation
        return self.observation_normalizer.normalize(observation)

    def update_ema_policy(self) -> None:
        """Move the policy that is saved toward the trained one, by `averaging_rate`."""
        model = self.model
        polyak_update(self.ema_policy, model.policy_network, model.setting("averaging_rate"))

    def track_critic_loss(self, metrics: Outputs) -> Outputs:
        """Update the peak of the critic's loss for `check_divergence`, and return `metrics`."""
        peak = self.peak_critic_loss
        if "critic_loss" in metrics:
            loss = metrics["critic_loss"].detach()
            peak.copy_(torch.where(loss > peak, loss, peak))
        return metrics

    def apply_schedules(self, step_count: int, **overrides: float) -> None:
        """Set each scheduled setting to its value after `step_count` steps, or to its override."""
        values = {name: item.get_value(step_count) for name, item in self._schedules.items()}
        values |= overrides
        for name, value in values.items() - self._scheduled_values.items():
            self.model.setting(name).fill_(value)
        self._scheduled_values = values

    def synchronize(self) -> None:
        """Wait for any updates that run on another thread."""

    def close(self) -> None:
        """Stop any threads and processes."""
        self._compile_schedule.close()

    def finish_training(self) -> None:
        self._compile_schedule.detach()

    def has_large_float32_matmuls(self) -> bool:
        """Return whether the largest layer is worth a change of the BLAS library."""
        widths = self.spec.critic_observation_size, *self.settings.hidden
        size = self.settings.batch_size * max(a * b for a, b in pairwise(widths))
        return self.matmul_dtype == torch.float32 and size >= LARGE_MATMUL_SIZE

    def export_policy(self) -> Policy:
        self.synchronize()
        mean, scale = (
            tensor[: self.spec.observation_size].cpu().numpy().copy()
            for tensor in (self.observation_normalizer.mean, self.observation_normalizer.scale)
        )
        clip = OBSERVATION_CLIP if self.settings.normalise_observations else math.inf
        layers = export_layers(self.ema_policy, self.spec.actions.output_size)
        return self.spec.make_policy(NumpyMLP(mean, scale, clip, layers, *self._architecture))

    def load_policy(self, policy: Policy) -> None:
        network, to_tensor = policy.network, partial(torch.tensor, device=self.device)
        assert isinstance(network, NumpyMLP)
        layers = [(to_tensor(weight), to_tensor(bias)) for weight, bias in network.layers]
        self.model.load_policy_weights(layers)
        self.ema_policy.load_state_dict(self.model.policy_network.state_dict())
        self.observation_normalizer.load_statistics(
            to_tensor(network.mean), to_tensor(network.scale)
        )
        self.is_fine_tuning = True

    def state_dict(self) -> StateDict:
        self.synchronize()
        return to_arrays(collect_tensors(self.get_named_state())) | {
            "attributes": self._eager_state.state_dict(),
            "step_count": self.step_count,
            "is_fine_tuning": self.is_fine_tuning,
            "rng": {self.device.type: self.generator.get_state().numpy()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        load_arrays(collect_tensors(self.get_named_state()), state)
        self._eager_state.load_state_dict(state["attributes"])
        self.step_count, self.is_fine_tuning = state["step_count"], state["is_fine_tuning"]
        self._checked_update_count = self.count_updates(self.step_count)
        if (rng_state := state["rng"].get(self.device.type)) is None:  # saved on another device
            self.generator.manual_seed(self.generator.initial_seed() + self.step_count)
        else:
            self.generator.set_state(torch.from_numpy(rng_state))
        self.compile_if_due()

    def get_metrics(self) -> dict[str, float]:
        self.synchronize()
        metrics = {name: value.item() for name, value in self.metrics.items()}
        return metrics and {"learning_rate": self.model.setting("learning_rate").item()} | metrics

    def check_divergence(self) -> bool:
        self.synchronize()
        optimizers = [module for module in self.model.modules() if isinstance(module, Adam)]
        nonfinite_total = max((int(adam.nonfinite_count) for adam in optimizers), default=0)
        update_total = self.count_updates(self.step_count)
        nonfinite_count = nonfinite_total - self._nonfinite_count
        update_count = update_total - self._checked_update_count
        self._nonfinite_count, self._checked_update_count = nonfinite_total, update_total
        if nonfinite_count > max(MAX_NONFINITE_FRACTION * update_count, 1):
            raise DivergenceError(f"{nonfinite_count:,} updates had NaN or infinite gradients")
        if nonfinite_count and nonfinite_count == nonfinite_total:
            logger.warning("An update had NaN or infinite gradients, which were set to zero.")

        # The peak, because a loss can explode and then settle at a useless policy between checks.
        error = math.sqrt(peak_loss := float(self.peak_critic_loss))
        self.peak_critic_loss.zero_()
        discount = max(self.settings.discount, self.settings.late_discount)
        horizon_steps = 1 / max(1 - discount, 1 / MAX_HORIZON_STEPS)
        # A reward of at least 1 allows for the initial weights and the entropy bonus, and spares
        # most calls the scan of the buffer.
        if error <= MAX_GOOD_ERROR * horizon_steps:
            return True
        max_return = horizon_steps * max(self.get_max_reward(), 1)
        if error > MAX_ERROR * max_return:
            raise DivergenceError(f"critic_loss reached {peak_loss:.3g}")
        return error <= MAX_GOOD_ERROR * max_return

    def describe_hardware(self) -> dict[str, Any]:
        graph, schedule = self._executors[0].graph, self._compile_schedule
        steps = schedule.count_uncompiled_steps(self.step_count)
        return {
            "device": self.device.type,
            "name": devices.get_device_name(self.device),
            "precision": str(self.matmul_dtype).removeprefix("torch."),
            "compiled": bool(graph and graph.is_compiled),
        } | ({"uncompiled_steps": steps} if graph else {})
