"""The kinds of term. A term is a function of a task, with parameters that settings can override."""

import copy
import inspect
import math
import sys
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar, ForwardRef, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from rlrobot.core.errors import UsageError, resolve_choice

NonNegative = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]

EVENT_MODES = "reset", "step"
_OPTION_TYPES: dict[str, Any] = {"enabled": bool, "noise": NonNegative, "interval_s": Positive}


class Term:
    """A function whose first argument is the task, with values for its keyword parameters."""

    # How errors name this kind of term, and the arguments that precede the function's parameters.
    label: ClassVar[str] = "term"
    arguments: ClassVar[tuple[str, ...]] = ("task",)

    def __init__(self, function: Callable[..., Any], /, **parameters: Any) -> None:
        self.function = function
        self.parameters = parameters
        # Settings that the task applies around the function, such as the noise of an observation.
        self.options: dict[str, Any] = {}

    @property
    def is_enabled(self) -> bool:
        """Whether the task runs the term."""
        return bool(self.options.get("enabled", True))

    def bind(self) -> Callable[..., Any]:
        """Return the function with its parameters applied."""
        return partial(self.function, **self.parameters) if self.parameters else self.function

    def get_parameters(self) -> dict[str, Any]:
        """Return the value of every parameter of the function, defaults included."""
        defaults = {
            name: parameter.default
            for name, parameter in self._declared_parameters.items()
            if parameter.default is not parameter.empty
        }
        return defaults | self.parameters

    def get_settings(self) -> dict[str, Any]:
        """Return the options and parameters that a run records: those that are TOML data."""
        options = {
            name: value
            for name, value in self.options.items()
            if (name, value) not in (("enabled", True), ("noise", 0))
        }
        values = {name: to_toml(value) for name, value in (options | self.get_parameters()).items()}
        return {name: value for name, value in values.items() if value is not None}

    def list_setting_names(self) -> list[str]:
        """Return the names of the options and parameters that can be overridden."""
        return list(self.options | self._declared_parameters | self.parameters)

    def override(self, name: str, values: Mapping[str, Any]) -> Self:
        """Return a copy with `values` for its options and parameters. Errors call it `name`."""
        term, current = copy.copy(self), self.options | self.get_parameters()
        term.options, term.parameters = dict(self.options), dict(self.parameters)
        for key, value in values.items():
            key = resolve_choice(
                f"parameter of the {self.label} {name!r}:", key, self.list_setting_names()
            )
            target = term.options if key in self.options else term.parameters
            if repr(to_toml(value)) != repr(to_toml(current.get(key))):
                target[key] = self._validate(name, key, value, current.get(key))
        term._require_signature(name)
        return term

    @cached_property
    def _signature(self) -> inspect.Signature | None:
        try:
            if sys.version_info >= (3, 14):  # an annotation may name what is not imported
                from annotationlib import Format

                return inspect.signature(self.function, annotation_format=Format.FORWARDREF)
            else:
                return inspect.signature(self.function)
        except (TypeError, ValueError):  # some compiled functions have none
            return None

    @property
    def _declared_parameters(self) -> dict[str, inspect.Parameter]:
        parameters = list(self._signature.parameters.values()) if self._signature else []
        return {
            parameter.name: parameter
            for parameter in parameters[len(self.arguments) :]
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        }

    def _require_signature(self, name: str) -> None:
        expected = f"The {self.label} {name!r} must be a function of ({', '.join(self.arguments)})"
        if not callable(self.function):
            raise UsageError(f"{expected}, not {self.function!r}.")
        try:
            if self._signature:
                self._signature.bind(*self.arguments, **self.parameters)
        except TypeError as error:
            raise UsageError(f"{expected} and its parameters: {error}.") from None

    def _validate(self, name: str, key: str, value: Any, default: Any) -> Any:
        """Convert `value` to the parameter's annotated type, or else to that of its default."""
        declared = self._declared_parameters.get(key)
        annotation = declared.annotation if declared else inspect.Parameter.empty
        if key in self.options:
            annotation = _OPTION_TYPES[key]
        elif annotation is inspect.Parameter.empty or isinstance(annotation, str | ForwardRef):
            types = {bool: bool, int: int | float, float: float, str: str, tuple: tuple, list: list}
            annotation = types.get(type(default), Any)
        if isinstance(default, np.ndarray):
            return np.asarray(self._convert(name, key, value, list))
        return self._convert(name, key, value, annotation)

    def _convert(self, name: str, key: str, value: Any, annotation: Any) -> Any:
        config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
        try:
            converted = TypeAdapter(annotation, config=config).validate_python(value)
            if isinstance(converted, bool) or not isinstance(value, bool):
                return converted
            reason = "it is not a true-or-false setting"
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise UsageError(f"{key} = {value!r} of the {self.label} {name!r}: {reason}.")


class ObservationTerm(Term):
    """An input of the actor or the critic: `function(task)` is (num_envs,) or (num_envs, size).

    The actor's copy gets uniform noise of half-width `noise`, and `bias(task)`, which has the
    same shape as the value. The critic's copy gets neither. With `optional=True`, the term is
    used only if a setting lists it.
    """

    label = "observation term"

    def __init__(
        self,
        function: Callable[..., Any],
        /,
        *,
        noise: float = 0.0,
        bias: Callable[[Any], np.ndarray] | None = None,
        optional: bool = False,
        **parameters: Any,
    ) -> None:
        super().__init__(function, **parameters)
        self.options = {"noise": noise}
        self.bias, self.is_optional = bias, optional


