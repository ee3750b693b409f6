"""Rejects a heightmap whose values may be something other than heights."""

from pathlib import Path

import numpy as np

from rlrobot.core.errors import UsageError

MAX_POINTS_PER_SIDE = 8192
# A point list has x and z, or x, y and z, and perhaps an index, an intensity or a color.
MAX_POINT_COLUMNS, MIN_POINTS_PER_COLUMN = 7, 3
# Shorter sequences are often monotonic by chance, so they count as an axis only if evenly spaced.
MIN_UNEVEN_AXIS_LENGTH = 6
MAX_EVEN_STEP_RATIO, MAX_UNEVEN_STEP_RATIO = 1.05, 20
# An edge is an axis if it deviates from the adjacent rows' trend by this fraction of its own range.
MAX_EDGE_RESIDUAL = 0.25
NO_DATA_VALUES = -999999, -99999, -32768, -32767, -9999, -9998, -999, -99, 999, 9999, 32767, 99999
# Values are outliers beyond a gap of this size, in the file's units, and this multiple of the range
# of the other heights.
MIN_OUTLIER_GAP, MIN_OUTLIER_RATIO = 5, 10
MAX_OUTLIER_FRACTION = 0.02
MAX_8_BIT_VALUE = 255
MAX_PLAUSIBLE_HEIGHT = 1e30


def require_size(path: Path, *sides: int) -> None:
    """Raise `UsageError` if any of `sides`, in points, exceeds `MAX_POINTS_PER_SIDE`."""
    if max(sides, default=0) > MAX_POINTS_PER_SIDE:
        raise UsageError(
            f"{path} has {max(sides):,} points along a side, and the limit is "
            f"{MAX_POINTS_PER_SIDE:,}. Crop or shrink it. It must be a grid, not a list of points."
        )


def require_grid(path: Path, grid: np.ndarray) -> None:
    """Raise `UsageError` unless `grid` is finite, with shape (rows, at least 2 columns)."""
    if grid.ndim != 2 or grid.shape[1] < 2 or not grid.size:
        raise UsageError(
            f"{path} must hold a grid of at least 2 columns, not one of shape {grid.shape}."
        )
    is_missing = ~np.isfinite(grid)
    if is_missing.any():
        require_no_cells(path, is_missing, f"{grid[is_missing][0]}")


def require_no_cells(path: Path, mask: np.ndarray, description: str) -> None:
    """Raise `UsageError`, with `description` and the first cell, if `mask` has any True cell."""
    if count := np.count_nonzero(mask):
        row, column = np.unravel_index(mask.argmax(), mask.shape)[:2]
        others = f", and in {count - 1:,} more cells" if count > 1 else ""
        raise UsageError(
            f"{path} has {description} in row {row + 1}, column {column + 1} of its grid{others}. "
            "Give every point a height: fill in the no-data cells, or crop them off."
        )


def require_no_markers(path: Path, grid: np.ndarray) -> None:
    """Raise `UsageError` if `grid` has a conventional no-data value far from its other values."""
    for extreme in (grid.min(), grid.max()):
        if extreme in NO_DATA_VALUES or abs(extreme) > MAX_PLAUSIBLE_HEIGHT:
            is_marked = grid == extreme
            gap = np.abs(grid - extreme).min(where=~is_marked, initial=np.inf)
            if abs(extreme) / 2 < gap < np.inf:
                require_no_cells(path, is_marked, f"the no-data value {extreme:g}")


def require_no_outliers(path: Path, grid: np.ndarray, is_unitless: bool) -> None:
    """Raise `UsageError` if `grid` has outliers, which may be undeclared no-data values."""
    if np.ptp(grid) <= (MAX_8_BIT_VALUE if is_unitless else MIN_OUTLIER_GAP):
        return
    values, counts = np.unique(grid, return_counts=True)
    gaps = np.diff(values)
    split = int(gaps.argmax()) + 1
    lower, upper = slice(split), slice(split, None)
    for outliers, inliers in ((lower, upper), (upper, lower)):
        inlier_range = np.ptp(values[inliers])
        is_rare = counts[outliers].sum() <= MAX_OUTLIER_FRACTION * grid.size
        # A grid with only two distinct values is a binary obstacle map.
        is_suspect = inlier_range > 0 and (is_rare or len(values[outliers]) == 1)
        if is_suspect and gaps[split - 1] > max(MIN_OUTLIER_GAP, MIN_OUTLIER_RATIO * inlier_range):
            low, high = values[inliers][[0, -1]]
            require_no_cells(
                path,
                (grid < low) | (grid > high),
                f"{values[outliers][0]:g}, far outside the other heights of {low:g} to {high:g},",
            )


