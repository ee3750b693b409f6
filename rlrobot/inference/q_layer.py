"""The output layer that turns a DQN's last hidden layer into Q-values."""

import numpy as np

from rlrobot.inference.actions import DiscreteActions
from rlrobot.inference.mlp import Layer


def make_q_layer(output_layer: Layer, actions: DiscreteActions, return_scale: float) -> Layer:
    """Return the layer whose `actions.output_size` outputs are in units of discounted return.

    Args:
        output_layer: The trained network's last layer. With dueling, it has one more output, the
            state value. Adding that to the centered advantages is linear, so it is folded in.
        actions: The heads of the network.
        return_scale: The discounted return that an output of 1 stands for.
    """
    parameters = np.vstack(output_layer)
    if parameters.shape[1] > actions.output_size:
        advantages = parameters[:, :-1].reshape(-1, *actions.padding.shape)
        centered = advantages - advantages.mean(axis=2, keepdims=True)
        parameters = centered.reshape(len(parameters), -1) + parameters[:, -1:]
    return return_scale * parameters[:-1], return_scale * parameters[-1]
