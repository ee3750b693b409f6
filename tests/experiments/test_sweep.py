import csv
import json
import re
import socket
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import tomllib
from contextlib import ExitStack, chdir
from pathlib import Path
from types import SimpleNamespace

import loopback_cluster
import numpy as np
import optuna
import psutil
import pytest

import rlrobot
from rlrobot.cli import main
from rlrobot.core.storage import read_arrays, write_text
from rlrobot.experiments import cluster
from rlrobot.experiments.local import LocalWorkerPool
from rlrobot.experiments.plan import SweepPlan
from rlrobot.experiments.scheduler import JobScheduler
from rlrobot.experiments.tuning import tune
from rlrobot.experiments.worker import execute_job

EXAMPLES = Path(__file__).parents[2] / "scripts" / "sweeps"
FORMAT1_ARCHIVE = Path(__file__).parents[1] / "fixtures" / "format1.tar.xz"
SMALL_SWEEP = """
envs = ["Door-v0"]
agents = ["sarsa", "dqn"]
seeds = [3]
steps = 400
[settings]
worlds = 4
compile = false
warmup_steps = 40
hidden = [[16], [8, 8]]
[evaluate]
episodes = 2
"""
# `Crashing` kills its process, and `Raising` raises an exception.
FAILING_ENVS_MODULE = """
import os, gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

class Crashing(CartPoleEnv):
    def step(self, action):
        os.kill(os.getpid(), 9)

class Raising(CartPoleEnv):
    def step(self, action):
        raise RuntimeError("=motor failure")

for env_class in (Crashing, Raising, CartPoleEnv):
    gym.register(f"mine/{env_class.__name__}-v0", env_class)
"""


def write_file(text, name="s.toml"):
    Path(name).write_text(text)
    return name


def read_rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def read_policies(result):
    return {run.name: run.policy_path.read_bytes() for run in result.runs}


def test_job_matches_train_and_runs_only_once(capsys):
    result = rlrobot.sweep(write_file(SMALL_SWEEP))
    assert [(row["agent"], row["hidden"]) for row in read_rows(result.csv)] == [
        ("sarsa", ""),
        ("dqn", "16"),
        ("dqn", "8,8"),
    ]
    assert " beats " in result.report.read_text() and not result.failures
    settings = {"worlds": 4, "compile": False, "warmup_steps": 40, "hidden": [8, 8]}
    standalone_run = rlrobot.train("Door-v0", "dqn", seed=3, steps=400, threads=1, set=settings)
    assert standalone_run.policy_path.read_bytes() == result.runs[2].policy_path.read_bytes()

    capsys.readouterr()
    assert read_policies(rlrobot.sweep("s.toml")) == read_policies(result)
    assert "0 of 3 jobs to run" in capsys.readouterr().err
    with pytest.raises(rlrobot.UsageError, match="holds a run with other settings"):
        rlrobot.sweep(write_file(SMALL_SWEEP.replace("worlds = 4", "worlds = 8")))


def test_format1_sweep_is_complete_and_can_be_extended(monkeypatch, capsys):
    def run_job_in_process(worker_pool, job):
        with chdir("sweep"):
            execute_job(job)

    monkeypatch.setattr(LocalWorkerPool, "run_job", run_job_in_process)
    with tarfile.open(FORMAT1_ARCHIVE) as archive:
        members = [member for member in archive if member.name.startswith("sweep")]
        archive.extractall(members=members, filter="data")
    saved_files = {path: path.read_bytes() for path in Path("sweep/runs").rglob("*.*")}
    assert len(rlrobot.sweep("sweep.toml", out="sweep", workers=1).runs) == 2
    assert "0 of 2 jobs to run" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in saved_files} == saved_files

    text = Path("sweep.toml").read_text()
    text = text.replace("seeds = 1", "seeds = 2").replace("steps = 200", "steps = 240")
    result = rlrobot.sweep(write_file(text), out="sweep", workers=1)
    assert not result.failures
    assert [(row["seed"], row["training_steps"]) for row in read_rows(result.csv)] == [
        ("0", "240"),
        ("1", "240"),
    ] * 2
    assert capsys.readouterr().err.count("from step 200") == 2


