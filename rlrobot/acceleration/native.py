"""Runs a library that Inductor compiled ahead of time, without holding the GIL.

torch's own loader holds it, which blocks the environments' step. The functions called here
are the library's C interface, in torch/csrc/inductor/aoti_runtime/interface.h.
"""

import ctypes
import weakref
import zipfile
from collections.abc import Callable
from ctypes import c_size_t, c_void_p

import torch
from torch import Tensor

from rlrobot.core.temporary import create_temp_directory

_get_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def load_package(package: str, inputs: list[Tensor]) -> Callable[[], object]:
    """Return the one function of the .pt2 `package`, which has no outputs, bound to `inputs`."""
    with zipfile.ZipFile(package) as archive:
        names = archive.namelist()
        if any(name.endswith(".wrapper.json") for name in names):
            # It calls an operator that has no C function, which only torch's loader can supply.
            loader = torch._C._aoti.AOTIModelPackageLoader(package, "model", True, 1, -1)
            return lambda: loader.run(inputs)
        (name,) = (name for name in names if name.endswith((".so", ".pyd")))
        with create_temp_directory() as directory:
            return _Model(ctypes.CDLL(archive.extract(name, directory)), inputs)


class _Model:
    def __init__(self, library: ctypes.CDLL, inputs: list[Tensor]) -> None:
        self._inputs, self._container = inputs, c_void_p()
        create = library.AOTInductorModelContainerCreateWithDevice
        _check_status(create(ctypes.byref(self._container), c_size_t(1), b"cpu", None))
        weakref.finalize(self, library.AOTInductorModelContainerDelete, self._container)
        self._run = library.AOTInductorModelContainerRunSingleThreaded
        self._run.argtypes = c_void_p, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p, c_void_p
        # Dropping a tensor's last handle takes the GIL, so one of each is kept.
        weakref.finalize(
            self, torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs, self._create_handles()
        )

    def __call__(self) -> None:
        handles = (c_void_p * len(self._inputs))(
            *[_get_capsule_pointer(handle, None) for handle in self._create_handles()]
        )
        _check_status(self._run(self._container, handles, len(handles), None, 0, None, None))

    def _create_handles(self) -> list[c_void_p]:
        """Return a handle for each input. The library frees the handles that it is given."""
        return torch._C._aoti.unsafe_alloc_void_ptrs_from_tensors(self._inputs)


def _check_status(status: int) -> None:
    if status:
        raise RuntimeError("A compiled graph failed. Its own message is above.")
