"""A tile is one lane of terrain: solids for the physics, and the exact height of their surface.

In a tile's own frame x runs along the lane and y across it. The starting pad is at height 0.
"""

from dataclasses import dataclass, replace

import numpy as np

PAD_END_M = 1.0
LANE_LENGTH_M, LANE_HALF_WIDTH_M = 5.0, 1.5
FINISH_M = PAD_END_M + LANE_LENGTH_M
BACK_M = -1.0
FRONT_M = 7.6
HALF_WIDTH_M = 2.0
# Every edge of a tile without `finish_m` lies on this grid, so heights read from it are exact.
CELL_M = 0.1
CELLS = round((FRONT_M - BACK_M) / CELL_M), round(2 * HALF_WIDTH_M / CELL_M)

TREAD_M = 0.3
ROUGH_GRID_M = 0.2
OBSTACLE_CELLS = 3, 6  # the shortest and the longest side
OBSTACLE_COVER = 1 / 3


@dataclass(frozen=True)
class Slab:
    """A solid whose top runs straight from one (x, height) to another. Later slabs lie on top."""

    back_m: float
    front_m: float
    back_height_m: float
    front_height_m: float
    right_m: float = -HALF_WIDTH_M
    left_m: float = HALF_WIDTH_M

    def get_heights(self, x: np.ndarray) -> np.ndarray:
        """Return the height of the top in m at each `x`, in m along the lane."""
        gradient = (self.front_height_m - self.back_height_m) / (self.front_m - self.back_m)
        return self.back_height_m + gradient * (x - self.back_m)


