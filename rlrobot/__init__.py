"""Train walking robots in MuJoCo, evaluate them on unseen terrain and record videos."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlrobot.agents.registry import register_agent
from rlrobot.core.errors import UsageError
from rlrobot.core.version import VERSION
from rlrobot.mdp.registry import register
from rlrobot.robots import ROBOT_ENV_ID

if TYPE_CHECKING:
    from rlrobot.agents.algorithm import Algorithm, AlgorithmFactory
    from rlrobot.agents.base import Agent
    from rlrobot.demonstration import demo
    from rlrobot.deployment.onnx_export import export
    from rlrobot.evaluation.evaluate import evaluate
    from rlrobot.evaluation.render import render, view
    from rlrobot.evaluation.sources import open_policy
    from rlrobot.experiments.sweep import sweep
    from rlrobot.mdp.task import Task
    from rlrobot.mdp.term_config import TaskSettings
    from rlrobot.mdp.terms import (
        CommandTerm,
        EventTerm,
        ObservationTerm,
        RewardTerm,
        TerminationTerm,
    )
    from rlrobot.registry import list
    from rlrobot.reporting.report import report
    from rlrobot.robots.importer.import_robot import import_robot
    from rlrobot.runs.run import Run, load
    from rlrobot.runs.template import settings
    from rlrobot.terrain.registry import register_terrain
    from rlrobot.terrain.tiles import Slab
    from rlrobot.training.runner import Callback
    from rlrobot.training.train import resume, train

__version__ = VERSION
__all__ = [
    "Agent",
    "Algorithm",
    "AlgorithmFactory",
    "Callback",
    "CommandTerm",
    "EventTerm",
    "ObservationTerm",
    "RewardTerm",
    "Run",
    "Slab",
    "Task",
    "TaskSettings",
    "TerminationTerm",
    "UsageError",
    "demo",
    "evaluate",
    "export",
    "import_robot",
    "list",
    "load",
    "open_policy",
    "register",
    "register_agent",
    "register_terrain",
    "render",
    "report",
    "resume",
    "settings",
    "sweep",
    "train",
    "view",
]

# In a checkout, envs/ and assets/ lie beside this package rather than inside it.
if not (Path(__file__).parent / "envs").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

# Imported on first use, so that `rlrobot --help` and a loaded policy never wait for torch.
_LAZY_MODULES = {
    "Agent": "agents.base",
    "Algorithm": "agents.algorithm",
    "AlgorithmFactory": "agents.algorithm",
    "Callback": "training.runner",
    "CommandTerm": "mdp.terms",
    "EventTerm": "mdp.terms",
    "ObservationTerm": "mdp.terms",
    "RewardTerm": "mdp.terms",
    "Run": "runs.run",
    "Slab": "terrain.tiles",
    "Task": "mdp.task",
    "TaskSettings": "mdp.term_config",
    "TerminationTerm": "mdp.terms",
    "demo": "demonstration",
    "evaluate": "evaluation.evaluate",
    "export": "deployment.onnx_export",
    "import_robot": "robots.importer.import_robot",
    "list": "registry",
    "load": "runs.run",
    "open_policy": "evaluation.sources",
    "register_terrain": "terrain.registry",
    "render": "evaluation.render",
    "report": "reporting.report",
    "resume": "training.train",
    "settings": "runs.template",
    "sweep": "experiments.sweep",
    "train": "training.train",
    "view": "evaluation.render",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'rlrobot' has no attribute {name!r}")
    return getattr(import_module(f"rlrobot.{_LAZY_MODULES[name]}"), name)


for _name in ("Quadruped", "Hopper", "Biped", "Humanoid"):
    register(f"rlrobot/{_name}-v0", f"rlrobot.envs.walkers:{_name}")
register(ROBOT_ENV_ID, "rlrobot.envs.locomotion:Walking")
register("rlrobot/Door-v0", "rlrobot.envs.classic.door:Door")
register("rlrobot/CartBalance-v0", "rlrobot.envs.classic.cart_pole:CartBalance")
register("rlrobot/CartSwingUp-v0", "rlrobot.envs.classic.cart_pole:CartSwingUp")
register("rlrobot/CartStop-v0", "rlrobot.envs.classic.cart_stop:CartStop")
