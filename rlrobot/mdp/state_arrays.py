"""Copies nested dicts of live arrays to a `StateDict`, and back in place."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rlrobot.core.errors import UsageError
from rlrobot.core.state import StateDict


def copy_arrays(arrays: StateDict) -> StateDict:
    """Return a deep copy of `arrays`."""
    return {
        key: copy_arrays(value) if isinstance(value, dict) else value.copy()
        for key, value in arrays.items()
    }


def require_state(value: Any, path: str) -> None:
    """Raise a `UsageError` that names the entry of `path` unless a checkpoint can hold `value`."""
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        for key, item in value.items():
            require_state(item, f"{path}[{key!r}]")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            require_state(item, f"{path}[{index}]")
    elif not (
        isinstance(value, int | float | str | None)
        or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")
    ):
        raise UsageError(
            f"{path} is {value!r:.60}. A state holds only numeric arrays, Python numbers, text, "
            "None, lists, and dicts with text keys."
        )


def load_arrays(arrays: StateDict, state: StateDict, path: str = "") -> None:
    """Overwrite each of `arrays` with the same entry of `state`. Errors name it under `path`."""
    for key, target in arrays.items():
        if key not in state:
            raise ValueError(f"the saved state has no {path}{key}")
        if isinstance(target, dict):
            load_arrays(target, state[key], f"{path}{key}/")
            continue
        try:
            target[...] = state[key]
        except ValueError:
            raise ValueError(
                f"{path}{key} was saved with shape {np.shape(state[key])}; expected {target.shape}"
            ) from None


def iterate_arrays(arrays: StateDict, path: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Yield every array in `arrays`, with its keys joined by slashes after `path`."""
    for key, value in arrays.items():
        if isinstance(value, dict):
            yield from iterate_arrays(value, f"{path}{key}/")
        else:
            yield path + key, value
