"""Typed settings, whose errors name the key and its valid values."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from inspect import isclass
from pathlib import Path
from typing import Any, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from rlrobot.core.errors import UsageError, make_unknown_name_error, match_name

_BOUNDS = {
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
}
_BOUND_ERRORS = {"greater_than", "greater_than_equal", "less_than", "less_than_equal"}


class Settings(BaseModel):
    """Base of all settings: immutable, finite, and with no unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _match_keys(cls, values: Any) -> Any:
        """Accept a field's name in any letter case, and with hyphens for underscores."""
        if not isinstance(values, Mapping):
            return values
        matched: dict[str, Any] = {}
        for key, value in values.items():
            name = key if key in cls.model_fields else match_name(str(key), cls.model_fields) or key
            if name in matched:
                raise ValueError(f"{name} is given twice. Keep one.")
            matched[name] = value
        return matched

    @field_validator("*", mode="before")
    @classmethod
    def _reject_bool_for_number(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and annotation not in (bool, bool | None):
            raise ValueError("it is not a true-or-false setting")
        return value

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Return the validated settings, or raise a `UsageError` that names the key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UsageError(cls._format_error(_select_error(error))) from None

    @classmethod
    def read(cls, path: Path) -> Self:
        """Return the settings in a TOML file. An error names the file and the key's line."""
        try:
            return cls.model_validate(read_toml(path))
        except ValidationError as error:
            details = _select_error(error)
            raise UsageError(
                f"{path}{_locate_line(path, details['loc'])}: {cls._format_error(details)}"
            ) from None

    @classmethod
    def _find_settings_class(cls, key_path: Sequence[str | int]) -> type["Settings"]:
        """Return the innermost settings class along `key_path`."""
        settings_class = cls
        for key in key_path:
            if field := settings_class.model_fields.get(str(key)):
                registry = (field.annotation, *get_args(field.annotation))
                inner = [
                    annotation
                    for annotation in registry
                    if isclass(annotation) and issubclass(annotation, Settings)
                ]
                settings_class = inner[0] if inner else settings_class
        return settings_class

    @classmethod
    def _format_error(cls, error: ErrorDetails) -> str:
        error_type, value = error["type"], error["input"]
        reason = error["msg"].removeprefix("Value error, ")
        if not error["loc"]:
            return reason
        key = ".".join(map(str, error["loc"]))
        *outer, name = error["loc"]
        if error_type == "extra_forbidden":
            return str(
                make_unknown_name_error(
                    "setting", str(name), cls._find_settings_class(outer).model_fields
                )
            )
        if error_type == "missing":
            return f"{key} is missing."
        if error_type in _BOUND_ERRORS:
            name = next(part for part in reversed(error["loc"]) if isinstance(part, str))
            schema = cls._find_settings_class(outer).model_json_schema()["properties"].get(name, {})
            schema = schema.get("anyOf", [schema])[0]
            schema = schema.get("items", schema)
            bounds = [f"{words} {schema[end]:,}" for end, words in _BOUNDS.items() if end in schema]
            if bounds:
                return f"{key} must be {' and '.join(bounds)}, not {value!r}."
        if error_type == "float_type" and isinstance(value, list):
            reason = "it must be one number, written with a decimal point"
        return f"{key} = {value!r}: {reason}."


def _select_error(error: ValidationError) -> ErrorDetails:
    """Prefer an unknown key: a misspelled key is also reported as a missing one."""
    return min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")


def _locate_line(path: Path, key_path: Sequence[str | int]) -> str:
    """Return ", line N" for `key_path`, each of whose keys is sought after the previous one."""
    text, position = re.sub(r"(?m)^[ \t]*#.*", "", path.read_text(encoding="utf-8-sig")), 0
    for key in (part for part in key_path if isinstance(part, str)):
        match = re.compile(rf"(?<![\w-]){re.escape(key)}[\"']?\s*[=.\]]", re.I).search(
            text, position
        )
        position = match.start() if match else position
    return f", line {text.count(chr(10), 0, position) + 1}" if position else ""


def make_range_validator(low: float, high: float) -> AfterValidator:
    """Return the annotation for a `Range` that must lie within `low` and `high`."""

    def check_range(bounds: tuple[float, float]) -> tuple[float, float]:
        if not low <= bounds[0] <= bounds[1] <= high:
            raise ValueError(f"it must be [low, high], in that order, within {low} to {high}")
        return bounds

    return AfterValidator(check_range)


Range = tuple[float, float]
KeyPath = tuple[str, ...]


def to_tuple(value: Any) -> Any:
    """Return a scalar `value` as a tuple of one, and any other value unchanged."""
    return (value,) if isinstance(value, str | int | float) else value


def to_range(value: Any) -> Any:
    """Return a number as the range (value, value), and any other value unchanged."""
    return (value, value) if type(value) in (int, float) else value


def flatten_table(table: Mapping[str, Any], prefix: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the path of keys to each value of nested tables, with the keys as they are written.

    A dot separates keys in a section's or a setting's name, but not within a setting's own table.
    """
    for key, value in table.items():
        if not isinstance(key, str):
            raise UsageError(f"The keys of settings must be text, not {key!r}.")
        path = (*prefix, *(map(str.strip, key.split(".")) if len(prefix) < 2 else [key]))
        if not isinstance(value, Mapping):
            yield path, value
        elif value:
            yield from flatten_table(value, path)
        elif len(path) > 1:  # an empty table is a value, but an empty section is not
            yield path, {}


def read_toml(path: Path) -> dict[str, Any]:
    """Return the table in a UTF-8 TOML file, which may have a byte-order mark."""
    try:
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        # Quoted in ASCII, so that a pasted curly quote or no-break space shows itself.
        match = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(match[1]) - 1 if match else -1]
        raise UsageError(f"{path} is not valid TOML: {error}, in {line[:200]!a}.") from None
