"""Tuned learning settings for the locomotion task, by agent family or agent name."""

import math

from rlrobot.mdp.task import Hyperparameters, Task
from rlrobot.mdp.term_config import TaskSettings

# The physics step of training, where it divides the control period.
TRAINING_STEP_S = 0.01

# A few inputs decide the reward. At equal variance, the many others would hide them.
_INPUT_GAINS = {
    "command": 2.5,
    "clock": 5.0,
    "velocity_m_s": 1.2,
    "spin_rad_s": 1.2,
    "gravity": 1.2,
    "joint_speed_rad_s": 0.6,
    "action": 0.7,
    "friction": 0.2,
    "added_mass": 0.2,
    "leg_drop_m": 0.2,
    "mass_offset_m": 0.2,
}
_ACTOR_CRITIC = {
    "input_gains": _INPUT_GAINS,
    "history_gain": 0.3,
    "action_gain": 10.0,
    "learning_rate": 3e-3,
    "actor_learning_rate": 1.4e-3,
    "cooling_steps": 100_000,
    "target_rate": 0.2,
    "noise_correlation": 0.6,
    "calming_steps": 1_000_000,
    "averaging_rate": 0.012,
    "warmup_steps": 2_000,
    "value_scale": 10.0,
}
_DETERMINISTIC_ACTOR = _ACTOR_CRITIC | {"saturation_penalty": 0.15, "exploration_noise": 0.3}

WALKING: Hyperparameters = {
    "neural": {
        "worlds": 96,
        "discount": 0.95,
        "return_steps": 1,
        "target_rate": 0.1,
        "cooling_steps": 2_000_000,
        "averaging_rate": 0.005,
        "replay_size": 250_000,
    },
    "on_policy": {
        "worlds": 64,
        "rollout_steps": 16,
        "batch_size": 256,
        "activation": "elu",
        "discount": 0.93,
        "gae_lambda": 0.6,
        "learning_rate": 3e-3,
        "target_kl": 0.12,
        "cooling_steps": 50_000,
        "entropy_coefficient": 0.002,
        "initial_std": 0.35,
    },
    "td3": _DETERMINISTIC_ACTOR,
    "ddpg": _DETERMINISTIC_ACTOR,
    "sac": _ACTOR_CRITIC | {"target_entropy": -0.1, "initial_temperature": 0.03},
}

# Changes for a robot with one or two feet, which needs a longer horizon and depends more on the
# motion of its trunk.
_BALANCING_ACTOR_CRITIC = {
    "input_gains": _INPUT_GAINS
    | {"clock": 3.0, "velocity_m_s": 1.5, "spin_rad_s": 1.5, "gravity": 1.5},
    "action_gain": 5.0,
    "discount": 0.955,
    "late_discount": 0.97,
    "learning_rate": 2.5e-3,
    "actor_learning_rate": 1e-3,
    "noise_correlation": 0.4,
    "value_scale": 8.0,
}
BALANCING: Hyperparameters = {
    "neural": {"discount": 0.97, "return_steps": 3},
    "sac": _BALANCING_ACTOR_CRITIC | {"entropy_rise": 0.6},
    "td3": _BALANCING_ACTOR_CRITIC,
    "ddpg": _BALANCING_ACTOR_CRITIC,
    "on_policy": {"discount": 0.97, "gae_lambda": 0.8},
}

# Changes for a robot with more feet. High entropy makes a trot robust, but causes slip early on.
_SHORT_EARLY_HORIZON = {"discount": 0.92, "late_discount": 0.95}
TROTTING: Hyperparameters = {
    "sac": _SHORT_EARLY_HORIZON | {"entropy_rise": 0.9},
    "td3": _SHORT_EARLY_HORIZON,
    "ddpg": _SHORT_EARLY_HORIZON,
}


def adapt_to_task(
    tables: Hyperparameters, task_class: type[Task], settings: TaskSettings
) -> Hyperparameters:
    """Return `tables` with a training step, and without gains for terms that the task lacks."""
    substeps = (settings.control_period_s or task_class.control_period_s) / TRAINING_STEP_S
    # A shorter step than the default is one that the robot needs.
    has_default_step = settings.physics_step_s == TaskSettings.parse({}).physics_step_s
    is_usable = has_default_step and math.isclose(substeps, round(substeps))
    terms = task_class.observations | task_class.critic_observations
    adapted = {}
    for name, table in tables.items():
        adapted[name] = table = dict(table)
        if is_usable and name in ("neural", "on_policy"):
            table.setdefault("training_step_s", TRAINING_STEP_S)
        if gains := table.get("input_gains"):
            table["input_gains"] = {term: gain for term, gain in gains.items() if term in terms}
    return adapted
