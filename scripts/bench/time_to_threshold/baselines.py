"""Each library's hyperparameters for a task, by variant name."""

import math
from typing import Any, NamedTuple

from evaluator import QUADRUPED, THRESHOLDS

Variants = dict[str, dict[str, Any]]

# Stable-Baselines3's zoo (DLR-RM/rl-baselines3-zoo). Ant uses PPO's defaults.
PPO_KEYS = "batch_size gamma learning_rate ent_coef clip_range n_epochs gae_lambda max_grad_norm"
PUBLISHED_PPO = {
    "Hopper-v5": (32, 0.999, 9.80828e-5, 0.00229519, 0.2, 5, 0.99, 0.7, 0.835671),
    "Walker2d-v5": (32, 0.99, 5.05041e-5, 0.000585045, 0.1, 20, 0.95, 1, 0.871923),
    "HalfCheetah-v5": (64, 0.98, 2.0633e-5, 0.000401762, 0.1, 20, 0.92, 0.8, 0.58096),
}
PUBLISHED_SAC = {"num_envs": 1, "normalize": False, "learning_starts": 10_000}
# On HalfCheetah rlrobot schedules both upward. These approximate their values at 100,000 steps.
SHORT_HORIZON = {"gamma": 0.98, "episode_steps": 400}


def _get_discount(task: str) -> float:
    return 0.95 if task == QUADRUPED else 0.99


def _get_target_rate(task: str) -> float:
    """Return the Polyak coefficient for every two critic updates."""
    return 0.1 if task in (QUADRUPED, "HalfCheetah-v5") else 0.05


def _get_fast_target_rate(task: str) -> float:
    """Return rlrobot's Polyak coefficient on Gymnasium's robots, or slightly more."""
    return 0.15 if task == "HalfCheetah-v5" else 0.12


def get_sbx_sac_variants(task: str) -> Variants:
    tuned = {
        "num_envs": 64,
        "gradient_steps": 4,
        "learning_rate": 1e-3,
        "tau": 0.02,
        "gamma": _get_discount(task),
        "n_steps": 3,
        "policy_delay": 2,
        "learning_starts": 5_000,
        "ent_coef": "auto_0.2",
        "entropy_per_action": -0.5,
        "policy_kwargs": {"net_arch": [128, 128], "layer_norm": True},
    }
    # SBX updates its target at every critic update, and rlrobot at every second one.
    matched = tuned | {"tau": _get_target_rate(task) / 2}
    if task == QUADRUPED:
        matched |= {
            "num_envs": 96,
            "n_steps": 1,
            "entropy_per_action": -0.8,
            "buffer_size": 300_000,
        }
        late = matched | {"entropy_per_action": -0.1}
        return {"with our settings": matched, "with our late entropy": late, "tuned": tuned}
    matched |= {"num_envs": 16, "gradient_steps": 2, "learning_rate": 2e-3}
    fast, extra = {"tau": _get_fast_target_rate(task) / 2}, {}
    if task == "HalfCheetah-v5":
        matched |= {"n_steps": 1, "policy_kwargs": {"net_arch": [128, 128]}}
        short, delay = (
            matched | SHORT_HORIZON,
            {"num_envs": 32, "gradient_steps": 4, "policy_delay": 4},
        )
        extra["with our horizon too"] = short
        extra["and our fast target"] = short | fast
        extra["and our delay"] = short | fast | delay
        small = {"gradient_steps": 12, "batch_size": 128, "policy_kwargs": {"net_arch": [96, 96]}}
        extra["and our sizes"] = short | delay | small
    elif task == "Ant-v5":
        network = {"net_arch": [256, 256], "layer_norm": True}
        matched |= {"learning_rate": 6e-4, "n_steps": 2, "policy_kwargs": network}
        matched |= {"normalize": False}  # approximates our scaling of the contact forces
        extra["and our fast target"] = matched | fast
        sizes = {"num_envs": 32, "gradient_steps": 4, "policy_delay": 4, "batch_size": 128}
        extra = {"and our sizes": matched | fast | sizes} | extra
    else:
        matched |= {"buffer_size": 50_000}  # approximates our recency-weighted sampling
        # SBX does not scale rewards, so this approximates our initial temperature.
        extra["and our fast target"] = matched | fast | {"ent_coef": "auto_1"}
    return {"with our settings": matched, **extra, "tuned": tuned, "published": PUBLISHED_SAC}


