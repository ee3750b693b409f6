"""The algorithm that trains an off-policy `Agent` from a replay buffer."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from rlrobot.agents import devices
from rlrobot.agents.algorithm import EnvSpec, Resources, Transition, describe_untrained_policy
from rlrobot.agents.background import UpdateThread
from rlrobot.agents.execution import Executor, Outputs, StartCallback
from rlrobot.agents.lookahead import Lookahead
from rlrobot.agents.module_state import NamedState
from rlrobot.agents.normalizers import AutocorrelationWeights, RewardNormalizer
from rlrobot.agents.replay_buffer import Batch, ReplayBuffer
from rlrobot.agents.replay_packing import pack_rows, unpack_rows
from rlrobot.agents.settings import AgentSettings
from rlrobot.agents.torch_algorithm import TorchAlgorithm
from rlrobot.core.machine import require_memory
from rlrobot.core.state import StateDict
from rlrobot.inference.actions import DiscreteActions
from rlrobot.inference.policy import Policy

if TYPE_CHECKING:
    from rlrobot.agents.base import Agent

OUTCOME_SIZE = 3  # reward, terminated, valid
# Added to the step count that `explore` sees, so that fine-tuning uses the final epsilon.
FINE_TUNING_STEP_OFFSET = 10**12


class OffPolicyAlgorithm(TorchAlgorithm):
    """Runs two functions on the device: `act` stores the last transition and selects, and `update`.

    The updates of step t read the transitions before step t alone. So they can start as soon as the
    actions are selected, on a GPU or a second thread, and overlap the environments' step without
    changing the result.
    """

    model: "Agent"
    settings: AgentSettings

    def __init__(
        self,
        agent_class: "type[Agent]",
        spec: EnvSpec,
        settings: AgentSettings,
        resources: Resources,
    ) -> None:
        super().__init__(agent_class, spec, settings, resources)
        num_envs, state_size = settings.worlds, spec.critic_observation_size
        require_memory(
            f"A replay buffer of {settings.replay_size:,} steps on {self.device}",
            ReplayBuffer.count_bytes(state_size, spec.actions.size, settings),
            devices.get_free_bytes(self.device),
            "Lower it with --set replay_size=N.",
        )
        with self.device:
            self.replay_buffer = ReplayBuffer(state_size, spec.actions.size, settings)
            self.reward_normalizer = RewardNormalizer(num_envs)
            self.input_weights = (
                AutocorrelationWeights(state_size) if settings.damp_jitter else None
            )
        # The step count that `explore` sees. Actions are random while it is below `_warmup_steps`.
        self._exploration_steps = self.add_buffer(torch.zeros((), dtype=torch.int64))
        self._warmup_steps = self.add_buffer(torch.tensor(settings.warmup_steps))
        if isinstance(spec.actions, DiscreteActions):
            self._head_sizes = self.add_buffer(torch.tensor(spec.actions.head_sizes))
        # Each row is an observation, followed by the outcome of the action before it.
        self._host_input = self.make_host_buffer(num_envs, state_size + OUTCOME_SIZE)
        self._host_observation, self._host_outcome = np.hsplit(
            self._host_input.numpy(), [state_size]
        )
        self.input_buffer = self.add_buffer(torch.zeros(self._host_input.shape))
        self._host_actions = self.make_host_buffer(num_envs, spec.actions.size)

        self.lookahead = None
        if self.model.uses_lookahead and self.device.type == "cpu":
            self.lookahead = Lookahead(self.model, self.sample, self.generator.initial_seed())
            self.buffers.add_module("lookahead", self.lookahead)
        self.act_executor = Executor("act", self.act, self.generator)
        self.update_executor = Executor("update", self.update, self.generator)
        lookahead_executors = [self.lookahead.executor] if self.lookahead else []
        self.accelerate_executors([self.update_executor], [self.act_executor, *lookahead_executors])

        self._thread = None
        threads = agent_class.count_background_threads(settings, resources)
        if threads and self.update_executor.graph:
            self._thread = UpdateThread(self._run_act, self._run_updates, self._prefetch, threads)

    def get_named_state(self) -> NamedState:
        state = super().get_named_state()
        state |= {"replay_buffer": self.replay_buffer, "reward_normalizer": self.reward_normalizer}
        return state | ({"input_weights": self.input_weights} if self.input_weights else {})

    @torch.no_grad()
    def act(self) -> Outputs:
        """Store the outcome in `input_buffer`, and select the actions for its observation."""
        agent, settings, replay_buffer = self.model, self.settings, self.replay_buffer
        sizes = [self.spec.critic_observation_size, OUTCOME_SIZE]
        state, outcome = self.input_buffer.split(sizes, dim=1)
        reward, valid_mask = outcome[:, 0], outcome[:, 2]
        replay_buffer.add_outcome(outcome, state, agent.setting("discount"))
        is_warmup = self._exploration_steps < self._warmup_steps
        weights, statistics = self.input_weights, self.observation_normalizer
        if settings.normalise_observations:
            statistics.update(state, weights.weight if weights else 1)
        if weights:
            change = state - replay_buffer.pending_states[-1]
            weights.update(change, (valid_mask > 0) & is_warmup, statistics)
        if settings.normalise_rewards:
            self.reward_normalizer.update(reward, valid_mask, agent.setting("discount"))

        action = agent.explore(self.normalize_observation(state), self._exploration_steps)
        uniform = torch.rand_like(action)
        is_discrete = isinstance(self.spec.actions, DiscreteActions)
        random_action = (uniform * self._head_sizes).floor() if is_discrete else 2 * uniform - 1
        action = torch.where(is_warmup, random_action, action)
        replay_buffer.add_action(state, action)
        self._exploration_steps.add_(settings.worlds)
        return {"action": action}

    def update(self) -> Outputs:
        """Run the agent's update once, and return its metrics."""
        metrics = (
            self.lookahead.update_agent() if self.lookahead else self.model.update(self.sample)
        )
        self.update_ema_policy()
        return self.track_critic_loss(metrics)

    def sample(self, batch_count: int) -> Batch:
        """Return `batch_count` concatenated batches of normalized transitions."""
        batch = self.replay_buffer.sample(batch_count)
        if self.spec.symmetry:
            batch = batch._replace(
                state=self.mirror_states(batch.state),
                action=self.mirror_actions(batch.action),
                next_state=self.mirror_states(batch.next_state),
            )
        return batch._replace(
            state=self.normalize_observation(batch.state),
            reward=self._normalize_reward(batch.reward),
            next_state=self.normalize_observation(batch.next_state),
        )

    def select_actions(self, observation: np.ndarray) -> np.ndarray:
        if self.compile_if_due() and self.lookahead:
            self.lookahead.discard_prefetched()  # only a run with a second thread has any
        self._host_observation[:] = observation
        if self._thread:
            return self._thread.select_and_start_updates()
        actions = self._run_act()
        if self.device.type == "cuda":
            self._run_updates()
        return actions

    def record_transition(self, transition: Transition) -> None:
        # The next `act` moves it to the replay buffer, with the next observation.
        self._host_outcome.T[:] = transition[:OUTCOME_SIZE]

    def update_parameters(self) -> None:
        if not (self._thread or self.device.type == "cuda"):  # or `select_actions` started them
            self._run_updates()

    def discard_last_transition(self) -> None:
        self._host_outcome[:] = 0

    def count_updates(self, step_count: int) -> int:
        settings = self.settings
        first_sample_step = settings.return_steps + bool(self.lookahead)
        first_step = max(math.ceil(settings.warmup_steps / settings.worlds), first_sample_step)
        vector_steps = max(step_count // settings.worlds - first_step, 0)
        return int(vector_steps * settings.updates / self.model.updates_per_call)

    def get_max_reward(self) -> float:
        return float(self._normalize_reward(self.replay_buffer.get_max_reward()))

    def list_warnings(self) -> list[str]:
        self.synchronize()
        settings = self.settings
        if self._is_actor_frozen(max(self.step_count - settings.worlds, 0)):
            frozen_steps = settings.get_frozen_actor_steps()
            cause = f"the actor is frozen for warmup_steps + settling_steps = {frozen_steps:,}"
        elif not self.count_updates(self.step_count):
            cause = f"learning starts after warmup_steps = {settings.warmup_steps:,}"
        else:
            return []
        return [describe_untrained_policy(self.step_count, cause)]

    def export_policy(self) -> Policy:
        policy = super().export_policy()
        # A tensor division, since the statistics of a diverged run may be infinite.
        return_scale = float(1 / self._normalize_reward(torch.ones(1, device=self.device)))
        policy.q_layer = self.model.export_q_layer(self.ema_policy, return_scale)
        return policy

    def load_policy(self, policy: Policy) -> None:
        super().load_policy(policy)
        self._exploration_steps.fill_(FINE_TUNING_STEP_OFFSET)

    def state_dict(self) -> StateDict:
        state = super().state_dict()
        rows = self.replay_buffer.get_filled_storage().cpu().numpy()
        state["replay_buffer"] |= pack_rows(rows, self.spec.critic_observation_size)
        state["last_outcome"] = self._host_outcome
        return state | ({"lookahead": self.lookahead.export_snapshot()} if self.lookahead else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        storage = torch.from_numpy(unpack_rows(state["replay_buffer"]))
        self.replay_buffer.storage[: len(storage)] = storage
        self._host_outcome[:] = state["last_outcome"]
        self._exploration_steps.fill_(
            self.step_count + self.is_fine_tuning * FINE_TUNING_STEP_OFFSET
        )
        if self.lookahead:
            self._apply_schedules(self.step_count - 2 * self.settings.worlds)
            self.lookahead.load_snapshot(state.get("lookahead", {}))
        self._apply_schedules(self.step_count - self.settings.worlds)

    def synchronize(self) -> None:
        if self._thread:
            self._thread.wait()

    def close(self) -> None:
        if self._thread:
            self._thread.close()
        super().close()

    def _run_act(self) -> np.ndarray:
        if self.lookahead:
            self._prefetch()
            self.lookahead.begin_step()
        self.input_buffer.copy_(self._host_input, non_blocking=True)
        # This is the only point at which the host waits for a GPU.
        self._host_actions.copy_(self.act_executor()["action"])
        self.step_count += self.settings.worlds
        return self._host_actions.numpy()

    def _run_updates(self, on_start: StartCallback | None = None) -> None:
        previous_count = self.step_count - self.settings.worlds
        self._apply_schedules(previous_count)
        if self.lookahead:
            for _ in self.lookahead.load_batches():
                self.metrics, on_start = self.update_executor(1, on_start), None
        elif call_count := self._count_due_updates(previous_count):
            self.metrics = self.update_executor(call_count, on_start)

    def _prefetch(self) -> None:
        """Prepare the next step's batches. Any thread may call it, even during the updates."""
        if self.lookahead:
            self.lookahead.prefetch(self.step_count, self._count_due_updates(self.step_count))

    def _count_due_updates(self, step_count: int) -> int:
        """Return the calls of `update` in the vector step that follows `step_count`."""
        return self.count_updates(step_count + self.settings.worlds) - self.count_updates(
            step_count
        )

    def _apply_schedules(self, step_count: int) -> None:
        overrides = {"actor_learning_rate": 0.0} if self._is_actor_frozen(step_count) else {}
        self.apply_schedules(max(step_count, 0), **overrides)

    def _is_actor_frozen(self, step_count: int) -> bool:
        return self.is_fine_tuning and max(step_count, 0) < self.settings.get_frozen_actor_steps()

    def _normalize_reward(self, reward: Tensor) -> Tensor:
        if not self.settings.normalise_rewards:
            return reward
        return self.model.setting("value_scale") * self.reward_normalizer.normalize(reward)
