"""Reads progress.csv, as written by training or re-saved by a spreadsheet."""

import csv
import re
from pathlib import Path

from rlrobot.core.errors import UsageError

_HEADER = re.compile(r'(?im)^(?:.*?([,;\t|]))? *"?steps"? *([,;\t|]|$)')
_GROUPED_DIGITS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(\.\d{3})+(?![\d.eE])")


def read_log(path: Path) -> list[dict[str, float]]:
    """Return the rows of a training log, without their empty cells. A missing file has none."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return []
    except (OSError, UnicodeDecodeError) as error:
        raise _make_error(path, str(error)) from None
    if not text.strip():
        return []
    if not (header := _HEADER.search(text)):
        raise _make_error(path, "no row has the column name steps")
    first_line = text.count("\n", 0, header.start())
    delimiter, body = header[2] or header[1] or ",", text[header.start() :]
    if delimiter != "," and "," in body:  # decimal commas, with points between thousands
        body = _GROUPED_DIGITS.sub(lambda match: match[0].replace(".", ""), body).replace(",", ".")
    reader = csv.reader(body.replace("\N{MINUS SIGN}", "-").splitlines(), delimiter=delimiter)
    columns = [_normalize_column(name) for name in next(reader)]
    lines = list(reader)
    if lines and not text.endswith("\n") and len(lines[-1]) < len(columns):
        lines.pop()  # training is still writing this row, or was killed while it did
    rows = []
    for line_number, cells in enumerate(lines, first_line + 2):
        try:
            row = {
                name: float(cell)
                for name, cell in zip(columns, cells, strict=False)
                if cell.strip()
            }
            if row:
                rows.append(row | {"steps": int(row["steps"])})
        except (KeyError, ValueError, OverflowError):
            content = " ".join(cells)[:200]
            cause = f"line {line_number} must hold a step count and numbers, not {content!r}"
            raise _make_error(path, cause) from None
    return rows


def _normalize_column(name: str) -> str:
    """Return `name` in snake case, except that a reward term's name is left unchanged."""
    group, slash, term = name.strip().partition("/")
    if group.lower() == "reward":
        return f"reward{slash}{term}"
    return name.strip().lower().replace(" ", "_")


def _make_error(path: Path, cause: str) -> UsageError:
    return UsageError(
        f"Cannot read the log {path}: {cause}. Save it as UTF-8 CSV, or move it out of the run."
    )
