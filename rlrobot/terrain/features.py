"""Tiles with a few discrete features: a step, hurdles, gaps, stepping stones, or a long lane.

The lengths are for the quadruped. `scale` multiplies them for another robot.
"""

import numpy as np

from rlrobot.terrain.tiles import (
    BACK_M,
    FINISH_M,
    HALF_WIDTH_M,
    LANE_LENGTH_M,
    PAD,
    PAD_END_M,
    Slab,
    Tile,
)

FEATURE_COUNT = 3
HURDLE_THICKNESS_M, HURDLE_PITCH_M = 0.1, 1.5
PIT_DEPTH_M, PIT_FALL_DEPTH_M = 1.0, 0.3
GAP_PLATFORM_M = 1.2
STONE_SIDE_M = 0.3
SPEED_LANE_M, SPEED_TIMED_M = 20.0, 10.0
# The finish line is at least this far past the last feature, so that the hind legs must cross too.
FINISH_MARGIN_M = 0.5
RUN_OUT_M = 2.0


def make_step(rise_m: float) -> Tile:
    """Return one step up by `rise_m`, or down if that is negative, in the middle of the lane."""
    edge_m, end_m = PAD_END_M + LANE_LENGTH_M / 2, FINISH_M + RUN_OUT_M
    slabs = _make_box(BACK_M, edge_m, 0.0), _make_box(edge_m, end_m, rise_m)
    return Tile(slabs, finish_m=FINISH_M)


def make_hurdles(height_m: float, scale: float) -> Tile:
    """Return three walls of `height_m` across the lane."""
    backs_m, finish_m = _lay_out(scale * HURDLE_THICKNESS_M, scale * HURDLE_PITCH_M, scale)
    walls = [_make_box(back_m, back_m + scale * HURDLE_THICKNESS_M, height_m) for back_m in backs_m]
    return Tile((_make_box(BACK_M, finish_m + RUN_OUT_M, 0.0), *walls), finish_m=finish_m)


def make_gaps(width_m: float, scale: float) -> Tile:
    """Return three trenches of `width_m` across the lane."""
    backs_m, finish_m = _lay_out(width_m, width_m + scale * GAP_PLATFORM_M, scale)
    edges_m = zip([BACK_M, *backs_m + width_m], [*backs_m, finish_m + RUN_OUT_M], strict=True)
    return _add_pit([_make_box(*edges, 0.0) for edges in edges_m], finish_m, scale)


def make_stepping_stones(spacing_m: float, scale: float, rng: np.random.Generator | None) -> Tile:
    """Return rows of square stones that are `spacing_m` apart, from the pad to the finish line.

    `rng` shifts each row sideways. Without it, a stone of every row is on the center line.
    """
    side_m = scale * STONE_SIDE_M
    pitch_m = side_m + spacing_m
    backs_m = np.arange(PAD_END_M + spacing_m, FINISH_M, pitch_m)
    shifts_m = rng.uniform(0, pitch_m, len(backs_m)) if rng else np.zeros(len(backs_m))
    half_count = int(HALF_WIDTH_M / pitch_m) + 2
    columns_m = pitch_m * np.arange(-half_count, half_count) - side_m / 2
    stones = [
        Slab(back_m, back_m + side_m, 0.0, 0.0, right_m, right_m + side_m)
        for back_m, shift_m in zip(backs_m.tolist(), shifts_m, strict=True)
        for right_m in (columns_m + shift_m).tolist()
        if abs(right_m + side_m / 2) < HALF_WIDTH_M
    ]
    landing_m = float(backs_m[-1]) + pitch_m
    return _add_pit(
        [PAD, *stones, _make_box(landing_m, landing_m + RUN_OUT_M, 0.0)], FINISH_M, scale
    )


def make_speed_lane(scale: float) -> Tile:
    """Return a long lane on the level floor, whose second half is timed."""
    return Tile(finish_m=PAD_END_M + scale * SPEED_LANE_M, timed_m=scale * SPEED_TIMED_M)


def _make_box(back_m: float, front_m: float, height_m: float) -> Slab:
    return Slab(float(back_m), float(front_m), height_m, height_m)


def _lay_out(length_m: float, pitch_m: float, scale: float) -> tuple[np.ndarray, float]:
    """Return where each of three features of `length_m` begins, (3,), and the finish line, in m.

    They are centered in the lane, which is extended if they do not fit.
    """
    span_m = (FEATURE_COUNT - 1) * pitch_m + length_m
    start_m = PAD_END_M + max(LANE_LENGTH_M - span_m, 0) / 2
    finish_m = max(FINISH_M, start_m + span_m + scale * FINISH_MARGIN_M)
    return start_m + pitch_m * np.arange(FEATURE_COUNT), finish_m


def _add_pit(slabs: list[Slab], finish_m: float, scale: float) -> Tile:
    bottom = _make_box(BACK_M, slabs[-1].front_m, -scale * PIT_DEPTH_M)
    return Tile((bottom, *slabs), finish_m=finish_m, fall_depth_m=scale * PIT_FALL_DEPTH_M)
