"""`rlrobot.render` and `rlrobot.view`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlrobot.core.errors import UsageError, require_range
from rlrobot.core.logging import logger, stderr
from rlrobot.core.settings import to_tuple
from rlrobot.evaluation.evaluate import PolicyEvaluator
from rlrobot.evaluation.evaluator import MAX_EPISODES
from rlrobot.evaluation.recording import VideoConfig, VideoPanel, record_video
from rlrobot.evaluation.sources import (
    Command,
    PolicyReference,
    PolicySource,
    list_references,
    open_policy,
    parse_command,
)
from rlrobot.evaluation.viewer import run_viewer
from rlrobot.mdp.registry import Environment
from rlrobot.mdp.suite import TerrainSpecs
from rlrobot.rendering.gl import select_backend
from rlrobot.rendering.grid import parse_size
from rlrobot.rendering.video_path import VideoPath
from rlrobot.runs.config import Overrides
from rlrobot.terrain import course
from rlrobot.terrain.conditions import Condition

MAX_VIDEO_S = 36_000


def render(
    run: PolicyReference | Sequence[PolicyReference],
    terrain: TerrainSpecs = None,
    *,
    out: str | Path,
    seconds: float | None = None,
    size: str | tuple[int, int] = (640, 480),
    view: str | None = None,
    command: Command = None,
    overlay: bool = True,
    episode: int = 0,
    seed: int = 0,
    best: bool = False,
    env: Environment | None = None,
    set: Overrides = (),
    first_failure: bool = False,
) -> Path:
    """Record a deterministic policy as a video. It needs no display.

    Args:
        run: A policy, as for `evaluate`. Several make a labeled grid.
        terrain: As for `evaluate`. A difficulty sweep is shown at one representative level, and
            several terrains make a grid.
        out: The .mp4 or .gif file to write.
        seconds: The duration in simulated time, over as many episodes as fit. The default is one
            episode.
        size: (width, height) or "WIDTHxHEIGHT", in pixels.
        view: "side" (the default), "front", "chase" or "fixed". Only rlrobot's tasks have views.
        command: A constant velocity command for a legged robot: (vx, vy, yaw rate) or "VX,VY,YAW",
            in m/s and rad/s.
        overlay: Whether to draw the terrain, the time and the task's caption.
        episode: The index of the episode to show, as in an evaluation with the same `seed`.
        seed: The seed of the initial states and of random terrain.
        best: Whether to use the run's best policy instead of its latest.
        env: The environment, as for `evaluate`.
        set: Task settings, as for `evaluate`.
        first_failure: Whether to show the first episode that fails in `evaluate` with the same
            arguments. For a difficulty sweep, it is of the first level that is not passed.

    Returns:
        The path of the video, which a notebook plays inline.
    """
    references = list_references(run)
    if seconds is not None:
        require_range("seconds", seconds, 0.01, MAX_VIDEO_S)
    require_range("episode", episode, 0, MAX_EPISODES - 1)
    if first_failure and episode:
        raise UsageError("Give either episode or first_failure, not both.")
    frame_size = parse_size(size)
    with select_backend():
        rows = []
        for reference in references:
            source = open_policy(reference, best, env, set, command if first_failure else None)
            if first_failure:
                panels = _list_failure_panels(source, terrain, seed)
            else:
                panels = list_video_panels(source, terrain, command, episode)
            if len(references) > 1:
                panels = [replace(p, label=f"{source.name}   {p.label}".strip()) for p in panels]
            rows.append(panels)
    if not any(rows):
        raise UsageError(f"None of the {course.EPISODES} episodes of seed {seed} failed.")
    # With several runs and several terrains, each run has a row.
    is_rectangular = len(rows) > 1 and all(1 < len(row) == len(rows[0]) for row in rows)
    column_count = len(rows[0]) if is_rectangular else None
    config = VideoConfig(frame_size, seconds, seed, view, overlay, column_count)
    with stderr.status("Recording"):
        record_video(
            path := Path(out).expanduser(), [panel for row in rows for panel in row], config
        )
    return VideoPath(path)


def view(
    run: PolicyReference,
    terrain: str | None = None,
    *,
    command: Command = None,
    seconds: float | None = None,
    seed: int = 0,
    best: bool = False,
    env: Environment | None = None,
    set: Overrides = (),
) -> None:
    """Run a policy in real time in MuJoCo's viewer, which needs a display.

    Args:
        run: A policy, as for `evaluate`.
        terrain: One terrain, as "NAME", "NAME:LEVEL" or a heightmap. The default is the first
            training condition.
        command: The initial velocity command of a legged robot: (vx, vy, yaw rate) or "VX,VY,YAW",
            in m/s and rad/s.
        seconds: The time after which the window closes. By default it stays open.
        seed: The seed of the initial state and of random terrain.
        best: Whether to use the run's best policy instead of its latest.
        env: The environment, as for `evaluate`.
        set: Task settings, as for `evaluate`.
    """
    first, *others = list_video_panels(open_policy(run, best, env, set), terrain, command)
    if others and terrain:
        raise UsageError(f"terrain={terrain!r} selects several terrains; the viewer shows one.")
    run_viewer(first, seed, seconds)


def list_video_panels(
    source: PolicySource, terrain: TerrainSpecs, command: Command = None, episode: int = 0
) -> list[VideoPanel]:
    """Return a panel for each difficulty sweep that `terrain` selects, starting at `episode`.

    With a `command`, a legged robot follows it freely, outside the rules of the course.
    """
    velocity = parse_command(command)
    settings = source.suite.get_command_settings(velocity) if velocity else {}
    sweeps = source.suite.select_sweeps(terrain)
    return [_make_panel(source, sweep.representative, episode, settings) for sweep in sweeps]


def _list_failure_panels(
    source: PolicySource, terrain: TerrainSpecs, seed: int
) -> list[VideoPanel]:
    """Return a panel of the first failed episode of each sweep, at the level above its limit."""
    sweeps = source.suite.select_sweeps(terrain)
    evaluator = PolicyEvaluator(source, course.EPISODES, seed)
    results = evaluator.load_or_run(sweeps, to_tuple(terrain or "trained"))
    if results.results[0].success is None:
        raise UsageError(f"{results.env} reports no success, so none of its episodes is a failure.")
    panels = []
    for sweep in sweeps:
        failed = [r for r in results if r.failed_episodes and r.condition in sweep.conditions]
        if failed:
            result = min(failed, key=lambda result: result.passed)
            panels.append(_make_panel(source, result.condition, result.failed_episodes[0], {}))
            logger.info(f"Recording episode {panels[-1].episode} {result.condition}".rstrip())
    return panels


def _make_panel(
    source: PolicySource, condition: Condition, episode: int, settings: Mapping[str, Any]
) -> VideoPanel:
    def get_env_kwargs(seed: int) -> dict[str, Any]:
        return source.get_env_kwargs(condition, seed) | dict(settings)

    label = "   ".join(filter(None, [str(condition), *source.off_course]))
    return VideoPanel(label, source.env, get_env_kwargs, source.policy, episode)
