"""Tuned hyperparameters, as data.

An agent's `presets` maps a name to settings. "paper" is selected by the user. For "fast", these
entries apply in this order, where their condition holds:

| Name | Condition |
|---|---|
| fast | Always |
| third_party | The environment is not a `Task` |
| discrete | It is not a `Task`, and its actions are discrete |
| terminating, non_terminating | It is not a `Task`, and random actions do or do not terminate it |
| high_dimensional | It is not a `Task`, and has over 64 observations |
| cuda | Training is on a GPU |
| cuda_batched | Training is on a GPU, and the environment is a `Task` |
"""

from typing import Any

Presets = dict[str, dict[str, Any]]

# Disables every extension. Each agent's `paper` preset adds its published values.
PAPER_BASE: dict[str, Any] = {
    "worlds": 1,
    "updates": 1,
    "rms_norm": False,
    "return_steps": 1,
    "recency": 0,
    "normalise_observations": False,
    "normalise_rewards": False,
    "privileged": False,
    "averaging_rate": 1,
    "precision": "float32",
    "learner_threads": 2,
}

# Only a `Task` steps enough environments at once to keep a GPU busy.
CUDA: Presets = {
    "cuda": {"worlds": 32, "updates": 16, "batch_size": 512, "hidden": (256, 256)},
    "cuda_batched": {"worlds": 1024, "updates": 48, "batch_size": 2048, "replay_size": 2_000_000},
}

_THIRD_PARTY_BASE = {
    "worlds": 16,
    "updates": 2,
    "learning_rate": 2e-3,
    "actor_learning_rate": 2e-3,
    "cooling_steps": 100_000,
    "averaging_rate": 0.01,
}
THIRD_PARTY: Presets = {
    # n-step returns propagate a termination quickly, but are unbiased only for recent transitions.
    # A low discount favors high speed followed by termination, and a high one standing still.
    "terminating": _THIRD_PARTY_BASE
    | {"return_steps": 3, "recency": 3, "target_rate": 0.05, "averaging_rate": 0.004}
    | {"late_discount": 0.997, "expectile": 0.35},
    # Without terminations a poor posture is a local optimum. Short early episodes keep it from
    # filling the replay buffer.
    "non_terminating": _THIRD_PARTY_BASE
    | {"return_steps": 1, "rms_norm": False, "target_rate": 0.1, "early_episode_steps": 200}
    | {"discount": 0.975, "late_discount": 0.99, "lookahead": True},
    # With many inputs, narrow networks and a low expectile both stall.
    "high_dimensional": {
        "damp_jitter": True,
        "hidden": (256, 256),
        "learning_rate": 6e-4,
        "actor_learning_rate": 6e-4,
        "return_steps": 2,
        "recency": 1,
        "averaging_rate": 0.003,
        "discount": 0.99,
        "late_discount": 0,
        "expectile": 0.42,
    },
}

PPO_PRESETS: Presets = {
    "third_party": {"worlds": 16, "rollout_steps": 64, "batch_size": 256, "hidden": (64, 64)},
    # Until a sparse reward is found, standardized advantages are noise that lowers the entropy.
    "discrete": {"entropy_coefficient": 0.05},
    # Once terminations are rare, the policy drifts and forgets how to avoid them. Early resets
    # sample more initial states, and small updates limit the drift.
    "terminating": {"early_episode_steps": 200, "gae_lambda": 0.95, "target_kl": 0.01}
    | {"min_advantage_std": 0.03},
    # As for the off-policy agents, short early episodes and a low discount avoid poor postures.
    "non_terminating": {"rollout_steps": 128, "batch_size": 512, "hidden": (128, 128)}
    | {"discount": 0.97, "early_episode_steps": 200, "initial_std": 0.35}
    | {"gae_lambda": 0.8, "target_kl": 0.05, "cooling_steps": 2_000_000},
    "cuda_batched": {"worlds": 512, "batch_size": 2048, "hidden": (256, 256)},
    # Table 3 of the paper, for its MuJoCo tasks.
    "paper": {
        "worlds": 1,
        "rollout_steps": 2048,
        "epochs": 10,
        "batch_size": 64,
        "learning_rate": 3e-4,
        "hidden": (64, 64),
        "activation": "tanh",
        "rms_norm": False,
        "cooling_steps": 0,
        "gae_lambda": 0.95,
        "entropy_coefficient": 0,
        "target_kl": 0,
        "initial_std": 1,
        "max_grad_norm": 0.5,
        "privileged": False,
        "averaging_rate": 1,
        "precision": "float32",
    },
}
