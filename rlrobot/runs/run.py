"""Reads a run directory. Opening one never changes it, and never executes its contents."""

import json
import os
import zlib
from collections.abc import Mapping, Sequence
from contextlib import closing
from importlib.resources import files
from pathlib import Path
from typing import Any

import gymnasium as gym

from rlrobot.core.errors import UsageError, resolve_choice
from rlrobot.core.settings import read_toml
from rlrobot.core.state import StateDict
from rlrobot.core.storage import (
    read_arrays,
    to_file_stem,
)
from rlrobot.inference.policy import Policy
from rlrobot.mdp.factory import make_envs
from rlrobot.mdp.registry import Environment, find_environment, get_task_class, is_robot_file
from rlrobot.runs import migration
from rlrobot.runs.config import RunConfig
from rlrobot.runs.files import replace_paths

RECORD = "run.json"
SETTINGS = "settings.toml"
POLICY = "policy.safetensors"
BEST_POLICY = "best.safetensors"
CHECKPOINT = "checkpoint.safetensors"
LOCK = ".lock"
LOG = "progress.csv"
EVENTS = "tensorboard"
EVALUATIONS = "evaluations"
VIDEOS = "videos"
PRETRAINED = "pretrained:"


class Run:
    """An existing run directory, or "pretrained:NAME". It can be used wherever a path can.

    It refers to its latest policy, or with `best` to the best of the periodic evaluations.

    Attributes:
        path: The directory.
        record: The contents of run.json.
        settings: The contents of settings.toml, in the current run format.
    """

    def __init__(self, path: "str | Path | Run", best: bool = False) -> None:
        self.best: bool = best or (isinstance(path, Run) and path.best)
        self.path = Path(path).expanduser()
        if isinstance(path, str) and path.lower().startswith(PRETRAINED):
            name = resolve_choice(
                "pretrained policy", path[len(PRETRAINED) :], list_pretrained_names()
            )
            self.path = get_pretrained_directory() / name
        self.pretrained = self.path.parent == get_pretrained_directory()
        self.name = PRETRAINED + self.path.name if self.pretrained else self.path.absolute().name
        self.record = _read_record(self.path)
        settings = read_toml(self.path / SETTINGS)
        with migration.report_errors(self.path / SETTINGS, self.record["format"], "settings"):
            settings = migration.migrate_settings(settings, self.record["format"])
            self.settings = RunConfig.parse(settings)
        if self.settings.is_walker:
            task = replace_paths(
                self.settings.task, lambda file: resolve_inside(self.path.absolute(), str(file))
            )
            self.settings = self.settings.model_copy(update={"task": task})

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def policy(self) -> Policy:
        """Return the policy, as `rlrobot.load` does."""
        return read_policy(self.policy_path)

    @property
    def policy_path(self) -> Path:
        """The policy's file. Before the first periodic evaluation, the best is the latest."""
        return self.path / (BEST_POLICY if self.best and self.record.get("best") else POLICY)

    @property
    def policy_steps(self) -> int:
        """The environment steps for which the policy was trained."""
        return int(((self.best and self.record.get("best")) or self.record)["steps"])

    @property
    def env_name(self) -> str:
        """The environment's id, or the name of its robot's file."""
        return self.settings.env_name

    @property
    def warnings(self) -> list[str]:
        """The warnings from training, such as that the policy diverged or is untrained."""
        return [str(warning) for warning in self.record.get("warnings", ())]

    def get_output_path(self, *names: str) -> Path:
        """Return the path for an output of the run. It is never inside the package."""
        if self.pretrained or not os.access(self.path, os.W_OK):
            checksum = zlib.crc32((self.path / RECORD).read_bytes())  # two runs may share a name
            return Path("runs", f"{to_file_stem(self.name)}-{checksum:08x}", *names)
        return resolve_inside(self.path, *names)

    def require_same_interface(self, metadata: Mapping[str, Any]) -> None:
        """Refuse a task whose export `metadata` give the policy's inputs another meaning."""
        layout = self.record.get("interface", {}).get("observation_layout")
        require_same_layout(self.name, layout or (), metadata)

    def resolve_env(self, named: Environment | None) -> Environment:
        """Return the run's environment. Only one that the user has `named` may import a module."""
        env = self.settings.env if named is None else find_environment(named)
        if is_robot_file(env):
            raise UsageError(f"{self.path} keeps its own copy of its robot. Leave out --env.")
        if isinstance(env, str) and env not in gym.registry:
            raise UsageError(
                f"{self.path} was trained on {env}, which is not registered here. "
                "Name it again with --env module:Id, or env= in Python."
            )
        if task := get_task_class(env):
            task.configure(self.settings.task)
            if env != self.settings.env or not task.__module__.startswith("rlrobot."):
                with closing(make_envs(env, 1, self.settings.task, 1)) as envs:
                    self.require_same_interface(envs.task.get_export_metadata())  # type: ignore[attr-defined]
        elif self.settings.task and named is None:
            # A third-party environment's arguments could name any file, to read or to write.
            arguments = ", ".join(f"{key}={value!r}" for key, value in self.settings.task.items())
            raise UsageError(
                f"{self.path} passes {arguments} to its environment. To allow that, name the "
                f"environment again with --env {env}, or env= in Python."
            )
        return env


