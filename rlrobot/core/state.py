"""Nested state dictionaries, and the checksummed safetensors files that hold them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlrobot.core.storage import read_arrays, write_arrays

# Nested dicts with text keys, and lists, whose leaves are NumPy arrays or JSON scalars.
StateDict = dict[str, Any]

ARRAY_REFERENCE = "$array"


def write_state(path: Path, state: Mapping[str, Any]) -> None:
    """Write `state` atomically. Each array is stored under its path of keys, joined by slashes."""
    arrays: dict[str, np.ndarray] = {}

    def encode(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            name = f"{name}#{len(arrays)}" if name in arrays else name  # a key may hold a slash
            arrays[name] = value
            return {ARRAY_REFERENCE: name}
        if isinstance(value, Mapping):
            return {key: encode(item, f"{name}/{key}".lstrip("/")) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [encode(item, f"{name}/{index}") for index, item in enumerate(value)]
        return value

    header = encode(state, "")
    write_arrays(path, arrays, header)


def read_state(path: Path) -> StateDict:
    """Return the state that `write_state` wrote. Tuples come back as lists."""
    return decode_state(*read_arrays(path))


def decode_state(arrays: Mapping[str, np.ndarray], header: Any) -> Any:
    """Return `header` with each of its references replaced by that array of `arrays`."""
    if isinstance(header, list):
        return [decode_state(arrays, item) for item in header]
    if not isinstance(header, dict):
        return header
    if header.keys() == {ARRAY_REFERENCE}:
        return arrays[header[ARRAY_REFERENCE]]
    return {key: decode_state(arrays, item) for key, item in header.items()}
