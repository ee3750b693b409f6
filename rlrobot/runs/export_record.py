"""What an exported policy records of its run, so that it can be evaluated without the run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import gymnasium as gym
from pydantic import BaseModel, ValidationError

from rlrobot.core.errors import UsageError, match_name
from rlrobot.mdp.registry import Environment, get_task_class
from rlrobot.mdp.suite import UNKNOWN_HEIGHTMAPS, TrainingConditions
from rlrobot.robots import ROBOT_ENV_ID
from rlrobot.runs.ancestry import list_lineage
from rlrobot.runs.run import Run
from rlrobot.terrain import heightmaps


class ExportRecord(BaseModel):
    """Entries of the ONNX metadata. They name no file, and each may be absent."""

    env: str | None = None
    agent: str | None = None
    steps: int | None = None
    warnings: list[str] = []
    # The settings of a `Task`. A third-party environment's could be private, so it has only names.
    task: dict[str, Any] = {}
    env_arguments: list[str] = []
    training_conditions: list[TrainingConditions] = []
    # From the task's export metadata. Without `task`, these two give the settings that matter.
    observation_layout: list[tuple[str, int]] = []
    control_period_s: float | None = None

    @classmethod
    def from_run(cls, run: Run) -> Self:
        """Return the record of `run`."""
        config = run.settings
        return cls(
            env=config.env,
            agent=config.agent,
            steps=run.policy_steps,
            warnings=run.warnings,
            task=_remove_files(config.task) if config.is_task else {},
            env_arguments=[] if config.is_task else list(config.task),
            training_conditions=[
                _remove_heightmaps(item) for item in list_lineage(run, config.env)
            ],
        )

    @classmethod
    def read(cls, name: str, metadata: Mapping[str, Any]) -> Self:
        """Return the record in the `metadata` of the file `name`, without any path that it has."""
        try:
            record = cls.model_validate(metadata)
            record.task = _remove_files(record.task)
        except (ValidationError, TypeError, AttributeError) as error:
            cause = " ".join(str(error).split()[:20])
            raise UsageError(f"The metadata of {name} are damaged: {cause}") from None
        record.training_conditions = list(map(_remove_heightmaps, record.training_conditions))
        return record

    def get_env(self, name: str) -> str:
        """Return the environment of the policy `name`, if it is registered already."""
        if self.env is None:
            raise UsageError(
                f"The policy {name} does not say what environment it is for. Name one with "
                "--env, or env= in Python, such as Quadruped-v0."
            )
        if self.env == ROBOT_ENV_ID:
            raise UsageError(f"{name} is for an imported robot. Name its file: --env robot.toml")
        if self.env not in gym.registry:
            raise UsageError(
                f"{name} was trained on {self.env}, which is not registered here. "
                "Name it with --env module:Id, or env= in Python."
            )
        return self.env

    def get_task_settings(self, env: Environment) -> dict[str, Any]:
        """Return the settings with which `env` gives the policy its observations."""
        if not (task := get_task_class(env)):
            return {}
        if self.task:
            return self.task
        names = [name for name, _ in self.observation_layout]
        settings = {"control_period_s": self.control_period_s}
        is_known = len(names) > 1 and all(n.partition("[")[0] in task.observations for n in names)
        return settings | {"observations": names} if is_known else settings

    def require_env_arguments(self, name: str, env: Environment, task: Mapping[str, Any]) -> None:
        """Refuse a third-party `env` unless `task` has each argument that `name` trained with."""
        missing = [key for key in self.env_arguments if key not in task]
        if missing and env == self.env:
            raise UsageError(
                f"{name} was trained with the environment arguments {', '.join(missing)}, whose "
                f"values it does not record. Give each as --set task.{missing[0]}=VALUE."
            )


def _remove_files(task: Mapping[str, Any]) -> dict[str, Any]:
    settings = {key: task[key] for key in task if not match_name(key, ["robot", "terrain"])}
    specs = task.get("terrain", ())
    if specs and not isinstance(specs, str) and not any(map(heightmaps.parse_spec, specs)):
        settings["terrain"] = specs
    return settings


def _remove_heightmaps(conditions: TrainingConditions) -> TrainingConditions:
    if not conditions.heightmaps or conditions.levels is None:
        return replace(conditions, heightmaps=())
    return replace(conditions, heightmaps=(), levels=conditions.levels | {UNKNOWN_HEIGHTMAPS: []})
