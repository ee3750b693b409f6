"""Saves the attributes of a user's task as arrays and JSON data, and restores them without pickle.

Arrays that own their memory and finite JSON scalars stand for themselves.
Any other value is a dict with a "type".
"""

import logging
import math
import random
import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping
from enum import Enum
from functools import partial
from inspect import isclass, ismodule, isroutine
from pathlib import PurePath
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

import mujoco
import numpy as np

from rlrobot.core.errors import UsageError
from rlrobot.core.settings import Settings
from rlrobot.core.state import StateDict
from rlrobot.mdp.state_arrays import iterate_arrays, load_arrays

_SEQUENCE_TYPES = {cls.__name__: cls for cls in (list, tuple, set, frozenset, deque)}
_DICT_TYPES = {cls.__name__: cls for cls in (dict, OrderedDict, defaultdict, Counter)}
# Values that hold no state. The task's own code creates them again.
_CONSTANT_TYPES = (
    PurePath,
    Settings,
    logging.Logger,
    np.dtype,
    np.ufunc,
    partial,
    range,
    slice,
    re.Pattern,
)
_MODEL_TYPE_PREFIXES = "MjModel", "_MjModel", "MjSpec", "Mjs", "mjt"
_DATA_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


def save_attributes(task: Any, excluded: set[str], is_strict: bool) -> StateDict:
    """Return the attributes of `task` but `excluded`, and those of its callable-object terms.

    With `is_strict`, a value that cannot be saved is a `UsageError`. Otherwise it is left out.
    """
    encoder = _Encoder(task, excluded, is_strict)
    attributes = {name: value for name, value in vars(task).items() if name not in excluded}
    return {
        "attributes": encoder.encode_members(attributes, type(task).__name__),
        "terms": encoder.encode_members(_get_term_objects(task), "terms"),
    }


def load_attributes(task: Any, state: StateDict, excluded: set[str]) -> None:
    """Restore the result of `save_attributes` in `task`, in place wherever that is possible."""
    decoder = _Decoder(task, excluded)
    attributes = {name: item for name, item in state["attributes"].items() if name not in excluded}
    decoder.decode_members(attributes, task, type(task).__name__)
    for name, term in _get_term_objects(task).items():
        if name in state["terms"]:
            decoder.decode(state["terms"][name], term, f"terms.{name}")


def _get_term_objects(task: Any) -> dict[str, Any]:
    config = task.term_runner.config
    return {
        f"{kind}.{name}": term.function
        for kind in ("observations", "rewards", "terminations", "events", "commands")
        for name, term in getattr(config, kind).items()
        if not _is_constant(term.function)
    }


def _get_shared_objects(task: Any, excluded: set[str]) -> dict[str, Any]:
    """Return the objects that are saved elsewhere, by the key that refers to each."""
    parts = {f"task.{name}": value for name, value in vars(task).items() if name in excluded}
    arrays = {"task_arrays": task.get_state_arrays(), "terms": task.term_runner.get_state_arrays()}
    return dict(iterate_arrays(arrays)) | parts | {"task": task, "batch": task.worlds.batch}


def _is_constant(value: Any) -> bool:
    cls = type(value)
    is_model = cls.__module__.partition(".")[0] == "mujoco" and cls.__name__.startswith(
        _MODEL_TYPE_PREFIXES
    )
    is_code = isroutine(value) or isclass(value) or ismodule(value)
    return is_model or is_code or isinstance(value, _CONSTANT_TYPES)


def _is_torch(value: Any, class_name: str) -> bool:
    torch = sys.modules.get("torch")  # a task that holds its objects has imported it
    return torch is not None and isinstance(value, getattr(torch, class_name))


def _get_members(value: Any) -> dict[str, Any] | None:
    """Return the attributes of an object, or None if they are not all of its state."""
    cls = type(value)
    if cls.__new__ is not object.__new__ and cls is not SimpleNamespace:
        return None
    slots = [
        name
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType) and hasattr(value, name)
    ]
    return {name: getattr(value, name) for name in slots} | getattr(value, "__dict__", {})


def _get_class_name(value: Any) -> str:
    return f"{type(value).__module__}:{type(value).__qualname__}"


