"""Aggregation of per-window outcomes into each model's metrics, overall and by stratum.

The field names of the dataclasses here are keys of the JSON report.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Bools, Floats
from htp_ros.core.displacement import compute_ellipse_bound
from htp_ros.data.ground_truth import is_complete
from htp_ros.evaluation import metrics
from htp_ros.evaluation.bootstrap import Bootstrap, Estimate
from htp_ros.evaluation.results import DENSITY_RADIUS, Results

CONFIDENCE_LEVELS = np.arange(1, 20) / 20  # of the reliability diagram
ELLIPSE_CONFIDENCE = 0.9
COLLISION_RADII = (0.2, 0.4)  # m between centres
DENSITY_TITLE = f"others within {DENSITY_RADIUS:g} m"

Columns = dict[str, np.ndarray]  # (W, ...) values for each window, by name


class MetricLabel(NamedTuple):
    """How a metric is shown in a table."""

    title: str
    number_format: str


# Metrics with one value for the whole horizon, by JSON key.
METRICS = {
    "ade": MetricLabel("ADE (m)", ".3f"),
    "fde": MetricLabel("FDE (m)", ".3f"),
    "ade_over_first": MetricLabel("ADE minus the first model's (m)", "+.3f"),
    "miss_rate": MetricLabel(f"Final error over {metrics.MISS_DISTANCE:g} m", ".1%"),
    "through_wall": MetricLabel("Paths through a wall", ".1%"),
    "full_future_ade": MetricLabel("ADE where all steps are known (m)", ".3f"),
    "best_of_3_ade": MetricLabel("Best-of-3 ADE (m)", ".3f"),
    "best_ade": MetricLabel("Best-of-K ADE (m)", ".3f"),
    "best_fde": MetricLabel("Best-of-K FDE (m)", ".3f"),
    "best_of_k_auc": MetricLabel("Best-of-K AUC (m)", ".2f"),
    "joint_ade": MetricLabel("Joint ADE (m)", ".3f"),
    "joint_fde": MetricLabel("Joint FDE (m)", ".3f"),
    "nll": MetricLabel("Negative log-likelihood", ".2f"),
    "mahalanobis": MetricLabel("Mahalanobis distance", ".2f"),
    "largest_eigenvalue": MetricLabel("Largest variance (m^2)", ".3f"),
    "error_entropy": MetricLabel("Entropy of the errors", ".2f"),
    "energy_score": MetricLabel("Energy score (m)", ".3f"),
    "variogram_score": MetricLabel("Variogram score (m)", ".4f"),
    "coverage": MetricLabel("Inside the 90% ellipse", ".1%"),
    "calibration_mae": MetricLabel("Calibration error, mean", ".1%"),
    "calibration_rmse": MetricLabel("Calibration error, RMS", ".1%"),
    "conformal_area": MetricLabel("Conformal 90% region (m^2)", ".2f"),
    "conformal_coverage": MetricLabel("Inside the conformal region", ".1%"),
} | {
    f"collisions_{radius}": MetricLabel(f"Collisions within {radius} m", ".2%")
    for radius in COLLISION_RADII
}
# Metrics that exist only for a single step.
STEP_METRICS = {
    "error": MetricLabel("Error (m)", ".3f"),
    "best_error": MetricLabel("Best-of-K error (m)", ".3f"),
}


@dataclass(frozen=True)
class ModelScores:
    """One model's metrics on one set of windows."""

    metrics: dict[str, Estimate]  # by the keys of METRICS
    by_horizon: dict[str, Estimate]  # (T,) each
    best_of_k: dict[str, Estimate]  # "ade" and "fde", (K,) each
    reliability: Estimate  # the coverage at each of CONFIDENCE_LEVELS


@dataclass(frozen=True)
class Stratum:
    """Every model's metrics on one set of windows, and those of the true paths."""

    windows: int  # count
    people: int  # count
    true_collisions: dict[str, Estimate]
    true_through_wall: Estimate
    models: dict[str, ModelScores]


@dataclass(frozen=True)
class Summary:
    """The metrics on all windows, and on each non-empty stratum."""

    overall: Stratum
    strata: dict[str, dict[str, Stratum]]  # by criterion, then by the stratum's label


