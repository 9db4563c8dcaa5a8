"""Check the libraries, the device, the checkpoint, ROS and the messages, and print each fix.

Exits with 1 if something is broken. Without ROS, everything but the nodes and replay still works.

example:
  htp doctor --source zed --bench
"""

import argparse
import importlib.util
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from htp_ros.cli.options import add_checkpoint_options
from htp_ros.core.errors import InputError
from htp_ros.model.dependencies import format_install_command, require_torch, summarize_error
from htp_ros.ros.predictor.gpu import describe_unusable_gpu

if TYPE_CHECKING:
    from htp_ros.model.serving.network_model import NetworkModel

_REQUIRED_MODULES = (
    "jinja2", "lz4", "matplotlib", "mcap", "onnx", "PIL", "pytransform3d", "rosbags", "safetensors",
    "scipy", "tensorboard", "tqdm", "yaml", "zstandard",
)  # fmt: skip
_PIP_PACKAGE_NAMES = {"PIL": "pillow", "yaml": "pyyaml"}
_BENCHMARK_PERSON_COUNTS = (8, 32, 100)

# A check returns what it found. It raises `_Limitation` for a note, and anything else to fail.
Check = Callable[[], str]


class _Limitation(Exception):
    """A feature is unavailable, which may be intended. It does not fail the command."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `htp doctor` to `parser`."""
    add_checkpoint_options(parser)
    parser.add_argument("--backend", default="auto", help="auto (default), onnxruntime or torch")
    parser.add_argument("--source", help="also require ROS and this source's messages")
    parser.add_argument("--bench", action="store_true", help="time a forecast on each device")


def run(args: argparse.Namespace) -> int:
    """Print one line per check that `args` selects, and return the exit status."""
    results = [
        _run_check("interpreter", _check_interpreter),
        _run_check("libraries", partial(_check_modules, *_REQUIRED_MODULES)),
        _run_check("torch", _check_torch),
        _run_model_checks(args),
        _run_check("ROS", partial(_check_ros, is_required=args.source is not None)),
    ]
    if "rclpy" in sys.modules:
        results.append(_run_check("messages", partial(_check_messages, args.source or "htp")))
        results.append(_run_check("TF", _check_tf))
    if args.bench and all(results):
        for line in _benchmark_cycles(args.checkpoint, args.backend):
            print(f"{'':6}{'cycle':13}{line}", flush=True)
    return 0 if all(results) else 1


def _run_check(name: str, check: Check) -> bool:
    """Print the result of `check` under `name`, and return whether it passed."""
    status = "FAIL"
    try:
        text = check()
        status = "ok"
    except _Limitation as limitation:
        text = str(limitation)
        status = "note"
    except InputError as error:
        text = str(error)
    except Exception as error:  # A broken installation can raise anything.
        text = f"{type(error).__name__}: {summarize_error(error)}"
    print(f"{status:6}{name:13}{text}", flush=True)
    return status != "FAIL"


def _run_model_checks(args: argparse.Namespace) -> bool:
    """Check the device, the checkpoint and the back end, up to the first that fails."""

    @cache
    def load_model() -> "NetworkModel":
        from htp_ros.model.serving.network_model import NetworkModel

        return NetworkModel.load(args.checkpoint, args.device, backend=args.backend)

    return (
        _run_check("device", partial(_check_device, args.device, args.backend))
        and _run_check("checkpoint", lambda: _check_checkpoint(load_model(), args.checkpoint))
        and _run_check("backend", lambda: _check_backend(load_model()))
    )


def _check_modules(*module_names: str) -> str:
    errors_by_package = {}
    for name in module_names:
        try:
            importlib.import_module(name)
        except ImportError as error:
            errors_by_package[_PIP_PACKAGE_NAMES.get(name, name)] = summarize_error(error)
    if errors_by_package:
        errors = "; ".join(errors_by_package.values())
        raise InputError(f"{errors}. Fix: {format_install_command(*errors_by_package)}")
    return ", ".join(module_names)


def _check_interpreter() -> str:
    _check_modules("numpy")
    description = f"{sys.executable}, Python {sys.version.split()[0]}"
    interpreter_directory = Path(sys.executable).parent
    node_python = shutil.which("python3")
    if node_python is None or Path(node_python).parent.resolve() != interpreter_directory.resolve():
        raise _Limitation(
            f"{description}, but the nodes run with the first python3 on PATH, {node_python}. "
            f"Fix: export PATH={interpreter_directory}:$PATH"
        )
    return description