def test_format1_study_continues(monkeypatch):
    def score_job(worker_pool, job):
        write_text(job.get_score_path(Path("o")), json.dumps({"success": 1, "mean_return": 2}))

    monkeypatch.setattr(LocalWorkerPool, "run_job", score_job)
    (directory := Path("o")).mkdir()
    journal = optuna.storages.journal.JournalFileBackend("o/trials.log")
    study = optuna.create_study(
        storage=optuna.storages.JournalStorage(journal),
        study_name="Door-v0_sarsa",
        direction="maximize",
    )
    study.set_user_attr(
        "question",
        "(Pairing(env='rlrobot/Door-v0', agent='sarsa', fixed={}, lists={}, "
        "ranges={'tilings': Range(low=1, high=6, log=False)}), [0], 400, None)",
    )
    # An interrupted trial and its retry, which count as one.
    study.add_trial(optuna.trial.create_trial(state=optuna.trial.TrialState.FAIL))
    study.add_trial(
        optuna.trial.create_trial(
            value=1e9,
            params={"tilings": 3},
            distributions={"tilings": optuna.distributions.IntDistribution(1, 6)},
            user_attrs={"again": True},
        )
    )

    def continue_study(steps):
        text = "envs = 'Door-v0'\nagents = 'sarsa'\ntune.trials = 2\ntilings = {low = 1, high = 6}"
        plan = SweepPlan(Path(write_file(f"{text}\nsteps = {steps}")), Path("staging"))
        tune(plan, JobScheduler(directory, LocalWorkerPool(directory, 1), plan.hash_job))

    with pytest.raises(rlrobot.UsageError, match="holds a search with other settings"):
        continue_study(800)
    continue_study(400)
    assert [trial.value for trial in study.trials] == [None, 1e9, 1e9 + 2]


def test_failed_job_is_reported_and_others_continue(monkeypatch, capsys):
    write_file(FAILING_ENVS_MODULE, "my_envs.py")
    monkeypatch.syspath_prepend(Path.cwd())
    envs = [f"my_envs:mine/{name}-v0" for name in ("Crashing", "Raising", "CartPoleEnv")]
    text = f"envs = {envs}\nagents = 'sarsa'\nsteps = 40\nworlds = 2\nevaluate.episodes = 1"
    assert main(["sweep", write_file(text), "--out", "o"]) == 1
    assert [row["error"] for row in read_rows("o/results.csv")] == [
        "Its process ended by signal 9.",
        "RuntimeError: =motor failure",
        "",
    ]
    assert "motor failure" in capsys.readouterr().err
    assert "motor failure" in Path("o/report.html").read_text()


