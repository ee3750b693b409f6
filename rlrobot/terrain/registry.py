"""The terrains by name, their levels, and the SPEC that selects among them."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from rlrobot.core.errors import UsageError, resolve_choice
from rlrobot.terrain import features, heightmap_files, heightmaps, tiles
from rlrobot.terrain.conditions import Condition, DifficultySweep, parse_level
from rlrobot.terrain.generators import TerrainGenerator, generate_tile
from rlrobot.terrain.tiles import Tile

FLAT, BLOCKS, SLIPPERY, PAYLOAD, PUSH = "flat", "blocks", "slippery", "payload", "push"
SPEED, DELAY = "speed", "delay"
# On these the ground is the level floor, with nothing on it.
LEVEL_TERRAINS = FLAT, SLIPPERY, PAYLOAD, PUSH, SPEED, DELAY
NOMINAL_FRICTION = 1.0
MAX_DELAY_S = 1.0
MIN_COMMANDED_SPEED_M_S = 0.1
# Words that a SPEC can be, other than a terrain's name.
RESERVED_NAMES = "all", "unseen", "curriculum", "commands"
MIN_LEVEL = 0.001
ROUND_STEPS = np.outer(10.0 ** np.arange(-4, 4), [1, 2, 2.5, 5]).ravel()


@dataclass(frozen=True)
class RobotSize:
    """What a robot's levels depend on. `TerrainType.step` is for the default size."""

    height_m: float = 0.315
    mass_kg: float = 12.0
    planar: bool = False
    course_m_s: float = 0.8

    @property
    def shape_scale(self) -> float:
        """The factor on the lengths in a terrain's shape. It is rounded as the levels are."""
        return _round_step(self.get_scale("m"))

    @property
    def min_cell_size_m(self) -> float:
        """The smallest cell of a heightmap. Longer limbs need a coarser grid."""
        return heightmaps.MIN_CELL_SIZE_M * max(round(self.get_scale("m")), 1)

    def get_scale(self, unit: str) -> float:
        """Return the scale of a quantity in `unit` for this size. Speeds keep the Froude number."""
        length = self.height_m / RobotSize.height_m
        return {"m": length, "m/s": length**0.5, "kg": self.mass_kg / RobotSize.mass_kg}.get(
            unit, 1
        )


def _round_step(target: float) -> float:
    """Return the nearest of 1, 2, 2.5 or 5 times a power of ten."""
    return float(ROUND_STEPS[np.abs(np.log(ROUND_STEPS / target)).argmin()])


def _make_level_ground(level: float, rng: np.random.Generator, size: RobotSize) -> Tile:
    return Tile()


@dataclass(frozen=True)
class TerrainType:
    """A family of tiles. Its levels are `fixed_levels`, or `level_count` multiples of `step`."""

    description: str
    unit: str = ""
    step: float = 0.0
    level_count: int = 0
    # The highest level that can be built, whatever the robot.
    max_level: float = 0.0
    build: Callable[[float, np.random.Generator, RobotSize], Tile] = _make_level_ground
    # The level at which the terrain is no different from `flat`.
    flat_level: float = 0.0
    fixed_levels: tuple[float, ...] = ()
    # The multiples of `step` on the course, if they are not those of training.
    course_multiples: tuple[int, ...] = ()
    min_level: float = MIN_LEVEL
    starts_at_course_speed: bool = False

    def get_levels(self, size: RobotSize, for_training: bool = False) -> list[float]:
        """Return the levels from easy to hard, in `unit`, in round steps that scale with `size`."""
        if self.fixed_levels:
            return list(self.fixed_levels)
        step = math.copysign(_round_step(abs(self.step) * size.get_scale(self.unit)), self.step)
        first = max(round(size.course_m_s / step), 1) if self.starts_at_course_speed else 1
        multiples: Sequence[int] = range(first, self.level_count + 1)
        if self.course_multiples and not for_training:
            multiples = self.course_multiples
        levels = (round(self.flat_level + multiple * step, 6) for multiple in multiples)
        return [level for level in levels if self.min_level <= level <= self.max_level]

    def is_easier(self, level: float, other: float) -> bool:
        """Return whether `level` comes before `other` in the order from easy to hard."""
        return (other - level) * self.step > 0


