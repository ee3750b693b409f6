"""Times one run inside its own process, and evaluates its policy periodically."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import gymnasium as gym
import numpy as np

QUADRUPED = "rlrobot/Quadruped-v0"
# The mean return, or for the quadruped the success rate on `flat`.
THRESHOLDS = {
    "Hopper-v5": 3000,
    "Walker2d-v5": 3000,
    "HalfCheetah-v5": 6000,
    "Ant-v5": 3000,
    QUADRUPED: 0.9,
}
DEFAULT_INTERVAL_S = 5
EPISODES, COURSE_EPISODES = 10, 50
EVALUATION_SEED = 2**30

Policy = Callable[[np.ndarray], np.ndarray]  # a batch of raw observations to actions


@dataclass
class Evaluator:
    """The clock starts with the process, and is paused during each evaluation."""

    task: str
    start_time: float  # from time.time()
    limit_s: float
    interval_s: float
    result_path: Path

    def __post_init__(self) -> None:
        self._next_evaluation_s = 0.0
        self._curve: list[dict[str, float]] = []
        self._startup_s: float | None = None

    def on_step(self, steps: int, get_policy: Callable[[], Policy]) -> bool:
        """Evaluate if it is due. Return True once the result is written and training must stop."""
        seconds = time.time() - self.start_time
        if seconds < self._next_evaluation_s:
            return False
        self._next_evaluation_s = (seconds // self.interval_s + 1) * self.interval_s
        if self._startup_s is None:
            self._startup_s = seconds
            return False
        score = self._evaluate_policy(get_policy())
        self._curve.append({"seconds": seconds, "steps": steps, "score": score})
        passes = [point["score"] >= THRESHOLDS[self.task] for point in self._curve[-2:]]
        reached_threshold = passes == [True, True]
        if reached_threshold or seconds >= self.limit_s:
            result = {"reached_threshold": reached_threshold, "startup_s": self._startup_s}
            self.result_path.write_text(json.dumps(result | {"curve": self._curve}))
            return True
        self.start_time = time.time() - seconds
        return False

    @cached_property
    def _envs(self) -> gym.vector.VectorEnv:
        if self.task == QUADRUPED:
            return gym.make_vec(self.task, COURSE_EPISODES, course=True)
        return gym.make_vec(self.task, EPISODES, "sync")

    def _evaluate_policy(self, policy: Policy) -> float:
        observation, _ = self._envs.reset(seed=EVALUATION_SEED)
        scores, running = np.zeros(len(observation)), np.ones(len(observation), bool)
        while running.any():
            observation, reward, terminated, truncated, info = self._envs.step(policy(observation))
            scores += running * (info.get("success", 0) if self.task == QUADRUPED else reward)
            running &= ~(terminated | truncated)
        return float(scores.mean())
