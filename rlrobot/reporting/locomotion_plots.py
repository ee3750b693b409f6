"""Plots of a legged robot's gait, velocity tracking and motor use."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, MultipleLocator, PercentFormatter

from rlrobot.reporting.command_tracking import COMMAND_DURATION_S, CommandTracking
from rlrobot.reporting.figures import FIGURE_SIZE_IN, GRAY, Plot, create_axes, create_figure
from rlrobot.reporting.styles import SeriesStyle

CONTACT_WINDOW_S = 2.0, 4.5
VELOCITY_LABELS = "Forward\n(m/s)", "Sideways\n(m/s)", "Yaw rate\n(rad/s)"
LIMIT_STYLE: dict[str, Any] = {"color": "black", "lw": 1, "ls": "--"}
# With more distinct motors, their panels are in two columns.
MAX_STACKED_PANELS = 3


def plot_contacts(trajectory: Mapping[str, np.ndarray], style: SeriesStyle) -> Plot:
    """Plot each foot's stance phases in the first episode of `trajectory`."""
    time_s, feet = trajectory["time_s"], trajectory["feet"]
    end_s = min(CONTACT_WINDOW_S[1], time_s[trajectory["steps"][0]])
    with create_axes(plot := Plot("Foot contacts", style), 0.9 + 0.3 * len(feet)) as axes:
        for row, in_contact in enumerate(trajectory["foot_contact"][0].T > 0.5):
            starts, ends = np.flatnonzero(np.diff(in_contact, prepend=0, append=0)).reshape(-1, 2).T
            bars = np.column_stack([starts - 1, ends - starts]) * time_s[1]
            axes.broken_barh(bars.tolist(), (row - 0.32, 0.64), color=style.color)
        axes.set_yticks(range(len(feet)), [name.replace("_", " ") for name in feet])
        start_s = max(end_s - CONTACT_WINDOW_S[1] + CONTACT_WINDOW_S[0], 0)
        axes.set(xlim=(start_s, end_s), ylim=(len(feet) - 0.5, -0.5), xlabel="Time (s)")
        axes.grid(False)
    return plot


def plot_velocity(tracking: CommandTracking, style: SeriesStyle) -> Plot:
    """Plot the commanded and the actual velocity, with the episodes one after another."""
    labels = VELOCITY_LABELS[: 1 if tracking.is_planar else None]
    starts_s = COMMAND_DURATION_S * np.arange(len(tracking.episodes) + 1)
    with create_figure(plot := Plot("Velocity tracking", style), 1.3 + len(labels)) as figure:
        panels = figure.subplots(len(labels), sharex=True, squeeze=False)[:, 0]
        for index, (axes, label) in enumerate(zip(panels, labels, strict=True)):
            commands = [episode.command[index] for episode in tracking.episodes]
            axes.hlines(
                commands, starts_s[:-1], starts_s[1:], label="Commanded", zorder=3, **LIMIT_STYLE
            )
            for start_s, episode in zip(starts_s, tracking.episodes, strict=False):
                time_s, values = start_s + episode.time_s, episode.velocity[:, index]
                axes.plot(time_s, values, color=style.color, lw=0.8, label="Actual")
                if episode.has_terminated:
                    axes.plot(time_s[-1], values[-1], "kx", zorder=4, label="Fell")
            axes.set(ylabel=label, xlim=(0, starts_s[-1]))
            axes.grid(axis="x", color=GRAY, lw=0.4)
        panels[-1].set_xlabel("Time (s), one episode for each command")
        panels[-1].xaxis.set_major_locator(MultipleLocator(COMMAND_DURATION_S))
        figure.align_ylabels()
        _add_key(figure)
    return plot


