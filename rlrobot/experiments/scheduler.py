"""Schedules a sweep's jobs, skips the completed ones and records failures."""

import json
import shutil
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import count
from pathlib import Path

from rlrobot.core.errors import UsageError
from rlrobot.core.logging import logger
from rlrobot.core.storage import copy_file, report_write_errors, write_text
from rlrobot.experiments.jobs import (
    JOB_FILE,
    RESULTS_DIRECTORY,
    RUNS_DIRECTORY,
    SUPERSEDED_DIRECTORY,
    Job,
    JobFailedError,
    WorkerPool,
)
from rlrobot.runs.files import FILES
from rlrobot.runs.hashing import hash_file
from rlrobot.runs.migration.sweeps import migrate_job
from rlrobot.runs.run import CHECKPOINT, RECORD

CONFLICT_HINT = "Choose another --out, or delete that directory."


class JobScheduler:
    """Runs the jobs of the sweep in `directory` on `worker_pool`.

    `hash_job` returns the current hash of the code and files that a job trains with.
    """

    def __init__(
        self, directory: Path, worker_pool: WorkerPool, hash_job: Callable[[Job], str]
    ) -> None:
        self.directory, self.worker_pool, self._hash_job = directory, worker_pool, hash_job
        self.failures: dict[str, str] = {}
        self._stopping = threading.Event()

    def install_files(self, staging_directory: Path, is_planned: Callable[[Job], bool]) -> None:
        """Copy the user's files from `staging_directory` into the sweep.

        Changed files raise `UsageError`, except for code from which no job has results yet. The
        failed runs of such code restart. `is_planned` selects the saved jobs to check.
        """
        sources = [path for path in (staging_directory / FILES).rglob("*") if path.is_file()]
        destinations = {
            path: self.directory / path.relative_to(staging_directory) for path in sources
        }
        changed = [
            path
            for path, destination in destinations.items()
            if destination.exists() and hash_file(path) != hash_file(destination)
        ]
        for path in changed:
            if path.suffix != ".py":
                raise self._make_changed_error(path.name)

        def is_outdated(job: Job) -> bool:
            if job.content_hash:
                return job.content_hash != self._hash_job(job)
            return bool(changed) and ":" in job.env

        saved_jobs = map(_read_job, sorted(self.directory.glob(f"{RUNS_DIRECTORY}/*/{JOB_FILE}")))
        outdated = [job for job in saved_jobs if is_planned(job) and is_outdated(job)]
        for job in outdated:
            if job.has_results(self.directory):
                raise self._make_changed_error(
                    changed[0].name if changed else _describe_sources(job)
                )
        for job in outdated:
            targets = (
                self.directory / SUPERSEDED_DIRECTORY / f"{job.name}_{number}"
                for number in count(1)
            )
            target = next(path for path in targets if not path.exists())
            with report_write_errors(target):
                shutil.move(job.get_run_directory(self.directory), target)
            logger.info(
                f"{_describe_sources(job)} has changed, so {job.name} restarts. "
                f"Its previous run is in {target}."
            )
        for path, destination in destinations.items():
            copy_file(path, destination)

    def _make_changed_error(self, name: str) -> UsageError:
        return UsageError(
            f"{name} has changed since the sweep in {self.directory} began. {CONFLICT_HINT}"
        )

    def require_unchanged(self, job: Job) -> None:
        """Raise `UsageError` if a saved run of the same name cannot be continued as `job`."""
        directory = job.get_run_directory(self.directory)
        if not ((directory / JOB_FILE).exists() and (directory / RECORD).exists()):
            return
        saved_job = _read_job(directory / JOB_FILE)
        if not job.is_same_run(saved_job):
            raise UsageError(f"{directory} holds a run with other settings. {CONFLICT_HINT}")
        is_shorter = (job.steps or 0) < (saved_job.steps or 0) or (job.seconds or 0) < (
            saved_job.seconds or 0
        )
        if is_shorter and job.evaluation:
            raise UsageError(
                f"{directory} holds a run with a larger budget, or one in other units. "
                f"{CONFLICT_HINT}"
            )

    def is_done(self, job: Job) -> bool:
        """Return whether `job` has saved results for its current budget and evaluation."""
        if job.evaluation is None:
            return job.get_score_path(self.directory).exists()
        completed_job_path = job.get_run_directory(self.directory) / RESULTS_DIRECTORY / JOB_FILE
        ignored_fields = {"device", "threads", "content_hash"}
        return completed_job_path.exists() and _read_job(completed_job_path).model_dump(
            mode="json", exclude=ignored_fields
        ) == job.model_dump(mode="json", exclude=ignored_fields)

    def run_job(self, job: Job) -> bool:
        """Run `job` unless it is done or has failed, and return whether it is done.

        Callers must not run two jobs of the same name concurrently.
        """
        self.require_unchanged(job)
        return self.is_done(job) or (job.name not in self.failures and self._dispatch_job(job))

    def delete_checkpoint(self, job: Job) -> None:
        """Delete the checkpoint of `job`, if there is one."""
        with report_write_errors(path := job.get_run_directory(self.directory) / CHECKPOINT):
            path.unlink(missing_ok=True)

    def has_diverged(self, job: Job) -> bool:
        """Return whether the run of `job` recorded a divergence."""
        record_path = job.get_run_directory(self.directory) / RECORD
        return record_path.exists() and "diverged_at_step" in json.loads(record_path.read_bytes())

    def _dispatch_job(self, job: Job) -> bool:
        if job.content_hash != self._hash_job(job):  # a local worker imports the current code
            raise self._make_changed_error(_describe_sources(job))
        write_text(job.get_run_directory(self.directory) / JOB_FILE, job.model_dump_json(indent=2))
        try:
            self.worker_pool.run_job(job)
            if not self.is_done(job):
                raise JobFailedError("Its results could not be saved.")
        except JobFailedError as failure:
            if self._stopping.is_set():
                raise InterruptedError from None
            self.failures[job.name] = str(failure)
            logger.info(f"{job.name} failed: {failure}")
            return False
        return True

    def read_score(self, job: Job) -> dict[str, float]:
        """Return the saved tuning score of `job`: "steps", "success" and "mean_return"."""
        return json.loads(job.get_score_path(self.directory).read_bytes())

    def run_concurrently(self, tasks: Iterable[Callable[[], object]], max_concurrency: int) -> None:
        """Call `tasks` on up to `max_concurrency` threads.

        On an exception or an interrupt, every job saves its run and stops.
        """
        with ThreadPoolExecutor(max_concurrency) as pool:
            try:
                futures = [pool.submit(task) for task in tasks]
                for future in as_completed(futures):
                    future.result()
            except BaseException as error:
                if not self._stopping.is_set():
                    self._first_error = error
                self._stopping.set()
                self.worker_pool.close()
                pool.shutdown(cancel_futures=True)
                # Later errors only report the cancellation.
                raise self._first_error from self._first_error.__cause__


def _describe_sources(job: Job) -> str:
    return f"The code or a file of {job.env} or {job.agent}"


def _read_job(path: Path) -> Job:
    try:
        return Job.model_validate(migrate_job(json.loads(path.read_bytes())))
    except ValueError:
        raise UsageError(f"{path} is damaged. {CONFLICT_HINT}") from None
