"""The report's table of limits, with the main cause of failure above each."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import median_low
from typing import NamedTuple

from rlrobot.evaluation.results import DifficultyLimit, EvalResult
from rlrobot.reporting.entries import EvaluatedRun
from rlrobot.reporting.groups import RunGroup
from rlrobot.terrain.conditions import DifficultySweep


class LimitCell(NamedTuple):
    """A group's median limit, its per-seed limits if it has several, and its main failure cause."""

    limit: str = "not evaluated"
    seeds: str = ""
    cause: str = ""


class LimitRow(NamedTuple):
    """A difficulty sweep or a test, with a cell for each group."""

    name: str
    unit: str
    cells: list[LimitCell]


def list_limit_rows(
    sweeps: Sequence[DifficultySweep], groups: Sequence[RunGroup]
) -> list[LimitRow]:
    """Return a row for each of the named `sweeps`, and for each test that `groups` took."""
    entries = [entry for group in groups for entry in group.entries]
    tests = {sweep.label: sweep for entry in entries for sweep in entry.sweeps if sweep.test}
    return [
        LimitRow(sweep.label, sweep.unit, [_make_limit_cell(sweep, group) for group in groups])
        for sweep in sweeps
    ] + [
        LimitRow(label, "passed", [_make_test_cell(test, group) for group in groups])
        for label, test in tests.items()
    ]


def _make_limit_cell(sweep: DifficultySweep, group: RunGroup) -> LimitCell:
    entries = [entry for entry in group.entries if sweep.label in entry.results.ladders]
    if not entries:
        return LimitCell()
    limits = [entry.results.ladders[sweep.label] for entry in entries]
    level_ranks = {condition.level: rank for rank, condition in enumerate(sweep.conditions)}
    ranks = [level_ranks.get(limit.level, -1) for limit in limits]
    texts = [_format_limit(limit) for limit in limits]
    cause = _find_main_cause(_list_failed(sweep, entry)[:1] for entry in entries)
    return LimitCell(texts[ranks.index(median_low(ranks))], _join_seeds(texts), cause)


def _make_test_cell(test: DifficultySweep, group: RunGroup) -> LimitCell:
    failed = [_list_failed(test, entry) for entry in group.entries if test in entry.sweeps]
    if not failed:
        return LimitCell()
    counts = [len(test.conditions) - len(results) for results in failed]
    median = f"{median_low(counts)} of {len(test.conditions)}"
    return LimitCell(median, _join_seeds(list(map(str, counts))), _find_main_cause(failed))


def _list_failed(sweep: DifficultySweep, entry: EvaluatedRun) -> list[EvalResult]:
    failed = {result.condition: result for result in entry.results if not result.passed}
    return [failed[condition] for condition in sweep.conditions if condition in failed]


def _find_main_cause(results_by_seed: Iterable[Sequence[EvalResult]]) -> str:
    counts = Counter[str]()
    for results in results_by_seed:
        for result in results:
            counts.update(result.failure_reasons)
    return max(counts, key=counts.__getitem__, default="")


def _join_seeds(texts: Sequence[str]) -> str:
    return " / ".join(texts) if len(texts) > 1 else ""


def _format_limit(limit: DifficultyLimit) -> str:
    level = "none" if limit.level is None else f"{limit.level:g}"
    return level + "+" * limit.top + "*" * (not limit.whole)
