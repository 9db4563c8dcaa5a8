"""Each metric against a value computed analytically, by brute force or by SciPy."""

from itertools import combinations

import numpy as np
import pytest
from numpy.linalg import norm
from scipy import stats

from htp_ros.core.forecast import Prediction
from htp_ros.core.window import Timing
from htp_ros.evaluation import metrics
from htp_ros.evaluation.bootstrap import Bootstrap
from htp_ros.evaluation.results import Cases, Outcomes, Results
from htp_ros.evaluation.summary import CONFIDENCE_LEVELS, DENSITY_TITLE, METRICS, summarise

COVARIANCE = np.array([[2.0, 0.6], [0.6, 0.5]])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_best_of_k_is_a_running_minimum_in_order_of_probability():
    assert metrics.compute_best_of_k(np.array([[3.0, 4, 1, 2]])).tolist() == [[3, 3, 1, 1]]


def test_best_of_k_auc_sums_the_mean_minimum_over_all_subsets(rng):
    errors = rng.random(6)
    expected = sum(np.mean(list(map(min, combinations(errors, size)))) for size in range(1, 7))
    assert metrics.compute_best_of_k_auc(errors[None]) == pytest.approx([expected])


def test_joint_error_uses_one_mode_index_for_all_people():
    assert metrics.select_joint_best(np.array([[0.0, 1, 9], [5, 2, 0]])).tolist() == [1, 2]


def test_likelihood_eigenvalue_and_entropy_match_scipy(rng):
    errors = rng.multivariate_normal([1, -2], COVARIANCE, 50)
    nll = -stats.multivariate_normal([0, 0], COVARIANCE).logpdf(errors)
    assert metrics.compute_gaussian_nll(errors, COVARIANCE) == pytest.approx(nll)
    assert metrics.compute_largest_eigenvalue(COVARIANCE) == pytest.approx(
        max(np.linalg.eigvals(COVARIANCE))
    )
    entropy = stats.multivariate_normal(cov=np.cov(errors.T, ddof=0)).entropy()
    assert metrics.compute_error_entropy(metrics.compute_moments(errors).mean(0)) == pytest.approx(
        entropy, 1e-5
    )


def test_energy_and_variogram_scores_match_their_definitions(rng):
    modes = rng.normal(size=(3, 4, 2))
    truth = rng.normal(size=(4, 2))
    weights = np.array([0.5, 0.3, 0.2])
    expected_error = weights @ [norm(mode - truth) for mode in modes]
    mode_distances = [[norm(first - second) for second in modes] for first in modes]
    energy = expected_error - weights @ mode_distances @ weights / 2
    variogram_terms = []
    for start, end in combinations(range(4), 2):
        expected_root = weights @ [norm(mode[start] - mode[end]) ** 0.5 for mode in modes]
        variogram_terms.append((norm(truth[start] - truth[end]) ** 0.5 - expected_root) ** 2)
    variogram = np.mean(variogram_terms)
    arguments = (modes[None], weights[None], truth[None])
    assert metrics.compute_energy_score(*arguments) == pytest.approx([energy])
    assert metrics.compute_variogram_score(*arguments) == pytest.approx([variogram], 1e-5)


def test_min_separation_includes_the_closest_approach_between_steps():
    paths = np.array([[[-1, 0], [1, 0]], [[1, 0.1], [-1, 0.1]], [[0, 3], [0, 3]]])
    assert metrics.compute_min_separation(paths) == pytest.approx(
        [0.1, 0.1, metrics.MAX_SEPARATION]
    )
    assert metrics.compute_min_separation(paths[:1]).tolist() == [metrics.MAX_SEPARATION]


def test_conformal_bound_has_the_finite_sample_rank(rng):
    scores = rng.permutation(np.arange(1.0, 21))[:, None]
    assert metrics.compute_conformal_bound(scores, 0.9).tolist() == [19]  # ceil(21 * 0.9)
    assert metrics.compute_conformal_bound(scores[:8], 0.9).tolist() == [np.inf]


def test_hypotheses_of_a_single_mode_have_its_covariance():
    path = np.array([[[5.0, 7.0]]])
    prediction = Prediction(path, COVARIANCE[None, None], path[:, None], np.ones((1, 1)))
    modes, probability = metrics.get_mode_hypotheses(prediction, 2000)
    assert modes[0, 0].tolist() == path[0].tolist() and probability.sum() == pytest.approx(1)
    assert np.cov(modes[0, :, 0].T) == pytest.approx(COVARIANCE, abs=0.02)


