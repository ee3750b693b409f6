"""Writes a run directory, in the current format."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rlrobot.core.errors import UsageError
from rlrobot.core.state import write_state
from rlrobot.core.storage import encode_json, read_arrays, report_write_errors, write_text
from rlrobot.core.temporary import remove_stale_directories
from rlrobot.inference.policy import Policy
from rlrobot.runs.config import RunConfig
from rlrobot.runs.files import FILES
from rlrobot.runs.migration import FORMAT
from rlrobot.runs.run import (
    BEST_POLICY,
    CHECKPOINT,
    LOCK,
    LOG,
    POLICY,
    RECORD,
    SETTINGS,
    resolve_inside,
)


def find_unused_directory(stem: str) -> Path:
    """Return runs/STEM, with a number if that exists."""
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(path for name in names if not (path := Path("runs", name)).exists())


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Keep other processes from training in `directory`. The lock ends with its process."""
    lock = FileLock(resolve_inside(directory, LOCK), blocking=False)
    with report_write_errors(directory):
        try:
            lock.acquire()
        except Timeout:
            raise UsageError(f"Another process is training in {directory}.") from None
    try:
        remove_stale_directories(directory, max_age_s=0)
        yield
    finally:
        lock.release()


def require_no_run(directory: Path) -> None:
    """Refuse a `directory` in which a new run would overwrite anything."""
    if (directory / RECORD).exists():
        raise UsageError(f"{directory} already holds a run. Choose another --out, or delete it.")
    for name in (SETTINGS, POLICY, BEST_POLICY, CHECKPOINT, LOG, FILES):
        if (directory / name).exists():
            raise UsageError(f"A run would overwrite {directory / name}. Choose another --out.")
    if directory.is_file():
        raise UsageError(f"{directory} is a file. --out must be a directory.")


def remove_incomplete_run(directory: Path) -> None:
    """Remove the files of a run that was killed during its first save, before any training."""
    if (directory / CHECKPOINT).exists() and not (directory / RECORD).exists():
        with lock_directory(directory), suppress(UsageError):  # the file may not be rlrobot's
            if read_arrays(directory / CHECKPOINT)[1].get("steps") == 0:
                shutil.rmtree(directory / FILES, ignore_errors=True)
                for name in (SETTINGS, POLICY, CHECKPOINT):
                    (directory / name).unlink(missing_ok=True)


def write_checkpoint(directory: Path, state: Mapping[str, Any]) -> None:
    """Write `state` as the checkpoint."""
    write_state(directory / CHECKPOINT, {"format": FORMAT, **state})


def write_run(
    directory: Path,
    config: RunConfig,
    record: Mapping[str, Any],
    policy: Policy,
    best_policy: Policy | None = None,
) -> None:
    """Write the policies, settings.toml and, last, run.json."""
    for name, item in ((POLICY, policy), (BEST_POLICY, best_policy)):
        if item:
            write_state(directory / name, {"format": FORMAT, **item.state_dict()})
    write_text(directory / SETTINGS, config.to_toml())
    write_text(directory / RECORD, encode_json({"format": FORMAT, **record}, indent=2) + "\n")
