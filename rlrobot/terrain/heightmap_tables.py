"""Reads heightmaps from delimited text and from ESRI ASCII grids."""

import csv
import re
from pathlib import Path

import numpy as np

from rlrobot.core.errors import UsageError
from rlrobot.terrain import heightmap_checks as checks

MAX_TABLE_BYTES = 2**30
MAX_TITLE_ROWS = 10
MISSING_MARKERS = {"na", "n/a", "#n/a", "null", "none", "nodata", "no data", "-", "--", "?", "*"}
_ESRI_HEADER = re.compile(r"\s*(?:[a-z_]+[ \t]+\S+\s+)+?(?=[-+.\d])", re.I)


def read_text(path: Path) -> np.ndarray:
    """Return the heights in the text file `path`, with shape (rows, columns)."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UsageError(f"{path} is over the limit of 1 GB for a table. Save it as NPY.")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8 CSV.")
    text = text.replace("\N{MINUS SIGN}", "-")
    if re.match(r"\s*ncols\s", text, re.I):
        return _parse_esri_grid(path, text)
    grid = _parse_table(path, text)
    checks.require_grid(path, grid)
    checks.require_no_markers(path, grid)
    checks.require_no_point_list(path, grid)
    checks.require_no_axes(path, grid)
    return grid


def _parse_esri_grid(path: Path, text: str) -> np.ndarray:
    match = _ESRI_HEADER.match(text)
    tokens = match[0].lower().split() if match else []
    header = dict(zip(tokens[::2], tokens[1::2], strict=True))
    if not (match and header.get("nrows", "").isdigit() and header["ncols"].isdigit()):
        raise UsageError(f"{path} begins like an ESRI grid, but lacks ncols, nrows or the heights.")
    shape = int(header["nrows"]), int(header["ncols"])
    checks.require_size(path, *shape)
    # The format lets a row span several lines.
    lines = text[match.end() :].replace(",", ".").split("\n")
    heights = np.concatenate([np.array(line.split(), np.float64) for line in lines])
    if heights.size != np.prod(shape):
        raise UsageError(f"{path} has {heights.size:,} heights, not {shape[0]} x {shape[1]}.")
    grid = heights.reshape(shape)
    if marker := header.get("nodata_value"):
        is_missing = grid == float(marker.replace(",", "."))
        checks.require_no_cells(path, is_missing, f"the no-data value {marker}")
    return grid


def _parse_table(path: Path, text: str) -> np.ndarray:
    lines = [
        (line_number, line)
        for line_number, line in enumerate(text.split("\n"), 1)
        if line.strip(' ,;\t|"') and not line.lstrip().startswith("# ")  # but not #N/A
    ]
    if not lines:
        raise UsageError(f"{path} is empty.")
    checks.require_size(path, len(lines) - MAX_TITLE_ROWS)
    delimiter = _find_delimiter(lines[-1][1])
    rows: list[np.ndarray] = []
    header: list[str] = []
    for line_number, line in lines:
        cells = _split_cells(line, delimiter)
        checks.require_size(path, len(cells) - 1)
        if not rows and _is_header(cells):
            header = cells
            continue
        rows.append(_parse_row(path, line_number, cells, delimiter))
        if len(rows[-1]) != len(rows[0]):
            raise UsageError(
                f"{path}, line {line_number}, has {len(rows[-1])} heights, and the first row has "
                f"{len(rows[0])}. Make all the rows the same length."
            )
    if not rows:
        raise UsageError(
            f"{path} has no row of numbers. Heights must be separated by , ; tab or space."
        )
    grid = np.array(rows)
    checks.require_size(path, *grid.shape)
    names = {name.lower() for name in header}
    if names >= {"x", "z"} or names >= {"x", "y"}:
        raise UsageError(
            f"{path} has the columns {', '.join(header[:4])}, so it is a list of points. A "
            "heightmap is a grid of heights alone, so grid the points first."
        )
    # pandas and R leave the column of row numbers without a name.
    has_index = len(header) == grid.shape[1] and header[0] in ("", "Unnamed: 0")
    return grid[:, 1:] if has_index and _is_index_sequence(grid[:, 0]) else grid


def _find_delimiter(line: str) -> str:
    """Return the delimiter of `line`. A space means any run of spaces."""
    for delimiter in ";\t|":
        if delimiter in line.strip():
            return delimiter
    return " " if re.search(r'[\d"] +[-+.\d"]', line) else ","


def _split_cells(line: str, delimiter: str) -> list[str]:
    line = line.strip(" ").rstrip(f" {delimiter}")
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _is_header(cells: list[str]) -> bool:
    """Return whether a row above the heights is a title or the names of the columns."""
    if _is_number(cells[0]) or cells[0].lower() in MISSING_MARKERS:
        return False
    numbers = [float(cell.replace(",", ".")) for cell in cells if _is_number(cell)]
    if len(numbers) == len(cells) - 1 > 1:
        return not cells[0] and _is_index_sequence(np.array(numbers))
    return len(numbers) <= len(cells) / 2 and (bool(cells[0]) or not numbers)


def _is_index_sequence(values: np.ndarray) -> bool:
    return values[0] in (0, 1) and np.array_equal(values - values[0], np.arange(len(values)))


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _parse_row(path: Path, line_number: int, cells: list[str], delimiter: str) -> np.ndarray:
    """Return `cells` as floats. A comma in a cell is a decimal mark; an ambiguous one raises."""
    for index, cell in enumerate(cells) if delimiter == "," else ():
        if "," in cell and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell):
            raise UsageError(
                f"{path}, line {line_number}, column {index + 1}: the comma in {cell!r} may be a "
                "decimal mark or a thousands separator. Save the numbers with decimal points."
            )
    try:
        return np.array([cell.replace(",", ".") for cell in cells], np.float64)
    except ValueError:
        column = next(index for index, cell in enumerate(cells) if not _is_number(cell))
        raise UsageError(
            f"{path}, line {line_number}, column {column + 1}: {cells[column][:40]!r} is not a "
            "number. Give every point a height, and delete any labels or coordinates."
        ) from None
