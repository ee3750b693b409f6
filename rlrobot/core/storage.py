"""Atomic file writes, and safetensors files with a checksum."""

import csv
import json
import math
import os
import re
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from rlrobot.core.errors import UsageError
from rlrobot.core.temporary import create_temp_directory

MAX_STEM_LENGTH = 60  # characters, excluding the checksum suffix
FORMULA_PREFIXES = "=", "+", "-", "@", "\t", "\r", "\n"


def get_cache_directory() -> Path:
    """Return the directory of compiled graphs."""
    return Path(os.environ.get("RLROBOT_CACHE") or user_cache_path("rlrobot"))


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Convert an I/O error in the block, such as a full disk, to a `UsageError` naming `path`."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot write {path}: {cause}.") from error


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `path` if the block raises no exception."""
    with report_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with create_temp_directory(path.parent) as temp_directory:
            temp_path = temp_directory / path.name
            temp_path.touch()
            mode = temp_path.stat().st_mode
            yield temp_path
            temp_path.chmod(mode)  # safetensors creates files with mode 0600
            with temp_path.open("r+b") as file:
                os.fsync(file.fileno())  # otherwise a power loss could leave `path` empty
            temp_path.replace(path)


def to_file_stem(spec: str) -> str:
    """Return `spec` as part of a file name, with a checksum if it is too long or contains dots."""
    stem = re.sub(r"[^\w.+]", "-", spec)
    if len(stem) > MAX_STEM_LENGTH or "." in re.sub(r"\d\.\d", "", spec):
        return f"{stem[-MAX_STEM_LENGTH:].lstrip('.-')}-{zlib.crc32(spec.encode()):08x}"
    return stem


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with atomic_write(path) as temp_path:
        temp_path.write_text(text, encoding="utf-8")


def encode_json(data: Any, indent: int | None = None) -> str:
    """Return `data` as standard JSON, in which NaN and the infinities are null."""

    def replace_nonfinite(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if isinstance(value, Mapping):
            return {key: replace_nonfinite(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [replace_nonfinite(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(replace_nonfinite(data), indent=indent, allow_nan=False)


def copy_file(source: Path, path: Path) -> None:
    """Copy the file `source` to `path` atomically."""
    with atomic_write(path) as temp_path:
        shutil.copyfile(source, temp_path)


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write `rows` to `path` atomically, with a column for every key of any row.

    Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.
    """

    def escape_formula(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_PREFIXES)
        return f"'{cell}" if is_formula else cell

    columns = list(dict.fromkeys(name for row in rows for name in row))
    with atomic_write(path) as temp_path, temp_path.open("w", newline="", encoding="utf-8") as file:
        lines: list[list[Any]] = [columns, *([row.get(name) for name in columns] for row in rows)]
        csv.writer(file).writerows(map(escape_formula, line) for line in lines)


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> None:
    """Write `arrays` to the safetensors file `path`, with `header` and a checksum as metadata."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(header)
    # A single key keeps the file deterministic: safetensors writes several in arbitrary order.
    metadata = {"rlrobot": f"{_compute_checksum(contiguous, text)} {text}"}
    with atomic_write(path) as temp_path:
        save_file(contiguous, temp_path, metadata)


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the arrays and the header that `write_arrays` saved, after verifying the checksum."""
    try:
        with safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            checksum, _, text = (file.metadata() or {}).get("rlrobot", "").partition(" ")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from None
    except SafetensorError as error:
        raise UsageError(f"{path} is truncated or damaged: {error}.") from None
    if checksum != _compute_checksum(arrays, text):
        raise UsageError(f"{path} has been altered or damaged: its checksum does not match.")
    return arrays, json.loads(text)


def _compute_checksum(arrays: Mapping[str, np.ndarray], text: str) -> str:
    value = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        value = zlib.crc32(f"{name}{array.shape}{array.dtype}".encode(), value)
        value = zlib.crc32(array.reshape(-1).view(np.uint8).data, value)
    return f"{value:08x}"