def summarise(results: Results) -> Summary:
    """Compute every metric of every model in `results`, with intervals over people."""
    model_columns = {name: _compute_columns(results, name) for name in results.outcomes}
    first_model_error = next(iter(model_columns.values()))["error"]
    for columns in model_columns.values():
        columns["ade_over_first"] = columns["error"] - first_model_error

    strata = {
        criterion: {
            label: _summarise_stratum(results, model_columns, mask)
            for label, mask in masks.items()
            if mask.any()
        }
        for criterion, masks in _partition_windows(results).items()
    }
    all_windows = np.ones(len(first_model_error), dtype=bool)
    return Summary(_summarise_stratum(results, model_columns, all_windows), strata)


def _summarise_stratum(results: Results, model_columns: dict[str, Columns], mask: Bools) -> Stratum:
    """Aggregate each model's per-window values over the windows in the (W,) `mask`."""
    cases = results.cases
    bootstrap = Bootstrap(cases.person[mask])
    models = {}
    for name, columns in model_columns.items():
        means = {key: bootstrap.resample_means(column[mask]) for key, column in columns.items()}
        models[name] = _derive_scores(means)
    true_collisions = {
        key: bootstrap.estimate_mean(column)
        for key, column in _detect_collisions(cases.min_separation[mask]).items()
    }
    true_through_wall = bootstrap.estimate_mean(cases.through_wall[mask])
    return Stratum(
        int(mask.sum()), bootstrap.group_count, true_collisions, true_through_wall, models
    )


def _partition_windows(results: Results) -> dict[str, dict[str, Bools]]:
    """Return a (W,) mask for each stratum, by criterion and then by label."""
    cases = results.cases
    density_labels = ("none", "1 or 2", "3 to 5", "6 or more")
    partitions = {
        DENSITY_TITLE: _make_bin_masks(cases.neighbour_count, [1, 3, 6], density_labels),
        "motion": {"standing": ~results.is_moving, "moving": results.is_moving},
    }
    has_whole_past = is_complete(cases.past)
    has_whole_future = is_complete(cases.truth)
    if not (has_whole_past & has_whole_future).all():
        is_new = results.is_new_track
        partitions["window"] = {
            "complete": has_whole_past & has_whole_future,
            "part of the past": ~is_new & ~has_whole_past & has_whole_future,
            "part of the future": ~is_new & ~has_whole_future,
            "just appeared": is_new,
        }
    if cases.visible_joint_fraction.any():
        joint_labels = ("none", "under 50%", "50 to 75%", "75 to 95%", "95% or more")
        partitions["joints visible"] = _make_bin_masks(
            cases.visible_joint_fraction, [1e-9, 0.5, 0.75, 0.95], joint_labels
        )
    return partitions


def _make_bin_masks(
    values: np.ndarray, edges: list[float], labels: Sequence[str]
) -> dict[str, Bools]:
    """Return a mask of `values` for each of the bins that `edges` separate, under `labels`."""
    bin_index = np.digitize(values, edges)
    return {label: bin_index == index for index, label in enumerate(labels)}


def _to_indicator(flags: Bools, source: Floats) -> Floats:
    """Return `flags` as 0 and 1, with NaN where `source`, from which they were computed, is NaN."""
    return np.where(np.isnan(source), np.float16(np.nan), flags.astype(np.float16))


def _detect_collisions(min_separation: Floats) -> Columns:
    """Return, for each collision radius, (W,) indicators that `min_separation` is below it."""
    return {
        f"collisions_{radius}": _to_indicator(min_separation < radius, min_separation)
        for radius in COLLISION_RADII
    }


def _compute_conformal_bounds(mahalanobis_squared: Floats, person: np.ndarray) -> Floats:
    """Return (W, T) bounds on `mahalanobis_squared`, or NaN where there are too few windows.

    The windows with an even `person` number are calibrated on those with an odd one, and the
    reverse, so that no bound depends on the window that it is tested on.
    """
    is_odd = person % 2 == 1
    from_odd = metrics.compute_conformal_bound(mahalanobis_squared[is_odd], ELLIPSE_CONFIDENCE)
    from_even = metrics.compute_conformal_bound(mahalanobis_squared[~is_odd], ELLIPSE_CONFIDENCE)
    bounds = np.where(is_odd[:, None], from_even, from_odd)
    bounds[np.isinf(bounds)] = np.nan
    return bounds


