"""The course's terminations and success criteria."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from rlrobot.mdp.suite import FAILURE_PREFIX
from rlrobot.mdp.task import count_steps
from rlrobot.mdp.terminations import has_trunk_contact, is_tilted
from rlrobot.terrain import course, registry
from rlrobot.terrain.tiles import BACK_M

if TYPE_CHECKING:
    from .task import Walking

# (num_envs,) arrays by name.
Arrays = dict[str, np.ndarray]


def has_finished(task: "Walking") -> np.ndarray:
    """Return where a robot in a lane has reached its finish line, (num_envs,)."""
    arena = task.arena
    if not arena.has_lanes:
        return arena.in_lane
    return arena.in_lane & (task.body.position_m[:, 0] >= arena.finish_m[arena.tile])


def has_left_lane(task: "Walking") -> np.ndarray:
    """Return where a robot's trunk is beside or behind its lane, (num_envs,)."""
    arena = task.arena
    if not arena.has_lanes:
        return arena.in_lane
    along_m, across_m, _ = task.body.position_m.T
    is_outside = (np.abs(across_m) > arena.half_width_m[arena.tile]) | (along_m < BACK_M / 2)
    return arena.in_lane & is_outside


def has_crossed(task: "Walking", fell: np.ndarray) -> np.ndarray:
    """Return where a robot has finished inside its lane and not `fell`. Both are (num_envs,)."""
    return has_finished(task) & ~has_left_lane(task) & np.logical_not(fell)


def has_foot_in_pit(task: "Walking") -> np.ndarray:
    """Return where a foot is too far below the surface of a gap or a pit, (num_envs,)."""
    arena = task.arena
    if not arena.has_pits:
        return np.zeros(task.num_envs, bool)
    soles_m = task.body.foot_position_m[..., 2] - task.robot.foot_rest_m
    return arena.get_origins()[:, 2] - soles_m.min(axis=1) > arena.fall_depth_m[arena.tile]


def summarize_episodes(task: "Walking", fell: np.ndarray) -> Arrays:
    """Return each episode's metrics and its success or survival, given the mask `fell`."""
    metrics = task.episode_metrics.summarize() | {"fell": fell}
    if not task.arena.has_lanes:
        return metrics | {"survived": np.logical_not(fell)}
    has_failed = np.any([fell, *_find_lane_failures(task, metrics).values()], axis=0)
    return {"success": ~has_failed} | metrics


def _find_lane_failures(task: "Walking", metrics: Arrays) -> Arrays:
    """Return where each criterion of a lane is violated, other than by a fall."""
    is_flat, is_timed = task.arena.is_on(registry.FLAT), task.arena.is_on(registry.SPEED)
    speed_m_s = np.where(is_timed, metrics.get("timed_speed_m_s", 0), metrics["speed_m_s"])
    commanded_m_s = task.velocity_command.value[:, 0]
    tolerance = np.where(is_timed, course.TIMED_SPEED_TOLERANCE, course.SPEED_TOLERANCE)
    tolerance_m_s = np.where(is_flat | is_timed, tolerance * commanded_m_s, np.inf)
    return {
        "left_lane": has_left_lane(task),
        "time_limit": ~has_finished(task),
        "too_slow": commanded_m_s - speed_m_s > tolerance_m_s,
        "too_fast": speed_m_s - commanded_m_s > tolerance_m_s,
        "shank_contact": is_flat & (task.episode_metrics.totals["shank_contacts"] > 0),
        "slip": is_flat & (metrics["slip_m_s"] >= course.SLIP_LIMIT_M_S),
    }


class CourseRules(ABC):
    """Ends and measures episodes on the course, whatever the terms and hooks of `task` are."""

    def __init__(self, task: "Walking") -> None:
        self._task = task
        self._max_steps = count_steps(task.arena.time_limit_s, task.control_period_s)

    def terminated(self) -> np.ndarray:
        """Return where the robot has fallen, (num_envs,)."""
        in_pit, has_contact, is_overturned = self._find_falls().values()
        return in_pit | has_contact | is_overturned

    def truncated(self) -> np.ndarray:
        """Return where the robot has finished, left its lane or run out of time, (num_envs,)."""
        task = self._task
        has_timed_out = (task.steps >= self._max_steps) & (not task.velocity_command.is_manual)
        return has_timed_out | has_left_lane(task) | has_finished(task)

    def outcome(self) -> Arrays:
        """Return the course's metrics, and any others that the task adds, as (num_envs,) arrays.

        The flags failure/REASON come in order of precedence.
        """
        metrics = self._task.episode_metrics.summarize() | {"fell": self.terminated()}
        failures = self._find_falls() | self.find_failures(metrics)
        metrics = {"success": ~np.any(list(failures.values()), axis=0)} | metrics
        metrics |= {FAILURE_PREFIX + name: mask for name, mask in failures.items()}
        added = self._task.outcome().items()
        return metrics | {name: value for name, value in added if name not in metrics}

    @abstractmethod
    def find_failures(self, metrics: Arrays) -> Arrays:
        """Return where each criterion is violated, other than by a fall, given the `metrics`."""

    def _find_falls(self) -> Arrays:
        return {
            "foot_in_pit": has_foot_in_pit(self._task),
            "trunk_contact": has_trunk_contact(self._task),
            "tilted": is_tilted(self._task, course.FALL_TILT_DEG),
        }


class LaneRules(CourseRules):
    """The robot must cross its lane."""

    def find_failures(self, metrics: Arrays) -> Arrays:
        return _find_lane_failures(self._task, metrics)


class CommandTestRules(CourseRules):
    """The robot must track a fixed command, without steering."""

    def find_failures(self, metrics: Arrays) -> Arrays:
        command = self._task.velocity_command
        has_drifted = metrics["heading_drift_deg"] >= course.MAX_HEADING_DRIFT_DEG
        return {
            "speed_error": metrics["speed_error_m_s"] > course.MAX_SPEED_ERROR_M_S,
            "turn_error": metrics["turn_error_rad_s"] > course.MAX_TURN_ERROR_RAD_S,
            "heading_drift": has_drifted & (command.value[:, 2] == 0),
            "stepping": ~command.is_moving & (metrics["foot_steps"] > course.MAX_STANDSTILL_STEPS),
        }