def require_no_point_list(path: Path, grid: np.ndarray, min_columns: int = 2) -> None:
    """Raise `UsageError` if the rows or the columns of `grid` may be point coordinates.

    A narrow grid is suspect if it has from `min_columns` to `MAX_POINT_COLUMNS` columns.
    """
    row_count, column_count = grid.shape
    is_narrow = min_columns <= column_count <= MAX_POINT_COLUMNS
    is_list = is_narrow and row_count >= MIN_POINTS_PER_COLUMN * column_count
    if is_list and np.isfinite(grid).all() and _is_separable(grid):
        is_list = False
    if is_list or _has_lattice(grid) or _has_lattice(grid.T):
        raise UsageError(
            f"{path}, with {row_count:,} rows of {column_count:,} numbers, may be a list of "
            "points. A heightmap is a grid of heights alone, so grid the points first. If it is a "
            f"grid already, resample it to more than {MAX_POINT_COLUMNS} columns."
        )


def _is_separable(grid: np.ndarray) -> bool:
    """Return whether every column is the same profile plus a constant, as on a ramp."""
    changes = grid - grid[0]
    return bool(np.allclose(changes, changes[:, :1], atol=1e-3 * np.ptp(changes)))


def _has_lattice(points: np.ndarray) -> bool:
    """Return whether two adjacent columns list every pair of their values exactly once."""
    if not (3 <= points.shape[1] <= MAX_POINT_COLUMNS and len(points) >= 4):
        return False
    for first in range(points.shape[1] - 1):
        x_count, y_count = (len(np.unique(points[:, first + step])) for step in (0, 1))
        if min(x_count, y_count) > 1 and x_count * y_count == len(points):
            return len(np.unique(points[:, first : first + 2], axis=0)) == len(points)
    return False


def require_no_axes(path: Path, grid: np.ndarray) -> None:
    """Raise `UsageError` if an outer row or column of `grid` may hold indices or coordinates."""
    edges = {
        "first row": grid,
        "first column": grid.T,
        "last row": grid[::-1],
        "last column": grid.T[::-1],
    }
    for name, lines in edges.items():
        # The corner cell of two axes is arbitrary, so also try without it.
        for start in (0, 1) if len(lines) > 1 else ():
            edge, *inner = lines[:3, start:]
            trend = 2 * inner[0] - inner[1] if len(inner) == 2 else inner[0]
            residual = min(np.ptp(edge - trend), np.ptp(edge - inner[0])) if len(edge) else 0
            is_suspect = _is_axis(edge) and residual > MAX_EDGE_RESIDUAL * np.ptp(edge)
            if is_suspect and not _is_side_of_ramp(lines[0], lines[1]):
                raise UsageError(
                    f"The {name} of {path} counts {edge[0]:g}, {edge[1]:g}, ..., like the numbers "
                    "of columns or rows, or their coordinates. If it is those, delete it. If it "
                    "is heights, save the grid as NPY."
                )


def _is_side_of_ramp(edge: np.ndarray, neighbor: np.ndarray) -> bool:
    """Return whether `neighbor` rises and falls with `edge`, and its range encloses it."""
    is_parallel = (np.diff(neighbor) * np.diff(edge) > 0).all()
    return bool(is_parallel and neighbor.min() <= edge.min() and edge.max() <= neighbor.max())


def _is_axis(line: np.ndarray) -> bool:
    steps = np.diff(line)
    if len(line) < 3 or not ((steps > 0).all() or (steps < 0).all()):
        return False
    if len(line) == 3 and line[0] not in (0, 1):
        return False
    max_ratio = (
        MAX_UNEVEN_STEP_RATIO if len(line) >= MIN_UNEVEN_AXIS_LENGTH else MAX_EVEN_STEP_RATIO
    )
    return bool(np.abs(steps).max() <= max_ratio * np.abs(steps).min())
