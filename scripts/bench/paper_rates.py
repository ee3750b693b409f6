"""Steps per second with the `paper` preset, beside Stable-Baselines3 and SBX at the same sizes.

python scripts/bench/paper_rates.py [AGENT ...]    (it needs `pip install .[bench]`)
"""

import statistics
import sys
from collections.abc import Callable
from contextlib import closing
from types import ModuleType

import sbx
import stable_baselines3 as sb3
from timing import measure_calls_per_s

from rlrobot.core.machine import get_thread_count
from rlrobot.runs.config import RunConfig, resolve_config
from rlrobot.training.runner import Runner

ENVS = dict.fromkeys(["sac", "td3", "ddpg", "ppo"], "HalfCheetah-v5") | {"dqn": "CartPole-v1"}
WARMUP_STEPS = 500
STEPS_PER_CALL = 100  # PPO is timed in whole rollouts instead
DURATION_S, REPEAT_COUNT = 2, 3


def measure_steps_per_s(take_steps: Callable[[int], object], run_config: RunConfig) -> float:
    rollout_steps = run_config.learning.get("rollout_steps")
    take_steps(rollout_steps or WARMUP_STEPS + STEPS_PER_CALL)  # all compilation happens here
    step_count = rollout_steps or STEPS_PER_CALL
    return step_count * measure_calls_per_s(lambda: take_steps(step_count), DURATION_S)


def measure_rlrobot(run_config: RunConfig) -> float:
    with closing(Runner(run_config.env, run_config, "cpu", get_thread_count(None))) as runner:
        return measure_steps_per_s(lambda steps: [runner.step() for _ in range(steps)], run_config)


def measure_baseline(library: ModuleType, run_config: RunConfig) -> float:
    learning = run_config.learning
    kwargs = {"batch_size": learning["batch_size"]}
    kwargs["policy_kwargs"] = {"net_arch": list(learning["hidden"])}
    if run_config.agent == "ppo":
        kwargs |= {"n_steps": learning["rollout_steps"], "n_epochs": learning["epochs"]}
    else:
        kwargs |= {"train_freq": round(1 / learning["updates"]), "learning_starts": WARMUP_STEPS}
    if run_config.agent == "dqn":  # our final epsilon: a greedy action costs them a forward pass
        kwargs["exploration_final_eps"] = learning["final_exploration"]
    algorithm_class = getattr(library, run_config.agent.upper())
    model = algorithm_class("MlpPolicy", run_config.env, device="cpu", **kwargs)
    return measure_steps_per_s(lambda n: model.learn(n, reset_num_timesteps=False), run_config)


def main(agents: list[str]) -> None:
    print("| Steps per second | rlrobot | Stable-Baselines3 | SBX |\n|---|---|---|---|")
    for agent in agents:
        overrides = {} if agent == "ppo" else {"warmup_steps": WARMUP_STEPS}
        arguments = {"agent": agent, "preset": "paper"}
        config = resolve_config(ENVS[agent], arguments, None, overrides, "cpu")
        samples = [
            (measure_rlrobot(config), measure_baseline(sb3, config), measure_baseline(sbx, config))
            for _ in range(REPEAT_COUNT)
        ]
        rates = map(statistics.median, zip(*samples, strict=True))
        print(f"| `{agent}` | {' | '.join(f'{rate:,.0f}' for rate in rates)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(ENVS))
