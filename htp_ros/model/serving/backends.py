"""The fixed rule that orders the back ends for a device and a checkpoint.

On a GPU: CUDA graphs, then eager torch, then the CPU's back ends. On a CPU: ONNX Runtime, then
eager torch. `NetworkModel` uses the first one that starts, and the next if that one fails later.
"""

import copy
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from htp_ros.core.arrays import Floats, compute_norm
from htp_ros.core.errors import InputError
from htp_ros.model.checkpoint_files import Checkpoint, read_checkpoint
from htp_ros.model.dependencies import require_torch
from htp_ros.model.features import NamedArrays
from htp_ros.model.serving.gpu_detection import parse_device_name, resolve_device_name
from htp_ros.model.serving.onnx_engine import OnnxRunner
from htp_ros.model.serving.sample_input import make_sample_features

if TYPE_CHECKING:
    from htp_ros.model.network import Network

BACKEND_SETTINGS = ("auto", "onnxruntime", "torch")
# Metres by which a GPU's paths and modes may differ from the CPU's on the sample input. It is half
# of the 1 cm that the tests allow, because real crowds contain worse cases than the sample.
GPU_TOLERANCE = 5e-3

# Maps `Features.arrays` to the fields of `Output`, and raises `RuntimeError` if it fails.
Runner = Callable[[NamedArrays], Sequence[np.ndarray]]


@dataclass(frozen=True)
class Backend:
    """One way to run a network."""

    name: str
    device: str  # cpu, cuda or cuda:N
    reason: str  # why the rule selects it, provided that no earlier back end failed
    start: Callable[[], Runner]  # raises RuntimeError if the back end is not usable


def list_backends(
    checkpoint: Checkpoint, device: str = "auto", backend: str = "auto", thread_count: int = 1
) -> list[Backend]:
    """Return the back ends for `checkpoint`, in order of preference. None of them is started.

    Args:
        checkpoint: A predictor.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        backend: One of BACKEND_SETTINGS. Any but `auto` excludes the other library.
        thread_count: The CPU threads that the network may use.

    Raises:
        InputError: `device` or `backend` is invalid, or a GPU that `device` names is absent.
    """
    if backend not in BACKEND_SETTINGS:
        raise InputError(f"backend must be one of {', '.join(BACKEND_SETTINGS)}, not {backend!r}")
    get_checkpoint = _make_checkpoint_getter(checkpoint)
    start_onnx = partial(_start_onnx_runner, get_checkpoint, thread_count)
    if backend == "onnxruntime":
        if parse_device_name(device) not in ("auto", "cpu"):
            raise InputError(f"backend onnxruntime runs on the CPU only, but device is {device}")
        return [Backend("ONNX Runtime", "cpu", "backend is onnxruntime", start_onnx)]

    get_network = cache(partial(_build_network, get_checkpoint))
    *gpu_backends, cpu_torch = list_torch_backends(
        get_network, resolve_device_name(device), thread_count
    )
    if backend == "torch":
        return [*gpu_backends, cpu_torch]
    reason = "the device is a CPU, and the checkpoint has an ONNX graph of its weights"
    return [*gpu_backends, Backend("ONNX Runtime", "cpu", reason, start_onnx), cpu_torch]


def list_torch_backends(
    get_network: Callable[[], "Network"], device: str, thread_count: int = 1
) -> list[Backend]:
    """Return torch's back ends in order of preference, which ends with the CPU.

    Args:
        get_network: Returns the network on the CPU, in evaluation mode. A GPU gets a copy, since
            weights cannot be read back from a GPU that has failed.
        device: The name of the preferred torch device.
        thread_count: The CPU threads that the network may use.
    """
    start_on_cpu = partial(_start_cpu_runner, get_network, thread_count)
    cpu_backend = Backend("torch", "cpu", "backend is torch", start_on_cpu)
    if device == "cpu":
        return [cpu_backend]
    reason = "the device is a GPU"
    start_on_gpu = partial(_start_gpu_runner, get_network, device)
    return [
        Backend("CUDA graphs", device, reason, partial(start_on_gpu, use_graphs=True)),
        Backend("torch", device, reason, partial(start_on_gpu, use_graphs=False)),
        cpu_backend,
    ]


def compute_max_path_difference(
    outputs: Sequence[Floats], reference_outputs: Sequence[Floats]
) -> float:
    """Return the largest distance in metres between the paths or modes of two runners' outputs."""
    path, _, modes, _, _ = outputs
    reference_path, _, reference_modes, _, _ = reference_outputs
    distances = [
        compute_norm(path - reference_path).max(),
        compute_norm(modes - reference_modes).max(),
    ]
    return float(np.max(distances))


def _make_checkpoint_getter(checkpoint: Checkpoint) -> Callable[[], Checkpoint]:
    """Return a function that returns `checkpoint`, without keeping its weights in memory.

    Once the caller has released `checkpoint`, the function reads it again, and raises
    `RuntimeError` if its files have changed.
    """
    reference = weakref.ref(checkpoint)
    directory = checkpoint.directory.absolute()
    expected_checksum = checkpoint.checksum

    def get_checkpoint() -> Checkpoint:
        try:
            current = reference() or read_checkpoint(directory)
        except (InputError, OSError) as error:
            raise RuntimeError(str(error)) from error
        if current.checksum != expected_checksum:
            raise RuntimeError(f"checkpoint {directory} has changed since it was loaded")
        return current

    return get_checkpoint


def _start_onnx_runner(get_checkpoint: Callable[[], Checkpoint], thread_count: int) -> Runner:
    checkpoint = get_checkpoint()
    if checkpoint.graph is None:
        raise RuntimeError(checkpoint.graph_problem)
    return OnnxRunner(checkpoint.graph, checkpoint.config, thread_count)


def _build_network(get_checkpoint: Callable[[], Checkpoint]) -> "Network":
    try:
        require_torch("this back end")
    except InputError as error:
        raise RuntimeError(str(error)) from None
    from htp_ros.model.module_builder import build_network

    return build_network(get_checkpoint())


def _start_cpu_runner(get_network: Callable[[], "Network"], thread_count: int) -> Runner:
    network = get_network()
    from htp_ros.model.serving.torch_runner import TorchRunner

    return TorchRunner(network, thread_count)


def _start_gpu_runner(
    get_network: Callable[[], "Network"], device: str, use_graphs: bool
) -> Runner:
    """Return a runner on `device` that agrees with the CPU within GPU_TOLERANCE."""
    network = get_network()
    from htp_ros.model.serving.cuda_graphs import CudaGraphRunner
    from htp_ros.model.serving.torch_runner import TorchRunner

    gpu_network = copy.deepcopy(network).to(device)
    runner: Runner = CudaGraphRunner(gpu_network) if use_graphs else TorchRunner(gpu_network)
    sample = make_sample_features(network.config).arrays
    difference = compute_max_path_difference(runner(sample), TorchRunner(network)(sample))
    if not difference <= GPU_TOLERANCE:  # also true for NaN
        raise RuntimeError(
            f"paths differ from the CPU's by {difference:.3f} m; the limit is {GPU_TOLERANCE} m"
        )
    return runner
