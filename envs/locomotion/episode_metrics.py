"""What is measured during each episode of the locomotion task."""

from typing import TYPE_CHECKING

import numpy as np

from rlrobot.core.state import StateDict
from rlrobot.robots.course_physics import GRAVITY_M_S2
from rlrobot.terrain import course

if TYPE_CHECKING:
    from .task import Walking

# The cost of transport divides by at least this, so that it stays finite for a robot that stands.
MIN_PATH_M = 0.1
SUM_NAMES = "speed_error", "turn_error", "slip", "stance", "shank_contacts", "work_j"


class EpisodeMetrics:
    """Sums over each environment's current episode."""

    def __init__(self, task: "Walking") -> None:
        self._task = task
        self._sums = np.zeros((len(SUM_NAMES), task.num_envs))
        # A live (num_envs,) view of each sum.
        self.totals = dict(zip(SUM_NAMES, self._sums, strict=True))
        self._last_joint_offset_rad = np.zeros_like(task.action)
        self._meters: dict[str, SpeedMeter | DriftMeter] = {}
        if task.arena.timed_m.any():
            self._meters["speed"] = SpeedMeter(task)
        if task.settings.is_command_test:
            self._meters["drift"] = DriftMeter(task)

    def reset(self, env_ids: np.ndarray) -> None:
        """Begin a new episode in `env_ids`."""
        self._sums[:, env_ids] = 0
        self._last_joint_offset_rad[env_ids] = self._task.body.joint_offset_rad[env_ids]
        for meter in self._meters.values():
            meter.reset(env_ids)

    def record_step(self, env_ids: np.ndarray) -> None:
        """Add the last step of `env_ids` to their sums."""
        body, command = self._task.body, self._task.velocity_command
        work_j = np.abs(body.torque_nm * (body.joint_offset_rad - self._last_joint_offset_rad))
        self._last_joint_offset_rad[:] = body.joint_offset_rad
        step = [
            command.speed_error_m_s,
            command.turn_error_rad_s,
            np.einsum("wf->w", body.slip_m_s),
            np.einsum("wf->w", body.stance),
            body.shanks_touching,
            np.einsum("wj->w", work_j),
        ]
        columns = slice(None) if len(env_ids) == self._task.num_envs else env_ids
        self._sums[:, columns] += np.array(step)[:, columns]
        for meter in self._meters.values():
            meter.record_step()

    def summarize(self) -> dict[str, np.ndarray]:
        """Return each episode's metrics by name, as (num_envs,) arrays."""
        task, totals = self._task, self.totals
        steps, metrics = np.maximum(task.steps, 1), {}
        if task.arena.has_lanes:
            distance_m = task.body.position_m[:, 0] - course.START_M
            weight_n = GRAVITY_M_S2 * task.robot.mass_kg * (1 + task.randomization.added_mass)
            metrics["distance_m"] = distance_m
            metrics["speed_m_s"] = distance_m / (steps * task.control_period_s)
            path_m = np.maximum(distance_m, MIN_PATH_M)
            metrics["cost_of_transport"] = totals["work_j"] / (weight_n * path_m)
        metrics["speed_error_m_s"] = totals["speed_error"] / steps
        metrics["turn_error_rad_s"] = totals["turn_error"] / steps
        metrics["slip_m_s"] = totals["slip"] / np.maximum(totals["stance"], 1)
        for meter in self._meters.values():
            metrics |= meter.summarize()
        return metrics

    def get_state_arrays(self) -> StateDict:
        """Return the live arrays that a checkpoint holds, by key."""
        meters = {name: meter.arrays for name, meter in self._meters.items()}
        return {
            "totals": self.totals,
            "last_joint_offset_rad": self._last_joint_offset_rad,
            **meters,
        }


class SpeedMeter:
    """Measures the mean speed over the timed part of a lane."""

    def __init__(self, task: "Walking") -> None:
        self._task = task
        # The last position and time before the timed part.
        self._entry_m, self._entry_s = np.zeros((2, task.num_envs))
        self.arrays = {"entry_m": self._entry_m, "entry_s": self._entry_s}

    def reset(self, env_ids: np.ndarray) -> None:
        """Begin a new episode in `env_ids`."""
        self._entry_m[env_ids], self._entry_s[env_ids] = course.START_M, 0

    def record_step(self) -> None:
        """Note the position and time of the robots that have not reached the timed part."""
        arena, along_m = self._task.arena, self._task.body.position_m[:, 0]
        is_before = along_m < (arena.finish_m - arena.timed_m)[arena.tile]
        np.copyto(self._entry_m, along_m, where=is_before)
        np.copyto(self._entry_s, self._task.time_s, where=is_before)

    def summarize(self) -> dict[str, np.ndarray]:
        """Return `timed_speed_m_s`, (num_envs,), which is 0 before the timed part."""
        task = self._task
        duration_s = np.maximum(task.time_s - self._entry_s, task.control_period_s)
        return {"timed_speed_m_s": (task.body.position_m[:, 0] - self._entry_m) / duration_s}


class DriftMeter:
    """Measures the change of heading, and counts each foot's steps."""

    def __init__(self, task: "Walking") -> None:
        self._task = task
        self._yaw_rad, self._turn_rad = np.zeros((2, task.num_envs))
        self._is_grounded = np.zeros(task.body.stance.shape, bool)
        self._step_counts = np.zeros(task.body.stance.shape, np.int64)
        self.arrays = {"yaw_rad": self._yaw_rad, "turn_rad": self._turn_rad}
        self.arrays |= {"is_grounded": self._is_grounded, "step_counts": self._step_counts}

    def reset(self, env_ids: np.ndarray) -> None:
        """Begin a new episode in `env_ids`."""
        self._yaw_rad[env_ids] = self._task.body.yaw_rad[env_ids]
        self._turn_rad[env_ids] = self._is_grounded[env_ids] = self._step_counts[env_ids] = 0

    def record_step(self) -> None:
        """Add the last control step. A foot steps when it leaves the ground for a whole one."""
        body = self._task.body
        self._turn_rad += (body.yaw_rad - self._yaw_rad + np.pi) % (2 * np.pi) - np.pi
        self._yaw_rad[:] = body.yaw_rad
        self._step_counts += self._is_grounded & (body.stance == 0)
        self._is_grounded[:] = body.stance > 0

    def summarize(self) -> dict[str, np.ndarray]:
        """Return the heading's drift from the commanded one, and the most steps of any foot."""
        commanded_rad = self._task.velocity_command.value[:, 2] * self._task.time_s
        return {
            "heading_drift_deg": np.degrees(np.abs(self._turn_rad - commanded_rad)),
            "foot_steps": self._step_counts.max(axis=1),
        }
