"""Steps the training environments, and keeps their episode statistics."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from rlrobot.agents.algorithm import ObservationFormat, Transition
from rlrobot.core.errors import UsageError
from rlrobot.core.spaces import find_offset, flatten
from rlrobot.core.state import StateDict
from rlrobot.mdp.third_party import SUCCESS_KEYS

# One environment in this many is never truncated early, so that full episodes are always logged.
FULL_EPISODE_INTERVAL = 8
# The first of these that an episode's last `info` has counts toward the logged success rate.
LOGGED_SUCCESS_KEYS = *SUCCESS_KEYS, "survived"


class Collector:
    """Converts the steps of `envs`, which has next-step autoreset, to transitions.

    Attributes:
        transition: The latest step. Its `next_observation` is the current critic observation.
        observation_offset: Subtracted from observations that are too large for float32, or None.
    """

    _is_done: np.ndarray
    _returns: np.ndarray
    _lengths: np.ndarray
    _last_episodes: np.ndarray

    def __init__(self, envs: VectorEnv, seed: int, observation_format: ObservationFormat) -> None:
        self.envs, self._format = envs, observation_format
        self.episode_count = self.diverged_count = 0
        self._reward_term_sums: dict[str, float] = {}
        self._valid_step_count = 0
        observation, info = envs.reset(seed=seed)
        self.observation_offset = None
        if observation_format.use_offset:
            space = envs.single_observation_space
            self.observation_offset = find_offset(space, observation, observation_format.one_hot)
        self._start_episodes(observation, info)

    def reset(self, seed: int) -> None:
        """Start a new episode in every environment."""
        self._start_episodes(*self.envs.reset(seed=seed))

    def step(self, actions: np.ndarray) -> None:
        """Step the environments with a batch of their own `actions`, and set `transition`."""
        observation, reward, terminated, truncated, info = self.envs.step(actions)
        valid_mask = ~self._is_done
        if "diverged" in info and info["diverged"].any():
            self.diverged_count += int(info["diverged"].sum())
            valid_mask &= ~info["diverged"]
        observation, reward = self._flatten(observation, info), reward.astype(np.float32)
        _require_finite("a reward", reward[:, None])
        self.transition = Transition(reward, terminated, valid_mask, observation)

        self._returns += reward
        self._lengths += valid_mask
        self._is_done = is_done = terminated | truncated
        if is_done.any():
            self.episode_count += int(is_done.sum())
            key = next((key for key in LOGGED_SUCCESS_KEYS if key in info), None)
            success = info[key] > 0 if key else np.zeros(len(is_done))
            self._reports_success |= key is not None
            self._last_episodes[:, is_done] = np.array([self._returns, self._lengths, success])[
                :, is_done
            ]
            self._returns[is_done] = self._lengths[is_done] = 0
        self._valid_step_count += int(np.count_nonzero(valid_mask))
        for name, value in info.items():
            if name.startswith("reward/"):
                total = self._reward_term_sums.get(name, 0.0)
                self._reward_term_sums[name] = total + float(value.sum())

    def truncate_episodes(self, max_steps: float) -> None:
        """Reset the episodes that exceed about `max_steps`. Their last transition is invalid."""
        mask = self._lengths > max_steps * _get_length_factors(len(self._lengths))
        if mask.any():
            observation = self._flatten(*self.envs.reset(options={"reset_mask": mask}))
            self.transition.next_observation[mask] = observation[mask]
            self.transition.valid_mask[mask] = self.transition.reward[mask] = 0
            self._returns[mask] = self._lengths[mask] = 0
            self._last_episodes[:, mask] = np.nan

    def get_episode_metrics(self) -> dict[str, float]:
        """Return means over each environment's last episode, so that short ones count no more."""
        episodes = self._last_episodes[:, ~np.isnan(self._last_episodes[0])]
        if not episodes.size:
            return {}
        mean_return, mean_length, success_rate = episodes.mean(axis=1).tolist()
        metrics = {"return": mean_return, "episode_steps": mean_length}
        is_known = self._reports_success and not np.isnan(success_rate)
        return metrics | ({"success_rate": success_rate} if is_known else {})

    def pop_reward_terms(self) -> dict[str, float]:
        """Return the mean of each reward term for one step, since the last call."""
        step_count = max(self._valid_step_count, 1)
        means = {name: total / step_count for name, total in self._reward_term_sums.items()}
        self._reward_term_sums, self._valid_step_count = {}, 0
        return means

    def state_dict(self) -> StateDict:
        """Return the totals, and under "episodes" the state of the episodes in progress."""
        return {
            "episode_count": self.episode_count,
            "diverged_count": self.diverged_count,
            "reward_term_sums": dict(self._reward_term_sums),
            "valid_step_count": self._valid_step_count,
            "observation_offset": self.observation_offset,
            "episodes": self._get_episode_arrays() | {"reports_success": self._reports_success},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the result of `state_dict`, whose "episodes" may have been removed."""
        self.episode_count, self.diverged_count = state["episode_count"], state["diverged_count"]
        self._reward_term_sums = dict(state["reward_term_sums"])
        self._valid_step_count = state["valid_step_count"]
        self.observation_offset = state["observation_offset"]
        if episodes := state.get("episodes"):
            self._reports_success = episodes["reports_success"]
            for key, array in self._get_episode_arrays().items():
                array[...] = episodes[key]

    def _get_episode_arrays(self) -> dict[str, np.ndarray]:
        return {
            "observation": self.transition.next_observation,
            "is_done": self._is_done,
            "returns": self._returns,
            "lengths": self._lengths,
            "last_episodes": self._last_episodes,
        }

    def _start_episodes(self, observation: Any, info: dict[str, Any]) -> None:
        space, num_envs = self.envs.single_observation_space, self.envs.num_envs
        self._has_privileged = self._format.privileged and "privileged" in info
        self.observation_size = flatten(space, observation, self._format.one_hot).shape[1]
        self._is_done, terminated, valid_mask = np.zeros((3, num_envs), bool)
        reward = np.zeros(num_envs, np.float32)
        self.transition = Transition(
            reward, terminated, valid_mask, self._flatten(observation, info)
        )
        self._returns, self._lengths = np.zeros((2, num_envs))
        # The return, length and success of each environment's last full episode.
        self._last_episodes = np.full((3, num_envs), np.nan)
        self._reports_success = False

    def _flatten(self, observation: Any, info: dict[str, Any]) -> np.ndarray:
        space = self.envs.single_observation_space
        rows = flatten(space, observation, self._format.one_hot, self.observation_offset)
        if self._has_privileged:
            if "privileged" not in info:
                raise UsageError(
                    'The environment returned info["privileged"] at a reset but not at a later '
                    "step. Return it every time, or use --set privileged=false."
                )
            rows = np.hstack([rows, info["privileged"].reshape(len(rows), -1)], dtype=np.float32)
        _require_finite("an observation", rows)
        return rows


def _require_finite(description: str, rows: np.ndarray) -> None:
    if not np.isfinite(rows).all():
        index = np.flatnonzero(~np.isfinite(rows).all(axis=1))[0]
        raise UsageError(
            f"The environment returned {description} that is NaN or infinite, in environment "
            f"{index}. Training stopped before learning from it."
        )


@cache
def _get_length_factors(num_envs: int) -> np.ndarray:
    """Return a factor on each environment's limit, so that they do not all reset together."""
    factors = np.linspace(0.5, 1.5, num_envs)
    factors[::FULL_EPISODE_INTERVAL] = np.inf
    return factors
