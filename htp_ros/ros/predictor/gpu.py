"""Detecting a GPU that torch cannot use, as with a stock wheel on a Jetson."""

from htp_ros.model.serving.gpu_detection import describe_cuda_problem, has_nvidia_driver


def describe_unusable_gpu() -> str | None:
    """Return the problem and its fix, or None if there is no NVIDIA GPU or torch can use it."""
    if has_nvidia_driver() and (problem := describe_cuda_problem()):
        return f"there is an NVIDIA GPU, but {problem}"
    return None
