"""Rollouts of a legged robot under several constant velocity commands."""

from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rlrobot.evaluation.recording import VideoPanel
from rlrobot.evaluation.render import list_video_panels
from rlrobot.mdp.factory import make_envs
from rlrobot.mdp.task import count_steps
from rlrobot.reporting.entries import EvaluatedRun
from rlrobot.reporting.media import record_first_episode
from rlrobot.terrain.registry import FLAT

COMMAND_DURATION_S = 3.0
# Forward speed, sideways speed and yaw rate, as fractions of the limit in that direction.
COMMAND_FRACTIONS = (
    (0.5, 0, 0),
    (1, 0, 0),
    (-1, 0, 0),
    (0, 1, 0),
    (0, 0, 1),
    (0.5, -0.5, -0.5),
)


@dataclass(frozen=True)
class CommandEpisode:
    """An episode from standing, under one command. Arrays have a row for each control step.

    Attributes:
        command: (3,) forward and sideways speed in m/s, and yaw rate in rad/s.
        time_s: (steps,) time at the end of each step.
        velocity: (steps, 3) actual values of the command's components.
        torque_nm, joint_speed_rad_s: (steps, joints). The torque is the mean over the step.
        has_terminated: Whether the episode ended before `COMMAND_DURATION_S`, as by a fall.
    """

    command: np.ndarray
    time_s: np.ndarray
    velocity: np.ndarray
    torque_nm: np.ndarray
    joint_speed_rad_s: np.ndarray
    has_terminated: bool


@dataclass(frozen=True)
class CommandTracking:
    """The `episodes` of one policy, and the limits of its robot's motors.

    Attributes:
        torque_limit_nm, speed_limit_rad_s: (joints,). The speed limit is infinite if there is none.
    """

    episodes: list[CommandEpisode]
    is_planar: bool
    joints: list[str]
    torque_limit_nm: np.ndarray
    speed_limit_rad_s: np.ndarray


def record_command_tracking(entry: EvaluatedRun) -> CommandTracking | None:
    """Run the nominal robot of `entry` on flat ground. Return None if it is not a legged robot."""
    if entry.source.suite.course is None:
        return None
    seed = entry.evaluator.seed

    def get_panel(command: Any) -> VideoPanel:
        return list_video_panels(entry.source, FLAT, command)[0]

    panel = get_panel((0, 0, 0))
    with closing(make_envs(panel.env, 1, panel.get_env_kwargs(seed), 1)) as envs:
        task = envs.task  # type: ignore[attr-defined]
    step_count = max(count_steps(COMMAND_DURATION_S, task.control_period_s), 1)
    episodes = [
        _record_episode(get_panel(command.tolist()), seed, command, step_count)
        for command in _list_commands(*task.velocity_command.limits)
    ]
    metadata = task.get_export_metadata()
    torque_limit_nm = np.array(metadata["torque_limit_nm"])
    speed_limit_rad_s = np.broadcast_to(
        metadata.get("speed_limit_rad_s", np.inf), torque_limit_nm.shape
    )
    is_planar = task.robot.root.planar
    return CommandTracking(
        episodes, is_planar, metadata["joints"], torque_limit_nm, speed_limit_rad_s
    )


def _list_commands(low: np.ndarray, high: np.ndarray) -> list[np.ndarray]:
    """Return the distinct commands of `COMMAND_FRACTIONS` within the (3,) limits."""
    fractions = np.array(COMMAND_FRACTIONS)
    commands = (np.abs(fractions) * np.where(fractions < 0, low, high)).clip(low, high)
    return [np.array(command) for command in dict.fromkeys(map(tuple, commands))]


def _record_episode(
    panel: VideoPanel, seed: int, command: np.ndarray, step_count: int
) -> CommandEpisode:
    def get_env_kwargs(seed: int) -> dict[str, Any]:
        return {**panel.get_env_kwargs(seed), "max_episode_steps": step_count}

    arrays = record_first_episode(replace(panel, get_env_kwargs=get_env_kwargs), seed)
    time_s = arrays["time_s"]
    return CommandEpisode(
        command,
        time_s[1:],
        np.column_stack([arrays["travel_m_s"][0, 1:], arrays["spin_rad_s"][0, 1:, 2]]),
        arrays["torque_nm"][0, 1:],
        arrays["joint_speed_rad_s"][0, 1:],
        has_terminated=bool(arrays["steps"][0] < step_count),
    )
