"""The import order, and the docstrings of the public interface."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCE_PATHS = sorted(path for top in ("rlrobot", "envs") for path in (ROOT / top).rglob("*.py"))


@pytest.fixture
def installed_layout(tmp_path):
    """The source as a wheel installs it, with envs and assets inside the package."""
    ignore = shutil.ignore_patterns("__pycache__", "pretrained")
    shutil.copytree(ROOT / "rlrobot", tmp_path / "rlrobot", ignore=ignore)
    for name in ("envs", "assets"):
        shutil.copytree(ROOT / name, tmp_path / "rlrobot" / name, ignore=ignore)
    return tmp_path


def lint_imports(directory):
    linter = Path(sys.executable).with_name("lint-imports")
    command = [linter, "--config", ROOT / ".importlinter", "--no-cache"]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


def test_imports_follow_the_layers_and_have_no_cycle(installed_layout):
    result = lint_imports(installed_layout)
    assert result.returncode == 0, result.stdout


def test_an_upward_import_and_a_cycle_are_reported(installed_layout):
    (installed_layout / "rlrobot/envs/upward.py").write_text("import rlrobot.runs.run\n")
    (installed_layout / "rlrobot/core/first.py").write_text("import rlrobot.core.second\n")
    (installed_layout / "rlrobot/core/second.py").write_text("import rlrobot.core.first\n")
    output = " ".join(lint_imports(installed_layout).stdout.split())
    assert "below it BROKEN" in output
    assert "cycle BROKEN" in output


def test_only_sim_imports_mujoco_batch():
    importers = [path for path in SOURCE_PATHS if "from mujoco.batch import" in path.read_text()]
    assert {path.parent.name for path in importers} == {"sim"}


def test_every_public_function_and_class_has_a_docstring():
    """A method that overrides a documented one inherits its docstring."""
    trees = {path: ast.parse(path.read_bytes()) for path in SOURCE_PATHS}
    classes = [node for tree in trees.values() for node in tree.body if type(node) is ast.ClassDef]

    def list_inherited(class_node):
        base_names = {ast.unparse(base).partition("[")[0] for base in class_node.bases}
        for base in (node for node in classes if node.name in base_names):
            yield from (node.name for node in base.body if is_function(node))
            yield from list_inherited(base)

    missing = []
    for path, tree in trees.items():
        for node in filter(is_public, tree.body):
            members = list(filter(is_public, node.body)) if type(node) is ast.ClassDef else []
            inherited = set(list_inherited(node)) if members else set()
            missing += [
                f"{path.relative_to(ROOT)}: {item.name}"
                for item in (node, *members)
                if not ast.get_docstring(item) and item.name not in inherited
            ]
    assert not missing, "\n".join(missing)


def is_function(node):
    return isinstance(node, ast.FunctionDef)


def is_public(node):
    return isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_")
