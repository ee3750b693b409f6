"""`rlrobot.settings`: the resolved settings as commented TOML."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import BaseModel

from rlrobot.agents.devices import find_device
from rlrobot.agents.registry import get_agent_class
from rlrobot.mdp.registry import Environment, find_environment, get_task_class
from rlrobot.runs import files
from rlrobot.runs.config import SECTIONS, Overrides, RunConfig, resolve_config


def settings(
    env: Environment | Path,
    agent: str | None = None,
    *,
    preset: str | None = None,
    device: str = "auto",
    terrain: str | Sequence[str] | None = None,
    config: str | Path | None = None,
    set: Overrides = (),
) -> str:
    """Return the settings that `train` would use, as commented TOML for its `config`.

    Args:
        env, agent, preset, device, terrain, config, set: As for `train`.
    """
    env, arguments = find_environment(env), {"agent": agent, "preset": preset, "terrain": terrain}
    run_config = resolve_config(env, arguments, config, set, find_device(device).type)
    task_settings, task_class = run_config.task, get_task_class(run_config.env)
    if run_config.is_walker:  # the file may be saved anywhere
        task_settings = files.replace_paths(task_settings, Path.absolute)

    document = tomlkit.document()
    values = run_config.model_dump(exclude_none=True, exclude={*SECTIONS})
    _add_settings(document, values, RunConfig)
    for name, values, settings_class in (
        ("learning", run_config.learning, get_agent_class(run_config.agent).Settings),
        ("task", task_settings, task_class.Settings if task_class else BaseModel),
    ):
        _add_settings(table := tomlkit.table(), values, settings_class)
        document.add(tomlkit.nl()).add(name, table)
    return tomlkit.dumps(document)


def _add_settings(table: Any, values: Mapping[str, Any], settings_class: type[BaseModel]) -> None:
    """Add each setting under its description. One without a value is commented out."""
    names = [name for name in {**settings_class.model_fields, **values} if name not in SECTIONS]
    # In TOML, a table's own keys precede its subtables.
    for name in sorted(names, key=lambda name: _is_table(values.get(name))):
        comment = " ".join(_get_description(settings_class, name).split())
        if _is_table(value := values.get(name)):
            subtable = tomlkit.table()
            if comment:
                subtable.add(tomlkit.comment(comment))
            subtable.update(values[name])
            table.add(name, subtable)
            continue
        if comment:
            table.add(tomlkit.comment(comment))
        if value is None:
            table.add(tomlkit.comment(f"{name} ="))
        else:
            table.add(name, tomlkit.inline_table() if value == {} else value)


def _is_table(value: Any) -> bool:
    return isinstance(value, Mapping) and bool(value)


def _get_description(settings_class: type[BaseModel], name: str) -> str:
    """A subclass that only changes a default inherits the description."""
    classes = [base for base in settings_class.__mro__ if issubclass(base, BaseModel)]
    fields = [base.model_fields[name] for base in classes if name in base.model_fields]
    return next((field.description for field in fields if field.description), "")
