"""The terms that a task class declares, with the task's settings applied to them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from rlrobot.core.errors import UsageError, match_name, resolve_choice
from rlrobot.core.settings import Settings
from rlrobot.mdp.terms import (
    CommandTerm,
    EventTerm,
    ObservationTerm,
    RewardTerm,
    Term,
    TerminationTerm,
    to_toml,
)

MAX_HISTORY_STEPS = 1000
# The keys of the setting `terms`. Each is also the class attribute that declares such terms.
TERM_CLASSES: dict[str, type[Term]] = {
    "observations": ObservationTerm,
    "rewards": RewardTerm,
    "terminations": TerminationTerm,
    "events": EventTerm,
    "commands": CommandTerm,
}
_INPUT_PATTERN = re.compile(r"(.*?)\s*(?:\[-(\d{1,9})\])?")


def _split_names(value: Any) -> Any:
    if isinstance(value, str):
        return tuple(name.strip() for name in value.split(",") if name.strip())
    return value


Names = Annotated[tuple[str, ...], BeforeValidator(_split_names)]


class TaskSettings(Settings):
    """The settings that every task has."""

    physics_step_s: float = Field(0.005, ge=0.0001, le=0.005)
    """MuJoCo's time step. It must divide the control period."""
    control_period_s: float | None = Field(None, ge=0.0001, le=1)
    """The time between two actions, if it is not the task's own."""
    observations: Names | None = None
    """The actor's observation terms, in order. NAME[-k] is a term's value k steps ago."""
    critic_observations: Names | None = None
    """The critic's further observation terms. It also gets default ones that the actor lacks."""
    reward: dict[str, float] = {}
    """Weights that replace those of the task's reward terms, by name."""
    terms: dict[str, dict[str, dict[str, Any]]] = {}
    """The parameters of each term, as KIND.NAME.PARAMETER."""


@dataclass
class TermConfig:
    """A task's terms by name, and the inputs of its actor and critic, as NAME or NAME[-k]."""

    observations: dict[str, ObservationTerm]
    rewards: dict[str, RewardTerm]
    terminations: dict[str, TerminationTerm]
    events: dict[str, EventTerm]
    commands: dict[str, CommandTerm]
    actor_inputs: list[str]
    critic_inputs: list[str]
    # The actor's inputs under the default settings. The critic gets those that the actor lacks.
    default_inputs: list[str]
    # A factor on the actor's observation noise. None turns both noise and bias off.
    noise_scale: float | None = 1.0


def parse_input(text: str) -> tuple[str, int]:
    """Return the term's name and its age in control steps, for NAME or NAME[-k]."""
    match = _INPUT_PATTERN.fullmatch(text.strip())
    return (match[1], int(match[2] or 0)) if match else (text, 0)


def format_input(name: str, age: int) -> str:
    """Return NAME for an `age` of 0 control steps, or else NAME[-age]."""
    return f"{name}[-{age}]" if age else name


def name_reward_terms(functions: Iterable[Any]) -> dict[str, RewardTerm]:
    """Return each of `functions` as a term, in order, under a distinct name.

    Lambdas, partials and callable objects whose name is taken get the suffix _2, _3 and so on.
    """
    terms = [item if isinstance(item, RewardTerm) else RewardTerm(item) for item in functions]
    reserved = {term.__name__ for term in terms if not term.is_anonymous}
    named: dict[str, RewardTerm] = {}
    for term in terms:
        name, number = term.__name__, 1
        while term.is_anonymous and (name in reserved or name in named):
            number += 1
            name = f"{term.__name__}_{number}"
        if name in named:
            raise UsageError(
                f"Two reward terms are named {name!r}. Remove one, or rename it with "
                "RewardTerm(function, name=...)."
            )
        named[name] = term
    return named


