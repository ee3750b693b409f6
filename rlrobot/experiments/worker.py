"""The process that runs one job: `python -m rlrobot.experiments.worker`.

Its working directory is the sweep's, and the job is the first line of its standard input. When the
parent closes that pipe or exits, the worker saves its run and stops.
"""

import json
import os
import signal
import sys
import threading
import traceback
from pathlib import Path

from rlrobot.core.errors import UsageError
from rlrobot.core.storage import write_text
from rlrobot.evaluation.evaluate import evaluate
from rlrobot.evaluation.periodic import evaluate_training_conditions
from rlrobot.experiments.jobs import FAILURE_PREFIX, JOB_FILE, RESULTS_DIRECTORY, Job
from rlrobot.mdp.registry import is_robot_file
from rlrobot.runs.run import RECORD, Run
from rlrobot.training.train import resume, train


def execute_job(job: Job) -> None:
    """Train or resume the run of `job`, and then evaluate or score it."""
    directory = job.get_run_directory(Path())
    train_kwargs = job.model_dump(include={"steps", "seconds", "device", "threads"})
    env = None if is_robot_file(job.env) else job.env
    if (directory / RECORD).exists():
        run = Run(directory)
        unit = "steps" if job.steps else "seconds"
        # A finished run is not resumed, since its checkpoint may have been deleted.
        if run.record[unit] < train_kwargs[unit] or not run.record["finished"]:
            run = resume(directory, env=env, agent=job.agent, **train_kwargs)
    else:
        run = train(
            job.env,
            job.agent,
            seed=job.seed,
            preset=job.preset,
            set={"uncompiled_steps": 0} | job.set,  # so that no job's result depends on its order
            out=directory,
            **train_kwargs,
        )
    if eval_config := job.evaluation:
        evaluate(
            run,
            **eval_config.model_dump(),
            threads=job.threads,
            env=env,
            out=directory / RESULTS_DIRECTORY,
        )
        write_text(directory / RESULTS_DIRECTORY / JOB_FILE, job.model_dump_json())
    else:
        write_text(job.get_score_path(Path()), json.dumps(_compute_score(run, env, job.threads)))


def _compute_score(run: Run, env: str | None, threads: int) -> dict[str, float]:
    score = evaluate_training_conditions(run.resolve_env(env), run.settings, run.policy(), threads)
    return {
        "steps": run.policy_steps,
        "success": score.success_rate or 0.0,
        "mean_return": score.mean_return,
    }


def _terminate_on_stdin_eof() -> None:
    while os.read(0, 1):  # not through sys.stdin, whose lock Python needs at its exit
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> int:
    """Run the job from standard input, and return the exit status."""
    job = Job.model_validate_json(sys.stdin.readline())
    threading.Thread(target=_terminate_on_stdin_eof, daemon=True).start()
    try:
        execute_job(job)
    except Exception as error:
        is_usage_error = isinstance(error, UsageError)
        if not is_usage_error:
            traceback.print_exc()
        cause = " ".join(str(error).split())
        print(
            FAILURE_PREFIX + (cause if is_usage_error else f"{type(error).__name__}: {cause}"),
            file=sys.stderr,
        )
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
