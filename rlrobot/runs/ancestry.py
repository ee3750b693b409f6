"""What a run and the runs that it was fine-tuned from were trained on."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
from pydantic import TypeAdapter, ValidationError

from rlrobot.core.errors import UsageError
from rlrobot.mdp.factory import get_eval_suite
from rlrobot.mdp.registry import Environment, get_env_name, get_task_class
from rlrobot.mdp.suite import EvalSuite, TrainingConditions
from rlrobot.runs import files
from rlrobot.runs.hashing import hash_file
from rlrobot.runs.identity import has_user_code, hash_sources
from rlrobot.runs.run import BEST_POLICY, POLICY, RECORD, Run, resolve_inside

_ANCESTORS = TypeAdapter(list[TrainingConditions])


def get_run_suite(run: Run, env: Environment) -> EvalSuite:
    """Return what `run` can be tested on in `env`, with all that it and its ancestors have seen."""
    config = run.settings
    suite = get_eval_suite(env, config.task)
    is_same_env = config.env == get_env_name(env) and (
        isinstance(env, str) or run.record.get("content_hash") == hash_sources(env, config.task)
    )
    suite.env_id = env if isinstance(env, str) else None
    suite.is_training_env = is_same_env
    suite.ancestors = _read_ancestors(run) if is_same_env else list_lineage(run, env)
    return suite


def get_content_hash(run: Run) -> str:
    """Return the hash of the code and files that `run` was trained with.

    If the run did not record one, only library code and the run's own files can still be hashed.
    """
    if recorded := run.record.get("content_hash"):
        return str(recorded)
    env = run.settings.env
    is_known = env in gym.registry and not has_user_code(env)
    return hash_sources(env if is_known else None, run.settings.task)


def get_parent_policy_path(start_from: str) -> Path:
    """Return the policy file for the setting `start_from`, which names a run or that file."""
    return Path(start_from) if Path(start_from).is_file() else Run(start_from).policy_path


def find_parent_run(start_from: str) -> Run | None:
    """Return the run for the setting `start_from`, or None if it is a policy file outside a run."""
    if not (path := Path(start_from)).is_file():
        return Run(start_from)
    is_in_run = path.name in (POLICY, BEST_POLICY) and (path.parent / RECORD).is_file()
    return Run(path.parent) if is_in_run else None


def record_ancestry(
    start_from: str | None, env: Environment, copy_file: Callable[[Path], Path]
) -> dict[str, Any]:
    """Return the entries of run.json for a new run in `env`. Heightmaps go through `copy_file`."""
    if start_from is None:
        return {"ancestors": []}
    parent = find_parent_run(start_from)
    ancestors = list_lineage(parent, env) if parent else [TrainingConditions()]
    copied = [_replace_heightmap_paths(ancestor, copy_file) for ancestor in ancestors]
    return {
        "ancestors": [
            asdict(_replace_heightmap_paths(ancestor, files.get_stored_path)) for ancestor in copied
        ],
        "parent_policy_hash": hash_file(get_parent_policy_path(start_from)),
    }


def list_lineage(run: Run, env: Environment) -> list[TrainingConditions]:
    """Return what `run` and each ancestor trained on. `env` stands in for an unknown task."""
    return [_get_own_conditions(run, env), *_read_ancestors(run)]


def _read_ancestors(run: Run) -> list[TrainingConditions]:
    if "ancestors" not in run.record:
        return [TrainingConditions()] if run.settings.start_from else []
    try:
        ancestors = _ANCESTORS.validate_python(run.record["ancestors"])
    except ValidationError:
        raise UsageError(f"{run.path / RECORD} is damaged: its ancestors are invalid.") from None
    directory = run.path.absolute()
    return [
        _replace_heightmap_paths(ancestor, lambda path: resolve_inside(directory, str(path)))
        for ancestor in ancestors
    ]


def _get_own_conditions(run: Run, fallback_env: Environment) -> TrainingConditions:
    """If the run's task is not registered here, `fallback_env` interprets its settings."""
    config, conditions = run.settings, None
    env_id = None if config.env.startswith("<") else config.env
    task = get_task_class(config.env) or get_task_class(fallback_env)
    if task and config.is_task and (get_task_class(config.env) or _has_fields(task, config.task)):
        names = task.Settings.model_fields.keys() - {"reward"}
        settings = task.configure({key: config.task[key] for key in names & config.task.keys()})
        suite = task.trials(settings)
        conditions = suite and suite.get_training_conditions()
    return replace(conditions or TrainingConditions(), env=env_id)


def _has_fields(task: Any, settings: dict[str, Any]) -> bool:
    """Return whether `settings` have every setting of `task` that is saved."""
    fields = task.Settings.model_fields
    return all(name in settings or fields[name].default is None for name in fields)


def _replace_heightmap_paths(
    conditions: TrainingConditions, replace_path: Callable[[Path], Path]
) -> TrainingConditions:
    specs = files.replace_paths({"terrain": conditions.heightmaps}, replace_path)["terrain"]
    return replace(conditions, heightmaps=specs)
