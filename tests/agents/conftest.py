import pytest
import torch

from rlrobot.agents.devices import use_device


@pytest.fixture(autouse=True)
def _use_one_torch_thread():
    """On small tensors, further threads only wait for each other on a busy machine."""
    with use_device(torch.device("cpu"), 1):
        yield
