"""Parses and validates a sweep's TOML file, and expands it into jobs."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from gymnasium import Space
from pydantic import BeforeValidator, Field, model_validator

from rlrobot.agents.registry import find_agent, get_agent_class
from rlrobot.core.errors import (
    UsageError,
    match_name,
    normalize_name,
    require_range,
    resolve_choice,
)
from rlrobot.core.machine import MAX_THREADS
from rlrobot.core.settings import Settings, read_toml, to_tuple
from rlrobot.core.storage import copy_file, to_file_stem
from rlrobot.evaluation.evaluator import MAX_EPISODES
from rlrobot.experiments.jobs import MODULES_DIRECTORY, EvalConfig, Job
from rlrobot.experiments.memory import estimate_job_bytes
from rlrobot.mdp.factory import MAX_SEED, get_eval_suite, make_envs
from rlrobot.mdp.registry import find_environment, get_task_class, is_robot_file
from rlrobot.mdp.suite import EvalSuite
from rlrobot.robots import ROBOT_ENV_ID
from rlrobot.runs import files
from rlrobot.runs.config import RunConfig, resolve_config
from rlrobot.runs.foreign_keys import make_unknown_setting_error
from rlrobot.runs.hashing import list_user_modules
from rlrobot.runs.identity import hash_sources
from rlrobot.terrain.conditions import DifficultySweep

MAX_JOBS = 10_000
SETTING_TABLES = "settings", "set", "learning"
LIST_HINT = " Each entry of a list is a value to try, so nest a list-valued setting: [[...]]."
Names = Annotated[tuple[str, ...], BeforeValidator(to_tuple), Field(min_length=1)]
Seed = Annotated[int, Field(ge=0, le=MAX_SEED)]


def _expand_seed_count(seeds: Any) -> Any:
    return range(min(seeds, MAX_JOBS + 1)) if type(seeds) is int else seeds


class Range(Settings):
    """The search range of a tuned setting. With `log`, it is sampled log-uniformly."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _require_ordered(self) -> Self:
        if not (self.low < self.high and (self.low > 0 or not self.log)):
            raise ValueError("low must be below high, and with log = true above 0.")
        return self


class TuneConfig(Settings):
    """The [tune] table of a sweep file."""

    trials: int = Field(20, ge=1, le=MAX_JOBS)
    seed: Seed = 0


class SweepConfig(Settings):
    """The keys of a sweep file other than the agents' and tasks' settings."""

    envs: Names
    agents: Names = ("sac",)
    seeds: Annotated[tuple[Seed, ...], BeforeValidator(_expand_seed_count), Field(min_length=1)] = (
        0,
    )
    steps: int | None = Field(None, ge=1)
    seconds: float | None = Field(None, gt=0)
    device: str = "auto"
    threads: int = Field(1, ge=1, le=MAX_THREADS)
    gpus: float = Field(0, ge=0, le=1)
    keep_checkpoints: bool = True
    evaluate: EvalConfig = EvalConfig()
    tune: TuneConfig = TuneConfig.parse({})

    @model_validator(mode="after")
    def _require_one_budget(self) -> Self:
        if (self.steps is None) == (self.seconds is None):
            raise ValueError("Give each run's budget as either steps or seconds.")
        return self


@dataclass(frozen=True)
class EnvAgentPair:
    """One agent on one environment, with the fixed, listed and ranged settings that apply.

    A tuning study stores its repr, so renaming the class or a field needs a migration.
    """

    env: str
    agent: str
    fixed: dict[str, Any]
    lists: dict[str, list[Any]]
    ranges: dict[str, Range]

    @property
    def name(self) -> str:
        """The prefix of the pair's job names."""
        env = Path(self.env).stem if is_robot_file(self.env) else self.env.removeprefix("rlrobot/")
        return f"{to_file_stem(env)}_{to_file_stem(self.agent_name)}"

    @property
    def agent_name(self) -> str:
        """`agent` without its "module:" prefix."""
        return self.agent.rpartition(":")[2]

    def iterate_combinations(self) -> Iterator[dict[str, Any]]:
        """Yield each combination of the values in `lists`."""
        for values in itertools.product(*self.lists.values()):
            yield dict(zip(self.lists, values, strict=True))


