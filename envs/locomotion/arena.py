"""The terrain of the locomotion task: the tiles that are built, and the one of each episode."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import mujoco
import numpy as np

from rlrobot.core.errors import UsageError
from rlrobot.core.state import StateDict
from rlrobot.robots.robot import Robot
from rlrobot.terrain import blocks, course, registry
from rlrobot.terrain.conditions import DifficultySweep
from rlrobot.terrain.curriculum import Curriculum
from rlrobot.terrain.geom_pool import GeomPool
from rlrobot.terrain.ground import Ground

from .settings import WalkingSettings

# Samples of each random terrain that training shares. On the course each environment has its own.
TILES_PER_LEVEL = 8
# With more geoms than this, sleep lets MuJoCo place the fixed ones once instead of at every step.
MAX_AWAKE_GEOMS = 300


def get_training_sweeps(
    settings: WalkingSettings, size: registry.RobotSize
) -> list[DifficultySweep]:
    """Return the conditions of `settings.terrain`. A curriculum ends at the level of each SPEC."""
    parse_terrain = partial(registry.parse_terrain, size=size, for_training=True)
    sweeps = [parse_terrain(spec) for spec in settings.terrain_specs]
    if not settings.has_curriculum:
        return sweeps
    curricula = [parse_terrain(registry.FLAT)]
    for top in (sweep.conditions[-1] for sweep in sweeps):
        if top.level is None:
            curricula += [] if top.terrain == registry.FLAT else [DifficultySweep((top,))]
            continue
        name = str(top.terrain)
        full, is_easier = parse_terrain(name), registry.TERRAINS[name].is_easier
        easier = [item for item in full.conditions if is_easier(item.level or 0, top.level)]
        curricula.append(DifficultySweep((*easier, top), full.name, full.unit))
    return curricula


class Arena:
    """`condition`, `tile` and `in_lane`, each (num_envs,), describe the current episodes."""

    def __init__(self, num_envs: int, robot: Robot, settings: WalkingSettings) -> None:
        self._settings = settings
        sweeps = get_training_sweeps(settings, robot.size)
        self.conditions = conditions = [item for sweep in sweeps for item in sweep.conditions]
        # The course's seeds and training's are disjoint.
        rng = np.random.default_rng([settings.terrain_seed, int(settings.course)])
        count = num_envs if settings.course else TILES_PER_LEVEL
        groups = [registry.sample_tiles(item, robot.size, count, rng) for item in conditions]
        if robot.root.planar:
            groups = [[tile.extrude_profile() for tile in group] for group in groups]
        self.ground = Ground(groups, settings.floor_height_m)
        self._solids: Ground | GeomPool = self.ground
        raised_count = sum(bool(tile.slabs) for tile in self.ground.tiles)
        self.geom_pool = GeomPool(self.ground) if settings.geom_pool and raised_count > 1 else None
        self.level_height_m = settings.floor_height_m if self.ground.is_level else None
        self.curriculum = Curriculum(sweeps, num_envs) if settings.has_curriculum else None

        # Of each condition.
        self._names = np.array([condition.terrain for condition in conditions], object)
        self._levels = np.array([condition.level or 0 for condition in conditions])
        self._has_slabs = np.array([bool(group[0].slabs) for group in groups])
        self._is_lane = self._has_slabs | np.isin(self._names, [registry.BLOCKS, registry.SPEED])
        self._is_lane |= settings.has_curriculum & (self._names != registry.FLAT)
        self._is_lane |= settings.course and not settings.is_command_test
        if settings.is_command_test and self._is_lane.any():
            raise UsageError(
                f"command={settings.command} does not cross a lane, so it needs level ground, not "
                f"{self._names[self._is_lane][0]}. On terrain, write the command as VX,0,0."
            )
        self.max_delay_s = float(self._levels.max(initial=0, where=self._names == registry.DELAY))
        self.terrain_names = set(self._names)
        self.has_lanes = bool(self._is_lane.any())
        # Of each tile.
        self.finish_m = np.array([tile.finish_m or course.FINISH_M for tile in self.ground.tiles])
        half_widths_m = [tile.half_width_m for tile in self.ground.tiles]
        self.half_width_m = np.minimum(half_widths_m, course.LANE_HALF_WIDTH_M)
        self.fall_depth_m = np.array([tile.fall_depth_m for tile in self.ground.tiles])
        self.has_pits = bool(np.isfinite(self.fall_depth_m).any())
        self.timed_m = np.array([tile.timed_m for tile in self.ground.tiles])

        self.course_m_s = settings.course_m_s or robot.description.speeds.course_m_s
        speeds_m_s = np.where(self._names == registry.SPEED, self._levels, self.course_m_s)
        tile_speeds_m_s = np.repeat(speeds_m_s, [len(group) for group in groups])
        self.time_limit_s = float(max(map(course.get_time_limit, tile_speeds_m_s, self.finish_m)))
        if settings.is_command_test:
            self.time_limit_s = course.COMMAND_TEST_S

        self.condition = np.zeros(num_envs, np.int64)
        self.tile = np.zeros(num_envs, np.int64)
        self.in_lane = np.zeros(num_envs, bool)

    @property
    def level(self) -> np.ndarray:
        """The level of each episode's terrain, (num_envs,), in that terrain's unit."""
        return self._levels[self.condition]

    @contextmanager
    def use_geom_pool(self) -> Iterator[None]:
        """Within the block, `add_to` adds `geom_pool`, if there is one, instead of every tile."""
        self._solids = self.geom_pool or self.ground
        try:
            yield
        finally:
            self._solids = self.ground

    def add_to(self, spec: mujoco.MjSpec) -> None:
        """Add the ground and any loose blocks to `spec`."""
        self._solids.add_to(spec)
        if has_blocks := registry.BLOCKS in self.terrain_names:
            blocks.add_blocks(spec, self._settings.floor_height_m)
        # Resting blocks cost almost nothing asleep, but sleep is state that no checkpoint can hold.
        if self._settings.course if has_blocks else len(spec.geoms) > MAX_AWAKE_GEOMS:
            spec.option.enableflags |= mujoco.mjtEnableBit.mjENBL_SLEEP.value

    def sample_tiles(self, env_ids: np.ndarray, rng: np.random.Generator) -> None:
        """Choose the condition and the tile of the next episode in `env_ids`."""
        if self.curriculum:
            self.condition[env_ids] = self.curriculum.sample_conditions(env_ids, rng)
        else:
            self.condition[env_ids] = rng.integers(len(self.conditions), size=len(env_ids))
        self.tile[env_ids] = self.ground.sample_tiles(self.condition[env_ids], rng)
        self.in_lane[env_ids] = self._is_lane[self.condition[env_ids]]

    def remove_level_lanes(self) -> None:
        """Keep robots in a lane only where they could fall off it."""
        self._is_lane &= self._has_slabs
        self.in_lane[:] = self._is_lane[self.condition]

    def is_on(self, terrain: str) -> np.ndarray:
        """Return which environments are on the terrain named `terrain`, (num_envs,)."""
        return (self._names == terrain)[self.condition]

    def get_origins(self) -> np.ndarray:
        """Return the world position of each environment's tile, (num_envs, 3), in m."""
        return self.ground.origins[self.tile]

    def get_heights(self, points_m: np.ndarray) -> np.ndarray:
        """Return the height in m, (num_envs, count), under (num_envs, count, 2 or 3) points."""
        return self.ground.get_heights(self.tile, points_m)

    def get_state_arrays(self) -> StateDict:
        """Return the live arrays that a checkpoint holds, by key."""
        return {
            "condition": self.condition,
            "tile": self.tile,
            "in_lane": self.in_lane,
            "curriculum": self.curriculum.get_state_arrays() if self.curriculum else {},
        }
