"""Evaluation results, with their JSON and CSV forms."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from rlrobot.core.errors import UsageError
from rlrobot.core.storage import encode_json, write_csv, write_text
from rlrobot.evaluation import tables
from rlrobot.evaluation.statistics import compute_bootstrap_interval, compute_wilson_interval
from rlrobot.terrain import course
from rlrobot.terrain.conditions import Condition, DifficultySweep

JSON_NAME = "results.json"
FLAG_METRICS = "success", "success_any_step", "capped"


@dataclass(frozen=True)
class EvalResult:
    """The statistics of the episodes in one condition. Confidence intervals (`_ci`) are 95%."""

    terrain: str | None
    level: float | None
    seen: bool | None
    episodes: int
    return_mean: float
    return_ci: tuple[float, float] | None
    success: float | None
    success_ci: tuple[float, float] | None
    # The mean and the median of each other metric that the task reports.
    measures: dict[str, float]
    medians: dict[str, float]
    failed_episodes: list[int]
    # For a third-party environment: success at any step, whereas `success` is at the last step.
    success_any_step: float | None = None
    success_any_step_ci: tuple[float, float] | None = None
    # The number of failed episodes by reason, most frequent first. Each episode has one reason.
    failure_reasons: dict[str, int] = field(default_factory=dict)
    # These two are not in results.json.
    episode_metrics: Sequence[Mapping[str, float]] = field(default=(), repr=False, compare=False)
    episode_reasons: Mapping[int, str] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def from_episodes(
        cls,
        condition: Condition,
        seen: bool | None,
        episode_metrics: Sequence[Mapping[str, float]],
        episode_reasons: Mapping[int, str],
    ) -> "EvalResult":
        """Aggregate the episodes of `condition`, which training included if `seen`.

        `episode_reasons` has the failure reason of each episode that did not succeed, by index.
        """
        names = dict.fromkeys(name for episode in episode_metrics for name in episode)
        # An episode that omits a flag counts as false. One that omits a metric does not count.
        columns = {
            name: np.array(
                [
                    episode.get(name, 0.0)
                    for episode in episode_metrics
                    if name in episode or name in FLAG_METRICS
                ]
            )
            for name in names
        }
        returns, successes = columns.pop("return"), columns.pop("success", None)
        success, success_ci = _estimate_rate(successes)
        any_step, any_step_ci = _estimate_rate(columns.pop("success_any_step", None))
        finite = {name: column for name, column in columns.items() if np.isfinite(column).all()}
        failed = [] if successes is None else np.flatnonzero(successes <= 0).tolist()
        reasons = {index: episode_reasons[index] for index in failed}
        return cls(
            terrain=condition.terrain,
            level=condition.level,
            seen=seen,
            episodes=len(returns),
            return_mean=float(returns.mean()),
            return_ci=compute_bootstrap_interval(returns),
            success=success,
            success_ci=success_ci,
            success_any_step=any_step,
            success_any_step_ci=any_step_ci,
            measures={name: float(np.mean(column)) for name, column in finite.items()},
            medians={name: float(np.median(column)) for name, column in finite.items()},
            failed_episodes=failed,
            failure_reasons=dict(Counter(reasons.values()).most_common()),
            episode_reasons=reasons,
            episode_metrics=episode_metrics,
        )

    @property
    def condition(self) -> Condition:
        """The evaluated terrain and level."""
        return Condition(self.terrain, self.level)

    @property
    def passed(self) -> bool:
        """Whether the success rate is at least `course.PASS_RATE`."""
        return (self.success or 0) >= course.PASS_RATE

    def format_cells(self) -> dict[str, str]:
        """Return the formatted cells of this result's table row, by heading."""
        return tables.format_cells(self)

    def to_csv_row(self) -> dict[str, Any]:
        """Return this result's row of results.csv, by column name."""
        row = {"terrain": self.terrain, "level": self.level, "seen": self.seen}
        row |= {"episodes": self.episodes}
        estimates = [
            ("success", self.success, self.success_ci),
            ("return", self.return_mean, self.return_ci),
        ]
        if self.success_any_step_ci:
            estimates.append(("success_any_step", self.success_any_step, self.success_any_step_ci))
        for name, mean, interval in estimates:
            low, high = interval or (None, None)
            row |= {name: mean, f"{name}_low": low, f"{name}_high": high}
        if self.success is not None:
            row["failure_reasons"] = tables.format_reasons(self.failure_reasons)
        return _merge_columns(row, self.measures)

    def to_episode_rows(self) -> Iterator[dict[str, Any]]:
        """Yield this result's rows of episodes.csv, by column name."""
        for index, metrics in enumerate(self.episode_metrics):
            row: dict[str, Any] = {"terrain": self.terrain, "level": self.level, "episode": index}
            if self.success is not None:
                row["failure_reason"] = self.episode_reasons.get(index)
            yield _merge_columns(row, metrics)


