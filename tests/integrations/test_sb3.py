import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

import rlrobot
from rlrobot.integrations.sb3 import make_policy_function, make_vec_env

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _use_one_torch_thread():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


def test_steps_match_gymnasium_with_same_step_reset():
    settings = {"max_episode_steps": 10, "threads": 1}
    envs = make_vec_env("CartBalance-v0", 4, seed=3, **settings)
    reference = gym.make_vec("rlrobot/CartBalance-v0", 4, autoreset_mode="SameStep", **settings)
    np.testing.assert_array_equal(envs.reset(), reference.reset(seed=3)[0])
    actions, rewards_by_env, outcomes = np.float32([[0], [0], [1], [-1]]), [[], [], [], []], set()
    for _ in range(60):
        observations, rewards, dones, infos = envs.step(actions)
        expected, expected_rewards, terminated, truncated, batch_info = reference.step(actions)
        np.testing.assert_array_equal(observations, expected)
        np.testing.assert_array_equal(rewards, expected_rewards)
        np.testing.assert_array_equal(dones, terminated | truncated)
        assert len({id(info) for info in infos}) == 4
        for env_id, info in enumerate(infos):
            rewards_by_env[env_id].append(rewards[env_id])
            if not dones[env_id]:
                assert info == {}
                continue
            assert (info["terminal_observation"] == batch_info["final_obs"][env_id]).all()
            assert (info["terminal_observation"] != observations[env_id]).any()
            assert info["TimeLimit.truncated"] == truncated[env_id]
            assert info["episode"]["r"] == pytest.approx(sum(rewards_by_env[env_id]))
            assert info["episode"]["l"] == len(rewards_by_env[env_id])
            outcomes.add((info["TimeLimit.truncated"], info["is_success"]))
            rewards_by_env[env_id].clear()
    assert outcomes == {(True, True), (False, False)}


def test_seed_applies_to_the_next_reset_only():
    envs = make_vec_env("Door-v0", 2, seed=1)
    first, second = envs.reset(), envs.reset()
    assert envs.seed(1) == [1, 2]
    assert (envs.reset() == first).all() and (second != first).any()


def test_robot_file_accepts_task_settings_and_renders():
    envs = make_vec_env(ROOT / "assets/hopper.toml", 2, terrain="rough:0.05", width=48, height=32)
    envs.reset()
    assert envs.task.arena.terrain_names == {"rough"} and envs.metadata["render_fps"] == 50
    assert envs.render().shape == (64, 48, 3)
    assert [image.shape for image in envs.env_method("render", indices=1)] == [(32, 48, 3)]
    envs.close()


def test_attributes_and_methods_are_shared_by_all_environments():
    envs = make_vec_env("Door-v0", 3)
    envs.reset()
    assert envs.get_attr("action_space", [0, 2]) == [envs.action_space] * 2
    assert not envs.has_attr("action_masks")
    assert envs.env_is_wrapped(gym.wrappers.TimeLimit) == [False] * 3
    envs.set_attr("label", "a")
    assert envs.get_attr("label") == ["a"] * 3
    assert envs.env_method("caption", 0) == [envs.task.caption(0)] * 3
    with pytest.raises(rlrobot.UsageError, match="not to indices=1"):
        envs.set_attr("label", "b", indices=1)
    with pytest.raises(rlrobot.UsageError, match="not to indices=1"):
        envs.env_method("caption", 0, indices=1)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [(PPO, {"n_steps": 16, "n_epochs": 1}), (SAC, {"learning_starts": 56, "buffer_size": 100})],
)
def test_policy_function_reproduces_normalized_evaluation(algorithm, settings):
    envs = VecNormalize(make_vec_env("Door-v0", 4, max_episode_steps=5))
    settings = settings | {"policy_kwargs": {"net_arch": [8]}, "batch_size": 16}
    model = algorithm("MlpPolicy", envs, seed=0, device="cpu", **settings).learn(64)
    assert len(model.ep_info_buffer) == len(model.ep_success_buffer) == 12
    envs.training = False
    envs.seed(5)
    expected_returns, _ = evaluate_policy(model, envs, 4, return_episode_rewards=True)

    model.save("model")
    loaded = algorithm.load("model", device="cpu")
    for policy in (make_policy_function(model), make_policy_function(loaded, envs)):
        raw_envs = make_vec_env("Door-v0", 4, seed=5, max_episode_steps=5)
        observations = raw_envs.reset()
        for _ in range(5):
            observations, _, _, infos = raw_envs.step(policy(observations))
        assert [info["episode"]["r"] for info in infos] == pytest.approx(expected_returns)
    assert (make_policy_function(loaded)(observations) != policy(observations)).any()
    with pytest.raises(rlrobot.UsageError, match="must be a VecNormalize, not str"):
        make_policy_function(loaded, "statistics.pkl")


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        ("Pendulum-v1", {}, "not an rlrobot task"),
        ("Dor-v0", {}, "Did you mean Door-v0"),
        ("Door-v0", {"n_envs": 2}, "calls it num_envs"),
        ("Door-v0", {"seed": -1}, "seed must be"),
        ("Door-v0", {"autoreset_mode": "NextStep"}, "needs autoreset_mode=SAME_STEP"),
    ],
)
def test_invalid_arguments_are_rejected(env, arguments, message):
    with pytest.raises(rlrobot.UsageError, match=message):
        make_vec_env(env, **arguments)


def test_missing_library_fails_on_use_with_install_command():
    program = (
        "import sys; sys.modules['stable_baselines3'] = None\n"
        "from rlrobot.integrations.sb3 import make_vec_env\n"
        "make_vec_env('Door-v0')"
    )
    stderr = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert stderr.endswith("package: pip install stable-baselines3\n") and "UsageError" in stderr


def test_example_trains_with_the_benchmark_hyperparameters(monkeypatch):
    monkeypatch.syspath_prepend(directory := ROOT / "scripts/bench/time_to_threshold")
    baselines = runpy.run_path(str(directory / "baselines.py"))
    expected = baselines["get_sb3_ppo_variants"](baselines["QUADRUPED"])["as our PPO"]
    expected["policy_kwargs"]["activation_fn"] = getattr(torch.nn, expected.pop("activation"))
    script = runpy.run_path(str(ROOT / "scripts/compare_with_sb3.py"))
    actual = script["PPO_SETTINGS"] | {"num_envs": script["NUM_ENVS"], "normalize_rewards": True}
    assert actual == expected
    actions = script["train_sb3_ppo"](0.2, 0)(make_vec_env("Quadruped-v0", 3).reset())
    assert actions.shape == (3, 12) and np.abs(actions).max() <= 1
