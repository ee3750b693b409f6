"""Plots that compare groups: learning curves, success rates and aggregate scores."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from rlrobot.evaluation.results import EvalResult
from rlrobot.evaluation.statistics import compute_wilson_interval
from rlrobot.reporting.comparison import Estimate
from rlrobot.reporting.entries import EvaluatedRun
from rlrobot.reporting.figures import GRAY, Plot, create_axes
from rlrobot.reporting.groups import RunGroup
from rlrobot.reporting.styles import SeriesStyle
from rlrobot.terrain import course
from rlrobot.terrain.conditions import DifficultySweep

CURVE_POINT_COUNT = 200
SUCCESS_NOTE = "Hollow markers: seen in training. Dashed: pass threshold."
X_LABELS = {
    "steps": "Environment steps",
    "eval/steps": "Environment steps",
    "seconds": "Seconds of training",
}


def plot_curves(
    title: str,
    groups: Sequence[RunGroup],
    styles: Mapping[str, SeriesStyle],
    x_column: str,
    y_column: str,
    y_label: str,
) -> Plot:
    """Plot the logged `y_column` against `x_column`: the mean over seeds, with a min-max band."""
    with create_axes(plot := Plot(title)) as axes:
        for group in groups:
            series = [
                points
                for entry in group.entries
                if (points := _get_finite_points(entry, x_column, y_column)).size
            ]
            if not series:
                continue
            first = max(curve[0, 0] for curve in series)
            last = min(curve[0, -1] for curve in series)
            grid = np.linspace(min(first, last), last, CURVE_POINT_COUNT)
            values = np.array([_resample_curve(grid, *curve) for curve in series])
            plot.legend.append(style := styles[group.label])
            axes.fill_between(
                grid, values.min(0), values.max(0), color=style.color, alpha=0.18, lw=0
            )
            axes.plot(
                grid, values.mean(0), color=style.color, marker=style.marker, markevery=[-1], ms=5
            )
        axes.set(xlabel=X_LABELS[x_column], ylabel=y_label)
        axes.set_xlim(0, 1.04 * axes.dataLim.x1 if plot.legend else None)
        if y_column.endswith("success_rate"):
            _set_rate_axis(axes)
        axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(5))
    return plot


def _set_rate_axis(axes: Axes) -> None:
    axes.set_ylim(-0.04, 1.05)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _get_finite_points(entry: EvaluatedRun, x_column: str, y_column: str) -> np.ndarray:
    points = (
        np.array([entry.log[x_column], entry.log[y_column]])
        if {x_column, y_column} <= entry.log.keys()
        else np.zeros((2, 0))
    )
    return points[:, np.isfinite(points).all(axis=0)]


def _resample_curve(grid: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Interpolate (x, y) at `grid`, first averaging in chunks if there are more points."""
    chunks = np.array_split(np.array([x, y]), min(len(x), len(grid)), axis=1)
    return np.interp(grid, *np.array([chunk.mean(axis=1) for chunk in chunks]).T)


def plot_success(
    sweep: DifficultySweep, groups: Sequence[RunGroup], styles: Mapping[str, SeriesStyle]
) -> Plot:
    """Plot the success rate against the level of `sweep`. Seen levels have hollow markers."""
    with create_axes(plot := Plot(sweep.name or "", note=SUCCESS_NOTE)) as axes:
        axes.axhline(course.PASS_RATE, color=GRAY, lw=0.8, ls="--")
        for group in groups:
            style = styles[group.label]
            results = [_get_results_by_level(sweep, entry) for entry in group.entries]
            evaluated = [
                condition
                for condition in sweep.conditions
                if any(condition.level in by_level for by_level in results)
            ]
            if not evaluated:
                continue
            plot.legend.append(style)
            levels = np.array([condition.level for condition in evaluated], float)
            results_by_level = [
                [by_level.get(condition.level) for by_level in results] for condition in evaluated
            ]
            mean, low, high = np.array(
                [_compute_success_band(seed_results) for seed_results in results_by_level]
            ).T
            seen = np.array(
                [
                    any(result and result.seen is not False for result in seed_results)
                    for seed_results in results_by_level
                ]
            )
            axes.fill_between(levels, low, high, color=style.color, alpha=0.18, lw=0)
            axes.vlines(
                levels[:1], low[:1], high[:1], color=style.color, alpha=0.4 * (len(levels) == 1)
            )
            axes.plot(levels, mean, color=style.color)
            face_colors = np.where(seen, "white", style.color)
            axes.scatter(
                levels, mean, 18, face_colors, marker=style.marker, edgecolors=style.color, zorder=3
            )
        first, last = sweep.conditions[0].level or 0, sweep.conditions[-1].level or 0
        axes.xaxis.set_inverted(last < first)  # harder is always to the right
        axes.set(
            xlabel=sweep.unit[:1].upper() + sweep.unit[1:] if len(sweep.unit) > 3 else sweep.unit
        )
        axes.set_ylabel("Success rate")
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        _set_rate_axis(axes)
    return plot


def _get_results_by_level(
    sweep: DifficultySweep, entry: EvaluatedRun
) -> dict[float | None, EvalResult]:
    return {
        result.level: result for result in entry.results if result.condition in sweep.conditions
    }


def _compute_success_band(seed_results: Sequence[EvalResult | None]) -> tuple[float, float, float]:
    """Return the mean rate, the worst seed's lower Wilson bound and the best seed's upper one.

    A seed whose sweep stopped before this level, given as None, counts as 0.
    """
    episodes = max(result.episodes for result in seed_results if result)
    rates = [result.success or 0 if result else 0 for result in seed_results]
    low, _ = compute_wilson_interval(round(min(rates) * episodes), episodes)
    _, high = compute_wilson_interval(round(max(rates) * episodes), episodes)
    return float(np.mean(rates)), low, high


def plot_estimates(title: str, rows: Sequence[Estimate], styles: Mapping[str, SeriesStyle]) -> Plot:
    """Plot each of `rows` as a point with its confidence interval, on a scale of 0 to 1."""
    with create_axes(plot := Plot(title), 0.7 + 0.3 * len(rows)) as axes:
        for row, estimate in enumerate(rows):
            style = styles[estimate.label]
            axes.hlines(row, *(estimate.interval or (0, 0)), color=style.color, lw=6, alpha=0.35)
            axes.plot(estimate.value, row, color=style.color, marker=style.marker, clip_on=False)
            plot.legend += [style] if style.number else []
        axes.set_yticks(range(len(rows)), [styles[row.label].short_label for row in rows])
        axes.tick_params(axis="y", length=0)
        axes.set(xlim=(-0.02, 1.02), ylim=(len(rows) - 0.5, -0.5), xlabel="Score")
        axes.spines["left"].set_visible(False)
        axes.grid(axis="x")
    return plot
