"""Converts the files of run format 1 to the current format, in memory.

Each safetensors file names its own format, and the migration of settings is idempotent. So a run
stays readable if it is killed while `resume` replaces its files one by one.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rlrobot.core.errors import UsageError
from rlrobot.core.state import StateDict, decode_state
from rlrobot.runs.migration.agents import migrate_algorithm_state, migrate_learning_settings
from rlrobot.runs.migration.tasks import migrate_env_state, migrate_task_settings

FORMAT = 2

Arrays = Mapping[str, np.ndarray]


def require_known_format(path: Path, run_format: int) -> None:
    """Refuse the run or file at `path` if a later rlrobot wrote it."""
    if run_format > FORMAT:
        raise UsageError(
            f"{path} has run format {run_format}, and this rlrobot reads formats up to {FORMAT}. "
            "Upgrade rlrobot."
        )


@contextmanager
def report_errors(path: Path, run_format: int, description: str) -> Iterator[None]:
    """Name `path` in any error that its contents, which are `description`, cause in the block."""
    require_known_format(path, run_format)
    try:
        yield
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        if run_format == FORMAT:
            raise UsageError(f"{path} does not hold {description}: {cause}.") from None
        raise UsageError(
            f"Cannot migrate {path}, as {description}, from run format {run_format} to {FORMAT}: "
            f"{cause}. The run is unchanged."
        ) from None


def migrate_settings(table: dict[str, Any], run_format: int) -> dict[str, Any]:
    """Return the contents of settings.toml, with the values that a format-1 run had implicitly."""
    if run_format == FORMAT:
        return table
    task = table.get("task", {})
    is_task = {"physics_step_s", "reward"} <= task.keys()
    return table | {
        "learning": migrate_learning_settings(table.get("learning", {})),
        "task": migrate_task_settings(task) if is_task else task,
    }


def migrate_policy(arrays: Arrays, header: Mapping[str, Any]) -> StateDict:
    """Return the `Policy.state_dict` for the contents of a policy file."""
    if "format" in header:
        return decode_state(arrays, header)
    return {"activation": "relu", **header, **arrays}


def migrate_checkpoint(arrays: Arrays, header: Mapping[str, Any]) -> StateDict:
    """Return the state for the contents of a checkpoint."""
    if "format" in header:
        return decode_state(arrays, header)
    totals, reward_term_sums, valid_step_count = header["tally"]
    episodes, evaluation = _select_prefix(arrays, "collector"), header["judge"]
    has_episodes = "random" in header
    collector = {
        "episode_count": totals["episodes"],
        "diverged_count": totals["diverged"],
        "reward_term_sums": reward_term_sums,
        "valid_step_count": valid_step_count,
        "observation_offset": arrays.get("observation:offset"),
    }
    best = evaluation.get("verdict")
    if best:
        best = best | {
            "policy": migrate_policy(_select_prefix(arrays, "best"), evaluation["policy"])
        }
    state = {
        "steps": header["steps"],
        "seconds": header["seconds"],
        "algorithm": migrate_algorithm_state(
            _select_prefix(arrays, "learner"), episodes["outcome"] if has_episodes else None
        ),
        "collector": collector,
        "evaluation": {
            "next_eval_step": evaluation["due_at"],
            "best": best,
            "unlogged_metrics": {},
        },
    }
    if has_episodes:
        state["env"] = migrate_env_state(_select_prefix(arrays, "worlds"), header["random"])
        unknown_success = np.full(len(episodes["last"]), np.nan)
        collector["episodes"] = {
            "observation": episodes["state"],
            "is_done": episodes["ended"],
            "returns": episodes["running"][:, 0],
            "lengths": episodes["running"][:, 1],
            "last_episodes": np.vstack([episodes["last"].T, unknown_success]),
            "reports_success": False,
        }
    return state


def _select_prefix(arrays: Arrays, name: str) -> dict[str, np.ndarray]:
    prefix = f"{name}:"
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
