"""Compiles traces in another process, since Inductor is not thread-safe and holds the GIL."""

import pickle
import sys
import tempfile
import threading
from collections.abc import Sequence
from subprocess import DEVNULL, Popen

from rlrobot.acceleration import compilation
from rlrobot.acceleration.tracing import Trace
from rlrobot.core.processes import kill_process_tree


class BackgroundBuild:
    """A process that puts the CPU `traces` in the cache. `compile_trace` reports its failures."""

    def __init__(self, traces: Sequence[Trace]) -> None:
        program = f"import {compilation.__name__} as c; c.build_requests()"
        with tempfile.TemporaryFile() as request_file:
            pickle.dump(compilation.make_build_requests(traces), request_file)
            request_file.seek(0)
            self._process = Popen(
                [sys.executable, "-P", "-c", program],
                stdin=request_file,
                stdout=DEVNULL,
                stderr=DEVNULL,
            )
        self._waiter = threading.Thread(target=self._process.wait, daemon=True)
        self._waiter.start()

    @property
    def is_running(self) -> bool:
        """Whether the process has not exited yet."""
        return self._waiter.is_alive()

    def wait(self) -> None:
        """Block until the process exits."""
        self._waiter.join()

    def cancel(self) -> None:
        """Kill the process and the compilers that it has started."""
        kill_process_tree(self._process)
