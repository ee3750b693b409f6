"""Groups runs that differ only in their seed."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlrobot.core.settings import flatten_table
from rlrobot.evaluation.sources import format_setting
from rlrobot.reporting.entries import EvaluatedRun, align_sweeps, group_by_environment
from rlrobot.runs import files
from rlrobot.runs.ancestry import get_content_hash
from rlrobot.runs.hashing import hash_named_files, hash_values
from rlrobot.runs.run import Run

# Settings that do not change what is learned.
IGNORED_SETTINGS = {"seed", "steps", "seconds", "agent", "uncompiled_steps"}
IGNORED_SETTINGS |= {"learning.checkpoint_s", "learning.judge_steps", "learning.film_s"}
MAX_LABEL_SETTINGS = 3


@dataclass
class RunGroup:
    """Runs with the same settings and budget, and different seeds."""

    label: str
    entries: list[EvaluatedRun]


def group_runs(entries: Sequence[EvaluatedRun]) -> dict[str, list[RunGroup]]:
    """Return the groups of each environment, labeled by agent and distinguishing settings."""
    environments = group_by_environment(entries)
    return {title: _group_entries(align_sweeps(members)) for title, members in environments.items()}


def _hash_training(run: Run, sweep_hash: str | None) -> str:
    """Return a hash that two runs share only if they differ in nothing but seed and budget."""
    settings, parent = _flatten_settings(run), run.record.get("parent_policy_hash")
    if run.settings.is_walker:  # the content hash covers its files
        anonymized_task = files.replace_paths(
            run.settings.task, lambda path: Path(f"file{path.suffix}")
        )
        settings["task.terrain"] = anonymized_task["terrain"]
    if parent:
        settings["start_from"] = parent
    content_hash = get_content_hash(run)
    if sweep_hash:
        content_hash = hash_values(sweep_hash, list(hash_named_files(run.settings.task)))
    return hash_values(run.settings.agent, settings, content_hash)


def _group_entries(entries: list[EvaluatedRun]) -> list[RunGroup]:
    """Group by the user's label, or else by training. Any other policy is a group of its own."""
    members_by_key: dict[object, list[EvaluatedRun]] = defaultdict(list)
    runs = [entry.run for entry in entries if entry.run and not entry.label]
    for index, entry in enumerate(entries):
        training = entry.run and (
            _hash_training(entry.run, entry.content_hash),
            *entry.source.off_course,
        )
        members_by_key[entry.label or training or index].append(entry)
    groups = []
    for members in members_by_key.values():
        if (first := members[0]).label or not first.run:
            groups.append(RunGroup(first.label or first.source.name, members))
        else:
            label = _make_label(first.run, runs)
            groups += [
                RunGroup(label + key, part) for key, part in _split_by_budget(members).items()
            ]
    labels = [group.label for group in groups]
    for index, group in enumerate(groups):
        if labels.count(group.label) > 1:
            group.label += f" ({group.entries[0].source.name}, group {index + 1})"
    return groups


def _split_by_budget(entries: list[EvaluatedRun]) -> dict[str, list[EvaluatedRun]]:
    """Split `entries` by training budget, keyed by label suffix. A repeated seed is split off."""
    entries_by_budget: dict[str, list[EvaluatedRun]] = defaultdict(list)
    runs = [entry.run for entry in entries if entry.run]
    step_counts = Counter(run.record["steps"] for run in runs)
    for entry, run in zip(entries, runs, strict=True):
        steps, seconds = run.record["steps"], run.record["seconds"]
        # Runs with a time budget end at different steps, so they are matched by seconds.
        name = (
            f", {steps:,} steps" if step_counts[steps] > 1 else f", {float(f'{seconds:.2g}'):g} s"
        )
        if any(other.source.config.seed == run.settings.seed for other in entries_by_budget[name]):
            name += f", {run.path}"
        entries_by_budget[name].append(entry)
    return entries_by_budget if len(entries_by_budget) > 1 else {"": entries}


def _flatten_settings(run: Run) -> dict[str, Any]:
    config = run.settings
    table = config.model_dump(exclude_none=True) | {"task": config.get_portable_task()}
    ignored = IGNORED_SETTINGS | ({"task.robot"} if config.is_walker else set())
    settings = {".".join(path): value for path, value in flatten_table(table)}
    return {key: value for key, value in settings.items() if key not in ignored}


def _make_label(run: Run, others: list[Run]) -> str:
    settings, differences = _flatten_settings(run), {}
    for other in others:
        other_settings = _flatten_settings(other)
        is_same_agent = other.settings.agent == run.settings.agent
        for key, value in settings.items():
            # Hyperparameters always differ between agents or presets, so they are omitted.
            is_distinguishing = not key.startswith("learning.") or (
                is_same_agent and other_settings["preset"] == settings["preset"]
            )
            if is_distinguishing and other_settings.get(key) != value:
                differences[key.partition(".")[2] or key] = value
    assignments = [
        f"{key}={format_setting(value)}"
        for key, value in list(differences.items())[:MAX_LABEL_SETTINGS]
    ]
    return ", ".join([run.settings.agent, *assignments])
