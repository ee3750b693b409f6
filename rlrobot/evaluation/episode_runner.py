"""Runs a policy's episodes. An episode is fully determined by the seed and its index."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from rlrobot.core import spaces
from rlrobot.core.errors import UsageError, describe_error
from rlrobot.evaluation.external_policy import Actor
from rlrobot.mdp.factory import get_reset_seed
from rlrobot.mdp.registry import Environment, get_task_class
from rlrobot.mdp.suite import FAILURE_PREFIX
from rlrobot.mdp.third_party import make_env, to_scalar
from rlrobot.mdp.vector_env import TaskVectorEnv

# The step limit for an environment that has none.
MAX_EPISODE_STEPS = 10_000
# Tasks always reset this many environments, so an episode is independent of the episode count.
EPISODE_BATCH_SIZE = 50
DEFAULT_STEPS_PER_S = 30
SUCCESS_KEYS = "success", "is_success"

EpisodeMetrics = dict[str, float]
# Returns the environment's keyword arguments, given a seed for random terrain generation.
EnvKwargsFactory = Callable[[int], Mapping[str, Any]]


def require_matching_spaces(
    policy: Actor, observation_space: gym.Space, action_space: gym.Space
) -> None:
    """Raise `UsageError` unless the environment's spaces equal those of `policy`."""
    for quantity, expected, actual in (
        ("observations", policy.observation_space, observation_space),
        ("actions", policy.action_space, action_space),
    ):
        if spaces.to_json(expected) != spaces.to_json(actual):
            raise UsageError(
                f"The policy's {quantity} are {expected}, but the environment's are {actual}. "
                "Use the environment that the run was trained on."
            )


class EpisodeRunner(ABC):
    """Runs every episode to completion, so results are not biased toward short episodes."""

    # The maximum number of episodes in one call of `run_episodes`.
    batch_size: int
    # With False, episodes use the training seeds, which are disjoint from the evaluation seeds.
    use_eval_seeds = True

    def __init__(
        self,
        env: Environment,
        get_env_kwargs: EnvKwargsFactory,
        policy: Actor,
        seed: int,
        threads: int,
    ) -> None:
        self.env, self.get_env_kwargs, self.policy = env, get_env_kwargs, policy
        self.seed, self.threads = seed, threads
        # By index of each completed episode: "return", "steps" and the final info's scalars.
        self.episode_metrics: dict[int, EpisodeMetrics] = {}
        # By index of each episode that did not succeed: the first reason that applies.
        self.failure_reasons: dict[int, str] = {}

    @staticmethod
    def create(
        env: Environment,
        get_env_kwargs: EnvKwargsFactory,
        policy: Actor,
        seed: int,
        threads: int = 1,
    ) -> "EpisodeRunner":
        """Return a vectorized runner if `env` is a `Task`, or else a single-environment one."""
        runner_class = VectorEpisodeRunner if get_task_class(env) else SingleEpisodeRunner
        return runner_class(env, get_env_kwargs, policy, seed, threads)

    def _record_episode(
        self, episode: int, final_values: Mapping[str, Any], terminated: bool
    ) -> None:
        metrics = _select_scalars(final_values)
        flags = {key: metrics.pop(key) for key in list(metrics) if key.startswith(FAILURE_PREFIX)}
        self.episode_metrics[episode] = metrics
        if not metrics.get("success"):
            reasons = ["diverged"] if metrics.get("diverged") else []
            reasons += [key.removeprefix(FAILURE_PREFIX) for key, flag in flags.items() if flag]
            reasons.append("terminated" if terminated else "time_limit")
            self.failure_reasons[episode] = reasons[0]

    def iterate_batches(self, episode_count: int) -> Iterator[range]:
        """Yield `range(episode_count)` in consecutive ranges of at most `batch_size`."""
        for start in range(0, episode_count, self.batch_size):
            yield range(start, min(start + self.batch_size, episode_count))

    @abstractmethod
    def run_episodes(self, episodes: range) -> Iterator[None]:
        """Run `episodes`, all from one batch, yielding after the reset and after every step."""

    @abstractmethod
    def get_trajectory_step(self) -> dict[str, np.ndarray]:
        """Return the current step's recorded arrays, each of shape (len(episodes), ...)."""

    @abstractmethod
    def render_frame(self) -> np.ndarray:
        """Return an RGB image of the first running episode, of shape (height, width, 3)."""

    def get_caption(self) -> str:
        """Return the overlay text for the first running episode."""
        return ""

    def get_column_names(self) -> dict[str, list[str]]:
        """Return the joint and foot names that label the columns of the trajectory arrays."""
        return {}

    @property
    @abstractmethod
    def steps_per_s(self) -> float:
        """The control frequency in Hz."""

    @abstractmethod
    def close(self) -> None:
        """Close the environments."""


