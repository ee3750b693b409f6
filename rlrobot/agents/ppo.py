"""Proximal policy optimization (Schulman et al., 2017, arXiv:1707.06347)."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from pydantic import Field
from torch import Tensor, nn

from rlrobot.agents import devices
from rlrobot.agents.adam import Adam
from rlrobot.agents.algorithm import EnvSpec, Resources, Transition, describe_untrained_policy
from rlrobot.agents.distributions import Categorical, Gaussian
from rlrobot.agents.execution import Executor, Outputs
from rlrobot.agents.model import Model
from rlrobot.agents.module_state import NamedState
from rlrobot.agents.networks import list_linear_layers
from rlrobot.agents.normalizers import RunningMeanStd
from rlrobot.agents.presets import PPO_PRESETS
from rlrobot.agents.rollout_buffer import Minibatches, RolloutBatch, RolloutBuffer, compute_gae
from rlrobot.agents.settings import NeuralSettings
from rlrobot.agents.torch_algorithm import TorchAlgorithm, TorchAlgorithmFactory
from rlrobot.core.machine import require_memory
from rlrobot.core.schedule import Schedule
from rlrobot.inference.actions import ActionCodec, DiscreteActions, make_action_codec

# The limits of the actor's learning rate, as multiples of the critic's.
MIN_LR_SCALE, MAX_LR_SCALE = 0.01, 2.0
LEARNING_RATE_FACTOR = 1.5
OUTPUT_LAYER_GAIN = 0.01
MAX_LOG_RATIO = 20.0


class PPOSettings(NeuralSettings):
    """The settings of `ppo`."""

    worlds: int = Field(128, ge=1, le=65_536)
    rollout_steps: int = Field(24, ge=1, le=1_000_000)
    """Steps of each environment in a rollout."""
    epochs: int = Field(5, ge=1, le=1000)
    """Passes over each rollout."""
    batch_size: int = Field(512, ge=1, le=262_144)
    """Transitions in a minibatch, at most a whole rollout."""
    learning_rate: float = Field(1e-3, gt=0, le=1)
    """Adam's learning rate for the critic. The actor's starts equal, and target_kl adapts it."""
    cooling_steps: int = Field(200_000, ge=0, le=10**12)
    """The critic's learning rate and target_kl decay as 1 / sqrt(1 + steps / this). 0 is off."""
    gae_lambda: float = Field(0.9, ge=0, le=1)
    """Lambda of generalized advantage estimation."""
    clip_range: float = Field(0.2, gt=0, le=10)
    """The probability ratio is clipped to 1 plus or minus this."""
    target_kl: float = Field(0.02, ge=0, le=10)
    """The actor's learning rate adapts to keep each rollout's KL divergence near this. 0 is off."""
    entropy_coefficient: float = Field(0.01, ge=0, le=10)
    """Weight of the entropy bonus."""
    min_advantage_std: float = Field(0.0, ge=0, le=10)
    """Advantages are divided by at least this fraction of the value targets' deviation."""
    max_grad_norm: float = Field(1.0, gt=0, le=1e9)
    """The gradients of the actor and of the critic are each clipped to this norm."""
    initial_std: float = Field(0.5, gt=0, le=10)
    """Initial standard deviation of a continuous action, before tanh."""
    normalise_rewards: bool = True
    """Standardize the critic's targets by their running mean and deviation."""
    settling_steps: int = Field(50_000, ge=0, le=2_000_000_000)
    """When fine-tuning, the steps for which only the critic is updated."""

    def get_schedules(self) -> dict[str, Schedule]:
        # With a constant target, the adaptation would undo the decay of the actor's learning rate.
        return super().get_schedules() | {"target_kl": self.make_lr_schedule(self.target_kl)}