def _build_stones(spacing_m: float, rng: np.random.Generator, size: RobotSize) -> Tile:
    return features.make_stepping_stones(spacing_m, size.shape_scale, None if size.planar else rng)


TERRAINS = {
    FLAT: TerrainType("level ground"),
    "slope_up": TerrainType(
        "one incline", "degrees", 2, 22, 44, lambda level, *_: tiles.make_slope(level)
    ),
    "slope_down": TerrainType(
        "one decline", "degrees", 2, 22, 44, lambda level, *_: tiles.make_slope(-level)
    ),
    "stairs_up": TerrainType(
        "rise of 0.30 m treads", "m", 0.01, 30, 1, lambda m, *_: tiles.make_stairs(m)
    ),
    "stairs_down": TerrainType(
        "drop of 0.30 m treads", "m", 0.01, 30, 1, lambda m, *_: tiles.make_stairs(-m)
    ),
    "rough": TerrainType(
        "range of heights on a 0.2 m grid",
        *("m", 0.01, 30, 1),
        lambda m, rng, _: tiles.make_rough(m, rng),
    ),
    "obstacles": TerrainType(
        "height of fixed boxes", "m", 0.01, 30, 1, lambda m, rng, _: tiles.make_obstacles(m, rng)
    ),
    "step_up": TerrainType(
        "rise of one step", "m", 0.025, 24, 3, lambda m, *_: features.make_step(m)
    ),
    "step_down": TerrainType(
        "drop of one step", "m", 0.05, 16, 3, lambda m, *_: features.make_step(-m)
    ),
    "hurdles": TerrainType(
        "height of three walls",
        *("m", 0.025, 24, 3),
        lambda m, _, size: features.make_hurdles(m, size.shape_scale),
    ),
    "gap": TerrainType(
        "width of three trenches",
        *("m", 0.025, 40, 5),
        lambda m, _, size: features.make_gaps(m, size.shape_scale),
    ),
    "stepping_stones": TerrainType("space between stones", "m", 0.025, 24, 3, _build_stones),
    BLOCKS: TerrainType(
        "mass of loose 0.1 m cubes", "kg", 0.25, 12, 10_000, course_multiples=(1, 4, 16, 64, 256)
    ),
    SLIPPERY: TerrainType(
        "friction of level ground", "friction", -0.05, 19, 1, flat_level=NOMINAL_FRICTION
    ),
    PAYLOAD: TerrainType("load on the trunk", "of its mass", 0.1, 20, 5),
    PUSH: TerrainType("a push every 2 s", "m/s", 0.25, 16, 10),
    SPEED: TerrainType(
        "commanded speed over 20 m",
        *("m/s", 0.25, 20, 10),
        lambda _, __, size: features.make_speed_lane(size.shape_scale),
        min_level=MIN_COMMANDED_SPEED_M_S,
        starts_at_course_speed=True,
    ),
    DELAY: TerrainType("latency of every action", "s", 0.01, 20, MAX_DELAY_S),
}
BUILT_IN_NAMES = tuple(TERRAINS)


