"""Converts what a sweep of run format 1 stored: its job.json files and its Optuna studies."""

from collections.abc import Mapping
from typing import Any


def migrate_job(data: Any) -> Any:
    """Return the parsed content of a job.json, `data`, with the current keys."""
    if not isinstance(data, dict):
        return data
    return {"evaluation" if key == "exam" else key: value for key, value in data.items()}


def migrate_study_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a study's user `attributes` with the current keys and values."""
    migrated = dict(attributes)
    if (signature := migrated.pop("question", None)) is not None:
        migrated.setdefault("signature", signature.replace("(Pairing(", "(EnvAgentPair(", 1))
    return migrated


def migrate_trial_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a trial's user `attributes` with the current keys.

    In format 1, a retry may not record the number of its original trial. `retry_of` is then None.
    """
    migrated = dict(attributes)
    if (number := migrated.pop("again", None)) is not None:
        migrated["retry_of"] = None if isinstance(number, bool) else number
    return migrated


def compute_format1_objective(success_rate: float, mean_return: float) -> float:
    """Return the objective of a study without `ranks_log_return`, whose trials keep that scale."""
    return 1e9 * success_rate + mean_return
