"""Maps of each group's learned value and greedy action over a task's `state_slices`."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from rlrobot.core.errors import UsageError
from rlrobot.evaluation.render import list_video_panels
from rlrobot.mdp.factory import make_envs
from rlrobot.mdp.registry import get_task_class
from rlrobot.mdp.state_slice import StateSlice, observe_slice
from rlrobot.reporting.entries import EvaluatedRun
from rlrobot.reporting.figures import Plot, create_figure
from rlrobot.reporting.groups import RunGroup
from rlrobot.reporting.styles import SeriesStyle
from rlrobot.runs.run import Run
from rlrobot.runs.value_function import load_value_function

GRID_SIZE = 61  # odd, so that the center of each axis is a grid point
MAP_SIZE_IN = 3.0, 2.0


@dataclass(frozen=True)
class StateMap:
    """One policy on a grid over `state_slice`.

    Attributes:
        actions, values: (GRID_SIZE, GRID_SIZE), indexed by y and then x. `values` is in units of
            discounted return, or None.
        value_note: What `values` are, or why there are none.
    """

    state_slice: StateSlice
    actions: np.ndarray
    values: np.ndarray | None
    value_note: str


def compute_state_maps(entry: EvaluatedRun) -> list[StateMap]:
    """Return a map for each of the task's `state_slices`."""
    task_class = get_task_class(entry.evaluator.env)
    if not (task_class and task_class.state_slices):
        return []
    panel, seed = list_video_panels(entry.source, None)[0], 0
    state_maps = []
    with closing(make_envs(panel.env, GRID_SIZE, panel.get_env_kwargs(seed), 1)) as envs:
        for state_slice in task_class.state_slices:
            envs.reset(seed=seed)
            observation, privileged = observe_slice(envs.task, state_slice)  # type: ignore[attr-defined]
            actions = np.asarray(panel.policy(observation))[:, state_slice.action_index]
            values, note = _compute_values(entry.run, observation, privileged)
            state_maps.append(StateMap(state_slice, actions.reshape(GRID_SIZE, -1), values, note))
    return state_maps


def _compute_values(
    run: Run | None, observation: np.ndarray, privileged: np.ndarray | None
) -> tuple[np.ndarray | None, str]:
    """Return the values on the grid with their definition, or else None with the cause."""
    try:
        if run is None:
            raise UsageError("The policy has no run directory, which holds the value network.")
        function = load_value_function(run)
        values = function.compute_values(observation, privileged)
    except UsageError as error:
        return None, f"No value map. {error}"
    discount = run.settings.learning.get("discount")
    is_constant = discount is not None and run.settings.learning.get("late_discount", 0) <= discount
    suffix = f", with discount {discount:g}" if is_constant else ""
    return values.reshape(GRID_SIZE, -1), f"Value: {function.definition}{suffix}."


def plot_state_maps(
    groups: Sequence[RunGroup], styles: Mapping[str, SeriesStyle]
) -> list[list[Plot]]:
    """Return for each slice a plot of each group's first run. They share their color scales."""
    maps_by_group = [compute_state_maps(group.entries[0]) for group in groups]
    plots_by_slice = []
    for state_maps in zip(*maps_by_group, strict=True):
        value_scale = Normalize()
        if values := [item.values for item in state_maps if item.values is not None]:
            value_scale.autoscale(np.ma.masked_invalid(values))
        plots_by_slice.append(
            [
                _plot_state_map(state_map, value_scale, styles[group.label])
                for group, state_map in zip(groups, state_maps, strict=True)
            ]
        )
    return plots_by_slice


def _plot_state_map(state_map: StateMap, value_scale: Normalize, style: SeriesStyle) -> Plot:
    state_slice = state_map.state_slice
    panels = [(state_map.actions, state_slice.action_label, "RdBu_r", Normalize(-1, 1))]
    if state_map.values is not None:
        panels.append((state_map.values, "Value (discounted return)", "viridis", value_scale))
    plot = Plot(f"At {state_slice.held}", style, note=state_map.value_note)
    with create_figure(plot, MAP_SIZE_IN[1] * len(panels), MAP_SIZE_IN[0]) as figure:
        for index, (grid, label, colormap, scale) in enumerate(panels):
            axes = figure.add_subplot(len(panels), 1, index + 1)
            _draw_map(axes, state_slice, grid, colormap, scale)
            figure.colorbar(axes.images[0], ticks=MaxNLocator(4)).set_label(label, fontsize=8)
    return plot


def _draw_map(
    axes: Axes, state_slice: StateSlice, grid: np.ndarray, colormap: str, scale: Normalize
) -> None:
    x, y = state_slice.x, state_slice.y
    # Each pixel is centered on its grid point.
    x_margin, y_margin = ((axis.high - axis.low) / (GRID_SIZE - 1) / 2 for axis in (x, y))
    extent = x.low - x_margin, x.high + x_margin, y.low - y_margin, y.high + y_margin
    axes.imshow(
        grid, colormap, scale, aspect="auto", interpolation="none", origin="lower", extent=extent
    )
    axes.set_xlabel(x.label, fontsize=8)
    axes.set_ylabel(y.label, fontsize=8)
    axes.locator_params(nbins=4)
