"""Exceptions for invalid input, and helpers that validate names and ranges."""

import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

MAX_LISTED_NAMES = 30


class UsageError(ValueError):
    """The input is invalid. The command line prints only the message and exits with status 2."""


class DivergenceError(UsageError):
    """The losses, gradients or actions of a run have grown without bound or become NaN."""


def describe_error(error: BaseException) -> str:
    """Return `error` as one line. Unless it is a `UsageError`, add its type and source line."""
    message = " ".join(str(error).split())
    if isinstance(error, UsageError):
        return message
    frames = traceback.extract_tb(error.__traceback__)
    has_source = frames and not frames[-1].filename.startswith("<")
    source = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if has_source else ""
    return f"{type(error).__name__}: {message}{source}"


def make_unknown_name_error(category: str, name: str, valid_names: Iterable[str]) -> UsageError:
    """Return the error for an unknown `name`, with its closest matches in `valid_names`.

    `category` says what was named, such as "agent" or "setting".
    """
    by_lower_case = {option.lower(): option for option in valid_names}
    close_matches = [
        by_lower_case[match] for match in get_close_matches(name.lower(), by_lower_case)
    ]
    if close_matches:
        hint = f"Did you mean {' or '.join(close_matches)}?"
    elif by_lower_case:
        hint = f"Choose from {', '.join(list(by_lower_case.values())[:MAX_LISTED_NAMES])}."
    else:
        hint = "There are none to choose from."
    return UsageError(f"Unknown {category} {name!r}. {hint}")


def make_no_terrain_error(env: str) -> UsageError:
    """Return the error for a terrain that was requested in `env`, which has none."""
    return UsageError(
        f"{env} has no terrain. Only rlrobot's legged robots do, such as Quadruped-v0. Its door "
        "and carts can be evaluated with other physics, as in --terrain mass:2."
    )


def resolve_choice(category: str, name: str, valid_names: Iterable[str]) -> str:
    """Return the entry of `valid_names` that `match_name` finds, or raise `UsageError`."""
    options = list(valid_names)
    if (match := match_name(name, options)) is None:
        raise make_unknown_name_error(category, name, options)
    return match


def normalize_name(name: str) -> str:
    """Return `name` stripped, in lower case and with underscores for hyphens."""
    return name.strip().lower().replace("-", "_")


def match_name(name: str, valid_names: Iterable[str]) -> str | None:
    """Return `name` if it is valid, or else the valid name that normalizes to the same text."""
    normalized = normalize_name(name)
    matches = [option for option in valid_names if normalize_name(option) == normalized]
    return name if name in matches else next(iter(matches), None)


def require_range(name: str, value: float, low: float, high: float) -> None:
    """Raise `UsageError`, naming the parameter `name`, unless `low <= value <= high`."""
    if not low <= value <= high:
        raise UsageError(f"{name} must be from {low:,} to {high:,}, not {value}.")
