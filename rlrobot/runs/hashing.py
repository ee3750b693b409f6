"""Content hashes of values, files and Python modules. Names and paths are not part of them."""

import ast
import hashlib
import json
import sys
import sysconfig
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from rlrobot.core.settings import read_toml
from rlrobot.terrain import heightmaps

HASH_LENGTH = 16
# A string that names an existing file with one of these suffixes is hashed by the file's content.
DATA_SUFFIXES = {
    ".xml",
    ".mjcf",
    ".mjz",
    ".urdf",
    ".toml",
    ".yaml",
    ".yml",
    ".json",
    ".npy",
    ".npz",
}
# These are identified by name, not by source, so runs stay comparable across a library upgrade.
LIBRARIES = {"rlrobot", "gymnasium", "mujoco", "numpy", "torch", *sys.stdlib_module_names}
LIBRARY_DIRECTORIES = {"site-packages", "dist-packages"}


def hash_values(*values: Any) -> str:
    """Return a hash of JSON data, in which the order of keys does not matter."""
    text = json.dumps(values, sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:HASH_LENGTH]


def hash_file(path: Path) -> str:
    """Return a hash of a file, without Python's comments or an archive's names and times."""
    file_stat = path.stat()
    content_hash, dependencies = _hash_file_content(
        path, file_stat.st_mtime_ns, file_stat.st_ctime_ns
    )
    return hash_values(content_hash, [hash_file(path) for path in dependencies if path.is_file()])


@lru_cache(maxsize=4096)
def _hash_file_content(path: Path, *version: int) -> tuple[str, list[Path]]:
    """Return the file's hash and the model files that it references. `version` is a cache key."""
    suffix = path.suffix.lower()
    with suppress(ValueError, SyntaxError, zipfile.BadZipFile):  # fall back to the bytes
        if suffix == ".py":
            return hash_values(ast.unparse(_parse_module(path))), []
        if suffix == ".mjz":
            with zipfile.ZipFile(path) as archive:
                return hash_values(sorted(entry.CRC for entry in archive.infolist())), []
        if suffix == ".toml":
            table = read_toml(path)
            if isinstance(model := table.get("model"), str) and model != path.name:
                # Unsorted, because the order of a robot's feet and joint patterns matters.
                return hash_values(repr(table | {"model": None})), [path.parent / model]
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest(), []


def hash_named_files(value: Any, directory: Path = Path()) -> Iterator[str]:
    """Yield the hash of each data file or heightmap that a string within `value` names."""
    if isinstance(value, Mapping | list | tuple):
        items = [value[key] for key in sorted(value)] if isinstance(value, Mapping) else value
        for item in items:
            yield from hash_named_files(item, directory)
    elif isinstance(value, str | Path):
        with suppress(OSError, ValueError, RuntimeError):  # the text is not a readable path
            path = Path(value).expanduser()
            if path.suffix.lower() in DATA_SUFFIXES:
                yield hash_file(directory / path)
            elif heightmap := heightmaps.parse_spec(str(value)):
                yield hash_file(directory / heightmap.path)


def hash_directory(directory: Path) -> str:
    """Return a hash of the source and model files of a package."""
    paths = [path for path in directory.rglob("*") if path.suffix in (".py", ".xml", ".toml")]
    return hash_values([hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(paths)])


def hash_module(name: str) -> str:
    """Return a hash of a user's module, its imports and the data files that they name."""
    hashes = []
    for path in list_user_modules([name]).values():
        constants = [node.value for node in _walk_module(path) if isinstance(node, ast.Constant)]
        hashes += [hash_file(path), *hash_named_files(constants, path.parent)]
    return hash_values(sorted(hashes))


def _parse_module(path: Path) -> ast.Module:
    """Return the syntax tree without the `if __name__ == "__main__"` block."""
    tree = ast.parse(path.read_bytes())
    tree.body = [
        node
        for node in tree.body
        if not (isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'")
    ]
    return tree


def is_library(module_name: str | None) -> bool:
    """Return whether `module_name` belongs to one of `LIBRARIES`. None means builtins."""
    return (module_name or "builtins").partition(".")[0] in LIBRARIES


def is_installed(path: Path) -> bool:
    """Return whether `path` is in site-packages or the standard library."""
    return bool(LIBRARY_DIRECTORIES & set(path.parts)) or path.is_relative_to(
        sysconfig.get_path("stdlib")
    )


def find_module_files(name: str) -> Iterator[tuple[str, Path]]:
    """Yield the name and source file of each package along a dotted name, without importing it."""
    search_path, parts = None, name.split(".")
    for count in range(1, len(parts) + 1):
        prefix = ".".join(parts[:count])
        spec = getattr(sys.modules.get(prefix), "__spec__", None)
        if not (spec := spec or PathFinder.find_spec(parts[count - 1], search_path)):
            return
        if spec.origin and spec.origin.endswith(".py") and Path(spec.origin).is_file():
            yield prefix, Path(spec.origin)
        if not (search_path := list(spec.submodule_search_locations or ())):
            return


def list_user_modules(names: Iterable[str]) -> dict[str, Path]:
    """Return the source files of modules `names` and their imports, excluding installed ones."""
    modules: dict[str, Path] = {}
    pending = list(names)
    while pending:
        if (name := pending.pop()) == "__main__" or is_library(name):
            continue
        for module_name, path in find_module_files(name):
            if is_installed(path):
                break
            if module_name not in modules:
                modules[module_name] = path
                package = module_name if path.stem == "__init__" else module_name.rpartition(".")[0]
                pending += _list_imports(path, package)
    return modules


def _walk_module(path: Path) -> Iterator[ast.AST]:
    with suppress(SyntaxError):  # it was edited after its import, and its hash differs anyway
        yield from ast.walk(_parse_module(path))


def _list_imports(path: Path, package: str) -> Iterator[str]:
    for node in _walk_module(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)
