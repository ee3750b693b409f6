"""Runs jobs on a Ray cluster. Files are sent with each task, so no shared file system is needed."""

import io
import logging
import socket
import subprocess
import sys
import threading
import uuid
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rlrobot.core.errors import UsageError
from rlrobot.core.logging import logger
from rlrobot.core.storage import atomic_write
from rlrobot.core.temporary import TEMP_PREFIX, create_temp_directory
from rlrobot.experiments.jobs import MODULES_DIRECTORY, Job, JobFailedError, WorkerPool
from rlrobot.experiments.local import run_job_process
from rlrobot.runs.files import FILES
from rlrobot.runs.run import CHECKPOINT, LOCK, RECORD

CONNECT_TIMEOUT_S, HANDSHAKE_TIMEOUT_S = 5, 15
MAX_JOBS_QUEUED = 256
MAX_ATTEMPTS = 4
# Earlier versions start a cluster that accepts connections without a token.
MIN_RAY_VERSION = 2, 61


def pack_directories(root: Path, directories: Iterable[Path]) -> bytes:
    """Return a zip archive of the files in `directories`, with paths relative to `root`.

    A run may be training meanwhile. Its record and checkpoint are read first, so that the log
    covers at least their steps.
    """
    paths = [path for directory in directories for path in directory.rglob("*") if path.is_file()]
    paths.sort(key=lambda path: (path.name != RECORD, path.name != CHECKPOINT))
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for path in paths:
            if path.name != LOCK and TEMP_PREFIX not in str(path.relative_to(root)):
                archive.writestr(path.relative_to(root).as_posix(), path.read_bytes())
    return data.getvalue()


def unpack_archive(data: bytes, root: Path) -> None:
    """Extract the zip archive `data` into `root`.

    The record is written last, so that it never reports more steps than the other files hold.
    """
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for name in reversed(archive.namelist()):
            if (path := root / name).resolve().is_relative_to(root.resolve()):
                with atomic_write(path) as temp_path:
                    temp_path.write_bytes(archive.read(name))


def _run_remote_job(
    job_json: str,
    files_archive: bytes,
    run_archive: bytes,
    checkpoint_store: Any,
    attempt_id: str,
    has_gpu: bool,
) -> tuple[bytes, str | None]:
    """Run a job, uploading each checkpoint. Return its run's archive and its error, if any."""
    job = Job.model_validate_json(job_json)
    with create_temp_directory() as root:
        cause = None
        unpack_archive(files_archive, root)
        unpack_archive(run_archive, root)
        record_path = job.get_run_directory(root) / RECORD
        last_uploaded = [record_path.read_bytes() if record_path.exists() else b""]

        def upload_checkpoint() -> bool:
            with suppress(OSError):
                record = record_path.read_bytes()
                if record != last_uploaded[0] and b'"finished": false' in record:
                    checkpoint_store.put.remote(
                        attempt_id, pack_directories(root, [record_path.parent])
                    )
                    last_uploaded[0] = record
            return True

        try:
            # Ray leaves every GPU of the node visible to a task that asked for none.
            module_path = [str(root / FILES / MODULES_DIRECTORY), *sys.path]
            run_job_process(job, root, module_path, upload_checkpoint, hide_gpus=not has_gpu)
        except JobFailedError as failure:
            cause = str(failure)
        return pack_directories(root, [record_path.parent]), cause


class _CheckpointStore:
    """A Ray actor that holds each attempt's latest checkpoint until the driver fetches it."""

    def __init__(self) -> None:
        self._archives: dict[str, bytes] = {}

    def put(self, attempt_id: str, archive: bytes) -> None:
        """Store `archive`, replacing any earlier one of `attempt_id`."""
        self._archives[attempt_id] = archive

    def pop(self, attempt_id: str) -> bytes | None:
        """Remove and return the archive of `attempt_id`, or None if there is none."""
        return self._archives.pop(attempt_id, None)


def _require_reachable(address: str) -> None:
    """Raise `UsageError` unless a cluster answers at `address`. Ray would retry for minutes."""
    hint = "Start one with ray start --head, and give the address that it prints."
    if address != "auto":
        try:
            url = urlsplit(address if "://" in address else f"//{address}")
            if not (url.hostname and url.port):
                raise ValueError("it must be HOST:PORT, ray://HOST:PORT or auto")
            socket.create_connection((url.hostname, url.port), CONNECT_TIMEOUT_S).close()
        except (OSError, ValueError) as error:
            raise UsageError(f"No Ray cluster answers at {address}: {error}. {hint}") from None
    handshake_program = "import ray, sys; ray.init(sys.argv[1], logging_level='error')"
    try:
        subprocess.run(
            [sys.executable, "-c", handshake_program, address],
            timeout=HANDSHAKE_TIMEOUT_S,
            capture_output=True,
            text=True,
            check=True,
        )
    except subprocess.SubprocessError as error:
        error_output = (
            getattr(error, "stderr", None)
            if isinstance(error, subprocess.CalledProcessError)
            else None
        )
        cause = (
            error_output.strip().splitlines()[-1]
            if error_output
            else f"no reply in {HANDSHAKE_TIMEOUT_S} s"
        )
        raise UsageError(f"No Ray cluster answers at {address}: {cause}. {hint}") from None


