"""The CPU and memory limits of this process's Linux control groups, in versions 1 and 2."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MEMBERSHIP_PATH = Path("/proc/self/cgroup")
MOUNT_DIRECTORY = Path("/sys/fs/cgroup")
# For each version: the limit's file, the usage's file and the reclaimable cache in memory.stat.
MEMORY_FILES = (
    ("memory.max", "memory.current", ("active_file", "inactive_file")),
    (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
)


def get_cpu_limit() -> float:
    """Return the lowest CPU quota in cores, or infinity if there is none."""
    limit = math.inf
    for directory in _list_directories("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # the other version's files, or "max"
                text = " ".join((directory / name).read_text() for name in names)
                quota_us, period_us = map(int, text.split())
                limit = min(limit, quota_us / period_us) if quota_us > 0 else limit
    return limit


def get_available_memory() -> float:
    """Return the bytes left under the tightest memory limit, or infinity if there is none."""
    available = math.inf
    for directory in _list_directories("memory"):
        for limit_name, usage_name, cache_keys in MEMORY_FILES:
            with suppress(OSError, ValueError):
                limit = int((directory / limit_name).read_text())
                usage = cache = 0
                with suppress(OSError):
                    usage = int((directory / usage_name).read_text())
                    rows = map(str.split, (directory / "memory.stat").read_text().splitlines())
                    cache = sum(int(size) for key, size in rows if key in cache_keys)
                available = min(available, max(limit - usage + cache, 0))
    return available


def _list_directories(controller: str) -> Iterator[Path]:
    """Yield the process's group and its ancestors. A container mounts its own as the root."""
    try:
        lines = MEMBERSHIP_PATH.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            path = Path(group.lstrip("/"))
            mount = MOUNT_DIRECTORY / controller if controllers else MOUNT_DIRECTORY
            yield from (mount / ancestor for ancestor in (path, *path.parents))
