"""Packages a finished run as a pretrained policy, in assets/pretrained.

python scripts/make_pretrained.py RUN NAME "A one-line summary." "The command that trained it"
"""

import json
import shutil
import sys

import rlrobot
from rlrobot.runs.run import LOG, POLICY, RECORD, SETTINGS, get_pretrained_directory

MAX_LOG_ROWS = 100

source, name, summary, command = sys.argv[1:]
run, directory = rlrobot.Run(source), get_pretrained_directory() / name
directory.mkdir(parents=True, exist_ok=True)
for file_name in (POLICY, SETTINGS):
    shutil.copyfile(run.path / file_name, directory / file_name)
header, *rows = (run.path / LOG).read_text().splitlines()
(directory / LOG).write_text("\n".join([header, *rows[:: len(rows) // MAX_LOG_ROWS + 1], ""]))
record = run.record | {"best": None, "summary": summary, "command": command}
(directory / RECORD).write_text(json.dumps(record, indent=2) + "\n")
