"""The training loop, which is the same for every algorithm."""

import math
import operator
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rlrobot.agents.algorithm import EnvSpec, Resources
from rlrobot.agents.devices import find_device
from rlrobot.agents.registry import get_agent_class
from rlrobot.core import spaces
from rlrobot.core.errors import DivergenceError, UsageError
from rlrobot.core.state import StateDict
from rlrobot.evaluation.episode_runner import require_matching_spaces
from rlrobot.inference.policy import Policy
from rlrobot.mdp.factory import get_reset_seed
from rlrobot.mdp.registry import Environment, get_task_class
from rlrobot.runs.config import DEFAULT_SECONDS, RunConfig
from rlrobot.training.collector import Collector
from rlrobot.training.environments import open_training_envs
from rlrobot.training.input_structure import add_input_structure

EPISODE_DOUBLING_STEPS = 100_000
MAX_DOUBLINGS = 10


class Callback:
    """Hooks that the runner calls. Any of them may call `runner.stop()`."""

    def on_training_start(self, runner: "Runner") -> None:
        """Called before the first step, also when a run is resumed."""

    def on_step(self, runner: "Runner") -> None:
        """Called after each step of the vectorized environment, and its updates."""

    def on_log(self, runner: "Runner", row: dict[str, float]) -> None:
        """Called with a copy of each row of the training log. Its time is not training time."""

    def on_training_end(self, runner: "Runner") -> None:
        """Called when the budget is spent or training is stopped, but not after an exception."""

    def on_training_error(self, runner: "Runner", error: BaseException) -> None:
        """Called when `error` ends training, after the run is saved. `error` then propagates."""


