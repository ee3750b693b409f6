"""Wall-clock time to a score threshold, for rlrobot and baselines. Needs `pip install .[bench]`.

    python scripts/bench/time_to_threshold [--comparison sac|ppo] [--tasks ID ...] [--resume]

Each run is a separate process with the whole machine. Its time is from launch until the second of
two consecutive evaluations that meet the task's threshold. Evaluations are not timed. A baseline
runs each variant of its hyperparameters on the first seed, and those that come near the threshold
on the other seeds too. The variant with the best median is reported. By default a baseline is
stopped at four times our median, or at its own best median so far.

The `sac` comparison takes about five hours on two cores. The JSON file is written after each run,
and results of other tasks in it are kept, so the tasks can be run one at a time.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from baselines import COMPARISONS, LIBRARIES, RLROBOT, SINGLE_SEED_BASELINES
from evaluator import DEFAULT_INTERVAL_S, THRESHOLDS
from summary import RunResult, format_table, load_results, plot_curves, save_results

DEFAULT_LIMIT_S = 300
DEFAULT_LIMIT_RATIO = 4
DEFAULT_WARMUP_S = 15
MIN_THRESHOLD_FRACTION = 0.8  # a variant that scores less on the first seed gets no other seeds
COLD_CACHE_SUFFIX = ", cold cache"


def launch_run(
    name: str, variant: str, task: str, seed: int, limit_s: float, interval_s: float, **environ: str
) -> RunResult:
    """Train in a new process, with the additional environment variables `environ`."""
    with tempfile.TemporaryDirectory() as directory:
        result_path = Path(directory, "result.json")
        job = {"name": name, "variant": variant, "task": task, "seed": seed}
        job |= {"limit_s": limit_s, "interval_s": interval_s}
        argument = json.dumps(job | {"result_path": str(result_path), "start_time": time.time()})
        process = subprocess.run(
            [sys.executable, Path(__file__).with_name("runner.py"), argument],
            cwd=directory,
            env=os.environ | environ,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if not result_path.exists():
            sys.exit(f"{name} failed on {task}:\n{process.stdout}")
        return RunResult(**job, **json.loads(result_path.read_text()))


@dataclass
class Benchmark:
    """Launches the runs that `results` lacks, and saves it to `json_path` after each."""

    seeds: list[int]
    json_path: Path
    results: list[RunResult] = field(default_factory=list)
    interval_s: float = DEFAULT_INTERVAL_S
    warmup_s: float = DEFAULT_WARMUP_S

    def __post_init__(self) -> None:
        self._warmed_up: set[tuple[str, str, str]] = set()

    def measure_library(
        self, name: str, task: str, limit_s: float, variants: Collection[str] = ()
    ) -> list[RunResult]:
        """Return the runs of the variant with the best median, because one seed is too noisy.

        If `variants` is given, only those are launched, but stored runs of the others are ranked.
        """
        best: list[RunResult] = []
        best_limit_s = limit_s
        for variant in LIBRARIES[name](task):
            variant_limit_s = min(limit_s, self._get_median_s(best))
            if variants and variant not in variants:
                stored = (self._find_result(name, variant, task, seed) for seed in self.seeds)
                runs = [run for run in stored if run]
            else:
                runs = [self._get_result(name, variant, task, self.seeds[0], variant_limit_s)]
                if runs[0].best_score >= MIN_THRESHOLD_FRACTION * THRESHOLDS[task]:
                    self._add_seeds(runs, variant_limit_s)
            if runs and (not best or self._get_sort_key(runs) < self._get_sort_key(best)):
                best, best_limit_s = runs, variant_limit_s
        if best:
            self._add_seeds(best, best_limit_s)
        for run in self.results:
            if (run.name, run.task) == (name, task):
                run.is_best_variant = run in best
        save_results(self.results, self.json_path)
        return best

    def measure_cold_start(self, name: str, task: str, limit_s: float) -> None:
        """Run the first seed of our configuration `name` with empty compile caches."""
        if self._find_result(name + COLD_CACHE_SUFFIX, "default", task, self.seeds[0]):
            return
        with tempfile.TemporaryDirectory() as directory:
            variables = ["RLROBOT_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"]
            environ = dict.fromkeys(variables, directory)
            seed = self.seeds[0]
            run = launch_run(name, "default", task, seed, limit_s, self.interval_s, **environ)
        run.name, run.is_best_variant = name + COLD_CACHE_SUFFIX, True
        self._record_result(run)

    def _add_seeds(self, runs: list[RunResult], limit_s: float) -> None:
        name, variant, task = runs[0].name, runs[0].variant, runs[0].task
        if name in SINGLE_SEED_BASELINES:
            return
        for seed in [seed for seed in self.seeds if all(run.seed != seed for run in runs)]:
            timeout_count = sum(not run.reached_threshold for run in runs)
            if name not in RLROBOT and timeout_count > len(self.seeds) / 2:
                break  # the median exceeds the limit, whatever the other seeds do
            runs.append(self._get_result(name, variant, task, seed, limit_s))

    def _get_median_s(self, runs: list[RunResult]) -> float:
        missing = [math.inf] * (len(self.seeds) - len(runs))
        return statistics.median([run.seconds for run in runs] + missing)

    def _get_sort_key(self, runs: list[RunResult]) -> tuple[float, float]:
        return self._get_median_s(runs), -runs[0].best_score

    def _find_result(self, name: str, variant: str, task: str, seed: int) -> RunResult | None:
        key = name, variant, task, seed
        matches = (r for r in self.results if (r.name, r.variant, r.task, r.seed) == key)
        return next(matches, None)

    def _get_result(
        self, name: str, variant: str, task: str, seed: int, limit_s: float
    ) -> RunResult:
        """Return the stored run, unless there is none or it timed out before `limit_s`."""
        stored = self._find_result(name, variant, task, seed)
        if stored and (stored.reached_threshold or stored.limit_s >= limit_s):
            return stored
        self._warm_up_cache(name, variant, task)
        run = launch_run(name, variant, task, seed, limit_s, self.interval_s)
        if stored:
            self.results.remove(stored)
        self._record_result(run)
        return run

    def _warm_up_cache(self, name: str, variant: str, task: str) -> None:
        """Fill the compile cache with a short run. Stable-Baselines3 compiles nothing."""
        key = name, variant, task
        if self.warmup_s and not name.startswith("SB3") and key not in self._warmed_up:
            launch_run(*key, self.seeds[0], self.warmup_s, self.interval_s)
            self._warmed_up.add(key)

    def _record_result(self, run: RunResult) -> None:
        self.results.append(run)
        print(run, file=sys.stderr)
        save_results(self.results, self.json_path)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--comparison", choices=COMPARISONS, default="sac", help="our agent, and its baselines")
    add("--tasks", nargs="+", choices=THRESHOLDS, help="default: those of the comparison")
    add(
        "--libraries",
        nargs="*",
        choices=[*LIBRARIES, "cold cache"],
        help="what to measure besides our agent; default: those of the comparison",
    )
    add("--variants", nargs="+", default=[], help="the baselines' variants to run; default: all")
    add("--seeds", nargs="+", type=int, default=[81, 82, 83])
    add("--limit", type=float, default=DEFAULT_LIMIT_S, help="our time limit, in seconds")
    add(
        "--limit-ratio",
        type=float,
        default=DEFAULT_LIMIT_RATIO,
        help="a baseline's time limit, as a multiple of our median",
    )
    add("--baseline-limit", type=float, help="in seconds, instead of --limit-ratio")
    add("--interval", type=float, default=DEFAULT_INTERVAL_S, help="seconds between evaluations")
    add("--warmup", type=float, default=DEFAULT_WARMUP_S, help="seconds to fill the compile cache")
    add("--resume", action="store_true", help="reuse the runs of these tasks in the JSON file")
    add("--rerun", nargs="+", choices=LIBRARIES, default=[], help="like --resume, but redo these")
    add("--out", type=Path, help="for a .json and a .png; default: time_to_threshold_COMPARISON")
    arguments = parser.parse_args()

    comparison = COMPARISONS[arguments.comparison]
    arguments.tasks = arguments.tasks or list(comparison.tasks)
    if arguments.libraries is None:
        arguments.libraries = list(comparison.libraries)
    arguments.out = arguments.out or Path(f"time_to_threshold_{arguments.comparison}")
    if arguments.interval <= 0:
        parser.error(f"--interval must be positive, not {arguments.interval:g}")
    baselines = [name for name in arguments.libraries if name in LIBRARIES.keys() - RLROBOT]
    known = {v for name in baselines for task in arguments.tasks for v in LIBRARIES[name](task)}
    if unknown := sorted(set(arguments.variants) - known):
        parser.error(f"unknown --variants {unknown}; expected some of {sorted(known)}")
    return arguments


def load_reusable_results(arguments: argparse.Namespace) -> list[RunResult]:
    """Return the stored runs of other tasks, and with --resume or --rerun those of these too."""
    json_path = arguments.out.with_suffix(".json")
    results = []
    for run in load_results(json_path) if json_path.exists() else []:
        if run.task in arguments.tasks:
            name = run.name.removesuffix(COLD_CACHE_SUFFIX)
            if not (arguments.resume or arguments.rerun) or name in arguments.rerun:
                continue
            if run.interval_s != arguments.interval:
                sys.exit(
                    f"{json_path} has runs of {run.task} with --interval {run.interval_s:g}; "
                    f"expected {arguments.interval:g}."
                )
        results.append(run)
    return results


def main() -> None:
    arguments = parse_arguments()
    jax_cache = Path(tempfile.gettempdir(), "rlrobot-benchmark-jax")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(jax_cache)
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"

    reference = COMPARISONS[arguments.comparison].reference
    json_path, results = arguments.out.with_suffix(".json"), load_reusable_results(arguments)
    benchmark = Benchmark(arguments.seeds, json_path, results, arguments.interval, arguments.warmup)
    for task in arguments.tasks:
        runs = benchmark.measure_library(reference, task, arguments.limit)
        reference_s = min(statistics.median(run.seconds for run in runs), arguments.limit)
        baseline_limit_s = arguments.baseline_limit or arguments.limit_ratio * reference_s
        for name in arguments.libraries:
            if name == "cold cache":
                benchmark.measure_cold_start(reference, task, arguments.limit)
            elif name in RLROBOT:
                benchmark.measure_library(name, task, arguments.limit)
            else:
                benchmark.measure_library(name, task, baseline_limit_s, arguments.variants)
    print(format_table(benchmark.results, reference))
    plot_curves(benchmark.results, arguments.out.with_suffix(".png"))


if __name__ == "__main__":
    main()
