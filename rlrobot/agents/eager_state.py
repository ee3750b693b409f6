"""Saves the state that an eager model keeps outside its parameters and buffers."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rlrobot.core.state import StateDict


class EagerState:
    """The `torch.optim` optimizers and plain tensors of `model`, and the numbers that it assigns.

    Attributes:
        has_torch_optimizer: Whether it has such an optimizer, which cannot be traced.
    """

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._initial_values = self._list_attributes()
        values = self._initial_values.values()
        self.has_torch_optimizer = any(isinstance(item, torch.optim.Optimizer) for item in values)

    def state_dict(self) -> StateDict:
        """Return that state by attribute path. It is empty for the built-in agents."""
        state: StateDict = {}
        for path, value in self._list_attributes().items():
            if isinstance(value, torch.optim.Optimizer):
                saved = value.state_dict()
                entries = [[index, _to_arrays(entry)] for index, entry in saved["state"].items()]
                state[path] = {"state": entries, "param_groups": saved["param_groups"]}
            elif isinstance(value, Tensor):
                state[path] = value.detach().cpu().numpy()
            elif value != self._initial_values.get(path):
                state[path] = value
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        device = next(self._model.parameters()).device
        for path, saved in state.items():
            module_path, _, name = path.rpartition(".")
            module = self._model.get_submodule(module_path)
            current = getattr(module, name, None)
            if isinstance(saved, dict):
                if not isinstance(current, torch.optim.Optimizer):
                    raise ValueError(f"the optimizer {path} must be created in __init__")
                entries = {index: _to_tensors(entry) for index, entry in saved["state"]}
                current.load_state_dict({"state": entries, "param_groups": saved["param_groups"]})
            elif isinstance(saved, int | float):
                if isinstance(current, int | float | None):
                    setattr(module, name, saved)
            elif isinstance(current, Tensor) and current.shape == saved.shape:
                current.detach().copy_(torch.from_numpy(saved))
            elif isinstance(current, Tensor | int | float | None):
                setattr(module, name, torch.from_numpy(saved).to(device))

    def _list_attributes(self) -> dict[str, Any]:
        return {
            f"{prefix}.{name}".lstrip("."): value
            for prefix, module in self._model.named_modules()
            for name, value in vars(module).items()
            if isinstance(value, int | float | Tensor | torch.optim.Optimizer)
        }


def _to_arrays(entry: Mapping[str, Any]) -> StateDict:
    return {k: v.cpu().numpy() if isinstance(v, Tensor) else v for k, v in entry.items()}


def _to_tensors(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {k: torch.from_numpy(v) if hasattr(v, "dtype") else v for k, v in entry.items()}
