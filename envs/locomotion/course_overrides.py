"""Which domain randomization runs on the course when an evaluation overrides settings."""

from collections.abc import Sequence
from typing import Any

from rlrobot.core.errors import UsageError, match_name
from rlrobot.core.settings import KeyPath

from .settings import SENSOR_NOISE, WalkingSettings

PUSH_SETTINGS = "push_m_s", "push_rad_s", "joint_kick_rad_s"
# The event that reads each setting.
EVENT_BY_SETTING = {
    **{name: name for name in ("friction", "added_mass", "mass_offset", "leg_error")},
    **{name: name for name in ("joint_bias", "motor_strength", SENSOR_NOISE)},
    **dict.fromkeys([*PUSH_SETTINGS, "push_interval_s"], "pushes"),
    "latency_s": "latency",
    "snag_height": "snags",
}
# Settings that the evaluation itself determines, with the option to use instead.
FIXED_SETTINGS = {
    "terrain": "--terrain",
    "terrain_seed": "--seed",
    **dict.fromkeys(["command", "course_m_s", "command_test"], "--command"),
    **dict.fromkeys(["course", "course_randomization", "ramp_steps"], "--set randomise=true"),
}


def get_course_randomization(paths: Sequence[KeyPath], settings: WalkingSettings) -> dict[str, Any]:
    """Return the task settings under which each overridden setting in `paths` takes effect.

    `settings` include the overrides. All other randomization stays off.
    """
    keys, events = {path[0] for path in paths}, set()
    for key in keys & FIXED_SETTINGS.keys():
        raise UsageError(f"An evaluation cannot set {key}. Use {FIXED_SETTINGS[key]}.")
    declared = settings.terms.get("events", {})
    for key, *rest in paths:
        kind = match_name(rest[0], ["events", "observations", "terminations"]) if rest else None
        if key == "terms" and kind == "terminations":
            raise UsageError("The course has its own terminations, which cannot be set.")
        if key == "terms" and kind == "events" and rest[1:]:
            events.add(match_name(rest[1], declared) or rest[1])
        elif key == "terms" and kind == "observations" and rest[-1].lower() == "noise":
            events.add(SENSOR_NOISE)
    events |= {EVENT_BY_SETTING[key] for key in keys & EVENT_BY_SETTING.keys()}
    values: dict[str, Any] = {"start_noise": settings.start_noise} if "start_noise" in keys else {}
    if "randomise" in keys and settings.randomise:
        events |= {*declared, SENSOR_NOISE}
    elif not keys.isdisjoint(PUSH_SETTINGS):
        values |= {key: 0 for key in PUSH_SETTINGS if key not in keys}
    return values | {"course_randomization": sorted(events) or None}
