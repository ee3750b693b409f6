"""Lets an algorithm learn from its traced graphs while another process compiles them.

Compiled code rounds differently. So the step at which it takes over is recorded, and a run that is
given that step switches exactly there.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rlrobot.agents.execution import Executor, report_fallback
from rlrobot.core.logging import logger

if TYPE_CHECKING:
    from rlrobot.acceleration.background_build import BackgroundBuild


class CompileSchedule:
    """Compiles the graphs of `updates` and `others` after `uncompiled_steps` environment steps.

    With None, that is as soon as they are in the cache. A GPU always waits for the compiler.
    """

    def __init__(
        self, updates: Sequence[Executor], others: Sequence[Executor], uncompiled_steps: int | None
    ) -> None:
        self._updates, self._others = (
            [item.graph for item in executors if item.graph] for executors in (updates, others)
        )
        self.uncompiled_steps = uncompiled_steps
        self._is_pending = bool(self._updates)
        self._build: BackgroundBuild | None = None
        if not self._is_pending:
            return
        from rlrobot.acceleration.graph import start_background_build

        if uncompiled_steps != 0:
            self._build = start_background_build([*self._updates, *self._others])
        if self._build:
            logger.info("Compiling in the background. Until then, training is slower.")
        if self.is_due(0):
            self.compile(0)

    def is_due(self, step_count: int) -> bool:
        """Return whether the step after `step_count` must be the first with compiled graphs."""
        if not self._is_pending:
            return False
        if self.uncompiled_steps is None:
            return not (self._build and self._build.is_running)
        return step_count >= self.uncompiled_steps

    def compile(self, step_count: int) -> None:
        """Switch to compiled graphs, and wait for them if need be. None may be running."""
        from rlrobot.acceleration.graph import compile_graphs

        self._is_pending = False
        if self.uncompiled_steps is None:
            self.uncompiled_steps = step_count
        if self._build:
            self._build.wait()
        try:
            compile_graphs(self._updates, self._others)
        except Exception as error:
            report_fallback("The compiler is unavailable", error)

    def count_uncompiled_steps(self, step_count: int) -> int:
        """Return the `uncompiled_steps` that repeats the first `step_count` steps."""
        return step_count if self.uncompiled_steps is None else self.uncompiled_steps

    def detach(self) -> None:
        """Let an unfinished build outlive the algorithm, so that the next run is compiled."""
        if self._build and self._build.is_running:
            logger.info("The compiler finishes in the background, for the next run.")
        self._build = None

    def close(self) -> None:
        """Cancel an unfinished build, unless it is detached."""
        if self._build:
            self._build.cancel()
