"""Deciding whether to use a GPU, without importing torch on a computer that has none."""

import re
from pathlib import Path

from htp_ros.core.errors import InputError
from htp_ros.model.dependencies import require_torch

# Any one of these shows that an NVIDIA driver is installed.
NVIDIA_DRIVER_PATHS = (
    Path("/dev/nvidiactl"),
    Path("/proc/driver/nvidia"),  # before the first CUDA call has created the device files
    Path("/etc/nv_tegra_release"),  # Jetson
    Path("/dev/nvhost-ctrl-gpu"),  # a container on a Jetson
    Path("/usr/lib/wsl/lib/libcuda.so.1"),  # WSL 2
)


def has_nvidia_driver() -> bool:
    return any(path.exists() for path in NVIDIA_DRIVER_PATHS)


def parse_device_name(name: str) -> str:
    """Return `name` as `auto`, `cpu`, `cuda` or `cuda:N`, or raise `InputError`."""
    name = name.strip().lower()
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    return name


def resolve_device_name(name: str) -> str:
    """Return the device that `name` selects: `cpu`, `cuda` or `cuda:N`.

    `auto` is `cuda` if there is an NVIDIA driver and torch can use it, and otherwise `cpu`.

    Raises:
        InputError: `name` is invalid, or names a CUDA device that torch cannot use.
    """
    name = parse_device_name(name)
    if name == "auto":
        return "cuda" if has_nvidia_driver() and describe_cuda_problem() is None else "cpu"
    if name != "cpu":
        require_torch(f"device {name}")
        import torch

        device_count = torch.cuda.device_count()
        if int(name.partition(":")[2] or 0) >= device_count:
            raise InputError(
                f"device {name} is not usable: torch {torch.__version__} finds {device_count} CUDA "
                "devices; run htp doctor, or use cpu"
            )
    return name


def describe_cuda_problem() -> str | None:
    """Return why torch cannot use CUDA and how to fix that, or None if it can. Imports torch."""
    try:
        require_torch("running on it")
    except InputError as error:
        return str(error)
    import torch

    if torch.cuda.is_available():
        return None
    build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "built without CUDA"
    return (
        f"torch {torch.__version__} ({build}) cannot use it; install the torch that matches the "
        "driver, or JetPack on a Jetson"
    )
