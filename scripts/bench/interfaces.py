"""The speed of the quadruped's environment, policy and video, through the public interfaces.

python scripts/bench/interfaces.py runs/dog
"""

import sys
import tempfile
import time

import gymnasium as gym
import numpy as np
from timing import measure_calls_per_s

import rlrobot

QUADRUPED = "rlrobot/Quadruped-v0"


def print_vector_env_rate(num_envs: int, terrain: str) -> None:
    envs = gym.make_vec(QUADRUPED, num_envs, terrain=terrain)
    envs.reset(seed=0)
    rng = np.random.default_rng(0)

    def step() -> None:
        envs.step(rng.uniform(-0.3, 0.3, (num_envs, 12)))

    for _ in range(10):
        step()
    steps_per_s = num_envs * measure_calls_per_s(step)
    print(f"gym.make_vec, {num_envs} environments, {terrain}: {steps_per_s:,.0f} steps/s")


def main(run: str) -> None:
    env, policy = gym.make(QUADRUPED), rlrobot.load(run)
    observation, _ = env.reset(seed=0)
    print(f"policy: {1e6 / measure_calls_per_s(lambda: policy(observation)):.0f} microseconds")
    print(f"gym.make: {measure_calls_per_s(lambda: env.step(np.zeros(12))):,.0f} steps/s")
    for num_envs in (16, 256, 4096):
        print_vector_env_rate(num_envs, "flat")
    print_vector_env_rate(256, "rough:0.1")
    with tempfile.TemporaryDirectory() as directory:
        for name in ("clip.mp4", "clip.gif"):
            start_s = time.perf_counter()
            rlrobot.render(run, "rough:0.1", seconds=10, out=f"{directory}/{name}")
            print(f"10 s of 640x480 {name}: {time.perf_counter() - start_s:.1f} s")


if __name__ == "__main__":
    main(sys.argv[1])
