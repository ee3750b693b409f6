"""No signal, and no failure of a terminal, pipe or log, loses the steps of a run."""

import errno
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import toys

import rlrobot
from rlrobot.core.storage import read_arrays
from rlrobot.runs.log_file import read_log

# One process imports torch once, and forks a command for each line of its standard input.
LAUNCHER = """
import os, signal, sys
import rlrobot.cli, rlrobot.training.train
from rlrobot.training import interrupts
signal.signal(signal.SIGINT, signal.default_int_handler)
interrupts.STEP_TIMEOUT_S, interrupts.ABORT_TIMEOUT_S = 2, 0.5
for line in sys.stdin:
    directory, output, *sys.argv[1:] = line.split()
    if not (pid := os.fork()):
        os.chdir(directory)
        descriptor = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_NOCTTY)
        os.dup2(descriptor, 1), os.dup2(descriptor, 2)
        sys.exit(rlrobot.cli.main())
    print(pid, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
"""
ENVIRONMENTS = """
import ctypes, pathlib, time, gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv

class Printing(PendulumEnv):
    def step(self, action):
        print("step", flush=True)
        return super().step(action)

class Hanging(PendulumEnv):
    step_count = 0
    def step(self, action):
        self.step_count += 1
        if self.step_count > 300 and pathlib.Path("run").exists():
            pathlib.Path("hung").touch()
            self.block()
        return super().step(action)
    def block(self):
        time.sleep(600)

class Deadlocked(Hanging):
    def block(self):  # in C, where Python runs no signal handler
        mutex = ctypes.create_string_buffer(128)
        for _ in range(2):
            ctypes.CDLL(None).pthread_mutex_lock(mutex)

for env_class in (Printing, Hanging, Deadlocked):
    gym.register(f"{env_class.__name__}-v0", env_class)
"""
AGENT_OPTIONS = {
    "sac": "--set hidden=8 --set compile=false --set updates=0.1 --set warmup_steps=40",
    "sarsa": "--set state_bins=3",
}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def launcher():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", LAUNCHER], **pipes) as process:
        yield process


@pytest.fixture
def run_command(launcher):
    @contextmanager
    def run(command, output, expected_status):
        Path("test_envs.py").write_text(ENVIRONMENTS)
        print(Path.cwd(), output, command, file=launcher.stdin, flush=True)
        pid = int(launcher.stdout.readline())
        try:
            yield pid
            wait_until(lambda: not Path(f"/proc/{pid}").exists())
        except BaseException:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            raise
        finally:
            status = int(launcher.stdout.readline())
        assert status == expected_status

    return run


def make_command(env, agent, steps=10**9):
    options = f"--agent {agent} --set worlds=2 {AGENT_OPTIONS[agent]}"
    return f"train {env} --steps {steps} --out run --device cpu {options}"


def get_logged_steps():
    return max((row["steps"] for row in read_log(Path("run/progress.csv"))), default=0)


def get_saved_steps():
    steps = read_arrays(Path("run/checkpoint.safetensors"))[1]["steps"]
    assert rlrobot.Run("run").record["steps"] == steps
    return steps


@pytest.mark.parametrize("agent", AGENT_OPTIONS)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_every_logged_step_although_the_output_is_closed(number, agent, run_command):
    if number == signal.SIGHUP:  # a terminal, with a live progress bar
        reader, terminal = pty.openpty()
        output = os.ttyname(terminal)
    else:
        os.mkfifo(output := "pipe")
        reader = os.open(output, os.O_RDONLY | os.O_NONBLOCK)
    status = 130 if number == signal.SIGINT else -number
    with run_command(make_command("Door-v0", agent), output, status) as pid:
        wait_until(get_logged_steps)
        os.close(reader)
        for _ in range(2):  # a shell repeats SIGHUP, and a launcher forwards the others
            os.kill(pid, number)
            time.sleep(0.001)
    assert get_saved_steps() == get_logged_steps() > 0


