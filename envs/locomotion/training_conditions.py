"""What a walker's training settings can produce, and the label that follows from that."""

from collections.abc import Sequence

import numpy as np

from rlrobot.core.settings import Range, to_range
from rlrobot.mdp.suite import TrainingConditions, TrainingLabel
from rlrobot.robots.robot import Speeds
from rlrobot.terrain import heightmaps, registry

from .arena import get_training_sweeps
from .commands import COMMANDS, get_test_commands
from .course_overrides import EVENT_BY_SETTING
from .settings import WalkingSettings

# The settings that imitate uneven ground and risers.
TERRAIN_PROXIES = "leg_error", "snag_height"
# A key of `TrainingConditions.levels`: a user's event could tilt gravity or apply a constant force.
CUSTOM_EVENTS = "custom_events"
REQUIRED_EVENTS = "terrain", "physics", "initial_state", "curriculum", "terrain_pushes"
FLAT_MIN_FRICTION, FLAT_MAX_ADDED_MASS = 0.4, 0.25


def get_training_conditions(
    settings: WalkingSettings, size: registry.RobotSize, speeds: Speeds
) -> TrainingConditions:
    """Return the levels that training with `settings` can produce, for a robot of `size`."""
    map_specs = tuple(spec for spec in settings.terrain if heightmaps.parse_spec(spec))
    generated = [spec for spec in settings.terrain if spec not in map_specs]
    sweeps = get_training_sweeps(settings.model_copy(update={"terrain": generated}), size)
    # Every episode starts on level ground.
    levels: dict[str, list[float]] = {registry.FLAT: [0]}
    for condition in (condition for sweep in sweeps for condition in sweep.conditions):
        levels.setdefault(str(condition.terrain), []).append(condition.level or 0)
    # A sample of rough ground from a narrow range is one from a wider range too.
    ranges = {
        name: [(0 if name == "rough" else min(values), max(values))]
        for name, values in levels.items()
    }
    for name, bounds in (
        _get_randomized_ranges(settings) | _get_command_ranges(settings, speeds)
    ).items():
        ranges.setdefault(name, []).append(bounds)
    return TrainingConditions(levels=ranges, heightmaps=map_specs)


def get_training_label(lineage: Sequence[TrainingConditions]) -> TrainingLabel:
    """Return the label of a policy, given the conditions of its run and of every ancestor."""
    ranges: dict[str, list[Range]] = {}
    for conditions in lineage:
        for name, bounds in (conditions.levels or {}).items():
            ranges.setdefault(name.partition(":")[0], []).extend(bounds)
    highest = {name: max(high for _, high in bounds) for name, bounds in ranges.items() if bounds}
    proxies = tuple(name for name in TERRAIN_PROXIES if highest.get(name))
    on_level_ground = {*registry.LEVEL_TERRAINS, *TERRAIN_PROXIES, COMMANDS, CUSTOM_EVENTS}
    if ranges.keys() - on_level_ground or any(conditions.heightmaps for conditions in lineage):
        return TrainingLabel("terrain-trained", proxies)
    if highest.get(registry.PAYLOAD, 0) > FLAT_MAX_ADDED_MASS or any(
        low < FLAT_MIN_FRICTION for low, _ in ranges.get(registry.SLIPPERY, ())
    ):
        return TrainingLabel("not flat-trained", proxies)
    is_recorded = all(set(TERRAIN_PROXIES) <= set(item.levels or ()) for item in lineage)
    if CUSTOM_EVENTS in ranges or not is_recorded:
        return TrainingLabel(None, proxies)
    return TrainingLabel("flat-trained" if proxies else "strictly flat-trained", proxies)


def _get_randomized_ranges(settings: WalkingSettings) -> dict[str, Range]:
    events = settings.terms.get("events", {})
    enabled = {name for name, options in events.items() if options.get("enabled", True)}
    ranges = {registry.SLIPPERY: (registry.NOMINAL_FRICTION, registry.NOMINAL_FRICTION)}
    ranges |= dict.fromkeys(TERRAIN_PROXIES, (0.0, 0.0))
    for name, setting, bounds in (
        (registry.SLIPPERY, "friction", settings.friction),
        (registry.PAYLOAD, "added_mass", settings.added_mass),
        (registry.PUSH, "push_m_s", (0, settings.push_m_s)),
        (registry.DELAY, "latency_s", settings.latency_s),
        *((name, name, (0, getattr(settings, name))) for name in TERRAIN_PROXIES),
    ):
        if (event := EVENT_BY_SETTING[setting]) in enabled and settings.is_randomized(event):
            ranges[name] = bounds
    if enabled - {*EVENT_BY_SETTING.values(), *REQUIRED_EVENTS}:
        ranges[CUSTOM_EVENTS] = 0, 0
    return ranges


def _get_command_ranges(settings: WalkingSettings, speeds: Speeds) -> dict[str, Range]:
    """Return the range of `speed`, and an entry for each test command that training includes."""
    options = settings.terms.get("commands", {}).get("velocity", {})
    forward = options.get("forward_m_s") or speeds.forward_m_s
    sideways = options.get("sideways_m_s") or (-speeds.sideways_m_s, speeds.sideways_m_s)
    turn = options.get("turn_rad_s") or (-speeds.turn_rad_s, speeds.turn_rad_s)
    low, high = np.transpose([to_range(forward), sideways, turn])
    has_standstill = options.get("standstill_fraction") != 0
    if settings.command or settings.course:
        low = high = np.array(settings.command or (settings.course_m_s or speeds.course_m_s, 0, 0))
        has_standstill = False
    ranges = {registry.SPEED: (float(low[0]), float(high[0]))}
    for name, command in get_test_commands(speeds).items():
        if ((low <= command) & (command <= high)).all() or (has_standstill and not any(command)):
            ranges[f"{COMMANDS}:{name}"] = 0, 0
    return ranges