@dataclass(frozen=True)
class Tile:
    """Slabs and an optional height field. With neither, it is the level floor."""

    slabs: tuple[Slab, ...] = ()
    # Heights on an even (x, y) grid, from the end of the pad to `field_end_m`.
    field: np.ndarray | None = None
    field_end_m: float = FRONT_M
    half_width_m: float = HALF_WIDTH_M
    # Only a tile that is off the grid has a finish line of its own: a heightmap, or level slabs.
    finish_m: float | None = None
    # A foot this far below the pad has fallen into a pit.
    fall_depth_m: float = np.inf
    # The mean speed over this distance before the finish line must match the command.
    timed_m: float = 0.0

    def extrude_profile(self) -> "Tile":
        """Return the tile with its center line's shape across its width, for a planar robot."""
        slabs = tuple(
            replace(slab, right_m=-HALF_WIDTH_M, left_m=HALF_WIDTH_M)
            for slab in self.slabs
            if slab.right_m < CELL_M / 2 < slab.left_m
        )
        field = (
            None if self.field is None else np.tile(self.field[:, [self.field.shape[1] // 2]], 2)
        )
        return replace(self, slabs=slabs, field=field)

    def get_heights(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the height in m at (`x`, `y`) m of a heightmap's tile, which is off the grid."""
        heights = np.zeros(np.broadcast(x, y).shape)
        for slab in self.slabs:
            heights = np.where(x > slab.back_m, slab.get_heights(x), heights)
        if self.field is None:
            return heights
        over_field = (x > PAD_END_M) & (x < self.field_end_m)
        return np.where(over_field, self._interpolate_field(self.field, x, y), heights)

    def _interpolate_field(self, field: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        cells = np.lib.stride_tricks.sliding_window_view(field, (2, 2))
        along = (x - PAD_END_M) / (self.field_end_m - PAD_END_M) * cells.shape[0]
        return interpolate(cells, along, (y / self.half_width_m + 1) / 2 * cells.shape[1])

    @property
    def lowest_m(self) -> float:
        """The height of the surface's lowest point."""
        ends_m = [min(slab.back_height_m, slab.front_height_m) for slab in self.slabs]
        return float(min([0, *ends_m, 0 if self.field is None else self.field.min()]))

    def get_corner_heights(self) -> np.ndarray:
        """Return the height in m at the corners of each cell, (x cells, y cells, 2, 2).

        Neighboring cells disagree about a shared corner where a riser stands between them.
        """
        x = BACK_M + CELL_M * (np.arange(CELLS[0])[:, None] + [0, 1])
        y = CELL_M * (np.arange(CELLS[1])[:, None] + [0, 1]) - HALF_WIDTH_M
        middle, side = x.mean(axis=1), y.mean(axis=1)
        heights = np.zeros((*CELLS, 2, 2))
        for slab in self.slabs:
            covered = (slab.back_m < middle) & (middle < slab.front_m)
            beside = (slab.right_m < side) & (side < slab.left_m)
            heights[np.ix_(covered, beside)] = slab.get_heights(x[covered])[:, None, :, None]
        if self.field is not None:
            covered = middle > PAD_END_M
            corners = x[covered][:, None, :, None], y[:, None, :]
            heights[covered] = self._interpolate_field(self.field, *corners)
        return heights


def interpolate(
    cells: np.ndarray, x: np.ndarray, y: np.ndarray, *leading: np.ndarray
) -> np.ndarray:
    """Return the heights at (`x`, `y`), counted in cells, on MuJoCo's two triangles of each cell.

    `cells` is (..., x cells, y cells, 2, 2), and `leading` index its first axes.
    """
    column = clamp(np.floor(x), 0, cells.shape[-4] - 1)
    row = clamp(np.floor(y), 0, cells.shape[-3] - 1)
    index = (*leading, column.astype(int), row.astype(int))
    u, v = clamp(x - column, 0, 1), clamp(y - row, 0, 1)  # the edge goes on outside
    corners = cells[index]
    near, far = corners[..., 0, 0], corners[..., 1, 1]
    side = np.where(u > v, corners[..., 1, 0], corners[..., 0, 1])
    return near + np.maximum(u, v) * (side - near) + np.minimum(u, v) * (far - side)


def clamp(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return `values` limited to [`low`, `high`], with `low` for NaN. It is faster than `clip`."""
    return np.fmin(np.fmax(values, low), high)


PAD = Slab(BACK_M, PAD_END_M, 0.0, 0.0)


def make_slope(degrees: float) -> Tile:
    """Return an incline of `degrees`, or a decline if that is negative."""
    rise_m = np.tan(np.radians(degrees)) * (FRONT_M - PAD_END_M)
    return Tile((PAD, Slab(PAD_END_M, FRONT_M, 0.0, rise_m)))


def make_stairs(rise_m: float) -> Tile:
    """Return stairs that go up by `rise_m` at each tread, or down if that is negative."""
    edges = np.linspace(PAD_END_M, FRONT_M, round((FRONT_M - PAD_END_M) / TREAD_M) + 1)
    treads = [
        Slab(edges[step - 1], edges[step], step * rise_m, step * rise_m)
        for step in range(1, len(edges))
    ]
    return Tile((PAD, *treads))


def make_rough(range_m: float, rng: np.random.Generator) -> Tile:
    """Return a height field that is uniform within half of `range_m` above and below the pad."""
    points = [round(size / ROUGH_GRID_M) + 1 for size in (FRONT_M - PAD_END_M, 2 * HALF_WIDTH_M)]
    field = rng.uniform(-range_m / 2, range_m / 2, points)
    field[0] = 0  # joins the pad without a step
    return Tile((PAD,), field)


def make_obstacles(height_m: float, rng: np.random.Generator) -> Tile:
    """Return boxes of `height_m` that cover a third of the lane and its sides, without overlap."""
    occupied = np.zeros((round((FRONT_M - PAD_END_M) / CELL_M), CELLS[1]), bool)
    margin = round((HALF_WIDTH_M - LANE_HALF_WIDTH_M) / CELL_M)
    lane = occupied[: round(LANE_LENGTH_M / CELL_M), margin:-margin]
    slabs = [Slab(BACK_M, FRONT_M, 0.0, 0.0)]
    while np.count_nonzero(lane) < OBSTACLE_COVER * lane.size:
        size = rng.integers(*OBSTACLE_CELLS, size=2, endpoint=True)
        (x, y), (length, width) = rng.integers(occupied.shape - size, endpoint=True), size
        if not (cells := occupied[x : x + length, y : y + width]).any():
            cells[...] = True
            back_m, right_m = PAD_END_M + x * CELL_M, y * CELL_M - HALF_WIDTH_M
            front_m, left_m = back_m + length * CELL_M, right_m + width * CELL_M
            slabs.append(Slab(back_m, front_m, height_m, height_m, right_m, left_m))
    return Tile(tuple(slabs))
