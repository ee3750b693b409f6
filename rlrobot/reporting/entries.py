"""A run with its evaluation results, and the conditions on which runs are comparable."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rlrobot.evaluation.evaluate import PolicyEvaluator
from rlrobot.evaluation.results import EvalResults
from rlrobot.evaluation.sources import PolicySource
from rlrobot.runs.hashing import hash_values
from rlrobot.runs.identity import hash_sources, hash_terrain_spec
from rlrobot.runs.log_file import read_log
from rlrobot.runs.run import LOG, Run
from rlrobot.terrain.conditions import DifficultySweep

SHORT_HASH_LENGTH = 6


@dataclass
class EvaluatedRun:
    """A run, or another policy, with its evaluation `results` on `sweeps`."""

    evaluator: PolicyEvaluator
    results: EvalResults
    sweeps: list[DifficultySweep]
    # The hash of the training code and files, from a sweep. An older run may have recorded none.
    content_hash: str | None = None
    # The name of its group, if the user gave one.
    label: str | None = None

    @property
    def source(self) -> PolicySource:
        """The evaluated policy."""
        return self.evaluator.source

    @property
    def run(self) -> Run | None:
        """The policy's run. An ONNX file or a function has none."""
        return self.source.run

    @cached_property
    def log(self) -> dict[str, np.ndarray]:
        """The columns of the training log, each of shape (rows,), with NaN for empty cells."""
        rows = read_log(self.run.path / LOG) if self.run else []
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: np.array([row.get(name, np.nan) for row in rows], float) for name in names}

    @cached_property
    def scores(self) -> dict[str, float]:
        """The mean success rate over the levels of each difficulty sweep, by label.

        Levels after an early stop count as 0. A task without a success flag is scored by its mean
        return.
        """
        values = {
            result.condition: result.return_mean if result.success is None else result.success
            for result in self.results
        }
        return {
            sweep.label: float(
                np.mean([values.get(condition, 0) for condition in sweep.conditions])
            )
            for sweep in self.sweeps
        }

    @cached_property
    def eval_hashes(self) -> dict[str, str]:
        """A hash of each sweep's conditions, by label. Scores are comparable if these are equal."""
        suite, task = self.source.suite, self.source.config.task
        has_success = self.results.results[0].success is not None
        hashes = {}
        for sweep in self.sweeps:
            first = sweep.conditions[0]
            # The course fixes everything but the robot. Elsewhere the run's settings apply.
            settings = task | suite.get_task_settings(first, 0)
            if suite.course:
                settings = {"off_course": self.source.off_course}
            if has_success and self.source.config.is_task:
                settings.pop("reward", None)
            levels = [condition.level for condition in sweep.conditions]
            hashes[sweep.label] = hash_values(levels, hash_terrain_spec(first.spec), settings)
        return hashes


def group_by_environment(entries: Sequence[EvaluatedRun]) -> dict[str, list[EvaluatedRun]]:
    """Group `entries` by the content hash of their evaluation environment, keyed by title."""
    entries_by_hash = defaultdict(list)
    for entry in entries:
        config, env = entry.source.config, entry.source.env
        sources = config.task | {"terrain": None} if config.is_walker else config.task
        name = env if isinstance(env, str) else None
        entries_by_hash[hash_values(name, hash_sources(env, sources))].append(entry)
    titles = {key: members[0].results.env for key, members in entries_by_hash.items()}
    counts = Counter(titles.values())
    for key, title in titles.items():
        if counts[title] > 1:
            titles[key] = f"{title} ({key[:SHORT_HASH_LENGTH]})"
    return {title: entries_by_hash[key] for key, title in titles.items()}


def align_sweeps(entries: Sequence[EvaluatedRun]) -> list[EvaluatedRun]:
    """Restrict each difficulty sweep to the levels common to all `entries` that have it.

    `unseen` selects different levels for each run. A sweep that loses levels is evaluated again,
    because its limit and its early stop depend on its first level.
    """
    common: dict[str, DifficultySweep] = {}
    for sweep in (sweep for entry in entries for sweep in entry.sweeps if sweep.name):
        other = common.get(sweep.label, sweep)
        conditions = tuple(
            condition for condition in sweep.conditions if condition in other.conditions
        )
        common[sweep.label] = replace(
            sweep, conditions=conditions, is_complete=sweep.is_complete and other.is_complete
        )
    return [_restrict_sweeps(entry, common) for entry in entries]


def _restrict_sweeps(entry: EvaluatedRun, common: dict[str, DifficultySweep]) -> EvaluatedRun:
    sweeps = [common[sweep.label] if sweep.name else sweep for sweep in entry.sweeps]
    changed_sweeps = [sweep for sweep in sweeps if sweep.conditions and sweep not in entry.sweeps]
    if not changed_sweeps:
        return entry
    new_results = entry.evaluator.load_or_run(changed_sweeps, ["common"])
    sweeps = [
        sweep if sweep.conditions else original
        for sweep, original in zip(sweeps, entry.sweeps, strict=True)
    ]
    by_condition = {result.condition: result for result in (*entry.results, *new_results)}
    for sweep in changed_sweeps:
        for condition in set(sweep.conditions) - {result.condition for result in new_results}:
            by_condition.pop(condition, None)
    conditions = dict.fromkeys(condition for sweep in sweeps for condition in sweep.conditions)
    kept_results = [
        by_condition[condition] for condition in conditions if condition in by_condition
    ]
    results = replace(
        entry.results, results=kept_results, ladders=entry.results.ladders | new_results.ladders
    )
    return replace(entry, results=results, sweeps=sweeps)
