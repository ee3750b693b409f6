"""Tunes an agent's hyperparameters with Optuna. Trials are scored on their training conditions."""

import math
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import tomli_w

from rlrobot.agents.registry import get_agent_class
from rlrobot.core.errors import UsageError
from rlrobot.core.logging import format_number, logger
from rlrobot.core.storage import write_csv, write_text
from rlrobot.experiments.jobs import Job
from rlrobot.experiments.plan import EnvAgentPair, SweepPlan
from rlrobot.experiments.scheduler import CONFLICT_HINT, JobScheduler
from rlrobot.runs.migration.sweeps import (
    compute_format1_objective,
    migrate_study_attributes,
    migrate_trial_attributes,
)

# A trial is scored at each of these fractions of the budget, and pruned if it is below the median.
BUDGET_FRACTIONS = 0.25, 0.5, 1.0
TRIALS_BEFORE_PRUNING = 4
# Trials run in batches whose size is independent of the worker count, so the search is too. The
# first batch is random. TPE and the pruner use only the results of earlier batches.
MIN_BATCH_COUNT = 5
# Optuna's sampler and pruner use only the rank of the objective. This weight ranks by success rate
# first, and then by the return, which is compressed logarithmically to stay below the weight.
SUCCESS_WEIGHT = 1e7
MIN_RETURN = 1e-30
JOURNAL_FILE = "trials.log"


def require_optuna() -> Any:
    """Return the optuna module, or raise `UsageError` if it is not installed."""
    try:
        import optuna
    except ImportError:
        raise UsageError(
            "Tuning over ranges needs the optuna package: pip install optuna"
        ) from None
    return optuna


def tune(plan: SweepPlan, scheduler: JobScheduler) -> tuple[list[Job], list[Path]]:
    """Run a study for each pair of `plan`, and write trials.csv and the best settings.

    Return the jobs that evaluate the best trials, and the paths of their settings files.
    """
    optuna = require_optuna()
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        studies = [_Study(optuna, plan, pair, scheduler) for pair in plan.pairs]
        scheduler.run_concurrently(
            [study.run_trials for study in studies], scheduler.worker_pool.slot_count
        )
    finally:
        optuna.logging.set_verbosity(verbosity)
    write_csv(
        scheduler.directory / "trials.csv",
        [row for study in studies for row in study.to_csv_rows()],
    )

    jobs, paths = [], []
    for study in studies:
        if (parameters := study.get_best_parameters()) is None:
            continue
        pair = study.pair
        best_jobs = [plan.make_job(pair, parameters, seed) for seed in plan.seeds]
        jobs += [job.model_copy(update={"evaluation": plan.eval_config}) for job in best_jobs]
        paths.append(
            scheduler.directory / ("best.toml" if len(studies) == 1 else f"best_{pair.name}.toml")
        )
        write_text(paths[-1], tomli_w.dumps({"agent": pair.agent_name, **pair.fixed, **parameters}))
    return jobs, paths


