"""rlrobot's overhead over bare physics, and over the arithmetic of its matrix multiplications.

python scripts/bench/overhead.py [environments] [tabular] [training]
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context

import gymnasium as gym
import numpy as np
import torch
from mujoco.batch import Batch
from threadpoolctl import threadpool_limits
from timing import measure_call_s
from torch.utils.flop_counter import FlopCounterMode

import rlrobot
from rlrobot.core.machine import get_thread_count
from rlrobot.runs.config import resolve_config
from rlrobot.training.runner import Runner

QUADRUPED = "rlrobot/Quadruped-v0"
WARMUP_VECTOR_STEPS = 25
TIMED_ENV_STEPS = 50_000
STEPS_PER_UPDATE = 24  # as in the quadruped's default settings


def measure_step_times_s(
    num_envs: int, terrain: str, threads: int, step_s: float = 0
) -> np.ndarray:
    """Return the duration of a quadruped's vector step, and of `Batch.step` from the same state."""
    envs = gym.make_vec(
        QUADRUPED, num_envs, terrain=terrain, threads=threads, training_step_s=step_s
    )
    policy = rlrobot.load(f"pretrained:quadruped-{terrain.partition(':')[0]}")
    observation, _ = envs.reset(seed=0)
    # Stagger the episodes, so that resets are spread evenly as in a long run.
    envs.task.steps[:] = np.linspace(0, envs.task.episode_steps, num_envs, endpoint=False)
    simulation = envs.task.worlds
    batch, times_s = Batch(simulation.model, num_envs, threads), []
    for _ in range(WARMUP_VECTOR_STEPS + TIMED_ENV_STEPS // num_envs):
        for field, values in simulation.state_dict()["model"].items():
            if field.startswith(("geom_", "bvh_")):  # each environment's terrain
                batch.expand(field)[:] = values
        action, batch.state[:] = policy(observation), simulation.batch.state
        batch.ctrl[:] = envs.task.robot.pose_rad + envs.task.robot.range_rad * action
        physics_s = measure_call_s(lambda: batch.step(nstep=simulation.substeps))
        start_s = time.perf_counter()
        observation = envs.step(action)[0]
        times_s.append((time.perf_counter() - start_s, physics_s))
    return np.mean(times_s[WARMUP_VECTOR_STEPS:], axis=0)


def print_env_overhead() -> None:
    for terrain in ("flat", "rough:0.1"):
        env_rate, physics_rate = 256 / measure_step_times_s(256, terrain, get_thread_count(None))
        rates = f"{env_rate:,.0f} of {physics_rate:,.0f} steps/s"
        print(f"256 environments, {terrain}: {rates}, {env_rate / physics_rate:.0%}")


def measure_env_time_fraction(env: str, agent: str) -> float:
    """Return the fraction of a training step that is spent in the environment."""
    run_config = resolve_config(env, {"agent": agent}, None, (), "cpu")
    with closing(Runner(env, run_config, "cpu", get_thread_count(None))) as runner:
        measure_call_s(runner.step, 150)
        step_envs, times_s = runner.envs.step, []

        def time_step(action: np.ndarray) -> object:
            start_s, result = time.perf_counter(), step_envs(action)
            times_s.append(time.perf_counter() - start_s)
            return result

        runner.envs.step = time_step
        total_s = measure_call_s(runner.step, 600)
    return float(np.mean(times_s) / total_s)


def print_tabular_overhead() -> None:
    for env in ("rlrobot/CartSwingUp-v0", "rlrobot/Door-v0", "MountainCar-v0"):
        for agent in ("sarsa", "q-learning"):
            fraction = measure_env_time_fraction(env, agent)
            print(f"{agent} on {env}: {fraction:.0%} of the environment's rate")


def profile_training(num_envs: int) -> str:
    """Return a table row of microseconds for each environment step, at the default update ratio."""
    threadpool_limits(1, "blas")
    settings = {"uncompiled_steps": 0, "worlds": num_envs, "updates": num_envs / STEPS_PER_UPDATE}
    run_config = resolve_config(QUADRUPED, {}, None, settings, "cpu")
    with closing(Runner(QUADRUPED, run_config, "cpu", 2)) as runner:
        algorithm, vector_steps = runner.algorithm, TIMED_ENV_STEPS // num_envs
        while runner.steps < run_config.learning["replay_size"]:
            runner.step()
        total_s = measure_call_s(runner.step, vector_steps)
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        algorithm.synchronize()
        acting_s = measure_call_s(algorithm.act_executor, vector_steps)
        call_count = run_config.learning["updates"] / algorithm.model.updates_per_call
        learning_s = call_count * measure_call_s(algorithm.update_executor, 500)

        with FlopCounterMode(display=False) as counter:
            trace = algorithm.update_executor.graph.trace
            trace.graph(*trace.inputs)
        matrix = torch.ones(512, 512, dtype=algorithm.matmul_dtype)
        flop_s = min(measure_call_s(lambda: matrix @ matrix, 20) for _ in range(10)) / (2 * 512**3)
        matmul_s = call_count * counter.get_total_flops() * flop_s
    env_times_s = measure_step_times_s(num_envs, "flat", 1, run_config.learning["training_step_s"])
    times_s = total_s, acting_s, *env_times_s, learning_s, matmul_s
    cells = " | ".join(f"{1e6 * time_s / num_envs:.0f}" for time_s in times_s)
    return f"| {num_envs:,} | {cells} | {peak_mb:,.0f} | {1e-9 / flop_s:.0f} |"


def print_training_profile() -> None:
    print("| Environments | Total | Acting | Environment | Bare physics | Learning | Bare matmul |")
    print("(microseconds for each environment step), then peak MB and the matmul GFLOP/s")
    for num_envs in (16, 256, 4096):
        # A new process, so that the peak memory is that of this row alone.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            print(pool.submit(profile_training, num_envs).result(), flush=True)


BENCHMARKS = {
    "environments": print_env_overhead,
    "tabular": print_tabular_overhead,
    "training": print_training_profile,
}

if __name__ == "__main__":
    threadpool_limits(1, "blas")
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
