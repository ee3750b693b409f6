"""Avoids a symbol conflict between the LLVM builds of Triton and of Mesa's software OpenGL."""

import ctypes
import os
import sys
from contextlib import suppress
from importlib import import_module


def load_triton() -> None:
    """Import Triton, if it is installed. Call this before starting OpenGL or torch's compiler.

    Mesa exports its LLVM symbols globally, and a Triton that is loaded later binds to them and
    crashes. Much of torch imports Triton, even `torch.optim` on a CPU.
    """
    if sys.platform != "linux":
        return
    flags = sys.getdlopenflags()
    if hasattr(ctypes.CDLL(None), "LLVMContextCreate"):  # Mesa is already loaded
        sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
    try:
        with suppress(ImportError):
            import_module("triton")
    finally:
        sys.setdlopenflags(flags)
