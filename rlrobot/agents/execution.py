"""Runs an algorithm's torch functions eagerly, which is the reference, or accelerated."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from threading import RLock
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from rlrobot.core.errors import UsageError, describe_error
from rlrobot.core.logging import logger

if TYPE_CHECKING:
    from rlrobot.acceleration.graph import Graph

Outputs = dict[str, Tensor]
StartCallback = Callable[[], None]

_default_generator_lock = RLock()


class Executor:
    """Calls `function`, which changes tensors in place, with random numbers from `generator`."""

    def __init__(
        self, name: str, function: Callable[[], Outputs], generator: torch.Generator
    ) -> None:
        self.name, self.function, self.generator = name, function, generator
        self.graph: Graph | None = None

    def __call__(self, times: int = 1, on_start: StartCallback | None = None) -> Outputs:
        """Run the function `times` times. The last outputs are valid until the next call.

        On a CPU, `on_start` is called immediately before the first run.
        """
        if graph := self.graph:
            try:
                return graph(times, on_start)
            except Exception as error:
                self.graph = None
                report_fallback(f"The {self.name} graph failed", error)
            times -= graph.completed_runs
            if not times:
                return graph.trace.outputs
        if on_start:
            on_start()
        with use_generator(self.generator), torch.enable_grad():
            for _ in range(times):
                outputs = self.function()
        return {name: output.detach() for name, output in outputs.items()}


def trace_executors(executors: Sequence[Executor], modules: Iterable[nn.Module]) -> None:
    """Give each executor a graph, or report why they stay eager.

    The parameters and buffers of `modules` are all the state that the functions use.
    """
    root = nn.ModuleList(modules)
    attributes = _list_attributes(root)
    try:
        from rlrobot.acceleration.graph import Graph

        tensors = [*root.parameters(), *root.buffers()]
        graphs = [Graph(item.name, item.function, tensors, item.generator) for item in executors]
        _require_unchanged(attributes, _list_attributes(root))
    except Exception as error:
        _require_unchanged(attributes, _list_attributes(root))
        report_fallback("Acceleration is unavailable", error)
        return
    for executor, graph in zip(executors, graphs, strict=True):
        executor.graph = graph


@contextmanager
def use_generator(generator: torch.Generator) -> Iterator[None]:
    """Within the block, torch's default generator for that device draws from `generator`."""
    device = generator.device
    is_cpu = device.type == "cpu"
    default = torch.default_generator if is_cpu else torch.cuda.default_generators[device.index]
    with _default_generator_lock:
        previous_state = default.get_state()
        default.set_state(generator.get_state())
        try:
            yield
        finally:
            generator.set_state(default.get_state())
            default.set_state(previous_state)


def report_fallback(subject: str, error: Exception) -> None:
    """Warn that training runs eagerly, because of `subject` and `error`."""
    logger.warning(f"{subject}, so training runs eagerly, which is slower: {describe_error(error)}")


def _list_attributes(root: nn.Module) -> dict[tuple[nn.Module, str], Any]:
    return {
        (module, name): value
        for module in root.modules()
        for name, value in [*vars(module).items(), *module.named_buffers(recurse=False)]
        if isinstance(value, int | float | Tensor)
    }


def _require_unchanged(before: dict[Any, Any], after: dict[Any, Any]) -> None:
    """A graph would not repeat an assignment to an attribute."""
    # The first assignment to a class attribute, such as `count = 0`, creates an instance attribute.
    class_values = {
        (module, name): value
        for module, name in after.keys() - before.keys()
        if isinstance(value := getattr(type(module), name, None), int | float | Tensor)
    }
    for (module, name), value in (before | class_values).items():
        current = after.get((module, name))
        if current is not value and (isinstance(value, Tensor) or current != value):
            raise UsageError(
                f"{type(module).__name__}.{name} is assigned during training. Keep it in an "
                "nn.Buffer and change it in place, as with add_() or copy_(), or set compile=false."
            )
