"""The best policy, fine-tuning, unsafe run directories, and failing environments."""

import multiprocessing
import os
import shutil
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import toys

import rlrobot
from rlrobot.cli import main
from rlrobot.runs.run import list_pretrained_names
from rlrobot.training import video
from rlrobot.training.evaluation import EvalCallback

FLAT_TRAINED = "pretrained:quadruped-flat"


@pytest.mark.parametrize("name", list_pretrained_names())
def test_each_pretrained_policy_is_small_records_its_command_and_passes_flat(name):
    run = rlrobot.Run(f"pretrained:{name}")
    assert sum(path.stat().st_size for path in run.path.iterdir()) < 1_000_000
    assert run.record["command"].startswith(f"rlrobot train {run.settings.env.partition('/')[2]}")
    assert rlrobot.evaluate(run, "flat", episodes=20).results[0].passed
    assert len(list(run.path.iterdir())) == 4  # the results went elsewhere


def test_periodic_evaluation_keeps_the_better_policy_in_either_order():
    # Each policy stands for its own score. The success rate ranks before the return.
    trained = SimpleNamespace(success_rate=1.0, mean_return=5.0, step_count=1)
    untrained = SimpleNamespace(success_rate=0.5, mean_return=9.0, step_count=1)
    runner = SimpleNamespace(env=None, config=None, threads=1, budget_fraction=1)
    runner.pause_clock = nullcontext
    runner.call_external = lambda evaluate, env, config, policy, threads: policy
    callback = EvalCallback(100)

    def call_hook(hook, policy, steps):
        runner.export_policy, runner.steps = lambda: policy, steps
        hook(runner)

    call_hook(callback.on_step, untrained, 100)
    call_hook(callback.on_training_end, trained, 200)
    assert callback.final_best.policy is trained and callback.best.policy is untrained
    call_hook(callback.on_step, trained, 200)
    call_hook(callback.on_training_end, untrained, 300)
    assert callback.final_best.steps == 200


def test_best_is_an_earlier_policy_if_the_run_gets_worse(tiny, monkeypatch):
    monkeypatch.setattr("rlrobot.evaluation.episode_runner.VectorEpisodeRunner.batch_size", 5)
    # Once the actor is unfrozen, the high learning rate destroys the policy.
    overrides = {
        "actor_learning_rate": 0.3,
        "settling_steps": 100,
        "judge_steps": 40,
        "warmup_steps": 0,
    }
    settings = tiny | {"hidden": (128, 128), "averaging_rate": 1} | overrides
    run = rlrobot.train("Quadruped-v0", steps=300, start_from=FLAT_TRAINED, set=settings, threads=1)
    assert run.record["best"]["steps"] == 40
    success_rates = [
        rlrobot.evaluate(run, episodes=3, best=best, threads=1).results[0].success
        for best in (True, False)
    ]
    assert success_rates == [1, 0]


@pytest.mark.parametrize("agent", ["sarsa", "dqn", "td3", "sac", "ppo"])
def test_start_from_loads_the_parent_policy(agent, tiny_for):
    parent = rlrobot.train("Door-v0", agent, steps=400, set=tiny_for(agent))
    child = rlrobot.train("Door-v0", agent, steps=4, seed=1, start_from=parent, set=tiny_for(agent))
    fresh = rlrobot.train("Door-v0", agent, steps=4, seed=1, set=tiny_for(agent))
    observations, _ = gym.make_vec("rlrobot/Door-v0", 200).reset(seed=0)
    expected, actual, untrained = (
        rlrobot.load(run)(observations) for run in (parent, child, fresh)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert not np.allclose(untrained, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("parent_agent", "agent", "overrides", "message"),
    [
        ("sac", "sac", {"hidden": (8, 8)}, r"hidden=\(16,\); expected \(8, 8\)"),
        ("sac", "sac", {"activation": "elu"}, "activation=relu; expected elu"),
        ("sac", "td3", {"rms_norm": False}, "rms_norm=True; expected False"),
        ("sac", "sac", {"normalise_observations": False}, "normalise_observations=True"),
        ("dqn", "dqn", {"action_bins": 2}, r"action_bins=.*; expected \[2\]"),
        ("sarsa", "sarsa", {"tilings": 3}, r"tilings=\d+; expected 3"),
        ("sarsa", "dqn", {}, "policy=a Q-table; expected an MLP"),
    ],
)
def test_start_from_names_the_setting_that_differs(
    parent_agent, agent, overrides, message, tiny_for
):
    rlrobot.train("Door-v0", parent_agent, steps=4, set=tiny_for(parent_agent), out="parent")
    settings = tiny_for(agent) | overrides
    with pytest.raises(rlrobot.UsageError, match=f"start_from=parent has {message}"):
        rlrobot.train("Door-v0", agent, steps=4, start_from="parent", set=settings, out="child")
    assert not Path("child").exists()


def test_a_pretrained_policy_cannot_be_resumed(tmp_path):
    with pytest.raises(rlrobot.UsageError, match="--start-from pretrained:quadruped-flat"):
        rlrobot.resume(FLAT_TRAINED)
    assert not list(tmp_path.iterdir())


def test_videos_and_periodic_evaluation_do_not_change_the_weights(tiny, monkeypatch):
    clip_config = replace(video.CLIP_CONFIG, size=(64, 48), seconds=0.1)
    monkeypatch.setattr(video, "CLIP_CONFIG", clip_config)
    plain = rlrobot.train("Door-v0", steps=200, set=tiny | {"judge_steps": 0})
    observed = rlrobot.train("Door-v0", steps=200, set=tiny | {"judge_steps": 50, "film_s": 0.05})
    assert plain.policy_path.read_bytes() == observed.policy_path.read_bytes()
    assert list(observed.path.glob("videos/step-*.mp4")) and observed.record["best"]


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("evaluations", "evaluate run --episodes 1"),
        ("videos", "report run --episodes 1 --terrain flat --out r.html"),
        ("tensorboard", "resume run --steps 480"),
        ("progress.csv", "resume run --steps 480"),
        (".lock", "resume run --steps 480"),
    ],
)
def test_a_symlink_cannot_redirect_a_write_outside_the_run(
    name, command, walker_run, tmp_path, capsys
):
    run, outside = shutil.copytree(walker_run, tmp_path / "run"), tmp_path / "outside"
    outside.mkdir()
    shutil.rmtree(run / name) if (run / name).is_dir() else (run / name).unlink(missing_ok=True)
    (run / name).symlink_to(outside / name if "." in name else outside)
    assert main(command.split()) == 2
    assert "leads out of its run" in capsys.readouterr().err and not list(outside.iterdir())


