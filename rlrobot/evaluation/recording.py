"""Records the episodes of one or more policies as a video."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import gymnasium as gym
from threadpoolctl import threadpool_limits

from rlrobot.core.errors import UsageError
from rlrobot.evaluation.episode_runner import EnvKwargsFactory, EpisodeRunner
from rlrobot.evaluation.external_policy import Actor
from rlrobot.mdp.registry import Environment, get_task_class
from rlrobot.rendering.encoder import write_video
from rlrobot.rendering.gl import select_backend
from rlrobot.rendering.grid import PanelGrid, PanelImage

MAX_FPS = 30
CAMERA_KWARGS = {"camera_name", "camera_id", "default_camera_config"}


@dataclass(frozen=True)
class VideoPanel:
    """The label, environment and policy of one panel of a video."""

    label: str
    env: Environment
    get_env_kwargs: EnvKwargsFactory
    policy: Actor
    # The index of the first episode to show.
    episode: int = 0


@dataclass(frozen=True)
class VideoConfig:
    """The options of a video. `size` is (width, height) in pixels."""

    size: tuple[int, int] = (640, 480)
    # With None, the clip lasts one episode, up to `max_seconds`. Otherwise further episodes follow.
    seconds: float | None = None
    seed: int = 0
    view: str | None = None
    overlay: bool = True
    column_count: int | None = None
    max_seconds: float | None = None


def record_video(path: Path, panels: Sequence[VideoPanel], config: VideoConfig) -> None:
    """Record `panels` as a grid, and write the video to `path`, an .mp4 or .gif file."""
    grid = PanelGrid(len(panels), config.size, config.column_count)
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1, "blas"))
        stack.enter_context(select_backend())
        runners = [
            stack.enter_context(closing(_create_runner(panel, config, grid.panel_size)))
            for panel in panels
        ]
        step_iterators: list[Iterator[tuple[int, int]]] = [
            _iterate_steps(runner, panel.episode, config)
            for runner, panel in zip(runners, panels, strict=True)
        ]
        # The first step creates the environment, which `steps_per_s` needs.
        step_iterators = [chain([next(steps)], steps) for steps in step_iterators]
        max_steps_per_s = max(runner.steps_per_s for runner in runners)
        fps = max_steps_per_s / math.ceil(max_steps_per_s / MAX_FPS)
        streams = [
            _render_panel(
                runner,
                steps,
                fps,
                panel.label if config.overlay or grid.has_multiple_panels else "",
                config,
            )
            for runner, steps, panel in zip(runners, step_iterators, panels, strict=True)
        ]
        seconds = config.seconds or config.max_seconds
        frame_count = max(round(seconds * fps), 1) if seconds else None
        write_video(
            path,
            map(grid.compose_frame, islice(_zip_streams(streams), frame_count)),
            config.size,
            fps,
        )


def _create_runner(panel: VideoPanel, config: VideoConfig, size: tuple[int, int]) -> EpisodeRunner:
    env, render_kwargs, is_gymnasium_mujoco = panel.env, dict[str, Any](), False
    if isinstance(env, str):
        render_kwargs["render_mode"] = "rgb_array"
        is_gymnasium_mujoco = str(gym.spec(env).entry_point).startswith("gymnasium.envs.mujoco")
        if get_task_class(env) or is_gymnasium_mujoco:
            render_kwargs["width"], render_kwargs["height"] = size
    if config.view and not get_task_class(env):
        raise UsageError(f"view={config.view!r} applies only to rlrobot's tasks, not to {env}.")
    if config.view:
        render_kwargs["view"] = config.view

    def get_env_kwargs(seed: int) -> Mapping[str, Any]:
        env_kwargs = {**panel.get_env_kwargs(seed), **render_kwargs}
        if is_gymnasium_mujoco and not env_kwargs.keys() & CAMERA_KWARGS:
            env_kwargs["camera_name"] = "track"  # the default camera is static
        return env_kwargs

    return EpisodeRunner.create(env, get_env_kwargs, panel.policy, config.seed)


def _iterate_steps(
    runner: EpisodeRunner, first_episode: int, config: VideoConfig
) -> Iterator[tuple[int, int]]:
    """Yield the episode index and the step index after each reset and each step."""
    for episode in count(first_episode) if config.seconds else [first_episode]:
        for step, _ in enumerate(runner.run_episodes(range(episode, episode + 1))):
            yield episode, step


def _render_panel(
    runner: EpisodeRunner,
    steps: Iterator[tuple[int, int]],
    fps: float,
    label: str,
    config: VideoConfig,
) -> Iterator[PanelImage]:
    """Yield an image for each video frame. A single episode always includes its final state."""
    frame_count = 0
    for total_steps, (episode, step) in enumerate(steps):
        final_metrics = runner.episode_metrics.get(episode)
        # If the control frequency is below `fps`, an image is repeated.
        repeat_count = int((total_steps + 1) * fps / runner.steps_per_s + 1e-9) - frame_count
        if final_metrics is not None and not config.seconds:
            repeat_count = 1
        if repeat_count > 0:
            outcome = ""
            if final_metrics and "success" in final_metrics:
                reason = runner.failure_reasons.get(episode)
                outcome = f"failed: {reason}" if reason else "succeeded"
            parts = f"{step / runner.steps_per_s:.1f} s", outcome or runner.get_caption()
            caption = "   ".join(filter(None, parts)) if config.overlay else ""
            yield from [PanelImage(runner.render_frame(), label, caption)] * repeat_count
            frame_count += repeat_count


def _zip_streams(streams: list[Iterator[PanelImage]]) -> Iterator[list[PanelImage]]:
    """Yield an image from each stream until all end. An exhausted one repeats its last image."""
    images = [next(stream) for stream in streams]
    while True:
        yield images
        next_images = [next(stream, None) for stream in streams]
        if all(image is None for image in next_images):
            return
        images = [old if new is None else new for old, new in zip(images, next_images, strict=True)]
