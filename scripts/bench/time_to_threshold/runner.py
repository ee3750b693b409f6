"""The process of one run. It imports only its own library, because import time is measured."""

import json
import re
import sys
from functools import partial
from pathlib import Path
from typing import Any
from zlib import crc32

import gymnasium as gym
import numpy as np
from baselines import LIBRARIES, RLROBOT
from evaluator import QUADRUPED, Evaluator

MAX_STEPS = 10**8
RLTOOLS_BUFFER_SIZE = 1_000_000
QUADRUPED_EPISODE_STEPS = 500


def run_rlrobot(evaluator: Evaluator, seed: int, settings: dict[str, Any]) -> None:
    import rlrobot
    from rlrobot.training.runner import Runner

    class EvaluatorCallback(rlrobot.Callback):
        def on_step(self, runner: Runner) -> None:
            if evaluator.on_step(runner.steps, runner.export_policy):
                runner.stop()

    rlrobot.train(
        evaluator.task,
        settings.pop("agent"),
        steps=MAX_STEPS,
        seed=seed,
        device="cpu",
        set=settings,
        out=evaluator.result_path.with_suffix(".run"),
        callbacks=[EvaluatorCallback()],
    )


def run_rltools(evaluator: Evaluator, seed: int, settings: dict[str, Any]) -> None:
    import rltools

    name = re.sub(r"\W", "_", f"{evaluator.task}_{crc32(str(settings).encode())}")
    # RLtools takes the time limit from the environment's spec, and ignores truncation.
    default_limit = QUADRUPED_EPISODE_STEPS if evaluator.task == QUADRUPED else None
    limit = settings.pop("episode_steps", default_limit)

    def make_env() -> gym.Env:
        env = gym.make(evaluator.task, max_episode_steps=limit)
        env.reset(seed=seed)
        return env

    module = rltools.SAC(
        make_env,
        interface_name=name,
        enable_evaluation=False,
        STEP_LIMIT=MAX_STEPS,
        REPLAY_BUFFER_CAP=RLTOOLS_BUFFER_SIZE,
        **settings,
    )
    state = module.State(seed)

    def select_actions(observations: np.ndarray) -> np.ndarray:
        return np.array([state.action(row) for row in observations.astype(np.float32)])

    for steps in range(MAX_STEPS):
        state.step()
        if evaluator.on_step(steps, lambda: select_actions):
            return


def run_stable_baselines(
    name: str, evaluator: Evaluator, seed: int, settings: dict[str, Any]
) -> None:
    import torch
    from stable_baselines3.common.vec_env import VecNormalize
    from vec_envs import make_vec_env

    if name == "SBX SAC":
        from sbx import SAC as Algorithm
    elif name == "SB3 SAC":
        from stable_baselines3 import SAC as Algorithm
    else:
        from stable_baselines3 import PPO as Algorithm

    envs = VecNormalize(
        make_vec_env(evaluator.task, settings.pop("num_envs"), settings.pop("episode_steps", None)),
        norm_obs=settings.pop("normalize", True),
        norm_reward=settings.pop("normalize_rewards", False),
        gamma=settings.get("gamma", 0.99),
    )
    if "entropy_per_action" in settings:
        settings["target_entropy"] = settings.pop("entropy_per_action") * envs.action_space.shape[0]
    if activation := settings.pop("activation", None):
        settings["policy_kwargs"]["activation_fn"] = getattr(torch.nn, activation)
    model = Algorithm("MlpPolicy", envs, seed=seed, device="cpu", **settings)

    def select_actions(observations: np.ndarray) -> np.ndarray:
        return model.predict(envs.normalize_obs(observations), deterministic=True)[0]

    def should_continue(*_: object) -> bool:
        return not evaluator.on_step(model.num_timesteps, lambda: select_actions)

    model.learn(MAX_STEPS, callback=should_continue)


def main(name: str, variant: str, seed: int, result_path: str, **options: Any) -> None:
    evaluator = Evaluator(result_path=Path(result_path), **options)
    if evaluator.task == QUADRUPED:
        import rlrobot  # noqa: F401
    runners = dict.fromkeys(RLROBOT, run_rlrobot) | {"RLtools SAC": run_rltools}
    run_library = runners.get(name, partial(run_stable_baselines, name))
    run_library(evaluator, seed, dict(LIBRARIES[name](evaluator.task)[variant]))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
