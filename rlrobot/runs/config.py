"""A run's complete settings, resolved from the preset, the task, a file and the arguments."""

import copy
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import tomli_w
from pydantic import Field, model_validator

from rlrobot.agents.registry import AGENTS, find_agent, get_agent_class
from rlrobot.core.errors import (
    UsageError,
    make_no_terrain_error,
    match_name,
    resolve_choice,
)
from rlrobot.core.settings import KeyPath, Settings, flatten_table, read_toml
from rlrobot.mdp.factory import MAX_SEED
from rlrobot.mdp.registry import Environment, get_env_name, get_task_class, is_robot_file
from rlrobot.mdp.third_party import match_argument_name
from rlrobot.robots import ROBOT_ENV_ID
from rlrobot.runs import files
from rlrobot.runs.defaults import get_fast_defaults, get_vector_env_defaults
from rlrobot.runs.foreign_keys import make_unknown_setting_error

DEFAULT_SECONDS = 90.0
PRESETS = "fast", "paper"
SECTIONS = "learning", "task"

Overrides = Mapping[str, Any] | Sequence[str] | str


class RunConfig(Settings):
    """The contents of a run's settings.toml."""

    env: str
    """The environment. `train` takes it from its own argument instead."""
    agent: str = "sac"
    """The learning algorithm, to which the [learning] section belongs."""
    preset: str = "fast"
    """fast or paper. It supplies the [learning] settings that are not given."""
    seed: int = Field(0, ge=0, le=MAX_SEED)
    """With a step budget, the seed fixes the result."""
    steps: int | None = Field(None, ge=1, le=10**12)
    """Budget in environment steps, instead of seconds."""
    seconds: float | None = Field(None, gt=0, le=10**8)
    """Budget in training time, instead of steps."""
    start_from: str | None = None
    """A run whose policy is fine-tuned."""
    uncompiled_steps: int | None = Field(None, ge=0, le=10**12)
    """Steps before compiled code takes over. By default, those taken while the compiler runs."""
    learning: dict[str, Any] = {}
    task: dict[str, Any] = {}

    @model_validator(mode="after")
    def _require_one_budget(self) -> Self:
        if self.steps and self.seconds:
            raise ValueError("Give either steps or seconds, not both.")
        return self

    @property
    def is_walker(self) -> bool:
        """Whether `task` holds the settings of the locomotion task."""
        return {"course", "terrain_seed"} <= self.task.keys()

    @property
    def is_task(self) -> bool:
        """Whether `task` holds a `Task`'s settings, not a third-party environment's arguments."""
        return {"physics_step_s", "reward"} <= self.task.keys()

    @property
    def env_name(self) -> str:
        """The environment's id, or the name of its robot's file."""
        return Path(self.task["robot"]).name if self.env == ROBOT_ENV_ID else self.env

    def get_env_label(self, env: Environment) -> str:
        """Return the name under which results in `env` are shown."""
        return self.env_name if env == self.env else get_env_name(env)

    def get_portable_task(self) -> dict[str, Any]:
        """Return `task` with a walker's files relative to the run directory."""
        return files.make_portable(self.task) if self.is_walker else self.task

    def to_toml(self) -> str:
        """Return the text of settings.toml."""
        task = self.get_portable_task()
        try:
            return tomli_w.dumps(self.model_dump(exclude_none=True) | {"task": task})
        except TypeError as error:
            raise UsageError(f"Settings must be numbers, text or lists of them: {error}.") from None


def resolve_config(
    env: Environment,
    arguments: Mapping[str, Any],
    config: str | Path | None,
    overrides: Overrides,
    device_type: str,
) -> RunConfig:
    """Return the complete settings of a new run on a device of `device_type`.

    Later sources win: the preset, the task's defaults, the file `config`, `overrides`, `arguments`.
    """
    config_path = Path(config).expanduser() if config else None
    file_entries = list(flatten_table(read_toml(config_path))) if config_path else []
    named_arguments = {key: value for key, value in arguments.items() if value is not None}
    if is_robot_file(env):
        named_arguments["robot"], env = env, ROBOT_ENV_ID
    explicit = [*flatten_table(_parse_overrides(overrides)), *flatten_table(named_arguments)]

    values, explicit_values = _select_top_level(file_entries), _select_top_level(explicit)
    if explicit_values.keys() & {"steps", "seconds"}:
        values |= {"steps": None, "seconds": None}
    run_config = RunConfig.parse(values | explicit_values | {"env": get_env_name(env)})
    agent_name = _find_agent(run_config.agent, may_import="agent" in explicit_values)
    preset = resolve_choice("preset", run_config.preset, PRESETS)
    agent, task = get_agent_class(agent_name), get_task_class(env)

    learning_fields = agent.Settings.model_fields
    sections: dict[str, dict[str, Any]] = {"learning": {}, "task": {}}
    resolved = [(_resolve_key(path, learning_fields, env), value) for path, value in file_entries]
    if config_path:
        _require_unique([path for path, _ in resolved], config_path)
    for path, value in resolved:
        _set_value(sections, path, value)
    if config_path and task and "terrain_seed" in task.Settings.model_fields:
        # Paths in the file are relative to the file, not to the working directory.
        sections["task"] = files.replace_paths(
            sections["task"], lambda file: config_path.parent / file
        )
    is_gains_table_given = "input_gains" in sections["learning"]
    for path, value in explicit:
        _set_value(sections, _resolve_key(path, learning_fields, env), value)

    task_defaults = None
    if task:
        settings = task.configure(sections["task"])
        if suite := task.trials(settings):
            suite.get_training_sweeps()  # reports an invalid terrain before anything is built
        sections["task"] = settings.model_dump(exclude_none=True)
        sections["task"]["reward"] = task.get_reward_weights(settings)
        task_defaults = task.get_default_hyperparameters(settings)

    learning = dict(agent.presets.get(preset, {}))
    if preset == "fast":
        learning |= get_fast_defaults(agent_name, env, sections["task"], task_defaults, device_type)
    if not task:
        defaults = agent.Settings.parse(learning).model_dump()
        learning |= get_vector_env_defaults(env, sections["task"], defaults)
    if "discount" in sections["learning"]:
        learning.pop("late_discount", None)  # an explicit discount is constant
    gains = sections["learning"].get("input_gains")
    if gains and isinstance(gains, dict) and not is_gains_table_given:  # a file's table is complete
        sections["learning"]["input_gains"] = learning.get("input_gains", {}) | gains
    sections["learning"] = agent.Settings.parse(learning | sections["learning"]).model_dump()
    budget = {} if run_config.steps or run_config.seconds else {"seconds": DEFAULT_SECONDS}
    run_config = run_config.model_copy(
        update={"agent": agent_name, "preset": preset, **budget, **sections}
    )
    run_config.to_toml()  # so that nothing is trained that could not be saved
    return run_config


