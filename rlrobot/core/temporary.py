"""Temporary directories that a later process removes if their owner was killed."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

TEMP_PREFIX = ".rlrobot-draft-"
OWNER_LOCK = ".owner"
# A directory has no lock file for a moment after its creation, and during its removal.
MAX_AGE_WITHOUT_LOCK_S = 3600


@contextmanager
def create_temp_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield a new directory in `parent`, by default the system's, and remove it afterwards.

    The owner holds a file lock, which the kernel releases however the process ends.
    """
    parent = parent or Path(tempfile.gettempdir())
    remove_stale_directories(parent)
    with (
        tempfile.TemporaryDirectory(
            prefix=TEMP_PREFIX, dir=parent, ignore_cleanup_errors=True
        ) as name,
        FileLock(new_lock := Path(name, f"{OWNER_LOCK}.new")),
    ):
        new_lock.rename(Path(name, OWNER_LOCK))  # so that it is never visible unlocked
        (directory := Path(name, "contents")).mkdir()
        yield directory


def remove_stale_directories(parent: Path, max_age_s: float = MAX_AGE_WITHOUT_LOCK_S) -> None:
    """Remove the temporary directories in `parent` whose owners no longer run.

    One that has no lock file is removed if it is older than `max_age_s`.
    """
    for directory in parent.glob(f"{TEMP_PREFIX}*"):
        with suppress(OSError):  # in use (filelock.Timeout), another user's, or already removed
            if directory.is_symlink():
                continue
            if (directory / OWNER_LOCK).exists():
                with FileLock(directory / OWNER_LOCK, blocking=False):
                    shutil.rmtree(directory)
            elif time.time() - directory.stat().st_mtime > max_age_s:
                shutil.rmtree(directory)