class RewardTerm(Term):
    """A key of `Task.rewards` with a `name` or parameters: `function(task)` is (num_envs,)."""

    label = "reward term"

    def __init__(
        self, function: Callable[..., Any], /, *, name: str | None = None, **parameters: Any
    ) -> None:
        super().__init__(function, **parameters)
        own_name = name or getattr(function, "__name__", None)
        # A term with no name of its own gets a number if another term has the same one.
        self.is_anonymous = own_name in (None, "<lambda>")
        inner = function.func if isinstance(function, partial) else function
        self.__name__: str = own_name or getattr(inner, "__name__", None) or type(inner).__name__

    def __call__(self, task: Any) -> np.ndarray:
        return self.function(task, **self.parameters)


class TerminationTerm(Term):
    """A condition that ends an episode: `function(task)` is a (num_envs,) boolean mask.

    With `truncates=True` the episode is truncated, so that its last value is bootstrapped.
    """

    label = "termination term"

    def __init__(
        self,
        function: Callable[..., Any],
        /,
        *,
        truncates: bool = False,
        enabled: bool = True,
        **parameters: Any,
    ) -> None:
        super().__init__(function, **parameters)
        self.options = {"enabled": enabled}
        self.truncates = truncates


class EventTerm(Term):
    """A change to the model or the state, made by `function(task, env_ids)`.

    `mode` is "reset" or "step". A step event runs at every step, or at random times that are
    `interval_s` seconds apart on average. An event with `required=True` is part of the task, not
    domain randomization, and cannot be disabled. `symmetric=True` states that an event and its
    mirror image are equally likely, which the check of the task's symmetry cannot tell.
    """

    label = "event term"
    arguments = "task", "env_ids"

    def __init__(
        self,
        function: Callable[..., Any],
        /,
        *,
        mode: Literal["reset", "step"] = "reset",
        interval_s: float | None = None,
        enabled: bool = True,
        required: bool = False,
        symmetric: bool = False,
        **parameters: Any,
    ) -> None:
        super().__init__(function, **parameters)
        self.mode, self.is_required = resolve_choice("event mode", mode, EVENT_MODES), required
        self.is_symmetric = symmetric or getattr(function, "is_symmetric", False)
        self.options = {} if required else {"enabled": enabled}
        if interval_s is not None:
            if self.mode != "step":
                raise UsageError(f'An event with interval_s={interval_s} needs mode="step".')
            self.options["interval_s"] = interval_s


class CommandTerm(Term):
    """A goal: `function(task, env_ids)` samples it, as an array of shape (len(env_ids), *shape).

    It is sampled at each reset, before the events or after the one named `after`, and again at
    random times that are `interval_s` seconds apart on average. `update(task)` may change it in
    place before each observation. Its value is `task.command_values[name]`.
    """

    label = "command term"
    arguments = "task", "env_ids"

    def __init__(
        self,
        function: Callable[..., Any],
        /,
        *,
        shape: tuple[int, ...] = (),
        interval_s: float | None = None,
        after: str | None = None,
        update: Callable[[Any], None] | None = None,
        **parameters: Any,
    ) -> None:
        super().__init__(function, **parameters)
        self.options = {"interval_s": interval_s}
        self.shape, self.after, self.update = tuple(shape), after, update

    def without_resampling(self) -> Self:
        """Return a copy that is sampled only at a reset."""
        term = copy.copy(self)
        term.options = {"interval_s": None}
        return term


def mark_symmetric[Function: Callable[..., Any]](function: Function) -> Function:
    """Return the event `function`, which then implies `symmetric=True` in its `EventTerm`."""
    function.is_symmetric = True  # type: ignore[attr-defined]
    return function


def to_toml(value: Any) -> Any:
    """Return `value` as finite numbers, text and lists of them, or None if it is not such data."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        items = [to_toml(item) for item in value]
        return None if None in items else items
    is_finite_float = type(value) is float and math.isfinite(value)
    return value if is_finite_float or type(value) in (bool, int, str) else None


def require_shape(value: Any, shape: tuple[int, ...], source: str) -> np.ndarray:
    """Return `value` as a numeric array of `shape`, or raise a `UsageError` that names `source`."""
    try:
        array = np.asarray(value)
    except ValueError:  # rows of different lengths
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise UsageError(f"{source} returned {value!r:.60}; expected an array of shape {shape}.")
    if array.shape != shape:
        raise UsageError(f"{source} returned an array of shape {array.shape}; expected {shape}.")
    return array


def require_rows(value: Any, num_envs: int, source: str, allow_vector: bool = False) -> np.ndarray:
    """Return `value` as a (num_envs, size) array, or as (num_envs,) if `allow_vector`."""
    shape = getattr(value, "shape", ())
    if shape[:1] != (num_envs,) or len(shape) not in ((1, 2) if allow_vector else (2,)):
        actual = (
            f"an array of shape {tuple(shape)}" if hasattr(value, "shape") else f"{value!r:.60}"
        )
        expected = f"({num_envs},) or " * allow_vector + f"({num_envs}, size)"
        raise UsageError(f"{source} returned {actual}; expected an array of shape {expected}.")
    return require_shape(value, tuple(shape), source)