def _compute_columns(results: Results, model: str) -> Columns:
    """Return the per-window values of `model` from whose means every metric follows."""
    outcomes = results.outcomes[model]
    error = results.compute_error(model)
    mahalanobis_squared = results.compute_mahalanobis_squared(model)
    conformal_bound = _compute_conformal_bounds(mahalanobis_squared, results.cases.person)
    unit_ellipse_area = np.pi * np.sqrt(metrics.compute_determinant(outcomes.covariance))
    level_bounds = [compute_ellipse_bound(level) for level in CONFIDENCE_LEVELS]
    is_inside_level = mahalanobis_squared[..., None] <= level_bounds
    return {
        "error": error,
        "miss_rate": _to_indicator(error > metrics.MISS_DISTANCE, error),
        "through_wall": outcomes.through_wall,
        "full_future_ade": error.mean(axis=1),
        "best_of_3_ade": outcomes.best_of_3_ade,
        "best_error": outcomes.best_error,
        "nll": results.compute_nll(model),
        "mahalanobis": np.sqrt(mahalanobis_squared),
        "largest_eigenvalue": metrics.compute_largest_eigenvalue(outcomes.covariance),
        "coverage": _to_indicator(results.is_inside_ellipse(model, ELLIPSE_CONFIDENCE), error),
        "conformal_area": conformal_bound * unit_ellipse_area,
        "conformal_coverage": _to_indicator(
            mahalanobis_squared <= conformal_bound, mahalanobis_squared + conformal_bound
        ),
        "moments": metrics.compute_moments(results.cases.truth - outcomes.path),
        "level_coverage": _to_indicator(is_inside_level, mahalanobis_squared[..., None]),
        "ade_of_k": metrics.compute_best_of_k(outcomes.mode_ade),
        "fde_of_k": metrics.compute_best_of_k(outcomes.mode_fde),
        "best_of_k_auc": metrics.compute_best_of_k_auc(outcomes.mode_ade),
        "joint_ade": outcomes.joint_ade,
        "joint_fde": outcomes.joint_fde,
        "energy_score": outcomes.energy_score,
        "variogram_score": outcomes.variogram_score,
        **_detect_collisions(outcomes.min_separation),
    }


def _derive_scores(means: dict[str, Floats]) -> ModelScores:
    """Derive a model's metrics from the `means` of its columns, which this modifies.

    The first axis of each array, R, holds the mean itself and then each bootstrap resample's.
    """
    level_coverage = means.pop("level_coverage")  # (R, T, levels)
    best_of_k = {key: means.pop(f"{key}_of_k") for key in ("ade", "fde")}  # (R, K)
    means["error_entropy"] = metrics.compute_error_entropy(means.pop("moments"))
    calibration_error = level_coverage - CONFIDENCE_LEVELS
    means["calibration_mae"] = np.abs(calibration_error).mean(axis=2)
    means["calibration_rmse"] = np.sqrt((calibration_error**2).mean(axis=2))

    by_horizon = {key: values for key, values in means.items() if values.ndim == 2}  # (R, T)
    scalars = means | {key: metrics.compute_nan_mean(values) for key, values in by_horizon.items()}
    scalars |= {f"best_{key}": curve[:, -1] for key, curve in best_of_k.items()}
    scalars["ade"] = scalars["error"]
    scalars["fde"] = by_horizon["error"][:, -1]
    scalars["miss_rate"] = by_horizon["miss_rate"][:, -1]
    return ModelScores(
        metrics={key: Estimate.from_means(scalars[key]) for key in METRICS},
        by_horizon={key: Estimate.from_means(values) for key, values in by_horizon.items()},
        best_of_k={key: Estimate.from_means(curve) for key, curve in best_of_k.items()},
        reliability=Estimate.from_means(metrics.compute_nan_mean(level_coverage.swapaxes(1, 2))),
    )
