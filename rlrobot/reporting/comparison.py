"""Compares groups of runs over the environments and difficulty sweeps that they share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from rlrobot.evaluation.statistics import (
    compute_improvement_probability,
    compute_pooled_iqm,
    compute_stratified_interval,
)
from rlrobot.reporting.entries import EvaluatedRun
from rlrobot.reporting.groups import RunGroup

# With fewer seeds, the coverage of a 95% interval is well below 95%.
MIN_RELIABLE_SEEDS = 5


@dataclass(frozen=True)
class Estimate:
    """A labeled statistic with its 95% confidence interval, which is None for a single seed."""

    label: str
    value: float
    interval: tuple[float, float] | None
    # For a probability of improvement, the label of the group that `label` is compared with.
    baseline: str | None = None


@dataclass(frozen=True)
class Comparison:
    """Aggregate statistics of groups over `tasks`, each one difficulty sweep of one environment."""

    tasks: list[str]
    min_seed_count: int
    interquartile_means: list[Estimate]
    # One for each pair of groups, ordered so that the probability is at least 0.5.
    improvement_probabilities: list[Estimate]

    @property
    def has_too_few_seeds(self) -> bool:
        """Whether some group has too few seeds for reliable intervals."""
        return self.min_seed_count < MIN_RELIABLE_SEEDS


def list_shared_sweeps(entries: Sequence[EvaluatedRun]) -> list[str]:
    """Return the labels of the difficulty sweeps that all `entries` evaluated identically."""
    return [
        label
        for label, eval_hash in entries[0].eval_hashes.items()
        if all(entry.eval_hashes.get(label) == eval_hash for entry in entries)
    ]


def compare_groups(environments: Mapping[str, Sequence[RunGroup]]) -> Comparison | None:
    """Compare the groups present in all `environments`. Return None if there are too few scores."""
    env_groups = [{group.label: group for group in groups} for groups in environments.values()]
    labels = [label for label in env_groups[0] if all(label in groups for groups in env_groups)]
    scores: dict[str, list[np.ndarray]] = {label: [] for label in labels}
    tasks: list[str] = []
    for env, groups in zip(environments, env_groups, strict=True) if labels else ():
        entries = [entry for label in labels for entry in groups[label].entries]
        shared_labels = list_shared_sweeps(entries)
        if not shared_labels:
            continue
        tasks += [f"{env} {name}".strip() for name in shared_labels]
        low, span = 0.0, 1.0
        if entries[0].results.results[0].success is None:  # min-max normalize the returns
            returns = [entry.scores[name] for entry in entries for name in shared_labels]
            low, span = min(returns), float(np.ptp(returns)) or 1.0
        for label in labels:
            rows = [
                [entry.scores[name] for name in shared_labels] for entry in groups[label].entries
            ]
            scores[label].append((np.array(rows) - low) / span)
    if not tasks or sum(len(env_scores[0]) for env_scores in scores.values()) < 2:
        return None

    means = [
        Estimate(
            label,
            float(compute_pooled_iqm(*env_scores)),
            compute_stratified_interval(compute_pooled_iqm, env_scores),
        )
        for label, env_scores in scores.items()
    ]
    improvement_probabilities = []
    for winner, loser in combinations(labels, 2):
        if compute_improvement_probability(*scores[winner], *scores[loser]) < 0.5:
            winner, loser = loser, winner
        strata = [*scores[winner], *scores[loser]]
        interval = compute_stratified_interval(compute_improvement_probability, strata)
        improvement_probabilities.append(
            Estimate(winner, float(compute_improvement_probability(*strata)), interval, loser)
        )
    min_seed_count = min(len(array) for env_scores in scores.values() for array in env_scores)
    return Comparison(tasks, min_seed_count, means, improvement_probabilities)
