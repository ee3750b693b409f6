"""The conditions on which a task's policies are evaluated, in sweeps from easy to hard."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from rlrobot.core.errors import UsageError, make_no_terrain_error
from rlrobot.core.settings import KeyPath, Range, to_tuple
from rlrobot.terrain import heightmaps
from rlrobot.terrain.conditions import Condition, DifficultySweep

UNSEEN, ALL = "unseen", "all"
# A flag of this prefix in a task's outcome names a reason for an episode's failure.
FAILURE_PREFIX = "failure/"
# A key of `TrainingConditions.levels`, which stands for heightmaps whose files are not at hand.
UNKNOWN_HEIGHTMAPS = "heightmap"

TerrainSpecs = str | Sequence[str] | None


@dataclass(frozen=True)
class TrainingConditions:
    """What one run was trained on. None stands for what is unknown."""

    env: str | None = None
    # For each terrain or physical quantity, the ranges of levels that training could produce.
    levels: dict[str, list[Range]] | None = None
    heightmaps: tuple[str, ...] = ()

    def contains(self, condition: Condition) -> bool | None:
        """Return whether training could produce a named condition, or None if that is unknown."""
        if self.levels is None:
            return None
        if heightmap := heightmaps.parse_spec(condition.spec):
            if UNKNOWN_HEIGHTMAPS in self.levels:
                return None
            trained = filter(None, map(heightmaps.parse_spec, self.heightmaps))
            return any(map(heightmap.has_same_heights, trained))
        ranges = self.levels.get(str(condition.terrain), ())
        return any(low <= (condition.level or 0) <= high for low, high in ranges)


class TrainingLabel(NamedTuple):
    """How a policy and its ancestors were trained, as far as it matters to the course."""

    name: str | None = None  # such as "flat-trained", or None if that is unknown
    # The randomizations that were used, of those that imitate terrain.
    terrain_proxies: tuple[str, ...] = ()


class EvalSuite(ABC):
    """The conditions that apply to one run, and which of them its training could produce."""

    # The version of the rules by which results are scored, if there are any.
    course: int | None = None
    # The environment under test, whether the run trained in it, and the run's earlier training.
    env_id: str | None = None
    is_training_env = True
    ancestors: Sequence[TrainingConditions] = ()

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """The SPECs that together make up every sweep."""

    @abstractmethod
    def parse(self, spec: str) -> list[DifficultySweep]:
        """Return the sweeps that `spec` selects."""

    def get_training_conditions(self) -> TrainingConditions:
        """Return what training with these settings can produce."""
        return TrainingConditions()

    def is_seen(self, condition: Condition) -> bool | None:
        """Return whether training with these settings can produce `condition`."""
        return not condition.terrain or self._own_conditions.contains(condition)

    @cached_property
    def _own_conditions(self) -> TrainingConditions:
        return self.get_training_conditions()

    def is_seen_in_lineage(self, condition: Condition) -> bool | None:
        """Return whether the run or an ancestor trained on `condition`, or None if unknown."""
        answers = [self.is_seen(condition)] if self.is_training_env else []
        for ancestor in self.ancestors:
            if condition.terrain:
                answers.append(ancestor.contains(condition))
            else:
                answers.append(
                    ancestor.env == self.env_id if ancestor.env and self.env_id else None
                )
        return True if any(answers) else None if None in answers else False

    def list_lineage(self) -> list[TrainingConditions]:
        """Return the training conditions of the run and of its ancestors."""
        own = [replace(self._own_conditions, env=self.env_id)] if self.is_training_env else []
        return [*own, *self.ancestors]

    def get_training_label(self) -> TrainingLabel:
        """Return the label that every result of the run carries."""
        return TrainingLabel()

    def apply_overrides(
        self, settings: Any, paths: Sequence[KeyPath], command: Sequence[float] | None
    ) -> None:
        """Apply the task's `settings` at `paths`, and a velocity `command`, to every condition."""
        if command is not None:
            self.get_command_settings(command)

    @abstractmethod
    def get_task_settings(self, condition: Condition, seed: int) -> dict[str, Any]:
        """Return the task's settings for `condition`, with `seed` for any random terrain."""

    def get_training_sweeps(self) -> list[DifficultySweep]:
        """Return the sweeps that are evaluated if no SPEC is given."""
        return [DifficultySweep((Condition(),))]

    def get_periodic_eval_settings(self) -> dict[str, Any]:
        """Return the settings that give training's conditions without any curriculum."""
        return {}

    def get_command_settings(self, command: Sequence[float]) -> dict[str, Any]:
        """Return the settings that fix `command`: forward and sideways m/s, and yaw rad/s."""
        raise UsageError("Only legged robots take a command.")

    def select_sweeps(self, specs: TerrainSpecs) -> list[DifficultySweep]:
        """Return the sweeps that `specs` select, which may include "unseen" and "all"."""
        sweeps = [] if specs else self.get_training_sweeps()
        for spec in to_tuple(specs or ()):
            get_sweeps = {UNSEEN: self._get_unseen_sweeps, ALL: self.get_all_sweeps}.get(
                spec.strip().lower()
            )
            sweeps += get_sweeps() if get_sweeps else self.parse(spec)
        if not sweeps:
            raise UsageError("This run has seen every terrain. Name the ones that you want.")
        sources: dict[Condition, str | None] = {}
        for first in (sweep.conditions[0] for sweep in sweeps):
            if sources.setdefault(first, first.source) != first.source:
                raise UsageError(f"Two heightmaps are both called {first}. Rename one.")
        return list(dict.fromkeys(sweeps))

    def get_all_sweeps(self) -> list[DifficultySweep]:
        """Return the training conditions, and every sweep in full."""
        unnamed = [sweep for sweep in self.get_training_sweeps() if not sweep.name]
        return [*unnamed, *(sweep for name in self.names for sweep in self.parse(name))]

    def _get_unseen_sweeps(self) -> list[DifficultySweep]:
        sweeps = []
        for sweep in (sweep for name in self.names for sweep in self.parse(name)):
            if conditions := tuple(
                condition
                for condition in sweep.conditions
                if not self.is_seen_in_lineage(condition)
            ):
                sweeps.append(
                    replace(
                        sweep, conditions=conditions, is_complete=conditions == sweep.conditions
                    )
                )
        return sweeps


class TrainingOnlySuite(EvalSuite):
    """The suite of an environment that has no conditions to choose from."""

    def __init__(self, env: str) -> None:
        self._env = env

    @property
    def names(self) -> Sequence[str]:
        raise make_no_terrain_error(self._env)

    def parse(self, spec: str) -> list[DifficultySweep]:
        raise make_no_terrain_error(self._env)

    def get_all_sweeps(self) -> list[DifficultySweep]:
        return self.get_training_sweeps()

    def get_task_settings(self, condition: Condition, seed: int) -> dict[str, Any]:
        return {}
