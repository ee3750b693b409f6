"""`rlrobot.demo`: training, evaluation, video and a report in one call."""

import shlex
from pathlib import Path

from rlrobot.evaluation.evaluate import evaluate
from rlrobot.reporting.report import report
from rlrobot.runs.directory import find_unused_directory
from rlrobot.runs.run import VIDEOS, Run
from rlrobot.training.train import train

TRAINING_S = 45.0
# A sample of the course, which takes several minutes in full.
TERRAINS = "flat", "slope_up", "stairs_up", "step_down", "hurdles", "gap", "commands"
EPISODES = 10


def demo(out: str | Path | None = None, *, seconds: float = TRAINING_S) -> Run:
    """Train the quadruped on flat ground, evaluate it on a few terrains, and write a report.

    Args:
        out: The run directory. The default is an unused one under runs/.
        seconds: The training time.

    Returns:
        The run. Its directory holds report.html and the videos.
    """
    out = out or find_unused_directory("demo")
    # The time budget is too short to spend on uncompiled steps.
    run = train("Quadruped-v0", seconds=seconds, set={"uncompiled_steps": 0}, out=out)
    print(evaluate(run, TERRAINS, episodes=EPISODES), flush=True)
    report_path = report(run, TERRAINS, episodes=EPISODES, out=run.path / "report.html")
    for video_path in sorted(run.get_output_path(VIDEOS).glob("*.mp4")):
        print(f"Video: {video_path}")
    print(f"Report: {report_path}")
    print(
        f"The whole course: rlrobot evaluate {shlex.quote(str(run.path))} --terrain all", flush=True
    )
    return run
