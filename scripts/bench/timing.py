"""Timing functions that the benchmarks share."""

import time
from collections.abc import Callable


def measure_call_s(function: Callable[[], object], call_count: int = 1) -> float:
    """Return the mean duration of `call_count` calls of `function`, in seconds."""
    start_s = time.perf_counter()
    for _ in range(call_count):
        function()
    return (time.perf_counter() - start_s) / call_count


def measure_calls_per_s(function: Callable[[], object], duration_s: float = 2) -> float:
    """Return the rate at which `function` can be called, over `duration_s` seconds."""
    start_s, call_count = time.perf_counter(), 0
    while time.perf_counter() - start_s < duration_s:
        function()
        call_count += 1
    return call_count / (time.perf_counter() - start_s)
