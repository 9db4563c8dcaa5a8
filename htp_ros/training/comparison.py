"""Scoring a predictor before and after fine-tuning, on the held-out data, through `Forecaster`.

The same windows select the checkpoint and fill the table. Every forecast step whose true position
is known counts, so tracks shorter than a window count too.
"""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import stdtrit

from htp_ros.core.arrays import Floats
from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.errors import InputError
from htp_ros.core.forecast import Model
from htp_ros.core.recording import Recording
from htp_ros.evaluation.bootstrap import Bootstrap, Estimate
from htp_ros.evaluation.metrics import compute_nan_mean
from htp_ros.evaluation.results import Results
from htp_ros.evaluation.scoring import evaluate
from htp_ros.model.network import Network
from htp_ros.model.serving.network_model import NetworkModel
from htp_ros.training.samples.dataset import MORE_VALIDATION_ADVICE, compute_epoch_size

MAX_WINDOW_COUNT = 20_000  # recordings beyond this add time and no certainty
# With fewer windows or tracks, a gain cannot be told from sampling noise.
MIN_WINDOW_COUNT = 100
MIN_TRACK_COUNT = 5
# Seconds. A longer track counts as several, since its parts are nearly independent.
MAX_TRACK_DURATION = 30.0
_MODEL_NAME = "model"  # the key in `Results`


class FineTuningComparison:
    """Compares fine-tuned networks with their base, by a paired bootstrap over tracks."""

    def __init__(
        self, validation: Sequence[Recording], base_network: Network, device: torch.device
    ) -> None:
        """Score `base_network` on `validation`, so that unusable data stops the run early."""
        self._device = device
        timing = base_network.config.timing
        window_counts = np.cumsum(
            [compute_epoch_size([recording], timing) for recording in validation]
        )
        self._recordings = validation[: int(window_counts.searchsorted(MAX_WINDOW_COUNT)) + 1]
        try:
            self._base_results = self._evaluate_network(base_network)
        except InputError as error:
            raise InputError(f"the held-out data has {error}; {MORE_VALIDATION_ADVICE}") from error

        cases = self._base_results.cases
        first_stamps = np.full(cases.person.max() + 1, np.inf)
        np.minimum.at(first_stamps, cases.person, cases.stamp)
        track_parts = (cases.stamp - first_stamps[cases.person]) // MAX_TRACK_DURATION
        self._bootstrap = Bootstrap(cases.person + len(first_stamps) * track_parts.astype(int))

    @property
    def has_enough_data(self) -> bool:
        """Whether the held-out data could show a gain."""
        window_count = len(self._base_results.has_truth)
        return window_count >= MIN_WINDOW_COUNT and self._bootstrap.group_count >= MIN_TRACK_COUNT

    def score_network(self, network: Network) -> tuple[float, bool]:
        """Return the ADE of `network` in metres, and whether it significantly beats the base."""
        results = self._evaluate_network(network)
        is_better = self._estimate_relative_change(results).high < 0
        return float(self._resample_ade(results)[0]), bool(is_better)

    def format_table(self, network: Network | None) -> str:
        """Return the scores of constant velocity, the base and `network` (if given), as text."""
        base = self._base_results
        results_by_name = {
            "constant velocity": self._evaluate_model(ConstantVelocity(base.timing)),
            "before": base,
        }
        if network:
            results_by_name["after"] = self._evaluate_network(network)
        lines = [
            f"held out: {len(base.has_truth):,} windows of {base.people_scored:,} people, "
            f"{base.people_scored / base.person_count:.0%} of {base.person_count:,}",
            f"{'':18}  ADE (m)  FDE (m)  inside the 90% ellipse",
        ]
        for name, results in results_by_name.items():
            ade = self._resample_ade(results)[0]
            fde = compute_nan_mean(results.compute_error(_MODEL_NAME)[:, -1])
            fde_text = f"{fde:.3f}" if np.isfinite(fde) else "-"
            coverage = results.is_inside_ellipse(_MODEL_NAME)[results.has_truth].mean()
            lines.append(f"{name:18} {ade:8.3f} {fde_text:>8} {coverage:8.1%}")
        if network:
            change = self._estimate_relative_change(results_by_name["after"])
            lines.append(f"change in ADE: {change.format('+.1%')}")
        return "\n".join(lines)

    def _resample_ade(self, results: Results) -> Floats:
        """Return the ADE of `results`, followed by that of each bootstrap resample."""
        return compute_nan_mean(self._bootstrap.resample_means(results.compute_error(_MODEL_NAME)))

    def _estimate_relative_change(self, results: Results) -> Estimate:
        """Return the ADE of `results` over the base's, minus 1, with its 95% interval.

        The interval is Student's, since with few tracks a percentile interval is too narrow.
        """
        base_ade = np.maximum(self._resample_ade(self._base_results), 1e-9)
        change, *resampled_changes = self._resample_ade(results) / base_ade - 1
        degrees_of_freedom = self._bootstrap.group_count - 1
        standard_error = np.sqrt(1 + 1 / degrees_of_freedom) * np.std(resampled_changes)
        margin = stdtrit(degrees_of_freedom, 0.975) * standard_error
        return Estimate(change, change - margin, change + margin)

    def _evaluate_network(self, network: Network) -> Results:
        model = NetworkModel.from_network(copy.deepcopy(network).cpu(), self._device)
        return self._evaluate_model(model)

    def _evaluate_model(self, model: Model) -> Results:
        # Online calibration would hide the coverage of the checkpoint's own calibration.
        return evaluate(self._recordings, {_MODEL_NAME: model}, calibrate=False, complete=False)
