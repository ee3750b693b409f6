"""The multilayer perceptron that all neural agents use, and operations on whole networks."""

import copy
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from rlrobot.agents.module_state import NamedState, StatefulModule
from rlrobot.inference.mlp import NORM_EPSILON, Activation

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "elu": nn.functional.elu,
    "tanh": torch.tanh,
    "silu": nn.functional.silu,
}


class EnsembleLinear(StatefulModule):
    """One linear layer for each member of an ensemble, in a single matrix multiplication."""

    def __init__(self, member_count: int, input_size: int, output_size: int) -> None:
        super().__init__()
        bound = input_size**-0.5
        weight = torch.empty(member_count, input_size, output_size).uniform_(-bound, bound)
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.empty(member_count, 1, output_size).uniform_(-bound, bound))
        self.matmul_dtype = torch.float32

    def get_named_state(self) -> NamedState:
        return {"weight": self.weight, "bias": self.bias}

    def forward(self, x: Tensor) -> Tensor:
        """Map (rows, inputs) or (members, rows, inputs) to (members, rows, outputs)."""
        if self.weight.shape[2] == 1:
            # This fuses with the previous layer, and keeps a value estimate in full precision.
            return (x * self.weight.mT).sum(-1, keepdim=True) + self.bias
        x, weight = x.to(self.matmul_dtype), self.weight.to(self.matmul_dtype)
        if x.ndim == 2:  # all members read the same rows, so their weights are concatenated
            product = x @ weight.transpose(0, 1).flatten(1)
            product = product.unflatten(1, (len(weight), -1)).transpose(0, 1)
        else:
            x = x.contiguous()  # Inductor preserves this layout only if the strides are explicit
            product = torch.bmm(x.as_strided(x.shape, x.stride()), weight)
        return product.to(self.bias.dtype) + self.bias


class MLP(StatefulModule):
    """An ensemble of multilayer perceptrons, whose layer widths are `sizes`."""

    def __init__(
        self, sizes: Sequence[int], member_count: int, rms_norm: bool, activation: Activation
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EnsembleLinear(member_count, *pair) for pair in pairwise(sizes))
        self.rms_norm, self.activation = rms_norm, activation

    def get_named_state(self) -> NamedState:
        return {"layers": self.layers}

    def forward(self, x: Tensor) -> Tensor:
        """Map (rows, inputs) to (members, rows, outputs)."""
        *hidden_layers, output_layer = self.layers
        for layer in hidden_layers:
            x = layer(x)
            if self.rms_norm:
                x = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + NORM_EPSILON)
            x = ACTIVATIONS[self.activation](x)
        return output_layer(x)


def make_frozen_copy(network: nn.Module) -> nn.Module:
    """Return a copy of `network` whose parameters need no gradients."""
    return copy.deepcopy(network).requires_grad_(False)


@torch.no_grad()
def polyak_update(target: nn.Module, source: nn.Module, rate: Tensor) -> None:
    """Move each parameter of `target` by the fraction `rate` toward that of `source`."""
    for parameter, source_parameter in zip(target.parameters(), source.parameters(), strict=True):
        parameter.add_(rate * (source_parameter - parameter))


def set_matmul_dtype(module: nn.Module, dtype: torch.dtype) -> None:
    """Set the data type of the matrix multiplications of every `MLP` in `module`."""
    for layer in module.modules():
        if isinstance(layer, EnsembleLinear):
            layer.matmul_dtype = dtype


def list_linear_layers(network: nn.Module) -> list[tuple[Tensor, Tensor]]:
    """Return views of each layer's (inputs, outputs) weight and bias, for the first member."""
    layers = []
    for layer in network.modules():
        if isinstance(layer, EnsembleLinear):
            layers.append((layer.weight.detach()[0], layer.bias.detach()[0, 0]))
        elif isinstance(layer, nn.Linear) and layer.bias is not None:
            layers.append((layer.weight.detach().T, layer.bias.detach()))
    return layers


def select_by_index(values: Tensor, index: Tensor) -> Tensor:
    """Return the entries of (rows, heads, actions) `values` at (rows, heads) `index`."""
    # A mask instead of gather(), whose gradient is a scatter that Inductor does not fuse.
    mask = torch.arange(values.shape[2], device=values.device) == index[..., None]
    return (values * mask).sum(dim=2)
