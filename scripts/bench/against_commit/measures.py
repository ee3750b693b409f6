"""One measurement, in a process whose working directory is the checkout under test.

It prints a JSON number, and uses only what every release offers unless it checks first.
"""

import json
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym

import rlrobot

# Evaluations are this factor apart in training time, so that both versions have equal resolution.
FIRST_EVALUATION_S, EVALUATION_FACTOR = 4.0, 1.15
RATE_DURATION_S = 15


def train_compiled(env: str, out: Path, **arguments: Any) -> Any:
    """Train on the CPU, and wait for the compiler if the version would learn meanwhile."""
    try:
        return rlrobot.train(env, device="cpu", out=out, set={"uncompiled_steps": 0}, **arguments)
    except rlrobot.UsageError:
        return rlrobot.train(env, device="cpu", out=out, **arguments)


def measure_time_to_pass(out: Path, seed: int, env: str, limit_s: float) -> float:
    """Return the training time at the second pass of `flat` in a row, or `limit_s` if later."""
    run, has_passed = train_compiled(env, out, seed=seed, seconds=FIRST_EVALUATION_S), False
    while (seconds := run.record["seconds"]) < limit_s:
        passes = rlrobot.evaluate(run, "flat").results[0].passed
        if passes and has_passed:
            return seconds
        run = rlrobot.resume(run, seconds=min(EVALUATION_FACTOR * seconds, limit_s), device="cpu")
        has_passed = passes
    return limit_s


def measure_curriculum_rate(out: Path, seed: int) -> float:
    """Return the steps per second of training on the curriculum."""
    run = train_compiled(
        "Quadruped-v0", out, seed=seed, terrain="curriculum", seconds=RATE_DURATION_S
    )
    return run.record["steps"] / run.record["seconds"]


def measure_third_party_rate(out: Path, seed: int) -> float:
    """Return the steps per second of the 32 copies of Humanoid-v5 that training would step."""
    try:
        envs = import_module("rlrobot.mdp.parallel").make_parallel_envs("Humanoid-v5", 32, {}, 2)
    except ImportError:
        envs = gym.make_vec("Humanoid-v5", 32, "sync")
    envs.reset(seed=seed)
    start_s, step_count = time.perf_counter(), 0
    while (elapsed_s := time.perf_counter() - start_s) < RATE_DURATION_S / 3:
        envs.step(envs.action_space.sample())
        step_count += envs.num_envs
    envs.close()
    return step_count / elapsed_s


def measure_checkpoint_size(out: Path, seed: int) -> float:
    """Return the size in MB of the quadruped's checkpoint, with a full replay buffer."""
    settings = {"warmup_steps": 10**6, "compile": False, "judge_steps": 0}
    rlrobot.train("Quadruped-v0", seed=seed, steps=320_000, device="cpu", out=out, set=settings)
    return (out / "checkpoint.safetensors").stat().st_size / 1e6


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        print(globals()[sys.argv[1]](Path(directory, "run"), **json.loads(sys.argv[2])))
