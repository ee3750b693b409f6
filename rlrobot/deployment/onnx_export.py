"""`rlrobot.export`: a policy as ONNX, with its normalization and action scaling in the graph."""

from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from rlrobot.core import spaces
from rlrobot.core.errors import UsageError
from rlrobot.core.storage import atomic_write, encode_json
from rlrobot.core.version import VERSION
from rlrobot.evaluation.onnx_policy import INPUT_NAME, PRODUCER_NAME
from rlrobot.inference.actions import ContinuousActions, DiscreteActions
from rlrobot.inference.mlp import NORM_EPSILON, NumpyMLP
from rlrobot.runs.export_record import ExportRecord
from rlrobot.runs.run import Run

OPSET = 17
IR_VERSION = 8  # the oldest that has this opset, so that old runtimes can read the file
BATCH = "batch"


def export(run: str | Path | Run, out: str | Path, *, best: bool = False) -> Path:
    """Write a run's policy as ONNX, and return the file's path.

    The graph maps a batch of raw observations to actions in the environment's units.

    Args:
        run: A run directory, or "pretrained:NAME".
        out: The .onnx file to write.
        best: Export the run's best policy instead of its latest.
    """
    run, out = Run(run, best), Path(out).expanduser()
    if out.suffix.lower() != ".onnx":
        raise UsageError(f"An exported policy's name must end in .onnx, and {out.name} does not.")
    policy = run.policy()
    if not isinstance(policy.network, NumpyMLP):
        raise UsageError(f"{run.settings.agent} has a Q-table. Only neural agents can be exported.")
    graph = _Graph()
    offset = policy.observation_offset
    dtype = np.float32 if offset is None else np.float64
    rows = _add_flatten(graph, policy.observation_space, INPUT_NAME, dtype)
    if offset is not None:
        rows = graph.add_cast(graph.add("Sub", rows, graph.add_constant(offset, dtype)), np.float32)
    outputs = _add_mlp(graph, policy.network, rows)
    if isinstance(policy.actions, DiscreteActions):
        action = _add_discrete_decoder(graph, policy.actions, outputs)
    else:
        action = _add_continuous_decoder(graph, policy.actions, graph.add("Tanh", outputs))
    metadata: dict[str, Any] = {
        **ExportRecord.from_run(run).model_dump(exclude_unset=True),
        "observation_space": spaces.to_json(policy.observation_space),
        "action_space": spaces.to_json(policy.action_space),
        **run.record.get("interface", {}),
    }
    layout_size = sum(size for _, size in metadata.get("observation_layout", ()))
    if layout_size not in (0, input_size := len(policy.network.mean)):
        # Run format 1 recorded a base class's layout even if a subclass overrode observe().
        metadata["observation_layout"] = [("observation", input_size)]
    with atomic_write(out) as temp_path:
        temp_path.write_bytes(graph.serialize(action, policy.action_space, metadata))
    return out


