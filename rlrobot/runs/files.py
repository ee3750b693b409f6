"""A run's own copies of the robot and the heightmaps that its settings name."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rlrobot.core.errors import UsageError
from rlrobot.core.settings import to_tuple
from rlrobot.core.storage import copy_file
from rlrobot.terrain import heightmaps

FILES = "files"


def replace_paths(task: Mapping[str, Any], replace: Callable[[Path], Path]) -> dict[str, Any]:
    """Return a locomotion task's settings, with `replace` applied to each path in them."""

    def replace_heightmap(spec: Any) -> Any:
        heightmap = heightmaps.parse_spec(spec) if isinstance(spec, str) else None
        return str(heightmap.with_path(replace(heightmap.path))) if heightmap else spec

    result = dict(task)
    if isinstance(task.get("robot"), str):
        result["robot"] = str(replace(Path(task["robot"]).expanduser()))
    if isinstance(specs := to_tuple(task.get("terrain")), list | tuple):
        result["terrain"] = tuple(map(replace_heightmap, specs))
    return result


class FileCopier:
    """Copies each file once, into `directory`/files, and returns the path of the copy."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory.absolute() / FILES
        self._copies: dict[Path, Path] = {}

    def __call__(self, path: Path) -> Path:
        if path not in self._copies:
            is_taken = any(copy.name.lower() == path.name.lower() for copy in self._copies.values())
            target = self._directory / (
                f"{len(self._copies)}-{path.name}" if is_taken else path.name
            )
            if path.suffix.lower() == ".toml":
                from rlrobot.robots.robot import Robot  # opening a run must not wait for MuJoCo

                Robot(path).save(target)
            elif path.is_file():
                copy_file(path, target)
            else:
                raise UsageError(f"Cannot read the heightmap {path}: there is no such file.")
            self._copies[path] = target
        return self._copies[path]


def make_portable(task: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings as a run stores them, with paths relative to its directory."""
    return replace_paths(task, get_stored_path)


def get_stored_path(path: Path) -> Path:
    """Return the path of a file's copy, relative to the run directory."""
    return Path(FILES, path.name)
