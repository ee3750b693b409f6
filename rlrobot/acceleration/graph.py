"""Runs a traced function as an interpreted graph, as compiled code, or as a CUDA graph."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from rlrobot.acceleration import compilation
from rlrobot.acceleration.background_build import BackgroundBuild
from rlrobot.acceleration.tracing import trace_function
from rlrobot.core.logging import logger

StartCallback = Callable[[], None]


class Graph:
    """A trace of `function`, which changes `tensors` in place.

    However it is run, it draws the same random numbers, from `generator` alone.

    Attributes:
        completed_runs: How many runs of the latest call have finished, if that call raised.
    """

    def __init__(
        self,
        name: str,
        function: Callable[[], dict[str, Tensor]],
        tensors: Iterable[Tensor],
        generator: torch.Generator,
    ) -> None:
        self.name, self.generator = name, generator
        self.trace = trace_function(function, tensors)
        self.is_compiled = False
        self.completed_runs = 0
        self._run = compilation.interpret(self.trace)
        self._may_capture = generator.device.type == "cuda"
        self._cuda_graphs: dict[int, torch.cuda.CUDAGraph] = {}

    def compile(self) -> None:
        """Compile the trace, if the toolchain can."""
        if function := compilation.compile_trace(self.trace, f"the {self.name} graph"):
            self._run, self.is_compiled = function, True

    def __call__(self, times: int = 1, on_start: StartCallback | None = None) -> dict[str, Tensor]:
        """Run the function `times` times. The last outputs are valid until the next call.

        On a CPU, `on_start` is called immediately before the first run.
        """
        self.completed_runs = 0
        if times in self._cuda_graphs:
            self._cuda_graphs[times].replay()
        else:
            # On a GPU this first run also does the initialization that a capture forbids.
            self._repeat(times, on_start)
            if self._may_capture:
                self._capture(times)
        return self.trace.outputs

    @staticmethod
    def copy_tensors(targets: list[Tensor], sources: list[Tensor]) -> None:
        """Copy each source to its target in one call, which releases the GIL only once."""
        torch._foreach_copy_(targets, sources)

    def _repeat(self, times: int, on_start: StartCallback | None = None) -> None:
        for index in range(times):
            self.trace.resample_noise(self.generator)
            if on_start and index == 0:
                on_start()
            self._run()
            self.completed_runs = max(self.completed_runs, index + 1)

    def _capture(self, times: int) -> None:
        cuda_graph = torch.cuda.CUDAGraph()
        cuda_graph.register_generator_state(self.generator)
        stream = torch.cuda.current_stream()
        generators = self.generator, torch.cuda.default_generators[stream.device.index]
        saved_states = [generator.clone_state() for generator in generators]
        try:
            with torch.cuda.graph(cuda_graph, capture_error_mode="thread_local"):
                self._repeat(times)
        except RuntimeError as error:
            # A failed capture leaves its own stream current, and the generators unusable.
            torch.cuda.set_stream(stream)
            for generator, state in zip(generators, saved_states, strict=True):
                generator.graphsafe_set_state(state)
            self._may_capture = False
            cause = str(error).partition("\n")[0]
            logger.warning(f"CUDA graph capture failed, so {self.name} runs without it: {cause}")
        else:
            self._cuda_graphs[times] = cuda_graph


def compile_graphs(updates: Sequence[Graph], others: Sequence[Graph]) -> None:
    """Compile the graphs of the `updates`, and on a CPU the `others` too."""
    first, *remaining = *updates, *others
    if not compilation.has_compiler():
        logger.warning("No C++ compiler was found, so the update runs eagerly, which is slower.")
    elif first.generator.device.type == "cuda":
        # Action selection gains little beyond a CUDA graph, and Triton 3.6 fails on some sizes.
        for graph in updates:
            graph.compile()
    else:
        build = None if compilation.is_cached(first.trace) else start_background_build(remaining)
        try:
            for graph in (first, *remaining):
                graph.compile()
        finally:
            if build:
                build.cancel()


def start_background_build(graphs: Sequence[Graph]) -> BackgroundBuild | None:
    """Return a process that compiles the uncached `graphs`, or None if it has nothing to do."""
    traces = [graph.trace for graph in graphs if graph.generator.device.type == "cpu"]
    missing = [trace for trace in traces if not compilation.is_cached(trace)]
    return BackgroundBuild(missing) if missing and compilation.has_compiler() else None
