"""Opens any policy, be it a run, an ONNX file or a function, with the environment to test it in."""

import os
import secrets
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gymnasium import Space

from rlrobot.core.errors import UsageError
from rlrobot.core.settings import KeyPath
from rlrobot.core.storage import to_file_stem
from rlrobot.evaluation.external_policy import Actor, ExternalPolicy, PolicyFunction
from rlrobot.evaluation.onnx_policy import OnnxModel
from rlrobot.inference.policy import Policy
from rlrobot.mdp.factory import get_eval_suite, make_envs
from rlrobot.mdp.registry import (
    Environment,
    find_environment,
    get_env_name,
    get_task_class,
    is_robot_file,
)
from rlrobot.mdp.suite import EvalSuite, TrainingConditions
from rlrobot.robots import ROBOT_ENV_ID
from rlrobot.runs.ancestry import get_run_suite
from rlrobot.runs.config import Overrides, RunConfig, override_task
from rlrobot.runs.export_record import ExportRecord
from rlrobot.runs.hashing import hash_file
from rlrobot.runs.run import Run, require_same_layout
from rlrobot.terrain.conditions import Condition

Command = str | Sequence[float] | None

# For a policy without settings of its own, these describe the policy and leave the course as it is.
INTERFACE_SETTINGS = {"robot", "observations", "history", "height_scan", "control_period_s"}


@dataclass
class PolicySource:
    """A policy, the environment and settings that it is tested with, and what is known of it."""

    name: str
    policy: Actor
    env: Environment
    config: RunConfig
    suite: EvalSuite
    # A hash of the policy's weights. If they cannot be read it is random, so nothing is reused.
    policy_hash: str
    steps: int | None = None
    warnings: list[str] = field(default_factory=list)
    run: Run | None = None
    # Each override that makes the results non-standard, as KEY=VALUE.
    off_course: list[str] = field(default_factory=list)

    def get_env_kwargs(self, condition: Condition, seed: int) -> dict[str, Any]:
        """Return the environment's arguments for `condition`, with `seed` for random terrain."""
        return self.config.task | self.suite.get_task_settings(condition, seed)

    def get_output_path(self, *names: str) -> Path:
        """Return the path for an output: in the run, or else under runs/."""
        if self.run:
            return self.run.get_output_path(*names)
        return Path("runs", f"{to_file_stem(self.name)}-{self.policy_hash[:8]}", *names)

    def make_file_stem(self, label: str, seed: int) -> str:
        """Return a file name for an output about the conditions `label`, evaluated with `seed`."""
        steps = "" if self.steps is None else f"_step{self.steps}"
        return f"{to_file_stem(label or 'trained')}{steps}_seed{seed}"


PolicyReference = str | Path | Run | PolicyFunction | PolicySource


def open_policy(
    reference: PolicyReference,
    best: bool = False,
    env: Environment | None = None,
    set: Overrides = (),
    command: Command = None,
) -> PolicySource:
    """Return a policy together with its environment and settings. `evaluate` has the arguments.

    The result can be used wherever a policy can, so that a report or a video can compare policies
    that need different settings.
    """
    if isinstance(reference, PolicySource):
        if set or command is not None:
            raise UsageError(f"{reference.name} is open already. Give open_policy set and command.")
        return reference
    if isinstance(reference, str | os.PathLike) and not _is_onnx_file(reference):
        source, changed = _open_run(Run(reference, best), env, set)
    elif not (callable(reference) or isinstance(reference, str | os.PathLike)):
        raise UsageError(
            "A policy must be a run, an ONNX file, or a function from a batch of observations to "
            f"a batch of actions, not a {type(reference).__name__}."
        )
    else:
        source, changed = _open_external(reference, env, set)
    velocity = parse_command(command)
    task_class = get_task_class(source.env)
    settings = task_class and task_class.configure(source.config.task)
    source.suite.apply_overrides(settings, list(changed), velocity)
    labeled = {".".join(path): value for path, value in changed.items()}
    labeled |= {"command": velocity} if velocity else {}
    source.off_course = [f"{key}={format_setting(value)}" for key, value in labeled.items()]
    return source


def list_references(references: PolicyReference | Sequence[PolicyReference]) -> list[Any]:
    """Return one or several policy references as a list."""
    listed = list(references) if isinstance(references, list | tuple) else [references]
    if not listed:
        raise UsageError("At least one run is required.")
    return listed