def _get_item_path(path: str, key: Any, index: int) -> str:
    return f"{path}[{key!r}]" if type(key) in (str, int) else f"{path}.values[{index}]"


class _Encoder:
    def __init__(self, task: Any, excluded: set[str], is_strict: bool) -> None:
        self._is_strict = is_strict
        # Each mutable object with its first path. Holding the object keeps its id unique.
        shared = _get_shared_objects(task, excluded)
        self._visited = {id(value): (path, value) for path, value in shared.items()}

    def encode_members(self, members: Mapping[str, Any], path: str) -> StateDict:
        return {name: self.encode(value, f"{path}.{name}") for name, value in members.items()}

    def encode(self, value: Any, path: str) -> Any:
        cls = type(value)
        if value is None or cls in (bool, int, str) or (cls is float and math.isfinite(value)):
            return value
        if cls in (float, complex):
            return {"type": cls.__name__, "text": repr(value)}
        if cls is bytes:
            return {"type": "bytes", "text": value.hex()}
        if isinstance(value, np.generic) and value.dtype.kind in "biuf":
            return {"type": "scalar", "array": np.array([value])}
        if isinstance(value, np.str_):
            return str(value)
        if _is_constant(value):
            return {"type": "constant", "name": value.__name__ if isroutine(value) else None}
        if isinstance(value, Enum):
            return {"type": "enum", "class": _get_class_name(value), "name": value.name}
        if not isinstance(value, tuple | frozenset):
            if id(value) in self._visited:
                return {"type": "reference", "path": self._visited[id(value)][0]}
            self._visited[id(value)] = path, value
        encoded = self._encode_mutable(value, path)
        if encoded is None and self._is_strict:
            description = (
                f"an array of {value.dtype}" if hasattr(value, "dtype") else f"a {cls.__name__}"
            )
            raise UsageError(
                f"{path} is {description}, which a checkpoint cannot hold, so the run could not "
                "resume exactly. List the task's attribute in unsaved_attributes if it is not "
                "state, or define state_dict() and load_state_dict()."
            )
        return {"type": "constant", "name": None} if encoded is None else encoded

    def _encode_mutable(self, value: Any, path: str) -> Any:
        cls = type(value)
        if cls is np.ndarray:
            if value.dtype.kind in "biuf":
                array = value.copy()
                return array if value.base is None else {"type": "view", "array": array}
            return None if value.flags.writeable else {"type": "constant", "name": None}
        if cls in _SEQUENCE_TYPES.values() or (isinstance(value, tuple) and hasattr(cls, "_make")):
            items = [self.encode(item, f"{path}[{index}]") for index, item in enumerate(value)]
            if cls is deque:
                return {"type": "deque", "items": items, "maxlen": value.maxlen}
            if hasattr(cls, "_make"):
                return {"type": "namedtuple", "items": items, "class": _get_class_name(value)}
            return {"type": cls.__name__, "items": items}
        if cls in _DICT_TYPES.values():
            pairs = [
                [
                    self.encode(key, f"{path}.keys[{index}]"),
                    self.encode(item, _get_item_path(path, key, index)),
                ]
                for index, (key, item) in enumerate(value.items())
            ]
            return {"type": cls.__name__, "items": pairs}
        if _is_torch(value, "Tensor"):
            try:
                return {"type": "tensor", "array": value.detach().cpu().numpy().copy()}
            except TypeError:  # NumPy lacks the dtype or the layout
                return None
        if (stateful := _get_library_state(value)) is not None:
            return {"type": stateful[0], "state": self.encode(stateful[1], f"{path}.state")}
        if (members := _get_members(value)) is not None:
            attributes = self.encode_members(members, path)
            return {"type": "object", "class": _get_class_name(value), "attributes": attributes}
        return None


