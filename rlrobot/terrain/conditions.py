"""Evaluation conditions, and difficulty sweeps of them from easy to hard."""

from dataclasses import dataclass, field

from rlrobot.core.errors import UsageError

REPRESENTATIVE_LEVEL_INDEX = 4


@dataclass(frozen=True)
class Condition:
    """One terrain, or one quantity of the physics, at one level. Without a name: as trained."""

    terrain: str | None = None
    level: float | None = None
    # A heightmap is known by its file's name and its size. This is its SPEC with the whole path.
    source: str | None = field(default=None, compare=False)

    @property
    def spec(self) -> str:
        """The SPEC that selects this condition."""
        return self.source or str(self)

    def __str__(self) -> str:
        return (self.terrain or "") + ("" if self.level is None else f":{self.level:.10g}")


@dataclass(frozen=True)
class DifficultySweep:
    """Conditions in the order in which they are tried. Only a named sweep has a limit."""

    conditions: tuple[Condition, ...]
    name: str | None = None
    unit: str = ""
    # False if easier levels were left out because training had them.
    is_complete: bool = True
    # The name of a test, whose conditions have no order. All are run, and all must be passed.
    test: str | None = None

    @property
    def label(self) -> str:
        """The sweep's name, or that of its one condition."""
        return self.name or self.test or str(self.conditions[0])

    @property
    def representative(self) -> Condition:
        """The condition that represents the sweep in a video."""
        if self.test:
            return self.conditions[0]
        return self.conditions[min(REPRESENTATIVE_LEVEL_INDEX, len(self.conditions) // 2)]


def parse_level(name: str, text: str, lowest: float, highest: float, unit: str) -> float:
    """Return the level of `name` in `text`, which must be from `lowest` to `highest`, in `unit`."""
    try:
        level = float(text)
    except ValueError:
        level = float("nan")
    if not lowest <= level <= highest:
        raise UsageError(
            f"The level of {name} must be a number from {lowest:g} to {highest:g} ({unit}), "
            f"not {text!r}."
        )
    return level