def get_rltools_sac_variants(task: str) -> Variants:
    tuned = {"N_WARMUP_STEPS": 5_000, "GAMMA": _get_discount(task)}
    matched = {
        "OPTIMIZER_ALPHA": 2e-3,
        "CRITIC_POLYAK": 1 - _get_target_rate(task),
        "CRITIC_TRAINING_INTERVAL": 2,
        "ACTOR_TRAINING_INTERVAL": 4,
        "CRITIC_TARGET_UPDATE_INTERVAL": 4,
    }
    variants = {"with our settings": tuned | matched, "tuned": tuned}
    fast = {"CRITIC_POLYAK": 1 - _get_fast_target_rate(task)}
    if task == "HalfCheetah-v5":
        short = tuned | matched | SHORT_HORIZON
        short["GAMMA"] = short.pop("gamma")
        variants["with our horizon too"] = short
        variants["and our fast target"] = short | fast
        variants["and our delay"] = short | fast | {"ACTOR_TRAINING_INTERVAL": 8}
        widths = {"ACTOR_HIDDEN_DIM": 96, "CRITIC_HIDDEN_DIM": 96}
        variants["and our sizes"] = short | widths | {"ACTOR_TRAINING_INTERVAL": 8}
    elif task != QUADRUPED:
        variants["and our fast target"] = tuned | matched | fast
    if task == "Ant-v5":
        wide = {"ACTOR_HIDDEN_DIM": 256, "CRITIC_HIDDEN_DIM": 256, "OPTIMIZER_ALPHA": 6e-4}
        wide |= {"CRITIC_TRAINING_INTERVAL": 8, "ACTOR_TRAINING_INTERVAL": 32}
        wide |= {"CRITIC_TARGET_UPDATE_INTERVAL": 16}
        variants["and our sizes"] = tuned | fast | wide
    return variants


def get_sb3_ppo_variants(task: str) -> Variants:
    tuned = {"num_envs": 16, "n_steps": 256, "batch_size": 256, "gamma": _get_discount(task)}
    tuned |= {"normalize_rewards": True, "policy_kwargs": {"log_std_init": -1}}
    if task == QUADRUPED:
        variants = {"tuned": tuned, "with our settings": tuned | {"num_envs": 96, "n_steps": 48}}
        small = {"num_envs": 64, "n_steps": 16, "batch_size": 256, "gamma": 0.93, "gae_lambda": 0.6}
        large = {"num_envs": 128, "n_steps": 24, "gamma": 0.92}
        return {
            "as our PPO": _make_ppo_variant("ELU", 7e-4, ent_coef=0.002, **small),
            "with larger rollouts": _make_ppo_variant("ReLU", 1e-3, **large),
        } | variants
    published = {"num_envs": 1, "normalize_rewards": True}
    if task in PUBLISHED_PPO:
        keys = [*PPO_KEYS.split(), "vf_coef"]
        published |= dict(zip(keys, PUBLISHED_PPO[task], strict=True), n_steps=512)
    if task in ("Hopper-v5", "HalfCheetah-v5"):
        network = {"net_arch": [256, 256], "log_std_init": -2, "ortho_init": False}
        published |= {"policy_kwargs": network, "activation": "ReLU"}
    variants = {"tuned": tuned, "published": published}
    if task == "HalfCheetah-v5":
        variants["with our horizon"] = tuned | SHORT_HORIZON
        settings = {"num_envs": 16, "n_steps": 128, "gamma": 0.97, "ent_coef": 0.01}
        settings |= {"episode_steps": 400}
        variants = {
            "as our PPO": _make_ppo_variant("ReLU", 1e-3, **settings),
            "with a lower rate": _make_ppo_variant("ReLU", 5e-4, **settings),
        } | variants
    return variants


def _make_ppo_variant(activation: str, learning_rate: float, **settings: Any) -> dict[str, Any]:
    """Return rlrobot's PPO settings, with a constant learning rate near its adaptive one."""
    network = {"net_arch": [128, 128], "log_std_init": math.log(0.35)}
    shared = {"batch_size": 512, "n_epochs": 5, "gae_lambda": 0.8, "max_grad_norm": 1}
    shared |= {"normalize_rewards": True, "activation": activation, "policy_kwargs": network}
    return shared | {"learning_rate": learning_rate} | settings


def get_sb3_sac_variants(task: str) -> Variants:
    return {"default": {"num_envs": 1, "normalize": False}}


RLROBOT = {
    "rlrobot": lambda task: {"default": {"agent": "sac"}},
    "rlrobot, float32": lambda task: {"default": {"agent": "sac", "precision": "float32"}},
    "rlrobot PPO": lambda task: {"default": {"agent": "ppo"}},
}
TUNED_BASELINES = {
    "SBX SAC": get_sbx_sac_variants,
    "RLtools SAC": get_rltools_sac_variants,
    "SB3 PPO": get_sb3_ppo_variants,
}
SINGLE_SEED_BASELINES = {"SB3 SAC": get_sb3_sac_variants}
LIBRARIES = RLROBOT | TUNED_BASELINES | SINGLE_SEED_BASELINES


class Comparison(NamedTuple):
    reference: str  # our entry in LIBRARIES, whose median sets the baselines' time limit
    libraries: tuple[str, ...]
    tasks: tuple[str, ...]


COMPARISONS = {
    "sac": Comparison(
        "rlrobot",
        ("rlrobot, float32", *TUNED_BASELINES, *SINGLE_SEED_BASELINES, "cold cache"),
        tuple(THRESHOLDS),
    ),
    "ppo": Comparison("rlrobot PPO", ("SB3 PPO",), (QUADRUPED, "HalfCheetah-v5")),
}
