"""A terrain of your own: waves, for the curriculum and for evaluation."""

import numpy as np

import rlrobot


def generate_waves(height_m: float, rng: np.random.Generator) -> np.ndarray:
    """Return heights in m, (along, across), of four to six waves of `height_m`."""
    phase = np.linspace(0, 2 * np.pi * rng.uniform(4, 6), 67)
    return height_m * (1 - np.cos(phase))[:, None] / 2


rlrobot.register_terrain("waves", generate_waves, levels=[0.05, 0.1, 0.15, 0.2], unit="m")

if __name__ == "__main__":
    run = rlrobot.train("Quadruped-v0", terrain="curriculum:waves:0.1", seconds=60)
    print(rlrobot.evaluate(run, "waves"))
