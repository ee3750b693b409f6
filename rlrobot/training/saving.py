"""Saves a runner's checkpoint, policies and record to its run directory."""

import platform
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from rlrobot.core.errors import UsageError
from rlrobot.inference.policy import Policy
from rlrobot.runs import directory as run_directory
from rlrobot.runs.config import RunConfig
from rlrobot.runs.run import CHECKPOINT, Run, read_checkpoint
from rlrobot.training.compile_memo import write_memo
from rlrobot.training.divergence import DivergenceMonitor, PolicySnapshot
from rlrobot.training.evaluation import EvalCallback, ScoredPolicy
from rlrobot.training.runner import Callback, Runner

RECORDED_LIBRARIES = "rlrobot", "gymnasium", "mujoco", "numpy", "torch"


class RunSaver:
    """`provenance` holds the entries of run.json that say what the run was trained on."""

    def __init__(self, runner: Runner, directory: Path, provenance: Mapping[str, Any]) -> None:
        self._runner, self.directory, self._provenance = runner, directory, provenance
        self.evaluation = EvalCallback(runner.settings.judge_steps)

    def save_checkpoint(self) -> None:
        """Write the state of the runner and of the periodic evaluation."""
        state = self._runner.state_dict() | {"evaluation": self.evaluation.state_dict()}
        run_directory.write_checkpoint(self.directory, state)

    def load_checkpoint(self) -> None:
        """Restore what `save_checkpoint` wrote, in this or an earlier run format."""
        state = read_checkpoint(path := self.directory / CHECKPOINT)
        try:
            self._runner.load_state_dict(state)
            self.evaluation.load_state_dict(state["evaluation"])
        except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
            raise UsageError(
                f"{path} does not match the run's settings or environment. Have they changed? "
                f"({error})"
            ) from error

    def save(self) -> int:
        """Write the checkpoint and the current policy, and return their step."""
        runner = self._runner
        self.save_checkpoint()
        self._save_policies(runner.config, runner.export_policy(), self.evaluation.best)
        return runner.steps

    def save_finished(self) -> None:
        """Mark the run as finished. A timed run records its steps, so that it can be repeated."""
        runner = self._runner
        config = runner.config.model_copy(update={"steps": runner.steps, "seconds": None})
        best = self.evaluation.final_best
        self._save_policies(config, runner.export_policy(), best, finished=True)

    def save_diverged(self, cause: str, last_good: PolicySnapshot | None) -> str:
        """Save the last good policy and keep the earlier checkpoint. Return the error message."""
        runner = self._runner
        if last_good is None:
            saved = Run(self.directory)
            last_good = PolicySnapshot(
                saved.policy(), saved.record["steps"], saved.record["seconds"]
            )
        message = (
            f"Learning diverged by step {runner.steps:,}: {cause}. The run keeps its last good "
            f"policy, from step {last_good.steps:,}. Try a lower learning_rate."
        )
        self._save_policies(
            runner.config,
            last_good.policy,
            self.evaluation.best,
            steps=last_good.steps,
            seconds=round(last_good.seconds, 3),
            diverged_at_step=runner.steps,
            warnings=[message],
        )
        return message

    def list_warnings(self) -> list[str]:
        """Return what anyone who uses the run's policy must know."""
        warnings = list(self._runner.algorithm.list_warnings())
        if count := self._runner.collector.diverged_count:
            warnings.append(
                f"The physics diverged in {count:,} episodes. Those steps were left out."
            )
        return warnings

    def _save_policies(
        self, config: RunConfig, policy: Policy, best: ScoredPolicy | None, **entries: Any
    ) -> None:
        runner = self._runner
        hardware = runner.algorithm.describe_hardware() | {"threads": runner.threads}
        if (uncompiled_steps := hardware.pop("uncompiled_steps", None)) is not None:
            write_memo(runner.config, self._provenance.get("content_hash", ""), uncompiled_steps)
            config = config.model_copy(update={"uncompiled_steps": uncompiled_steps})
        record = {
            "steps": runner.steps,
            "seconds": round(runner.seconds, 3),
            "finished": False,
            "warnings": self.list_warnings(),
            "best": best and best.to_record(),
            "versions": {"python": platform.python_version()}
            | {name: import_module(name).__version__ for name in RECORDED_LIBRARIES},
            "hardware": hardware,
            **self._provenance,
            **entries,
        }
        if runner.task:
            record["interface"] = runner.task.get_export_metadata()
        run_directory.write_run(
            self.directory, config, record, policy, best.policy if best else None
        )


class CheckpointCallback(Callback):
    """Saves the run every `checkpoint_s` of training time, and at the end."""

    def __init__(self, saver: RunSaver, monitor: DivergenceMonitor) -> None:
        self._saver, self._monitor = saver, monitor

    def on_training_start(self, runner: Runner) -> None:
        self._saved_s: float | None = runner.seconds

    def on_step(self, runner: Runner) -> None:
        if self._saved_s is None:  # the interval starts after a save, however long that took
            self._saved_s = runner.seconds
        if (
            runner.seconds - self._saved_s >= runner.settings.checkpoint_s
            and not runner.is_stopping
        ):
            self._monitor.check()
            self._saver.save()
            self._saved_s = None

    def on_training_end(self, runner: Runner) -> None:
        self._monitor.check()
        self._saver.save()
        if runner.budget_fraction >= 1:
            self._saver.save_finished()
