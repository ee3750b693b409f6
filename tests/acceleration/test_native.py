import sys
import threading

import pytest
import torch
from torch import nn

from rlrobot.acceleration.graph import Graph


class Permutation(nn.Module):
    def __init__(self):
        super().__init__()
        self.matrix = nn.Buffer(torch.eye(1500).roll(1, 0))

    def square(self):
        self.matrix.copy_(self.matrix @ self.matrix)
        return {"shift": self.matrix[:, 0].argmax()}

    def invert(self):
        return {"shift": torch.linalg.inv(self.matrix)[:, 0].argmax()}


def make_graph(method_name):
    module = Permutation()
    return Graph(method_name, getattr(module, method_name), module.buffers(), torch.Generator())


@pytest.mark.slow
def test_other_threads_run_while_a_compiled_graph_does():
    graph = make_graph("square")
    graph.compile()
    assert graph.is_compiled
    worker, interval_s = threading.Thread(target=graph), sys.getswitchinterval()
    sys.setswitchinterval(60)  # so that the worker keeps the GIL unless it releases it
    try:
        worker.start()
        ran_concurrently = worker.is_alive()
    finally:
        sys.setswitchinterval(interval_s)
    worker.join()
    assert ran_concurrently
    assert graph(2)["shift"] == 8


@pytest.mark.slow
def test_an_operator_without_a_c_function_still_compiles():
    graph = make_graph("invert")
    graph.compile()
    assert graph.is_compiled
    assert graph()["shift"] == 1499
