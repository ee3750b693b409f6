import csv
import json
import shutil
import tomllib

import gymnasium as gym
import mujoco
import numpy as np
import pytest
import torch
import toys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlrobot
from rlrobot.agents.registry import AGENTS
from rlrobot.core.storage import read_arrays
from rlrobot.runs.migration import FORMAT


def read_policy_bytes(run):
    return (run.path / "policy.safetensors").read_bytes()


def test_a_seed_fixes_the_weights_at_any_thread_count(walker_run, tiny, no_compiler):
    rlrobot.evaluate(walker_run, episodes=1)
    torch.manual_seed(99)
    for threads in (1, 3):
        arguments = {"threads": threads, "set": tiny | {"compile": threads > 1}}
        repeated = rlrobot.train("Quadruped-v0", steps=400, device="cpu", **arguments)
        assert read_policy_bytes(repeated) == read_policy_bytes(walker_run)
    other = rlrobot.train("Quadruped-v0", steps=400, device="cpu", seed=1, set=tiny)
    assert read_policy_bytes(other) != read_policy_bytes(walker_run)


def test_a_timed_run_is_repeated_from_its_settings_file(tiny):
    run = rlrobot.train("Quadruped-v0", "td3", seconds=0.5, seed=4, terrain="rough:0.02", set=tiny)
    assert run.record["seconds"] >= 0.5
    assert read_policy_bytes(
        rlrobot.train("Quadruped-v0", config=run.path / "settings.toml")
    ) == read_policy_bytes(run)


def test_training_does_not_change_global_torch_state(tiny):
    before = torch.get_num_threads(), torch.get_rng_state().tolist()
    rlrobot.train("Pendulum-v1", steps=100, set=tiny)
    assert (torch.get_num_threads(), torch.get_rng_state().tolist()) == before


def test_a_run_holds_only_plain_formats(walker_run):
    directory = walker_run.path
    names = {path.name for path in directory.iterdir()} - {".lock", "evaluations"}
    files = "checkpoint.safetensors policy.safetensors progress.csv run.json settings.toml"
    assert names == {*files.split(), "tensorboard"}
    record = json.loads((directory / "run.json").read_text())
    assert (record["format"], record["steps"], record["versions"]["torch"]) == (
        FORMAT,
        400,
        torch.__version__,
    )
    assert tomllib.loads((directory / "settings.toml").read_text())["seed"] == 0


def test_both_logs_have_every_reward_term(walker_run):
    with (walker_run.path / "progress.csv").open() as file:
        (row,) = csv.DictReader(file)
    events = EventAccumulator(str(walker_run.path / "tensorboard")).Reload()
    for name in ["return", *(f"reward/{term}" for term in walker_run.settings.task["reward"])]:
        (event,) = events.Scalars(name)
        assert (event.step, event.value) == (400, pytest.approx(float(row[name]), rel=1e-4))


def test_progress_shows_return_and_time_left(tiny, capsys):
    rlrobot.train("toys/Counting-v0", steps=40, set=tiny)
    out, err = capsys.readouterr()
    assert out == ""
    assert "100%  40 steps  return 10.5  0:00:00 left" in err


def test_a_moved_run_keeps_its_normalization_frozen(walker_run, tmp_path):
    policy = rlrobot.load(shutil.copytree(walker_run, tmp_path / "moved"))
    arrays, _ = read_arrays(walker_run.path / "checkpoint.safetensors")
    np.testing.assert_array_equal(
        policy.network.mean, arrays["algorithm/observation_normalizer/mean"][:74]
    )
    assert policy.network.mean.any()
    observations = np.random.default_rng(0).normal(size=(5, 74))
    first = policy(observations)
    policy(100 * observations)
    np.testing.assert_array_equal(policy(observations), first)
    np.testing.assert_allclose(policy(observations[2]), first[2], atol=1e-6)


def test_a_run_is_never_overwritten(walker_run, tiny):
    before = read_policy_bytes(walker_run)
    with pytest.raises(rlrobot.UsageError, match="already holds a run"):
        rlrobot.train("Pendulum-v1", steps=8, set=tiny, out=walker_run.path)
    assert read_policy_bytes(walker_run) == before


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("policy.safetensors", lambda data: data[:-9], "truncated"),
        ("policy.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "altered"),
        ("run.json", lambda data: data[:20], "run.json is damaged"),
        (
            "run.json",
            lambda data: json.dumps(json.loads(data) | {"format": 99}).encode(),
            "format 99.*Upgrade",
        ),
    ],
)
def test_a_damaged_file_is_named(walker_run, tmp_path, name, damage, message):
    path = shutil.copytree(walker_run, tmp_path / "copy") / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(rlrobot.UsageError, match=message):
        rlrobot.load(path.parent)


@pytest.mark.parametrize("call", [rlrobot.evaluate, rlrobot.resume])
def test_a_runs_files_never_cause_an_import(walker_run, tmp_path, monkeypatch, call):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    path = shutil.copytree(walker_run, tmp_path / "copy") / "settings.toml"
    original = path.read_text()
    path.write_text(original.replace("rlrobot/Quadruped-v0", "planted:Thing-v0"))
    with pytest.raises(rlrobot.UsageError, match="--env"):
        call(path.parent)
    path.write_text(original.replace("[task]", '[task]\ntask = "planted:Thing"'))
    with pytest.raises(rlrobot.UsageError, match="Unknown setting 'task'"):
        call(path.parent)


def test_saved_arguments_reach_a_third_party_environment_only_if_the_user_names_it(tiny):
    run = rlrobot.train("Pendulum-v1", steps=8, set=tiny | {"task.g": 1.6})
    with pytest.raises(rlrobot.UsageError, match=r"g=1\.6.*--env Pendulum-v1"):
        rlrobot.evaluate(run)
    assert rlrobot.evaluate(run, episodes=1, env="Pendulum-v1").results[0].return_mean < 0


