"""The rules of the course, on which every result on terrain is measured."""

import numpy as np

from rlrobot.terrain import tiles

# Incremented by any change that makes results incomparable.
VERSION = 2

START_M = tiles.PAD_END_M / 2
FINISH_M = tiles.FINISH_M
LANE_HALF_WIDTH_M = tiles.LANE_HALF_WIDTH_M
START_OFFSET_M = 0.5
START_YAW_RAD = 0.2
FALL_TILT_DEG = 60.0

# On flat ground the gait is a criterion too.
SPEED_TOLERANCE = 0.2
SLIP_LIMIT_M_S = 0.1

# On the terrain `speed`.
TIMED_SPEED_TOLERANCE = 0.1

PUSH_INTERVAL_S = 2.0

# The command test.
COMMAND_TEST_S = 10.0
MAX_SPEED_ERROR_M_S = MAX_TURN_ERROR_RAD_S = 0.15
MAX_HEADING_DRIFT_DEG = 15.0
MAX_STANDSTILL_STEPS = 1

EPISODES = 50
PASS_RATE = 0.9

LOOK_AHEAD_M = 2.0
STEERING_GAIN_PER_S = 1.5


def get_time_limit(speed_m_s: float, finish_m: float = FINISH_M) -> float:
    """Return the time in s to reach `finish_m` at half of the commanded `speed_m_s`."""
    return 2 * (finish_m - START_M) / speed_m_s


def compute_steering(offset_m: np.ndarray, yaw_rad: np.ndarray) -> np.ndarray:
    """Return the yaw rate in rad/s toward a point ahead on the lane's center line.

    `offset_m`, the distance to the left of that line, `yaw_rad` and the result are (num_envs,).
    """
    error = np.arctan2(-offset_m, LOOK_AHEAD_M) - yaw_rad
    return STEERING_GAIN_PER_S * ((error + np.pi) % (2 * np.pi) - np.pi)
