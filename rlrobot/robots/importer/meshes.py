"""Locates a robot's mesh files, and converts them to a form that MuJoCo reads."""

import os
import struct
from pathlib import Path
from urllib.parse import unquote

import mujoco
import numpy as np

from rlrobot.core.errors import UsageError

MAX_STL_FACES = 200_000  # MuJoCo's limit
STL_HEADER_BYTES, STL_FACE_BYTES = 84, 50
MAX_MESH_BYTES = 512 * 2**20
MAX_PARENT_LEVELS = 5
MIN_CELLS = 20


def find_file(reference: str, directory: Path) -> Path | None:
    """Resolve `reference` for a model in `directory`, or return None if there is no such file.

    `reference` is a path, a file:// URL or package://NAME/PATH.
    """
    scheme, _, relative_path = unquote(reference.strip()).replace("\\", "/").rpartition("://")
    parts = Path(relative_path).parts
    ancestors = [directory, *directory.parents[:MAX_PARENT_LEVELS]]
    if scheme in ("package", "model"):
        # The package is a nearby directory of that name, or an ancestor directory under another
        # name.
        roots = [
            *ancestors,
            *map(Path, filter(None, os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep))),
        ]
        candidates = [root.joinpath(*parts) for root in roots]
        candidates += [ancestor.joinpath(*parts[1:]) for ancestor in ancestors]
    else:
        candidates = [directory / relative_path, directory.parent / relative_path]
    return next(filter(None, map(_find_ignoring_case, candidates)), None)


def _find_ignoring_case(path: Path) -> Path | None:
    """Return the file at `path` in any letter case, which models written on Windows rely on."""
    if path.is_file():
        return path
    siblings = path.parent.iterdir() if path.parent.is_dir() else ()
    return next(
        (sibling for sibling in siblings if sibling.name.lower() == path.name.lower()), None
    )


def load_mesh(mesh: mujoco.MjsMesh, path: Path) -> np.ndarray | None:
    """Load the file `path` into `mesh`. If it was converted, return its RGBA color, if any."""
    if path.stat().st_size > MAX_MESH_BYTES:
        raise UsageError(f"{path} is larger than the limit of {MAX_MESH_BYTES // 2**20} MB")
    if path.suffix.lower() in (".obj", ".msh") or _is_supported_stl(path):
        mesh.file = str(path.absolute())
        return None
    try:
        import trimesh

        if path.suffix.lower() == ".dae":
            import collada  # noqa: F401
    except ImportError:
        raise UsageError(f"reading {path.suffix} needs: pip install trimesh pycollada") from None
    try:
        scene = trimesh.load_scene(path, ignore_broken=True)
        parts = [part for part in scene.dump() if isinstance(part, trimesh.Trimesh)]
        meters_per_unit = trimesh.units.unit_conversion(parts[0].units or "meters", "meters")
        merged_mesh = scene.to_mesh()
    except Exception as error:  # each loader raises its own exception types
        raise UsageError(f"{path} cannot be read as a mesh ({error})") from error
    mesh.file, mesh.content_type = "", ""
    mesh.uservert = (merged_mesh.vertices * meters_per_unit).ravel()
    mesh.userface = merged_mesh.faces.ravel()
    material = getattr(max(parts, key=lambda part: part.area).visual, "material", None)
    color = getattr(material, "baseColorFactor", None)
    return None if color is None else np.append(color[:3] / 255, 1)


def _is_supported_stl(path: Path) -> bool:
    """Return whether `path` is a binary STL file within MuJoCo's face limit."""
    with path.open("rb") as file:
        header = file.read(STL_HEADER_BYTES).ljust(STL_HEADER_BYTES, b"\0")
    (face_count,) = struct.unpack("<I", header[-4:])
    is_complete = path.stat().st_size == STL_HEADER_BYTES + face_count * STL_FACE_BYTES
    return path.suffix.lower() == ".stl" and is_complete and 0 < face_count <= MAX_STL_FACES


def simplify_mesh(
    vertices: np.ndarray, faces: np.ndarray, cell_size_m: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and faces after vertex clustering on a grid of `cell_size_m`.

    `vertices` has shape (n, 3), in meters, and `faces` has shape (m, 3). A small mesh gets a finer
    grid, of `MIN_CELLS` along its longest side.
    """
    cell_size_m = min(cell_size_m, np.ptp(vertices, axis=0).max() / MIN_CELLS)
    _, cell_indices = np.unique(
        np.floor(vertices / cell_size_m).astype(int), axis=0, return_inverse=True
    )
    merged = np.column_stack([np.bincount(cell_indices, axis) for axis in vertices.T])
    faces = cell_indices[faces]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    return merged / np.bincount(cell_indices)[:, None], np.unique(faces, axis=0)
