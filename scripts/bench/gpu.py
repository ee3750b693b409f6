"""Tests and times training on a CUDA GPU, in about 10 minutes. It needs `pip install .[bench]`.

python scripts/bench/gpu.py [--json results.json]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import stable_baselines3 as sb3
import torch
from timing import measure_calls_per_s

import rlrobot
from rlrobot.core.machine import get_thread_count
from rlrobot.runs.config import resolve_config
from rlrobot.training.runner import Runner

TESTS = Path(__file__).parents[2] / "tests" / "training" / "test_cuda.py"
SEEDS = 0, 1, 2
# Training time within each launch. The clock covers the whole process, from start to exit.
WALKER_SECONDS = {"Quadruped-v0": 5, "Humanoid-v0": 20}
OTHER_AGENTS = {"td3": "Quadruped-v0", "ddpg": "Quadruped-v0", "ppo": "Quadruped-v0"}
OTHER_AGENTS |= {"dqn": "Biped-v0"}
OTHER_AGENT_SECONDS = 10
THIRD_PARTY_ENVS, THIRD_PARTY_SECONDS = ("Walker2d-v5", "HalfCheetah-v5"), 20
# The same networks, batch and float32 precision for both libraries.
HIDDEN, BATCH = (256, 256), 256
ENVS = {"sac": "HalfCheetah-v5", "td3": "HalfCheetah-v5", "ddpg": "HalfCheetah-v5"}
ENVS |= {"dqn": "CartPole-v1"}
UPDATES_PER_CALL = 64
FILL_STEPS = 2_000


def launch_training(temp_directory: Path, env: str, *options: object) -> tuple[rlrobot.Run, float]:
    """Run `rlrobot train` in a subprocess. Return the run and the seconds from launch to exit."""
    out = tempfile.mkdtemp(dir=temp_directory)
    arguments = ["train", env, "--device", "cuda", "--out", out, *map(str, options)]
    start_s = time.perf_counter()
    subprocess.run([sys.executable, "-m", "rlrobot", *arguments], check=True, stdout=sys.stderr)
    elapsed_s = time.perf_counter() - start_s
    run = rlrobot.Run(out)
    if not run.record["hardware"]["compiled"]:
        sys.exit(f"{env} was not compiled.")
    return run, elapsed_s


def measure_rate(function: Callable[[], object], count_per_call: int) -> float:
    """Return the median count per second over five intervals of 0.5 s, after a warm-up."""
    rates = [
        measure_calls_per_s(lambda: (function(), torch.cuda.synchronize()), 0.5) for _ in range(6)
    ]
    return count_per_call * statistics.median(rates[1:])


def measure_rlrobot_updates_per_s(agent: str) -> float:
    settings = {"hidden": HIDDEN, "batch_size": BATCH, "warmup_steps": FILL_STEPS}
    run_config = resolve_config(
        ENVS[agent], {"agent": agent, "preset": "paper"}, None, settings, "cuda"
    )
    with closing(Runner(ENVS[agent], run_config, "cuda", 1)) as runner:
        while runner.steps < FILL_STEPS:
            runner.step()
        call_count = UPDATES_PER_CALL // runner.algorithm.model.updates_per_call
        return measure_rate(lambda: runner.algorithm.update_executor(call_count), UPDATES_PER_CALL)


def measure_sb3_updates_per_s(agent: str) -> float:
    model = getattr(sb3, agent.upper())(
        "MlpPolicy",
        ENVS[agent],
        batch_size=BATCH,
        learning_starts=FILL_STEPS,
        policy_kwargs={"net_arch": list(HIDDEN)},
        device="cuda",
    )
    model.learn(FILL_STEPS)
    return measure_rate(lambda: model.train(UPDATES_PER_CALL, BATCH), UPDATES_PER_CALL)


def benchmark_walker(
    temp_directory: Path, env: str, seed: int, agent: str = "sac"
) -> dict[str, object]:
    seconds = WALKER_SECONDS[env] if agent == "sac" else OTHER_AGENT_SECONDS
    run, launch_s = launch_training(
        temp_directory, env, "--seconds", seconds, "--seed", seed, "--agent", agent
    )
    (result,) = rlrobot.evaluate(run, "flat")
    return {
        "launch_to_exit_s": round(launch_s, 1),
        "steps": run.record["steps"],
        "success": result.success,
        "slip_m_s": round(result.measures["slip_m_s"], 3),
    }


def benchmark_third_party_env(temp_directory: Path, env: str, *options: object) -> dict[str, int]:
    run, _ = launch_training(temp_directory, env, *options)
    (result,) = rlrobot.evaluate(run, episodes=10)
    steps_per_s = run.record["steps"] / run.record["seconds"]
    return {"steps_per_s": round(steps_per_s), "return": round(result.return_mean)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="also write the results here")
    arguments, start_s, results = parser.parse_args(), time.perf_counter(), {}

    def record_result(name: str, value: object) -> None:
        print(f"{name}: {value}", flush=True)
        results[name] = value
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=2))

    record_result("machine", f"{torch.cuda.get_device_name()}, {get_thread_count(None)} cores")
    record_result("versions", f"torch {torch.__version__}, Stable-Baselines3 {sb3.__version__}")
    with tempfile.TemporaryDirectory() as directory:
        temp_directory = Path(directory)
        for variable in ("RLROBOT_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
            os.environ[variable] = str(temp_directory / variable)
        # Python's bytecode is cached too, as after `pip install`. Some images leave it out.
        os.environ["PYTHONPYCACHEPREFIX"] = str(temp_directory / "bytecode")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        record_result(
            "Quadruped-v0, cold cache", benchmark_walker(temp_directory, "Quadruped-v0", SEEDS[0])
        )

        # Nothing is timed while the checks run and the other graphs compile.
        with ThreadPoolExecutor() as pool:
            commands = [("Humanoid-v0",), ("HalfCheetah-v5", "--preset", "paper")]
            commands += [(env, "--agent", agent) for agent, env in OTHER_AGENTS.items()]
            commands += [(env,) for env in THIRD_PARTY_ENVS]
            compile_jobs = [
                pool.submit(launch_training, temp_directory, *command, "--steps", 1)
                for command in commands
            ]
            checks = subprocess.run([sys.executable, "-m", "pytest", "-q", TESTS])
            for job in compile_jobs:
                job.result()
        record_result("checks", "failed" if checks.returncode else "passed")

        for env in WALKER_SECONDS:
            for seed in SEEDS:
                record_result(f"{env}, seed {seed}", benchmark_walker(temp_directory, env, seed))
        for agent, env in OTHER_AGENTS.items():
            record_result(f"{env}, {agent}", benchmark_walker(temp_directory, env, SEEDS[0], agent))
        for env in THIRD_PARTY_ENVS:
            record_result(
                env,
                benchmark_third_party_env(temp_directory, env, "--seconds", THIRD_PARTY_SECONDS),
            )
        record_result(
            "sac, paper",
            benchmark_third_party_env(
                temp_directory, "HalfCheetah-v5", "--preset", "paper", "--steps", 10**5
            ),
        )
        for agent in ENVS:
            rlrobot_rate = measure_rlrobot_updates_per_s(agent)
            sb3_rate = measure_sb3_updates_per_s(agent)
            rates = {
                "rlrobot": round(rlrobot_rate),
                "sb3": round(sb3_rate),
                "ratio": round(rlrobot_rate / sb3_rate, 1),
            }
            record_result(f"{agent}, updates per second", rates)
    record_result("benchmark_s", round(time.perf_counter() - start_s))
    sys.exit(checks.returncode)


if __name__ == "__main__":
    main()
