"""The parts of a report that need new rollouts: video clips and foot contacts."""

import base64
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rlrobot.core.errors import UsageError
from rlrobot.core.logging import logger
from rlrobot.evaluation.episode_runner import EpisodeRunner
from rlrobot.evaluation.recording import VideoConfig, VideoPanel, record_video
from rlrobot.evaluation.render import list_video_panels
from rlrobot.evaluation.trajectories import TrajectoryRecorder
from rlrobot.rendering.encoder import NoEncoderError
from rlrobot.rendering.gl import NoOpenGLError
from rlrobot.reporting.entries import EvaluatedRun
from rlrobot.runs.run import VIDEOS
from rlrobot.terrain.conditions import Condition, DifficultySweep
from rlrobot.terrain.registry import FLAT

CLIP_SIZE = 560, 400
MAX_CLIP_S = 8.0
RECORDED_SWEEPS = "slope_up", "stairs_down", "stairs_up", "rough", "blocks"


@dataclass(frozen=True)
class Clip:
    """A titled MP4 file."""

    title: str
    path: Path

    @property
    def data_url(self) -> str:
        """The video as a base64 data URL."""
        return f"data:video/mp4;base64,{base64.b64encode(self.path.read_bytes()).decode()}"


class ClipRecorder:
    """Records clips into their runs' directories, and collects each distinct error in `errors`."""

    def __init__(self) -> None:
        self._can_record = True
        self.errors: list[str] = []

    def record_clips(self, entry: EvaluatedRun, label: str, include_limits: bool) -> list[Clip]:
        """Return a clip of the first condition of `entry`, titled with `label`.

        With `include_limits`, add a clip of each of `RECORDED_SWEEPS` at its limit.
        """
        first = entry.sweeps[0].conditions[0]
        titles = {first: f"{label} on {first}" if first.terrain else label}
        for sweep in entry.sweeps if include_limits else ():
            if sweep.name in RECORDED_SWEEPS and sweep.name:
                level = entry.results.limits[sweep.name]
                condition = Condition(sweep.name, level or sweep.conditions[0].level)
                titles[condition] = f"{condition}, {'its limit' if level else 'not passed'}"
        clips = (self._record_clip(entry, condition, title) for condition, title in titles.items())
        return [clip for clip in clips if clip]

    def _record_clip(self, entry: EvaluatedRun, condition: Condition, title: str) -> Clip | None:
        source, seed = entry.source, entry.evaluator.seed
        name = source.make_file_stem(str(condition), seed)
        content_hash = entry.evaluator.hash_conditions([DifficultySweep((condition,))])
        path = source.get_output_path(VIDEOS, f"{name}_{content_hash}.mp4")
        if (not path.exists() or callable(source.env)) and self._can_record:
            try:
                config = VideoConfig(CLIP_SIZE, seed=seed, max_seconds=MAX_CLIP_S)
                record_video(path, list_video_panels(source, condition.spec or None)[:1], config)
            except UsageError as error:
                self._can_record = not isinstance(error, NoOpenGLError | NoEncoderError)
                if str(error) not in self.errors:
                    self.errors.append(str(error))
                    logger.info(f"No videos were recorded. {error}")
        return Clip(title, path) if path.exists() else None


def record_gait(entry: EvaluatedRun) -> dict[str, np.ndarray] | None:
    """Return the trajectory of a legged robot's first episode on flat ground, or else None.

    The arrays have shape (1, steps + 1, ...).
    """
    if entry.source.suite.course is None:
        return None
    (panel,) = list_video_panels(entry.source, FLAT)
    return record_first_episode(panel, entry.evaluator.seed)


def record_first_episode(panel: VideoPanel, seed: int) -> dict[str, np.ndarray]:
    """Return the trajectory of the first episode of `panel`, as (1, steps + 1, ...) arrays."""
    with closing(
        EpisodeRunner.create(panel.env, panel.get_env_kwargs, panel.policy, seed)
    ) as runner:
        recorder = TrajectoryRecorder(runner, episode := range(1))
        for _ in runner.run_episodes(episode):
            recorder.add_step()
        return recorder.to_arrays()
