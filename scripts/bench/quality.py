"""The return of the default settings after a million steps, and its drop from the run's best.

    python scripts/bench/quality.py [--envs ID ...] [--agents NAME ...] [--seeds K ...] [--jobs N]

Each run has one core, and is evaluated over 10 episodes at every tenth of its steps. The default
takes about an hour on two cores.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import product
from multiprocessing import get_context

from rlrobot.core.machine import get_thread_count
from rlrobot.evaluation.evaluator import Evaluator
from rlrobot.runs.config import resolve_config
from rlrobot.training.runner import Runner

ENVS = "Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Ant-v5"
EVALUATION_COUNT, EPISODES = 10, 10


def measure_returns(
    env: str, agent: str, seed: int, steps: int, settings: list[str]
) -> list[float]:
    run_config = resolve_config(env, {"agent": agent, "seed": seed}, None, settings, "cpu")
    curve = []
    with closing(Runner(env, run_config, "cpu", 1)) as runner:
        for index in range(1, EVALUATION_COUNT + 1):
            while runner.steps < steps * index / EVALUATION_COUNT:
                runner.step()
            evaluator = Evaluator(runner.export_policy(), env, run_config, EPISODES, threads=1)
            (result,) = evaluator.evaluate()
            curve.append(result.return_mean)
    print(f"{env} {agent} {seed}:", *(f"{mean:.5g}" for mean in curve), file=sys.stderr, flush=True)
    return curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=ENVS)
    parser.add_argument("--agents", nargs="+", default=["sac", "td3"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[81, 82, 83])
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--jobs", type=int, default=get_thread_count(None))
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        rows = {
            row: [
                pool.submit(measure_returns, *row, seed, arguments.steps, arguments.set)
                for seed in arguments.seeds
            ]
            for row in product(arguments.envs, arguments.agents)
        }
        print("| Task | Agent | Last return, by seed | Below its own best |\n|---|---|---|---|")
        for (env, agent), jobs in rows.items():
            curves = [job.result() for job in jobs]
            last = " / ".join(f"{curve[-1]:,.0f}" for curve in curves)
            drops = " / ".join(f"{abs(1 - curve[-1] / max(curve)):.0%}" for curve in curves)
            print(f"| {env} | `{agent}` | {last} | {drops} |", flush=True)


if __name__ == "__main__":
    main()
