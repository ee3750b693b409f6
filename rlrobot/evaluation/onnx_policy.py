"""Runs an ONNX file as a policy. Nothing in the file is ever imported or opened."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Tuple

from rlrobot.core import spaces
from rlrobot.core.errors import UsageError

INPUT_NAME = "observation"
ACTION_NAMES = "action", "actions"
PRODUCER_NAME = "rlrobot"
DTYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}
FATAL_LOG_LEVEL = 4  # errors are raised, so they need not be logged too


class OnnxModel:
    """The graph in the file `path`. `metadata` are those of rlrobot's export, or else empty."""

    def __init__(self, path: Path) -> None:
        try:
            import onnxruntime  # type: ignore[import-untyped]
        except ImportError:
            raise UsageError("An ONNX policy needs ONNX Runtime: pip install onnxruntime") from None
        if not path.is_file():
            raise UsageError(f"There is no file {path}.")
        options = onnxruntime.SessionOptions()
        # The matrices are small, and further threads would compete with the physics.
        options.intra_op_num_threads, options.log_severity_level = 1, FATAL_LOG_LEVEL
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:
            cause = " ".join(str(error).split())
            raise UsageError(f"{path} is not a valid ONNX file: {cause}") from None
        self.path, self.metadata = path, dict[str, Any]()
        header = self._session.get_modelmeta()
        self.is_own_export = header.producer_name == PRODUCER_NAME
        for key, text in header.custom_metadata_map.items() if self.is_own_export else ():
            with suppress(ValueError):
                self.metadata[key] = json.loads(text)
        self._inputs = {node.name: node for node in self._session.get_inputs()}
        names = [node.name for node in self._session.get_outputs()]
        self._output = next((name for name in names if name in ACTION_NAMES), names[0])

    def bind(self, observation_space: Space) -> None:
        """Match the inputs to `observation_space`, or raise a `UsageError` with both shapes."""
        self._parts = list(_list_parts(observation_space, INPUT_NAME, ()))
        if len(self._inputs) == len(self._parts) == 1:
            self._parts = [(next(iter(self._inputs)), *self._parts[0][1:])]
        expected = {name: ["batch", *(space.shape or ())] for name, _, space in self._parts}
        actual = {name: node.shape for name, node in self._inputs.items()}
        if expected.keys() != actual.keys() or not all(
            _is_compatible(actual[name], shape) for name, shape in expected.items()
        ):
            raise UsageError(
                f"{self.path} takes {_format_shapes(actual)}, but the environment gives "
                f"{_format_shapes(expected)}. Choose the environment with --env, and its "
                "observation terms with --set observations=NAME,NAME."
            )
        batch_size = next(iter(actual.values()))[0]
        self._fixed_batch_size = batch_size if isinstance(batch_size, int) else None

    def __call__(self, batch: Any) -> np.ndarray:
        """Return the actions, (batch size, ...), for a `batch` of the bound observation space."""
        feeds = {}
        for name, keys, _ in self._parts:
            part, type_name = batch, self._inputs[name].type
            for key in keys:
                part = part[key]
            feeds[name] = np.asarray(part, DTYPES.get(type_name, type_name[len("tensor(") : -1]))
        row_count = len(next(iter(feeds.values())))
        size = self._fixed_batch_size or row_count
        outputs = []
        for start in range(0, row_count, size):
            rows = np.arange(start, start + size).clip(max=row_count - 1)
            chunk = {name: values[rows] for name, values in feeds.items()}
            outputs += self._session.run([self._output], chunk)
        return np.concatenate(outputs)[:row_count]


def _list_parts(
    space: Space, name: str, keys: tuple[Any, ...]
) -> Iterator[tuple[str, tuple[Any, ...], Space]]:
    """Yield the input name, the key path and the space of each array in an observation."""
    if isinstance(space, Tuple | Dict):
        for key, part in spaces.list_subspaces(space):
            yield from _list_parts(part, f"{name}.{key}", (*keys, key))
    else:
        yield name, keys, space


def _is_compatible(actual: list[Any], expected: list[Any]) -> bool:
    """A dimension that is not an integer is symbolic, and matches any size."""
    return len(actual) == len(expected) and all(
        size == expected_size or not isinstance(size, int)
        for size, expected_size in zip(actual[1:], expected[1:], strict=True)
    )


def _format_shapes(shapes: dict[str, list[Any]]) -> str:
    return " and ".join(f"{name} ({', '.join(map(str, shape))})" for name, shape in shapes.items())