def register_terrain(
    name: str,
    generator: TerrainGenerator,
    levels: Sequence[float],
    *,
    unit: str = "m",
    description: str = "",
) -> None:
    """Add the terrain `name`, for training, the curriculum and evaluation.

    `generator(level, rng)` returns the ground beyond the starting pad, 6.6 m long and 4 m wide: a
    2-D array of heights in m whose first axis runs along the lane, or a list of `Slab`s on level
    ground. `levels`, in `unit`, go from easy to hard. They are the same for every robot.
    """
    if not (isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_]*", name)):
        raise UsageError(
            f"A terrain's name must be lower-case letters, digits and _, not {name!r}."
        )
    if name in (*BUILT_IN_NAMES, *RESERVED_NAMES):
        raise UsageError(f"The terrain name {name!r} is built in. Choose another.")
    if not callable(generator):
        raise UsageError(f"The generator of {name} must be a function of (level, rng).")
    try:
        values = tuple(float(f"{level:.10g}") for level in levels)  # as a SPEC spells them
    except (TypeError, ValueError):
        values = ()
    steps = np.diff(values)
    if len(values) < 2 or not np.isfinite(values).all() or (steps * steps[0] <= 0).any():
        raise UsageError(
            f"The levels of {name} must be two or more numbers that rise or fall, not {levels!r}."
        )
    TERRAINS[name] = TerrainType(
        description or name.replace("_", " "),
        unit or "level",
        step=float(steps[0]),
        max_level=max(values),
        build=partial(_build_user_tile, name, generator),
        fixed_levels=values,
    )


def _build_user_tile(
    name: str, generator: TerrainGenerator, level: float, rng: np.random.Generator, size: RobotSize
) -> Tile:
    return generate_tile(name, generator, level, rng)


def list_terrain_names(size: RobotSize) -> list[str]:
    """Return the terrains for a robot of `size`. A planar one cannot step around blocks."""
    return [name for name in TERRAINS if not (name == BLOCKS and size.planar)]


def sample_tiles(
    condition: Condition, size: RobotSize, count: int, rng: np.random.Generator
) -> list[Tile]:
    """Return `count` samples of `condition`, or one tile if its generator does not use `rng`."""
    if heightmap := heightmaps.parse_spec(condition.spec):
        return heightmap.make_tiles(size.min_cell_size_m)
    build, level = TERRAINS[str(condition.terrain)].build, condition.level or 0.0
    initial_state = rng.bit_generator.state
    first = build(level, rng, size)
    is_random = rng.bit_generator.state != initial_state
    return [first, *(build(level, rng, size) for _ in range(count - 1 if is_random else 0))]


def parse_terrain(
    spec: str, size: RobotSize, also_valid: Sequence[str] = (), for_training: bool = False
) -> DifficultySweep:
    """Return the conditions of `spec`: NAME for all levels at `size`, NAME:LEVEL, or a heightmap.

    `also_valid` are the words that the caller handles itself, for the hint on a misspelling.
    """
    if heightmap := heightmaps.parse_spec(spec):
        heightmap.load_heights_m(size.min_cell_size_m)  # so that a bad file is refused at once
        return DifficultySweep(
            (Condition(str(heightmap.with_path(Path(heightmap.path.name))), None, str(heightmap)),)
        )
    if "." in Path(spec.partition(":")[0]).suffix:
        formats = ", ".join(heightmap_files.SUFFIXES)
        raise UsageError(f"Unknown terrain {spec!r}. A heightmap's name ends in one of {formats}.")
    name, colon, level_text = spec.partition(":")
    name = resolve_choice(
        "terrain", name.replace("-", "_"), [*TERRAINS, *(() if colon else also_valid)]
    )
    if name not in (names := list_terrain_names(size)):
        raise UsageError(f"A planar robot has no {name}. Choose from {', '.join(names)}.")
    terrain_type, unit = TERRAINS[name], TERRAINS[name].unit
    if not unit:
        if colon:
            raise UsageError(f"The terrain {name} has no levels. Write just {name}.")
        return DifficultySweep((Condition(name),))
    if colon:
        min_level = min([terrain_type.min_level, *terrain_type.fixed_levels])
        level = parse_level(name, level_text, min_level, terrain_type.max_level, unit)
        return DifficultySweep((Condition(name, level),))
    levels = terrain_type.get_levels(size, for_training)
    return DifficultySweep(tuple(Condition(name, level) for level in levels), name, unit)
