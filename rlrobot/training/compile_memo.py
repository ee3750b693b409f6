"""Remembers where a run switched to compiled code, so that its seed repeats it on this machine."""

from contextlib import suppress
from pathlib import Path

from rlrobot.core.errors import UsageError
from rlrobot.core.storage import get_cache_directory, write_text
from rlrobot.runs.config import RunConfig
from rlrobot.runs.hashing import hash_values


def apply_memo(config: RunConfig, content_hash: str) -> RunConfig:
    """Return `config` with the `uncompiled_steps` of an equal earlier run, if it has a step budget.

    `content_hash` identifies the code of the environment and the agent.
    """
    if config.steps and config.uncompiled_steps is None:
        with suppress(OSError, ValueError):
            steps = int(_get_path(config, content_hash).read_text())
            return config.model_copy(update={"uncompiled_steps": steps})
    return config


def write_memo(config: RunConfig, content_hash: str, uncompiled_steps: int) -> None:
    """Remember `uncompiled_steps` for `config`, if it has a step budget and left them open."""
    if config.steps and config.uncompiled_steps is None and uncompiled_steps:
        with suppress(UsageError):  # a read-only cache
            write_text(_get_path(config, content_hash), str(uncompiled_steps))


def _get_path(config: RunConfig, content_hash: str) -> Path:
    """The budget is left out, so that an extended run equals an uninterrupted one."""
    settings = config.model_dump(exclude={"steps", "seconds", "uncompiled_steps", "task"})
    key = hash_values(settings, config.get_portable_task(), content_hash)
    return get_cache_directory() / f"{key}.steps"
