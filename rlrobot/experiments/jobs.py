"""A job, which is one run of a sweep in a serializable form, and the worker pool interface."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from rlrobot.core.settings import Settings, to_tuple

RUNS_DIRECTORY = "runs"
# A failed run is moved here when its job restarts with changed code.
SUPERSEDED_DIRECTORY = "superseded"
# In a job's run directory: the job's description, its evaluation, and its process's output.
JOB_FILE, RESULTS_DIRECTORY, OUTPUT_FILE = "job.json", "evaluations/sweep", "output.txt"
# Starts the line of `OUTPUT_FILE` that gives the cause of a failure.
FAILURE_PREFIX = "Failed: "
# The user's Python modules, within the sweep's files/ directory.
MODULES_DIRECTORY = "modules"


class EvalConfig(Settings):
    """The [evaluate] table of a sweep file. Its paths refer to the sweep's copies of the files."""

    terrain: Annotated[tuple[str, ...], BeforeValidator(to_tuple)] = ()
    episodes: int = 50
    seed: int = 0
    best: bool = False


class Job(Settings):
    """One training run and its evaluation."""

    name: str
    # The arguments of `rlrobot.train`.
    env: str
    agent: str
    seed: int
    preset: str
    set: dict[str, Any]
    steps: int | None
    seconds: float | None
    device: str
    threads: int
    # With None, the run is a tuning trial, and is scored on its training conditions.
    evaluation: EvalConfig | None
    # The hash of the code and files of the environment and the agent, if it was recorded.
    content_hash: str | None = None

    @property
    def task_settings(self) -> dict[str, Any]:
        """The entries of `set` whose keys start with "task."."""
        return {key: value for key, value in self.set.items() if key.startswith("task.")}

    def get_run_directory(self, sweep_directory: Path) -> Path:
        """Return the job's run directory within `sweep_directory`."""
        return sweep_directory / RUNS_DIRECTORY / self.name

    def get_score_path(self, sweep_directory: Path) -> Path:
        """Return the path of the job's tuning score for its budget, within `sweep_directory`."""
        return (
            self.get_run_directory(sweep_directory)
            / "scores"
            / f"{self.steps or self.seconds}.json"
        )

    def has_results(self, sweep_directory: Path) -> bool:
        """Return whether the job's run has been evaluated or scored, for any budget."""
        directory = self.get_run_directory(sweep_directory)
        return (directory / RESULTS_DIRECTORY / JOB_FILE).exists() or any(
            directory.glob("scores/*.json")
        )

    def is_same_run(self, other: "Job") -> bool:
        """Return whether `other` trains identically, apart from its budget."""
        training_fields = {"env", "agent", "seed", "preset", "set"}
        return self.model_dump(mode="json", include=training_fields) == other.model_dump(
            mode="json", include=training_fields
        )


class JobFailedError(Exception):
    """A job failed. The message is the cause."""


class WorkerPool(ABC):
    """Runs the jobs of one sweep directory. `run_job` is thread-safe."""

    # The number of concurrent jobs, and the maximum number of threads that may be in `run_job`.
    slot_count: int
    max_pending_jobs: int

    @abstractmethod
    def run_job(self, job: Job) -> None:
        """Block until the run directory of `job` is complete, or raise `JobFailedError`."""

    @abstractmethod
    def close(self) -> None:
        """Stop the running jobs, and reject new ones."""
