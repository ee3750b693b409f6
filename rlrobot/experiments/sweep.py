"""`rlrobot.sweep`: runs a sweep file's jobs and collects their results."""

import itertools
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rlrobot.core.errors import UsageError, require_range
from rlrobot.core.logging import logger
from rlrobot.core.machine import MAX_THREADS
from rlrobot.core.storage import write_csv
from rlrobot.core.temporary import create_temp_directory
from rlrobot.evaluation.evaluate import PolicyEvaluator
from rlrobot.evaluation.results import EvalResults
from rlrobot.evaluation.sources import open_policy
from rlrobot.experiments import tuning
from rlrobot.experiments.cluster import RayWorkerPool
from rlrobot.experiments.jobs import RESULTS_DIRECTORY, Job, WorkerPool
from rlrobot.experiments.local import LocalWorkerPool, count_local_slots
from rlrobot.experiments.plan import SweepPlan
from rlrobot.experiments.scheduler import JobScheduler
from rlrobot.mdp.registry import is_robot_file
from rlrobot.reporting.entries import EvaluatedRun
from rlrobot.reporting.report import write_page
from rlrobot.runs.directory import lock_directory
from rlrobot.runs.run import Run


@dataclass(frozen=True)
class SweepResult:
    """The outputs of a sweep. `report` is None if every job failed."""

    directory: Path
    runs: list[Run]
    # The error message of each failed job, by job name.
    failures: dict[str, str]
    csv: Path
    report: Path | None
    # After tuning, the TOML files of the best settings, for `rlrobot.train(config=...)`.
    best_settings: list[Path]


def sweep(
    file: str | Path,
    *,
    ray: str | None = None,
    out: str | Path | None = None,
    workers: int | None = None,
) -> SweepResult:
    """Train and evaluate every combination in a TOML file, or tune over its ranges.

    Called again with the same `out`, it skips completed jobs and resumes the others.

    Args:
        file: The sweep's TOML file.
        ray: The address of a Ray cluster to run on. The default is this machine.
        out: The output directory. The default is runs/ and the stem of `file`.
        workers: The number of concurrent jobs on this machine. The default is as many as its cores
            allow. It is lowered if the jobs would not fit in memory.

    Returns:
        The runs, the failed jobs, and the paths of the CSV file, the report and the best settings.
    """
    file = Path(file).expanduser()
    directory = Path("runs", file.stem) if out is None else Path(out).expanduser()
    if workers is not None:
        require_range("workers", workers, 1, MAX_THREADS)
    with ExitStack() as stack:
        staging_directory = stack.enter_context(create_temp_directory())
        plan = SweepPlan(file, staging_directory)
        if plan.is_tuning:
            tuning.require_optuna()
        threads = plan.config.threads
        worker_pool: WorkerPool
        if ray is None:
            worker_pool = LocalWorkerPool(
                directory, count_local_slots(workers, threads, plan.job_bytes)
            )
        else:
            if plan.config.device.lower().startswith("cuda") and not plan.config.gpus:
                raise UsageError(f"{file}: with device = cuda on Ray, gpus must be above 0.")
            worker_pool = RayWorkerPool(ray, directory, threads, plan.config.gpus, plan.job_bytes)
            stack.callback(worker_pool.disconnect)
        stack.enter_context(lock_directory(directory))
        scheduler = JobScheduler(directory, worker_pool, plan.hash_job)
        scheduler.install_files(staging_directory, plan.includes_job)
        jobs, best_settings = (
            tuning.tune(plan, scheduler) if plan.is_tuning else (_list_grid_jobs(plan), [])
        )
        _run_jobs(jobs, scheduler, plan.config.keep_checkpoints)
        return _write_results(plan, jobs, scheduler, best_settings)


def _list_grid_jobs(plan: SweepPlan) -> list[Job]:
    return [
        plan.make_job(pair, parameters, seed)
        for pair in plan.pairs
        for parameters in pair.iterate_combinations()
        for seed in plan.seeds
    ]


def _run_jobs(jobs: list[Job], scheduler: JobScheduler, keep_checkpoints: bool) -> None:
    for job in jobs:
        scheduler.require_unchanged(job)
    pending = [job for job in jobs if not scheduler.is_done(job)]
    logger.info(
        f"{len(pending)} of {len(jobs)} jobs to run, "
        f"{scheduler.worker_pool.slot_count} at a time, in {scheduler.directory}"
    )
    done_counter = itertools.count(len(jobs) - len(pending) + 1)

    def run_job(job: Job) -> None:
        if scheduler.run_job(job):
            if not keep_checkpoints:
                scheduler.delete_checkpoint(job)
            logger.info(f"{next(done_counter)} of {len(jobs)} done: {job.name}")

    scheduler.run_concurrently(
        [partial(run_job, job) for job in pending], scheduler.worker_pool.max_pending_jobs
    )


def _write_results(
    plan: SweepPlan, jobs: list[Job], scheduler: JobScheduler, best_settings: list[Path]
) -> SweepResult:
    entries, rows = [], list[dict[str, Any]]()
    for job in jobs:
        run_columns = {"run": job.name, "env": job.env, "agent": job.agent, "seed": job.seed}
        run_columns |= {"preset": job.preset} | {
            key: _format_cell(value) for key, value in job.set.items()
        }
        if job.name in scheduler.failures:
            rows.append(run_columns | {"error": scheduler.failures[job.name]})
            continue
        run = Run(job.get_run_directory(scheduler.directory), plan.eval_config.best)
        results = EvalResults.load(run.path / RESULTS_DIRECTORY)
        source = open_policy(run, env=None if is_robot_file(job.env) else job.env)
        evaluator = PolicyEvaluator(source, plan.eval_config.episodes, plan.eval_config.seed)
        sweeps = plan.select_sweeps(source.suite)
        if results.course != source.suite.course:  # an earlier release evaluated this job
            results = evaluator.load_or_run(sweeps, ["sweep"])
        entries.append(EvaluatedRun(evaluator, results, sweeps, job.content_hash))
        for warning in run.warnings:
            logger.info(f"{job.name}: {warning}")
        run_columns |= {
            "training_steps": run.policy_steps,
            "training_seconds": run.record["seconds"],
        }
        run_columns |= results.labels
        rows += [_merge_columns(run_columns, result.to_csv_row()) for result in results]
    write_csv(csv_path := scheduler.directory / "results.csv", rows)
    report_path = scheduler.directory / "report.html" if entries else None
    if report_path:
        write_page(report_path, entries, None, failures=scheduler.failures)
    runs = [entry.run for entry in entries if entry.run]
    return SweepResult(
        scheduler.directory, runs, scheduler.failures, csv_path, report_path, best_settings
    )


def _format_cell(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def _merge_columns(run_columns: dict[str, Any], result_columns: dict[str, Any]) -> dict[str, Any]:
    """Merge the columns, prefixing "training_" to a run column whose name is taken."""
    return {
        f"training_{key}" if key in result_columns else key: value
        for key, value in run_columns.items()
    } | result_columns