def override_task(
    env: Environment, task: Mapping[str, Any], overrides: Overrides
) -> tuple[dict[str, Any], dict[KeyPath, Any]]:
    """Return the settings `task` of `env` after `overrides`, and each overridden path's value."""
    sections, changed = {"task": copy.deepcopy(dict(task))}, {}
    for written_path, value in flatten_table(_parse_overrides(overrides)):
        path = written_path
        if len(path) == 1 or not match_name(path[0], SECTIONS):
            path = "task", *path
        if match_name(path[0], SECTIONS) != "task":
            raise UsageError(f"{'.'.join(path)} is a setting of training, not of the environment.")
        path = _resolve_key(path, {}, env)
        _set_value(sections, path, value)
        changed[path[1:]] = value
    return sections["task"], changed


def _match_top_level(path: KeyPath) -> str | None:
    names = RunConfig.model_fields.keys() - set(SECTIONS)
    return match_name(path[0], names) if len(path) == 1 else None


def _select_top_level(pairs: Sequence[tuple[KeyPath, Any]]) -> dict[str, Any]:
    return {name: value for path, value in pairs if (name := _match_top_level(path))}


def _find_agent(name: str, may_import: bool) -> str:
    """A settings file may come from an untrusted run, so it never causes an import."""
    if may_import:
        return find_agent(name)
    try:
        return resolve_choice("agent", name.rpartition(":")[2], AGENTS)
    except UsageError as error:
        raise UsageError(f"{error} Name an agent of your own with --agent MODULE:NAME.") from None


def _resolve_key(path: KeyPath, learning_fields: Mapping[str, Any], env: Environment) -> KeyPath:
    """Return `path` with its section, and with the spelling of the setting that it names."""
    if name := _match_top_level(path):
        return (name,)
    task = get_task_class(env)
    fields = {
        "learning": learning_fields,
        "task": task.Settings.model_fields if task else {},
    }
    if len(path) > 1 and (section := match_name(path[0], SECTIONS)):
        name, *rest = path[1:]
    else:
        name, *rest = path
        section = next((key for key in SECTIONS if match_name(name, fields[key])), None)
    if section == "task" and not task:
        return section, match_argument_name(env, name), *rest
    if section is None or not match_name(name, fields[section]):
        if match_name(name, ["terrain"]) and "terrain" not in fields["task"]:
            raise make_no_terrain_error(get_env_name(env))
        names = [*RunConfig.model_fields, *fields["learning"], *fields["task"]]
        error = make_unknown_setting_error(
            name if section else ".".join(path), fields[section] if section else names
        )
        hint = "" if task else f" An argument of the environment is written task.{name}."
        raise UsageError(f"{error}{hint}")
    name = match_name(name, fields[section]) or name
    if task and (section, name) == ("task", "reward") and rest:
        rest[0] = match_name(rest[0], task.get_reward_names()) or rest[0]
    return section, name, *rest


def _require_unique(paths: Sequence[KeyPath], config_path: Path) -> None:
    for index, path in enumerate(paths):
        if path in paths[:index]:
            raise UsageError(f"{config_path} gives {'.'.join(path)} twice. Keep one.")


def _set_value(sections: dict[str, Any], path: KeyPath, value: Any) -> None:
    if len(path) == 1:  # a top-level setting, which `RunConfig` already holds
        return
    table = sections
    for key in path[:-1]:
        table = table.setdefault(key, {})
        if not isinstance(table, dict):
            raise UsageError(f"{key} is a single setting, so there is no {'.'.join(path[1:])}.")
    table[path[-1]] = value


def _parse_overrides(overrides: Overrides) -> Mapping[str, Any]:
    if isinstance(overrides, Mapping):
        return overrides
    values = {}
    for assignment in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UsageError(f"Write a setting as KEY=VALUE, not {assignment!r}.")
        values[key] = _parse_value(text.strip())
    return values


def _parse_value(text: str) -> Any:
    """Return `text` as a TOML value, as a list without its brackets, or else unchanged."""
    for candidate in (text, f"[{text.strip('()')}]"):
        try:
            return tomllib.loads(f"value = {candidate}")["value"]
        except tomllib.TOMLDecodeError:
            continue
    return {"true": True, "false": False}.get(text.lower(), text)
