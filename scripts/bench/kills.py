"""Kills a run repeatedly with SIGKILL, and checks that its result equals an uninterrupted run's.

    python scripts/bench/kills.py [--kills 50] [--agent sac]

Every other kill waits for a save to begin. The rest come at random times.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import rlrobot
from rlrobot.core.storage import read_arrays
from rlrobot.core.temporary import TEMP_PREFIX
from rlrobot.runs.run import CHECKPOINT, LOG, POLICY, RECORD

CHECKPOINT_S = 0.3


def read_checkpoint_header(directory: Path) -> dict[str, float]:
    return read_arrays(directory / CHECKPOINT)[1] if (directory / RECORD).exists() else {"steps": 0}


def read_log_times(directory: Path) -> np.ndarray:
    """Return the steps and seconds of each complete log row, as (rows, 2)."""
    rows = (directory / LOG).read_text().split("\n")[1:-1]
    return np.array([row.split(",")[:2] for row in rows], float).reshape(-1, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--agent", default="sac")
    arguments = parser.parse_args()
    rng, kills_during_save, lost_s = np.random.default_rng(0), 0, 0.0
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory, "killed")
        command = ["train", "Door-v0", "--agent", arguments.agent, "--steps", str(10**9)]
        command += ["--set", f"checkpoint_s={CHECKPOINT_S}", "--out", str(directory)]
        for kill_index in range(arguments.kills):
            previous_steps = read_checkpoint_header(directory)["steps"]
            argv = [sys.executable, "-m", "rlrobot", *command]
            with subprocess.Popen(argv, stderr=subprocess.DEVNULL) as process:
                while read_checkpoint_header(directory)["steps"] <= previous_steps:
                    assert process.poll() is None, "The run did not resume."
                    time.sleep(0.1)
                if kill_index % 2:
                    while not any(directory.glob(f"{TEMP_PREFIX}*")):
                        pass
                time.sleep(rng.uniform(0, 0.005 if kill_index % 2 else CHECKPOINT_S))
                process.kill()
            kills_during_save += any(directory.glob(f"{TEMP_PREFIX}*"))
            logged_s = read_log_times(directory)[:, 1].max(initial=0)
            lost_s = max(lost_s, logged_s - read_checkpoint_header(directory)["seconds"])
            command = ["resume", str(directory)]

        steps = read_checkpoint_header(directory)["steps"] + 10_000
        rlrobot.resume(directory, steps=steps)
        reference = rlrobot.train(
            "Door-v0", arguments.agent, steps=steps, out=Path(temp_directory, "reference")
        )
        paths = directory, reference.path
        is_policy_equal = len({(path / POLICY).read_bytes() for path in paths}) == 1
        is_log_equal = np.array_equal(*(read_log_times(path)[:, 0] for path in paths))
    print(
        f"{arguments.kills} kills, {kills_during_save} of them during a save, over {steps:,} steps"
    )
    print(f"The log ran at most {lost_s:.2f} s past a checkpoint, made every {CHECKPOINT_S} s")
    print(f"Equal to an uninterrupted run: policy {is_policy_equal}, log rows {is_log_equal}")


if __name__ == "__main__":
    main()
