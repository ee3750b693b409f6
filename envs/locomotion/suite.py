"""The course as it applies to one walker and one run."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from rlrobot.core.errors import UsageError, resolve_choice
from rlrobot.core.settings import KeyPath
from rlrobot.mdp.suite import ALL, UNSEEN, EvalSuite, TrainingConditions, TrainingLabel
from rlrobot.robots.robot import Robot
from rlrobot.terrain import course, registry
from rlrobot.terrain.conditions import Condition, DifficultySweep
from rlrobot.terrain.curriculum import CURRICULUM

from .arena import get_training_sweeps
from .commands import COMMANDS, get_test_commands
from .course_overrides import get_course_randomization
from .settings import WalkingSettings
from .training_conditions import get_training_conditions, get_training_label


class TerrainSuite(EvalSuite):
    """The course's terrains and its command test, for a `robot` that trained with `settings`."""

    course = course.VERSION

    def __init__(self, settings: WalkingSettings, robot: Robot) -> None:
        self._settings, self._size, self._speeds = settings, robot.size, robot.description.speeds
        self._test_commands = {
            Condition(f"{COMMANDS}:{name}"): command
            for name, command in get_test_commands(self._speeds).items()
        }
        self._command: Sequence[float] | None = None
        self._override_settings: dict[str, Any] = {}

    @cached_property
    def _training_sweeps(self) -> list[DifficultySweep]:
        return get_training_sweeps(self._settings, self._size)

    @property
    def names(self) -> Sequence[str]:
        names = [*registry.list_terrain_names(self._size), COMMANDS]
        return [name for name in names if not self._conflicts_with_command(name)]

    def get_training_sweeps(self) -> list[DifficultySweep]:
        return list(self._training_sweeps)

    def parse(self, spec: str) -> list[DifficultySweep]:
        name, _, argument = (part.strip().lower() for part in spec.partition(":"))
        if name == CURRICULUM:
            raise UsageError(f"{CURRICULUM} is for training. Name a terrain, or write {UNSEEN}.")
        if name == COMMANDS:
            sweep = self._parse_command_test(argument)
        else:
            sweep = registry.parse_terrain(spec, self._size, also_valid=[UNSEEN, ALL, COMMANDS])
            name = str(sweep.conditions[0].terrain)
        if self._conflicts_with_command(name):
            cause = "needs a command of the form VX,0,0, with VX of 0.1 or more"
            cause = "sets its own command" if name in (registry.SPEED, COMMANDS) else cause
            raise UsageError(f"{name} {cause}, so it cannot run with command={self._command}.")
        return [sweep]

    def get_training_conditions(self) -> TrainingConditions:
        return get_training_conditions(self._settings, self._size, self._speeds)

    def get_training_label(self) -> TrainingLabel:
        return get_training_label(self.list_lineage())

    def apply_overrides(
        self, settings: WalkingSettings, paths: Sequence[KeyPath], command: Sequence[float] | None
    ) -> None:
        self._command = command
        self._override_settings = get_course_randomization(paths, settings)

    def get_task_settings(self, condition: Condition, seed: int) -> dict[str, Any]:
        settings: dict[str, Any] = {"course": True, "command": None, "start_noise": 1}
        settings |= {"course_m_s": None, "command_test": None, "course_randomization": None}
        settings |= {"terrain": condition.spec, "terrain_seed": seed, "geom_pool": True}
        settings |= self._override_settings
        command = self._command
        if condition in self._test_commands:
            command, settings["terrain"] = self._test_commands[condition], registry.FLAT
        elif command is None:
            return settings
        elif _crosses_lane(command):
            return settings | {"course_m_s": command[0]}
        return settings | {"command": command, "command_test": True}

    def get_periodic_eval_settings(self) -> dict[str, Any]:
        return {
            "ramp_steps": 0,
            "terrain": [
                condition.spec for sweep in self._training_sweeps for condition in sweep.conditions
            ],
        }

    def get_command_settings(self, command: Sequence[float]) -> dict[str, Any]:
        return {"course": False, "randomise": False, "command": command}

    def _parse_command_test(self, name: str) -> DifficultySweep:
        if not name:
            return DifficultySweep(tuple(self._test_commands), test=COMMANDS)
        names = get_test_commands(self._speeds)
        name = resolve_choice("command", name.replace("-", "_"), names)
        return DifficultySweep((Condition(f"{COMMANDS}:{name}"),))

    def _conflicts_with_command(self, name: str) -> bool:
        """Return whether the terrain or test `name` cannot run under the overriding command."""
        if self._command is None:
            return False
        is_level = name in registry.LEVEL_TERRAINS
        return name in (registry.SPEED, COMMANDS) or not (is_level or _crosses_lane(self._command))


def _crosses_lane(command: Sequence[float]) -> bool:
    return command[0] >= registry.MIN_COMMANDED_SPEED_M_S and not any(command[1:])
