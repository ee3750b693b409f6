"""What an algorithm can learn from a task's named terms: their symmetry and their gains."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rlrobot.agents.algorithm import EnvSpec
from rlrobot.agents.settings import NeuralSettings, RunnerSettings
from rlrobot.core.errors import make_unknown_name_error
from rlrobot.core.logging import logger
from rlrobot.core.mirror import AsymmetryError
from rlrobot.mdp.symmetry import find_symmetry
from rlrobot.mdp.task import Task


def add_input_structure(
    spec: EnvSpec, task: Task | None, task_settings: Mapping[str, Any], settings: RunnerSettings
) -> EnvSpec:
    """Return `spec` with the symmetry and the gains that `settings` ask for."""
    if not isinstance(settings, NeuralSettings):
        return spec
    term_names = list(task.term_runner.config.observations) if task else []
    for name in settings.input_gains.keys() - set(term_names):
        raise make_unknown_name_error("observation term in input_gains:", name, term_names)
    if not task:
        return spec
    if getattr(settings, "symmetry", False):
        has_privileged = spec.critic_observation_size > spec.observation_size
        try:
            spec = replace(spec, symmetry=find_symmetry(task, task_settings, has_privileged))
        except AsymmetryError as error:
            logger.info(f"Training without left-right symmetry: {error}.")
    gains = np.ones(spec.critic_observation_size, np.float32)
    actor_gains, critic_gains = np.split(gains, [spec.observation_size])
    for hook, group, columns in (
        ("observe", task.term_runner.actor, actor_gains),
        ("privileged", task.term_runner.critic, critic_gains),
    ):
        if len(columns) and not task.overrides_hook(hook):
            group.get_values()  # which determines the sizes
            values = [
                settings.history_gain if age else settings.input_gains.get(name, 1)
                for name, age in group.inputs
            ]
            columns[:] = np.repeat(values, [size for _, size in group.layout])
    return replace(spec, observation_gains=gains) if (gains != 1).any() else spec