@pytest.mark.parametrize("agent", ["sac", "dqn", "sarsa", "ppo"])
@pytest.mark.parametrize("space", toys.OBSERVATION_SPACES, ids=str)
def test_every_supported_observation_space_trains(agent, space, tiny_for):
    def make_env():
        return toys.Guessing(space, toys.BOX)

    run = rlrobot.train(make_env, agent, steps=60, set=tiny_for(agent))
    assert run.policy()(space.sample()) in toys.BOX
    assert rlrobot.evaluate(run, episodes=2, env=make_env).results[0].return_mean == 5


@pytest.mark.parametrize(
    ("agent", "space"),
    [(agent, space) for agent in ("td3", "dqn", "sarsa", "ppo") for space in toys.BOX_ACTION_SPACES]
    + [
        (agent, space)
        for agent in ("dqn", "q-learning", "ppo")
        for space in toys.DISCRETE_ACTION_SPACES
    ],
    ids=str,
)
def test_every_supported_action_space_trains(agent, space, tiny_for):
    run = rlrobot.train(
        lambda: toys.Guessing(toys.BOX, space), agent, steps=99, set=tiny_for(agent)
    )
    assert run.policy()(toys.BOX.sample()) in space


class ZeroActor(rlrobot.Callback):
    """An actor whose outputs are zero selects the center, so only the noise remains."""

    def on_training_start(self, runner):
        for parameter in runner.algorithm.model.actor.parameters():
            parameter.data.zero_()


@pytest.mark.parametrize("agent", [name for name in AGENTS if name != "sac"])
def test_exploration_is_centered_on_asymmetric_bounds(agent, tiny_for):
    instances = []

    def make_env():
        instances.append(toys.Guessing(toys.BOX, toys.UNEVEN))
        return instances[-1]

    has_actor = agent in ("ddpg", "td3", "ppo")
    settings = tiny_for(agent) | ({} if has_actor else {"final_exploration": 1})
    # There is no update within the budget.
    settings |= {"updates": 1e-4} if "updates" in settings else {}
    settings |= {"rollout_steps": 2000, "initial_std": 0.5} if agent == "ppo" else {}
    rlrobot.train(make_env, agent, steps=4000, set=settings, callbacks=[ZeroActor()] * has_actor)
    actions = np.concatenate([instance.actions for instance in instances if instance.actions])
    np.testing.assert_allclose((actions.mean(axis=0) - [0.5, -1.5]) / [0.5, 3.5], 0, atol=0.04)
    assert (actions.std(axis=0) > [0.05, 0.35]).all()


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (toys.BOX, gym.spaces.Box(np.float32([0, 0]), np.float32([1, np.inf])), "dimension 1"),
        (toys.BOX, gym.spaces.Discrete(2), "sac needs Box actions.*dqn, sarsa or q-learning"),
        (toys.BOX, gym.spaces.Tuple([toys.BOX]), "Tuple actions are not supported"),
        (gym.spaces.Dict(a=gym.spaces.Text(3)), toys.BOX, "Text spaces are not supported"),
    ],
)
def test_unsupported_spaces_are_refused_by_name(observations, actions, message, tmp_path):
    with pytest.raises(rlrobot.UsageError, match=message):
        rlrobot.train(lambda: toys.Guessing(observations, actions), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_replay_buffer_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(rlrobot.UsageError, match=r"needs 1,552\.0 GB"):
        rlrobot.train("Quadruped-v0", device="cpu", set={"replay_size": 2 * 10**9})


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_an_error():
    with pytest.raises(rlrobot.UsageError, match="needs a CUDA GPU"):
        rlrobot.train("Quadruped-v0", device="cuda")


@pytest.mark.parametrize(
    ("corrupt", "error", "message"),
    [
        (lambda step: (step[0] * np.nan, *step[1:]), rlrobot.UsageError, "observation that is NaN"),
        (
            lambda step: (step[0], np.inf, *step[2:]),
            rlrobot.UsageError,
            "reward that is NaN or inf",
        ),
        (lambda step: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_a_faulty_environment_stops_the_run_with_a_good_checkpoint(
    tiny, tmp_path, corrupt, error, message
):
    class Faulty(gym.Wrapper):
        calls = 0

        def step(self, action):
            self.calls += 1
            step = super().step(action)
            return corrupt(step) if self.calls == 30 else step

    def make_env():
        return Faulty(gym.make("Pendulum-v1"))

    with pytest.raises(error, match=message):
        # The preset `fast` would meet the fault while it probes the environment.
        rlrobot.train(make_env, steps=200, preset="paper", set=tiny, out=tmp_path)
    arrays, header = read_arrays(tmp_path / "checkpoint.safetensors")
    assert header["steps"] == 29 * 4
    assert all(np.isfinite(array).all() for array in arrays.values())
    assert rlrobot.resume(tmp_path, env="Pendulum-v1").record["steps"] == 200


def test_a_models_warning_is_shown_once_and_leaves_no_file(tiny, tmp_path, capfd):
    def make():
        model = mujoco.MjModel.from_xml_string(
            "<mujoco><worldbody><body><joint/><geom size='1'/></body></worldbody></mujoco>"
        )
        data = mujoco.MjData(model)
        data.qvel = np.nan
        mujoco.mj_step(model, data)
        return gym.make("Pendulum-v1")

    rlrobot.train(make, steps=8, set=tiny, out="run")
    assert "".join(capfd.readouterr()).count("huge value in QVEL") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert mujoco.get_mju_user_warning() is None
