"""A worker process that holds one vectorized environment, and calls its methods on request."""

import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from operator import attrgetter
from subprocess import PIPE, Popen, TimeoutExpired
from typing import Any

import cloudpickle
from gymnasium.vector import VectorEnv

from rlrobot.core.errors import UsageError, describe_error
from rlrobot.core.processes import describe_exit, kill_process_tree

EXIT_TIMEOUT_S = 2.0
# The process is not forked, since a simulator's threads and sockets would not survive that. Nor is
# it spawned by multiprocessing, which would run the user's script again.
PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as p; p.serve_requests()"
# Each process has one core.
THREAD_LIMITS = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class EnvProcessError(UsageError):
    """A worker process has died, or has not answered in time."""


class EnvProcess:
    """Runs `make_envs()` in a new process. Errors call it `name`."""

    def __init__(self, make_envs: Callable[[], VectorEnv], name: str) -> None:
        self._name, request = name, cloudpickle.dumps(make_envs)
        self._connection, child_connection = Pipe()
        with child_connection:
            descriptor = child_connection.fileno()
            self._process = Popen(
                [sys.executable, "-P", "-c", PROGRAM, str(descriptor), *sys.path],
                stdin=PIPE,
                pass_fds=[descriptor],
                env=THREAD_LIMITS | dict(os.environ),
            )
        self._send_bytes(request)

    def send(self, method: str, *arguments: Any, **keywords: Any) -> None:
        """Start a call of the environment's `method`, which may be a dotted path."""
        self._send_bytes(pickle.dumps((method, arguments, keywords)))

    def receive(self, timeout_s: float) -> Any:
        """Return the result of the last call, or raise its exception.

        The first result is that of the environment's construction, and is None.
        """
        try:
            if not self._connection.poll(timeout_s):
                kill_process_tree(self._process)
                raise EnvProcessError(
                    f"{self._name} did not answer within {timeout_s:g} s, and was killed. If the "
                    "environment needs longer, raise env_timeout_s."
                )
            result, error = pickle.loads(self._connection.recv_bytes())
        except (EOFError, ConnectionError):
            with suppress(TimeoutExpired):
                self._process.wait(EXIT_TIMEOUT_S)
            kill_process_tree(self._process)
            cause = describe_exit(self._process.returncode)
            raise EnvProcessError(f"{self._name} {cause}.") from None
        if error:
            raise error
        return result

    def request_exit(self) -> None:
        """Let the process close its environment and exit."""
        self._connection.close()

    def close(self) -> None:
        """End the process, by force if it has not exited after `EXIT_TIMEOUT_S`."""
        self.request_exit()
        with suppress(TimeoutExpired):
            self._process.wait(EXIT_TIMEOUT_S)
        kill_process_tree(self._process)
        if self._process.stdin:
            self._process.stdin.close()

    def _send_bytes(self, request: bytes) -> None:
        with suppress(ConnectionError):  # `receive` reports why the process has ended
            self._connection.send_bytes(request)


def serve_requests() -> None:
    """Answer the parent's requests until it closes the connection."""
    # The parent saves the run after these signals, and then ends this process.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    os.set_inheritable(descriptor := int(sys.argv[1]), False)
    with Connection(descriptor) as connection, suppress(EOFError, ConnectionError):
        request = connection.recv_bytes()
        try:
            envs = pickle.loads(request)()
        except Exception as error:
            connection.send_bytes(_pickle_error(error))
            return
        with closing(envs):
            connection.send_bytes(pickle.dumps((None, None)))
            while True:
                method, arguments, keywords = pickle.loads(connection.recv_bytes())
                try:
                    reply = pickle.dumps((attrgetter(method)(envs)(*arguments, **keywords), None))
                except Exception as error:
                    reply = _pickle_error(error)
                connection.send_bytes(reply)


def _pickle_error(error: Exception) -> bytes:
    if not isinstance(error, UsageError):
        error.add_note("In a worker process:\n" + "".join(traceback.format_tb(error.__traceback__)))
    try:
        pickle.loads(reply := cloudpickle.dumps((None, error)))
    except Exception:  # such as an exception whose constructor has further arguments
        reply = pickle.dumps((None, RuntimeError(describe_error(error))))
    return reply


def _exit_with_parent() -> None:
    """The standard input ends when the parent does, even if the environment hangs."""
    while os.read(0, 1):
        pass
    os._exit(1)
