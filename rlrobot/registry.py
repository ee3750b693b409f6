"""`rlrobot.list`."""

import inspect

from rlrobot.agents.registry import AGENTS, get_agent_class
from rlrobot.mdp.registry import get_task_class, list_task_ids
from rlrobot.robots import ROBOT_ENV_ID
from rlrobot.runs.run import PRETRAINED, Run, list_pretrained_names
from rlrobot.terrain.curriculum import CURRICULUM
from rlrobot.terrain.registry import TERRAINS, RobotSize, TerrainType


def list() -> dict[str, dict[str, str]]:
    """Return the environments, agents, terrains and pretrained policies, each with a summary."""
    env_ids = [env_id for env_id in list_task_ids() if env_id != ROBOT_ENV_ID]
    pretrained = [Run(PRETRAINED + name) for name in list_pretrained_names()]
    return {
        "environments": {env_id: _get_summary(get_task_class(env_id)) for env_id in env_ids},
        "agents": {name: _get_summary(get_agent_class(name)) for name in AGENTS},
        "terrains": {name: _describe_terrain(terrain) for name, terrain in TERRAINS.items()}
        | {"commands": "For evaluation: the command test, which holds each command for 10 s."}
        | {CURRICULUM: "For training: each environment advances through several terrains' levels."},
        "pretrained policies": {run.name: run.record["summary"] for run in pretrained},
    }


def _get_summary(documented: object) -> str:
    return (inspect.getdoc(documented) or "").partition("\n")[0]


def _describe_terrain(terrain: TerrainType) -> str:
    if not terrain.unit:
        return f"{terrain.description.capitalize()}."
    levels = terrain.get_levels(RobotSize())
    span = f"{levels[0]:g} to {levels[-1]:g} {terrain.unit}"
    return f"{terrain.description.capitalize()}. The quadruped's levels: {span}."