def load(run: str | Path | Run, *, best: bool = False) -> Policy:
    """Return a run's policy, which needs neither torch nor the environment.

    Args:
        run: A run directory, or "pretrained:NAME".
        best: Return the best policy of the periodic evaluations instead of the latest.

    Returns:
        A function from one raw observation, or a batch, to the deterministic action in the
        environment's units.
    """
    return Run(run, best).policy()


def require_same_layout(
    name: str, layout: Sequence[Sequence[Any]], metadata: Mapping[str, Any]
) -> None:
    """Refuse a task's export `metadata` unless they have the observation `layout` of `name`."""
    layouts = layout, metadata.get("observation_layout") or ()
    names = [[term for term, _ in terms] for terms in layouts]
    # A task that only defines observe() has one term, which says nothing of its columns.
    if min(map(len, names)) > 1 and names[0] != names[1]:
        expected, actual = map(",".join, names)
        raise UsageError(
            f"{name} was trained with observations={expected}, but this environment has "
            f"observations={actual}. Use the same observation terms, in the same order."
        )


def _read_record(directory: Path) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads((directory / RECORD).read_bytes())
        is_readable = record["format"] <= migration.FORMAT
        if is_readable and min(record["steps"], record["seconds"]) < 0:
            raise ValueError("steps and seconds must not be negative")
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(
            f"{directory} is not a run directory: it has no {RECORD}. Make one with rlrobot train."
        ) from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{directory / RECORD} is damaged or unreadable: {error}.") from None
    migration.require_known_format(directory, record["format"])
    return record


def get_pretrained_directory() -> Path:
    """Return the directory that holds the pretrained runs."""
    return Path(str(files("rlrobot.assets"))) / "pretrained"


def list_pretrained_names() -> list[str]:
    """Return each NAME of pretrained:NAME."""
    return sorted(path.parent.name for path in get_pretrained_directory().glob(f"*/{RECORD}"))


def resolve_inside(directory: Path, *names: str) -> Path:
    """Return `directory` joined with `names`, unless a link or a name leads out of it."""
    path = directory.joinpath(*names)
    if not path.resolve().is_relative_to(directory.resolve()):
        raise UsageError(f"{path} leads out of its run, so it is not used.")
    return path


def read_policy(path: Path) -> Policy:
    """Return the policy in a safetensors file of this or an earlier run format."""
    arrays, header = read_arrays(path)
    with migration.report_errors(path, header.get("format", 1), "a policy"):
        return Policy.from_state_dict(migration.migrate_policy(arrays, header))


def read_checkpoint(path: Path) -> StateDict:
    """Return the state in a checkpoint of this or an earlier run format."""
    arrays, header = read_arrays(path)
    with migration.report_errors(path, header.get("format", 1), "a checkpoint"):
        return migration.migrate_checkpoint(arrays, header)
