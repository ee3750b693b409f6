"""A trained policy. It runs on NumPy alone, and needs neither torch nor its environment."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from gymnasium import Space

from rlrobot.core import spaces
from rlrobot.core.errors import UsageError
from rlrobot.core.state import StateDict
from rlrobot.inference.actions import ActionCodec, DiscreteActions, make_action_codec
from rlrobot.inference.mlp import Layer, NumpyMLP
from rlrobot.inference.tile_coding import QTable


@dataclass
class Policy:
    """A deterministic function from a raw observation to an action in the environment's units."""

    observation_space: Space
    actions: ActionCodec
    network: NumpyMLP | QTable
    # Subtracted in float64 from an observation that float32 cannot resolve, such as a timestamp.
    observation_offset: np.ndarray | None = None
    # In place of a DQN's last layer, it gives Q-values in units of discounted return.
    q_layer: Layer | None = None

    @property
    def action_space(self) -> Space:
        """The action space of one environment."""
        return self.actions.space

    def __call__(self, observation: Any) -> Any:
        """Return the action for one observation, or a batch of actions for a batch."""
        rows = self._flatten(observation)
        action = self.actions.decode(self.actions.select_deterministic(self.network(rows)))
        return action if spaces.is_batch(self.observation_space, observation) else action[0]

    @property
    def has_q_values(self) -> bool:
        """Whether `get_q_values` is available."""
        return isinstance(self.network, QTable) or self.q_layer is not None

    def get_q_values(self, observation: Any) -> np.ndarray:
        """Return the Q-values of a sarsa, q-learning or dqn policy, in units of discounted return.

        Args:
            observation: One raw observation, or a batch, which adds a leading axis to the result.

        Returns:
            (actions,) values, in the order of `list_actions`. With over 128 combinations of values,
            each action dimension has its own head. The shape is then (dimensions, bins), with -inf
            beyond a dimension's bins, and an action's Q-value is the mean of its entries.
        """
        if not self.has_q_values:
            raise UsageError(f"This policy has no Q-values: {self._explain_missing_q_values()}")
        network, padding = self.network, self._get_discrete_actions().padding
        if self.q_layer and isinstance(network, NumpyMLP):
            network = replace(network, layers=[*network.layers[:-1], self.q_layer])
        values = network(self._flatten(observation)).reshape(-1, *padding.shape) + padding
        values = values[:, 0] if len(padding) == 1 else values
        return values if spaces.is_batch(self.observation_space, observation) else values[0]

    def list_actions(self) -> np.ndarray:
        """Return the action of each column of `get_q_values`, in the environment's units.

        The shape is (actions, *action shape). With a head for each action dimension, it is
        (dimensions, bins), with NaN beyond a dimension's bins.
        """
        return self._get_discrete_actions().list_actions()

    def describe_architecture(self) -> dict[str, Any]:
        """Return the settings that a run must share with this policy in order to fine-tune it."""
        return {
            "policy": "a Q-table" if isinstance(self.network, QTable) else "an MLP",
            "action_bins": self.actions.bins,
            **self.network.describe_architecture(),
        }

    def state_dict(self) -> StateDict:
        """Return the entries of a policy file."""
        state = self.network.state_dict() | {
            "observation_space": spaces.to_json(self.observation_space),
            "action_space": spaces.to_json(self.action_space),
            "action_bins": self.actions.bins,
        }
        if self.q_layer:
            state["q_weight"], state["q_bias"] = self.q_layer
        offset = self.observation_offset
        return state if offset is None else state | {"offset": offset}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        """Return the policy whose `state_dict` is `state`."""
        network = (NumpyMLP if "layers" in state else QTable).from_state_dict(state)
        action_space = spaces.from_json(state["action_space"])
        actions = make_action_codec(action_space, state["action_bins"], "The policy")
        observation_space = spaces.from_json(state["observation_space"])
        q_layer = (state["q_weight"], state["q_bias"]) if "q_weight" in state else None
        return cls(observation_space, actions, network, state.get("offset"), q_layer)

    def _flatten(self, observation: Any) -> np.ndarray:
        return spaces.flatten(
            self.observation_space, observation, self.network.uses_one_hot, self.observation_offset
        )

    def _get_discrete_actions(self) -> DiscreteActions:
        if not isinstance(self.actions, DiscreteActions):
            raise UsageError("This policy's actions are continuous, so they cannot be listed.")
        return self.actions

    def _explain_missing_q_values(self) -> str:
        if self.actions.bins is None:
            return "its actions are continuous. Use sarsa, q-learning or dqn."
        if not self.actions.bins:  # ppo has no setting action_bins
            return (
                "its outputs are the logits of action probabilities. Use sarsa, q-learning or dqn."
            )
        return (
            "its file has only the ranking of the actions. It is from a custom agent, or from a "
            "dqn run of an earlier rlrobot, whose latest policy gains them when it is resumed."
        )