def test_interval_width_depends_on_the_person_count_and_not_the_window_count(rng):
    values = rng.normal(size=400)
    estimate = Bootstrap(np.arange(400).repeat(25)).estimate_mean(values.repeat(25))
    assert estimate.value == pytest.approx(values.mean())
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * stats.sem(values), rel=0.1)
    assert (
        Bootstrap(np.zeros(3, dtype=int)).estimate_mean(np.array([1, 2, 6])).format(".1f") == "3.0"
    )


def test_every_metric_of_a_summary_has_its_analytic_value():
    """Person n of 20 has an error of n / 10 m at the first step and twice that at the second."""
    number = np.arange(1.0, 21)
    error = number[:, None] / 10 * [1, 2]
    path = np.stack([error, 0 * error], axis=-1)
    past = np.zeros((20, 2, 2))
    past[:5, 0] = 1
    mode_ade = np.tile([0.9, 0.3], (20, 1))
    cases = Cases(
        recording=number.astype(str),
        id=number.astype(str),
        person=number.astype(int),
        stamp=number,
        past=past,
        truth=0 * path,
        neighbour_count=number // 4,
        visible_joint_fraction=0 * number,
        min_separation=number / 10 + 0.15,
        through_wall=number > 19,
    )
    outcomes = Outcomes(
        path=path,
        covariance=np.tile(np.diag([4.0, 1.0]), (20, 2, 1, 1)),
        mode_ade=mode_ade,
        mode_fde=2 * mode_ade,
        best_of_3_ade=number / 5,
        best_error=error / 2,
        joint_ade=number,
        joint_fde=2 * number,
        energy_score=3 * number,
        variogram_score=4 * number,
        min_separation=number / 10 - 0.05,
        through_wall=number > 15,
    )
    summary = summarise(Results(Timing(2, 2), cases, {"a": outcomes}, 0))

    is_inside = (
        stats.chi2(2).cdf(error**2 / 4)[..., None] <= CONFIDENCE_LEVELS
    )  # (person, step, level)
    coverage_error = is_inside.mean(axis=0) - CONFIDENCE_LEVELS
    # Each half's bound is the other's maximum, person 19 or 20; only person 20 is outside.
    bound = np.mean([(worst / 10 * step) ** 2 / 4 for worst in (19, 20) for step in (1, 2)])
    expected = {
        "ade": 1.575,
        "fde": 2.1,
        "ade_over_first": 0,
        "miss_rate": 0.5,
        "through_wall": 0.25,
        "full_future_ade": 1.575,
        "best_of_3_ade": 2.1,
        "best_ade": 0.3,
        "best_fde": 0.6,
        "best_of_k_auc": 0.6 + 0.3,
        "joint_ade": 10.5,
        "joint_fde": 21,
        "energy_score": 31.5,
        "variogram_score": 42,
        "nll": -stats.multivariate_normal(cov=np.diag([4, 1])).logpdf(path).mean(),
        "mahalanobis": 1.575 / 2,
        "largest_eigenvalue": 4,
        "error_entropy": np.mean(
            [stats.multivariate_normal(cov=np.diag([var, 1e-6])).entropy() for var in error.var(0)]
        ),
        "coverage": 1.0,
        "calibration_mae": np.abs(coverage_error).mean(),
        "calibration_rmse": np.sqrt((coverage_error**2).mean(axis=1)).mean(),
        "conformal_area": np.pi * bound * 2,
        "conformal_coverage": 0.95,
        "collisions_0.2": 0.1,
        "collisions_0.4": 0.2,
    }
    scores = summary.overall.models["a"]
    assert {key: scores.metrics[key].value for key in METRICS} == pytest.approx(expected, 1e-5)
    assert scores.by_horizon["error"].value == pytest.approx([1.05, 2.1])
    assert scores.best_of_k["ade"].value == pytest.approx([0.9, 0.3])
    assert scores.reliability.value == pytest.approx(is_inside.mean(axis=(0, 1)))
    assert summary.overall.true_collisions["collisions_0.4"].value == pytest.approx(0.1)
    by_density = {
        label: (stratum.windows, pytest.approx(stratum.models["a"].metrics["fde"].value))
        for label, stratum in summary.strata[DENSITY_TITLE].items()
    }
    assert by_density == {"none": (3, 0.4), "1 or 2": (8, 1.5), "3 to 5": (9, 3.2)}
    assert summary.strata["motion"]["moving"].windows == 5
