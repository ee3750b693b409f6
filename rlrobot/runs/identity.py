"""The identity of an environment and an agent: a hash of their code and the files they read.

It determines which evaluations are cached, which runs are grouped and which a sweep can resume.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from importlib.resources import files
from pathlib import Path
from pkgutil import resolve_name
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from rlrobot.core.errors import normalize_name
from rlrobot.mdp.registry import Environment, get_task_class
from rlrobot.runs.hashing import (
    find_module_files,
    hash_directory,
    hash_file,
    hash_module,
    hash_named_files,
    hash_values,
    is_installed,
    is_library,
)
from rlrobot.terrain.registry import BUILT_IN_NAMES, TERRAINS

MAX_OBJECT_DEPTH = 8


def hash_sources(env: Environment | None, settings: Mapping[str, Any], agent: Any = None) -> str:
    """Return a hash of the code of `env` and `agent`, and of the files that `settings` name."""
    walker = _CodeWalker()
    env_code = walker.describe_env(env) if env else None
    is_user_agent = agent and not is_library(agent.__module__)
    agent_code = walker.describe_entry_point(agent) if is_user_agent else None
    terrain_hashes = _hash_user_terrains(settings.get("terrain", ()))
    return hash_values(env_code, agent_code, [*hash_named_files(settings), *terrain_hashes])


def hash_terrain_spec(spec: str) -> list[str]:
    """Return the hash of the heightmap or the registered terrain that `spec` names, if any."""
    return [*hash_named_files(spec), *_hash_user_terrains(spec)]


def _hash_user_terrains(specs: Any) -> list[str]:
    """Return a hash of the generator and levels of each registered terrain that `specs` name."""
    names = [normalize_name(spec.partition(":")[0]) for spec in _list_strings(specs)]
    terrains = [TERRAINS[name] for name in names if name in TERRAINS.keys() - set(BUILT_IN_NAMES)]
    return [
        hash_values(_CodeWalker().describe_entry_point(terrain.build), terrain.fixed_levels)
        for terrain in terrains
    ]


def _list_strings(value: Any) -> list[str]:
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if isinstance(item, str)]


def has_user_code(env: Environment) -> bool:
    """Return whether `env` runs any code other than that of rlrobot and Gymnasium."""
    walker = _CodeWalker()
    walker.describe_env(env)
    return walker.has_user_code


@cache
def hash_installation() -> str:
    """Return a hash of rlrobot's own source and models, and of the simulator's versions."""
    import mujoco

    directories = Path(__file__).parent.parent, files("rlrobot.envs"), files("rlrobot.assets")
    sources = [hash_directory(Path(str(directory))) for directory in directories]
    return hash_values(sources, mujoco.__version__, gym.__version__, np.__version__)


class _CodeWalker:
    """Describes objects as JSON data.

    Code in an importable module is described by that module's source and what it imports. Code in
    a script or notebook is described by its bytecode and the globals that it names, because the
    rest of a script, such as its seed, changes from run to run.
    """

    def __init__(self) -> None:
        self.has_user_code = False
        self._visited: dict[int, object] = {}  # holding each object keeps its id unique
        self._entry_points: list[object] = []

    def describe_env(self, env: Environment) -> Any:
        """Return JSON data that identifies the code and the registered arguments of `env`."""
        if factory := env if callable(env) else get_task_class(env):
            return self.describe_entry_point(factory)
        spec = gym.spec(str(env))
        entry_point: Any = spec.entry_point
        if isinstance(entry_point, str) and not is_library(entry_point.partition(":")[0]):
            with suppress(Exception):  # constructing the environment reports the cause
                entry_point = resolve_name(entry_point)
        wrappers = [vars(wrapper) for wrapper in spec.additional_wrappers]
        arguments = spec.kwargs, spec.max_episode_steps, wrappers
        return self.describe_entry_point(entry_point), self.describe(arguments)

    def describe_entry_point(self, value: Any) -> Any:
        """Return `describe(value)`, hashing its code even if it is in an installed package."""
        self._entry_points.append(value)
        return self.describe(value)

    def describe(self, value: Any, depth: int = 0) -> Any:
        """Return JSON data that identifies `value`. `depth` is its nesting level."""
        if isinstance(value, str | Path):
            if isinstance(value, str) and value in gym.registry and self._visit(gym.spec(value)):
                return value, self.describe_env(value)
            return list(hash_named_files(value)) or str(value)
        if value is None or isinstance(value, int | float | complex | bytes | np.generic):
            return repr(value)
        if isinstance(value, np.ndarray) and value.dtype != object:
            return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        describe = partial(self.describe, depth=depth + 1)
        if depth > MAX_OBJECT_DEPTH and not isinstance(value, type | FunctionType | CodeType):
            return type(value).__name__
        if isinstance(value, Mapping):
            return [(describe(key), describe(value[key])) for key in list(value)]
        if isinstance(value, list | tuple):
            return [describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(hash_values(describe(item)) for item in value)
        if isinstance(value, CodeType):
            return value.co_code.hex(), value.co_names, self.describe(value.co_consts)
        if isinstance(value, ModuleType):
            return hash_module(value.__name__)
        if isinstance(value, type | FunctionType):
            is_new = self._visit(value)
            return value.__name__, self._describe_definition(value) if is_new else None
        return self._describe_instance(value, depth + 1) if self._visit(value) else None

    def _describe_instance(self, value: Any, depth: int) -> Any:
        parts: list[Any] = [type(value)]
        if isinstance(value, partial):
            parts += [value.func, value.args, value.keywords]
        elif isinstance(value, property | cached_property):
            parts.append(value.fget if isinstance(value, property) else value.func)
        elif isinstance(value, MethodType | classmethod | staticmethod):
            parts += [value.__func__, getattr(value, "__self__", None)]
        elif not isinstance(value, gym.Space) and (
            type(value).__module__ in ("argparse", "types")
            or not is_library(type(value).__module__)
        ):
            slots = getattr(type(value), "__slots__", ())
            parts += [getattr(value, "__dict__", None), [getattr(value, s, None) for s in slots]]
        else:  # without the memory address, which differs in every process
            parts.append(re.sub(r"0x[0-9a-fA-F]+", "", repr(value)))
        return self.describe(parts, depth)

    def _describe_definition(self, value: type | FunctionType) -> Any:
        module_name = value.__module__
        if isinstance(value, FunctionType) and module_name in (None, "builtins"):  # from exec()
            module_name = "__main__"
        if is_library(module_name):
            return None
        self.has_user_code = True
        paths = [] if module_name == "__main__" else list(find_module_files(module_name))
        if paths and is_installed(root := paths[0][1]):
            is_env = isinstance(value, type) and issubclass(value, gym.Env)
            if not (is_env or any(value is entry_point for entry_point in self._entry_points)):
                return None  # a library that the environment uses, not the environment itself
            return hash_directory(root.parent) if root.stem == "__init__" else hash_file(root)
        is_top_level = bool(paths) and "<" not in value.__qualname__
        parts: list[Any] = [hash_module(module_name) if paths else None]
        if is_top_level:
            return parts
        if isinstance(value, type):
            # Python and pydantic add and update dunder attributes as the class is used.
            members = {
                name: member
                for name, member in vars(value).items()
                if (isinstance(member, FunctionType) and not name.startswith("__annotate"))
                or not name.startswith(("__", "_abc_"))
            }
            parts += [value.__bases__, members]
        else:
            parts += [value.__code__, value.__defaults__, value.__kwdefaults__]
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # an empty cell
                    parts.append(cell.cell_contents)
            for name in _list_names(value.__code__):
                member = value.__globals__.get(name)
                if not paths or isinstance(member, int | float | str):
                    parts.append(member)
        return self.describe(parts)

    def _visit(self, value: object) -> bool:
        """Return whether this is the first visit to `value`."""
        is_new = id(value) not in self._visited
        self._visited[id(value)] = value
        return is_new


def _list_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)
