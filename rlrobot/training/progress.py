"""Shows the spent fraction of the budget, the return and the remaining time."""

import math
from datetime import timedelta

from rich.progress import BarColumn, Progress, TextColumn

from rlrobot.core.logging import format_number, logger, stderr
from rlrobot.training.runner import Callback, Runner

# A terminal gets one line that is updated. A file or a pipe gets a new line at each interval.
LIVE_INTERVAL_S = 0.25
LINE_INTERVAL_S = 10.0


class ProgressCallback(Callback):
    """Prints the progress to standard error."""

    def __init__(self) -> None:
        self._is_live = stderr.is_terminal or stderr.is_jupyter
        self._interval_s = LIVE_INTERVAL_S if self._is_live else LINE_INTERVAL_S
        self._bar = Progress(
            BarColumn(bar_width=20),
            TextColumn("{task.description}", markup=False),
            console=stderr,
            auto_refresh=False,
        )
        self._bar_id = self._bar.add_task("", total=1)

    def on_training_start(self, runner: Runner) -> None:
        self._start_fraction = runner.budget_fraction
        self._start_s = self._shown_s = runner.seconds
        if self._is_live:
            self._bar.start()

    def on_step(self, runner: Runner) -> None:
        if runner.seconds - self._shown_s >= self._interval_s and not runner.is_stopping:
            self._show(runner)

    def on_training_end(self, runner: Runner) -> None:
        self._show(runner)

    def close(self) -> None:
        """Release the terminal's line."""
        if self._is_live:
            self._bar.stop()

    def _show(self, runner: Runner) -> None:
        self._shown_s, fraction = runner.seconds, min(runner.budget_fraction, 1)
        total_s = (runner.seconds - self._start_s) / max(fraction - self._start_fraction, 1e-9)
        remaining = timedelta(seconds=math.ceil(total_s * (1 - fraction)))
        mean_return = runner.collector.get_episode_metrics().get("return")
        return_text = "-" if mean_return is None else format_number(mean_return)
        text = f"{fraction:4.0%}  {runner.steps:,} steps  return {return_text}  {remaining} left"
        if self._is_live:
            self._bar.update(self._bar_id, completed=fraction, description=text, refresh=True)
        else:
            logger.info(text)