class _Graph:
    """Collects ONNX nodes. An operand is the name of an earlier value, or a constant."""

    def __init__(self) -> None:
        try:
            import onnx
        except ImportError:
            raise UsageError("Exporting needs the onnx package: pip install onnx") from None
        self._helper, self._from_array = onnx.helper, onnx.numpy_helper.from_array
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._constants: list[Any] = []

    def add(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        names = [part if isinstance(part, str) else self.add_constant(part) for part in operands]
        result = f"{operator}_{len(self._nodes)}"
        self._nodes.append(self._helper.make_node(operator, names, [result], **attributes))
        return result

    def add_cast(self, value: str, dtype: Any) -> str:
        """Add a node that converts `value` to the NumPy `dtype`."""
        return self.add("Cast", value, to=self._helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def add_input(self, name: str, space: Space, float_dtype: type) -> str:
        """Add an input for a batch of `space`, and return its `name`."""
        self._inputs.append(self._make_value_info(name, space, float_dtype))
        return name

    def serialize(self, action: str, space: Space, metadata: dict[str, Any]) -> bytes:
        """Return the model whose output is `action`, as a batch of the action `space`."""
        helper = self._helper
        shaped = self.add("Reshape", action, [0, *(space.shape or ())])
        typed = self.add_cast(shaped, _get_tensor_dtype(space))
        nodes = [*self._nodes, helper.make_node("Identity", [typed], ["action"])]
        outputs = [self._make_value_info("action", space)]
        model = helper.make_model(
            helper.make_graph(nodes, "policy", self._inputs, outputs, self._constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name=PRODUCER_NAME,
            producer_version=VERSION,
        )
        helper.set_model_props(model, {key: encode_json(value) for key, value in metadata.items()})
        return model.SerializeToString()

    def _make_value_info(self, name: str, space: Space, float_dtype: type = np.float32) -> Any:
        element_type = self._helper.np_dtype_to_tensor_dtype(
            np.dtype(_get_tensor_dtype(space, float_dtype))
        )
        return self._helper.make_tensor_value_info(
            name, element_type, [BATCH, *(space.shape or ())]
        )

    def add_constant(self, value: Any, float_dtype: type = np.float32) -> str:
        """Add `value` as an initializer of `float_dtype` or int64, and return its name."""
        array = np.asarray(value)
        array = array.astype(float_dtype if array.dtype.kind == "f" else np.int64)
        self._constants.append(self._from_array(array, f"constant_{len(self._constants)}"))
        return self._constants[-1].name


def _get_tensor_dtype(space: Space, float_dtype: type = np.float32) -> type:
    return np.int64 if isinstance(space, Discrete | MultiDiscrete) else float_dtype


def _add_flatten(graph: _Graph, space: Space, name: str, dtype: type) -> str:
    """Add the nodes of `spaces.flatten`. Each part of a Tuple or Dict is a separate input."""
    if isinstance(space, Tuple | Dict):
        parts = [
            _add_flatten(graph, part, f"{name}.{key}", dtype)
            for key, part in spaces.list_subspaces(space)
        ]
        return graph.add("Concat", *parts, axis=1)
    rows = graph.add("Flatten", graph.add_input(name, space, dtype), axis=1)
    if not isinstance(space, Discrete | MultiDiscrete):
        return rows
    sizes = spaces.get_category_counts(space)
    column = np.repeat(np.arange(len(sizes)), sizes)
    value = np.concatenate([np.arange(size) for size in sizes]) + np.ravel(space.start)[column]
    return graph.add_cast(
        graph.add("Equal", graph.add("Gather", rows, column, axis=1), value), dtype
    )


def _add_mlp(graph: _Graph, network: NumpyMLP, x: str) -> str:
    x = graph.add("Div", graph.add("Sub", x, network.mean), network.scale)
    if np.isfinite(network.clip):
        x = graph.add("Clip", x, -network.clip, network.clip)
    for weight, bias in network.layers[:-1]:
        x = graph.add("Gemm", x, weight, bias)
        if network.rms_norm:
            mean_square = graph.add("ReduceMean", graph.add("Mul", x, x), axes=[1])
            x = graph.add("Div", x, graph.add("Sqrt", graph.add("Add", mean_square, NORM_EPSILON)))
        if network.activation == "silu":
            x = graph.add("Mul", x, graph.add("Sigmoid", x))
        else:
            x = graph.add(network.activation.capitalize(), x)
    return graph.add("Gemm", x, *network.layers[-1])


def _add_continuous_decoder(graph: _Graph, actions: ContinuousActions, unit: str) -> str:
    value = graph.add("Add", graph.add("Mul", unit, actions.half_range), actions.center)
    if not np.issubdtype(actions.space.dtype, np.floating):
        value = graph.add("Round", value)
    low, high = actions.space.low.ravel().astype(float), actions.space.high.ravel().astype(float)
    return graph.add("Min", graph.add("Max", value, low), high)


def _add_discrete_decoder(graph: _Graph, actions: DiscreteActions, outputs: str) -> str:
    values = graph.add("Reshape", outputs, [0, *actions.padding.shape])
    best = graph.add("ArgMax", graph.add("Add", values, actions.padding), axis=2, keepdims=0)
    # Each index is looked up in a table that the policy's own decoder fills.
    indices = np.minimum(np.arange(actions.head_sizes.max())[:, None], actions.head_sizes - 1)
    table = actions.decode(indices).reshape(len(indices), -1)
    table = table.astype(float if isinstance(actions.space, Box) else int)
    if actions.is_joint:
        return graph.add("Gather", table, graph.add("Squeeze", best, [1]))
    return graph.add("GatherElements", table, best, axis=0)