def _get_library_state(value: Any) -> tuple[str, Any] | None:
    """Return the type and the state of an object that has its own way to report it."""
    if isinstance(value, np.random.Generator):
        return "numpy_generator", value.bit_generator.state
    if isinstance(value, np.random.RandomState):
        return "numpy_random_state", value.get_state(legacy=False)
    if type(value) is random.Random:
        return "python_random", value.getstate()
    if _is_torch(value, "Generator"):
        return "torch_generator", value.get_state()
    if isinstance(value, mujoco.MjData):
        state = np.empty(mujoco.mj_stateSize(value.model, _DATA_STATE))
        mujoco.mj_getState(value.model, value, state, _DATA_STATE)
        return "mujoco_data", state
    if hasattr(value, "get_state_arrays"):
        return "state_arrays", value.get_state_arrays()
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return "state_dict", value.state_dict()
    return None


class _Decoder:
    """`current` is always the value that a newly built task has at the same path, or None."""

    def __init__(self, task: Any, excluded: set[str]) -> None:
        self._task_modules = {base.__module__ for base in type(task).__mro__[:-2]}
        self._decoded = _get_shared_objects(task, excluded)
        # The containers and arrays that already have their saved contents.
        self._restored_ids = {id(value) for value in self._decoded.values()}
        worlds = task.worlds
        shared = worlds.batch.state, worlds.readings, *self._decoded.values()
        self._restored_arrays = [value for value in shared if isinstance(value, np.ndarray)]

    def decode_members(self, members: StateDict, owner: Any, path: str) -> None:
        for name, item in members.items():
            current = getattr(owner, name, None)
            if (value := self.decode(item, current, f"{path}.{name}")) is not current or (
                item is None
            ):
                object.__setattr__(owner, name, value)  # also in a frozen dataclass

    def decode(self, item: Any, current: Any, path: str) -> Any:
        if isinstance(item, np.ndarray):
            # It had its own memory, so it must not remain a view or an alias of another array.
            is_own = getattr(current, "base", None) is None and self._claim(current, np.ndarray)
            value = self._decode_array(item, current if is_own else None)
        elif isinstance(item, dict):
            value = self._decode_tagged(item, current, path)
        else:
            return item
        self._decoded[path] = value
        return value

    def _decode_array(self, saved: np.ndarray, current: Any) -> np.ndarray:
        """Write in place, which keeps views, unless that would change a restored array."""
        is_array = isinstance(current, np.ndarray)
        if not (is_array and (current.shape, current.dtype) == (saved.shape, saved.dtype)):
            return saved.copy()
        if not np.array_equal(current, saved, equal_nan=True):
            is_shared = any(np.shares_memory(current, array) for array in self._restored_arrays)
            if is_shared or not current.flags.writeable:
                return saved.copy()
            current[...] = saved
        self._restored_arrays.append(current)
        return current

    def _decode_tagged(self, item: StateDict, current: Any, path: str) -> Any:
        match tag := item["type"]:
            case "float":
                return float(item["text"])
            case "complex":
                return complex(item["text"])
            case "bytes":
                return bytes.fromhex(item["text"])
            case "scalar":
                return item["array"][0]
            case "view":
                return self._decode_array(item["array"], current)
            case "reference":
                return self._decoded[item["path"]]
            case "constant":
                if item["name"] not in (None, getattr(current, "__name__", None)):
                    raise _make_restore_error(path, f"the function {item['name']}")
                return current
            case "enum":
                return self._find_class(item, current, path)[item["name"]]
            case "tensor":
                return self._decode_tensor(item["array"], current, path)
            case "object":
                return self._decode_object(item, current, path)
        if "state" in item:
            template = _get_library_state(current)
            state = self.decode(item["state"], template and template[1], f"{path}.state")
            is_reusable = template is not None and template[0] == tag
            return _set_library_state(tag, state, current if is_reusable else None, path)
        if tag in _DICT_TYPES:
            return self._decode_dict(item, current, path)
        return self._decode_sequence(item, current, path)

    def _claim(self, current: Any, cls: type) -> bool:
        """Return whether `current` can be refilled in place, which is so only once."""
        is_free = type(current) is cls and id(current) not in self._restored_ids
        if is_free:
            self._restored_ids.add(id(current))
        return is_free

    def _decode_sequence(self, item: StateDict, current: Any, path: str) -> Any:
        old = list(current) if isinstance(current, list | tuple | deque) else []
        old += [None] * (len(item["items"]) - len(old))
        values: Iterable[Any] = (
            self.decode(saved, old[index], f"{path}[{index}]")
            for index, saved in enumerate(item["items"])
        )
        if item["type"] == "namedtuple":
            return self._find_class(item, current, path)._make(values)
        cls: Any = _SEQUENCE_TYPES[item["type"]]
        if cls in (tuple, frozenset):
            return cls(values)
        if getattr(current, "maxlen", None) != item.get("maxlen") or not self._claim(current, cls):
            current = deque(maxlen=item["maxlen"]) if cls is deque else cls()
        self._decoded[path] = current
        current.clear()
        (current.update if cls is set else current.extend)(values)
        return current

    def _decode_dict(self, item: StateDict, current: Any, path: str) -> Any:
        cls = _DICT_TYPES[item["type"]]
        old = dict(current) if isinstance(current, dict) else {}
        if not self._claim(current, cls):
            if cls is defaultdict:  # its factory is code
                raise _make_restore_error(path, "a defaultdict")
            current = cls()
        self._decoded[path] = current
        current.clear()
        for index, (saved_key, saved) in enumerate(item["items"]):
            key = self.decode(saved_key, None, f"{path}.keys[{index}]")
            current[key] = self.decode(saved, old.get(key), _get_item_path(path, key, index))
        return current

    def _decode_tensor(self, saved: np.ndarray, current: Any, path: str) -> Any:
        if (torch := sys.modules.get("torch")) is None:
            raise _make_restore_error(path, "a tensor")
        tensor = torch.tensor(saved)
        if not isinstance(current, torch.Tensor):
            return tensor
        is_alike = (current.shape, current.dtype) == (tensor.shape, tensor.dtype)
        if not (is_alike and self._claim(current, type(current))):
            return tensor.to(current.device)
        current.detach().copy_(tensor)
        return current

    def _decode_object(self, item: StateDict, current: Any, path: str) -> Any:
        # Format 1 did not record classes, and may have arrays of objects that have no state.
        if item["class"] is None and (current is None or _is_constant(current)):
            return current
        cls = type(current) if item["class"] is None else self._find_class(item, current, path)
        if not self._claim(current, cls):
            if item["class"] is None:
                return current
            current = SimpleNamespace() if cls is SimpleNamespace else object.__new__(cls)
        self._decoded[path] = current
        self.decode_members(item["attributes"], current, path)
        return current

    def _find_class(self, item: StateDict, current: Any, path: str) -> Any:
        """A checkpoint causes no import, and can name only classes of the task's own modules."""
        module_name, _, class_name = item["class"].partition(":")
        if type(current).__qualname__ == class_name:
            return type(current)
        if item["class"] == _get_class_name(SimpleNamespace()):
            return SimpleNamespace
        for name in sorted(self._task_modules):
            cls = getattr(sys.modules.get(name), class_name, None)
            if isclass(cls) and cls.__module__ in (module_name, name):
                return cls
        raise _make_restore_error(path, f"a {class_name}")


def _set_library_state(tag: str, state: Any, target: Any, path: str) -> Any:
    """Return `target` with `state`. A random generator is created if `target` is None."""
    if tag == "numpy_generator":
        classes = {cls.__name__: cls for cls in np.random.BitGenerator.__subclasses__()}
        target = target or np.random.Generator(classes[state["bit_generator"]]())
        target.bit_generator.state = state
    elif tag == "numpy_random_state":
        (target := target or np.random.RandomState()).set_state(state)
    elif tag == "python_random":
        (target := target or random.Random()).setstate(state)
    elif tag == "torch_generator":
        (target := target or sys.modules["torch"].Generator()).set_state(state)
    elif target is None:
        raise _make_restore_error(path, "an object with a state of its own")
    elif tag == "mujoco_data":
        mujoco.mj_setState(target.model, target, state, _DATA_STATE)
    elif tag == "state_arrays":
        load_arrays(target.get_state_arrays(), state, f"{path}/")
    else:
        target.load_state_dict(state)
    return target


def _make_restore_error(path: str, description: str) -> UsageError:
    return UsageError(
        f"Cannot restore {path}: it was {description}, and in a new task it is not. Create it in "
        "prepare(), or define state_dict() and load_state_dict()."
    )