def test_a_run_cannot_name_a_file_outside_itself(walker_run, tmp_path):
    settings = shutil.copytree(walker_run, tmp_path / "run") / "settings.toml"
    settings.write_text(settings.read_text().replace('"flat"', '"../secret.csv:2x2"'))
    with pytest.raises(rlrobot.UsageError, match="leads out of its run"):
        rlrobot.evaluate(settings.parent)


def test_an_unwritable_directory_stops_training_and_keeps_the_run(tiny, monkeypatch):
    def raise_permission_error(*arguments, **keywords):
        raise PermissionError(13, "Permission denied")

    run = rlrobot.train("Door-v0", steps=100, set=tiny)
    with monkeypatch.context() as patch:
        patch.setattr(
            os, "mkdir", raise_permission_error
        )  # as file modes would, if tests never ran as root
        with pytest.raises(rlrobot.UsageError, match=r"Cannot write .*Permission denied"):
            rlrobot.resume(run, steps=200)
    assert rlrobot.resume(run, steps=200).record["steps"] == 200


def run_echo_server(pipe):
    for _ in range(30):
        pipe.send(pipe.recv())
    os._exit(1)


class Remote(toys.Guessing):
    """Its simulator is another process, which dies after 30 steps."""

    def __init__(self):
        super().__init__(toys.BOX, toys.BOX)
        context = multiprocessing.get_context("fork")
        self.pipe, child_pipe = context.Pipe()
        self.process = context.Process(target=run_echo_server, args=(child_pipe,))
        self.process.start()
        child_pipe.close()

    def step(self, action):
        self.pipe.send(action)
        self.pipe.recv()
        return super().step(action)

    def close(self):
        self.process.kill()
        self.process.join()
        self.pipe.send("goodbye")  # raises, as the pipe is broken


def test_an_environment_whose_process_dies_leaves_a_checkpoint_and_no_process(tiny, tmp_path):
    with pytest.raises((EOFError, OSError)) as caught:
        rlrobot.train(Remote, steps=1000, set=tiny, out="run")
    assert "saved in run, at step" in caught.value.__notes__[0]
    assert not multiprocessing.active_children()
    steps = rlrobot.Run("run").record["steps"]
    assert steps >= 120 and rlrobot.resume("run", steps=steps + 8, env=Remote).record["finished"]


def test_a_run_that_was_killed_in_its_first_save_can_be_started_again(tiny, monkeypatch, tmp_path):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("rlrobot.runs.directory.write_text", lambda *_: sys.exit())
        rlrobot.train("Door-v0", steps=8, set=tiny, out="run")
    rlrobot.train("Door-v0", steps=8, set=tiny, out="run")
    (tmp_path / "run" / "run.json").unlink()  # its checkpoint has more than 0 steps
    with pytest.raises(rlrobot.UsageError, match="would overwrite"):
        rlrobot.train("Door-v0", steps=8, set=tiny, out="run")
