"""The names of environments, and the task classes behind them."""

import os
from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import gymnasium as gym
from gymnasium.vector import VectorEnv

from rlrobot.core.errors import UsageError, make_unknown_name_error
from rlrobot.core.plugins import import_module_prefix
from rlrobot.mdp.user_vector_env import BorrowedVectorEnv
from rlrobot.robots import ROBOT_ENV_ID

if TYPE_CHECKING:
    from rlrobot.mdp.task import Task

# An id in Gymnasium's registry, or a function that makes an environment.
Environment = str | Callable[..., gym.Env | VectorEnv]

NAMESPACE = "rlrobot/"
_ENV_ENTRY_POINT = "rlrobot.mdp.gym_env:TaskEnv"
_VECTOR_ENTRY_POINT = "rlrobot.mdp.vector_env:TaskVectorEnv"


def register(env_id: str, task: "str | type[Task]") -> None:
    """Make a task, or its "module:Class" path, known to `gym.make`, `gym.make_vec` and `train`."""
    gym.register(
        env_id, _ENV_ENTRY_POINT, vector_entry_point=_VECTOR_ENTRY_POINT, kwargs={"task": task}
    )


def get_env_name(env: Environment) -> str:
    """Return the id of `env`, or a label for its function."""
    return env if isinstance(env, str) else f"<function {getattr(env, '__name__', 'env')}>"


def list_task_ids() -> list[str]:
    """Return the ids under which a `Task` is registered."""
    return [env_id for env_id, spec in gym.registry.items() if spec.entry_point == _ENV_ENTRY_POINT]


def get_task_class(env: Environment) -> "type[Task] | None":
    """Return the `Task` class of a registered id, or None for a third-party environment."""
    if not isinstance(env, str) or env not in list_task_ids():
        return None
    task = gym.registry[env].kwargs["task"]
    return resolve_name(task) if isinstance(task, str) else task


def is_robot_file(env: Environment) -> bool:
    """Return whether `env` names a robot's TOML file."""
    return isinstance(env, str) and env.lower().endswith(".toml")


def find_environment(env: Environment | VectorEnv | os.PathLike[str]) -> Environment:
    """Return the registered id, robot file or function for `env`. "module:Id" imports first."""
    if isinstance(env, VectorEnv):
        return BorrowedVectorEnv(env)
    if callable(env):
        return env
    if not isinstance(env, str | os.PathLike):
        raise UsageError(
            f"env must be an id, a VectorEnv or a function that creates an environment, not a "
            f"{type(env).__name__} object. Pass, for example, lambda: gym.make(ID)."
        )
    if is_robot_file(env := os.fspath(env)):
        return env
    if env.lower().endswith((".urdf", ".xml")):
        raise UsageError(f"Describe the robot first: rlrobot import-robot {env} --out robot.toml")
    name = import_module_prefix(env)
    for candidate in (name, NAMESPACE + name):
        if candidate in gym.registry:
            return candidate
    task_names = [
        env_id.removeprefix(NAMESPACE) for env_id in list_task_ids() if env_id != ROBOT_ENV_ID
    ]
    task_names = [
        NAMESPACE + short_id if short_id in gym.registry else short_id for short_id in task_names
    ]
    other_ids = [env_id for env_id in gym.registry if not env_id.startswith(NAMESPACE)]
    raise make_unknown_name_error(
        "environment", name.removeprefix(NAMESPACE), [*task_names, *other_ids]
    )
