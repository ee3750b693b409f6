"""Saves and restores the tensors of torch modules under explicit names."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rlrobot.core.state import StateDict

NamedState = dict[str, Tensor | nn.Module]
TensorTree = dict[str, Any]


class StatefulModule(nn.Module):
    """A module whose checkpoint keys do not depend on the names of its attributes."""

    def get_named_state(self) -> NamedState:
        """Return the tensors and modules to save, by their keys in a checkpoint.

        Parameters, persistent buffers and submodules that are not listed, such as those of a
        user's subclass, are saved under their attribute names.
        """
        return {}


def collect_tensors(named_state: Mapping[str, Tensor | nn.Module]) -> TensorTree:
    """Return nested dicts of the live tensors in `named_state`."""
    return {
        key: value.detach() if isinstance(value, Tensor) else collect_tensors(_list_members(value))
        for key, value in named_state.items()
    }


def _list_members(module: nn.Module) -> NamedState:
    named = module.get_named_state() if isinstance(module, StatefulModule) else {}
    listed_ids = {id(value) for value in named.values()}
    tensors = module.state_dict(keep_vars=True).items()
    members = [*module.named_children(), *(item for item in tensors if "." not in item[0])]
    return named | {
        f"attribute:{name}" if name in named else name: value
        for name, value in members
        if id(value) not in listed_ids
    }


def list_tensors(tree: TensorTree) -> list[Tensor]:
    """Return the leaves of the result of `collect_tensors`."""
    return [
        tensor
        for value in tree.values()
        for tensor in (list_tensors(value) if isinstance(value, dict) else [value])
    ]


def to_arrays(tree: TensorTree) -> StateDict:
    """Return `tree` with NumPy arrays as its leaves. On a CPU they share the tensors' memory."""
    return {
        key: to_arrays(value) if isinstance(value, dict) else value.cpu().numpy()
        for key, value in tree.items()
    }


def load_arrays(tree: TensorTree, state: Mapping[str, Any], prefix: str = "") -> None:
    """Copy the arrays of `state` into the tensors of `tree`, in place."""
    for key, value in tree.items():
        if isinstance(value, dict):
            load_arrays(value, state.get(key, {}), f"{prefix}{key}/")
        elif key not in state:
            raise ValueError(f"{prefix}{key} is missing")
        elif (shape := state[key].shape) != value.shape:
            raise ValueError(f"{prefix}{key} has shape {shape}; expected {tuple(value.shape)}")
        else:
            value.copy_(torch.from_numpy(state[key]))
