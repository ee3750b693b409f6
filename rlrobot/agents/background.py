"""The thread on which an off-policy algorithm updates while the environments step."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import torch

from rlrobot.agents.execution import StartCallback


class UpdateThread:
    """It also selects the actions, so that it never sleeps while it is the slower thread.

    Args:
        select: Returns the actions of this step.
        update: Makes this step's updates, and calls its argument just before the first.
        prefetch: Prepares the next step's updates. Whichever thread is idle first does the work.
    """

    def __init__(
        self,
        select: Callable[[], np.ndarray],
        update: Callable[[StartCallback], None],
        prefetch: Callable[[], None],
        torch_threads: int,
    ) -> None:
        self._select, self._update, self._prefetch = select, update, prefetch
        self._pool = ThreadPoolExecutor(1, "updates", torch.set_num_threads, (torch_threads,))
        self._future: Future[None] = self._pool.submit(lambda: None)
        self.close = self._pool.shutdown

    def select_and_start_updates(self) -> np.ndarray:
        """Return the actions, and leave this step's updates running."""
        results: SimpleQueue[np.ndarray | None] = SimpleQueue()

        def run_step() -> None:
            actions = None
            try:
                actions = self._select()
                # Any earlier, and the caller would hold the GIL that the updates need to start.
                self._update(lambda: results.put(actions))
            finally:
                results.put(actions)
            self._prefetch()

        self._prefetch()
        previous, self._future = self._future, self._pool.submit(run_step)
        actions = results.get()
        previous.result()
        if actions is None:
            self.wait()
        assert actions is not None
        return actions

    def wait(self) -> None:
        """Block until the updates are done, and raise any exception that they raised."""
        self._future.result()