class VectorEpisodeRunner(EpisodeRunner):
    """Runs a batch of episodes of a `Task` in one vectorized environment."""

    batch_size = EPISODE_BATCH_SIZE
    _batch_index: int | None = None
    _envs: TaskVectorEnv

    def run_episodes(self, episodes: range) -> Iterator[None]:
        """Run `episodes` in parallel, with the batch's other environments stopped."""
        batch_index, start = divmod(episodes.start, EPISODE_BATCH_SIZE)
        reset_seed = get_reset_seed(self.seed, self.use_eval_seeds, offset=batch_index)
        if batch_index != self._batch_index:
            self._create_envs(batch_index, reset_seed)
        envs, self._active_slice = self._envs, slice(start, start + len(episodes))
        observation, _ = envs.reset(seed=reset_seed)
        is_running, returns = np.zeros(EPISODE_BATCH_SIZE, bool), np.zeros(EPISODE_BATCH_SIZE)
        is_running[self._active_slice] = True
        envs.end_episodes(~is_running)
        yield
        while is_running.any():
            observation, reward, terminated, truncated, info = envs.step(self.policy(observation))
            returns += reward
            _require_finite(returns.sum(), observation, episodes)
            is_done = terminated | truncated
            if is_done.any():
                columns = {"return": returns, "steps": envs.task.steps} | info
                if not any(key.startswith(FAILURE_PREFIX) for key in info):
                    masks = envs.task.term_runner.find_terminations()
                    columns |= {FAILURE_PREFIX + name: mask for name, mask in masks.items()}
                for env_id in np.flatnonzero(is_done):
                    final_values = {name: column[env_id] for name, column in columns.items()}
                    episode = batch_index * EPISODE_BATCH_SIZE + int(env_id)
                    self._record_episode(episode, final_values, terminated[env_id])
                is_running &= ~is_done
            yield

    def _create_envs(self, batch_index: int, reset_seed: int) -> None:
        self.close()
        mode, env_kwargs = AutoresetMode.DISABLED, self.get_env_kwargs(reset_seed)
        envs = gym.make_vec(
            str(self.env),
            EPISODE_BATCH_SIZE,
            threads=self.threads,
            autoreset_mode=mode,
            **env_kwargs,
        )
        assert isinstance(envs, TaskVectorEnv)
        envs.samples_when_paused, envs.computes_privileged = self.use_eval_seeds, False
        self._envs, self._batch_index = envs, batch_index
        require_matching_spaces(
            self.policy, envs.single_observation_space, envs.single_action_space
        )

    def get_trajectory_step(self) -> dict[str, np.ndarray]:
        """Return the task's trajectory arrays, each of shape (len(episodes), ...)."""
        return {
            name: value[self._active_slice] for name, value in self._envs.task.trajectory().items()
        }

    def render_frame(self) -> np.ndarray:
        """Return an RGB image of the first running episode, of shape (height, width, 3)."""
        return self._envs.render_frame(self._active_slice.start)

    def get_caption(self) -> str:
        """Return the task's overlay text for the first running episode."""
        return self._envs.task.caption(self._active_slice.start)

    def get_column_names(self) -> dict[str, list[str]]:
        """Return the task's joint and foot names, if it has any."""
        metadata = self._envs.task.get_export_metadata()
        return {key: metadata[key] for key in ("joints", "feet") if key in metadata}

    @property
    def steps_per_s(self) -> float:
        """The task's control frequency in Hz."""
        return 1 / self._envs.task.control_period_s

    def close(self) -> None:
        """Close the vectorized environment, if it was created."""
        if self._batch_index is not None:
            self._envs.close()


