"""A task as a `gymnasium.vector.VectorEnv`. It sets the order of the task's hooks and terms."""

import copy
import operator
from collections.abc import Sequence
from functools import partial
from pkgutil import resolve_name
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from rlrobot.core.errors import UsageError, make_unknown_name_error, require_range, resolve_choice
from rlrobot.core.machine import MAX_NUM_ENVS, get_thread_count
from rlrobot.core.state import StateDict
from rlrobot.mdp.state_arrays import copy_arrays, load_arrays, require_state
from rlrobot.mdp.task import Task
from rlrobot.mdp.terms import require_rows, require_shape
from rlrobot.rendering.camera import Camera
from rlrobot.rendering.views import VIEWS

MAX_EPISODE_STEPS = 2**62

Info = dict[str, Any]


class TaskVectorEnv(gym.vector.VectorEnv):
    """`num_envs` environments of a task. Further keyword arguments are the task's settings.

    With autoreset disabled, an environment whose episode has ended is paused until its reset.
    `training_step_s` replaces the setting `physics_step_s`, and may exceed the course's limit.
    `total_num_envs` counts the environments of other processes too.
    """

    metadata = {"render_modes": ["rgb_array"], "autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        task: str | type[Task],
        num_envs: int = 1,
        *,
        threads: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        width: int = 640,
        height: int = 480,
        view: str = "side",
        training_step_s: float | None = None,
        total_num_envs: int | None = None,
        **settings: Any,
    ) -> None:
        require_range("num_envs", num_envs, 1, MAX_NUM_ENVS)
        if max_episode_steps not in (None, -1):  # to Gymnasium, -1 is no limit
            require_range("max_episode_steps", max_episode_steps or 0, 1, MAX_EPISODE_STEPS)
        self._max_episode_steps = None if max_episode_steps == -1 else max_episode_steps
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise make_unknown_name_error(
                "render mode", str(render_mode), self.metadata["render_modes"]
            )
        task_class: type[Task] = resolve_name(task) if isinstance(task, str) else task
        task_settings = task_class.configure(settings)
        if training_step_s:
            task_settings = task_settings.model_copy(update={"physics_step_s": training_step_s})
        self.task = task_class(num_envs, task_settings, get_thread_count(threads))
        self.task.total_num_envs = total_num_envs or num_envs
        self.num_envs = num_envs
        self.render_mode = render_mode
        self.metadata = self.metadata | {
            "autoreset_mode": AutoresetMode(autoreset_mode),
            "render_fps": round(1 / self.task.control_period_s),
        }
        self._camera_arguments = resolve_choice("view", view, VIEWS), width, height
        self._camera: Camera | None = None
        self._rules = self.task.get_episode_rules()
        self._reward_keys = [
            (f"reward/{name}", f"_reward/{name}") for name in self.task.term_runner.config.rewards
        ]
        self._full_mask = np.ones(num_envs, bool)
        self._all_ids = np.arange(num_envs)
        # With True, paused environments draw their random numbers too, so that no episode's noise
        # or events depend on when the others end.
        self.samples_when_paused = False
        # With False, `info` lacks the critic's inputs, which only training needs.
        self.computes_privileged = True
        self._ended = np.zeros(num_envs, bool)
        self._is_reset = False

        self._reset_envs(self._full_mask)
        observation = require_rows(self.task.observe(), num_envs, self._name_hook("observe"))
        self._observation = observation.astype(np.float32)
        self._privileged_shape: tuple[int, ...] | None = None
        self.task.observation_size = observation.shape[1]
        bound = np.finfo(np.float32).max
        self.single_observation_space = gym.spaces.Box(-bound, bound, observation.shape[1:])
        self.single_action_space = gym.spaces.Box(-1, 1, self.task.action.shape[1:])
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[np.ndarray, Info]:
        """Reset all, or `options["reset_mask"]`, and return (num_envs, size) observations.

        With a list of seeds, each environment's initial state depends on its own seed alone.
        """
        mask = np.array((options or {}).get("reset_mask", self._full_mask), bool)
        if mask.shape != (self.num_envs,):
            raise UsageError(f"reset_mask must have shape ({self.num_envs},), not {mask.shape}.")
        if np.ndim(seed) > 0:  # type: ignore[arg-type]
            mask = self._reset_seeded_envs(np.array(seed, object).tolist(), mask)
        elif seed is not None:
            super().reset(seed=operator.index(seed))  # type: ignore[arg-type]
            self.task.forget()
        self.task.random = self.np_random
        self._is_reset = True
        self._reset_envs(mask)
        info: Info = {}
        return self._compute_observation(info), info

    def step(
        self, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        """Apply `actions`, (num_envs, nu), for one control period, as Gymnasium specifies."""
        task, mode = self.task, self.metadata["autoreset_mode"]
        valid = ~self._ended
        env_ids = valid.nonzero()[0]
        diverged = self._simulate(np.asarray(actions), env_ids)
        has_diverged = np.count_nonzero(diverged) > 0

        info: Info = {}
        terms = task.term_runner.compute_rewards()
        terminated, truncated = self._compute_terminations()
        if has_diverged or len(env_ids) < self.num_envs:
            valid &= ~diverged
            terms[:, ~valid] = 0
            terminated, truncated = terminated & valid, (truncated & valid) | diverged
        reward = np.zeros(self.num_envs)
        for index, (key, mask_key) in enumerate(self._reward_keys):
            info[key] = term = terms[index]
            info[mask_key] = self._full_mask
            reward += term  # in the same order for any num_envs, which sum() does not keep
        _add_info(info, "diverged", diverged, self._full_mask)
        done = terminated | truncated
        if has_done := np.count_nonzero(done) > 0:
            self._add_outcome(info, done, valid)
        task.term_runner.finish_step(self._all_ids if self.samples_when_paused else env_ids)

        if mode is AutoresetMode.NEXT_STEP and len(env_ids) < self.num_envs:
            self._reset_envs(self._ended)
        if has_done:
            self._ended |= done
        observation = self._compute_observation(info, diverged if has_diverged else None)
        if mode is AutoresetMode.SAME_STEP and has_done:
            observation, info = self._reset_in_same_step(observation, info, done)
        return observation, reward, terminated, truncated, info

    def render(self) -> tuple[np.ndarray, ...] | None:
        """Return an RGB image, (height, width, 3), of each environment."""
        if self.render_mode is None:
            return None
        return tuple(self.render_frame(env_id) for env_id in range(self.num_envs))

    def render_frame(self, env_id: int) -> np.ndarray:
        """Return an RGB image, (height, width, 3), of the environment `env_id`."""
        if self._camera is None:
            self._camera = Camera(self.task.build(), self.task.view, *self._camera_arguments)
        self.copy_state_to(self._camera.model, self._camera.data, env_id)
        return self._camera.render_frame(env_id, partial(self.task.get_ground_height, env_id))

    def copy_state_to(self, model: mujoco.MjModel, data: mujoco.MjData, env_id: int) -> None:
        """Copy the state of `env_id` into a `model` and `data` that were built for rendering."""
        data.qpos[:], data.time = self.task.worlds.qpos[env_id], self.task.time_s[env_id]
        self.task.dress(model, data, env_id)

    def end_episodes(self, mask: np.ndarray) -> None:
        """End the episodes in `mask`, (num_envs,). They are not simulated until their reset."""
        self._ended |= mask

    def reopen_episodes(self) -> None:
        """Let the next step simulate the episodes that have ended, instead of skipping them."""
        self._ended[:] = False

    def get_log_metrics(self) -> dict[str, float]:
        """Return the task's scalars for the training log."""
        return self.task.get_log_metrics()

    def state_dict(self) -> StateDict:
        """Return a copy of all the state that later steps depend on.

        A `UsageError` names any attribute of the task that cannot be saved.
        """
        task_class = type(self.task)
        if (
            task_class.load_state_dict is Task.load_state_dict
            and task_class.state_dict is not Task.state_dict
        ):
            raise UsageError(f"{self._name_hook('state_dict')} needs a matching load_state_dict().")
        require_state(task_state := self.task.state_dict(), self._name_hook("state_dict"))
        return copy_arrays(self._get_state_arrays()) | {
            "rng": self.np_random.bit_generator.state,
            "simulation": self.task.worlds.state_dict(),
            "task": copy.deepcopy(task_state),
        }

    def load_state_dict(self, state: StateDict) -> None:
        """Restore the result of `state_dict`, from an environment with the same settings."""
        self.task.worlds.load_state_dict(state["simulation"])
        load_arrays(self._get_state_arrays(), state)
        self.task.random = self.np_random
        self.task.load_state_dict(state["task"])
        self.np_random.bit_generator.state = state["rng"]
        self._is_reset = True

    def close_extras(self, **kwargs: Any) -> None:
        """Release the renderer."""
        if self._camera is not None:
            self._camera.close()
            self._camera = None

    def _get_state_arrays(self) -> StateDict:
        task = self.task
        return {
            "ended": self._ended,
            "observation": self._observation,
            "steps": task.steps,
            "action": task.action,
            "previous_action": task.previous_action,
            "terms": task.term_runner.get_state_arrays(),
            "task_arrays": task.get_state_arrays(),
        }

    def _reset_seeded_envs(self, seeds: list[int | None], mask: np.ndarray) -> np.ndarray:
        """Reset the environments in `mask` that have a seed, and return the mask of the others."""
        if len(seeds) != self.num_envs:
            raise UsageError(f"seed must list {self.num_envs} seeds, not {len(seeds)}.")
        given = {index: int(seed) for index, seed in enumerate(seeds) if seed is not None}
        rngs = {index: seeding.np_random(seed)[0] for index, seed in given.items() if mask[index]}
        if rngs:
            self.task.forget()
            self.np_random = np.random.default_rng([len(given), *given.values()])
        for index, rng in rngs.items():
            self.task.random = rng
            self._reset_envs(np.arange(self.num_envs) == index)
            mask[index] = False
        return mask

    def _reset_envs(self, mask: np.ndarray) -> None:
        env_ids = mask.nonzero()[0]
        if len(env_ids):
            task = self.task
            task.worlds.reset(env_ids)
            task.steps[env_ids] = task.action[env_ids] = task.previous_action[env_ids] = 0
            task.term_runner.run_reset_events(env_ids)
            task.start(env_ids)
            task.worlds.update_constants(env_ids)
            task.term_runner.finish_reset(env_ids)
            self._ended[env_ids] = False
            if self._camera is not None:
                self._camera.reset_tracking(env_ids)

    def _reset_in_same_step(
        self, observation: np.ndarray, final_info: Info, done: np.ndarray
    ) -> tuple[np.ndarray, Info]:
        final_observations = np.full(self.num_envs, None)
        for env_id in np.flatnonzero(done):
            final_observations[env_id] = observation[env_id]
        self._reset_envs(done)
        info = dict(final_info)
        observation = self._compute_observation(info, unchanged=~done)
        _add_info(info, "final_obs", final_observations, done)
        final_info |= {key: final_info[key] & done for key in final_info if key[0] == "_"}
        _add_info(info, "final_info", final_info, done)
        return observation, info

    def _simulate(self, actions: np.ndarray, env_ids: np.ndarray) -> np.ndarray:
        task = self.task
        if not self._is_reset:
            raise gym.error.ResetNeeded("Call reset() before step().")
        if actions.shape != task.action.shape:
            raise UsageError(f"actions must have shape {task.action.shape}, not {actions.shape}.")
        if np.count_nonzero(is_nan := np.isnan(actions)):
            raise UsageError(f"actions{np.argwhere(is_nan)[0].tolist()} is NaN.")
        rows = slice(None) if len(env_ids) == self.num_envs else env_ids
        task.previous_action[rows] = task.action[rows]
        task.action[rows] = actions[rows].clip(-1, 1)
        diverged = task.worlds.step(task.control(), env_ids)
        task.steps[rows] += 1
        task.sense(env_ids)
        return diverged

    def _compute_terminations(self) -> tuple[np.ndarray, np.ndarray]:
        terminated, truncated = self._rules.terminated(), self._rules.truncated()
        shape = self._ended.shape
        if getattr(terminated, "shape", None) != shape:
            terminated = require_shape(terminated, shape, self._name_hook("terminated"))
        if getattr(truncated, "shape", None) != shape:
            truncated = require_shape(truncated, shape, self._name_hook("truncated"))
        if self._max_episode_steps:
            truncated = np.logical_or(truncated, self.task.steps >= self._max_episode_steps)
        terminated = terminated.astype(bool)  # a copy, since a reset may change the task's array
        return terminated, np.logical_and(truncated, ~terminated)

    def _add_outcome(self, info: Info, done: np.ndarray, valid: np.ndarray) -> None:
        is_reported = done & valid
        for name, value in self._rules.outcome().items():
            if getattr(value, "shape", None) != done.shape:
                value = require_shape(value, done.shape, f"{self._name_hook('outcome')}[{name!r}]")
            _add_info(info, name, np.where(is_reported, value, value.dtype.type(0)), done)

    def _compute_observation(self, info: Info, unchanged: np.ndarray | None = None) -> np.ndarray:
        observation, shape = self.task.observe(), self._observation.shape
        if getattr(observation, "shape", None) != shape:
            observation = require_shape(observation, shape, self._name_hook("observe"))
        observation = observation.astype(np.float32)
        if unchanged is not None:
            observation[unchanged] = self._observation[unchanged]
        self._observation = observation
        if self.computes_privileged and (privileged := self.task.privileged()) is not None:
            if getattr(privileged, "shape", ()) != self._privileged_shape:
                privileged = self._require_privileged_shape(privileged)
            _add_info(info, "privileged", privileged.astype(np.float32), self._full_mask)
        return observation.copy()

    def _require_privileged_shape(self, privileged: Any) -> np.ndarray:
        source = self._name_hook("privileged")
        if self._privileged_shape is None:
            self._privileged_shape = require_rows(privileged, self.num_envs, source, True).shape
        return require_shape(privileged, self._privileged_shape, source)

    def _name_hook(self, hook: str) -> str:
        return f"{type(self.task).__name__}.{hook}()"


def _add_info(info: Info, name: str, value: Any, mask: np.ndarray) -> None:
    """Add an entry, with the mask of the environments that have it, for Gymnasium's wrappers."""
    info[name], info[f"_{name}"] = value, mask
