"""Ends child processes, and describes how they ended."""

import signal
from contextlib import suppress
from subprocess import Popen

import psutil


def kill_process_tree(process: Popen[bytes]) -> None:
    """Kill `process` and its descendants, and wait for it."""
    if process.returncode is None:
        with suppress(psutil.NoSuchProcess):
            (root := psutil.Process(process.pid)).suspend()  # so that it starts no further child
            for member in (*root.children(recursive=True), root):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
    process.wait()


def describe_exit(status: int) -> str:
    """Return a phrase for the `returncode` of a process."""
    if status >= 0:
        return f"exited with status {status}"
    hint = ", perhaps for lack of memory" if -status == signal.SIGKILL else ""
    return f"was killed by {signal.Signals(-status).name}{hint}"