class _Study:
    """The Optuna study of one pair. It is stored in the sweep directory, so it can be resumed."""

    def __init__(
        self, optuna: Any, plan: SweepPlan, pair: EnvAgentPair, scheduler: JobScheduler
    ) -> None:
        self._plan, self.pair, self._scheduler = plan, pair, scheduler
        self._optuna, self._states = optuna, optuna.trial.TrialState
        journal = optuna.storages.journal.JournalFileBackend(
            str(scheduler.directory / JOURNAL_FILE)
        )
        self._optuna_study = study = optuna.create_study(
            storage=optuna.storages.JournalStorage(journal),
            study_name=pair.name,
            direction="maximize",
            load_if_exists=True,
            pruner=optuna.pruners.MedianPruner(n_startup_trials=TRIALS_BEFORE_PRUNING),
        )
        config = plan.config
        signature = repr((pair, plan.seeds, config.steps, config.seconds))
        if migrate_study_attributes(study.user_attrs).get("signature", signature) != signature:
            raise UsageError(
                f"{scheduler.directory} holds a search with other settings. {CONFLICT_HINT}"
            )
        study.set_user_attr("signature", signature)
        if "ranks_log_return" not in study.user_attrs:
            study.set_user_attr("ranks_log_return", not study.trials)
        # An interrupted trial is retried under a new number, which resumes its runs.
        for trial in study.get_trials(states=[self._states.RUNNING]):
            study.tell(trial.number, state=self._states.FAIL)
            study.enqueue_trial(trial.params, user_attrs={"retry_of": trial.number})
        self._trial_count = config.tune.trials if pair.ranges or pair.lists else 1
        self._batch_size = max(self._trial_count // MIN_BATCH_COUNT, TRIALS_BEFORE_PRUNING)

    def run_trials(self) -> None:
        """Run the remaining trials."""
        while (done_count := self._count_finished_trials()) < self._trial_count:
            # With a constant seed, each new sampler would repeat the same suggestions.
            self._optuna_study.sampler = self._optuna.samplers.TPESampler(
                seed=(self._plan.config.tune.seed + done_count) % 2**32,
                n_startup_trials=self._batch_size,
                constant_liar=True,
            )
            trial_count = min(self._batch_size, self._trial_count - done_count)
            self._run_batch([self._suggest_trial() for _ in range(trial_count)])
            self._delete_unneeded_checkpoints()

    def _count_finished_trials(self) -> int:
        trials = self._optuna_study.get_trials(deepcopy=False)
        retry_count = sum(
            "retry_of" in migrate_trial_attributes(trial.user_attrs) for trial in trials
        )
        return sum(trial.state.is_finished() for trial in trials) - retry_count

    def _suggest_trial(self) -> Any:
        trial = self._optuna_study.ask()
        for key, value_range in self.pair.ranges.items():
            has_integer_bounds = type(value_range.low) is type(value_range.high) is int
            is_integer = has_integer_bounds and not self._is_float(key)
            suggest = trial.suggest_int if is_integer else trial.suggest_float
            suggest(key, value_range.low, value_range.high, log=value_range.log)
        for key, values in self.pair.lists.items():
            trial.suggest_categorical(key, range(len(values)))
        return trial

    def _run_batch(self, trials: list[Any]) -> None:
        scheduler = self._scheduler
        # Parameters that were pruned before have no checkpoint, and would get the same score.
        pruned_parameters = [
            trial.params for trial in self._optuna_study.get_trials(states=[self._states.PRUNED])
        ]
        for budget_index, budget_fraction in enumerate(BUDGET_FRACTIONS):
            jobs = {
                trial.number: self._list_jobs(trial.params, budget_fraction) for trial in trials
            }
            distinct_jobs = {job.name: job for trial_jobs in jobs.values() for job in trial_jobs}
            scheduler.run_concurrently(
                [partial(scheduler.run_job, job) for job in distinct_jobs.values()],
                scheduler.worker_pool.max_pending_jobs,
            )
            trials = [
                trial
                for trial in trials
                if self._score_trial(
                    trial, jobs[trial.number], budget_index, trial.params in pruned_parameters
                )
            ]
            # Divergence is a result of the search, not a failure.
            for job in distinct_jobs.values():
                if scheduler.has_diverged(job):
                    scheduler.failures.pop(job.name, None)

    def _score_trial(
        self, trial: Any, jobs: list[Job], budget_index: int, was_pruned: bool
    ) -> bool:
        """Report the score at one budget fraction, and return whether the trial continues."""
        scheduler, budget_fraction = self._scheduler, BUDGET_FRACTIONS[budget_index]
        title = f"{self.pair.name}, trial {trial.number}"
        if any(map(scheduler.has_diverged, jobs)):
            trial.set_user_attr("scores", {"diverged": True})
            trial.report(-2 * SUCCESS_WEIGHT, budget_index)
            self._optuna_study.tell(trial, state=self._states.PRUNED)
            logger.info(f"{title}: diverged")
            return False
        if not all(map(scheduler.is_done, jobs)):
            self._optuna_study.tell(trial, state=self._states.FAIL)
            return False
        success_rate, mean_return = (
            fmean(scheduler.read_score(job)[name] for job in jobs)
            for name in ("success", "mean_return")
        )
        scores = {
            "success": success_rate,
            "mean_return": mean_return,
            "share_of_budget": budget_fraction,
        }
        trial.set_user_attr("scores", scores)
        trial.report(value := self._compute_objective(success_rate, mean_return), budget_index)
        if budget_fraction < 1:
            next_jobs = self._list_jobs(trial.params, BUDGET_FRACTIONS[budget_index + 1])
            lacks_checkpoint = was_pruned and not all(map(scheduler.is_done, next_jobs))
            if not (lacks_checkpoint or trial.should_prune()):
                return True
            self._optuna_study.tell(trial, state=self._states.PRUNED)
        else:
            self._optuna_study.tell(trial, value)
        state = f"pruned at {budget_fraction:.0%}" if budget_fraction < 1 else "complete"
        logger.info(f"{title}: {state}, return {format_number(mean_return)}")
        return False

    def _compute_objective(self, success_rate: float, mean_return: float) -> float:
        if not self._optuna_study.user_attrs["ranks_log_return"]:
            return compute_format1_objective(success_rate, mean_return)
        return SUCCESS_WEIGHT * success_rate + math.asinh(mean_return / MIN_RETURN)

    def _list_jobs(self, trial_parameters: dict[str, Any], budget_fraction: float = 1) -> list[Job]:
        parameters = self._decode_parameters(trial_parameters)
        return [
            self._plan.make_job(self.pair, parameters, seed, budget_fraction)
            for seed in self._plan.seeds
        ]

    def _delete_unneeded_checkpoints(self) -> None:
        """Delete the checkpoints of all trials but the best, whose runs may still be extended."""
        best = self.get_best_parameters()
        finished_states = [self._states.COMPLETE, self._states.PRUNED]
        for trial in self._optuna_study.get_trials(deepcopy=False, states=finished_states):
            if self._decode_parameters(trial.params) != best:
                for job in self._list_jobs(trial.params):
                    self._scheduler.delete_checkpoint(job)

    def _is_float(self, key: str) -> bool:
        return get_agent_class(self.pair.agent_name).Settings.model_fields[key].annotation is float

    def _decode_parameters(self, trial_parameters: dict[str, Any]) -> dict[str, Any]:
        """Return the settings of a trial, with each categorical index replaced by its value."""
        lists = self.pair.lists
        return {
            key: lists[key][value] if key in lists else value
            for key, value in sorted(trial_parameters.items())
        }

    def get_best_parameters(self) -> dict[str, Any] | None:
        """Return the settings of the best trial, or None if no trial is complete."""
        complete = self._optuna_study.get_trials(states=[self._states.COMPLETE])
        return self._decode_parameters(self._optuna_study.best_params) if complete else None

    def to_csv_rows(self) -> list[dict[str, Any]]:
        """Return a row of trials.csv for each trial, excluding those that were retried."""
        pair_columns = {"env": self.pair.env, "agent": self.pair.agent}
        retried_numbers = {
            migrate_trial_attributes(trial.user_attrs).get("retry_of")
            for trial in self._optuna_study.trials
        }
        return [
            pair_columns
            | {"trial": trial.number, "state": trial.state.name.lower()}
            | trial.user_attrs.get("scores", {})
            | self._decode_parameters(trial.params)
            for trial in self._optuna_study.trials
            if trial.number not in retried_numbers
        ]