class RayWorkerPool(WorkerPool):
    """Runs each job as a Ray task. If its node is lost, it resumes from its latest checkpoint."""

    def __init__(
        self, address: str, sweep_directory: Path, threads: int, gpus: float, job_bytes: int
    ) -> None:
        """Connect to `address`. Each job reserves `threads` CPUs, `gpus` GPUs and `job_bytes`."""
        try:
            import ray
        except ImportError:
            raise UsageError("--ray needs the ray package: pip install ray") from None
        if tuple(map(int, ray.__version__.split(".")[:2])) < MIN_RAY_VERSION:
            raise UsageError(
                f"Ray {ray.__version__} starts clusters that anyone can connect to. Upgrade it on "
                f"every node: pip install 'ray>={MIN_RAY_VERSION[0]}.{MIN_RAY_VERSION[1]}'"
            )
        self._ray: Any = ray
        self._has_gpu = gpus > 0
        self._directory, self._closed = sweep_directory, threading.Event()
        self._owns_connection = not ray.is_initialized()
        if self._owns_connection:
            _require_reachable(address)
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        required_resources = {"CPU": threads, "GPU": gpus, "memory": job_bytes}
        self.slot_count = sum(
            int(
                min(
                    node.get(name, 0) / amount
                    for name, amount in required_resources.items()
                    if amount
                )
            )
            for node in nodes
        )
        if not self.slot_count:
            self.disconnect()
            raise UsageError(
                f"No node at {address} has the {threads} CPUs, {gpus:g} GPUs and "
                f"{job_bytes / 1e9:.1f} GB that a job needs. Change threads, gpus or replay_size "
                "in the sweep file."
            )
        self.max_pending_jobs = MAX_JOBS_QUEUED
        # Ray's own retry would start again from the checkpoint that was first submitted.
        resources = {"num_cpus": threads, "num_gpus": gpus, "memory": job_bytes, "max_retries": 0}
        self._task = ray.remote(**resources)(_run_remote_job)  # type: ignore[call-overload]
        store_actor = ray.remote(num_cpus=0, max_restarts=-1)(_CheckpointStore)
        self._checkpoint_store: Any = store_actor.remote()
        self._files_reference: Any = None
        self._lock = threading.Lock()

    def run_job(self, job: Job) -> None:
        """Run `job` on the cluster, in up to `MAX_ATTEMPTS` attempts, and download its run."""
        errors = self._ray.exceptions
        for attempt in range(1, MAX_ATTEMPTS + 1):
            try:
                archive, cause = self._run_attempt(job)
                break
            except errors.RayError as error:
                if isinstance(error, errors.RayTaskError) or attempt == MAX_ATTEMPTS:
                    raise JobFailedError(str(error).strip().splitlines()[-1]) from None
                logger.info(f"{job.name} lost its worker, and resumes from its latest checkpoint.")
        unpack_archive(archive, self._directory)
        if cause:
            raise JobFailedError(cause)

    def _run_attempt(self, job: Job) -> tuple[bytes, str | None]:
        # With its own id, an attempt never receives the older checkpoint of an earlier one.
        ray, directory, attempt_id = self._ray, self._directory, uuid.uuid4().hex
        with self._lock:
            if self._closed.is_set():
                raise JobFailedError("The sweep was stopped.")
            self._files_reference = self._files_reference or ray.put(
                pack_directories(directory, [directory / FILES])
            )
            arguments = (
                job.model_dump_json(),
                self._files_reference,
                pack_directories(directory, [job.get_run_directory(directory)]),
            )
            task = self._task.remote(*arguments, self._checkpoint_store, attempt_id, self._has_gpu)
        while True:
            has_ended = ray.wait([task], timeout=1)[0]
            self._fetch_checkpoint(attempt_id)
            if has_ended:
                return ray.get(task)
            if self._closed.is_set():
                ray.cancel(task)
                raise JobFailedError("The sweep was stopped.")

    def _fetch_checkpoint(self, attempt_id: str) -> None:
        # The store may be lost with its node, which costs at most one checkpoint.
        with suppress(self._ray.exceptions.RayError):
            if archive := self._ray.get(self._checkpoint_store.pop.remote(attempt_id), timeout=60):
                unpack_archive(archive, self._directory)

    def close(self) -> None:
        """Cancel the running jobs, and reject new ones."""
        self._closed.set()

    def disconnect(self) -> None:
        """Shut down the Ray connection, if this pool opened it."""
        if self._owns_connection:
            self._ray.shutdown()
