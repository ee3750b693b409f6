import threading

import numpy as np
import pytest

from rlrobot.agents.background import UpdateThread


class BlockingAlgorithm:
    """Its action is the number of finished updates. All but the first wait for `may_finish`."""

    def __init__(self, failing_method=None):
        self.failing_method, self.may_finish = failing_method, threading.Event()
        self.update_count = 0
        self.thread = UpdateThread(self.select, self.update, lambda: None, 1)

    def select(self):
        if self.failing_method == "select":
            raise ValueError("select")
        return np.array([self.update_count])

    def update(self, on_start):
        if self.update_count:
            on_start()
            assert self.may_finish.wait(10)
        if self.failing_method == "update":
            raise ValueError("update")
        self.update_count += 1


def test_actions_follow_the_previous_updates_and_do_not_wait_for_their_own():
    algorithm = BlockingAlgorithm()
    thread = algorithm.thread
    assert thread.select_and_start_updates() == 0
    assert thread.select_and_start_updates() == 1
    assert algorithm.update_count == 1
    algorithm.may_finish.set()
    assert thread.select_and_start_updates() == 2
    thread.wait()
    assert algorithm.update_count == 3
    thread.close()


@pytest.mark.parametrize("failing_method", ["select", "update"])
def test_an_exception_on_the_thread_reaches_the_caller(failing_method):
    thread = BlockingAlgorithm(failing_method).thread
    with pytest.raises(ValueError, match=failing_method):
        for _ in range(2):
            thread.select_and_start_updates()
    thread.close()
