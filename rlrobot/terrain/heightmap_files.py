"""Reads a grid of heights from an image, an NPY file, an ESRI grid or a table."""

from pathlib import Path

import numpy as np

from rlrobot.core.errors import UsageError
from rlrobot.terrain import heightmap_checks as checks
from rlrobot.terrain import heightmap_images, heightmap_tables

SUFFIXES = ".png", ".tif", ".tiff", ".npy", ".csv", ".tsv", ".txt", ".asc"


def read_grid(path: Path) -> tuple[np.ndarray, bool]:
    """Return the top-view grid in `path`, of shape (rows, columns), and whether it is unitless.

    A unitless grid, such as an image's brightness, must be scaled to a given height.
    """
    suffix, is_unitless = path.suffix.lower(), False
    try:
        if suffix == ".png":
            grid, is_unitless = heightmap_images.read_png(path), True
        elif suffix in (".tif", ".tiff"):
            grid, is_unitless = heightmap_images.read_tiff(path)
        else:
            grid = _read_npy(path) if suffix == ".npy" else heightmap_tables.read_text(path)
    except UsageError:
        raise
    except Exception as error:  # each decoder has its own errors for a damaged file
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise UsageError(f"Cannot read the heightmap {path}: {cause}.") from None
    checks.require_grid(path, grid)
    checks.require_no_markers(path, grid)
    checks.require_no_outliers(path, grid, is_unitless)
    return grid, is_unitless


def _read_npy(path: Path) -> np.ndarray:
    # Memory-mapped, so that the size is checked before the data is read.
    array: np.ndarray = np.lib.format.open_memmap(path, "r")
    if array.dtype.kind not in "biuf":
        raise UsageError(f"{path} holds {array.dtype}, and heights must be numbers.")
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if array.ndim == 2:
        checks.require_no_point_list(path, array, min_columns=3)
    checks.require_size(path, *array.shape)
    return np.array(array, np.float64)
