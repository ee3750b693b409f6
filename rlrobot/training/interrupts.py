"""Defers SIGINT, SIGTERM and SIGHUP until training is saved, even if the environment hangs."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from rlrobot.core.logging import logger

STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]
# The time that the environment has to finish its step after one signal, and after several. Shells
# and launchers repeat a signal within milliseconds, so a second one does not abort at once.
STEP_TIMEOUT_S, REPEATED_SIGNAL_TIMEOUT_S = 5.0, 1.0
# The time that the main thread has to raise the signal's exception before the process exits.
ABORT_TIMEOUT_S = 2.0
POLL_INTERVAL_S = 0.05
SIGNAL_STATUS_BASE = 128

_active_guards: list["InterruptGuard"] = []


class _Aborted(BaseException):
    """Raised in the main thread, inside an environment call that timed out."""


class InterruptGuard:
    """A context in which a stop signal sets `is_interrupted`, and takes effect at the exit.

    Python runs signal handlers in the main thread between bytecodes, so never during a blocked C
    call. A watchdog thread therefore reads the signals from the wakeup descriptor. If the main
    thread is still inside `call_abortable` at the timeout, the watchdog calls `save` and aborts.
    """

    def __init__(self, save: Callable[[], None]) -> None:
        self._save = save
        self._signal_number: int | None = None
        self._handlers: dict[int, Any] = {}
        # The main thread holds this lock except inside `call_abortable`.
        self._state_lock = threading.Lock()
        self._state_lock.acquire()
        self._is_aborted = self._is_in_call = False
        self._exited = threading.Event()

    @property
    def is_interrupted(self) -> bool:
        """Whether a stop signal has been received."""
        return self._signal_number is not None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            # An ignored signal stays ignored, and a handler from outside Python cannot be restored.
            self._handlers = {
                number: handler
                for number in STOP_SIGNALS
                if (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN)
            }
        if self._handlers:
            self._reader, self._writer = socket.socketpair()
            self._writer.setblocking(False)
            self._previous_wakeup_fd = signal.set_wakeup_fd(self._writer.fileno())
            for number in self._handlers:
                signal.signal(number, self._handle_signal)
            _active_guards.append(self)
            self._watchdog = threading.Thread(target=self._watch_signals, daemon=True)
            self._watchdog.start()
        return self

    def __exit__(self, error_type: type | None, *_: object) -> bool:
        if self._handlers:
            self.restore_handlers()
            self._exited.set()
            self._writer.shutdown(socket.SHUT_WR)
            self._watchdog.join()
            self._writer.close()
            self._reader.close()
        if self._signal_number and error_type in (None, _Aborted):
            signal.raise_signal(self._signal_number)
        return error_type is _Aborted

    def call_abortable(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call environment code, which may hang. It must not change what `save` reads."""
        self._state_lock.release()
        try:
            self._is_in_call = True
            result = function(*arguments)
        finally:
            self._is_in_call = False
            self._state_lock.acquire()
        if self._is_aborted:
            raise _Aborted
        return result

    def restore_handlers(self) -> None:
        """Restore the signal handlers and the wakeup descriptor from before the context."""
        if self in _active_guards:
            _active_guards.remove(self)
            signal.set_wakeup_fd(self._previous_wakeup_fd)
            for number, handler in self._handlers.items():
                signal.signal(number, handler)

    def _handle_signal(self, number: int, frame: object) -> None:
        self._signal_number = self._signal_number or number
        if self._is_aborted and self._is_in_call:
            raise _Aborted

    def _watch_signals(self) -> None:
        number = None
        while number not in self._handlers:
            if not (received := self._reader.recv(1)):
                return
            number = received[0]
        self._signal_number = number
        # A blocked terminal must not delay the save.
        message = f"Received {signal.Signals(number).name}. Saving the run."
        threading.Thread(target=logger.info, args=(message,), daemon=True).start()

        start_s, timeout_s = time.monotonic(), STEP_TIMEOUT_S
        self._reader.setblocking(False)
        while not self._exited.wait(POLL_INTERVAL_S):
            with suppress(BlockingIOError):
                if self._handlers.keys() & set(self._reader.recv(1024)):
                    timeout_s = REPEATED_SIGNAL_TIMEOUT_S
            if time.monotonic() - start_s > timeout_s and self._state_lock.acquire(blocking=False):
                self._abort_call(number)

    def _abort_call(self, number: int) -> None:
        try:
            self._save()
        except Exception as error:
            logger.info(f"The run could not be saved: {error}")
        self._is_aborted = True
        self._state_lock.release()
        signal.pthread_kill(threading.main_thread().ident or 0, number)
        if not self._exited.wait(ABORT_TIMEOUT_S):
            os._exit(SIGNAL_STATUS_BASE + number)


def _restore_handlers_in_child() -> None:
    """Otherwise a signal to an environment's forked process would stop this one instead."""
    for guard in _active_guards[::-1]:
        guard.restore_handlers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore_handlers_in_child)
