"""Builds the rows of the training log, and passes them to writers and to the user's functions."""

from collections.abc import Callable, Sequence

import numpy as np

from rlrobot.training.divergence import DivergenceMonitor
from rlrobot.training.evaluation import EvalCallback
from rlrobot.training.runner import Callback, Runner

LOG_INTERVAL_VECTOR_STEPS = 250

# It receives a log row, and returns True to stop training.
LogFunction = Callable[[dict[str, float]], object]


class LogCallback(Callback):
    """Logs a row every `LOG_INTERVAL_VECTOR_STEPS`, and when training stops.

    Args:
        writers: They receive every row.
        user_functions: They receive a copy of it, unless learning has diverged.
    """

    def __init__(
        self,
        writers: Sequence[LogFunction],
        user_functions: Sequence[LogFunction],
        evaluation: EvalCallback,
        monitor: DivergenceMonitor,
    ) -> None:
        self._writers, self._user_functions = writers, user_functions
        self._evaluation, self._monitor = evaluation, monitor

    def on_training_start(self, runner: Runner) -> None:
        self._logged_steps, self._logged_s = runner.steps, runner.seconds
        self._interval_steps = LOG_INTERVAL_VECTOR_STEPS * runner.settings.worlds

    def on_step(self, runner: Runner) -> None:
        if runner.steps % self._interval_steps == 0 and not runner.is_stopping:
            self._log_row(runner)

    def on_training_end(self, runner: Runner) -> None:
        if runner.steps > self._logged_steps:
            self._log_row(runner)

    def _log_row(self, runner: Runner) -> None:
        collector, metrics = runner.collector, runner.algorithm.get_metrics()
        row = {
            "steps": runner.steps,
            "seconds": runner.seconds,
            "steps_per_s": (runner.steps - self._logged_steps) / (runner.seconds - self._logged_s),
            "episodes": collector.episode_count,
            "diverged": collector.diverged_count,
            **collector.get_episode_metrics(),
            **self._evaluation.pop_metrics(),
            **{f"learning/{name}": value for name, value in metrics.items()},
            **collector.pop_reward_terms(),
            **(runner.envs.get_log_metrics() if runner.task else {}),
        }
        self._logged_steps, self._logged_s = runner.steps, runner.seconds
        for write in self._writers:
            write(row)
        self._monitor.check()
        for function in self._user_functions:
            with runner.pause_clock():
                result = runner.call_external(function, dict(row))
            # Not any truthy value: a lambda that writes to a file returns a character count.
            if result is True or result is np.True_:
                runner.stop()