class Runner:
    """Steps an algorithm and its environments in lockstep, so that a seed fixes the result.

    Attributes:
        envs: The vectorized training environment.
        task: The `Task` behind `envs`, or None for a third-party environment.
        steps, seconds: The environment steps and the training time so far.
        run_directory: Where `train` or `resume` saves the run, or None for a standalone runner.
        call_external: Calls a function of the user's or the environment's, which may hang.
    """

    def __init__(self, env: Environment, config: RunConfig, device: str, threads: int) -> None:
        self.env, self.config, self.threads = env, config, threads
        self.steps, self.seconds = 0, 0.0
        self.run_directory: Path | None = None
        self.is_in_step = self._is_stop_requested = False
        self.call_external: Callable[..., Any] = operator.call
        self._clock_origin_s = time.perf_counter()
        agent_class = get_agent_class(config.agent)
        self.settings = settings = agent_class.Settings.parse(config.learning)
        self.device = str(find_device(device, cpu_only=not agent_class.supports_cuda))
        resources = Resources(self.device, threads, config.seed, config.uncompiled_steps)

        with ExitStack() as stack:
            learner_threads = agent_class.count_background_threads(settings, resources)
            envs: Any = stack.enter_context(
                open_training_envs(env, config.task, settings, threads, learner_threads)
            )
            self.envs = envs
            self.task = self.envs.task if get_task_class(env) else None
            observation_space = self.envs.single_observation_space
            spaces.to_json(observation_space)  # refuses a space that cannot be saved
            action_space = self.envs.single_action_space
            self._actions = agent_class.make_action_codec(action_space, settings, config.agent)
            observation_format = agent_class.get_observation_format(settings)
            self.collector = collector = Collector(
                self.envs, self._get_reset_seed(), observation_format
            )
            sizes = collector.observation_size, collector.transition.next_observation.shape[1]
            spec = EnvSpec(observation_space, self._actions, *sizes, collector.observation_offset)
            spec = add_input_structure(spec, self.task, config.task, settings)
            self.algorithm = stack.enter_context(
                agent_class.open_algorithm(spec, settings, resources)
            )
            self.close = stack.pop_all().close

    @property
    def budget_fraction(self) -> float:
        """The fraction of the step or time budget that is spent."""
        if self.config.steps:
            return self.steps / self.config.steps
        return self.seconds / (self.config.seconds or DEFAULT_SECONDS)

    @property
    def is_stopping(self) -> bool:
        """Whether the budget is spent, or `stop` has been called."""
        return self._is_stop_requested or self.budget_fraction >= 1

    def stop(self) -> None:
        """End training after the current step."""
        self._is_stop_requested = True

    def run(self, callbacks: Sequence[Callback] = ()) -> None:
        """Train until the budget is spent or a callback stops it. Callbacks run in their order."""
        self._clock_origin_s = time.perf_counter() - self.seconds
        for callback in callbacks:
            callback.on_training_start(self)
        while not self.is_stopping:
            self.step()
            self.seconds = time.perf_counter() - self._clock_origin_s
            for callback in callbacks:
                callback.on_step(self)
        for callback in callbacks:
            callback.on_training_end(self)

    def step(self) -> None:
        """Step every environment once, and make the updates that are then due."""
        algorithm, collector, self.is_in_step = self.algorithm, self.collector, True
        actions = algorithm.select_actions(collector.transition.next_observation)
        if math.isnan(actions.sum()):
            raise DivergenceError("an action is NaN")
        self.call_external(collector.step, self._actions.decode(actions))
        doublings = self.steps / EPISODE_DOUBLING_STEPS
        if (max_steps := self.settings.early_episode_steps) and doublings < MAX_DOUBLINGS:
            self.call_external(collector.truncate_episodes, max_steps * 2**doublings)
        algorithm.record_transition(collector.transition)
        algorithm.update_parameters()
        self.steps += self.settings.worlds
        self.is_in_step = False

    @contextmanager
    def pause_clock(self) -> Iterator[None]:
        """Exclude the time in the block from the training time."""
        start_s = time.perf_counter()
        yield
        self._clock_origin_s += time.perf_counter() - start_s

    def export_policy(self) -> Policy:
        """Return a copy of the current deterministic policy."""
        policy = self.algorithm.export_policy()
        return replace(policy, observation_offset=self.collector.observation_offset)

    def load_policy(self, policy: Policy) -> None:
        """Start from another run's `policy`, which must have the same spaces and architecture."""
        envs, collector = self.envs, self.collector
        require_matching_spaces(policy, envs.single_observation_space, envs.single_action_space)
        actual = policy.describe_architecture()
        for name, expected in self.export_policy().describe_architecture().items():
            if actual.get(name) != expected:
                raise UsageError(
                    f"start_from={self.config.start_from} has {name}={actual.get(name)}; expected "
                    f"{expected}. Use the same agent and network, for example with --config and "
                    "that run's settings.toml."
                )
        self.algorithm.load_policy(policy)
        if not np.array_equal(collector.observation_offset, policy.observation_offset):  # type: ignore[arg-type]
            collector.observation_offset = policy.observation_offset
            collector.reset(self._get_reset_seed())

    def state_dict(self) -> StateDict:
        """Return the state of training.

        In the middle of a step, or for a third-party environment, it lacks the running episodes.
        """
        state: StateDict = {"steps": self.steps, "seconds": self.seconds}
        state |= {
            "algorithm": self.algorithm.state_dict(),
            "collector": self.collector.state_dict(),
        }
        if self.task and not self.is_in_step:
            return state | {"env": self.envs.state_dict()}
        del state["collector"]["episodes"]
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the result of `state_dict`. Episodes that it lacks start again."""
        self.steps, self.seconds = state["steps"], state["seconds"]
        self.algorithm.load_state_dict(state["algorithm"])
        self.collector.load_state_dict(state["collector"])
        if self.task and "env" in state:
            self.envs.load_state_dict(state["env"])
        else:
            self.collector.reset(self._get_reset_seed())
            self.algorithm.discard_last_transition()

    def _get_reset_seed(self) -> int:
        return get_reset_seed(self.config.seed, evaluation=False, offset=self.steps)
