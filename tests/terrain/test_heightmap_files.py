"""A heightmap file is either read correctly or rejected with a message that names the cause."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile

import rlrobot
from rlrobot.terrain import heightmap_files

ROWS, COLUMNS = np.mgrid[:9, :14]
GROUND_M = (0.1 * np.sin(0.7 * COLUMNS + 0.9 * ROWS) + 0.003 * ROWS).round(4)
PIXELS = (30_000 + 1000 * GROUND_M).round().astype(np.uint16)  # within one 8-bit level
GDAL_NODATA, GDAL_METADATA, MODEL_PIXEL_SCALE, ORIENTATION = 42113, 42112, 33550, 274
ESRI_HEADER = "NCOLS 14\nnrows 9\nxllcorner 5e5\nyllcorner 0\ncellsize 0.2\nNODATA_value -1\n"


def write_table(rows, header="", delimiter=",", name="map.csv"):
    lines = [delimiter.join(map(str, row)) for row in np.asarray(rows).tolist()]
    Path(name).write_text(header + "\n".join(lines))
    return name


def write_tiff(pixels, *tags, **options):
    tifffile.imwrite("map.tif", pixels, extratags=tags, **options)
    return "map.tif"


def write_png(*bands):
    Path("map.png").write_bytes(imagecodecs.png_encode(np.dstack(bands)))
    return "map.png"


def write_npy(array):
    np.save("map.npy", array)
    return "map.npy"


def replace_cells(grid, value, cells=(2, 3)):
    (grid := grid.copy())[cells] = value
    return grid


def add_index(grid, first=0):
    return np.column_stack([first + np.arange(len(grid)), grid])


COLUMN_NAMES = [f"x{column}" for column in range(14)]
OPAQUE = np.full_like(PIXELS, 65_535)
POINTS = np.column_stack([0.2 * COLUMNS.ravel(), 0.2 * ROWS.ravel(), GROUND_M.ravel()])
METRIC_FILES = {
    "pandas": lambda: write_table(add_index(GROUND_M), ",".join(["", *COLUMN_NAMES]) + "\n"),
    "R": lambda: write_table(add_index(GROUND_M, 1), '"","' + '","'.join(COLUMN_NAMES) + '"\n'),
    "quoted decimal commas": lambda: write_table(
        [[f'"{height:.4f}"'.replace(".", ",") for height in row] for row in GROUND_M]
    ),
    "ESRI": lambda: write_table(GROUND_M, ESRI_HEADER, " ", "map.asc"),
    "ESRI as text": lambda: write_table(GROUND_M.reshape(-1, 2), ESRI_HEADER, " ", "map.txt"),
    "float64": lambda: write_tiff(GROUND_M, compression="lzw"),
    "unused no-data": lambda: write_tiff(GROUND_M, (GDAL_NODATA, "s", 0, "-9999")),
    "south up": lambda: write_tiff(GROUND_M[::-1], (MODEL_PIXEL_SCALE, "d", 3, (1, -1, 0))),
    "scaled integers": lambda: write_tiff(
        (1e4 * GROUND_M).round().astype(np.int32),
        (GDAL_METADATA, "s", 0, '<GDALMetadata><Item role="scale">1e-4</Item></GDALMetadata>'),
    ),
}
UNITLESS_FILES = {
    "16-bit RGB": lambda: write_png(PIXELS, PIXELS, PIXELS),
    "opaque": lambda: write_png(PIXELS, OPAQUE),
    "int16": lambda: write_tiff(PIXELS.astype(np.int16)),
    "planar RGB": lambda: write_tiff(np.array([PIXELS] * 3), photometric="rgb"),
    "white is zero": lambda: write_tiff(~PIXELS, photometric="miniswhite"),
}
REJECTED_FILES = {
    "no-data value -9999 in row 1, column 1": lambda: write_table(
        replace_cells(412 + 0.01 * ROWS, -9999, (0, 0))
    ),
    "no-data value -9999 in row 3, column 4": lambda: write_table(replace_cells(GROUND_M, -9999)),
    "no-data value 9999": lambda: write_npy(replace_cells(1e3 * GROUND_M, 9999, slice(6))),
    r"no-data value -3.4e\+38": lambda: write_tiff(replace_cells(GROUND_M, -3.4e38)),
    "no-data value 0.5": lambda: write_tiff(
        replace_cells(GROUND_M, 0.5), (GDAL_NODATA, "s", 0, "0.5")
    ),
    "no-data value -1": lambda: write_table(replace_cells(GROUND_M, -1), ESRI_HEADER, " ", "a.asc"),
    "0, far outside the other heights of 311.9": lambda: write_table(
        replace_cells(312 + GROUND_M, 0, slice(3))
    ),
    "65535, far outside": lambda: write_png(replace_cells(PIXELS, 65_535)),
    "transparent pixel in row 3": lambda: write_png(*[PIXELS] * 3, replace_cells(OPAQUE, 0)),
    "'NA' is not a number": lambda: write_table(GROUND_M, ",".join(["NA"] * 14) + "\n"),
    "first column of map.csv counts 0, 1": lambda: write_table(add_index(GROUND_M)),
    "first column of map.csv counts 1, 2": lambda: write_table(
        add_index(1000 * GROUND_M, 1), ",".join(["row", *COLUMN_NAMES]) + "\n"
    ),
    "first row of map.csv counts 0, 0.01": lambda: write_table([0.01 * COLUMNS[0], *GROUND_M]),
    "first row of map.csv counts 0, 0.2": lambda: write_table(
        add_index([0.2 * COLUMNS[0], *GROUND_M])
    ),
    "last column of map.csv counts 64, 49": lambda: write_table(
        np.column_stack([GROUND_M, (8 - ROWS[:, 0]) ** 2])
    ),
    "columns X, Y, Z, so it is a list of points": lambda: write_table(POINTS[:4], "X,Y,Z\n"),
    "126 rows of 3 numbers, may be a list": lambda: write_table(POINTS, delimiter=" "),
    "3 rows of 126 numbers, may be a list": lambda: write_npy(POINTS.T),
    "50 rows of 4 numbers, may be a list": lambda: write_npy(
        np.random.default_rng(0).random((50, 4))
    ),
    "holds 2 images": lambda: write_tiff(np.array([GROUND_M] * 2), photometric="minisblack"),
    "Orientation tag 3": lambda: write_tiff(GROUND_M, (ORIENTATION, "H", 1, 3)),
    "has 112 heights, not 9 x 14": lambda: write_table(GROUND_M[1:], ESRI_HEADER, " ", "map.asc"),
    "Cannot read the heightmap map.tif": lambda: write_table(GROUND_M, name="map.tif"),
}


@pytest.mark.parametrize("variant", METRIC_FILES)
def test_metric_heights_are_read_exactly(variant):
    grid, is_unitless = heightmap_files.read_grid(Path(METRIC_FILES[variant]()))
    np.testing.assert_allclose(grid, GROUND_M, atol=1e-9)
    assert not is_unitless


@pytest.mark.parametrize("variant", UNITLESS_FILES)
def test_unitless_values_keep_full_bit_depth(variant):
    grid, is_unitless = heightmap_files.read_grid(Path(UNITLESS_FILES[variant]()))
    np.testing.assert_allclose(grid - grid.min(), PIXELS - PIXELS.min(), atol=1e-6)
    assert is_unitless


@pytest.mark.parametrize("message", REJECTED_FILES)
def test_ambiguous_file_is_rejected_with_cause(message):
    with pytest.raises(rlrobot.UsageError, match=message):
        heightmap_files.read_grid(Path(REJECTED_FILES[message]()))


@pytest.mark.parametrize("seed", range(20))
def test_valid_terrain_is_accepted(seed):
    rng = np.random.default_rng(seed)
    rows, columns = np.mgrid[: rng.integers(8, 40), : rng.integers(8, 40)]
    noise = rng.normal(0, 0.002, rows.shape)
    for grid in (
        0.03 * columns + 0.01 * rows + noise,
        0.1 * (columns // 3),
        replace_cells(noise, 0.4, (slice(2, 4), slice(2, 4))),
        replace_cells(noise, -1, (slice(None), 3)),
        255 * (noise > 0.003),
        800 + 10 * np.sin(0.1 * columns) * np.cos(0.1 * rows),
        (0.02 * (rows - 3) * (columns - 3)) ** 2 / 100,
    ):
        np.testing.assert_array_equal(heightmap_files.read_grid(Path(write_table(grid)))[0], grid)
