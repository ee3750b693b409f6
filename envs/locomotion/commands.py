"""The velocity command: forward speed and sideways speed in m/s, and yaw rate in rad/s."""

from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import BeforeValidator

from rlrobot.core.errors import UsageError
from rlrobot.core.settings import Range, make_range_validator, to_range
from rlrobot.core.state import StateDict
from rlrobot.mdp.terms import Fraction
from rlrobot.robots.robot import Speeds
from rlrobot.terrain import course, registry

if TYPE_CHECKING:
    from .task import Walking

# A straight command has at least this fraction of the top speed, and at most this of the yaw rate.
STRAIGHT_MIN_SPEED, STRAIGHT_MAX_TURN = 0.5, 0.5
# The SPEC of the command test.
COMMANDS = "commands"
# How a key changes the command.
KEY_INCREMENTS = {
    "up": (0.1, 0, 0),
    "down": (-0.1, 0, 0),
    "page_up": (0, 0.1, 0),
    "page_down": (0, -0.1, 0),
    "left": (0, 0, 0.2),
    "right": (0, 0, -0.2),
}


def _to_symmetric_range(value: object) -> object:
    return (-abs(value), abs(value)) if type(value) in (int, float) else value  # type: ignore[arg-type]


ForwardRange = Annotated[Range, BeforeValidator(to_range), make_range_validator(-10, 10)]
SymmetricRange = Annotated[
    Range, BeforeValidator(_to_symmetric_range), make_range_validator(-10, 10)
]


def sample_velocity(
    task: "Walking",
    env_ids: np.ndarray,
    forward_m_s: ForwardRange | None = None,
    sideways_m_s: SymmetricRange | None = None,
    turn_rad_s: SymmetricRange | None = None,
    standstill_fraction: Fraction = 0.08,
    straight_fraction: Fraction = 0.35,
) -> np.ndarray:
    """Return new commands, (len(env_ids), 3), uniform in ranges that default to the robot's.

    `standstill_fraction` of them are zero. `straight_fraction` of them, and all those in a lane,
    are fast and nearly straight, which is what a robot gets most often in use. On the terrain
    `speed`, the command is the level.
    """
    arena, command = task.arena, task.velocity_command
    if command.fixed is None:
        low, high = get_limits(task, forward_m_s, sideways_m_s, turn_rad_s)
        values = _sample_mixture(task, env_ids, low, high, standstill_fraction, straight_fraction)
    else:
        values = np.tile(np.array(command.fixed, float), (len(env_ids), 1))
    if registry.SPEED in arena.terrain_names and not command.is_manual:
        is_timed = arena.is_on(registry.SPEED)[env_ids]
        values[is_timed] = np.outer(arena.level[env_ids[is_timed]], [1, 0, 0])
    return values


def _sample_mixture(
    task: "Walking",
    env_ids: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    standstill_fraction: float,
    straight_fraction: float,
) -> np.ndarray:
    shape = len(env_ids), 3
    uniform = task.random.uniform(low, high, shape)
    straight_low = np.clip([STRAIGHT_MIN_SPEED * high[0], 0, STRAIGHT_MAX_TURN * low[2]], low, high)
    straight_high = np.clip([high[0], 0, STRAIGHT_MAX_TURN * high[2]], low, high)
    straight = task.random.uniform(straight_low, straight_high, shape)
    sample, in_lane = task.random.random((len(env_ids), 1)), task.arena.in_lane[env_ids, None]
    is_moving = sample < 1 - standstill_fraction
    is_straight = in_lane | (is_moving & (sample < straight_fraction))
    return np.where(is_straight, straight, uniform * is_moving)


def get_limits(
    task: "Walking",
    forward_m_s: Range | None = None,
    sideways_m_s: Range | None = None,
    turn_rad_s: Range | None = None,
) -> np.ndarray:
    """Return the lowest and the highest command, (2, 3). None stands for the robot's own range."""
    speeds = task.robot.description.speeds
    return np.transpose(
        [
            forward_m_s or speeds.forward_m_s,
            sideways_m_s or (-speeds.sideways_m_s, speeds.sideways_m_s),
            turn_rad_s or (-speeds.turn_rad_s, speeds.turn_rad_s),
        ]
    )


