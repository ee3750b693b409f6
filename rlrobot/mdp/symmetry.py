"""Derives a task's left-right symmetry from its terms, by stepping states and their mirror images.

The task mirrors its physical state. Each observation term's mirror is then fitted to the results,
so no term declares one. State and events that the task does not mirror are the same in both
images. So a term that depends on them fails the check, unless they are invariant.
"""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from rlrobot.core.mirror import AsymmetryError, Mirror, Symmetry, concatenate_mirrors, fit_mirror
from rlrobot.mdp.task import Task
from rlrobot.mdp.vector_env import TaskVectorEnv

PROBE_NUM_ENVS, PROBE_STEPS = 48, 10
# The largest mean difference between the two images, as a fraction of the quantity's own mean
# deviation. Real robots are not exactly symmetric.
MAX_RELATIVE_ERROR = 0.1
MAX_TERMINATION_MISMATCH = 0.02
ROUNDING_ERROR = 1e-6

# Each term's values, with one row for each step of each environment, by kind and name.
Samples = dict[tuple[str, str], np.ndarray]


def find_symmetry(task: Task, settings: Mapping[str, Any], privileged: bool) -> Symmetry | None:
    """Return the symmetry of `task`, made from `settings`, or None if it has no mirror image.

    With `privileged`, the observation includes the critic's inputs. `AsymmetryError` names the
    joint, setting or term that breaks the symmetry.
    """
    if (overrides := task.get_symmetry_probe_settings()) is None:
        return None
    for hook in ("observe", "privileged")[: 1 + privileged]:
        if task.overrides_hook(hook):
            raise AsymmetryError(f"{type(task).__name__} overrides {hook}() instead of using terms")
    groups = [task.term_runner.actor, task.term_runner.critic][: 1 + privileged]
    names = [name for group in groups for name, _ in group.inputs]
    probe_settings = {**settings, **overrides, "terms": _disable_symmetric_events(task)}
    action, original, mirrored = _sample_images(type(task), probe_settings, set(names))

    velocities = original["physics", ""], mirrored["physics", ""]
    if not _matches(fit_mirror(*velocities), *velocities):
        raise AsymmetryError(
            "mirrored states move differently, because of the robot's masses or shapes, or an "
            "event without symmetric=True"
        )
    mirrors = {name: _fit_observation(name, original, mirrored) for name in dict.fromkeys(names)}
    _require_invariant(original, mirrored)
    observation = concatenate_mirrors([mirrors[name] for name in names])
    if observation.is_identity:
        raise AsymmetryError("the robot has no left and right side")
    return Symmetry(observation, action)


def _disable_symmetric_events(task: Task) -> dict[str, Any]:
    """Return the setting `terms` without them, since a single sample of one is not symmetric."""
    terms, events = task.settings.terms, task.term_runner.config.events
    disabled = {
        name: {"enabled": False}
        for name, event in events.items()
        if event.is_symmetric and not event.is_required
    }
    return terms | {"events": terms.get("events", {}) | disabled}


def _sample_images(
    task_class: type[Task], settings: Mapping[str, Any], observation_names: set[str]
) -> tuple[Mirror, Samples, Samples]:
    """Return the actions' mirror, and the terms after steps from states and from their images."""
    with closing(TaskVectorEnv(task_class, PROBE_NUM_ENVS, threads=1, **settings)) as envs:
        task, rng = envs.task, np.random.default_rng(0)
        envs.reset(seed=0)
        task.prepare_symmetry_probe()
        original, mirrored = [], []
        for actions in rng.uniform(-1, 1, (PROBE_STEPS, *task.action.shape)):
            envs.reopen_episodes()  # a reset would draw the same state in both images
            state = envs.state_dict()
            action_mirror = task.mirror_state()
            mirrored.append(_step(envs, action_mirror.apply(actions), observation_names))
            envs.load_state_dict(state)
            original.append(_step(envs, actions, observation_names))
    first, second = (
        {key: np.concatenate([step[key] for step in steps]) for key in steps[0]}
        for steps in (original, mirrored)
    )
    return action_mirror, first, second


def _step(envs: TaskVectorEnv, actions: np.ndarray, observation_names: set[str]) -> Samples:
    task, config = envs.task, envs.task.term_runner.config
    _, _, terminated, _, info = envs.step(actions)
    velocity = task.worlds.qvel.copy()
    samples = {("reward", name): info[f"reward/{name}"] for name in config.rewards}
    samples["termination", ""] = terminated
    samples["physics", ""] = velocity
    for name in observation_names:
        values = config.observations[name].bind()(task)
        samples["observation", name] = np.array(values, float).reshape(task.num_envs, -1)
    return samples


def _fit_observation(name: str, original: Samples, mirrored: Samples) -> Mirror:
    values, image = original["observation", name], mirrored["observation", name]
    if not _matches(mirror := fit_mirror(values, image), values, image):
        raise AsymmetryError(f"the observation term {name!r} differs in mirrored states")
    return mirror


def _matches(mirror: Mirror, values: np.ndarray, image: np.ndarray) -> bool:
    errors = np.abs(mirror.apply(values) - image).mean(axis=0)
    return mirror.is_involution and bool((errors <= _get_tolerance(image)).all())


def _require_invariant(original: Samples, mirrored: Samples) -> None:
    errors = {
        name: np.abs(values - mirrored[kind, name]).mean()
        for (kind, name), values in original.items()
        if kind == "reward"
    }
    total = np.sum([original["reward", name] for name in errors], axis=0)
    for name, error in errors.items():
        # A sparse term differs by much of its own size if one contact does.
        if error > _get_tolerance(original["reward", name]) + _get_tolerance(total) / len(errors):
            raise AsymmetryError(f"the reward term {name!r} differs in mirrored states")
    if (original["termination", ""] != mirrored["termination", ""]).mean() > (
        MAX_TERMINATION_MISMATCH
    ):
        raise AsymmetryError("the terminations differ in mirrored states")


def _get_tolerance(values: np.ndarray) -> np.ndarray:
    return MAX_RELATIVE_ERROR * np.abs(values - values.mean(axis=0)).mean(axis=0) + ROUNDING_ERROR
