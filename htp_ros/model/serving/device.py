"""torch's devices, and its process-wide settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch

from htp_ros.model.serving.gpu_detection import resolve_device_name


def select_torch_device(name: str) -> torch.device:
    """Return the device for `name`: `auto`, `cpu`, `cuda` or `cuda:N`, which must then exist."""
    return torch.device(resolve_device_name(name))


@contextmanager
def use_torch_threads(thread_count: int) -> Iterator[None]:
    """Set torch's process-wide thread count to `thread_count`, and restore it on exit."""
    previous_count = torch.get_num_threads()
    if thread_count != previous_count:
        torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        if thread_count != previous_count:
            torch.set_num_threads(previous_count)


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Make CUDA compute in full float32 precision, and restore the previous settings on exit.

    From Ampere on, torch rounds to TF32's three decimal digits: by default in convolutions, and in
    matrix products if the process has enabled that.
    """
    matmul = torch.backends.cuda.matmul
    cudnn = torch.backends.cudnn
    backends: list[Any]
    disabled_value: str | bool
    if hasattr(cudnn, "conv"):  # torch 2.9 renamed the settings, and rejects a mix of both names.
        backends = [matmul, cudnn.conv]
        attribute = "fp32_precision"
        disabled_value = "ieee"
    else:
        backends = [matmul, cudnn]
        attribute = "allow_tf32"
        disabled_value = False
    previous_values = [getattr(backend, attribute) for backend in backends]
    try:
        for backend in backends:
            setattr(backend, attribute, disabled_value)
        yield
    finally:
        for backend, value in zip(backends, previous_values, strict=True):
            setattr(backend, attribute, value)


@cache
def supports_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies bfloat16 in hardware; emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    cpu_info = Path("/proc/cpuinfo")
    return cpu_info.exists() and "avx512_bf16" in cpu_info.read_text()