def get_test_commands(speeds: Speeds) -> dict[str, tuple[float, float, float]]:
    """Return the commands of the command test by name, for a robot with the ranges `speeds`."""
    commands = {
        "forward": (speeds.course_m_s, 0.0, 0.0),
        "backward": (min(speeds.forward_m_s[0], 0.0), 0.0, 0.0),
        "left": (0.0, speeds.sideways_m_s, 0.0),
        "right": (0.0, -speeds.sideways_m_s, 0.0),
        "turn_left": (0.0, 0.0, speeds.turn_rad_s),
        "turn_right": (0.0, 0.0, -speeds.turn_rad_s),
    }
    moving = {name: command for name, command in commands.items() if any(command)}
    return moving | {"standstill": (0.0, 0.0, 0.0)}


def steer_along_lane(task: "Walking") -> None:
    """Set the yaw-rate command of each robot in a lane, so that it follows the center line."""
    if task.velocity_command.is_steered:
        limit = task.robot.description.speeds.turn_rad_s
        turn = course.compute_steering(task.body.position_m[:, 1], task.body.yaw_rad)
        yaw_rate = task.velocity_command.value[:, 2]
        np.copyto(yaw_rate, turn.clip(-limit, limit), where=task.arena.in_lane)


class VelocityCommand:
    """The velocity command `value`, (num_envs, 3), and the errors in tracking it, (num_envs,)."""

    def __init__(self, task: "Walking") -> None:
        self._task, settings, speeds = task, task.settings, task.robot.description.speeds
        self.value = task.command_values["velocity"]
        self.speed_error_m_s, self.turn_error_rad_s = np.zeros((2, task.num_envs))
        self.is_manual = False  # whether a key in the viewer has set it
        self.is_steered = task.arena.has_lanes and settings.command is None
        self.fixed = settings.command or (
            (task.arena.course_m_s, 0, 0) if settings.course else None
        )

        parameters = task.term_runner.config.commands["velocity"].get_parameters()
        ranges = (parameters.get(key) for key in ("forward_m_s", "sideways_m_s", "turn_rad_s"))
        self.limits = get_limits(task, *ranges)  # the lowest and the highest command, (2, 3)
        if self.fixed and any(self.fixed[1:]) and not (speeds.sideways_m_s or speeds.turn_rad_s):
            raise UsageError("This robot only goes forward and back. Write the command as VX,0,0.")
        if task.robot.root.planar and (self.limits != get_limits(task))[:, 1:].any():
            raise UsageError("A planar robot cannot follow a sideways_m_s or turn_rad_s command.")

    @property
    def is_moving(self) -> np.ndarray:
        """Whether each command is not a standstill, (num_envs,)."""
        return self.value.any(axis=1)

    def update_errors(self) -> None:
        """Compare the last step with the command that the policy saw, before that is resampled."""
        body = self._task.body
        self.speed_error_m_s = np.hypot(*(body.travel_m_s - self.value[:, :2]).T)
        self.turn_error_rad_s = np.abs(body.spin_rad_s[:, 2] - self.value[:, 2])

    def apply_key(self, key: str) -> None:
        """Fix the command, changed by `key`. A key not in `KEY_INCREMENTS` sets it to zero."""
        target = self.value[0] + KEY_INCREMENTS[key] if key in KEY_INCREMENTS else np.zeros(3)
        low, high = self.limits
        self.value[:] = np.clip(target.round(6), np.minimum(low, 0), np.maximum(high, 0))
        self.fixed, self.is_steered, self.is_manual = tuple(self.value[0]), False, True

    def get_state_arrays(self) -> StateDict:
        """Return the live arrays that a checkpoint holds, by key."""
        return {"speed_error_m_s": self.speed_error_m_s, "turn_error_rad_s": self.turn_error_rad_s}
