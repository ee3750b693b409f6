"""Converts the learning settings and the algorithm state of run format 1."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlrobot.core.state import StateDict

ADAM_KEYS = {
    "mean": "exp_avg",
    "square": "exp_avg_sq",
    "mean_weight": "bias_correction1",
    "square_weight": "bias_correction2",
}
MODEL_KEYS = {
    "actor_optimiser": "actor_optimizer",
    "critic_optimiser": "critic_optimizer",
    "temperature_optimiser": "temperature_optimizer",
    "optimiser": "optimizer",
    "online": "q_network",
    "target": "target_network",
    "updates": "update_count",
}


def migrate_learning_settings(learning: dict[str, Any]) -> dict[str, Any]:
    """Return the [learning] table, with the format-1 value of each setting that is new."""
    if "tilings" in learning:
        return {"early_episode_steps": 0, "cooling_visits": 0} | learning
    if "critics" in learning:
        learning = {"symmetry": False, "action_gain": 1.0} | learning
    return {"activation": "relu"} | learning if "hidden" in learning else learning


def migrate_algorithm_state(
    arrays: Mapping[str, np.ndarray], last_outcome: np.ndarray | None
) -> StateDict:
    """Return an algorithm's `state_dict` for the "learner:" arrays of a checkpoint.

    `last_outcome` is (num_envs, 3), or None if the running episodes were not saved.
    """
    outcome = {"last_outcome": np.zeros(3) if last_outcome is None else last_outcome}
    return (_migrate_tabular if "rounds" in arrays else _migrate_off_policy)(arrays) | outcome


def _migrate_tabular(arrays: Mapping[str, np.ndarray]) -> StateDict:
    return {
        "low": arrays["low"],
        "high": arrays["high"],
        "values": arrays["values"],
        "last_cells": arrays["cells"],
        "last_action": arrays["action"],
        "warmup_observations": arrays["warmup"],
        "update_counts": arrays.get("update_counts", 0),
        "vector_step_count": int(arrays["rounds"]),
        "rng": json.loads(arrays["random"].tobytes()),
    }


def _migrate_off_policy(arrays: Mapping[str, np.ndarray]) -> StateDict:
    tree: dict[str, Any] = {}
    for name, array in arrays.items():
        *parents, key = name.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[key] = array
    replay, returns = tree["replay"], tree["returns"]
    return {
        "model": _migrate_model(tree["agent"]),
        "lookahead": _migrate_model(tree.get("earlier", {})),
        "ema_policy": tree["averaged"],
        "observation_normalizer": tree["states"],
        "input_weights": tree.get("steadiness", {}),
        "reward_normalizer": {"returns": returns["returns"], "statistics": returns["moments"]},
        "replay_buffer": {
            "pending_states": replay["states"],
            "pending_actions": replay["actions"],
            "pending_outcomes": replay["outcomes"],
            "added_count": replay["added"],
            "storage": tree["ring"],
        },
        "attributes": {},
        "step_count": int(tree["steps"]),
        "is_fine_tuning": bool(tree["adopted"]),
        "rng": tree["generator"],
    }


def _migrate_model(tree: dict[str, Any]) -> dict[str, Any]:
    """The old keys stay beside the new ones, since a user's agent may have such attributes."""
    tree = _rename_adam_keys(tree)
    return {new: tree[old] for old, new in MODEL_KEYS.items() if old in tree} | tree


def _rename_adam_keys(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if node.keys() == ADAM_KEYS.keys():
        return {ADAM_KEYS[key]: array for key, array in node.items()}
    return {key: _rename_adam_keys(value) for key, value in node.items()}
