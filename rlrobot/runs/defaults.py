"""Selects the hyperparameters of the `fast` preset for an environment and a device."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, flatdim
from gymnasium.vector import VectorEnv

from rlrobot.agents.registry import get_agent_class
from rlrobot.agents.settings import MAX_UPDATES
from rlrobot.core import spaces
from rlrobot.inference.actions import make_action_codec
from rlrobot.mdp.factory import make_envs
from rlrobot.mdp.registry import Environment
from rlrobot.mdp.user_vector_env import BorrowedVectorEnv, NextStepAutoreset

PROBE_EPISODE_COUNT = 5
# An ant that has landed on its back never terminates, so the probe has several short episodes.
PROBE_EPISODE_STEPS = 200
MAX_LOW_DIMENSIONAL_SIZE = 64
PROBED_PRESETS = {"discrete", "terminating", "non_terminating", "high_dimensional"}


def get_fast_defaults(
    agent_name: str,
    env: Environment,
    env_settings: Mapping[str, Any],
    task_defaults: Mapping[str, Mapping[str, Any]] | None,
    device_type: str,
) -> dict[str, Any]:
    """Return the settings that `fast` changes for this environment and device.

    `task_defaults` is a `Task`'s `training`, or None for a third-party environment.
    """
    agent = get_agent_class(agent_name)
    layers: list[Mapping[str, Any]] = []
    if task_defaults is None:
        names = ["third_party"]
        if PROBED_PRESETS & agent.presets.keys():
            names += _probe_env(env, env_settings, "non_terminating" in agent.presets)
        layers += [agent.presets.get(name, {}) for name in names]
    else:
        layers += [task_defaults.get(name, {}) for name in (agent.family, agent_name)]
    if device_type == "cuda" and agent.supports_cuda:
        layers.append(agent.presets.get("cuda", {}))
        if task_defaults is not None:
            values, fields = task_defaults.get("cuda", {}), agent.Settings.model_fields
            layers.append(agent.presets.get("cuda_batched", {}))
            layers.append({key: value for key, value in values.items() if key in fields})
    return {key: value for layer in layers for key, value in layer.items()}


def get_vector_env_defaults(
    env: Environment, env_settings: Mapping[str, Any], learning: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the changes to the default settings `learning` if `env` is a user's `VectorEnv`."""
    if isinstance(env, str) and gym.spec(env).entry_point:
        return {}
    # The second size tells a fixed size of 1 from a factory that takes num_envs.
    sizes = []
    for requested in (1, 2):
        with closing(make_envs(env, requested, env_settings, 1)) as envs:
            if not isinstance(envs, NextStepAutoreset):
                return {}
            sizes.append(envs.num_envs)
    changes: dict[str, Any] = {"early_episode_steps": 0}  # it needs a reset of single copies
    if sizes[0] == sizes[1]:
        changes["worlds"] = sizes[0]
        if "updates" in learning:  # the same updates for each transition
            changes["updates"] = min(
                learning["updates"] * sizes[0] / learning["worlds"], MAX_UPDATES
            )
    return changes | ({"judge_steps": 0} if isinstance(env, BorrowedVectorEnv) else {})


def _probe_env(env: Environment, settings: Mapping[str, Any], should_step: bool) -> list[str]:
    """Return the names of the presets that apply. They are the same for every seed."""
    with closing(make_envs(env, 1, settings, 1)) as envs:
        spaces.to_json(envs.single_observation_space)  # refuses an unsupported space
        names = []
        if not isinstance(envs.single_action_space, Box):
            names.append("discrete")
        elif should_step:
            names.append("terminating" if _can_terminate(envs) else "non_terminating")
        is_large = flatdim(envs.single_observation_space) > MAX_LOW_DIMENSIONAL_SIZE
    return names + ["high_dimensional"] * is_large


def _can_terminate(envs: VectorEnv) -> bool:
    actions, rng = make_action_codec(envs.single_action_space, None, ""), np.random.default_rng(0)
    for episode in range(PROBE_EPISODE_COUNT):
        envs.reset(seed=episode)
        for action in rng.uniform(-1, 1, (PROBE_EPISODE_STEPS, actions.size)):
            batch = actions.decode(np.tile(action, (envs.num_envs, 1)))
            _, _, terminated, truncated, _ = envs.step(batch)
            if terminated[0]:
                return True
            if truncated[0]:
                break
    return False
