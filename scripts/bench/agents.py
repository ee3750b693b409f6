"""The training time until each agent, with its default settings, reaches each task's goal.

    python scripts/bench/agents.py [--envs ID ...] [--agents NAME ...] [--seeds K ...]

Training pauses for an evaluation at every twelfth of the time limit, or every 10 s if that is
sooner. The reported time is that of the first of two consecutive evaluations that meet the goal.
Startup, compilation and evaluation are excluded.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from rlrobot.core.machine import get_thread_count
from rlrobot.evaluation.evaluator import Evaluator
from rlrobot.evaluation.results import EvalResult
from rlrobot.mdp.registry import find_environment
from rlrobot.runs.config import resolve_config
from rlrobot.training.runner import Runner

TABULAR, CONTINUOUS = ["sarsa", "q-learning"], ["ddpg", "td3", "sac"]


@dataclass(frozen=True)
class Goal:
    envs: list[str]
    agents: list[str]
    is_met: Callable[[EvalResult], bool]
    limit_s: float


def make_success_test(rate: float) -> Callable[[EvalResult], bool]:
    return lambda result: result.success >= rate


def make_return_test(min_return: float) -> Callable[[EvalResult], bool]:
    return lambda result: result.return_mean >= min_return


def is_precise(result: EvalResult) -> bool:
    return result.measures["within_half_degree"] >= 0.95 and result.medians["error_deg"] <= 0.1


GOALS = [
    Goal(["CartBalance-v0"], [*TABULAR, "dqn", *CONTINUOUS, "ppo"], make_success_test(0.95), 30),
    Goal(["CartSwingUp-v0", "CartStop-v0"], TABULAR, make_success_test(0.7), 120),
    Goal(
        ["CartSwingUp-v0", "CartStop-v0"], ["dqn", *CONTINUOUS, "ppo"], make_success_test(0.9), 60
    ),
    Goal(["Door-v0"], [*TABULAR, "dqn", "ddpg", "ppo"], make_success_test(0.9), 60),
    Goal(["Door-v0"], ["td3", "sac"], is_precise, 60),
    Goal(["Hopper-v0", "Biped-v0", "Quadruped-v0"], ["td3", "sac"], make_success_test(0.9), 180),
    Goal(["Hopper-v0", "Biped-v0", "Quadruped-v0"], ["ddpg"], make_success_test(0.9), 360),
    Goal(["Quadruped-v0"], ["ppo"], make_success_test(0.9), 360),
    Goal(["Biped-v0"], ["dqn"], make_success_test(0.9), 600),
    Goal(["Humanoid-v0"], ["sac"], make_success_test(0.9), 900),
    Goal(["CartPole-v1"], ["dqn", "ppo"], make_return_test(475), 30),
    Goal(["Pendulum-v1"], [*CONTINUOUS, "ppo"], make_return_test(-200), 30),
    Goal(["Acrobot-v1"], ["ppo"], make_return_test(-100), 60),
    Goal(["InvertedDoublePendulum-v5"], ["ppo"], make_return_test(9100), 60),
]


def measure_time_to_goal(env: str, agent: str, seed: int, goal: Goal) -> str:
    run_config = resolve_config(env, {"agent": agent, "seed": seed}, None, (), "cpu")
    interval_s, trained_s, met_at_s = min(goal.limit_s / 12, 10), 0.0, None
    with closing(Runner(env, run_config, "cpu", get_thread_count(None))) as runner:
        while trained_s < goal.limit_s or met_at_s:
            start_s = time.perf_counter()
            while time.perf_counter() - start_s < interval_s:
                runner.step()
            trained_s += interval_s
            (result,) = Evaluator(runner.export_policy(), env, run_config).evaluate()
            if goal.is_met(result) and met_at_s:
                return f"{met_at_s:g}"
            met_at_s = trained_s if goal.is_met(result) else None
    return f"over {goal.limit_s:g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+")
    parser.add_argument("--agents", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    print("| Task | Agent | Limit, s | Seconds, by seed |\n|---|---|---|---|")
    for goal in GOALS:
        for env in (name for name in goal.envs if name in (arguments.envs or goal.envs)):
            for agent in (
                name for name in goal.agents if name in (arguments.agents or goal.agents)
            ):
                env_id = find_environment(env)
                times = [
                    measure_time_to_goal(env_id, agent, seed, goal) for seed in arguments.seeds
                ]
                print(f"| {env} | {agent} | {goal.limit_s:g} | {' / '.join(times)} |", flush=True)


if __name__ == "__main__":
    main()
