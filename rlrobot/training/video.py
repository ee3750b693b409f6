"""Records videos of the policy during training."""

import math
from pathlib import Path

from rlrobot.core.errors import describe_error
from rlrobot.core.logging import logger
from rlrobot.evaluation.recording import VideoConfig, VideoPanel, record_video
from rlrobot.mdp.factory import get_eval_suite
from rlrobot.runs.run import VIDEOS, resolve_inside
from rlrobot.training.runner import Callback, Runner

CLIP_CONFIG = VideoConfig(size=(480, 360), seconds=5)


class VideoCallback(Callback):
    """Records a clip every `film_s` of training time. A failure does not stop training."""

    def __init__(self, run_directory: Path) -> None:
        self._run_directory = run_directory

    def on_training_start(self, runner: Runner) -> None:
        self._next_video_s = runner.seconds + (runner.settings.film_s or math.inf)

    def on_step(self, runner: Runner) -> None:
        if runner.seconds < self._next_video_s or runner.is_stopping:
            return
        self._next_video_s += runner.settings.film_s
        task_settings = runner.config.task
        suite = get_eval_suite(runner.env, task_settings)
        condition = suite.get_training_sweeps()[-1].representative
        panel = VideoPanel(
            f"{condition}   step {runner.steps:,}".strip(),
            runner.env,
            lambda seed: task_settings | suite.get_task_settings(condition, seed),
            runner.export_policy(),
        )
        with runner.pause_clock():
            try:
                path = resolve_inside(self._run_directory, VIDEOS, f"step-{runner.steps:010}.mp4")
                runner.call_external(record_video, path, [panel], CLIP_CONFIG)
            except Exception as error:
                logger.warning(f"Training continues without videos. {describe_error(error)}")
                self._next_video_s = math.inf
