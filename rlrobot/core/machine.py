"""The available CPU cores and memory, and limits on their use."""

import math
import os
from decimal import Decimal

import psutil

from rlrobot.core import cgroups
from rlrobot.core.errors import UsageError, require_range

MAX_NUM_ENVS = 65_536
MAX_THREADS = 1_024


def get_thread_count(threads: int | None) -> int:
    """Return `threads` after validating it or, if it is None, the number of usable cores."""
    if threads is not None:
        require_range("threads", threads, 1, MAX_THREADS)
        return threads
    core_count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    )
    return math.ceil(min(core_count or 1, cgroups.get_cpu_limit()))


def get_available_memory() -> int:
    """Return the bytes that this process can still allocate, within its container's limit."""
    return int(min(psutil.virtual_memory().available, cgroups.get_available_memory()))


def require_memory(description: str, required_bytes: int, free_bytes: int, hint: str) -> None:
    """Raise `UsageError` if `required_bytes` exceeds `free_bytes`.

    The message starts with `description`, which names the allocation, and ends with `hint`.
    """
    if required_bytes > free_bytes:
        raise UsageError(
            f"{description} needs {_format_gigabytes(required_bytes)}, "
            f"and only {_format_gigabytes(free_bytes)} is free. {hint}"
        )


def _format_gigabytes(size_bytes: int) -> str:
    size = Decimal(size_bytes).scaleb(-9)  # a high-dimensional Q-table can overflow a float
    return f"{size:,.1f} GB" if size < 10**9 else f"{size:.1e} GB"