@pytest.mark.parametrize("agent", AGENT_OPTIONS)
def test_a_closed_pipe_does_not_stop_an_environment_that_prints(agent, run_command):
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    with run_command(make_command("test_envs:Printing-v0", agent, 2000), "pipe", 0):
        wait_until(Path("run/run.json").exists)
        os.close(reader)
    assert get_saved_steps() == get_logged_steps() == 2000


@pytest.mark.parametrize(
    ("env", "agent", "number", "status"),
    [("Hanging", "sac", signal.SIGINT, 130), ("Deadlocked", "sarsa", signal.SIGTERM, 143)],
)
def test_a_hung_environment_gets_a_message_and_is_saved(env, agent, number, status, run_command):
    with run_command(make_command(f"test_envs:{env}-v0", agent), "output.txt", status) as pid:
        wait_until(Path("hung").exists)
        os.kill(pid, number)
        wait_until(lambda: f"Received {number.name}" in Path("output.txt").read_text())
    assert "Stopped and saved" in Path("output.txt").read_text()
    assert get_saved_steps() == 600


@pytest.mark.parametrize("command", ["list", "--help"])
def test_output_to_a_closed_pipe_ends_quietly(command):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [sys.executable, "-m", "rlrobot", command]
    process = subprocess.run(arguments, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (process.returncode, process.stderr) == (0, b"")


def test_output_to_a_full_disk_gives_one_line():
    with Path("/dev/full").open("w") as full:
        arguments = [sys.executable, "-m", "rlrobot", "list"]
        process = subprocess.run(arguments, stdout=full, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 2
    assert process.stderr == "rlrobot: Cannot write standard output: No space left on device.\n"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_signal_to_an_environments_forked_process_does_not_stop_training():
    class Forking(toys.Guessing):
        def step(self, action):
            if len(self.actions) == 3:
                if not (pid := os.fork()):
                    os.kill(os.getpid(), signal.SIGTERM)
                    os._exit(0)
                assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGTERM
            return super().step(action)

    run = rlrobot.train(lambda: Forking(toys.BOX, toys.BOX), "sarsa", steps=400, set="worlds=1")
    assert run.record["finished"]


def test_failed_logs_do_not_stop_training_and_lose_no_row(monkeypatch, capsys):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    original_open = Path.open
    monkeypatch.setattr("tensorboardX.record_writer.RecordWriter.write", fail)
    monkeypatch.setattr(
        Path,
        "open",
        lambda path, mode="r", *rest, **options: (
            fail() if mode == "a" else original_open(path, mode, *rest, **options)
        ),
    )
    run = rlrobot.train("Door-v0", "sarsa", steps=750, set="worlds=1")
    assert [row["steps"] for row in read_log(run.path / "progress.csv")] == [250, 500, 750]
    errors = capsys.readouterr().err
    assert errors.count("without TensorBoard") == 1 and "progress.csv: No space left" in errors


@pytest.mark.parametrize(
    "convert",
    [
        lambda text: "\ufeff" + text,
        lambda text: "sep=;\n" + text.replace(",", ";").replace(".", ",") + ";;\n\n",
        lambda text: "Run 1\n\n" + text.replace("steps", '"Steps"', 1).replace(",", "\t").strip(),
    ],
)
@pytest.mark.usefixtures("no_plot_images")
def test_a_log_that_a_spreadsheet_saved_still_resumes_and_reports(convert):
    run = rlrobot.train("Door-v0", "sarsa", steps=300, set="worlds=1")
    path = run.path / "progress.csv"
    expected = read_log(path)
    path.write_text(convert(path.read_text()), encoding="utf-8")
    assert read_log(path) == expected
    page = rlrobot.report(run, "mass:1", episodes=1, clips=False, out="report.html").read_text()
    assert "Training return" in page
    rlrobot.resume(run, steps=310)
    assert read_log(path)[:-1] == expected


def test_an_unreadable_log_is_named_and_kept():
    run = rlrobot.train("Door-v0", "sarsa", steps=4, set="worlds=1")
    (path := run.path / "progress.csv").write_text("steps,return\n4,#REF!\n")
    with pytest.raises(rlrobot.UsageError, match=r"progress\.csv: line 2"):
        rlrobot.resume(run, steps=8)
    assert "#REF!" in path.read_text()
