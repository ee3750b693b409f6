"""Decides which level of which difficulty sweep to evaluate next."""

from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

from rlrobot.evaluation.results import EvalResult
from rlrobot.evaluation.workers import Submit
from rlrobot.terrain.conditions import DifficultySweep

# A difficulty sweep stops after the first level whose success rate is below this.
EARLY_STOP_SUCCESS_RATE = 0.5


class _SweepProgress:
    """The `results` of `sweep` so far, and the `pending` levels that follow them, in order."""

    def __init__(self, sweep: DifficultySweep) -> None:
        self.sweep, self.results, self.pending = sweep, list[EvalResult](), list[Future]()
        self.unsubmitted = list(sweep.conditions)

    @property
    def speculation_depth(self) -> int:
        """The number of unknown results that could make the next level unnecessary."""
        return 0 if self.sweep.test else len(self.pending)

    def collect_results(self) -> None:
        while self.pending and self.pending[0].done():
            self.results.append(result := self.pending.pop(0).result())
            if not self.sweep.test and (result.success or 0) < EARLY_STOP_SUCCESS_RATE:
                self.pending, self.unsubmitted = [], []


def run_sweeps(
    sweeps: Sequence[DifficultySweep], submit: Submit, worker_count: int, may_speculate: bool
) -> list[list[EvalResult]]:
    """Return the results of each sweep, with up to `worker_count` levels submitted at a time.

    With `may_speculate`, an idle worker starts a level before the previous one has ended. Its
    result is dropped if the sweep stops first, so the results are the same for any `worker_count`.
    """
    progress = [_SweepProgress(sweep) for sweep in sweeps]
    running: set[Future] = set()
    while any(item.pending or item.unsubmitted for item in progress):
        ready = [
            item
            for item in progress
            if item.unsubmitted and (may_speculate or not item.speculation_depth)
        ]
        if ready and len(running) < worker_count:
            item = min(ready, key=lambda item: item.speculation_depth)
            item.pending.append(submit(item.unsubmitted.pop(0)))
            running.add(item.pending[-1])
        else:
            running = wait(running, return_when=FIRST_COMPLETED).not_done
            for item in progress:
                item.collect_results()
    return [item.results for item in progress]
