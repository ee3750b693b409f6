"""Runs jobs on this machine, each in its own process, so that a crash affects no other job."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from rlrobot.core.logging import logger
from rlrobot.core.machine import get_available_memory, get_thread_count
from rlrobot.core.storage import report_write_errors
from rlrobot.experiments.jobs import FAILURE_PREFIX, OUTPUT_FILE, Job, JobFailedError, WorkerPool

POLL_INTERVAL_S = 0.2


def run_job_process(
    job: Job,
    sweep_directory: Path,
    module_directories: Sequence[str],
    should_continue: Callable[[], bool],
    hide_gpus: bool = False,
) -> None:
    """Run `job` in a subprocess, whose output goes to `OUTPUT_FILE` in its run directory.

    `module_directories` are prepended to its PYTHONPATH, and `hide_gpus` clears its
    CUDA_VISIBLE_DEVICES. It is stopped when `should_continue`, which is polled, returns False. A
    nonzero exit status raises `JobFailedError`.
    """
    output_path = job.get_run_directory(sweep_directory) / OUTPUT_FILE
    with report_write_errors(output_path):
        output_path.parent.mkdir(parents=True, exist_ok=True)
        output = output_path.open("a+", encoding="utf-8", errors="replace")
    paths = [*module_directories, *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = {"PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": str(job.threads)}
    if hide_gpus:
        variables["CUDA_VISIBLE_DEVICES"] = ""
    with output:
        start_offset = output.tell()
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "rlrobot.experiments.worker"],
            cwd=sweep_directory,
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            bufsize=0,
            start_new_session=True,  # no SIGINT from the terminal; closing its stdin stops it
        ) as process:
            assert process.stdin
            with suppress(BrokenPipeError):
                process.stdin.write(job.model_dump_json().encode() + b"\n")
            while process.returncode is None and should_continue():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(POLL_INTERVAL_S)
        if process.returncode:
            output.seek(start_offset)
            causes = [line for line in output if line.startswith(FAILURE_PREFIX)]
            exit_description = (
                f"by signal {-process.returncode}"
                if process.returncode < 0
                else f"with status {process.returncode}"
            )
            raise JobFailedError(
                causes[-1].removeprefix(FAILURE_PREFIX).strip()
                if causes
                else f"Its process ended {exit_description}."
            )


def count_local_slots(requested_count: int | None, threads: int, job_bytes: int) -> int:
    """Return the number of concurrent jobs that each use `threads` and `job_bytes` of memory.

    It is `requested_count`, or by default as many as the cores allow, limited by available memory.
    """
    slot_count = requested_count or max(get_thread_count(None) // threads, 1)
    max_slots = max(get_available_memory() // job_bytes, 1)
    if max_slots < slot_count:
        logger.info(
            f"A job needs about {job_bytes / 1e9:.1f} GB, so only {max_slots} can run at a time."
        )
    return min(slot_count, max_slots)


class LocalWorkerPool(WorkerPool):
    """Runs up to `slot_count` jobs at a time, as subprocesses."""

    def __init__(self, sweep_directory: Path, slot_count: int) -> None:
        self._directory = sweep_directory
        self.slot_count = slot_count
        self.max_pending_jobs = slot_count
        self._closed, self._free_slots = threading.Event(), threading.Semaphore(slot_count)

    def run_job(self, job: Job) -> None:
        """Wait for a free slot, and run `job` in it."""
        # The worker inherits this process's import path, for the user's modules and rlrobot itself.
        module_directories = [os.path.abspath(directory) for directory in sys.path]  # noqa: PTH100
        with self._free_slots:
            if self._closed.is_set():
                raise JobFailedError("The sweep was stopped.")
            run_job_process(
                job, self._directory, module_directories, lambda: not self._closed.is_set()
            )

    def close(self) -> None:
        """Stop the running jobs, and reject new ones."""
        self._closed.set()
