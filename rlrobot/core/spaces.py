"""Serializes Gymnasium spaces, and flattens observations to 2D arrays."""

import math
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatdim

from rlrobot.core.errors import UsageError

# float32 resolves about a hundred levels of a value that is this many times its variation.
MAX_FLOAT32_RATIO = 1e5
# A variation below this fraction of the value is float64 rounding error.
FLOAT64_NOISE = 1e-14


def to_json(space: Space) -> dict[str, Any]:
    """Return `space` as JSON data, or raise `UsageError` if its type is not supported."""
    match space:
        case Box():
            fields = {"low": space.low.tolist(), "high": space.high.tolist()}
            return {"kind": "Box", **fields, "dtype": space.dtype.name}
        case Discrete():
            fields = {"n": int(space.n), "start": int(space.start)}
            return {"kind": "Discrete", **fields, "dtype": space.dtype.name}
        case MultiDiscrete():
            fields = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"kind": "MultiDiscrete", **fields, "dtype": space.dtype.name}
        case MultiBinary():
            return {"kind": "MultiBinary", "shape": space.shape}
        case Tuple():
            return {"kind": "Tuple", "parts": [to_json(subspace) for subspace in space.spaces]}
        case Dict():
            return {"kind": "Dict", "parts": [(key, to_json(space[key])) for key in space.spaces]}
    raise UsageError(
        f"{type(space).__name__} spaces are not supported. Use Box, Discrete, MultiDiscrete, "
        "MultiBinary, Tuple or Dict."
    )


def from_json(data: dict[str, Any]) -> Space:
    """Return the space that `to_json` serialized as `data`."""
    dtype = data.get("dtype", "")
    match data["kind"]:
        case "Box":
            return Box(np.array(data["low"], dtype), np.array(data["high"], dtype), dtype=dtype)
        case "Discrete":
            return Discrete(data["n"], start=data["start"], dtype=dtype)
        case "MultiDiscrete":
            return MultiDiscrete(data["nvec"], dtype, start=data["start"])
        case "MultiBinary":
            return MultiBinary(data["shape"])
        case "Tuple":
            return Tuple(map(from_json, data["parts"]))
    return Dict([(key, from_json(subspace)) for key, subspace in data["parts"]])


def is_batch(space: Space, observation: Any) -> bool:
    """Return whether `observation`, a member of `space`, has a leading batch axis."""
    if isinstance(space, Tuple | Dict):
        key, subspace = list_subspaces(space)[0]
        return is_batch(subspace, observation[key])
    return np.ndim(observation) > len(space.shape or ())


def flatten(
    space: Space, observation: Any, one_hot: bool = True, offset: np.ndarray | None = None
) -> np.ndarray:
    """Return one observation or a batch as an array of shape (batch_size, size).

    Discrete subspaces are one-hot encoded or, without `one_hot`, zero-based indices. `offset`, of
    shape (size,), is subtracted in float64 before the result is rounded to float32.
    """
    if offset is None:
        return _flatten(space, observation, one_hot, np.float32)
    return (_flatten(space, observation, one_hot, np.float64) - offset).astype(np.float32)


def find_offset(space: Space, observation: Any, one_hot: bool) -> np.ndarray | None:
    """Return the `offset`, of shape (size,), that `flatten` needs for this batch, or None.

    A column needs an offset if its magnitude, relative to 1 or to its variation over the batch, is
    too large for float32.
    """
    rows = _flatten(space, observation, one_hot, np.float64)
    magnitude, spread = np.abs(rows[0]), np.ptp(rows, axis=0)
    variation = np.where(spread > FLOAT64_NOISE * magnitude, np.minimum(spread, 1), 1)
    is_large = _find_high_precision_columns(space, one_hot) & (
        magnitude > MAX_FLOAT32_RATIO * variation
    )
    return np.where(is_large, rows[0], 0) if is_large.any() else None


def _find_high_precision_columns(space: Space, one_hot: bool) -> np.ndarray:
    """Return a mask of the flattened columns whose dtype has more precision than float32."""
    if isinstance(space, Tuple | Dict):
        return np.hstack(
            [
                _find_high_precision_columns(subspace, one_hot)
                for _, subspace in list_subspaces(space)
            ]
        )
    is_high_precision = isinstance(space, Box) and not np.can_cast(space.dtype, np.float32)
    return np.full(flatdim(space) if one_hot else math.prod(space.shape or ()), is_high_precision)


def _flatten(space: Space, observation: Any, one_hot: bool, dtype: type) -> np.ndarray:
    if isinstance(space, Tuple | Dict):
        return np.hstack(
            [
                _flatten(subspace, observation[key], one_hot, dtype)
                for key, subspace in list_subspaces(space)
            ]
        )
    values, shape = np.asarray(observation), space.shape or ()
    if shape not in (values.shape, values.shape[1:]):
        raise UsageError(
            f"An observation must have shape {shape}, or one more leading axis, not {values.shape}."
        )
    rows = values.reshape(len(values) if values.ndim > len(shape) else 1, -1)
    if not isinstance(space, Discrete | MultiDiscrete):
        return rows.astype(dtype, copy=False)
    sizes = get_category_counts(space)
    index = rows.astype(np.int64) - np.ravel(space.start)
    if ((index < 0) | (index >= sizes)).any():
        raise UsageError(f"The observation {observation} is outside its space, {space}.")
    if not one_hot:
        return index
    encoded = np.zeros((len(rows), sizes.sum()), np.float32)
    np.put_along_axis(encoded, index + np.cumsum(sizes) - sizes, 1, axis=1)
    return encoded


def get_bounds(space: Space) -> np.ndarray:
    """Return the low, high and category count of each flattened column, with shape (3, size).

    The columns are those of `flatten` without `one_hot`. A continuous column has a count of 0.
    """
    if isinstance(space, Tuple | Dict):
        return np.hstack([get_bounds(subspace) for _, subspace in list_subspaces(space)])
    if isinstance(space, Box):
        return np.array([space.low.ravel(), space.high.ravel(), np.zeros(space.low.size)], float)
    if isinstance(space, Discrete | MultiDiscrete):
        counts = get_category_counts(space)
    else:
        counts = np.full(flatdim(space), 2)
    return np.array([np.full(len(counts), -0.5), counts - 0.5, counts])


def get_category_counts(space: Discrete | MultiDiscrete) -> np.ndarray:
    """Return the number of categories in each dimension of `space`, with shape (dimensions,)."""
    return np.ravel(space.n if isinstance(space, Discrete) else space.nvec).astype(np.int64)


def list_subspaces(space: Tuple | Dict) -> list[tuple[Any, Space]]:
    """Return the (key or index, subspace) pairs of `space`, in order."""
    return list(space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces))
