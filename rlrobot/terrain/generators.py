"""Turns what a user's terrain generator returns into a tile."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rlrobot.core.errors import UsageError
from rlrobot.terrain.tiles import (
    BACK_M,
    CELL_M,
    CELLS,
    FRONT_M,
    HALF_WIDTH_M,
    PAD,
    PAD_END_M,
    Slab,
    Tile,
    interpolate,
)

TerrainGenerator = Callable[[float, np.random.Generator], np.ndarray | Sequence[Slab]]
# The points of a height field on the tiles' grid, along and across the lane.
FIELD_SHAPE = round((FRONT_M - PAD_END_M) / CELL_M) + 1, CELLS[1] + 1


def generate_tile(
    name: str, generator: TerrainGenerator, level: float, rng: np.random.Generator
) -> Tile:
    """Return the tile of `generator` at `level`. Errors call the terrain `name`."""
    result, source = generator(level, rng), f"The generator of {name}:{level:g}"
    if isinstance(result, list | tuple) and all(isinstance(item, Slab) for item in result):
        return _stack_slabs(result, source)
    return Tile((PAD,), _resample_field(result, source))


def _stack_slabs(slabs: Sequence[Slab], source: str) -> Tile:
    for slab in slabs:
        back, front, right, left = edges_m = np.round(
            [slab.back_m, slab.front_m, slab.right_m, slab.left_m], 9
        )
        is_inside = PAD_END_M <= back < front <= FRONT_M
        is_inside &= -HALF_WIDTH_M <= right < left <= HALF_WIDTH_M
        is_on_grid = np.allclose(edges_m / CELL_M, np.round(edges_m / CELL_M))
        heights_m = slab.back_height_m, slab.front_height_m
        if not (is_inside and is_on_grid and all(0 <= height < np.inf for height in heights_m)):
            raise UsageError(
                f"{source} returned {slab}. Its edges must be multiples of {CELL_M} m, with x from "
                f"{PAD_END_M} to {FRONT_M} and y within {HALF_WIDTH_M} of 0, and heights >= 0."
            )
    # Where slabs overlap, height queries take the last one.
    by_height = sorted(slabs, key=lambda slab: slab.back_height_m + slab.front_height_m)
    return Tile((Slab(BACK_M, FRONT_M, 0.0, 0.0), *by_height))


def _resample_field(result: Any, source: str) -> np.ndarray:
    try:
        field = np.asarray(result, float)
    except (TypeError, ValueError):
        field = np.empty(0)
    if field.ndim != 2 or not field.size or not np.isfinite(field).all():
        raise UsageError(
            f"{source} must return a 2-D array of finite heights or a list of Slabs, not "
            f"{result!r:.60}."
        )
    field = np.broadcast_to(field, np.maximum(field.shape, 2))
    cells = np.lib.stride_tricks.sliding_window_view(field, (2, 2))
    x, y = np.meshgrid(
        *(np.linspace(0, cells.shape[axis], FIELD_SHAPE[axis]) for axis in (0, 1)), indexing="ij"
    )
    return interpolate(cells, x, y)
