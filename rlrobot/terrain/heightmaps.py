"""Heightmap terrain: parses FILE:LENGTHxWIDTH[xHEIGHT], and splits the map into lanes."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from rlrobot.core.errors import UsageError
from rlrobot.core.logging import logger
from rlrobot.terrain import heightmap_files
from rlrobot.terrain.tiles import BACK_M, HALF_WIDTH_M, PAD_END_M, Slab, Tile

MIN_SIDE_M, MAX_SIDE_M, MAX_HEIGHT_M = 0.5, 500.0, 500.0
# On a finer grid, a limb would exceed MuJoCo's contact limit for a height field, and penetrate it.
MIN_CELL_SIZE_M = 0.05
MAX_LANES = 8
RUN_OUT_M = 1.6
HEIGHT_TOLERANCE_M = 1e-3

_SPEC_PATTERN = re.compile(
    rf"(.+(?:{'|'.join(map(re.escape, heightmap_files.SUFFIXES))}))(?::([^/\\]*))?", re.I
)


@dataclass(frozen=True)
class Heightmap:
    """A heightmap file with its size in meters. `height_m`, if given, rescales the height range."""

    path: Path
    length_m: float
    width_m: float
    height_m: float | None = None

    def __str__(self) -> str:
        sides = (self.length_m, self.width_m, self.height_m)
        return f"{self.path}:{'x'.join(f'{side:.10g}' for side in sides if side is not None)}"

    def with_path(self, path: Path) -> "Heightmap":
        """Return the same heightmap with its file at `path`."""
        return replace(self, path=path)

    def load_heights_m(self, min_cell_size_m: float = MIN_CELL_SIZE_M) -> np.ndarray:
        """Return the heights in meters, with shape (x points, y points). The array is read-only.

        The grid is uniform, with its outer points on the map's edges, and is downsampled to a
        spacing of at least `min_cell_size_m`.
        """
        try:
            file_stat = self.path.stat()
        except OSError as error:
            raise UsageError(f"Cannot read the heightmap {self.path}: {error.strerror}.") from None
        return _load_heights_m(
            self, min_cell_size_m, (file_stat.st_mtime_ns, file_stat.st_size, file_stat.st_ino)
        )

    def has_same_heights(self, other: "Heightmap") -> bool:
        """Return whether `other` has the same size and heights, regardless of its file name."""
        if (self.length_m, self.width_m) != (other.length_m, other.width_m):
            return False
        heights_m, other_m = self.load_heights_m(), other.load_heights_m()
        return heights_m.shape == other_m.shape and bool(
            np.ptp(heights_m - other_m) < HEIGHT_TOLERANCE_M
        )

    def make_tiles(self, min_cell_size_m: float) -> list[Tile]:
        """Return one tile for each lane of the map, with cells of at least `min_cell_size_m`."""
        heights_m = self.load_heights_m(min_cell_size_m)
        cell_size_m = self.width_m / (heights_m.shape[1] - 1)
        lane_cell_count = min(int(np.ceil(2 * HALF_WIDTH_M / cell_size_m)), heights_m.shape[1] - 1)
        lane_count = int(np.clip((heights_m.shape[1] - 1) // lane_cell_count, 1, MAX_LANES))
        center_indices = (np.arange(lane_count) + 0.5) * (heights_m.shape[1] - 1) / lane_count
        start_indices = (
            np.round(center_indices - lane_cell_count / 2)
            .astype(int)
            .clip(0, heights_m.shape[1] - 1 - lane_cell_count)
        )
        return [
            self._make_tile(
                heights_m[:, start : start + lane_cell_count + 1], lane_cell_count * cell_size_m / 2
            )
            for start in start_indices
        ]

    def _make_tile(self, heights_m: np.ndarray, half_width_m: float) -> Tile:
        """Return a lane's tile, with a start pad and a run-out at its edges' median heights."""
        heights_m = heights_m - np.median(heights_m[0])
        end_m, end_height_m = PAD_END_M + self.length_m, float(np.median(heights_m[-1]))
        pad = Slab(BACK_M, PAD_END_M, 0.0, 0.0, -half_width_m, half_width_m)
        run_out = Slab(
            end_m, end_m + RUN_OUT_M, end_height_m, end_height_m, -half_width_m, half_width_m
        )
        return Tile((pad, run_out), heights_m, end_m, half_width_m, finish_m=end_m)


def parse_spec(spec: str) -> Heightmap | None:
    """Return the heightmap that `spec` describes, or None if it has no heightmap file suffix."""
    if not (match := _SPEC_PATTERN.fullmatch(spec.strip())):
        return None
    try:
        sides = [
            float(side)
            for side in re.split(r"[x*\N{MULTIPLICATION SIGN}]", (match[2] or "").lower())
        ]
    except ValueError:
        sides = []
    if len(sides) not in (2, 3):
        raise UsageError(
            f"Give a heightmap's size in meters, as {match[1]}:LENGTHxWIDTH or "
            f"{match[1]}:LENGTHxWIDTHxHEIGHT, such as 6x3x0.2."
        )
    if (
        not all(MIN_SIDE_M <= side <= MAX_SIDE_M for side in sides[:2])
        or not 0 <= sides[-1] <= MAX_HEIGHT_M
    ):
        raise UsageError(
            f"A heightmap's length and width must be from {MIN_SIDE_M:g} to {MAX_SIDE_M:g} m, and "
            f"its height from 0 to {MAX_HEIGHT_M:g} m, not {match[2]}."
        )
    return Heightmap(Path(match[1]).expanduser(), *sides)


@lru_cache(maxsize=8)
def _load_heights_m(
    heightmap: Heightmap, min_cell_size_m: float, file_version: object
) -> np.ndarray:
    path, height_m = heightmap.path, heightmap.height_m
    grid, is_unitless = heightmap_files.read_grid(path)
    if is_unitless and height_m is None:
        raise UsageError(
            f"{path} holds unitless values, not meters. Add its height range in meters: "
            f"{heightmap}xHEIGHT"
        )
    if height_m is not None:
        grid = (grid - grid.min()) / (np.ptp(grid) or 1) * height_m
    if np.ptp(grid) > MAX_HEIGHT_M:
        raise UsageError(
            f"The heights in {path} run from {grid.min():g} to {grid.max():g} m, and the limit is "
            f"a range of {MAX_HEIGHT_M:g} m. If they are in another unit, give the height in "
            f"meters: {heightmap}xHEIGHT"
        )
    # The file is a top view: its columns advance along x, and its first row is on the robot's left.
    heights_m = np.tile(grid[::-1].T, 2) if len(grid) == 1 else grid[::-1].T
    original_shape = heights_m.shape
    for axis, side_m in enumerate((heightmap.length_m, heightmap.width_m)):
        heights_m = _downsample(heights_m, axis, int(side_m / min_cell_size_m + 1e-9) + 1)
    if heights_m.shape != original_shape:
        logger.info(
            f"{path.name} is too fine for stable contacts, so its {original_shape[0]} x "
            f"{original_shape[1]} points were resampled to {heights_m.shape[0]} x "
            f"{heights_m.shape[1]}, at least {min_cell_size_m:g} m apart."
        )
    heights_m.flags.writeable = False
    return heights_m


def _downsample(heights: np.ndarray, axis: int, max_points: int) -> np.ndarray:
    """Box-filter `heights` to at most `max_points` along `axis`, preserving planes and edges."""
    heights = np.moveaxis(heights, axis, 0)
    if (point_count := len(heights)) > max_points:
        positions = np.linspace(0, point_count - 1, max_points)
        half_windows = np.minimum(
            positions[1] / 2, np.minimum(positions, point_count - 1 - positions)
        )
        downsampled = np.empty((max_points, heights.shape[1]))
        for row, position, half_window in zip(downsampled, positions, half_windows, strict=True):
            samples = np.linspace(
                position - half_window, position + half_window, 2 * int(half_window) + 3
            )
            lower_indices = np.minimum(samples.astype(int), point_count - 2)
            fraction = (samples - lower_indices)[:, None]
            row[:] = (
                heights[lower_indices] * (1 - fraction) + heights[lower_indices + 1] * fraction
            ).mean(axis=0)
        heights = downsampled
    return np.moveaxis(heights, 0, axis)
