"""How the settings `history`, `height_scan`, `randomise`, `course` and `command` select terms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rlrobot.core.errors import UsageError, match_name
from rlrobot.mdp.observations import SCAN_AHEAD, SCAN_ASIDE
from rlrobot.mdp.term_config import TermConfig, format_input

from .settings import SENSOR_NOISE, WalkingSettings

HISTORY_TERMS = "joint_offset_rad", "action"
HEIGHT_SCAN, CRITIC_HEIGHT_SCAN = "ground_m", "local_ground_m"
DEFAULT_HISTORY = WalkingSettings.model_fields["history"].default


def resolve_history(settings: WalkingSettings, values: Mapping[str, Any]) -> int:
    """Return `history` in control steps. It defaults to 0 if `values` list the observations."""
    if match_name("history", values) is None:
        return settings.history if match_name("observations", values) is None else 0
    if settings.history and not set(HISTORY_TERMS) & set(settings.observations or ()):
        raise UsageError(
            f"history={settings.history} is for {' and '.join(HISTORY_TERMS)}, and observations "
            "lists neither. Set history=0, and write NAME[-k] for the history of other terms."
        )
    return settings.history


def select_terms(config: TermConfig, settings: WalkingSettings, is_level: bool) -> TermConfig:
    """Return the terms to run under `settings`. `is_level` says that all the ground is flat."""
    actor = _add_history(config.actor_inputs, settings.history)
    if settings.height_scan:
        actor = _add_height_scan(actor, list(config.observations))
    is_custom = config.actor_inputs != config.default_inputs
    default = _add_history(config.default_inputs, settings.history or DEFAULT_HISTORY * is_custom)

    critic = config.critic_inputs
    if is_level or (HEIGHT_SCAN in actor and _has_default_scan(config)):
        critic = [name for name in critic if name != CRITIC_HEIGHT_SCAN]

    commands = dict(config.commands)
    if settings.course or settings.command:
        # Without any sampling, an episode on the course does not depend on the others in its batch.
        commands["velocity"] = commands["velocity"].without_resampling()
    sensor_noise = settings.sensor_noise * settings.is_randomized(SENSOR_NOISE)
    return replace(
        config,
        actor_inputs=actor,
        critic_inputs=critic,
        default_inputs=default,
        noise_scale=None if settings.is_nominal else sensor_noise,
        events={
            name: term
            if term.is_required or settings.is_randomized(name)
            else term.override(name, {"enabled": False})
            for name, term in config.events.items()
        },
        commands=commands,
    )


def _add_history(inputs: Sequence[str], steps: int) -> list[str]:
    names = [name for name in HISTORY_TERMS if name in inputs]
    past = [format_input(name, age) for age in range(1, steps + 1) for name in names]
    return list(dict.fromkeys([*inputs, *past]))


def _add_height_scan(inputs: list[str], declared: list[str]) -> list[str]:
    """The scan goes before the first input that is not declared before it."""
    if HEIGHT_SCAN not in declared:
        raise UsageError(f"height_scan=true needs the observation term {HEIGHT_SCAN!r}.")
    if HEIGHT_SCAN in inputs:
        return inputs
    earlier = declared[: declared.index(HEIGHT_SCAN)]
    index = next((i for i, name in enumerate(inputs) if name not in earlier), len(inputs))
    return [*inputs[:index], HEIGHT_SCAN, *inputs[index:]]


def _has_default_scan(config: TermConfig) -> bool:
    parameters = config.observations[HEIGHT_SCAN].get_parameters()
    return [tuple(parameters.get(axis, ())) for axis in ("ahead", "aside")] == [
        SCAN_AHEAD,
        SCAN_ASIDE,
    ]
