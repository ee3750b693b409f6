"""Selects and configures the torch device."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from rlrobot.core.errors import UsageError, resolve_choice
from rlrobot.core.logging import logger
from rlrobot.core.machine import get_available_memory


def find_device(name: str, cpu_only: bool = False) -> torch.device:
    """Return the device for `name`, which is auto, cpu, cuda or cuda:N."""
    device_type, _, index = name.partition(":")
    device_type = resolve_choice("device", device_type, ["auto", "cpu", "cuda"])
    if device_type == "cpu" or (
        device_type == "auto" and (cpu_only or not torch.cuda.is_available())
    ):
        return torch.device("cpu")
    if cpu_only:
        raise UsageError("This agent runs on the CPU only. Use --device cpu.")
    if not torch.cuda.is_available():
        cause = "finds none" if torch.version.cuda else "was built without CUDA"
        raise UsageError(
            f"The device {name} needs a CUDA GPU, and torch {torch.__version__} {cause}. "
            "Use --device cpu."
        )
    indices = [str(number) for number in range(torch.cuda.device_count())]
    if device_type == "auto" and not index:
        return _find_usable_gpu(len(indices))
    device = torch.device("cuda", int(resolve_choice("GPU number", index or "0", indices)))
    if failure := _probe_gpu(device):
        raise UsageError(f"{failure} Use --device cpu.")
    return device


@cache
def _find_usable_gpu(gpu_count: int) -> torch.device:
    """Return the first GPU that can run a kernel, or else the CPU."""
    for device in (torch.device("cuda", index) for index in range(gpu_count)):
        if not (failure := _probe_gpu(device)):
            return device
        logger.info(failure)
    logger.info("No GPU is usable, so training runs on the CPU.")
    return torch.device("cpu")


def _probe_gpu(device: torch.device) -> str | None:
    """Return why `device` is unusable. torch lists a GPU even if it has no kernels for it."""
    try:
        torch.ones(1, device=device).add_(1).item()
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        return f"torch {torch.__version__} cannot run on {device}: {cause}."
    return None


def get_matmul_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Return the data type that the setting `precision` selects on `device`."""
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if is_native else torch.float32


@contextmanager
def use_onednn_float32() -> Iterator[None]:
    """On AMD, run float32 matrix multiplications in oneDNN, which is twice as fast as MKL.

    torch does so only if it may lower their precision. Only a GPU, or oneDNN with AMX, would
    actually lower it, so without either the results stay in float32.
    """
    capabilities = torch.cpu.get_capabilities()
    is_exact = not (capabilities.get("amx_bf16") or torch.accelerator.is_available())
    flags = torch.backends.mkldnn.matmul, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    previous = [flag.fp32_precision for flag in flags]
    if not (is_exact and capabilities.get("avx512_bf16") and set(previous) <= {"none", "ieee"}):
        yield
        return
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")
        for flag, precision in zip(flags, previous, strict=True):
            flag.fp32_precision = precision


def get_free_bytes(device: torch.device) -> int:
    """Return the memory that is still available on `device`."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return get_available_memory()


def get_device_name(device: torch.device) -> str:
    """Return the model name of the GPU or CPU."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return str(torch.cpu.get_capabilities().get("cpu_name", platform.machine()))


@contextmanager
def use_device(device: torch.device, threads: int) -> Iterator[None]:
    """Set torch's current device and thread count, and restore them afterwards."""
    previous = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.cuda.device(device if device.type == "cuda" else -1):
            yield
    finally:
        torch.set_num_threads(previous)
