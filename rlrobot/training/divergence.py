"""Detects that learning has diverged, and keeps the last policy from before it did."""

import math
from typing import NamedTuple

from rlrobot.core.errors import DivergenceError
from rlrobot.inference.policy import Policy
from rlrobot.training.runner import Runner


class PolicySnapshot(NamedTuple):
    """A policy, with its environment steps and training time."""

    policy: Policy
    steps: int
    seconds: float


class DivergenceMonitor:
    """`last_good` is None if the algorithm keeps no copy, as for a Q-table."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.last_good: PolicySnapshot | None = None
        self._checked_steps: int | None = None
        self.check()

    def check(self) -> None:
        """Raise `DivergenceError` if the updates since the last call have diverged."""
        runner = self._runner
        if runner.steps == self._checked_steps and not runner.is_in_step:
            return
        for name, value in runner.algorithm.get_metrics().items():
            if not math.isfinite(value):
                raise DivergenceError(f"{name} is {value}")
        if runner.algorithm.check_divergence():
            self.last_good = PolicySnapshot(runner.export_policy(), runner.steps, runner.seconds)
        self._checked_steps = runner.steps