def _merge_columns(columns: Mapping[str, Any], metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Return `columns` and `metrics`. A metric whose name is taken is renamed to info/NAME."""
    return {**columns} | {f"info/{key}" if key in columns else key: metrics[key] for key in metrics}


def _estimate_rate(flags: np.ndarray | None) -> tuple[float | None, tuple[float, float] | None]:
    if flags is None:
        return None, None
    return float(np.mean(flags > 0)), compute_wilson_interval(int(sum(flags > 0)), len(flags))


@dataclass(frozen=True)
class DifficultyLimit:
    """The hardest level of a difficulty sweep up to which every evaluated level passed."""

    level: float | None
    unit: str
    # The field names are keys of results.json.
    top: bool  # whether `level` is the sweep's hardest
    whole: bool  # False if seen levels were skipped

    @classmethod
    def from_results(
        cls, sweep: DifficultySweep, results: Sequence[EvalResult]
    ) -> "DifficultyLimit":
        """Return the limit of `sweep`, given its `results` from the easiest level on."""
        passed = list(takewhile(lambda result: result.passed, results))
        level = passed[-1].level if passed else None
        return cls(level, sweep.unit, len(passed) == len(sweep.conditions), sweep.is_complete)

    def format_briefly(self) -> str:
        """Return the limit for a table's cell, with * if seen levels were skipped."""
        level = "none" if self.level is None else f"{self.level:g} {self.unit}"
        return level + " (top)" * self.top + "*" * (not self.whole)

    def __str__(self) -> str:
        if self.level is None:
            return "none passed" if self.whole else "no unseen level passed"
        top_note = ", the hardest level" if self.top else ""
        skipped_note = "" if self.whole else " (seen levels skipped)"
        return f"{self.level:g} {self.unit}{top_note}{skipped_note}"


@dataclass(repr=False)
class EvalResults:
    """The results of one evaluation. It prints as a table and iterates over its `EvalResult`s."""

    env: str
    agent: str
    seed: int
    results: list[EvalResult]
    # By the name of each difficulty sweep. The field's name is a key of results.json.
    ladders: dict[str, DifficultyLimit]
    # The course's version. It is None if there is none, or if anything is `off_course`.
    course: int | None = None
    # The run's name, and the policy's number of training steps.
    run: str | None = None
    steps: int | None = None
    # A hash of every input: the policy, environment, conditions and options.
    content_hash: str | None = None
    warnings: list[str] = field(default_factory=list)
    # The conditions of each difficulty sweep, test or single condition that was run, by its label.
    sweeps: dict[str, list[str]] = field(default_factory=dict)
    # Whether each test, such as the command test, was passed.
    tests: dict[str, bool] = field(default_factory=dict)
    # Each override, as KEY=VALUE.
    off_course: list[str] = field(default_factory=list)
    # The fields of the policy's `TrainingLabel`.
    training: str | None = None
    terrain_proxies: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[EvalResult]:
        return iter(self.results)

    @property
    def limits(self) -> dict[str, float | None]:
        """The limit's level for each difficulty sweep, or None if no level passed."""
        return {name: limit.level for name, limit in self.ladders.items()}

    @property
    def headings(self) -> list[str]:
        """The column headings of the full table."""
        return self.to_table(full=True).headings

    @property
    def labels(self) -> dict[str, str | None]:
        """The columns that qualify every row of a CSV file, where they apply."""
        labels = {"training": self.training, "terrain_proxies": " ".join(self.terrain_proxies)}
        labels["off_course"] = " ".join(self.off_course)
        return {name: text for name, text in labels.items() if text}

    def to_json(self) -> str:
        """Return the content of results.json."""
        results = [
            {key: value for key, value in vars(result).items() if not key.startswith("episode_")}
            for result in self
        ]
        sweep_limits = {name: asdict(limit) for name, limit in self.ladders.items()}
        data = vars(self) | {"results": results, "ladders": sweep_limits, "limits": self.limits}
        return encode_json(data, indent=2)

    @classmethod
    def load(cls, directory: Path) -> "EvalResults":
        """Read results.json in `directory`. Per-episode metrics are not loaded."""
        return TypeAdapter(cls).validate_json((directory / JSON_NAME).read_bytes())

    def save(self, directory: Path) -> None:
        """Write results.json, results.csv, episodes.csv and the full table in `directory`."""
        write_csv(directory / "results.csv", self.to_records())
        write_csv(directory / "episodes.csv", self.to_records(episodes=True))
        write_text(directory / "results.txt", f"{self.to_table(full=True)}\n")
        write_text(directory / JSON_NAME, self.to_json() + "\n")

    def to_records(self, episodes: bool = False) -> list[dict[str, Any]]:
        """Return a dict for each condition, or with `episodes` for each episode."""
        if episodes:
            return [row | self.labels for result in self for row in result.to_episode_rows()]
        run_columns = {"run": self.run, "env": self.env, "agent": self.agent, "course": self.course}
        return [_merge_columns(run_columns | self.labels, result.to_csv_row()) for result in self]

    def to_dataframe(self, episodes: bool = False) -> Any:
        """Return a `pandas.DataFrame` of results.csv, or with `episodes` of episodes.csv."""
        try:
            pandas = import_module("pandas")
        except ImportError:
            raise UsageError("to_dataframe needs pandas: pip install pandas") from None
        return pandas.DataFrame(self.to_records(episodes))

    def to_table(self, full: bool = False) -> tables.Table:
        """Return a printable table: a row for each terrain, or with `full` for each level."""
        return tables.make_table(self, full)

    def __rich__(self) -> tables.Table:
        return self.to_table()

    def _repr_html_(self) -> str:
        return self.to_table()._repr_html_()

    def __repr__(self) -> str:
        return str(self.to_table())