def wait_until(condition, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
def test_killed_sweep_stops_its_jobs_and_resumes():
    text = "envs = 'Door-v0'\nagents = 'sarsa'\nsteps = 600_000\nevaluate.episodes = 1"
    record = Path("o/runs/Door-v0_sarsa_seed0/run.json")
    with subprocess.Popen(
        [sys.executable, "-m", "rlrobot", "sweep", write_file(text), "--out", "o"]
    ) as sweep:
        wait_until((record.parent / "progress.csv").exists)
        jobs = psutil.Process(sweep.pid).children()
        sweep.kill()
    wait_until(lambda: all(not job.is_running() or job.status() == "zombie" for job in jobs))
    steps = rlrobot.Run(record.parent).record["steps"]
    assert jobs and 0 < steps < 600_000
    (run,) = rlrobot.sweep("s.toml", out="o").runs
    assert (
        f"from step {steps:,}" in (run.path / "output.txt").read_text() and run.record["finished"]
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"dqn"', '"dqm"', "Did you mean dqn"),
        ('"Door-v0"', '"Door-v0", "Dor-v0"', "Did you mean Door-v0"),
        ('"Door-v0"]\nagents = ["sarsa"', '"CartPole-v1"]\nagents = ["sac"', "CartPole-v1_sac: "),
        ("seeds", "seed", "Write seeds, not seed"),
        ("steps = 400", "", "either steps or seconds"),
        ("worlds = 4", "wrolds = 4", "Did you mean worlds"),
        ("worlds = 4", "num_envs = 4", "rlrobot calls it worlds"),
        ("worlds = 4", "worlds = [4, 0]", "worlds must be at least 1"),
        ("[[16], [8, 8]]", "[8, 8]", r"write \[\[8, 8\]\]"),
        ("worlds = 4", "discount = {low = 0.9, high = 1.5}", "discount must be"),
        ("worlds = 4", "discount = {low = 0.9, hihg = 1}", "Did you mean high"),
        ("worlds = 4", "mass = {low = 1, high = 2}", "Only an agent's settings can be tuned"),
        ("episodes = 2", "terrain = 'rough'", "no terrain"),
        ("episodes = 2", "epsiodes = 2", "Did you mean episodes"),
        ("[3]", "1_000_000_000", "from 1 to 10,000"),
    ],
)
def test_sweep_file_is_validated_before_any_job_starts(old, new, message, tmp_path):
    with pytest.raises(rlrobot.UsageError, match=f"s.toml: .*{message}"):
        rlrobot.sweep(write_file(SMALL_SWEEP.replace(old, new)))
    assert [path.name for path in tmp_path.iterdir()] == ["s.toml"]


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.stem)
def test_example_sweep_files_are_valid(path, tmp_path):
    assert SweepPlan(path, tmp_path).pairs


