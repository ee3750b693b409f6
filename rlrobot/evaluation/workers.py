"""Pools that evaluate several conditions at once.

Between physics steps a task holds the GIL, so processes are much faster than threads. They are
forked, so that they have every terrain and environment that this process has registered.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from rlrobot.core.errors import UsageError, describe_error
from rlrobot.evaluation.external_policy import Actor
from rlrobot.inference.policy import Policy
from rlrobot.mdp.registry import Environment, get_task_class
from rlrobot.terrain.conditions import Condition

MAX_PROCESSES, MAX_THREADS = 16, 3

# Evaluates a condition with a policy. It must stop soon after the function returns True.
Job = Callable[[Actor, Callable[[], bool], Condition], Any]
Submit = Callable[[Condition], Future[Any]]

_worker_job: Callable[[Condition], Any]


def get_max_workers(env: Environment) -> int:
    """Return how many conditions of `env` can usefully be evaluated at once."""
    return MAX_PROCESSES if _can_fork(env) else MAX_THREADS


@contextmanager
def open_pool(job: Job, policy: Actor, env: Environment, worker_count: int) -> Iterator[Submit]:
    """Yield a function that submits `job` for a condition. Unfinished jobs are canceled on exit."""
    if worker_count == 1:  # on the calling thread, which a third-party environment may need
        yield partial(_run_now, partial(job, policy, lambda: False))
    elif _can_fork(env):
        with _open_process_pool(job, policy, worker_count) as submit:
            yield submit
    else:
        canceled = threading.Event()
        with ThreadPoolExecutor(worker_count) as pool:
            try:
                yield lambda condition: pool.submit(job, policy, canceled.is_set, condition)
            finally:
                canceled.set()


def _can_fork(env: Environment) -> bool:
    """A user's task may call a library, such as torch, whose threads do not survive a fork."""
    task = get_task_class(env)
    is_built_in = task is not None and task.__module__.startswith("rlrobot.")
    return is_built_in and sys.platform == "linux" and not multiprocessing.current_process().daemon


def _run_now(function: Callable[[Condition], Any], condition: Condition) -> Future[Any]:
    future = Future[Any]()
    future.set_result(function(condition))
    return future


@contextmanager
def _open_process_pool(job: Job, policy: Actor, worker_count: int) -> Iterator[Submit]:
    context = multiprocessing.get_context("fork")
    canceled = context.RawValue("b", False)
    with ExitStack() as stack:
        if not isinstance(policy, Policy):
            policy = stack.enter_context(_serve_policy(policy))
        worker_job = partial(job, policy, lambda: bool(canceled.value))
        pool = ProcessPoolExecutor(worker_count, context, _initialize_worker, (worker_job,))
        stack.enter_context(pool)
        stack.callback(setattr, canceled, "value", True)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pool.submit(int)  # forks every worker. None uses a lock of this process's other threads
        try:
            yield lambda condition: pool.submit(_run_worker_job, condition)
        except BrokenProcessPool:
            raise UsageError(
                "An evaluation process was killed, perhaps for lack of memory. Lower --threads."
            ) from None


def _initialize_worker(job: Callable[[Condition], Any]) -> None:
    global _worker_job
    _worker_job = job
    gc.freeze()  # the parent's garbage may hold GPU or OpenGL resources
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    sys.stdout = sys.stderr = sys.__stderr__
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_worker_job(condition: Condition) -> Any:
    return _worker_job(condition)


@contextmanager
def _serve_policy(policy: Actor) -> Iterator[Actor]:
    """Yield a proxy for forked workers. `policy` itself, which may use a GPU, runs here."""
    server, client = multiprocessing.Pipe()

    def answer_requests() -> None:
        with server, suppress(EOFError, OSError):
            while True:
                observation = server.recv()
                try:
                    reply = policy(observation)
                except BaseException as error:
                    reply = UsageError(describe_error(error))
                server.send(reply)

    thread = threading.Thread(target=answer_requests, daemon=True)
    thread.start()
    with client:
        yield _PolicyProxy(policy, client)


class _PolicyProxy:
    def __init__(self, policy: Actor, connection: Any) -> None:
        self.observation_space, self.action_space = policy.observation_space, policy.action_space
        self._connection, self._lock = connection, multiprocessing.get_context("fork").Lock()

    def __call__(self, observation: Any) -> Any:
        with self._lock:
            self._connection.send(observation)
            reply = self._connection.recv()
        if isinstance(reply, UsageError):
            raise reply
        return reply
