"""Answers the setting names of Stable-Baselines3, rsl_rl, mjlab and CleanRL with rlrobot's."""

from collections.abc import Iterable

from rlrobot.core.errors import UsageError, make_unknown_name_error, normalize_name

# For each of rlrobot's settings, what other libraries call it.
FOREIGN_NAMES = {
    "steps": "total_timesteps n_timesteps timesteps max_iterations",
    "worlds": "num_envs n_envs",
    "discount": "gamma discount_factor",
    "target_rate": "tau polyak",
    "replay_size": "buffer_size replay_buffer_size",
    "final_exploration": "epsilon exploration_final_eps end_e",
    "exploration_steps": "exploration_fraction",
    "warmup_steps": "learning_starts",
    "updates": "gradient_steps train_freq utd_ratio",
    "return_steps": "n_steps n_step nstep",
    "hidden": "net_arch hidden_dims actor_hidden_dims critic_hidden_dims policy_kwargs",
    "activation": "activation_fn",
    "learning_rate": "lr q_lr critic_lr alpha",
    "actor_learning_rate": "policy_lr actor_lr",
    "initial_temperature": "ent_coef alpha",
    "critics": "n_critics num_critics",
    "policy_delay": "policy_frequency",
    "exploration_noise": "action_noise",
    "smoothing_noise": "target_policy_noise policy_noise",
    "smoothing_clip": "target_noise_clip noise_clip",
    "target_interval": "target_update_interval target_network_frequency",
    "rollout_steps": "n_steps num_steps num_steps_per_env",
    "epochs": "n_epochs num_learning_epochs update_epochs",
    "batch_size": "num_mini_batches num_minibatches minibatch_size",
    "gae_lambda": "lam",
    "clip_range": "clip_param clip_coef epsilon",
    "entropy_coefficient": "ent_coef entropy_coef",
    "target_kl": "desired_kl",
    "initial_std": "init_noise_std log_std_init",
    "normalise_observations": "norm_obs normalize empirical_normalization actor_obs_normalization",
    "normalise_rewards": "norm_reward",
    "judge_steps": "eval_freq",
    "checkpoint_s": "save_freq save_interval",
    "control_period_s": "decimation",
    "physics_step_s": "dt timestep",
    "history": "history_length",
}
# The names whose value must be converted.
CONVERSIONS = {
    "max_iterations": "iterations x worlds x rollout_steps",
    "exploration_fraction": "a number of steps, not a fraction of the budget",
    "train_freq": "gradient steps for each step of all environments",
    "utd_ratio": "gradient steps for each step of all environments",
    "polyak": "1 - polyak",
    "num_mini_batches": "worlds x rollout_steps / num_mini_batches",
    "num_minibatches": "worlds x rollout_steps / num_minibatches",
    "log_std_init": "exp(log_std_init)",
    "save_freq": "seconds",
    "save_interval": "seconds",
    "decimation": "decimation x physics_step_s",
}


def make_unknown_setting_error(key: str, valid_names: Iterable[str]) -> UsageError:
    """Return the error for the unknown `key`, with its equivalent among `valid_names`."""
    valid_names, foreign_name = list(valid_names), normalize_name(key)
    equivalents = [name for name, others in FOREIGN_NAMES.items() if foreign_name in others.split()]
    if available := [name for name in equivalents if name in valid_names]:
        conversion = (
            f", which is {CONVERSIONS[foreign_name]}" if foreign_name in CONVERSIONS else ""
        )
        answer = f"rlrobot calls it {' or '.join(available)}{conversion}."
    elif equivalents:
        answer = f"rlrobot calls it {' or '.join(equivalents)}, which does not apply here."
    else:
        return make_unknown_name_error("setting", key, valid_names)
    return UsageError(f"Unknown setting {key!r}. {answer}")
