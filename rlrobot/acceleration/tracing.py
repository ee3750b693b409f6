"""Records a function as one flat graph of tensor operations, whose random numbers are inputs."""

import hashlib
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakTensorKeyDictionary

from rlrobot.core.errors import UsageError

aten = torch.ops.aten
Fill = Callable[..., Tensor]
_FILLS: dict[object, Fill] = {
    aten.rand.default: Tensor.uniform_,
    aten.rand_like.default: Tensor.uniform_,
    aten.randn.default: Tensor.normal_,
    aten.randn_like.default: Tensor.normal_,
}


@dataclass
class Trace:
    """`graph(*inputs)` does what the function does to its tensors, and writes to `outputs`."""

    graph: fx.GraphModule
    inputs: list[Tensor]
    # The inputs that replace random samples, each with the function that refills it.
    noise: list[tuple[Tensor, Fill]]
    outputs: dict[str, Tensor]

    def resample_noise(self, generator: torch.Generator) -> None:
        """Fill the random inputs with new samples from `generator`."""
        for tensor, fill in self.noise:
            fill(tensor, generator=generator)

    @property
    def layouts(self) -> list[tuple[torch.Size, tuple[int, ...], torch.dtype]]:
        """The shape, strides and data type of each input."""
        return [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in self.inputs]

    def compute_hash(self) -> str:
        """Return a hash that two traces share only if they compute the same function."""
        constants = [constant.tolist() for constant in self.graph.buffers()]
        return hashlib.sha256(f"{self.graph.code}{self.layouts}{constants}".encode()).hexdigest()


def trace_function(function: Callable[[], dict[str, Tensor]], tensors: Iterable[Tensor]) -> Trace:
    """Trace `function`, whose only state is `tensors`. They are left unchanged."""
    recorder = _Recorder(tensors)
    with torch.enable_grad(), recorder:
        results = function()
    outputs = {name: torch.zeros_like(result.detach()) for name, result in results.items()}
    graph = recorder.graph
    for output, result in zip(outputs.values(), results.values(), strict=True):
        graph.call_function(
            aten.copy_.default, (recorder.add_input(output), recorder.get_node(result))
        )
    graph.output(())

    graph.eliminate_dead_code()
    used = {node: tensor for node, tensor in recorder.inputs.items() if node.users}
    for node in recorder.inputs.keys() - used.keys():
        graph.erase_node(node)
    inputs = [tensor.detach() for tensor in used.values()]
    return Trace(fx.GraphModule(recorder.constants, graph), inputs, recorder.noise, outputs)


class _Recorder(TorchDispatchMode):
    """Records each operation as it runs, gradients included, and skips all writes to the state.

    torch's make_fx gives the same graph, but adds nearly two seconds to the start of every run.
    """

    def __init__(self, state: Iterable[Tensor]) -> None:
        super().__init__()
        self.graph, self.constants = fx.Graph(), nn.Module()
        self.inputs: dict[fx.Node, Tensor] = {}
        self.noise: list[tuple[Tensor, Fill]] = []
        self._nodes = WeakTensorKeyDictionary()
        for tensor in state:
            self.add_input(tensor)
        self._state = {tensor.untyped_storage() for tensor in self.inputs.values()}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import Dynamo

    def add_input(self, tensor: Tensor) -> fx.Node:
        with self.graph.inserting_after(next(reversed(self.inputs), None)):
            node = self._nodes[tensor] = self.graph.placeholder(f"input_{len(self.inputs)}")
        self.inputs[node] = tensor
        return node

    def get_node(self, tensor: Tensor) -> fx.Node:
        if tensor not in self._nodes:
            raise UsageError(
                "A traced agent must keep each of its tensors in a parameter or a buffer."
            )
        return self._nodes[tensor]

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if operation in _FILLS:
            zeros = torch.zeros_like if isinstance(args[0], Tensor) else torch.zeros
            self.noise.append((sample := zeros(*args, **kwargs), _FILLS[operation]))
            self.add_input(sample)
            return sample
        if torch.Tag.nondeterministic_seeded in operation.tags:
            raise UsageError(
                f"A traced agent may draw only with torch.rand and randn, not {operation}."
            )
        if _depends_on_values(operation, args):
            raise UsageError(
                "A traced agent may not branch on a tensor's value, read it as a number or let it "
                f"decide a shape, as {operation} does. Use torch.where, or multiply by a mask."
            )
        if operation is aten.lift_fresh.default:  # from torch.tensor()
            self.constants.register_buffer(name := f"constant_{len(self.graph.nodes)}", args[0])
            self._nodes[args[0]] = self.graph.get_attr(name)
            operation = aten.lift_fresh_copy.default

        node = self.graph.call_function(
            operation, *tree_map_only(Tensor, self.get_node, (args, kwargs))
        )
        result = self._run(operation, args, kwargs)
        if isinstance(result, Tensor):
            self._nodes[result] = node
        elif isinstance(result, list | tuple):
            for index, item in enumerate(result):
                if isinstance(item, Tensor):
                    self._nodes[item] = self.graph.call_function(operator.getitem, (node, index))
        return result

    def _run(self, operation: Any, args: Any, kwargs: Any) -> Any:
        schema = operation._schema
        values = (
            dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | kwargs
        )
        written = tree_leaves(
            [values.get(argument.name, ()) for argument in schema.arguments if argument.is_write]
        )
        if any(tensor.untyped_storage() in self._state for tensor in written):
            return written[0] if schema.returns else None
        return operation(*args, **kwargs)


def _depends_on_values(operation: Any, args: Any) -> bool:
    if operation is aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return bool(
        {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operation.tags}
    )
