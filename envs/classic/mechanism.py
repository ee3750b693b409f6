"""Tasks with one motor, whose mass, friction, spring or length can be changed by a factor."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import mujoco
import numpy as np
from pydantic import BeforeValidator

from rlrobot.core.errors import UsageError
from rlrobot.core.settings import Range, make_range_validator, to_range
from rlrobot.core.state import StateDict
from rlrobot.mdp.suite import UNSEEN, EvalSuite, TrainingConditions
from rlrobot.mdp.task import Task
from rlrobot.mdp.term_config import TaskSettings
from rlrobot.mdp.terms import EventTerm
from rlrobot.terrain.conditions import Condition, DifficultySweep, parse_level

MIN_FACTOR, MAX_FACTOR = 0.01, 100
UNIT = "times the nominal"
SWEEP_LEVELS = {"up": (1.25, 1.5, 2, 3, 4, 6, 8, 10), "down": (0.8, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)}
Factor = Annotated[
    Range,
    BeforeValidator(to_range),
    make_range_validator(MIN_FACTOR, MAX_FACTOR),
]
# The model's fields that each quantity scales, with the power of its factor.
FIELDS = {
    "mass": {"body_mass": 1, "body_inertia": 1},
    "friction": {"dof_damping": 1, "dof_frictionloss": 1},
    "spring": {"jnt_stiffness": 1},
    "length": {"body_ipos": 1, "body_inertia": 2},  # of the last body alone
}


class MechanismSettings(TaskSettings):
    """A mechanism's physics, as factors on the nominal values."""

    mass: Factor = (1.0, 1.0)
    """A factor on all moving mass, sampled for each episode. The policy does not observe it."""
    friction: Factor = (1.0, 1.0)
    """A factor on the joints' dry and viscous friction."""


def get_position(task: Task) -> np.ndarray:
    """Return the position of a cart, which is the first joint, (num_envs,), in m."""
    return task.worlds.qpos[:, 0]


def get_speed(task: Task) -> np.ndarray:
    """Return the speed of a cart, which is the first joint, (num_envs,), in m/s."""
    return task.worlds.qvel[:, 0]


def randomize_physics(task: "Mechanism", env_ids: np.ndarray) -> None:
    """Scale the nominal model in `env_ids` by a factor from the setting of each quantity."""
    edited: dict[str, np.ndarray] = {}
    for name, bounds in task.factor_ranges.items():
        if bounds == (1, 1):
            continue
        factor = task.random.uniform(*bounds, len(env_ids))
        if name == "length":
            task.length[env_ids] = factor
        for field, power in FIELDS[name].items():
            nominal = getattr(task.worlds.model, field)
            values = edited.setdefault(field, np.repeat(nominal[None], len(env_ids), axis=0))
            scaled = values[:, -1:] if name == "length" else values
            scaled *= factor.reshape(-1, *[1] * nominal.ndim) ** power
    for field, values in edited.items():
        task.worlds.edit_model(field)[env_ids] = values


class Mechanism(Task):
    """A task with one motor, which is evaluated on scaled physics."""

    events = {"physics": EventTerm(randomize_physics, required=True)}

    Settings: ClassVar[type[MechanismSettings]] = MechanismSettings
    # The geom that `length` stretches: its name, its axis in its body, and that index of its size.
    stretched_geom: ClassVar[tuple[str, int, int] | None] = None
    unsaved_attributes: ClassVar[tuple[str, ...]] = "factor_ranges", "length", "_nominal_shapes"

    @classmethod
    def trials(cls, settings: MechanismSettings) -> EvalSuite:
        """Return sweeps of each physical quantity, for a policy trained with `settings`."""
        return PhysicsSuite(_get_factor_ranges(settings))

    def prepare(self) -> None:
        self.factor_ranges = _get_factor_ranges(self.settings)
        self.length = np.ones(self.num_envs)
        self._nominal_shapes: dict[int, tuple[float, float]] = {}

    def get_state_arrays(self) -> StateDict:
        return {"length": self.length}

    def dress(self, model: mujoco.MjModel, data: mujoco.MjData, env_id: int) -> None:
        if self.stretched_geom is None:
            return
        name, axis, size_index = self.stretched_geom
        stretched, factor = model.geom(name), self.length[env_id]
        for index in np.flatnonzero(model.geom_bodyid == stretched.bodyid).tolist():
            geom = model.geom(index)
            nominal = geom.pos[axis], geom.size[size_index]
            position_m, size_m = self._nominal_shapes.setdefault(index, nominal)
            geom.pos[axis], geom.sameframe = position_m * factor, 0
            geom.size[size_index] = size_m * (factor if index == stretched.id else 1)


def _get_factor_ranges(settings: TaskSettings) -> dict[str, Range]:
    return {name: getattr(settings, name) for name in FIELDS if hasattr(settings, name)}


class PhysicsSuite(EvalSuite):
    """One quantity is fixed at a level, and the others vary as they did in training."""

    def __init__(self, ranges: dict[str, Range]) -> None:
        self._ranges = ranges

    @property
    def names(self) -> Sequence[str]:
        return list(self._ranges)

    def parse(self, spec: str) -> list[DifficultySweep]:
        name, colon, level_text = spec.strip().lower().partition(":")
        if name not in self._ranges:
            raise UsageError(
                f"A task without legs has no terrain, and so no {name!r}. Its physics can be "
                f"tested: name {', '.join(self._ranges)} or {UNSEEN}, or a factor, as in mass:2."
            )
        if colon:
            level = parse_level(name, level_text, MIN_FACTOR, MAX_FACTOR, UNIT)
            return [DifficultySweep((Condition(name, level),))]
        return [
            DifficultySweep(
                tuple(Condition(name, level) for level in levels), f"{name}_{direction}", UNIT
            )
            for direction, levels in SWEEP_LEVELS.items()
        ]

    def get_training_conditions(self) -> TrainingConditions:
        return TrainingConditions(levels={name: [bounds] for name, bounds in self._ranges.items()})

    def get_task_settings(self, condition: Condition, seed: int) -> dict[str, Any]:
        return {condition.terrain: condition.level} if condition.terrain else {}
