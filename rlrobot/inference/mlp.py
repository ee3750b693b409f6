"""A multilayer perceptron in NumPy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np

from rlrobot.core.state import StateDict

# Normalized observations are clipped at this many standard deviations.
OBSERVATION_CLIP = 10.0
NORM_EPSILON = 1e-5

# An (inputs, outputs) weight and an (outputs,) bias.
Layer = tuple[np.ndarray, np.ndarray]
Activation = Literal["relu", "elu", "tanh", "silu"]
ACTIVATIONS: dict[Activation, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x: np.maximum(x, np.expm1(np.minimum(x, 0))),
    "tanh": np.tanh,
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
}


@dataclass
class NumpyMLP:
    """Normalizes and clips its input, then applies linear layers with `activation` between them.

    Attributes:
        mean, scale: (inputs,) statistics of the observation.
        layers: The (inputs, outputs) weight and (outputs,) bias of each layer.
        rms_norm: Whether each hidden layer is scaled to unit RMS before its activation.
    """

    uses_one_hot: ClassVar[bool] = True

    mean: np.ndarray
    scale: np.ndarray
    clip: float
    layers: list[Layer]
    rms_norm: bool
    activation: Activation

    def normalize(self, rows: np.ndarray) -> np.ndarray:
        """Return (rows, inputs) raw observations standardized and clipped."""
        return np.minimum(np.maximum((rows - self.mean) / self.scale, -self.clip), self.clip)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Return the (rows, outputs) result for (rows, inputs) raw observations."""
        x = self.normalize(rows)
        for weight, bias in self.layers[:-1]:
            x = x @ weight + bias
            if self.rms_norm:
                x /= np.sqrt(np.vecdot(x, x) / x.shape[1] + NORM_EPSILON)[:, None]
            x = ACTIVATIONS[self.activation](x)
        weight, bias = self.layers[-1]
        return x @ weight + bias

    def describe_architecture(self) -> dict[str, Any]:
        """Return the settings that two networks must share for one to load the other's weights."""
        return {
            "hidden": tuple(len(bias) for _, bias in self.layers[:-1]),
            "activation": self.activation,
            "rms_norm": self.rms_norm,
            "normalise_observations": bool(np.isfinite(self.clip)),
        }

    def state_dict(self) -> StateDict:
        """Return the arrays and the architecture, as the entries of a policy file."""
        state = {"mean": self.mean, "scale": self.scale, "clip": self.clip}
        state |= {"layers": len(self.layers), "rms_norm": self.rms_norm}
        for index, (weight, bias) in enumerate(self.layers):
            state |= {f"weight.{index}": weight, f"bias.{index}": bias}
        return state | {"activation": self.activation}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        """Return the network whose `state_dict` is `state`."""
        if (activation := state["activation"]) not in ACTIVATIONS:
            raise ValueError(f"unknown activation {activation!r}")
        layers = [(state[f"weight.{i}"], state[f"bias.{i}"]) for i in range(state["layers"])]
        return cls(
            state["mean"], state["scale"], state["clip"], layers, state["rms_norm"], activation
        )
