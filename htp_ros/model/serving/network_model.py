"""The network as a `Model`: it maps a `Window` to a `Prediction` in the fixed frame."""

import logging
from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from htp_ros.core.arrays import Floats, make_covariance_rotation, to_complex, to_points
from htp_ros.core.errors import InputError
from htp_ros.core.forecast import Prediction, sort_modes
from htp_ros.core.window import Window
from htp_ros.model.checkpoint_files import read_predictor_checkpoint
from htp_ros.model.config import ModelConfig
from htp_ros.model.dependencies import summarize_error
from htp_ros.model.features import NamedArrays, featurise
from htp_ros.model.path_separation import separate_paths
from htp_ros.model.serving.backends import Backend, list_backends, list_torch_backends
from htp_ros.model.serving.gpu_detection import parse_device_name
from htp_ros.model.serving.sample_input import make_sample_features
from htp_ros.model.wall_constraints import apply_wall_constraints

if TYPE_CHECKING:
    import torch

    from htp_ros.model.network import Network

log = logging.getLogger(__name__)

# torch raises AssertionError for a feature that its build lacks.
_BACKEND_ERRORS = (RuntimeError, AssertionError)


class NetworkModel:
    """Runs a network on the first usable back end, and moves to the next one after a failure.

    Attributes:
        backend: The back end in use.
        device_error: Why the network runs on the CPU although a GPU was selected; else None.
    """

    backend: Backend

    def __init__(
        self, config: ModelConfig, calibration: Floats, backends: Iterable[Backend]
    ) -> None:
        """Start the first usable one of `backends`, or raise `InputError` if there is none.

        `calibration` (T, 2) scales the standard deviation along and across each person's heading.
        """
        self.config = config
        self.timing = config.timing
        self.route_version = config.route_version
        self.device_error: str | None = None
        # One scale per element (a, b, c) of the Cholesky factor [[a, 0], [b, c]].
        self._cholesky_scales = calibration.astype(np.float64)[:, [0, 1, 1]]
        self._remaining_backends = deque(backends)
        self._failures: list[tuple[Backend, str]] = []
        if not self._start_next_backend():
            raise InputError(f"no back end can run the network: {self._describe_failures()}")

    @classmethod
    def load(
        cls,
        checkpoint: str | Path | None,
        device: str,
        threads: int = 1,
        backend: str = "auto",
    ) -> "NetworkModel":
        """Load a checkpoint and run it once, so that the first real forecast is not delayed.

        Args:
            checkpoint: The checkpoint's directory; None for the shipped weights.
            device: `auto`, `cpu`, `cuda` or `cuda:N`.
            threads: The CPU threads that the network may use; 0 means 1.
            backend: `auto`, `onnxruntime` or `torch`.

        Raises:
            InputError: The checkpoint is invalid, or the device or back end is not usable.
        """
        contents = read_predictor_checkpoint(checkpoint)
        assert contents.calibration is not None
        backends = list_backends(contents, device, backend, threads or 1)
        model = cls(contents.config, contents.calibration, backends)
        if model.device_error and parse_device_name(device) != "auto":
            raise InputError(f"device {device} is not usable: {model.device_error}")
        return model

    @classmethod
    def from_network(
        cls, network: "Network", device: "str | torch.device" = "cpu", threads: int = 1
    ) -> "NetworkModel":
        """Serve `network`, which is on the CPU, with torch on `device` and `threads` threads."""
        network.eval()
        backends = list_torch_backends(lambda: network, str(device), threads or 1)
        return cls(network.config, network.calibration.numpy(), backends)

    @property
    def device(self) -> str:
        """The device in use: `cpu`, `cuda` or `cuda:N`."""
        return self.backend.device

    @property
    def is_fallback(self) -> bool:
        """Whether a preferred back end could not start, or has failed."""
        return bool(self._failures)

    @property
    def backend_reason(self) -> str:
        """Why `backend` is in use."""
        return self._describe_failures() or self.backend.reason

    def __call__(self, window: Window) -> Prediction:
        person_count = len(window)
        if not person_count:
            return self._make_empty_prediction()
        features = featurise(window, self.config)
        outputs = self._run_network(features.arrays)
        path, scale_tril, modes, mode_logits = outputs[:4]

        # Points are complex numbers here, so that a rotation is one multiplication.
        to_fixed_frame = features.rotation.conj()
        origin = to_complex(window.position)[:, None]
        mode_weights = np.exp(mode_logits - np.maximum.reduce(mode_logits, 1)[:, None], dtype=float)
        covariance_rotation = make_covariance_rotation(to_fixed_frame)
        elements = _multiply_cholesky_factors(scale_tril * self._cholesky_scales)
        covariance = (elements @ covariance_rotation).reshape(person_count, -1, 2, 2)
        mode_covariance = None
        if self.config.has_mode_covariance:
            elements = outputs[-1].reshape(person_count, 3, -1).astype(np.float64).swapaxes(1, 2)
            mode_covariance = (elements @ covariance_rotation).reshape(*modes.shape, 2)
        path = to_points(to_complex(path) * to_fixed_frame + origin)
        if self.config.separate_paths:
            path = separate_paths(window.position, path, window.robot)
        prediction = Prediction(
            path=path,
            covariance=covariance,
            modes=to_points(to_complex(modes) * to_fixed_frame[..., None] + origin[..., None]),
            mode_probability=mode_weights / np.add.reduce(mode_weights, 1)[:, None],
            explicit_mode_covariance=mode_covariance,
        )
        if self.config.use_scene_context:
            prediction = apply_wall_constraints(prediction, window)
        return sort_modes(prediction)

    def _make_empty_prediction(self) -> Prediction:
        horizon = self.config.horizon
        mode_covariance = np.zeros((0, self.config.modes, horizon, 2, 2))
        return Prediction(
            path=np.zeros((0, horizon, 2)),
            covariance=np.zeros((0, horizon, 2, 2)),
            modes=np.zeros((0, self.config.modes, horizon, 2)),
            mode_probability=np.zeros((0, self.config.modes)),
            explicit_mode_covariance=mode_covariance if self.config.has_mode_covariance else None,
        )

    def _run_network(self, arrays: NamedArrays) -> Sequence[Floats]:
        """Return the fields of `Output` for `arrays`, changing the back end if it fails."""
        while True:
            try:
                return self._runner(arrays)
            except _BACKEND_ERRORS as error:
                if not self._remaining_backends:
                    raise
                self._failures.append((self.backend, summarize_error(error)))
                if not self._start_next_backend():
                    raise
                log.warning(
                    f"now using {self.backend.name} on {self.device}: {self.backend_reason}"
                )

    def _start_next_backend(self) -> bool:
        """Start and warm up the next usable back end. Return False if none is left."""
        while self._remaining_backends:
            backend = self._remaining_backends.popleft()
            try:
                runner = backend.start()
                runner(make_sample_features(self.config).arrays)
            except _BACKEND_ERRORS as error:
                self._failures.append((backend, summarize_error(error)))
                continue
            self.backend = backend
            self._runner = runner
            gpu_errors = [
                f"{failed.device}: {cause}"
                for failed, cause in self._failures
                if failed.device != "cpu"
            ]
            if backend.device == "cpu" and gpu_errors:
                self.device_error = gpu_errors[0]
            return True
        return False

    def _describe_failures(self) -> str:
        return "; ".join(
            f"{backend.name} on {backend.device} is not usable: {cause}"
            for backend, cause in self._failures
        )


def _multiply_cholesky_factors(scale_tril: Floats) -> Floats:
    """Return (N, T, 3) xx, xy and yy, from (a, b, c) of the Cholesky factors [[a, 0], [b, c]]."""
    elements = scale_tril * scale_tril
    elements[..., 2] += elements[..., 1]
    elements[..., 1] = scale_tril[..., 0] * scale_tril[..., 1]
    return elements
