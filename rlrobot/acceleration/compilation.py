"""Compiles a trace with Inductor, and keeps the result in the user's cache directory."""

import hashlib
import logging
import os
import pickle
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from filelock import FileLock

from rlrobot.acceleration import native
from rlrobot.acceleration.tracing import Trace
from rlrobot.core.llvm import load_triton
from rlrobot.core.logging import logger
from rlrobot.core.storage import copy_file, get_cache_directory
from rlrobot.core.temporary import create_temp_directory

CompiledFunction = Callable[[], object]


def has_compiler() -> bool:
    """Return whether the C++ compiler that Inductor would call is installed."""
    default = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    return shutil.which(os.environ.get("CXX", default)) is not None


def interpret(trace: Trace) -> CompiledFunction:
    """Return a function that runs the operations of `trace` one by one."""
    return lambda: trace.graph(*trace.inputs)


def is_cached(trace: Trace) -> bool:
    """Return whether the cache holds `trace` compiled."""
    return _get_cache_path(trace, _get_backend(trace)).exists()


def compile_trace(trace: Trace, description: str) -> CompiledFunction | None:
    """Return `trace` compiled, or None, with a message, if the toolchain fails."""
    backend = _get_backend(trace)
    path = _get_cache_path(trace, backend)
    try:
        with _lock_path(path):
            if not path.exists():
                logger.info(f"Compiling {description}. This is done once for each size of problem.")
                load_triton()
                _build(backend, trace, path)
            return backend.load(trace, str(path))
    except Exception as error:  # Inductor propagates the errors of many tools
        with suppress(OSError):
            path.unlink()  # if it is damaged, the next run rebuilds it
        cause = str(error).strip().partition("\n")[0]
        logger.info(
            f"Could not compile {description}, so it runs eagerly, which is slower: {cause}"
        )
        return None


def _get_backend(trace: Trace) -> "_AotInductor | _Triton":
    return _Triton() if trace.inputs[0].is_cuda else _AotInductor()


def _build(backend: "_AotInductor | _Triton", trace: Trace, path: Path) -> None:
    with create_temp_directory() as directory:
        backend.build(trace, str(directory / path.name))
        copy_file(directory / path.name, path)


def _get_cache_path(trace: Trace, backend: "_AotInductor | _Triton") -> Path:
    identity = f"{trace.compute_hash()} {torch.__version__} {backend.target} {backend.options}"
    return get_cache_directory() / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.pt2"


@contextmanager
def _lock_path(path: Path) -> Iterator[None]:
    """Parallel runs wait for one compilation. The warnings are about torch's own internals."""
    with FileLock(path.with_suffix(".lock")), warnings.catch_warnings(action="ignore"):
        yield


def make_build_requests(traces: Sequence[Trace]) -> object:
    """Return what `build_requests` needs to compile the CPU `traces`, without their data."""
    backend = _AotInductor()
    return backend, [(item.graph, item.layouts, _get_cache_path(item, backend)) for item in traces]


def build_requests() -> None:
    """Compile the pickled result of `make_build_requests` on the standard input into the cache."""
    backend, requests = pickle.load(sys.stdin.buffer)
    for graph, layouts, path in requests:
        inputs = [torch.empty_strided(size, stride, dtype=dtype) for size, stride, dtype in layouts]
        with _lock_path(path):
            if not path.exists():
                _build(backend, Trace(graph, inputs, [], {}), path)


class _AotInductor:
    """For a CPU: a library that loads in milliseconds."""

    def __init__(self) -> None:
        self.target = sorted(torch.cpu.get_capabilities().items())
        self.options = {
            "cpp.threads": torch.get_num_threads(),
            # These three take longer than they save in a build of two graphs.
            "cpp.vec_isa_ok": True,
            "aot_inductor.precompile_headers": False,
            "aot_inductor.enable_line_tables": False,
            # The wrapper only calls the kernels, and optimizing it takes longer than they do.
            "aot_inductor.compile_wrapper_opt_level": "O0",
        }

    def build(self, trace: Trace, path: str) -> None:
        from unittest.mock import patch

        from torch._inductor.utils import fresh_cache

        # It warns that there is no CUDA runtime, which this does not need.
        logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)

        # The intermediate files of Inductor and the C++ compiler go where `path` is, and with it.
        directory = str(Path(path).parent)
        with patch.dict(os.environ, TMPDIR=directory), fresh_cache(dir=directory, delete=False):
            program = torch.export.export(trace.graph, tuple(trace.inputs))
            torch._inductor.aoti_compile_and_package(
                program, package_path=path, inductor_configs=dict(self.options)
            )

    def load(self, trace: Trace, path: str) -> CompiledFunction:
        return native.load_package(path, trace.inputs)


class _Triton:
    """For a GPU: kernels that need no CUDA toolkit. A CUDA graph hides the cost of their launch."""

    # Small kernels are merged, and nothing that affects rounding is chosen by timing it.
    options = {"combo_kernels": True, "shape_padding": False, "deterministic": True}

    def __init__(self) -> None:
        self.target = torch.cuda.get_device_name(), torch.cuda.current_device(), sys.version

    def build(self, trace: Trace, path: str) -> None:
        torch._inductor.standalone_compile(
            trace.graph,
            list(trace.inputs),
            dynamic_shapes="from_example_inputs",
            options={"config_patches": self.options},
        ).save(path=path)

    def load(self, trace: Trace, path: str) -> CompiledFunction:
        # Otherwise Inductor starts a pool of compilers that has nothing to do but slow the exit.
        with torch._inductor.config.patch(compile_threads=1):
            function = torch._inductor.CompiledArtifact.load(path=path)
        return lambda: function(*trace.inputs)