class PPOModel(Model):
    """A stochastic actor and a state-value critic. They may be updated at the same time."""

    settings: PPOSettings

    def __init__(self, spec: EnvSpec, settings: PPOSettings) -> None:
        super().__init__(spec, settings)
        self.actor = self.make_mlp(spec.observation_size, spec.actions.output_size)
        for tensor in list_linear_layers(self.actor)[-1]:
            tensor.mul_(OUTPUT_LAYER_GAIN)
        self.distribution = (
            Categorical(spec.actions)
            if isinstance(spec.actions, DiscreteActions)
            else Gaussian(spec.actions.size, settings.initial_std)
        )
        self.critic = self.make_mlp(spec.critic_observation_size, 1)
        self.actor_optimizer = Adam(nn.ModuleList([self.actor, self.distribution]))
        self.critic_optimizer = Adam(self.critic)
        self.actor_learning_rate = nn.Buffer(torch.zeros(()), persistent=False)

    def get_named_state(self) -> NamedState:
        return {
            "actor": self.actor,
            "distribution": self.distribution,
            "critic": self.critic,
            "actor_optimizer": self.actor_optimizer,
            "critic_optimizer": self.critic_optimizer,
        }

    @property
    def policy_network(self) -> nn.Module:
        return self.actor

    def compute_actor_outputs(self, state: Tensor) -> Tensor:
        """Return the (rows, output_size) means or logits of the action distribution."""
        return self.actor(self.get_actor_observation(state))[0]

    def compute_values(self, state: Tensor) -> Tensor:
        """Return the (rows,) value estimates, in the units of `value_target`."""
        return self.critic(state)[0, :, 0]

    def update_actor(self, batch: RolloutBatch) -> Outputs:
        """Take one gradient step on the clipped objective, and return scalars to log."""
        weight = batch.get_weights()
        outputs = self.compute_actor_outputs(batch.state)
        log_ratio = (
            self.distribution.compute_log_prob(outputs, batch.action) - batch.log_probability
        )
        log_ratio = log_ratio.clamp(max=MAX_LOG_RATIO)
        ratio, clip_range = log_ratio.exp(), self.setting("clip_range")
        # Equation 7, and the entropy bonus of equation 9.
        clipped_ratio = ratio.clamp(1 - clip_range, 1 + clip_range)
        surrogate = torch.minimum(ratio * batch.advantage, clipped_ratio * batch.advantage)
        entropy = (weight * self.distribution.compute_entropy(outputs)).sum()
        actor_loss = -(weight * surrogate).sum() - self.setting("entropy_coefficient") * entropy
        max_grad_norm = self.setting("max_grad_norm")
        self.actor_optimizer.minimise(actor_loss, self.actor_learning_rate, max_grad_norm)
        return {
            "actor_loss": actor_loss,
            "entropy": entropy / self.spec.actions.size,
            "kl": (weight * (ratio - 1 - log_ratio)).sum(),
            "clip_fraction": (weight * (ratio != clipped_ratio)).sum(),
        }

    def update_critic(self, batch: RolloutBatch) -> Outputs:
        """Take one gradient step on the squared error of the value, and return scalars to log."""
        error = self.compute_values(batch.state) - batch.value_target
        loss = (batch.get_weights() * error.square()).sum()
        self.critic_optimizer.minimise(
            loss, self.setting("learning_rate"), self.setting("max_grad_norm")
        )
        return {"critic_loss": loss}


