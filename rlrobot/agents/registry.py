"""The names of agents, and the classes behind them."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from rlrobot.core.errors import UsageError, resolve_choice
from rlrobot.core.plugins import import_module_prefix

if TYPE_CHECKING:
    from rlrobot.agents.algorithm import AlgorithmFactory

AGENTS: dict[str, "str | type[AlgorithmFactory]"] = {
    "sarsa": "rlrobot.agents.sarsa:Sarsa",
    "q-learning": "rlrobot.agents.q_learning:QLearning",
    "dqn": "rlrobot.agents.dqn:DQN",
    "ddpg": "rlrobot.agents.ddpg:DDPG",
    "td3": "rlrobot.agents.td3:TD3",
    "sac": "rlrobot.agents.sac:SAC",
    "ppo": "rlrobot.agents.ppo:PPO",
}


def register_agent(name: str, agent: "type[AlgorithmFactory]") -> None:
    """Make a class available to `train` as the agent `name`.

    Args:
        name: The value of `agent=` or `--agent` that selects it.
        agent: A subclass of a built-in agent, of `Agent`, or of `Algorithm` and `AlgorithmFactory`.
    """
    if not hasattr(agent, "open_algorithm"):
        raise UsageError(
            f"The agent {name!r} must subclass a built-in agent, Agent, or both Algorithm and "
            f"AlgorithmFactory, and {agent!r} does not."
        )
    AGENTS[name] = agent


def get_agent_class(name: str) -> "type[AlgorithmFactory]":
    """Return the class that is registered as `name`."""
    agent = AGENTS[resolve_choice("agent", name, AGENTS)]
    return resolve_name(agent) if isinstance(agent, str) else agent


def find_agent(name: str) -> str:
    """Return the registered name of an agent. "module:name" imports the module first."""
    return resolve_choice("agent", import_module_prefix(name), AGENTS)
