"""Runs a runner with the standard callbacks, and saves the run however it stops."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any

from rlrobot.core.errors import DivergenceError, UsageError
from rlrobot.core.logging import ignore_output_errors, logger
from rlrobot.training.divergence import DivergenceMonitor
from rlrobot.training.interrupts import InterruptGuard
from rlrobot.training.log_writers import CsvLog, TensorBoardLog
from rlrobot.training.logs import LogCallback, LogFunction
from rlrobot.training.progress import ProgressCallback
from rlrobot.training.runner import Callback, Runner
from rlrobot.training.saving import CheckpointCallback, RunSaver
from rlrobot.training.video import VideoCallback

UserCallbacks = Sequence[Callback | LogFunction]


class _InterruptCallback(Callback):
    def __init__(self, guard: InterruptGuard) -> None:
        self._guard = guard

    def on_step(self, runner: Runner) -> None:
        if self._guard.is_interrupted:
            runner.stop()


def check_callbacks(callbacks: UserCallbacks) -> UserCallbacks:
    """Return `callbacks` as a list, or raise `UsageError` if an item cannot be one."""
    items: list[Any] = list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
    for item in items:
        if isinstance(item, type) or not (isinstance(item, Callback) or callable(item)):
            raise UsageError(
                f"callbacks must list functions of a log row or Callback objects, not {item!r}."
            )
    return items


def run_training(runner: Runner, saver: RunSaver, user_callbacks: UserCallbacks) -> None:
    """Train to the end of the budget. However it stops, `saver` holds a run that can resume."""
    directory, evaluation = saver.directory, saver.evaluation
    runner.run_directory = directory
    callback_objects = [item for item in user_callbacks if isinstance(item, Callback)]
    resume_hint = f"To continue: rlrobot resume {shlex.quote(str(directory))}"

    def save_during_hang() -> None:
        saver.save()
        logger.warning(f"The environment has not returned. Stopped and saved. {resume_hint}")

    with ignore_output_errors(), InterruptGuard(save_during_hang) as guard:
        runner.call_external = guard.call_abortable
        monitor = DivergenceMonitor(runner)
        evaluation.before_evaluation = monitor.check
        with ExitStack() as stack:
            csv_log = CsvLog(directory, runner.steps)
            tensorboard_log = stack.enter_context(closing(TensorBoardLog(directory, runner.steps)))
            log_functions = [item for item in user_callbacks if not isinstance(item, Callback)]
            log_functions += [partial(item.on_log, runner) for item in callback_objects]
            callbacks = [
                evaluation,
                _InterruptCallback(guard),
                LogCallback(
                    [csv_log.write, tensorboard_log.write], log_functions, evaluation, monitor
                ),
                CheckpointCallback(saver, monitor),
                stack.enter_context(closing(ProgressCallback())),
                VideoCallback(directory),
                *callback_objects,
            ]
            with _notify_on_failure(runner, callback_objects), _save_on_failure(saver, monitor):
                runner.run(callbacks)
        if not guard.is_interrupted:
            runner.algorithm.finish_training()
        for warning in saver.list_warnings():
            logger.warning(warning)
        if runner.budget_fraction < 1:
            logger.info(f"Stopped and saved. {resume_hint}")


@contextmanager
def _notify_on_failure(runner: Runner, callbacks: Sequence[Callback]) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        for callback in callbacks:
            callback.on_training_error(runner, error)
        raise


@contextmanager
def _save_on_failure(saver: RunSaver, monitor: DivergenceMonitor) -> Iterator[None]:
    try:
        yield
    except DivergenceError as error:
        raise DivergenceError(saver.save_diverged(str(error), monitor.last_good)) from None
    except (Exception, SystemExit, KeyboardInterrupt) as error:
        with suppress(UsageError):  # a full disk must not hide the first cause
            monitor.check()
            steps = saver.save()
            error.add_note(f"The run was saved in {saver.directory}, at step {steps:,}.")
        raise
