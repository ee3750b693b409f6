"""Evaluates a policy on difficulty sweeps."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path

from threadpoolctl import threadpool_limits

from rlrobot.core.errors import require_range
from rlrobot.core.logging import logger
from rlrobot.core.machine import get_thread_count
from rlrobot.evaluation.episode_runner import MAX_EPISODE_STEPS, EpisodeRunner
from rlrobot.evaluation.external_policy import Actor
from rlrobot.evaluation.results import DifficultyLimit, EvalResult, EvalResults
from rlrobot.evaluation.scheduler import run_sweeps
from rlrobot.evaluation.trajectories import TrajectoryRecorder
from rlrobot.evaluation.workers import get_max_workers, open_pool
from rlrobot.mdp.factory import MAX_SEED, get_eval_suite
from rlrobot.mdp.registry import Environment
from rlrobot.mdp.suite import EvalSuite
from rlrobot.runs.config import RunConfig
from rlrobot.terrain import course
from rlrobot.terrain.conditions import Condition, DifficultySweep

MAX_EPISODES = 100_000


class Evaluator:
    """Runs `episodes` episodes of `policy` in each condition of `suite`, by default `env`'s."""

    def __init__(
        self,
        policy: Actor,
        env: Environment,
        run_config: RunConfig,
        episodes: int = course.EPISODES,
        seed: int = 0,
        threads: int | None = None,
        suite: EvalSuite | None = None,
    ) -> None:
        require_range("episodes", episodes, 1, MAX_EPISODES)
        require_range("seed", seed, 0, MAX_SEED)
        self._policy, self._env, self._run_config = policy, env, run_config
        self._episode_count, self._seed, self._threads = episodes, seed, get_thread_count(threads)
        self.suite = suite or get_eval_suite(env, run_config.task)

    def evaluate(
        self, sweeps: Sequence[DifficultySweep] = (), trajectory_directory: Path | None = None
    ) -> EvalResults:
        """Return the results on `sweeps`, by default on the training conditions.

        If `trajectory_directory` is given, every step is saved there.
        """
        sweeps = sweeps or self.suite.get_training_sweeps()
        condition_count = sum(len(sweep.conditions) for sweep in sweeps)
        worker_count = min(self._threads, condition_count, get_max_workers(self._env))
        job = partial(self._evaluate_condition, self._threads // worker_count, trajectory_directory)
        # The policy's matrices are small, and BLAS threads would compete with the physics.
        with (
            threadpool_limits(1, "blas"),
            open_pool(job, self._policy, self._env, worker_count) as submit,
        ):
            may_speculate = trajectory_directory is None  # a dropped level must leave no file
            results_by_sweep = run_sweeps(sweeps, submit, worker_count, may_speculate)
        results = EvalResults(
            self._run_config.get_env_label(self._env), self._run_config.agent, self._seed, [], {}
        )
        results.course = self.suite.course
        for sweep, sweep_results in zip(sweeps, results_by_sweep, strict=True):
            results.sweeps[sweep.label] = [str(result.condition) for result in sweep_results]
            if sweep.name:
                results.ladders[sweep.name] = DifficultyLimit.from_results(sweep, sweep_results)
            elif sweep.test:
                results.tests[sweep.test] = all(result.passed for result in sweep_results)
        by_condition = {result.condition: result for result in chain(*results_by_sweep)}
        results.results = list(by_condition.values())
        return results

    def _evaluate_condition(
        self,
        threads: int,
        trajectory_directory: Path | None,
        policy: Actor,
        is_canceled: Callable[[], bool],
        condition: Condition,
    ) -> EvalResult:
        def get_env_kwargs(seed: int) -> dict[str, object]:
            return self._run_config.task | self.suite.get_task_settings(condition, seed)

        with closing(
            EpisodeRunner.create(self._env, get_env_kwargs, policy, self._seed, threads)
        ) as runner:
            for batch in runner.iterate_batches(self._episode_count):
                recorder = TrajectoryRecorder(runner, batch) if trajectory_directory else None
                for _ in runner.run_episodes(batch):
                    if is_canceled():
                        raise InterruptedError
                    if recorder:
                        recorder.add_step()
                if recorder and trajectory_directory:
                    recorder.save(trajectory_directory, condition)
        episode_metrics = [runner.episode_metrics[index] for index in range(self._episode_count)]
        if capped_count := sum("capped" in episode for episode in episode_metrics):
            logger.info(
                f"The environment has no time limit, so {capped_count} episodes were capped at "
                f"{MAX_EPISODE_STEPS:,} steps."
            )
        return EvalResult.from_episodes(
            condition,
            self.suite.is_seen_in_lineage(condition),
            episode_metrics,
            runner.failure_reasons,
        )
