"""Creates an OpenGL context, selecting a headless backend automatically."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes.util import find_library
from importlib import import_module
from typing import Any

from rlrobot.core.errors import UsageError
from rlrobot.core.llvm import load_triton

_LINUX_LIBRARIES = {"egl": "EGL", "osmesa": "OSMesa"}


class NoOpenGLError(UsageError):
    """No OpenGL backend could be started, so nothing can be rendered."""


def create_gl_context(width: int, height: int) -> Any:
    """Return a current OpenGL context of `width` x `height` pixels.

    `mujoco.GLContext` is not used, because its backend is fixed when mujoco is imported.
    """
    load_triton()
    backend = _detect_backend()
    try:
        context = import_module(f"mujoco.{backend}").GLContext(width, height)
        context.make_current()
    except Exception as error:  # PyOpenGL reports a missing library in many ways
        raise NoOpenGLError(
            f"Rendering needs OpenGL, and the {backend} backend did not start ({error}). "
            "On Debian or Ubuntu: apt-get install libegl1 libopengl0 libgl1-mesa-dri"
        ) from error
    return context


@contextmanager
def select_backend() -> Iterator[None]:
    """Set MUJOCO_GL in the block. Gymnasium reads it when rendering, and dm_control at import."""
    load_triton()
    backend = _detect_backend()
    is_installed = backend in _LINUX_LIBRARIES and find_library(_LINUX_LIBRARIES[backend])
    if "MUJOCO_GL" in os.environ or not is_installed:
        yield
        return
    os.environ["MUJOCO_GL"] = backend
    try:
        yield
    finally:
        del os.environ["MUJOCO_GL"]


def _detect_backend() -> str:
    requested = os.environ.get("MUJOCO_GL", "").strip().lower()
    if requested in ("egl", "osmesa", "glfw", "cgl"):
        return requested
    if platform.system() != "Linux":
        return "cgl" if platform.system() == "Darwin" else "glfw"
    # PyOpenGL binds to a platform permanently, so detect the libraries before importing it.
    installed = [name for name, library in _LINUX_LIBRARIES.items() if find_library(library)]
    return os.environ.get("PYOPENGL_PLATFORM", "").lower().replace("glx", "glfw") or next(
        iter(installed), "glfw" if os.environ.get("DISPLAY") else "egl"
    )
