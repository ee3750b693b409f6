"""Train Stable-Baselines3's PPO and rlrobot's SAC for equal time, and report them side by side.

python scripts/compare_with_sb3.py [SECONDS] [--seed 0]
"""

import argparse
import math
import time
from collections.abc import Callable

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import rlrobot
from rlrobot.integrations.sb3 import make_policy_function, make_vec_env

ENV_ID, NUM_ENVS = "Quadruped-v0", 64
# The best PPO variant of the time-to-threshold benchmark on this task.
PPO_SETTINGS = {
    "n_steps": 16,
    "batch_size": 256,
    "n_epochs": 5,
    "learning_rate": 7e-4,
    "gamma": 0.93,
    "gae_lambda": 0.6,
    "ent_coef": 0.002,
    "max_grad_norm": 1,
    "policy_kwargs": {
        "net_arch": [128, 128],
        "activation_fn": torch.nn.ELU,
        "log_std_init": math.log(0.35),
    },
}


def train_sb3_ppo(seconds: float, seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """Train PPO for `seconds`, and return its policy from a batch of observations to actions."""
    # The same physics step as rlrobot's agents train with.
    envs = make_vec_env(ENV_ID, NUM_ENVS, training_step_s=0.01)
    envs = VecNormalize(envs, gamma=PPO_SETTINGS["gamma"])
    model = PPO("MlpPolicy", envs, seed=seed, device="cpu", **PPO_SETTINGS)
    deadline_s = time.perf_counter() + seconds
    model.learn(10**12, callback=lambda *_: time.perf_counter() < deadline_s)
    envs.close()
    return make_policy_function(model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("seconds", nargs="?", type=float, default=90, help="for each library")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    budget = {"seconds": arguments.seconds, "seed": arguments.seed}
    run = rlrobot.train(ENV_ID, "sac", device="cpu", set={"uncompiled_steps": 0}, **budget)
    policy_function = train_sb3_ppo(arguments.seconds, arguments.seed)
    policies = {"SB3 PPO": policy_function, "rlrobot SAC": run}
    print(rlrobot.report(policies, env=ENV_ID, out="comparison.html"))
