"""The speedup of a sweep of 8 jobs with two workers over one.

python scripts/bench/sweep.py
"""

import tempfile
import time
from pathlib import Path

import rlrobot

STEPS = 60_000
SWEEP = f'envs = "Door-v0"\nagents = "sac"\nseeds = 8\nsteps = {STEPS}\n'

with tempfile.TemporaryDirectory() as temp_directory:
    (file := Path(temp_directory, "sweep.toml")).write_text(SWEEP)
    # This also fills the compile cache, which the workers share.
    reference = rlrobot.train(
        "Door-v0", steps=STEPS, seed=7, threads=1, out=Path(temp_directory, "reference")
    )
    seconds, weights = [], []
    for workers in (1, 2):
        start_s = time.perf_counter()
        runs = rlrobot.sweep(file, workers=workers, out=Path(temp_directory, str(workers))).runs
        seconds.append(time.perf_counter() - start_s)
        weights.append([run.policy_path.read_bytes() for run in runs])
    is_equal = weights[0] == weights[1] and weights[0][7] == reference.policy_path.read_bytes()
print(f"One worker {seconds[0]:.1f} s, two {seconds[1]:.1f} s: {seconds[0] / seconds[1]:.2f}x")
print(f"The same weights with either, and for seed 7 as from train: {is_equal}")
