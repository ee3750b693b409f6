import os
import shutil
import subprocess
import sys

import pytest

# Prints each new command, after keys are pressed in the real window during the first step.
PROGRAM = """
import subprocess, time, rlrobot
from rlrobot.envs.locomotion import Walking
from rlrobot.envs.locomotion.commands import VelocityCommand

apply_key = VelocityCommand.apply_key
def apply_and_print(self, key):
    apply_key(self, key)
    print(self.value[0].tolist(), flush=True)
VelocityCommand.apply_key = apply_and_print

def press_keys(task, env_id):
    Walking.caption = lambda task, env_id: ""
    find = ["xdotool", "search", "--sync", "--name", "MuJoCo"]
    window = subprocess.check_output(find, text=True).split()[0]
    time.sleep(1)
    subprocess.run(["xdotool", "windowfocus", window, "key", "Return", "Up", "Left", "Prior"])
    time.sleep(1)
    return ""
Walking.caption = press_keys

rlrobot.view("pretrained:quadruped-flat", seconds=0.6)
"""


@pytest.mark.skipif(not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs Xvfb")
def test_viewer_keys_change_velocity_command():
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "640x480x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as x_server:
        try:
            variables = os.environ | {"DISPLAY": f":{x_server.stdout.readline().strip()}"}
            output = subprocess.check_output(
                [sys.executable, "-c", PROGRAM], env=variables, text=True, timeout=60
            )
        finally:
            x_server.terminate()
    assert output.splitlines() == [
        "[0.0, 0.0, 0.0]",
        "[0.1, 0.0, 0.0]",
        "[0.1, 0.0, 0.2]",
        "[0.1, 0.1, 0.2]",
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_viewer_reports_missing_display():
    variables = {key: value for key, value in os.environ.items() if "DISPLAY" not in key}
    command = [sys.executable, "-m", "rlrobot", "view", "pretrained:quadruped-flat"]
    result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2 and "needs a display" in result.stderr