def resolve_terms(task_class: type, settings: TaskSettings) -> TermConfig:
    """Return the terms of `task_class` under `settings`, or raise a `UsageError` that names one."""
    terms: dict[str, Any] = {kind: _get_declared_terms(task_class, kind) for kind in TERM_CLASSES}
    overrides: dict[tuple[str, str], dict[str, Any]] = {}
    for kind_key, tables in settings.terms.items():
        kind = resolve_choice("kind of term", kind_key, TERM_CLASSES)
        for key, table in tables.items():
            if table := _drop_inherited(task_class, kind, key, terms[kind], table):
                name = resolve_choice(TERM_CLASSES[kind].label, key, terms[kind])
                overrides.setdefault((kind, name), {}).update(table)
    for kind, by_name in terms.items():
        for name, term in by_name.items():
            by_name[name] = term.override(name, overrides.get((kind, name), {}))

    observations = terms["observations"]
    actor, critic = (
        [name for name in getattr(task_class, group) if not observations[name].is_optional]
        for group in ("observations", "critic_observations")
    )
    config = TermConfig(
        **terms,
        actor_inputs=_resolve_inputs("observations", settings.observations, actor, observations),
        critic_inputs=_resolve_inputs(
            "critic_observations", settings.critic_observations, critic, observations
        ),
        default_inputs=actor,
    )
    if actor and not config.actor_inputs:
        raise UsageError(f"observations is empty. Choose from {', '.join(observations)}.")
    return config


def record_terms(task_class: type, config: TermConfig) -> dict[str, Any]:
    """Return the values of the settings that spell out `config`, the terms of `task_class`."""
    tables: dict[str, dict[str, Any]] = {}
    for kind in TERM_CLASSES:
        declared = _get_declared_terms(task_class, kind)
        for name, term in getattr(config, kind).items():
            table = term.get_settings()
            if term.is_enabled and not declared[name].is_enabled:
                table = {"enabled": True} | table
            # Other settings list the names of these two kinds.
            if table or kind not in ("observations", "rewards"):
                tables.setdefault(kind, {})[name] = table
    has_critic_terms = bool(config.critic_inputs or task_class.critic_observations)  # type: ignore[attr-defined]
    return {
        "observations": tuple(config.actor_inputs) or None,
        "critic_observations": tuple(config.critic_inputs) if has_critic_terms else None,
        "terms": tables,
    }


def _get_declared_terms(task_class: type, kind: str) -> dict[str, Any]:
    if kind == "rewards":
        return name_reward_terms(getattr(task_class, kind, {}))
    term_class, terms = TERM_CLASSES[kind], {}
    for attribute in (kind, "critic_observations") if kind == "observations" else (kind,):
        declared = getattr(task_class, attribute, {})
        source = f"{task_class.__name__}.{attribute}"
        if not isinstance(declared, Mapping):
            raise UsageError(f"{source} must be a dict of terms by name, not {declared!r:.60}.")
        for name, term in declared.items():
            if not (isinstance(name, str) and name.isidentifier()):
                raise UsageError(f"The keys of {source} must be identifiers, not {name!r}.")
            if name in terms:
                raise UsageError(
                    f"The observation term {name!r} is in both observations and "
                    "critic_observations. Keep one: the critic sees the actor's terms too."
                )
            if isinstance(term, Term) and not isinstance(term, term_class):
                raise UsageError(
                    f"{source}[{name!r}] is a {type(term).__name__}, not {term_class.__name__}."
                )
            terms[name] = term if isinstance(term, term_class) else term_class(term)
    return terms


def _drop_inherited(
    task_class: type, kind: str, name: str, terms: Mapping[str, Term], table: Mapping[str, Any]
) -> dict[str, Any]:
    """Drop a base class's defaults for a term that `task_class` has removed or replaced.

    A run's settings then also apply to a subclass of its task.
    """
    if not table:
        return {}
    match = match_name(name, terms)
    valid_keys = terms[match].list_setting_names() if match else []
    remaining = dict(table)
    for base in task_class.__mro__[1:] if table.keys() - set(valid_keys) else ():
        if term := _get_declared_terms(base, kind).get(name):
            for key, default in term.get_settings().items():
                if key not in valid_keys and to_toml(remaining.get(key)) == default:
                    del remaining[key]
    return remaining


def _resolve_inputs(
    setting: str, texts: Sequence[str] | None, default: list[str], terms: Mapping[str, Term]
) -> list[str]:
    if texts is None:
        return list(default)
    inputs: list[str] = []
    for name, age in map(parse_input, texts):
        if not terms:
            raise UsageError(
                f"{setting} lists {name!r}, but this task has no observation terms. It defines "
                "observe() instead."
            )
        text = format_input(resolve_choice(ObservationTerm.label, name, terms), age)
        if age > MAX_HISTORY_STEPS:
            raise UsageError(f"{setting} lists {text}; the limit is {MAX_HISTORY_STEPS} steps ago.")
        if text in inputs:
            raise UsageError(f"{setting} lists {text!r} twice. Keep one.")
        inputs.append(text)
    return inputs