class PPO(TorchAlgorithm, TorchAlgorithmFactory):
    """Proximal policy optimization with GAE and a KL-adaptive learning rate.

    The critic is next needed at the end of the following rollout. So on a CPU a second thread can
    update it, during the actor's updates and that rollout, without changing the result.
    """

    family = "on_policy"
    Settings = PPOSettings
    presets = PPO_PRESETS
    model_class: ClassVar[type[PPOModel]] = PPOModel
    model: PPOModel
    settings: PPOSettings

    def __init__(self, spec: EnvSpec, settings: PPOSettings, resources: Resources) -> None:
        super().__init__(self.model_class, spec, settings, resources)
        num_envs, state_size = settings.worlds, spec.critic_observation_size
        self._rollout_size = settings.rollout_steps * num_envs
        require_memory(
            f"A rollout of {self._rollout_size:,} steps on {self.device}",
            self.estimate_memory(spec, settings, None),
            devices.get_free_bytes(self.device),
            "Lower rollout_steps or worlds.",
        )
        with self.device:
            sizes = settings.rollout_steps, num_envs, state_size, spec.actions.size
            self.rollout_buffer = RolloutBuffer(*sizes)
            self.minibatches = Minibatches(
                self.rollout_buffer, settings.batch_size, settings.epochs
            )
            self.value_normalizer = RunningMeanStd(1)
        self.buffers.add_module("minibatches", self.minibatches)
        # The factor by which `target_kl` has changed the actor's learning rate.
        self._lr_scale = self.add_buffer(torch.ones(()))
        self._kl = self.add_buffer(torch.zeros(()))
        self.input_buffer = self.add_buffer(torch.zeros(num_envs, state_size))
        self._next_observation = np.zeros((num_envs, state_size), np.float32)
        # The index of the next minibatch of each network.
        self._actor_index, self._critic_index = (
            self.add_buffer(torch.zeros(1, dtype=torch.int64)) for _ in range(2)
        )
        self.act_executor = Executor("act", self.act, self.generator)
        self.update_executor = Executor("actor update", self.update_actor, self.generator)
        critic_generator = torch.Generator(self.device)
        self.critic_executor = Executor("critic update", self.update_critic, critic_generator)
        self.accelerate_executors([self.update_executor, self.critic_executor], [self.act_executor])

        self._critic_thread: ThreadPoolExecutor | None = None
        self._critic_updates: Future[Outputs] | None = None
        threads = settings.learner_threads
        if self.device.type == "cpu" and self.critic_executor.graph and resources.threads > threads:
            self._critic_thread = ThreadPoolExecutor(1, "critic", torch.set_num_threads, (threads,))

    @classmethod
    def make_action_codec(cls, space: Space, settings: Any, agent_name: str) -> ActionCodec:
        return make_action_codec(space, None if isinstance(space, Box) else (), agent_name)

    @classmethod
    def estimate_memory(cls, spec: EnvSpec, settings: PPOSettings, steps: int | None) -> int:
        # The minibatches' copy and indices, and the critic's activations, count as more columns.
        width = 2 * (spec.critic_observation_size + settings.epochs) + 3 * max(settings.hidden)
        sizes = settings.rollout_steps, settings.worlds, width, spec.actions.size
        return RolloutBuffer.count_bytes(*sizes)

    def get_named_state(self) -> NamedState:
        return super().get_named_state() | {
            "rollout_buffer": self.rollout_buffer,
            "value_normalizer": self.value_normalizer,
            "learning_rate_scale": self._lr_scale,
        }

    @torch.no_grad()
    def act(self) -> Outputs:
        """Sample actions for the observation in `input_buffer`."""
        if self.settings.normalise_observations:
            self.observation_normalizer.update(self.input_buffer)
        state, distribution = self.normalize_observation(self.input_buffer), self.model.distribution
        outputs = self.model.compute_actor_outputs(state)
        sample = distribution.sample(outputs)
        log_probability = distribution.compute_log_prob(outputs, sample)
        columns = torch.cat([state, sample, log_probability[:, None]], dim=1)
        return {"action": distribution.to_action(sample), "columns": columns}

    def update_actor(self) -> Outputs:
        """Update the actor on its next minibatch, and return its metrics."""
        metrics = self.model.update_actor(self.minibatches.get_batch(self._actor_index))
        per_epoch = self.minibatches.count_per_epoch
        is_last_epoch = self._actor_index[0] >= len(self.minibatches) - per_epoch
        self._kl.add_(is_last_epoch * metrics.pop("kl").detach() / per_epoch)
        self._actor_index.add_(1)
        self.update_ema_policy()
        return metrics

    def update_critic(self) -> Outputs:
        """Update the critic on its next minibatch, and return its metrics."""
        metrics = self.model.update_critic(self.minibatches.get_batch(self._critic_index))
        self._critic_index.add_(1)
        return self.track_critic_loss(metrics)

    def select_actions(self, observation: np.ndarray) -> np.ndarray:
        self.compile_if_due()
        self.input_buffer.copy_(torch.from_numpy(observation))
        outputs = self.act_executor()
        self.rollout_buffer.add_action(self._get_rollout_index(), outputs["columns"])
        return outputs["action"].cpu().numpy()

    def record_transition(self, transition: Transition) -> None:
        *outcome, self._next_observation = transition
        outcomes = torch.from_numpy(np.stack(outcome, axis=1, dtype=np.float32))
        self.rollout_buffer.outcomes[self._get_rollout_index()] = outcomes
        self.step_count += self.settings.worlds

    def update_parameters(self) -> None:
        if self._get_rollout_index():
            return
        self.synchronize()
        self.apply_schedules(self.step_count)
        self._compute_advantages()
        self.minibatches.shuffle(self.rollout_buffer, self.generator)
        for counter in (self._actor_index, self._critic_index, self._kl):
            counter.zero_()
        model, base_rate = self.model, self.model.setting("learning_rate")
        is_actor_frozen = self._is_actor_frozen(self.step_count)
        model.actor_learning_rate.copy_(base_rate * self._lr_scale * (not is_actor_frozen))
        self.metrics = {"learning_rate": model.actor_learning_rate, "kl": self._kl}

        self.critic_executor.generator.manual_seed(self.generator.initial_seed() + self.step_count)
        if self._critic_thread:
            self._critic_updates = self._critic_thread.submit(
                self.critic_executor, len(self.minibatches)
            )
        else:
            self.metrics |= self.critic_executor(len(self.minibatches))
        self.metrics |= self.update_executor(len(self.minibatches))
        if self.settings.target_kl and not is_actor_frozen:
            self._adapt_learning_rate()

    def synchronize(self) -> None:
        if self._critic_updates:
            self.metrics |= self._critic_updates.result()

    def close(self) -> None:
        if self._critic_thread:
            self._critic_thread.shutdown()
        super().close()

    def discard_last_transition(self) -> None:
        self.rollout_buffer.outcomes[self._get_rollout_index() - 1] = 0

    def count_updates(self, step_count: int) -> int:
        return step_count // self._rollout_size * len(self.minibatches)

    def get_max_reward(self) -> float:
        return float(self.rollout_buffer.outcomes[..., 0].abs().max() / self.value_normalizer.scale)

    def list_warnings(self) -> list[str]:
        updated_steps = self.step_count - self.step_count % self._rollout_size
        if not updated_steps:
            cause = f"learning starts after worlds x rollout_steps = {self._rollout_size:,}"
        elif self._is_actor_frozen(updated_steps):
            cause = f"the actor is frozen for settling_steps = {self.settings.settling_steps:,}"
        else:
            return []
        return [describe_untrained_policy(self.step_count, cause)]

    @torch.no_grad()
    def _compute_advantages(self) -> None:
        """Write the standardized advantages, the value targets and the mask into the buffer."""
        model, statistics, rows = self.model, self.value_normalizer, self.rollout_buffer.get_rows()
        outcomes = self.rollout_buffer.outcomes
        last_observation = torch.from_numpy(self._next_observation).to(self.device)
        states = rows.state, self.normalize_observation(last_observation)
        values = torch.cat([model.compute_values(state) for state in states])
        if self.settings.normalise_rewards:
            # Before the first rollout the scale of the values is unknown, so they count as zero.
            values = statistics.mean + statistics.scale * values * (statistics.count > 0)
        values = values.view(-1, self.settings.worlds)
        gae_settings = model.setting("discount"), model.setting("gae_lambda")
        advantage = compute_gae(outcomes, values, *gae_settings).flatten()
        targets, is_valid = advantage + values[:-1].flatten(), outcomes[..., 2].flatten() > 0
        rows.valid_mask.copy_(is_valid)
        if is_valid.any():
            if self.settings.normalise_rewards:
                statistics.update(targets[is_valid, None])
            std, mean = torch.std_mean(advantage[is_valid], correction=0)
            # Once a task is solved, advantages are noise, which must not be scaled up to size 1.
            std = std.maximum(self.settings.min_advantage_std * statistics.scale[0])
            advantage = (advantage - mean) / std if std > 0 else torch.zeros_like(advantage)
        rows.advantage.copy_(advantage)
        rows.value_target.copy_((targets - statistics.mean) / statistics.scale)

    def _adapt_learning_rate(self) -> None:
        """Scale the actor's rate if the last epoch's mean KL is not within 1.5x of `target_kl`."""
        ratio = float(self._kl / self.model.setting("target_kl"))
        exponent = int(ratio < 1 / LEARNING_RATE_FACTOR) - int(ratio > LEARNING_RATE_FACTOR)
        self._lr_scale.mul_(LEARNING_RATE_FACTOR**exponent).clamp_(MIN_LR_SCALE, MAX_LR_SCALE)

    def _get_rollout_index(self) -> int:
        return self.step_count // self.settings.worlds % self.settings.rollout_steps

    def _is_actor_frozen(self, step_count: int) -> bool:
        return self.is_fine_tuning and step_count < self.settings.settling_steps