def _check_torch() -> str:
    try:
        require_torch("training, exporting, a GPU or a checkpoint without an ONNX graph")
    except InputError as error:
        raise _Limitation(str(error)) from None
    import numpy as np
    import torch

    versions = f"torch {torch.__version__}, NumPy {np.__version__}"
    try:
        torch.from_numpy(np.zeros(1)).numpy()
    except RuntimeError:
        raise InputError(
            f"{versions} are incompatible builds. Fix: {sys.executable} -m pip install 'numpy<2'"
        ) from None
    if sys.version_info < (3, 15) and not importlib.util.find_spec("onnxslim"):
        raise _Limitation(
            f"{versions}; without onnxslim, htp train writes no ONNX graph. "
            f"Fix: {format_install_command('onnxslim')}"
        )
    return versions


def _check_device(name: str, backend: str) -> str:
    from htp_ros.model.serving.gpu_detection import parse_device_name, resolve_device_name

    if backend == "onnxruntime" and parse_device_name(name) == "auto":
        return "cpu"
    gpu_problem = describe_unusable_gpu()
    try:
        device = resolve_device_name(name)
    except InputError as error:
        raise InputError(gpu_problem or str(error).replace("run htp doctor, or ", "")) from None
    if gpu_problem:
        raise _Limitation(f"{device}: {gpu_problem}")
    return device


def _check_checkpoint(model: "NetworkModel", directory: Path | None) -> str:
    from htp_ros.forecast import Forecaster

    forecaster = Forecaster(model)
    forecaster.observe_tracks(1.0, ["person"], [[0.0, 0.0]])
    forecast = forecaster.predict()
    if model.device_error:
        raise _Limitation(f"runs, but only on the CPU: {model.device_error}")
    return (
        f"{directory or 'shipped weights'}: {forecast.path.shape[1]} steps of {forecast.step:g} s"
    )


def _check_backend(model: "NetworkModel") -> str:
    description = f"{model.backend.name} on {model.device}, because {model.backend_reason}"
    if model.is_fallback:
        raise _Limitation(description)
    return description


def _check_ros(is_required: bool) -> str:
    try:
        rclpy = importlib.import_module("rclpy")
    except ImportError as error:
        if os.environ.get("ROS_DISTRO"):
            raise InputError(
                f"ROS is sourced, but rclpy cannot be imported ({summarize_error(error)}). Fix: "
                "create the environment with /usr/bin/python3 -m venv --system-site-packages"
            ) from None
        raise (InputError if is_required else _Limitation)(
            "not found, so the nodes and htp replay cannot run. "
            "Fix: source /opt/ros/DISTRO/setup.bash"
        ) from None
    return str(Path(rclpy.__path__[0]))


def _check_messages(source: str) -> str:
    from htp_ros.ros.subscriptions import import_message_class
    from htp_ros.sources.adapters import SOURCES
    from htp_ros.sources.settings import InputSettings

    try:
        import_message_class("htp_ros/msg/Predictions")
    except InputError:
        raise InputError(
            "htp_ros's messages are not built. Fix: colcon build && source install/setup.bash"
        ) from None
    topics = SOURCES[InputSettings(source=source).source]  # InputSettings validates the name.
    for topic in topics:
        import_message_class(topic.message_type)
    return ", ".join(topic.message_type for topic in topics)


def _check_tf() -> str:
    from htp_ros.ros.transforms import TF_IMPORT_ERROR

    if TF_IMPORT_ERROR:
        raise _Limitation(f"input must already be in the fixed frame: {TF_IMPORT_ERROR}")
    return "tf2_ros, tf_transformations"


def _benchmark_cycles(checkpoint: Path | None, backend: str) -> Iterator[str]:
    """Yield the median time to observe one frame of tracks and skeletons and to forecast it."""
    from htp_ros.data.synthetic.simulate import simulate_crowd
    from htp_ros.forecast import Forecaster
    from htp_ros.model.serving.network_model import NetworkModel

    models = [NetworkModel.load(checkpoint, "cpu", backend=backend)]
    default_model = NetworkModel.load(checkpoint, "auto", backend=backend)
    if default_model.device != "cpu":
        models.append(default_model)
    for person_count in _BENCHMARK_PERSON_COUNTS:
        crowd = simulate_crowd(person_count=person_count, duration=5.0)
        for model in models:
            forecaster = Forecaster(model)
            durations = []
            for skeletons, tracks in zip(crowd.skeletons, crowd.tracks, strict=True):
                start_time = time.perf_counter()
                forecaster.observe(skeletons)
                forecaster.observe(tracks)
                if tracks.stamp > model.timing.lookback:  # The histories are full.
                    forecaster.predict()
                    durations.append(time.perf_counter() - start_time)
            median_ms = 1000 * statistics.median(durations)
            yield f"{person_count:3} people on {model.device}: median {median_ms:.1f} ms"
