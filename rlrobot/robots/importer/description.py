"""Formats a robot description as commented TOML."""

import json
import textwrap
from collections.abc import Iterable, Sequence

from rlrobot.robots.importer.tuning import ControlConfig


def _quote_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "")  # also a TOML string


def _format_comment(text: str, indent: str = "") -> str:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.fill(
        printable, 100, initial_indent=f"# {indent}", subsequent_indent="# " + " " * len(indent)
    )


def format_description(
    source: str,
    model: str,
    trunk: str,
    feet: Sequence[str],
    control_config: ControlConfig,
    messages: Iterable[str],
) -> str:
    """Return the TOML description of the robot in the file `model`, imported from `source`.

    `trunk` is a body name and `feet` are geom names. `messages` are listed in the header comment.
    """
    gait, speeds = control_config.gait, control_config.speeds
    servos = (
        f"{_quote_string(name)} = {{ {', '.join(f'{key} = {value:g}' for key, value in servo)} }}"
        for name, servo in control_config.servos.items()
    )
    lines = [
        _format_comment(
            f"Imported from {source}. You may edit this file. Assumptions and repairs:"
        ),
        *(_format_comment(message, "- ") for message in messages),
        "",
        f"model = {_quote_string(model)}",
        f"trunk = {_quote_string(trunk)}  # the base body; ground contact terminates the episode",
        "",
        "# The geom of each foot, with its lift-off phase in the gait cycle, from 0 to 1.",
        "[feet]",
        *(
            f"{_quote_string(name)} = {phase}"
            for name, phase in zip(feet, control_config.lift_phases, strict=True)
        ),
        "",
        "[gait]",
        f"period_s = {gait.period_s}",
        f"swing_fraction = {gait.swing_fraction}  # of the period",
        f"lift_m = {gait.lift_m}",
        "",
        "# The velocity command ranges for training. x is forward.",
        "[speeds]",
        f"forward_m_s = {list(speeds.forward_m_s)}",
        f"sideways_m_s = {speeds.sideways_m_s}",
        f"turn_rad_s = {speeds.turn_rad_s}",
        f"course_m_s = {speeds.course_m_s}  # the forward command for evaluation",
        "",
        "# A PD servo for each hinge. Its target is pose_rad + range_rad x action; pose_rad is",
        "# the standing pose. posture_weight scales the penalty for deviating from it.",
        "[joints]",
        *servos,
    ]
    return "\n".join(lines) + "\n"