def parse_command(command: Command) -> tuple[float, float, float] | None:
    """Return the forward and sideways speed in m/s and the yaw rate in rad/s of `command`."""
    if command is None:
        return None
    try:
        forward, sideways, yaw_rate = map(
            float, command.split(",") if isinstance(command, str) else command
        )
    except (TypeError, ValueError):
        raise UsageError(
            f"command must be VX,VY,YAW in m/s and rad/s, such as 0.5,0,0.3, not {command!r}."
        ) from None
    return forward, sideways, yaw_rate


def format_setting(value: Any) -> str:
    """Return `value` as it would be typed after KEY= in `--set`."""
    if isinstance(value, list | tuple):
        return ",".join(map(format_setting, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _is_onnx_file(reference: str | os.PathLike[str]) -> bool:
    path = Path(reference).expanduser()
    return path.suffix.lower() == ".onnx" and not path.is_dir()


def _open_run(
    run: Run, named_env: Environment | None, overrides: Overrides
) -> tuple[PolicySource, dict[KeyPath, Any]]:
    env = run.resolve_env(named_env)
    task, changed = override_task(env, run.settings.task, overrides)
    if changed:
        run.require_same_interface(_describe_env(env, task)[2])
    source = PolicySource(
        run.name,
        run.policy(),
        env,
        run.settings.model_copy(update={"task": task}),
        get_run_suite(run, env),
        hash_file(run.policy_path),
        run.policy_steps,
        run.warnings,
        run,
    )
    return source, changed


def _open_external(
    reference: Any, named_env: Environment | None, overrides: Overrides
) -> tuple[PolicySource, dict[KeyPath, Any]]:
    model = None if callable(reference) else OnnxModel(Path(reference).expanduser())
    name = model.path.name if model else getattr(reference, "__name__", type(reference).__name__)
    record = ExportRecord.read(name, model.metadata) if model else ExportRecord()
    env = record.get_env(name) if named_env is None else find_environment(named_env)
    base_task: dict[str, Any] = {}
    if is_robot_file(env):
        base_task["robot"], env = env, ROBOT_ENV_ID
    base_task = record.get_task_settings(env) | base_task
    task, changed = override_task(env, base_task, overrides)
    record.require_env_arguments(name, env, task)
    observation_space, action_space, metadata = _describe_env(env, task)
    require_same_layout(name, record.observation_layout, metadata)

    policy: Actor = reference
    if model:
        model.bind(observation_space)
    if not isinstance(reference, Policy):
        policy = ExternalPolicy(name, model or reference, observation_space, action_space)
    if not record.task:
        interface = {path: changed.pop(path) for path in list(changed) if _is_interface(path)}
        base_task = override_task(env, base_task, {".".join(k): interface[k] for k in interface})[0]
    for key in record.env_arguments:
        changed.pop((key,), None)
    if task_class := get_task_class(env):
        task = task_class.configure(task).model_dump(exclude_none=True)
    suite = get_eval_suite(env, base_task)
    suite.env_id, suite.is_training_env = env if isinstance(env, str) else None, False
    suite.ancestors = record.training_conditions or [TrainingConditions()]
    config = RunConfig.parse(
        {"env": get_env_name(env), "agent": record.agent or name, "task": task}
    )
    is_hashable = model and model.is_own_export  # another file may keep its weights outside
    policy_hash = hash_file(model.path) if model and is_hashable else secrets.token_hex(8)
    source = PolicySource(name, policy, env, config, suite, policy_hash, record.steps)
    source.warnings = record.warnings
    return source, changed


def _is_interface(path: KeyPath) -> bool:
    is_term_layout = path[:2] == ("terms", "observations") and path[-1] != "noise"
    return path[0] in INTERFACE_SETTINGS or is_term_layout


def _describe_env(
    env: Environment, settings: Mapping[str, Any]
) -> tuple[Space, Space, dict[str, Any]]:
    """Return the observation space, the action space and the export metadata of `env`."""
    with closing(make_envs(env, 1, settings, 1)) as envs:
        metadata = envs.task.get_export_metadata() if get_task_class(env) else {}  # type: ignore[attr-defined]
        return envs.single_observation_space, envs.single_action_space, metadata
