"""A run's learned value function, in NumPy and in units of discounted return."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rlrobot.core.errors import UsageError
from rlrobot.inference.actions import DiscreteActions
from rlrobot.inference.mlp import Layer, NumpyMLP
from rlrobot.inference.policy import Policy
from rlrobot.inference.q_layer import make_q_layer
from rlrobot.runs.run import CHECKPOINT, Run, read_checkpoint

MAX_Q_DEFINITION = "max Q(s, a)"
# By agent. The checkpoint of any other agent may hold networks with another architecture.
DEFINITIONS = {
    "dqn": MAX_Q_DEFINITION,
    "ddpg": "Q(s, π(s))",
    "td3": "Q(s, π(s)) of the lowest critic",
    "sac": "Soft Q(s, π(s)) of the lowest critic, including the entropy bonus",
    "ppo": "V(s) of the stochastic policy",
}

# Maps (rows, size) raw observations and (rows, size) privileged inputs, or None, to (rows,) values.
ComputeValues = Callable[[np.ndarray, np.ndarray | None], np.ndarray]


@dataclass(frozen=True)
class ValueFunction:
    """The value of a state, with its `definition` in a few words."""

    definition: str
    compute_values: ComputeValues


def load_value_function(run: Run) -> ValueFunction:
    """Return the value function of a `run` on a `Task`, or raise `UsageError` if it has none.

    Q-values are in the policy's file, and a critic is in the checkpoint.
    """
    policy, agent = run.policy(), run.settings.agent
    if policy.has_q_values:
        return ValueFunction(MAX_Q_DEFINITION, _make_max_q(policy))
    if agent not in DEFINITIONS:
        raise UsageError(f"The critic of the custom agent {agent!r} cannot be read.")
    if not (path := run.path / CHECKPOINT).exists():
        raise UsageError(f"The run has no {CHECKPOINT}, which holds the value network.")
    checkpoint = read_checkpoint(path)
    try:
        if checkpoint["steps"] != run.policy_steps:
            raise UsageError(
                f"The policy is from step {run.policy_steps:,}, and the only saved value network "
                f"from step {checkpoint['steps']:,}."
            )
        read_values = {"dqn": _read_dqn, "ppo": _read_ppo}.get(agent, _read_actor_critic)
        compute_values = read_values(checkpoint["algorithm"], policy, run.settings.learning)
    except KeyError as error:
        raise UsageError(f"{CHECKPOINT} has no entry {error}.") from None
    return ValueFunction(DEFINITIONS[agent], compute_values)


def _make_max_q(policy: Policy) -> ComputeValues:
    def compute_values(observation: np.ndarray, _: np.ndarray | None) -> np.ndarray:
        head_values = policy.get_q_values(observation).max(axis=-1)
        return head_values.reshape(len(observation), -1).mean(axis=1)

    return compute_values


def _read_dqn(
    state: Mapping[str, Any], policy: Policy, settings: Mapping[str, Any]
) -> ComputeValues:
    """An earlier rlrobot saved the state value and the reward scale in the checkpoint alone."""
    assert isinstance(policy.actions, DiscreteActions)
    (layers,) = _read_ensemble(state["ema_policy"])
    q_layer = make_q_layer(layers[-1], policy.actions, _read_return_scale(state, settings))
    return _make_max_q(replace(policy, q_layer=q_layer))


def _read_ppo(
    state: Mapping[str, Any], policy: Policy, settings: Mapping[str, Any]
) -> ComputeValues:
    (critic,) = _read_critics(state, "critic", policy)
    statistics = state["value_normalizer"]  # the identity, without normalise_rewards

    def compute_values(observation: np.ndarray, privileged: np.ndarray | None) -> np.ndarray:
        rows = _normalize_inputs(state, policy, settings, observation, privileged)
        return statistics["mean"] + statistics["scale"] * critic(rows)[:, 0]

    return compute_values


def _read_actor_critic(
    state: Mapping[str, Any], policy: Policy, settings: Mapping[str, Any]
) -> ComputeValues:
    critics, scale = _read_critics(state, "critics", policy), _read_return_scale(state, settings)

    def compute_values(observation: np.ndarray, privileged: np.ndarray | None) -> np.ndarray:
        rows = _normalize_inputs(state, policy, settings, observation, privileged)
        actions = policy.actions.select_deterministic(policy.network(observation))
        rows = np.hstack([rows, settings["action_gain"] * actions])
        return scale * np.min([critic(rows)[:, 0] for critic in critics], axis=0)

    return compute_values


def _read_ensemble(network: Mapping[str, Any]) -> list[list[Layer]]:
    """Return the layers of each member of a saved `rlrobot.agents.networks.MLP`."""
    layers = [network["layers"][str(index)] for index in range(len(network["layers"]))]
    return [
        [(layer["weight"][member], layer["bias"][member, 0]) for layer in layers]
        for member in range(len(layers[0]["weight"]))
    ]


def _read_critics(state: Mapping[str, Any], key: str, policy: Policy) -> list[NumpyMLP]:
    """Return networks for normalized inputs, with the activation and `rms_norm` of `policy`."""
    assert isinstance(policy.network, NumpyMLP)
    template = replace(policy.network, mean=np.zeros(1), scale=np.ones(1), clip=math.inf)
    return [replace(template, layers=layers) for layers in _read_ensemble(state["model"][key])]


def _read_return_scale(state: Mapping[str, Any], settings: Mapping[str, Any]) -> float:
    """Return the discounted return that an off-policy critic's output of 1 stands for."""
    if not settings["normalise_rewards"]:
        return 1.0
    statistics = state["reward_normalizer"]["statistics"]
    return float(np.hypot(statistics["mean"], statistics["scale"])[0] / settings["value_scale"])


def _normalize_inputs(
    state: Mapping[str, Any],
    policy: Policy,
    settings: Mapping[str, Any],
    observation: np.ndarray,
    privileged: np.ndarray | None,
) -> np.ndarray:
    assert isinstance(policy.network, NumpyMLP)
    is_privileged = settings["privileged"] and privileged is not None
    rows = np.hstack([observation, privileged]) if is_privileged else observation  # type: ignore[list-item]
    mean, scale = (state["observation_normalizer"][key] for key in ("mean", "scale"))
    if rows.shape[1] != len(mean):
        raise UsageError(
            f"The critic has {len(mean)} state inputs, and this environment has {rows.shape[1]}."
        )
    return replace(policy.network, mean=mean, scale=scale).normalize(rows)
