"""Estimates the memory of one job, so that the jobs that run at once fit together."""

from gymnasium import Space
from gymnasium.spaces import flatdim

from rlrobot.agents.algorithm import EnvSpec
from rlrobot.agents.registry import get_agent_class
from rlrobot.runs.config import RunConfig

# Python with torch and MuJoCo loaded, and a walker's environments.
PROCESS_BYTES = 500_000_000


def estimate_job_bytes(config: RunConfig, observation_space: Space, action_space: Space) -> int:
    """Return the peak resident memory of a process that trains with `config` on these spaces."""
    agent_class = get_agent_class(config.agent)
    settings = agent_class.Settings.parse(config.learning)
    actions = agent_class.make_action_codec(action_space, settings, config.agent)
    size = flatdim(observation_space)
    spec = EnvSpec(observation_space, actions, size, size)
    return PROCESS_BYTES + agent_class.estimate_memory(spec, settings, config.steps)