@pytest.mark.parametrize(("package", "ray"), [("optuna", None), ("ray", "127.0.0.1:1")])
def test_missing_extra_reports_install_command(package, ray, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    text = (
        SMALL_SWEEP if ray else SMALL_SWEEP.replace("worlds = 4", "discount = {low = 0, high = 1}")
    )
    with pytest.raises(rlrobot.UsageError, match=f"pip install {package}"):
        rlrobot.sweep(write_file(text), ray=ray)


@pytest.mark.slow
def test_tuning_prunes_trials_and_writes_best_settings(monkeypatch):
    def run_job_in_process(worker_pool, job):
        """Run the job without a subprocess, since starting 20 would dominate the test's time."""
        with monkeypatch.context() as patch:
            patch.chdir("o")
            execute_job(job)

    monkeypatch.setattr("rlrobot.experiments.local.LocalWorkerPool.run_job", run_job_in_process)
    text = """
    envs = "CartBalance-v0"
    agents = "q-learning"
    steps = 60_000
    exploration_steps = 10_000
    learning_rate = {low = 1e-4, high = 1, log = true}
    tune.trials = 8
    evaluate = {terrain = "unseen", episodes = 1}
    """
    result = rlrobot.sweep(write_file(text), out="o", workers=1)
    trials = read_rows("o/trials.csv")
    assert len(trials) == 8 and {row["state"] for row in trials} == {"complete", "pruned"}
    complete = [row for row in trials if row["state"] == "complete"]
    best_trial = max(complete, key=lambda row: (float(row["success"]), float(row["mean_return"])))
    (best,) = result.best_settings
    assert tomllib.loads(best.read_text())["learning_rate"] == float(best_trial["learning_rate"])
    assert len(list(Path("o").glob("runs/*/evaluations"))) == 1  # only the best trial is evaluated
    retrained_run = rlrobot.train("CartBalance-v0", config=best, steps=60_000)
    assert retrained_run.policy_path.read_bytes() == result.runs[0].policy_path.read_bytes()
    rlrobot.sweep("s.toml", out="o", workers=1)
    assert read_rows("o/trials.csv") == trials


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_unreachable_cluster_is_rejected(tmp_path):
    for address in (f"127.0.0.1:{find_free_port()}", "127.0.0.1"):
        with pytest.raises(rlrobot.UsageError, match=f"No Ray cluster answers at {address}"):
            rlrobot.sweep(write_file(SMALL_SWEEP), ray=address)
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_cluster_matches_local_results_after_node_failure():
    np.save("hill.npy", np.outer([1, 1], [0, 0.1, 0]))
    robot = Path(__file__).parents[2] / "assets" / "hopper.toml"
    write_file(f"""
    envs = [{str(robot)!r}]
    agents = "dqn"
    seeds = 2
    steps = 8000
    terrain = "hill.npy:3x2"
    set = {{worlds = 8, compile = false, hidden = 8, updates = 1, checkpoint_s = 0.3}}
    evaluate = {{terrain = ["flat", "hill.npy:3x2"], episodes = 2}}
    """)
    local = rlrobot.sweep("s.toml", out="local")
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # short, for Ray's sockets
        address, variables, cluster_process, node = stack.enter_context(
            loopback_cluster.start_cluster(home)
        )
        listening_ips = [
            connection.laddr.ip
            for process in cluster_process.children(recursive=True)
            for connection in process.net_connections("tcp")
            if connection.status == "LISTEN"
        ]
        assert listening_ips and {ip.removeprefix("::ffff:") for ip in listening_ips} <= {
            "127.0.0.1",
            "::1",
        }

        command = [
            sys.executable,
            "-m",
            "rlrobot",
            "sweep",
            "s.toml",
            "--ray",
            address,
            "--out",
            "remote",
        ]
        sweep = stack.enter_context(subprocess.Popen(command, env=variables))
        stack.callback(sweep.kill)

        def have_both_checkpoints():
            assert sweep.poll() is None
            paths = Path("remote").glob("runs/*/checkpoint.safetensors")
            return sum(0 < read_arrays(path)[1]["steps"] < 8000 for path in paths) == 2

        wait_until(have_both_checkpoints)
        assert any("rlrobot.experiments.worker" in child.cmdline() for child in node.children(True))
        loopback_cluster.kill_process_tree(node)
        assert sweep.wait(180) == 0

    output = "".join(path.read_text() for path in Path("remote").glob("runs/*/output.txt"))
    (resumed_step,) = re.findall(r"Resuming \S+ from step ([\d,]+)", output)
    assert resumed_step != "0"
    for run in local.runs:
        assert (
            Path("remote/runs", run.name, "policy.safetensors").read_bytes()
            == run.policy_path.read_bytes()
        )
    results = [
        [row | {"training_seconds": 0} for row in read_rows(f"{name}/results.csv")]
        for name in ("local", "remote")
    ]
    assert results[0] == results[1] and [row["seen"] for row in results[0]] == ["True"] * 4


CONSTANT_MODULE = """
import gymnasium as gym
import sweep_constants

class Constant(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)
    def __init__(self, Gain=1):
        self.gain = Gain
    def reset(self, *, seed=None, options=None):
        return 0, {}
    def step(self, action):
        return 0, self.gain * sweep_constants.REWARD, True, False, {}

gym.register("Constant-v0", Constant)
"""


@pytest.mark.slow
def test_changed_code_restarts_failed_job_but_is_rejected_with_results(monkeypatch):
    write_file(CONSTANT_MODULE, "sweep_env.py")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    text = (
        "envs = 'sweep_env:Constant-v0'\nagents = 'sarsa'\nsteps = 4\nworlds = 2\ntask.Gain = 3\n"
    )
    write_file("REWARD = None", "sweep_constants.py")
    assert len(rlrobot.sweep(write_file(text)).failures) == 1
    write_file("REWARD = 1.0", "sweep_constants.py")
    assert [row["return"] for row in read_rows(rlrobot.sweep("s.toml").csv)] == ["3.0"]
    assert len(list(Path("runs/s/superseded").iterdir())) == 1
    write_file("REWARD = 1.0  # only a comment is new", "sweep_constants.py")
    assert not rlrobot.sweep("s.toml").failures

    write_file("REWARD = 100", "sweep_constants.py")
    for seeds in ("2", "[1]"):
        with pytest.raises(rlrobot.UsageError, match=r"sweep_constants\.py has changed since"):
            rlrobot.sweep(write_file(f"{text}seeds = {seeds}"))
    assert "100" not in Path("runs/s/files/modules/sweep_constants.py").read_text()


def test_tuning_does_not_depend_on_worker_count(monkeypatch):
    running_jobs, lock = set(), threading.Lock()

    def score_job(worker_pool, job):
        """The score falls with the distance of `tilings` from 3."""
        with lock:
            assert job.name not in running_jobs
            running_jobs.add(job.name)
        time.sleep(0.01)
        checkpoint = job.get_run_directory(worker_pool._directory) / "checkpoint.safetensors"
        assert job.steps == 100 or checkpoint.exists()
        checkpoint.touch()
        score = {"success": 1, "mean_return": -1e-9 * abs(job.set["tilings"] - 3.1)}
        write_text(job.get_score_path(worker_pool._directory), json.dumps(score))
        running_jobs.remove(job.name)

    monkeypatch.setattr(LocalWorkerPool, "run_job", score_job)
    text = (
        "envs = 'Door-v0'\nagents = 'sarsa'\nseeds = 2\nsteps = 400\ntilings = {low = 1, high = 6}"
    )
    plan, trials = SweepPlan(Path(write_file(text)), Path("staging")), []
    for slot_count in (1, 32):
        (directory := Path(f"workers_{slot_count}")).mkdir()
        scheduler = JobScheduler(directory, LocalWorkerPool(directory, slot_count), plan.hash_job)
        best_jobs, _ = tune(plan, scheduler)
        trials.append(read_rows(directory / "trials.csv"))
        assert not scheduler.failures and [job.set["tilings"] for job in best_jobs] == [3, 3]
        kept = {path.parent.name for path in directory.glob("runs/*/checkpoint.safetensors")}
        assert kept == {job.name for job in best_jobs}
    assert trials[0] == trials[1] and len(trials[0]) == 20
    assert {row["state"] for row in trials[0]} == {"complete", "pruned"}


@pytest.mark.slow
def test_sweep_without_checkpoints_can_be_reevaluated():
    text = "envs = 'Door-v0'\nagents = 'sarsa'\nsteps = 4\nworlds = 2\nkeep_checkpoints = false\n"
    for episodes in (1, 2):
        result = rlrobot.sweep(write_file(f"{text}evaluate.episodes = {episodes}"))
        assert [row["episodes"] for row in read_rows(result.csv)] == [str(episodes)]
    assert not list(result.directory.rglob("checkpoint.safetensors"))


def test_ray_without_token_auth_is_rejected(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(__version__="2.60.1"))
    with pytest.raises(rlrobot.UsageError, match=r"pip install 'ray>=2\.61'"):
        rlrobot.sweep(write_file(SMALL_SWEEP), ray="127.0.0.1:1")


@pytest.mark.parametrize(("has_gpu", "expected"), [(False, "''"), (True, "'3'")])
@pytest.mark.slow
def test_ray_job_sees_only_requested_gpus(has_gpu, expected, monkeypatch):
    write_file(
        "import os; raise ValueError(repr(os.environ['CUDA_VISIBLE_DEVICES']))", "gpu_probe.py"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    plan = SweepPlan(Path(write_file(SMALL_SWEEP)), Path("staging"))
    job = plan.make_job(plan.pairs[0], {}, 0).model_copy(update={"env": "gpu_probe:A-v0"})
    empty = cluster.pack_directories(Path(), [])
    _, cause = cluster._run_remote_job(job.model_dump_json(), empty, empty, None, "id", has_gpu)
    assert f"ValueError: {expected}" in cause
