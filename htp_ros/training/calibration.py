"""Fitting a checkpoint's covariance scales to the validation data."""

from collections.abc import Sequence

import torch

from htp_ros.core.displacement import compute_ellipse_bound
from htp_ros.forecast.calibration import TARGET_COVERAGE
from htp_ros.model.network import Network
from htp_ros.training.loader import copy_to_device
from htp_ros.training.losses import normalize_errors
from htp_ros.training.samples.batches import ForecastExample

MIN_OUTCOME_COUNT = 20  # a forecast step with fewer known outcomes keeps its previous scales
MIN_SCALE = 1e-3


def calibrate_network(network: Network, examples: Sequence[ForecastExample]) -> None:
    """Set `network.calibration` so that the 90% ellipses hold 90% of the outcomes of `examples`.

    That is (T, 2): for each step, the factors of the standard deviation along and across the
    person's heading.
    """
    examples = [copy_to_device(example, network.calibration.device) for example in examples]
    outputs = [network(example.batch) for example in examples]
    scale_tril = torch.cat([output.scale_tril for output in outputs])
    paths = torch.cat([output.path for output in outputs])
    errors = paths - torch.cat([example.future for example in examples])
    errors[torch.cat([example.future_mask for example in examples]) == 0] = torch.nan

    # First the ellipse's aspect ratio, from a quantile on each axis, and then its size.
    axis_scales = normalize_errors(errors, scale_tril).abs().nanquantile(TARGET_COVERAGE, dim=0)
    axis_scales = axis_scales.clamp(min=MIN_SCALE)
    mahalanobis_squared = normalize_errors(errors / axis_scales, scale_tril).square().sum(dim=-1)
    observed_bound = mahalanobis_squared.nanquantile(TARGET_COVERAGE, dim=0)
    variance_scales = observed_bound / compute_ellipse_bound(TARGET_COVERAGE)
    scales = (axis_scales * variance_scales.sqrt()[:, None]).clamp(min=MIN_SCALE)

    has_enough_outcomes = errors[..., :1].isfinite().sum(dim=0) >= MIN_OUTCOME_COUNT
    network.calibration = torch.where(has_enough_outcomes, scales, network.calibration)
