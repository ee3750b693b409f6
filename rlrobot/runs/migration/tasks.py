"""Migrates a task's settings and state from run format 1 to format 2.

The names and values here belong to the formats, and do not follow later changes to the tasks.
"""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlrobot.core.state import StateDict

_WALKER = {
    "geom_pool": False,
    "observations": [
        *("command", "clock", "velocity_m_s", "spin_rad_s", "gravity"),
        *("joint_speed_rad_s", "joint_offset_rad", "action"),
    ],
    "critic_observations": [
        *("height_m", "foot_lift_m", "stance", "friction", "added_mass"),
        *("leg_drop_m", "mass_offset_m", "local_ground_m"),
    ],
    "terms": {
        "observations": {
            "ground_m": {
                "noise": 0.01,
                "ahead": [-0.9, -0.45, 0.0, 0.45, 0.9, 1.35, 1.8],
                "aside": [-0.4, 0.4],
            },
            "velocity_m_s": {"noise": 0.05},
            "spin_rad_s": {"noise": 0.1},
            "gravity": {"noise": 0.02},
            "joint_speed_rad_s": {"noise": 0.5},
            "joint_offset_rad": {"noise": 0.01},
        },
        "rewards": {
            "follow_speed": {"tolerance": 0.375},
            "follow_turn": {"tolerance_rad_s": 0.35},
            "foot_lift_error": {"high_step_factor": 0.2},
            "foot_drag": {"max_lift": 0.5},
            "tilt": {"pitch_fraction": 0.85},
            "height_error": {"extra_height": 0.12},
            "low_clearance": {"min_clearance": 0.78, "extra_height": 0.12},
        },
        "terminations": {
            "trunk_contact": {},
            "tilted": {"max_tilt_deg": 60.0},
            "collapsed": {"min_height": 0.5},
            "foot_in_pit": {},  # no terrain of format 1 has a pit
            "shank_contact": {"enabled": False},
            "left_lane": {},
            "finished": {},
        },
        "events": {
            "terrain": {},
            "friction": {},
            "added_mass": {},
            "mass_offset": {},
            "leg_error": {},
            "joint_bias": {},
            "motor_strength": {},
            "latency": {},
            "physics": {},
            "initial_state": {},
            "curriculum": {},
            "terrain_pushes": {},
            "pushes": {},
            "snags": {"attempt_interval_s": 0.2},
        },
        "commands": {
            "velocity": {"interval_s": 4.0, "standstill_fraction": 0.08, "straight_fraction": 0.35}
        },
    },
}
_DOOR = {
    "observations": ["error_deg", "speed_deg_s", "angle_deg", "fine_error", "fine_speed"],
    "terms": {
        "observations": {"fine_error": {"scale_deg": 3.0}, "fine_speed": {"scale_deg_s": 10.0}},
        "rewards": {"approach": {"scale_deg": 20.0}, "precision": {"scale_deg": 1.0}},
        "events": {"initial_state": {"bounds": [0.0, 110.0]}, "physics": {}},
        "commands": {"target_deg": {"bounds": [0.0, 110.0]}},
    },
}
_CART_POLE = {
    "observations": ["position_m", "speed_m_s", "angle_rad", "spin_rad_s", "direction"],
    "terms": {
        "rewards": {"upright": {"spin_scale_rad_s": 8.0}},
        "terminations": {"out_of_bounds": {}},
        "events": {"physics": {}, "initial_state": {"noise": 0.1}},
    },
}
_CART_STOP = {
    "observations": ["position_m", "speed_m_s", "green"],
    "terms": {
        "rewards": {"go": {"cruise_m_s": 3.0}},
        "terminations": {"ran_the_light": {}, "off_road": {}, "finished": {}, "green_ended": {}},
        "events": {
            "physics": {},
            "initial_state": {"position_m": [-12.0, -6.0], "speed_m_s": [0.0, 3.0]},
        },
        "commands": {"red_s": {"bounds": [6.0, 9.0]}},
    },
}
# The settings and the reward terms by which a built-in task is recognized, and what it gains.
_BUILT_IN_TASKS: list[tuple[set[str], set[str], dict[str, Any]]] = [
    ({"course", "terrain_seed", "history", "leg_error"}, set(), _WALKER),
    ({"mass", "friction", "spring", "length"}, {"approach", "precision", "effort"}, _DOOR),
    ({"mass", "friction", "length"}, {"upright", "balanced", "off_centre"}, _CART_POLE),
    ({"mass", "friction"}, {"approach", "wait", "go", "effort"}, _CART_STOP),
]

_TASK_PREFIX = "env/task/"
_BASE_NAMES = "steps", "action", "previous_action", "worlds"
_WALKER_NAMES = (
    *("arena", "body", "commands", "disturbances", "referee", "robot", "senses"),
    *("first_phase", "older_actions", "speed_error_m_s", "turn_error_rad_s", "wanted_lift"),
)
_BODY_KEYS = (
    *("joint_offset_rad", "joint_speed_rad_s", "torque_nm", "position_m", "yaw_rad", "gravity"),
    *("velocity_m_s", "spin_rad_s", "travel_m_s", "height_m", "trunk_touching", "foot_lift_m"),
    *("foot_speed_m_s", "stance", "slip_m_s", "shanks_touching"),
)
_RANDOMIZATION_KEYS = "friction", "added_mass", "mass_offset_m", "leg_drop_m", "joint_bias_rad"
_SUM_KEYS = "speed_error", "turn_error", "slip", "stance", "shank_contacts", "work_j"
# Format-2 keys with their format-1 names.
_CURRICULUM_KEYS = {"level_index": "rung", "sweep_index": "ladder"}
_SNAG_KEYS = {
    "foot": "foot",
    "remaining_s": "left_s",
    "top_m": "top_m",
    "anchor_m": "place_m",
    "direction": "direction",
}


