import gymnasium as gym
import mujoco
import numpy as np
import pytest

import rlrobot

QUADRUPED = "rlrobot/Quadruped-v0"
FIRST = np.array([0])


@pytest.fixture
def caught():
    """A quadruped's second foot, 0.02 m up and caught going forward, under a snag of 0.05 m."""
    envs = gym.make_vec(QUADRUPED, 1)
    envs.reset(seed=0)
    envs.step(np.zeros((1, 12)))
    body, snags = envs.task.body, envs.task.randomization.snags
    snags.remaining_s[:] = body.stance[:] = 0
    body.foot_velocity_m_s[:], body.foot_speed_m_s[:], body.foot_lift_m[:] = (2, 0, 0), 2, 0.02
    snags.catch_feet(body, FIRST, np.array([1]), np.array([0.05]))
    return envs.task


def apply_forces(task):
    task.randomization.snags.apply_forces(task.body)
    return task.worlds.batch.xfrc_applied[0]


def test_a_snag_pulls_back_at_the_foot_itself(caught):
    model, robot = caught.worlds.model, caught.robot
    link = model.geom("front_right_foot").bodyid[0]
    wrenches = apply_forces(caught)
    assert np.flatnonzero(wrenches.any(axis=1)) == [link]
    # In 0.015 s it will be 0.03 m past the snag, and the pull is 0.4 weights at 0.15 heights.
    force_n = -0.4 * 9.81 * robot.mass_kg * 0.03 / (0.15 * robot.height_m)
    np.testing.assert_allclose(wrenches[link, :3], [force_n, 0, 0], atol=1e-9)

    data = mujoco.MjData(model)
    data.qpos[:] = caught.worlds.qpos[0]
    mujoco.mj_forward(model, data)
    actual, expected = np.zeros((2, model.nv))
    force, torque = wrenches[link].reshape(2, 3)
    mujoco.mj_applyFT(model, data, force, torque, data.xipos[link], link, actual)
    foot_m = data.geom("front_right_foot").xpos
    mujoco.mj_applyFT(model, data, force, np.zeros(3), foot_m, link, expected)
    np.testing.assert_allclose(actual, expected, atol=0.2)  # the torque itself is about 4 N m


def test_a_foot_that_is_lifted_clear_stays_free(caught):
    assert apply_forces(caught).any()
    for lift_m in (0.06, 0.02):
        caught.body.foot_lift_m[:] = lift_m
        assert not apply_forces(caught).any()


def test_a_snag_releases_after_a_gait_period(caught):
    assert 25 <= sum(apply_forces(caught).any() for _ in range(50)) <= 26


def test_snags_are_not_a_steady_force():
    envs = gym.make_vec(QUADRUPED, 32, ramp_steps=0, command=(0.8, 0, 0))
    policy, (observation, _) = rlrobot.load("pretrained:quadruped-flat"), envs.reset(seed=0)
    pulls_n = []
    for _ in range(300):
        observation, *_ = envs.step(policy(observation))
        pulls_n.append(np.linalg.norm(envs.task.worlds.batch.xfrc_applied[..., :3].sum(1), axis=1))
    # The results in docs/evaluation.md.
    assert np.mean(np.array(pulls_n) > 0) == pytest.approx(0.18, abs=0.04)
    assert np.mean(pulls_n) / (9.81 * envs.task.robot.mass_kg) == pytest.approx(0.045, abs=0.01)
