"""The benchmark's results as a JSON file, a table and a plot."""

import json
import math
import statistics
from dataclasses import dataclass
from pathlib import Path

from baselines import TUNED_BASELINES
from evaluator import DEFAULT_INTERVAL_S, QUADRUPED, THRESHOLDS
from matplotlib.figure import Figure


@dataclass
class RunResult:
    name: str
    variant: str
    task: str
    seed: int
    limit_s: float
    reached_threshold: bool
    startup_s: float
    curve: list[dict[str, float]]
    is_best_variant: bool = False
    interval_s: float = DEFAULT_INTERVAL_S

    @property
    def seconds(self) -> float:
        """The time to the threshold, or infinity after a timeout."""
        digits = 1 if self.interval_s % 1 else 0
        return round(self.curve[-1]["seconds"], digits) if self.reached_threshold else math.inf

    @property
    def best_score(self) -> float:
        return max(point["score"] for point in self.curve)

    def format_seconds(self) -> str:
        return f"{self.seconds:g}" if self.reached_threshold else f"over {self.limit_s:.0f}"

    def __str__(self) -> str:
        return (
            f"{self.task}, {self.name} ({self.variant}), seed {self.seed}: "
            f"{self.format_seconds()} s, startup {self.startup_s:.1f} s, "
            f"{self.curve[-1]['steps']:,} steps, best score {self.best_score:.4g}"
        )


def load_results(path: Path) -> list[RunResult]:
    return [RunResult(**fields) for fields in json.loads(path.read_text())]


def save_results(runs: list[RunResult], path: Path) -> None:
    """Write atomically, so that a killed benchmark can resume."""
    temp_path = path.with_suffix(".tmp")
    temp_path.write_text(json.dumps([vars(run) for run in runs]))
    temp_path.replace(path)


def _group_runs(runs: list[RunResult]) -> dict[str, dict[str, list[RunResult]]]:
    """Return the runs of the best variants, by task and library."""
    tasks: dict[str, dict[str, list[RunResult]]] = {}
    for run in runs:
        if run.is_best_variant:
            tasks.setdefault(run.task, {}).setdefault(run.name, []).append(run)
    return tasks


def _get_median_s(runs: list[RunResult]) -> tuple[float, bool]:
    """Return the median time, and whether it is only a lower bound because runs timed out."""
    median_s = statistics.median(run.seconds for run in runs)
    if math.isfinite(median_s):
        return median_s, False
    return statistics.median(r.seconds if r.reached_threshold else r.limit_s for r in runs), True


def compute_speedup(libraries: dict[str, list[RunResult]], reference: str) -> tuple[float, bool]:
    """Return the fastest baseline's median time over ours, and whether it is a lower bound.

    The speedup is 0 if our median is a timeout.
    """
    reference_s, is_timeout = _get_median_s(libraries[reference])
    if is_timeout:
        return 0, False
    medians = (_get_median_s(libraries[name]) for name in TUNED_BASELINES if name in libraries)
    baseline_s, is_lower_bound = min(medians)
    return baseline_s / reference_s, is_lower_bound


def format_table(runs: list[RunResult], reference: str) -> str:
    """Return a Markdown table of the times, with the speedups of the library `reference`."""
    tasks = _group_runs(runs)
    lines = [f"| Seconds, by seed | {' | '.join(tasks)} |", "|---" * (len(tasks) + 1) + "|"]
    for name in dict.fromkeys(run.name for run in runs):
        cells = [
            " / ".join(run.format_seconds() for run in libraries.get(name, ()))
            for libraries in tasks.values()
        ]
        lines.append(f"| {name} | {' | '.join(cells)} |")
    if all(reference in names and names.keys() & TUNED_BASELINES for names in tasks.values()):
        speedups = [compute_speedup(libraries, reference) for libraries in tasks.values()]
        cells = [f"{'over ' * is_lower_bound}{ratio:.2g}x" for ratio, is_lower_bound in speedups]
        lines.append(f"| Speedup over the fastest baseline | {' | '.join(cells)} |")
        mean = math.prod(ratio for ratio, _ in speedups) ** (1 / len(speedups))
        lines.append(f"\nGeometric mean: {mean:.2f}x")
    return "\n".join(lines)


def plot_curves(runs: list[RunResult], path: Path) -> None:
    tasks = _group_runs(runs)
    names = list(dict.fromkeys(run.name for run in runs))
    figure = Figure((1 + 3 * len(tasks), 3.6), layout="constrained")
    lines = {}
    for axes, task in zip(figure.subplots(1, len(tasks), squeeze=False)[0], tasks, strict=True):
        axes.axhline(THRESHOLDS[task], color="gray", linestyle=":")
        for name, library_runs in tasks[task].items():
            for run in library_runs:
                points = ([point[key] for point in run.curve] for key in ("seconds", "score"))
                (lines[name],) = axes.plot(*points, color=f"C{names.index(name)}", linewidth=1.2)
        score = "Success on flat" if task == QUADRUPED else "Return"
        axes.set(title=task, xlabel="Seconds from launch", ylabel=score, xlim=(0, None))
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines))
    figure.savefig(path, dpi=110)
