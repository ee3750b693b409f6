"""Print this checkout's speed beside that of another commit, and the ratios.

python scripts/bench/against_commit COMMIT [--seeds 1 2 3] [--rows NAME ...] [--out FILE.json]

Each result is saved as it is measured, and a second call continues from the file.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).resolve().parents[3]
MEASURES = Path(__file__).with_name("measures.py")
# The other commit is stopped at this multiple of this checkout's time.
LIMIT_S, LIMIT_RATIO = 300.0, 3.5


class Row(NamedTuple):
    """`measure(checkout, seed, limit_s)` returns a value in `unit`."""

    measure: Callable[[Path, int, float], float]
    unit: str
    has_limit: bool = False


def run_python(checkout: Path, *arguments: str, **variables: str) -> str:
    """Run Python with the rlrobot of `checkout`, and return its output."""
    environment = os.environ | {"PYTHONPATH": str(checkout)} | variables
    command = [sys.executable, *arguments]
    result = subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


def run_measure(name: str, checkout: Path, seed: int, limit_s: float, env: str = "") -> float:
    """Return the result of the function `name` of measures.py."""
    arguments = {"seed": seed} | ({"env": env, "limit_s": limit_s} if env else {})
    return float(run_python(checkout, str(MEASURES), name, json.dumps(arguments)))


def measure_cold_start(checkout: Path, seed: int, limit_s: float) -> float:
    """Return the seconds from launch to exit of a 30,000-step run with empty caches."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        caches = dict.fromkeys(("RLROBOT_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), directory)
        command = f"-m rlrobot train Quadruped-v0 --steps 30000 --device cpu --seed {seed} --out"
        start_s = time.perf_counter()
        run_python(checkout, *command.split(), f"{directory}/run", **caches)
        elapsed_s = time.perf_counter() - start_s
        # The run's compiler may outlive it, and must not slow the next measurement.
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("RLROBOT_CACHE") == directory:
                    process.kill()
    return elapsed_s


ROWS = {
    **{
        robot.lower(): Row(
            partial(run_measure, "measure_time_to_pass", env=f"{robot}-v0"), "s to pass flat", True
        )
        for robot in ("Quadruped", "Biped", "Hopper", "Humanoid")
    },
    "cold-start": Row(measure_cold_start, "s"),
    "curriculum": Row(partial(run_measure, "measure_curriculum_rate"), "steps/s"),
    "third-party": Row(partial(run_measure, "measure_third_party_rate"), "steps/s"),
    "checkpoint": Row(partial(run_measure, "measure_checkpoint_size"), "MB"),
}


def format_row(name: str, pairs: list[list[float]]) -> str:
    """Return a Markdown row for `pairs` of this checkout's value and the other commit's."""
    row, columns = ROWS[name], list(zip(*pairs, strict=True))
    current, baseline = map(statistics.median, columns)
    ratio = current / baseline if row.unit == "steps/s" else baseline / current
    limits = [[LIMIT_S] * len(pairs), [LIMIT_RATIO * value for value in columns[0]]]
    cells = [
        " / ".join(
            "over " * (row.has_limit and value >= limit) + f"{value:,.{int(value < 100)}f}"
            for value, limit in zip(values, column_limits, strict=True)
        )
        for values, column_limits in zip(columns, limits, strict=True)
    ]
    return f"| {name}, {row.unit} | {cells[0]} | {cells[1]} | {ratio:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("commit")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--out", type=Path, help="default: runs/against_COMMIT.json")
    arguments = parser.parse_args()
    path = arguments.out or Path("runs", f"against_{arguments.commit}.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(path.read_text()) if path.exists() else {}

    with tempfile.TemporaryDirectory() as directory:
        archive, other = Path(directory, "commit.tar"), Path(directory, "checkout")
        subprocess.run(["git", "archive", "-o", archive, arguments.commit], cwd=ROOT, check=True)
        with tarfile.open(archive) as file:
            file.extractall(other, filter="data")
        print(f"| Measure | This checkout | {arguments.commit} | Ratio |\n|---|---|---|---|")
        for name in arguments.rows:
            keys = [f"{name}/{seed}" for seed in arguments.seeds]
            for key, seed in zip(keys, arguments.seeds, strict=True):
                if key not in results:
                    current = ROWS[name].measure(ROOT, seed, LIMIT_S)
                    results[key] = [current, ROWS[name].measure(other, seed, LIMIT_RATIO * current)]
                    path.write_text(json.dumps(results, indent=1))
            print(format_row(name, [results[key] for key in keys]), flush=True)


if __name__ == "__main__":
    main()
