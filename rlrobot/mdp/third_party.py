"""Creates third-party Gymnasium environments, and adapts their scalar types and `info`."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper

from rlrobot.core.errors import UsageError, describe_error, match_name
from rlrobot.core.logging import logger
from rlrobot.mdp.registry import Environment, get_env_name
from rlrobot.mdp.user_vector_env import FirstCopyEnv, NextStepAutoreset

TRAINING_INFO_PREFIXES = "privileged", "diverged", "reward/"
SUCCESS_KEYS = "success", "is_success"


def to_scalar(value: Any) -> float | None:
    """Return a number, a bool or a one-element array or tensor as a float, and else None."""
    if isinstance(value, float):
        return float(value)
    if isinstance(value, str | bytes):
        return None
    try:
        if isinstance(value, list | tuple):
            (value,) = value
            return to_scalar(value)
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return None


class _Adapter(gym.Wrapper):
    """Checks the results of `reset` and `step`, and returns a float reward and bool flags.

    With `for_training`, `info` keeps only what training reads, in types that can be batched.
    """

    def __init__(self, env: gym.Env, for_training: bool) -> None:
        super().__init__(env)
        self._for_training = for_training

    def reset(self, **arguments: Any) -> Any:
        result = self.env.reset(**arguments)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise UsageError("The environment's reset() must return (observation, info).")
        return (result[0], _select_training_info(result[1])) if self._for_training else result

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        if len(result) != 5 or not hasattr(result[4], "keys"):
            raise UsageError(
                "The environment's step() must return (observation, reward, terminated, "
                "truncated, info), in which info is a dict."
            )
        observation, reward, terminated, truncated, info = result
        if type(reward) is not float and (reward := to_scalar(reward)) is None:
            raise UsageError(f"The environment's reward must be one number, not {result[1]!r:.80}.")
        if info and self._for_training:
            info = _select_training_info(info, terminated or truncated)
        return observation, reward, bool(terminated), bool(truncated), info


def _select_training_info(info: Mapping[Any, Any], is_done: bool = False) -> dict[str, Any]:
    selected: dict[str, Any] = {}
    prefixes = TRAINING_INFO_PREFIXES + (SUCCESS_KEYS if is_done else ())
    for name in info:
        if not (isinstance(name, str) and name.startswith(prefixes)):
            continue
        if name == "privileged":
            with suppress(TypeError, ValueError):
                selected[name] = np.asarray(info[name], np.float32).ravel()
        elif (value := to_scalar(info[name])) is not None and math.isfinite(value):
            selected[name] = value if name.startswith("reward/") else bool(value)
    return selected


class _VectorEnv(SyncVectorEnv):
    def close_extras(self, **kwargs: Any) -> None:
        """A copy that fails to close must not hide the first error, or keep the others open."""
        for env in getattr(self, "envs", ()):
            with suppress(Exception):
                env.close()


def make_vector_env(env: Environment, num_envs: int, arguments: Mapping[str, Any]) -> VectorEnv:
    """Return `num_envs` copies of `env`, each constructed with `arguments`.

    A user's own vector environment has its own size, unless its factory takes `num_envs`.
    """
    if isinstance(first := _construct(env, arguments, num_envs), VectorEnv):
        return NextStepAutoreset(first)
    instances = [_Adapter(first, for_training=True)]

    def make_copy() -> gym.Env:
        return instances.pop() if instances else make_env(env, arguments, for_training=True)

    return _VectorEnv([make_copy] * num_envs)


def make_env(env: Environment, arguments: Mapping[str, Any], for_training: bool = False) -> gym.Env:
    """Return one instance of `env`, constructed with `arguments`."""
    instance = _construct(env, arguments, 1)
    is_vector = isinstance(instance, VectorEnv)
    return _Adapter(FirstCopyEnv(instance) if is_vector else instance, for_training)


def _construct(env: Environment, arguments: Mapping[str, Any], num_envs: int) -> Any:
    """Return a `gym.Env` or a `VectorEnv`. Only a factory of the latter gets `num_envs`."""
    name = get_env_name(env)
    try:
        with _report_mujoco_warnings_once():
            if callable(env):
                takes_size = "num_envs" in inspect.signature(env).parameters
                instance = env(**({"num_envs": num_envs} if takes_size else {}) | dict(arguments))
            elif gym.spec(env).entry_point is None:
                instance = gym.make_vec(env, num_envs, **arguments)
            else:
                instance = gym.make(env, **{"disable_env_checker": True, **arguments})
    except Exception as error:
        is_missing_argument = isinstance(error, TypeError) and "required" in str(error)
        hint = " Give an argument as --set task.NAME=VALUE." if is_missing_argument else ""
        cause = describe_error(error).partition(" was raised from the environment creator")[0]
        raise UsageError(f"Cannot make {name}: {cause.rstrip('.')}.{hint}") from error
    if not isinstance(instance, gym.Env | VectorEnv):
        raise UsageError(
            f"{name} must return a gymnasium.Env or VectorEnv, not {type(instance).__name__}."
        )
    for layer in _list_layers(instance):
        if any(type(value).__name__ == "RunningMeanStd" for value in vars(layer).values()):
            instance.close()
            raise UsageError(
                f"{name} uses {type(layer).__name__}, whose running statistics are not saved with "
                "the policy, so returns and actions would be wrong after training. Remove it: the "
                "settings normalise_observations and normalise_rewards do the same, and are saved."
            )
    return instance


def require_independent_copies(envs: SyncVectorEnv, has_evaluation: bool) -> None:
    """Refuse a factory whose results share a simulator, if training would use several of them."""
    import mujoco  # here, since a loaded policy has no need of it

    copies = list(envs.envs)
    if len(copies) == 1 and has_evaluation:
        with closing(envs.env_fns[0]()) as evaluation_copy:
            copies.append(evaluation_copy)
    owners: dict[int, int] = {}
    for index, copy in enumerate(copies):
        for part in (copy.unwrapped, *vars(copy.unwrapped).values()):
            part = part.unwrapped if isinstance(part, gym.Env) else part
            is_simulator = isinstance(part, gym.Env | mujoco.MjData)
            if is_simulator and owners.setdefault(id(part), index) != index:
                raise UsageError(
                    f"Copies of the environment share the same {type(part).__name__} object, so "
                    "they would step and reset each other. Create a new one in each call, as in "
                    "lambda: gym.make(ID). If only one can exist, set worlds=1 and judge_steps=0."
                )


def match_argument_name(env: Environment, name: str) -> str:
    """Return `name`, unless the constructor has a parameter that differs only in letter case."""
    constructors: list[Callable[..., Any]] = [env] if callable(env) else [gym.make]
    parameters = []
    with suppress(Exception):  # `make_env` reports what is wrong with the entry point
        if isinstance(env, str) and (entry_point := gym.spec(env).entry_point):
            is_path = isinstance(entry_point, str)
            constructors.append(load_env_creator(entry_point) if is_path else entry_point)  # type: ignore[arg-type]
        for constructor in constructors[::-1]:
            parameters += list(inspect.signature(constructor).parameters)
    return match_name(name, parameters) or name


def _list_layers(env: gym.Env | VectorEnv) -> Iterator[gym.Env | VectorEnv]:
    """Yield the wrappers from the outermost to the innermost, and then the environment."""
    yield env
    if isinstance(env, gym.Wrapper | VectorWrapper):
        yield from _list_layers(env.env)
    elif isinstance(env, SyncVectorEnv):
        yield from _list_layers(env.envs[0])


@cache
def _warn_once(message: str) -> None:
    logger.info(f"MuJoCo warns: {message}")


@contextmanager
def _report_mujoco_warnings_once() -> Iterator[None]:
    """MuJoCo would repeat them for every copy of a model, and write them to a log file."""
    import mujoco

    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(handler or _warn_once)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)