def plot_torque_speed(tracking: CommandTracking, style: SeriesStyle) -> Plot:
    """Plot torque against speed at every step, in one panel for the joints with equal limits."""
    torque_nm, speed_rad_s = _stack_joint_samples(tracking)
    limits = np.column_stack([tracking.torque_limit_nm, tracking.speed_limit_rad_s])
    motors = np.unique(limits, axis=0)
    column_count = 1 if len(motors) <= MAX_STACKED_PANELS else 2
    row_count = math.ceil(len(motors) / column_count)
    height_in = max(0.8 + 1.25 * row_count, FIGURE_SIZE_IN[1])
    with create_figure(plot := Plot("Torque against speed", style), height_in) as figure:
        for index, (max_torque_nm, max_speed_rad_s) in enumerate(motors):
            axes = figure.add_subplot(row_count, column_count, index + 1)
            joints = np.flatnonzero((limits == motors[index]).all(axis=1))
            samples = speed_rad_s[:, joints].ravel(), torque_nm[:, joints].ravel()
            # Rasterized to keep the page small.
            axes.plot(*samples, ".", color=style.color, ms=3, mew=0, alpha=0.4, rasterized=True)
            for sign in (-1, 1):
                axes.axhline(sign * max_torque_nm, label="Motor limit", **LIMIT_STYLE)
                if np.isfinite(max_speed_rad_s):
                    axes.axvline(sign * max_speed_rad_s, **LIMIT_STYLE)
            name = _name_joints([tracking.joints[joint] for joint in joints])
            axes.set_title(f"{name}\nlimit {max_torque_nm:.3g} N·m", fontsize=8, pad=2)
            axes.set_ylim(-1.15 * max_torque_nm, 1.15 * max_torque_nm)
        figure.supxlabel("Joint speed (rad/s)", fontsize="medium")
        figure.supylabel("Joint torque (N·m)", fontsize="medium")
        _add_key(figure)
    return plot


def plot_joint_use(tracking: CommandTracking, style: SeriesStyle) -> Plot:
    """Plot each joint's peak and RMS torque, as a fraction of its limit, and speed."""
    torque_nm, speed_rad_s = _stack_joint_samples(tracking)
    rows = np.arange(len(tracking.joints))
    with create_figure(plot := Plot("Joint use", style), 1.3 + 0.2 * len(rows)) as figure:
        torque_axes, speed_axes = figure.subplots(1, 2, sharey=True)
        _draw_peak_and_rms(torque_axes, torque_nm / tracking.torque_limit_nm, style)
        torque_axes.axvline(1, label="Motor limit", **LIMIT_STYLE)
        torque_axes.set(xlabel="Torque / limit", xlim=(0, 1.08), xticks=(0, 0.5, 1))
        torque_axes.xaxis.set_major_formatter(PercentFormatter(1))
        torque_axes.set_yticks(rows, tracking.joints, fontsize=8)
        torque_axes.set_ylim(len(rows) - 0.5, -0.5)
        _draw_peak_and_rms(speed_axes, speed_rad_s, style)
        if (has_limit := np.isfinite(tracking.speed_limit_rad_s)).any():
            limits, limited_rows = tracking.speed_limit_rad_s[has_limit], rows[has_limit]
            speed_axes.vlines(limits, limited_rows - 0.5, limited_rows + 0.5, **LIMIT_STYLE)
        speed_axes.set_xlabel("Speed (rad/s)")
        speed_axes.xaxis.set_major_locator(MaxNLocator(3))
        _add_key(figure)
    return plot


def _name_joints(names: Sequence[str]) -> str:
    """Return the words that all `names` share, such as knee, with the number of joints."""
    if len(names) == 1:
        return names[0]
    first, *others = (name.split("_") for name in names)
    shared = "_".join(word for word in first if all(word in other for other in others))
    return f"{shared} ({len(names)} joints)" if shared else f"{len(names)} joints"


def _stack_joint_samples(tracking: CommandTracking) -> tuple[np.ndarray, np.ndarray]:
    """Return the (steps, joints) torques and speeds of all episodes."""
    return (
        np.vstack([episode.torque_nm for episode in tracking.episodes]),
        np.vstack([episode.joint_speed_rad_s for episode in tracking.episodes]),
    )


def _draw_peak_and_rms(axes: Axes, samples: np.ndarray, style: SeriesStyle) -> None:
    rows = np.arange(samples.shape[1])
    axes.barh(rows, np.abs(samples).max(axis=0), color=style.color, alpha=0.35, label="Peak")
    axes.barh(rows, np.sqrt(np.square(samples).mean(axis=0)), color=style.color, label="RMS")


def _add_key(figure: Figure) -> None:
    """Add a legend above the axes, with each label once."""
    handles = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles.keys(), loc="outside upper right", ncols=len(handles))
