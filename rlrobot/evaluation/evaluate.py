"""`rlrobot.evaluate`, and the cache of a policy's evaluation results."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rlrobot.core.errors import UsageError
from rlrobot.core.logging import logger, stderr
from rlrobot.core.settings import to_tuple
from rlrobot.evaluation.evaluator import Evaluator
from rlrobot.evaluation.results import EvalResults
from rlrobot.evaluation.sources import Command, PolicyReference, PolicySource, open_policy
from rlrobot.mdp.registry import Environment
from rlrobot.mdp.suite import TerrainSpecs
from rlrobot.runs.config import Overrides
from rlrobot.runs.hashing import hash_values
from rlrobot.runs.identity import hash_installation, hash_sources, hash_terrain_spec
from rlrobot.runs.run import EVALUATIONS
from rlrobot.terrain import course
from rlrobot.terrain.conditions import DifficultySweep

UNKNOWN_TRAINING_WARNING = (
    "It is unknown what this policy was trained on, so it may have seen any terrain."
)


def evaluate(
    run: PolicyReference,
    terrain: TerrainSpecs = None,
    *,
    episodes: int = course.EPISODES,
    seed: int = 0,
    best: bool = False,
    trajectories: bool = False,
    threads: int | None = None,
    env: Environment | None = None,
    set: Overrides = (),
    command: Command = None,
    out: str | Path | None = None,
) -> EvalResults:
    """Evaluate a deterministic policy, and save the results as JSON and CSV.

    A legged robot is evaluated under the rules of the course.

    Args:
        run: A run directory, "pretrained:NAME", a `Run`, an ONNX file, or a stateless function from
            a batch of observations to a batch of actions.
        terrain: One or more of "NAME" (its difficulty sweep), "NAME:LEVEL", a heightmap,
            "commands", "unseen" or "all". The default is the training conditions.
        episodes: The number of episodes for each condition.
        seed: The seed of the initial states and of random terrain.
        best: Whether to evaluate the run's best policy instead of its latest.
        trajectories: Whether to also save every step, as .npz files.
        threads: The maximum number of threads, by default one per core. The results do not depend
            on it.
        env: The environment, as an id, "module:Id", a robot's TOML file or a factory. It is
            required for a policy from elsewhere, and for a run on the user's own environment.
        set: Task settings to test against, as a dict or as KEY=VALUE strings. The results are
            labeled as off the standard course.
        command: A legged robot's velocity command instead of the course's: (vx, vy, yaw rate) or
            "VX,VY,YAW", in m/s and rad/s. The results are labeled likewise.
        out: The output directory. The default is one under the run's evaluations/, or else under
            runs/.

    Returns:
        The results, which print as a table and iterate over the conditions.
    """
    source = open_policy(run, best, env, set, command)
    evaluator = PolicyEvaluator(source, episodes, seed, threads)
    sweeps = source.suite.select_sweeps(terrain)
    directory = None if out is None else Path(out).expanduser()
    return evaluator.run_and_save(sweeps, to_tuple(terrain or "trained"), directory, trajectories)


class PolicyEvaluator:
    """Evaluates the policy of `source`, and caches the results by content hash."""

    def __init__(
        self, source: PolicySource, episodes: int, seed: int, threads: int | None = None
    ) -> None:
        self.source, self.episodes, self.seed = source, episodes, seed
        self.env, self.suite, config = source.env, source.suite, source.config
        self._evaluator = Evaluator(
            source.policy, self.env, config, episodes, seed, threads, self.suite
        )
        # Computed before any episode runs, since an environment factory may be stateful.
        self._setup_hash = hash_values(
            source.policy_hash,
            source.steps,
            config.get_env_label(self.env),
            hash_sources(self.env, config.task),
            config.get_portable_task(),
            source.off_course,
            hash_installation(),
            seed,
        )

    def hash_conditions(self, sweeps: Sequence[DifficultySweep], *options: object) -> str:
        """Return a hash of every input of an evaluation on `sweeps`, and of `options`."""
        conditions = [
            [
                (
                    str(condition),
                    hash_terrain_spec(condition.spec),
                    self.suite.is_seen_in_lineage(condition),
                )
                for condition in sweep.conditions
            ]
            for sweep in sweeps
        ]
        names = [(sweep.name, sweep.test, sweep.is_complete) for sweep in sweeps]
        return hash_values(self._setup_hash, conditions, names, options)

    def run_and_save(
        self,
        sweeps: Sequence[DifficultySweep],
        specs: Sequence[str],
        directory: Path | None = None,
        trajectories: bool = False,
    ) -> EvalResults:
        """Evaluate on `sweeps`, and save the results, with `trajectories` if set, in `directory`.

        The default directory is in the run, and is named after the terrain `specs`.
        """
        source, content_hash = self.source, self.hash_conditions(sweeps, self.episodes)
        name = source.make_file_stem("+".join(specs), self.seed)
        directory = directory or source.get_output_path(
            EVALUATIONS, f"{name}_x{self.episodes}_{content_hash}"
        )
        with stderr.status("Evaluating"):
            results = self._evaluator.evaluate(sweeps, directory if trajectories else None)
        results.content_hash = content_hash
        self._add_labels(results)
        try:
            results.save(directory)
        except UsageError as error:  # the results are still returned
            logger.info(f"The results were not saved. {error} Choose another directory with --out.")
        else:
            logger.info(f"Saved the results in {directory}")
        return results

    def load_or_run(self, sweeps: Sequence[DifficultySweep], specs: Sequence[str]) -> EvalResults:
        """Return the cached results for `sweeps` if there are any, or else call `run_and_save`."""
        content_hash = self.hash_conditions(sweeps, self.episodes)
        if isinstance(self.env, str):  # a function may depend on state that no hash covers
            for directory in self.source.get_output_path(EVALUATIONS).glob(f"*_{content_hash}"):
                with suppress(OSError, ValueError):
                    return self._add_labels(EvalResults.load(directory))
        logger.info(f"Evaluating {self.source.name}")
        return self.run_and_save(sweeps, specs)

    def _add_labels(self, results: EvalResults) -> EvalResults:
        source = self.source
        results.run, results.steps = source.name, source.steps
        is_unknown = any(result.seen is None and result.terrain for result in results)
        results.warnings = source.warnings + [UNKNOWN_TRAINING_WARNING] * is_unknown
        results.training, proxies = self.suite.get_training_label()
        results.terrain_proxies, results.off_course = list(proxies), source.off_course
        if source.off_course:
            results.course = None
        return results
