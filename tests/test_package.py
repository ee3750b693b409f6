import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        ".".join(path.parent.relative_to(ROOT).parts).removeprefix("rlrobot").strip(".")
        for top in ("rlrobot", "envs", "assets")
        for path in (ROOT / top).rglob("__init__.py")
    }
    assert {name.removeprefix("rlrobot").strip(".") for name in listed} == found


def test_python_started_in_a_checkout_finds_the_built_in_tasks(tmp_path):
    for directory in ("rlrobot", "envs", "assets"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    # With -S no editable install can help.
    program = (
        f"import sys; sys.path.append({sysconfig.get_path('purelib')!r})\n"
        "import gymnasium, rlrobot\n"
        "gymnasium.make('rlrobot/Quadruped-v0').reset()\n"
        "from rlrobot import assets, envs; print(*assets.__path__, *envs.__path__)"
    )
    output = subprocess.check_output([sys.executable, "-E", "-S", "-c", program], text=True)
    assert output.strip() == f"{tmp_path / 'assets'} {tmp_path / 'envs'}"


def test_links_in_the_docs_resolve():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [
        page.parent / target
        for page in pages
        for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8"))
    ]
    assert len(links) > 20
    assert [link for link in links if not link.exists()] == []


@pytest.mark.parametrize("has_pinned_version", [True, False])
def test_make_prefers_the_pinned_python_to_python3(has_pinned_version, tmp_path):
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    pinned = (ROOT / ".python-version").read_text().strip()
    (bin_directory := tmp_path / "bin").mkdir()
    (bin_directory / "cat").symlink_to(shutil.which("cat"))
    versions = {"python3": "3.99"} | ({f"python{pinned}": pinned} if has_pinned_version else {})
    for name, version in versions.items():
        (bin_directory / name).write_text(f'#!/bin/sh\n[ -z "$2" ] || echo {version}\n')
        (bin_directory / name).chmod(0o755)
    # A virtual environment from an earlier attempt with python3.
    (tmp_path / ".venv/lib/python3.99").mkdir(parents=True)
    (tmp_path / ".venv/pyvenv.cfg").touch()
    command = [shutil.which("make"), "--dry-run", "test"]
    commands = subprocess.check_output(command, env={"PATH": str(bin_directory)}, text=True)
    expected = f"python{pinned} -m venv --clear" if has_pinned_version else "python3 -m venv  .venv"
    assert expected in commands