class SingleEpisodeRunner(EpisodeRunner):
    """Runs the episodes of a third-party Gymnasium environment one at a time."""

    batch_size = 1
    _gym_env: gym.Env | None = None

    @property
    def gym_env(self) -> gym.Env:
        """The environment, which is created on first access."""
        if self._gym_env is None:
            self._gym_env = make_env(self.env, self.get_env_kwargs(0))
            require_matching_spaces(
                self.policy, self._gym_env.observation_space, self._gym_env.action_space
            )
            self._max_episode_steps = self._gym_env.spec and self._gym_env.spec.max_episode_steps
        return self._gym_env

    def run_episodes(self, episodes: range) -> Iterator[None]:
        """Run the one episode in `episodes`, until it ends or reaches the step limit."""
        env, episode_return, successes = self.gym_env, 0.0, []
        reset_seed = get_reset_seed(self.seed, self.use_eval_seeds, offset=episodes.start)
        self._observation, _ = env.reset(seed=reset_seed)
        self._action, self._reward = np.zeros(env.action_space.shape or ()), 0.0
        yield
        max_steps = self._max_episode_steps or MAX_EPISODE_STEPS
        for step in range(1, max_steps + 1):
            self._action = self.policy(self._observation)
            self._observation, reward, terminated, truncated, info = env.step(self._action)
            self._reward = float(reward)
            episode_return += self._reward
            flat_observation = spaces.flatten(self.policy.observation_space, self._observation)
            _require_finite(episode_return, flat_observation, episodes)
            if (success := _read_success(info)) is not None:
                successes.append(success)
            if (is_done := terminated or truncated) or step == max_steps:
                metrics = {key: info[key] for key in info if key not in SUCCESS_KEYS}
                metrics |= {"return": episode_return, "steps": step}
                if not is_done:
                    metrics["capped"] = True
                if successes:
                    metrics |= {"success": bool(success), "success_any_step": any(successes)}
                self._record_episode(episodes.start, metrics, terminated)
            yield
            if is_done:
                return

    def get_trajectory_step(self) -> dict[str, np.ndarray]:
        """Return the flattened observation, the action and the reward, each of shape (1, ...)."""
        return {
            "observation": spaces.flatten(self.policy.observation_space, self._observation, False),
            "action": np.asarray(self._action)[None],
            "reward": np.array([self._reward]),
        }

    def render_frame(self) -> np.ndarray:
        """Return the environment's own RGB rendering, of shape (height, width, 3)."""
        if self.gym_env.render_mode != "rgb_array":
            raise UsageError('Recording requires an environment with render_mode="rgb_array".')
        try:
            return np.asarray(self.gym_env.render())
        except Exception as error:
            raise UsageError(
                f"Cannot render this environment: {describe_error(error)}. If it uses MuJoCo "
                "without a display, set MUJOCO_GL=egl before its module is imported."
            ) from error

    @property
    def steps_per_s(self) -> float:
        """The environment's `render_fps`, or `DEFAULT_STEPS_PER_S` if it has none."""
        return self.gym_env.metadata.get("render_fps") or DEFAULT_STEPS_PER_S

    def close(self) -> None:
        """Close the environment, if it was created."""
        if self._gym_env is not None:
            self._gym_env.close()


def _require_finite(total_return: float, observation: np.ndarray, episodes: range) -> None:
    if not (math.isfinite(total_return) and np.isfinite(observation).all()):
        quantity = "an observation" if math.isfinite(total_return) else "a reward"
        episode_label = episodes[0] if len(episodes) == 1 else f"{episodes[0]} to {episodes[-1]}"
        raise UsageError(
            f"The environment returned {quantity} that is NaN or infinite, "
            f"in episode {episode_label}."
        )


def _read_success(info: Mapping[Any, Any]) -> bool | None:
    """Return whether a step's `info` reports success, or None if it has no success key."""
    for key in SUCCESS_KEYS:
        if key in info and (value := to_scalar(info[key])) is not None:
            return bool(value) and not math.isnan(value)
    return None


def _select_scalars(info: Mapping[Any, Any]) -> EpisodeMetrics:
    metrics = {
        str(name): scalar
        for name, value in info.items()
        if not str(name).startswith(("_", "reward/")) and (scalar := to_scalar(value)) is not None
    }
    if (success := _read_success(metrics)) is not None:
        metrics.pop("is_success", None)
        metrics["success"] = float(success)
    return metrics