class SweepPlan:
    """The validated sweep file `path`.

    The user's files are copied to `staging_directory`/files, and jobs refer to them by paths
    relative to `staging_directory`.
    """

    def __init__(self, path: Path, staging_directory: Path) -> None:
        self.path, self._staging_directory = path, staging_directory
        self._copier = files.FileCopier(staging_directory)
        self._spaces: dict[str, tuple[Space, Space]] = {}
        self._hashes: dict[str, str] = {}
        # The peak memory of the largest job.
        self.job_bytes = 0
        try:
            self._read(read_toml(path))
        except UsageError as error:
            raise UsageError(
                str(error) if str(path) in str(error) else f"{path}: {error}"
            ) from None

    def _read(self, table: dict[str, Any]) -> None:
        config_table = {
            key: table.pop(key) for key in list(table) if match_name(key, SweepConfig.model_fields)
        }
        # The singular of a `SweepConfig` key would otherwise be treated as a setting.
        for key in map(normalize_name, table):
            if f"{key}s" in SweepConfig.model_fields or key in ("second", "step"):
                raise UsageError(f"Write {key}s, not {key}.")
        self.config = config = SweepConfig.parse(config_table)
        require_range("evaluate.episodes", config.evaluate.episodes, 1, MAX_EPISODES)
        require_range("evaluate.seed", config.evaluate.seed, 0, MAX_SEED)
        resolve_choice("device", config.device.partition(":")[0], ["auto", "cpu", "cuda"])
        self.eval_config = config.evaluate.model_copy(
            update=self._copy_files({"terrain": config.evaluate.terrain})
        )
        self.seeds = list(dict.fromkeys(config.seeds))

        agents = [self._copy_module(agent, find_agent(agent)) for agent in config.agents]
        envs = [self._resolve_env(env) for env in config.envs]
        env_agent_names = dict.fromkeys(itertools.product(envs, agents))
        known_names = sorted(
            {
                name
                for env, agent in env_agent_names
                for name in self._list_setting_names(env, agent)
            }
        )
        settings: dict[str, Any] = {}
        for raw_key, value in _flatten_settings(table):
            first, dot, rest = raw_key.partition(".")
            if (key := (match_name(first, known_names) or first) + dot + rest) in settings:
                raise UsageError(f"{key} is given twice. Keep one.")
            settings[key] = value
        self.pairs = [self._make_pair(env, agent, settings) for env, agent in env_agent_names]
        for key in settings:
            if not any(key in pair.fixed | pair.lists | pair.ranges for pair in self.pairs):
                raise make_unknown_setting_error(key, [*SweepConfig.model_fields, *known_names])
        self.is_tuning = any(pair.ranges for pair in self.pairs)
        run_counts = [
            config.tune.trials if self.is_tuning else math.prod(map(len, pair.lists.values()))
            for pair in self.pairs
        ]
        require_range("The number of runs", sum(run_counts) * len(self.seeds), 1, MAX_JOBS)
        self._job_names: set[str] = set()
        for pair in self.pairs:
            self._validate_pair(pair)

    def make_job(
        self,
        pair: EnvAgentPair,
        parameters: Mapping[str, Any],
        seed: int,
        budget_fraction: float = 1,
    ) -> Job:
        """Return the job of `pair` with `parameters` and `seed`, for a fraction of the budget.

        When tuning, the job has no `evaluation`, so it is scored on its training conditions.
        """
        config, values = self.config, pair.fixed | dict(parameters)
        parameter_label = to_file_stem(
            "_".join(f"{key}={_format_value(value)}" for key, value in parameters.items())
        )
        job = Job(
            name="_".join(filter(None, [pair.name, parameter_label, f"seed{seed}"])),
            env=pair.env,
            agent=pair.agent,
            seed=seed,
            preset=values.pop("preset", "fast"),
            set=values,
            steps=config.steps and math.ceil(config.steps * budget_fraction),
            seconds=config.seconds and config.seconds * budget_fraction,
            device=config.device,
            threads=config.threads,
            evaluation=None if self.is_tuning else self.eval_config,
        )
        key = repr((job.env, job.agent, job.task_settings))
        if key not in self._hashes:
            self._hashes[key] = self.hash_job(job)
        return job.model_copy(update={"content_hash": self._hashes[key]})

    def includes_job(self, job: Job) -> bool:
        """Return whether the plan has the environment and the agent of the saved `job`."""
        return any((pair.env, pair.agent) == (job.env, job.agent) for pair in self.pairs)

    def hash_job(self, job: Job) -> str:
        """Return a hash of the code of a job's environment and agent, and of the files it names.

        Robots and heightmaps are excluded, since jobs use the sweep's own copies of them.
        """
        env = ROBOT_ENV_ID if is_robot_file(job.env) else find_environment(job.env)
        return hash_sources(env, job.task_settings, get_agent_class(find_agent(job.agent)))

    def select_sweeps(self, suite: EvalSuite) -> list[DifficultySweep]:
        """Return the difficulty sweeps of `suite` that the [evaluate] table selects."""
        return suite.select_sweeps(
            self._resolve_staged_paths({"terrain": self.eval_config.terrain})["terrain"]
        )

    def _copy_files(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Copy the files that `values` name to the staging directory, and return relative paths."""
        return files.make_portable(
            files.replace_paths(values, lambda file: self._copier(self.path.parent / file))
        )

    def _resolve_staged_paths(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return files.replace_paths(values, lambda file: self._staging_directory / file)

    def _resolve_env(self, env: str) -> str:
        if is_robot_file(env):
            return self._copy_files({"robot": env})["robot"]
        return self._copy_module(env, str(find_environment(env)))

    def _copy_module(self, raw_name: str, registered_name: str) -> str:
        """Copy the module's files for a cluster's workers, and return "module:name" or "name"."""
        module = raw_name.rpartition(":")[0]
        for name, source in list_user_modules([module] if module else []).items():
            if "." not in name and source.stem != "__init__":  # packages must be installed
                copy_file(
                    source, self._staging_directory / files.FILES / MODULES_DIRECTORY / source.name
                )
        return f"{module}:{registered_name}" if module else registered_name

    def _list_setting_names(self, env: str, agent: str) -> list[str]:
        task = get_task_class(ROBOT_ENV_ID if is_robot_file(env) else env.rpartition(":")[2])
        return [
            "preset",
            "task",
            *get_agent_class(find_agent(agent)).Settings.model_fields,
            *(task.Settings.model_fields if task else ()),
        ]

    def _make_pair(self, env: str, agent: str, settings: Mapping[str, Any]) -> EnvAgentPair:
        pair, names = EnvAgentPair(env, agent, {}, {}, {}), self._list_setting_names(env, agent)
        for key, value in settings.items():
            if key.partition(".")[0] not in names:
                continue
            if isinstance(value, Range):
                pair.ranges[key] = value
            elif isinstance(value, list):
                if not value or len({repr(item) for item in value}) < len(value):
                    raise UsageError(
                        f"{key} must list different values to try. "
                        f"For the one value {value}, write [{value}]."
                    )
                pair.lists[key] = [self._copy_files({key: item})[key] for item in value]
            else:
                pair.fixed[key] = self._copy_files({key: value})[key]
        return pair

    def _validate_pair(self, pair: EnvAgentPair) -> None:
        """Resolve the config of each of the pair's runs, and create each environment once."""
        agent_fields = get_agent_class(pair.agent_name).Settings.model_fields
        for key in pair.ranges | pair.lists if self.is_tuning else ():
            if key not in agent_fields:
                raise UsageError(
                    f"Only an agent's settings can be tuned, and {key} is not one. Scores under "
                    "different tasks cannot be compared. Give it one value."
                )
        bounds = [
            {key: getattr(value_range, end) for key, value_range in pair.ranges.items()}
            for end in ("low", "high")
        ]
        for parameters, bound in itertools.product(
            pair.iterate_combinations(), bounds[: 1 + bool(pair.ranges)]
        ):
            job = self.make_job(pair, parameters | bound, self.seeds[0])
            if job.name.lower() in self._job_names:
                raise UsageError(f"Two different runs would both be named {job.name}. Drop one.")
            self._job_names.add(job.name.lower())
            env = (
                str(self._staging_directory / job.env)
                if is_robot_file(job.env)
                else find_environment(job.env)
            )
            arguments = job.model_dump(include={"agent", "preset", "steps", "seconds"})
            try:
                run_config = resolve_config(
                    env, arguments, None, self._resolve_staged_paths(job.set), "cpu"
                )
                self.select_sweeps(get_eval_suite(run_config.env, run_config.task))
                self._update_job_bytes(run_config)
            except UsageError as error:
                hint = LIST_HINT if "valid tuple" in str(error) else ""
                raise UsageError(f"{pair.name}: {error}{hint}") from None

    def _update_job_bytes(self, run_config: RunConfig) -> None:
        if (key := repr((run_config.env, run_config.task))) not in self._spaces:
            envs = make_envs(run_config.env, 1, run_config.task, 1)
            envs.close()
            self._spaces[key] = envs.single_observation_space, envs.single_action_space
        observation_space, action_space = self._spaces[key]
        job_bytes = estimate_job_bytes(run_config, observation_space, action_space)
        self.job_bytes = max(self.job_bytes, job_bytes)


def _flatten_settings(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the settings as (dotted key, value), from the top level or from `SETTING_TABLES`."""
    for key, value in table.items():
        name = prefix + key.strip()
        # A table-valued argument is not flattened if dotted keys could not express it.
        is_table = isinstance(value, Mapping) and not (
            "." in name and (not value or any("." in inner for inner in value))
        )
        if not is_table:
            yield name, value
        elif {"low", "high"} & set(map(normalize_name, value)):
            try:
                yield name, Range.parse(value)
            except UsageError as error:
                raise UsageError(f"The range of {name}: {error}") from None
        else:
            yield from _flatten_settings(
                value, "" if match_name(name, SETTING_TABLES) else f"{name}."
            )


def _format_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "+".join(map(_format_value, value))
    return str(value)
