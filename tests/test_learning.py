"""Every agent must learn within a step budget."""

import gymnasium as gym
import numpy as np
import pytest

import rlrobot

UNCOMPILED = {"compile": False, "judge_steps": 0}


@pytest.mark.parametrize(
    ("agent", "max_steps"),
    # Rounding differs by processor, so the budget has to be enough for any seed.
    [("sarsa", 700_000), pytest.param("q-learning", 700_000, marks=pytest.mark.slow)]
    + [(agent, 100_000) for agent in ("dqn", "td3", "ppo")]
    + [pytest.param(agent, 100_000, marks=pytest.mark.slow) for agent in ("ddpg", "sac")],
)
def test_each_agent_learns_to_balance_the_pole(agent, max_steps):
    settings = {"compile": False, "hidden": (64, 64)} if max_steps < 700_000 else {}
    settings["judge_steps"] = 0
    interval = max_steps // 8
    run = rlrobot.train("CartBalance-v0", agent, steps=interval, device="cpu", set=settings)
    while rlrobot.evaluate(run).results[0].success < 0.8:
        assert run.record["steps"] < max_steps
        run = rlrobot.resume(run, steps=run.record["steps"] + interval, device="cpu")


def test_ppo_learns_with_discrete_actions():
    run = rlrobot.train("CartPole-v1", "ppo", steps=30_000, device="cpu", set=UNCOMPILED)
    assert rlrobot.evaluate(run, episodes=5).results[0].return_mean > 200  # random actions give 22


@pytest.fixture(scope="module")
def walker(tmp_path_factory):
    """Trained with the default settings until it passes, or for 300,000 steps."""
    out = tmp_path_factory.mktemp("walker")
    # The traced graphs are faster than eager torch, and the compiler takes longer than the run.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CXX", "no-such-compiler")
        return train_until_passed(out)


def train_until_passed(out):
    run = rlrobot.train("Quadruped-v0", steps=110_000, device="cpu", out=out, set="judge_steps=0")
    while run.record["steps"] < 300_000 and rlrobot.evaluate(run, "flat").results[0].success < 1:
        run = rlrobot.resume(run, steps=run.record["steps"] + 20_000, device="cpu")
    return run


def test_the_quadruped_passes_flat(walker):
    assert rlrobot.evaluate(walker, "flat").results[0].passed


def test_it_passes_at_a_physics_step_of_1_ms_and_lifts_every_foot(walker):
    envs = gym.make_vec(
        "rlrobot/Quadruped-v0", 20, course=True, physics_step_s=0.001, autoreset_mode="Disabled"
    )
    policy, (observation, _) = rlrobot.load(walker), envs.reset(seed=0)
    successes, lifts_m = 0, []
    for _ in range(envs.task.episode_steps):
        observation, *_, info = envs.step(policy(observation))
        successes += np.sum(info.get("success", 0))
        lifts_m.append(envs.task.body.foot_lift_m)
    assert successes >= 18
    assert np.quantile(lifts_m[50:250], 0.9, axis=0).min() > 0.05