def migrate_task_settings(task: dict[str, Any]) -> dict[str, Any]:
    """Return the format-2 table for `task`, the [task] table of a `Task` in either format."""
    if "terms" in task:
        return dict(task)
    rewards = task.get("reward", {})
    for setting_names, reward_names, additions in _BUILT_IN_TASKS:
        if setting_names <= task.keys() and reward_names <= rewards.keys():
            added = copy.deepcopy(additions)
            # A subclass may have dropped reward terms.
            tables = added["terms"].pop("rewards")
            if kept := {name: table for name, table in tables.items() if name in rewards}:
                added["terms"]["rewards"] = kept
            return added | task
    return task | {"terms": {}}


def migrate_env_state(arrays: Mapping[str, np.ndarray], rng_state: Mapping[str, Any]) -> StateDict:
    """Return the state for `TaskVectorEnv.load_state_dict` from a format-1 checkpoint.

    `arrays` are its "worlds:" entries without that prefix, and `rng_state` its header's "random".
    """
    task = _nest(arrays, _TASK_PREFIX)
    own = {name: value for name, value in task.items() if name not in _BASE_NAMES}
    if "_sums" in task.get("referee", {}):
        terms, task_arrays = _migrate_walker(task, arrays["env/_observation"])
        own = {name: value for name, value in own.items() if name not in _WALKER_NAMES}
    else:
        # Names alone cannot tell the arrays of the door and the carts from a user's attributes, so
        # each is in both places. A task reads only those that it declares.
        task_arrays = {name: value for name, value in own.items() if not isinstance(value, dict)}
        commands = {name: own[name] for name in ("target_deg", "red_s") if name in task_arrays}
        terms = {"commands": commands, "observations": {}}
    return {
        "ended": arrays["env/_ended"],
        "observation": arrays["env/_observation"],
        "steps": task["steps"],
        "action": task["action"],
        "previous_action": task["previous_action"],
        "terms": terms,
        "task_arrays": task_arrays,
        "rng": dict(rng_state),
        "simulation": {
            "physics": arrays["physics"],
            "sensor_readings": task["worlds"]["readings"],
            "model": _nest(arrays, "model/"),
        },
        "task": {"attributes": _encode_attributes(own), "terms": {}},
    }


def _migrate_walker(task: StateDict, observation: np.ndarray) -> tuple[StateDict, StateDict]:
    arena, disturbances, senses = task["arena"], task["disturbances"], task["senses"]
    command, num_envs = task["commands"]["value"], len(observation)
    clock = np.zeros((num_envs, 2))
    parts = command, clock, senses["present"], senses["past"].reshape(num_envs, -1)
    actor = np.hstack(parts, dtype=np.float32)
    if actor.shape == observation.shape:  # the next step computes the clock again in any case
        actor[:, 3:5] = observation[:, 3:5]

    task_arrays = {
        "arena": {key: arena[key] for key in ("condition", "tile", "in_lane")}
        | {"curriculum": _rename(arena.get("curriculum"), _CURRICULUM_KEYS)},
        "body": {key: task["body"][key] for key in _BODY_KEYS},
        "gait": {
            "initial_phase": task["first_phase"],
            "target_lift": task.get("wanted_lift", np.zeros_like(task["body"]["stance"])),
        },
        "tracking": {
            key: task.get(key, np.zeros(num_envs))
            for key in ("speed_error_m_s", "turn_error_rad_s")
        },
        "randomization": {key: disturbances[key] for key in _RANDOMIZATION_KEYS}
        | {
            "step_count": disturbances["steps_taken"],
            "snags": _rename(disturbances.get("snags"), _SNAG_KEYS),
        },
        "action_delay": {
            "ages": disturbances["late"][..., 0].astype(np.int64),
            # Loading broadcasts one older action to as many as the latency needs.
            "older_actions": task.get("older_actions", task["previous_action"][:, None]),
        },
        "episode_metrics": {
            "totals": dict(zip(_SUM_KEYS, task["referee"]["_sums"], strict=True)),
            "last_joint_offset_rad": task["referee"]["_joint_offset_rad"],
        },
    }
    return {"commands": {"velocity": command}, "observations": {"actor": actor}}, task_arrays


def _nest(arrays: Mapping[str, np.ndarray], prefix: str) -> StateDict:
    """Return the arrays whose keys start with `prefix` as nested dicts, in sorted order."""
    tree: StateDict = {}
    for key in sorted(key for key in arrays if key.startswith(prefix)):
        *owners, name = key.removeprefix(prefix).split("/")
        node = tree
        for owner in owners:
            node = node.setdefault(owner, {})
        node[name] = arrays[key]
    return tree


def _rename(arrays: StateDict | None, keys: Mapping[str, str]) -> StateDict:
    return {new: arrays[old] for new, old in keys.items()} if arrays else {}


def _encode_attributes(tree: StateDict) -> StateDict:
    return {
        name: {"type": "object", "class": None, "attributes": _encode_attributes(value)}
        if isinstance(value, dict)
        else {"type": "view", "array": value}  # format 1 restored every array in place
        for name, value in tree.items()
    }
