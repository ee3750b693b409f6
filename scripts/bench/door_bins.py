"""Plots the door's final error against the number of action bins, for each agent but ppo.

    python scripts/bench/door_bins.py [--out docs/images/door_bins.png] [--seeds K ...]

Each run has a step budget, so the plot repeats exactly on the same kind of CPU.
"""

import argparse
import tempfile

import numpy as np
from matplotlib.figure import Figure

import rlrobot

BINS = 2, 3, 5, 9, 17
TABULAR_STEPS, NEURAL_STEPS = 1_000_000, 100_000
# Okabe and Ito's palette, which is safe for color blindness.
DISCRETE = {"sarsa": ("#0072B2", "o"), "q-learning": ("#E69F00", "s"), "dqn": ("#009E73", "^")}
CONTINUOUS = {"ddpg": ("#CC79A7", ":"), "td3": ("#D55E00", "--"), "sac": ("#000000", "-.")}


def measure_errors_deg(agent: str, seeds: list[int], **settings: int) -> list[float]:
    """Return each seed's median final error over 50 episodes, in degrees."""
    steps = TABULAR_STEPS if agent in ("sarsa", "q-learning") else NEURAL_STEPS
    errors = []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as out:
            run = rlrobot.train(
                "Door-v0", agent, steps=steps, seed=seed, device="cpu", set=settings, out=out
            )
            errors.append(rlrobot.evaluate(run).results[0].medians["error_deg"])
    print(agent, settings, np.round(errors, 4), flush=True)
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="docs/images/door_bins.png")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for agent, (color, marker) in DISCRETE.items():
        errors = np.array(
            [measure_errors_deg(agent, arguments.seeds, action_bins=bins) for bins in BINS]
        )
        axes.plot(BINS, np.median(errors, axis=1), color=color, marker=marker, label=agent)
        axes.fill_between(
            BINS, errors.min(axis=1), errors.max(axis=1), color=color, alpha=0.15, lw=0
        )
    for agent, (color, linestyle) in CONTINUOUS.items():
        error = np.median(measure_errors_deg(agent, arguments.seeds))
        axes.axhline(error, color=color, linestyle=linestyle, label=f"{agent} (continuous)")
    axes.set(xscale="log", yscale="log", xlabel="Action bins", ylabel="Median final error, degrees")
    axes.set_title(f"Door-v0: median and range of {len(arguments.seeds)} seeds", loc="left")
    axes.set_xticks(BINS, map(str, BINS))
    axes.set_xticks([], minor=True)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(arguments.out, dpi=130)


if __name__ == "__main__":
    main()
