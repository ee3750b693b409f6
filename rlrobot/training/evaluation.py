"""Periodic evaluation under the conditions of training, which selects the best policy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rlrobot.core.state import StateDict
from rlrobot.evaluation.periodic import evaluate_training_conditions
from rlrobot.inference.policy import Policy
from rlrobot.training.runner import Callback, Runner

MIN_TRAINING_STEPS_PER_EVAL_STEP = 40


@dataclass(frozen=True)
class ScoredPolicy:
    """The score of `policy`, which had `steps` steps. The success rate ranks before the return."""

    policy: Policy
    steps: int
    success_rate: float
    mean_return: float

    def is_at_least(self, other: "ScoredPolicy | None") -> bool:
        """Return whether this result ranks no lower than `other`."""
        score = self.success_rate, self.mean_return
        return other is None or score >= (other.success_rate, other.mean_return)

    def to_record(self) -> dict[str, Any]:
        """Return the `best` entry of run.json."""
        return {"steps": self.steps, "success": self.success_rate, "mean_return": self.mean_return}


class EvalCallback(Callback):
    """Evaluates on the same episodes each time, on a schedule that depends on step counts alone.

    Attributes:
        best: The best result of the periodic evaluations.
        final_best: The better of that and the last policy, once the budget is spent. It is not
            part of the state, so that an extended run equals an uninterrupted one.
        before_evaluation: Called first, so that a diverged policy is never evaluated.
    """

    def __init__(self, min_interval_steps: int) -> None:
        self._min_interval_steps = self._next_eval_step = min_interval_steps
        self.best: ScoredPolicy | None = None
        self.final_best: ScoredPolicy | None = None
        self.before_evaluation: Callable[[], None] = lambda: None
        self._unlogged_metrics: dict[str, float] = {}

    def on_training_start(self, runner: Runner) -> None:
        self.on_step(runner)  # the run may have been stopped during an evaluation

    def on_step(self, runner: Runner) -> None:
        if 0 < self._next_eval_step <= runner.steps:
            result, step_count = self._evaluate(runner)
            self.best = result if result.is_at_least(self.best) else self.best
            interval = max(self._min_interval_steps, MIN_TRAINING_STEPS_PER_EVAL_STEP * step_count)
            self._next_eval_step = runner.steps + interval

    def on_training_end(self, runner: Runner) -> None:
        self.final_best = self.best
        is_evaluated = self._unlogged_metrics.get("eval/steps") == runner.steps
        if runner.budget_fraction >= 1 and self.best and not is_evaluated:
            result, _ = self._evaluate(runner)
            self.final_best = result if result.is_at_least(self.best) else self.best

    def pop_metrics(self) -> dict[str, float]:
        """Return the log columns of the latest evaluation, unless they have been returned."""
        metrics, self._unlogged_metrics = self._unlogged_metrics, {}
        return metrics

    def state_dict(self) -> StateDict:
        """Return the schedule and the best result."""
        best = self.best and self.best.to_record() | {"policy": self.best.policy.state_dict()}
        state = {"next_eval_step": self._next_eval_step, "best": best}
        return state | {"unlogged_metrics": self._unlogged_metrics}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        self._next_eval_step = state["next_eval_step"]
        self._unlogged_metrics = state["unlogged_metrics"]
        if best := state["best"]:
            policy = Policy.from_state_dict(best["policy"])
            self.best = ScoredPolicy(policy, best["steps"], best["success"], best["mean_return"])

    def _evaluate(self, runner: Runner) -> tuple[ScoredPolicy, int]:
        """Return the current policy's result, and the environment steps that it took."""
        self.before_evaluation()
        policy = runner.export_policy()
        with runner.pause_clock():
            score = runner.call_external(
                evaluate_training_conditions, runner.env, runner.config, policy, runner.threads
            )
        self._unlogged_metrics = {"eval/steps": runner.steps, "eval/return": score.mean_return}
        if score.success_rate is not None:
            self._unlogged_metrics["eval/success_rate"] = score.success_rate
        result = ScoredPolicy(policy, runner.steps, score.success_rate or 0.0, score.mean_return)
        return result, score.step_count
