"""Periodic evaluation: scores a policy on its training conditions and seeds, not on the course."""

from contextlib import closing
from typing import NamedTuple

import numpy as np

from rlrobot.evaluation.episode_runner import EpisodeRunner
from rlrobot.inference.policy import Policy
from rlrobot.mdp.factory import get_eval_suite
from rlrobot.mdp.registry import Environment
from rlrobot.runs.config import RunConfig

MIN_EPISODES = 5


class TrainingScore(NamedTuple):
    """The result of one periodic evaluation."""

    success_rate: float | None  # None if the environment reports no success
    mean_return: float
    step_count: int  # summed over the episodes


def evaluate_training_conditions(
    env: Environment, config: RunConfig, policy: Policy, threads: int
) -> TrainingScore:
    """Run the deterministic `policy` for the same episodes at every call, and return its score."""
    env_kwargs = config.task | get_eval_suite(env, config.task).get_periodic_eval_settings()
    runner = EpisodeRunner.create(env, lambda _: env_kwargs, policy, config.seed, threads)
    runner.use_eval_seeds = False
    with closing(runner):
        for episodes in runner.iterate_batches(max(runner.batch_size, MIN_EPISODES)):
            for _ in runner.run_episodes(episodes):
                pass
    metrics = list(runner.episode_metrics.values())
    success, returns, lengths = (
        [episode.get(name, 0) for episode in metrics] for name in ("success", "return", "steps")
    )
    has_success = any("success" in episode for episode in metrics)
    success_rate = float(np.mean(success)) if has_success else None
    return TrainingScore(success_rate, float(np.mean(returns)), int(sum(lengths)))
