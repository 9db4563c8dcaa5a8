"""Which windows are scored, and against what."""

from dataclasses import replace

import numpy as np
import pytest

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.errors import InputError
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.recording import Recording, Tracks
from htp_ros.core.window import Timing
from htp_ros.data.ground_truth import GroundTruth
from htp_ros.data.read import read_recordings
from htp_ros.data.synthetic.degradation import Degradation
from htp_ros.evaluation.scoring import evaluate, score_forecasts
from htp_ros.evaluation.summary import summarise
from htp_ros.forecast import Forecaster
from htp_ros.forecast.schedule import replay_messages
from htp_ros.visualization import charts

MODELS = {"cv": ConstantVelocity()}
FUTURE_TIMES = Timing().future


def test_error_for_an_accelerating_person_has_its_analytic_value(make_recording):
    time = 0.4 * np.arange(25)
    recording = make_recording(np.stack([0.1 * time**2, time], axis=-1)[:, None])
    results = evaluate([recording], MODELS)
    error = 0.1 * FUTURE_TIMES * (FUTURE_TIMES + 0.4)
    assert results.cases.stamp == pytest.approx(100 + time[8:13])
    assert results.compute_error("cv") == pytest.approx(np.tile(error, (5, 1)))
    score = score_forecasts(
        replay_messages(Forecaster(ConstantVelocity()), recording.merge_messages()), recording
    )
    assert (score.windows, score.ade, score.fde) == pytest.approx((5, error.mean(), error[-1]))
    assert score.constant_velocity_ade == pytest.approx(error.mean())


def test_high_rate_sensor_is_scored_once_per_step(make_recording):
    recording = make_recording(np.arange(301)[:, None, None] / 30 * np.ones((1, 2)), period=1 / 30)
    results = evaluate([recording], MODELS)
    assert results.cases.stamp == pytest.approx(103.2 + 0.4 * np.arange(6))
    assert results.compute_error("cv").max() < 1e-6


def test_only_primary_people_are_scored_but_all_count_for_collisions(make_recording):
    time = 0.4 * np.arange(30)[:, None, None]
    recording = make_recording(time * [[1, 0], [-1, 0], [0, 0]] + [[0, 0], [12, 0.3], [0, 40]])
    results = evaluate([replace(recording, primaries=[("0", 108.8), ("2", 111.6)])], MODELS)
    assert results.cases.id.tolist() == ["0", "2"] and results.lost_window_count == 0
    assert results.cases.stamp == pytest.approx([104.0, 106.8])
    assert (
        results.outcomes["cv"].min_separation[0]
        == pytest.approx(0.3)
        == results.cases.min_separation[0]
    )


def test_density_counts_others_within_three_metres(make_recording):
    paths = np.tile([[0.0, 0], [2, 0], [4, 0], [20, 0]], (21, 1, 1))
    assert evaluate([make_recording(paths)], MODELS).cases.neighbour_count.tolist() == [1, 2, 1, 0]


def test_noise_is_added_to_the_input_and_not_the_truth(make_recording, straight_paths):
    clean = evaluate([make_recording(straight_paths)], MODELS)
    noisy = evaluate([make_recording(straight_paths)], MODELS, Degradation(noise=0.05))
    assert np.array_equal(noisy.cases.truth, clean.cases.truth)
    # The last step of the forecast is 13 times one noisy position minus 12 times another.
    rayleigh_mean = 0.05 * np.hypot(13, 12) * np.sqrt(np.pi / 2)
    assert noisy.compute_error("cv")[:, -1].mean() == pytest.approx(rayleigh_mean, rel=0.12)


def test_velocity_is_zero_from_one_sample_and_exact_from_two(make_recording, straight_paths):
    recording = make_recording(straight_paths)
    one_sample = evaluate([recording], MODELS, Degradation(history=1))
    two_samples = evaluate([recording], MODELS, Degradation(history=2))
    assert one_sample.outcomes["cv"].path[:, -1] == pytest.approx(one_sample.cases.past[:, -1])
    assert two_samples.compute_error("cv").max() < 1e-6 and len(two_samples.cases.id) == 12 * 20


def test_windows_without_a_forecast_are_counted_as_lost(make_recording, straight_paths):
    results = evaluate([make_recording(straight_paths)], MODELS, Degradation(missed=0.9))
    assert (
        results.lost_window_count > 0
        and results.lost_window_count + len(results.cases.id) == 12 * 20
    )


def test_person_is_scored_across_an_id_switch(make_recording, straight_paths):
    results = evaluate([make_recording(straight_paths)], MODELS, Degradation(id_switches=0.2))
    assert (
        results.lost_window_count == 0 and np.mean(results.compute_error("cv")[:, -1] > 1e-6) < 0.2
    )


def test_every_step_with_a_truth_is_scored_and_each_step_counts_once(make_recording):
    time = 0.4 * np.arange(6)
    recording = make_recording(np.stack([0.1 * time**2, 0 * time], axis=-1)[:, None])
    recording.tracks.append(Tracks(110.0, ["single sample"], np.ones((1, 2))))
    results = evaluate([recording], MODELS, complete=False)
    assert results.has_truth.sum(axis=0).tolist() == [5, 4, 3, 2, 1] + [0] * 7
    assert (results.people_scored, results.person_count) == (1, 2)
    # With one sample there is no velocity; with more, the error is the analytic one.
    ahead = FUTURE_TIMES[:5]
    later_window_count = np.arange(4, -1, -1)
    error_sum = 0.1 * ahead**2 + later_window_count * 0.1 * ahead * (ahead + 0.4)
    by_step = error_sum / (later_window_count + 1)
    metrics = summarise(results).overall.models["cv"].metrics
    assert results.resample_ade("cv")[0] == pytest.approx(by_step.mean()) == metrics["ade"].value
    assert np.isnan(metrics["fde"].value) and np.isnan(metrics["best_ade"].value)


def test_complete_stratum_equals_a_run_on_complete_windows(make_recording, straight_paths):
    degradation = Degradation(noise=0.05)
    recording = make_recording(straight_paths)
    complete_results = evaluate([recording], MODELS, degradation, complete=True)
    all_results = evaluate([recording], MODELS, degradation, complete=False)
    expected = summarise(complete_results).overall.models["cv"].metrics
    actual = summarise(all_results).strata["window"]["complete"].models["cv"].metrics
    for key in ("ade", "fde", "miss_rate", "coverage", "best_ade", "energy_score"):
        assert actual[key].value == pytest.approx(expected[key].value)


def test_primary_people_always_need_a_complete_window(make_recording, straight_paths):
    recording = replace(make_recording(straight_paths), primaries=[("0", 108.8), ("1", 105.2)])
    results = evaluate([recording], MODELS, complete=False)
    assert results.cases.id.tolist() == ["0"] and results.person_count == 2


def test_a_path_through_a_wall_is_counted_and_a_true_turn_is_not(make_recording):
    cells = np.zeros((100, 100), np.int8)
    cells[:, 60] = 100
    step = np.arange(21)[:, None]
    corner = np.hstack([0.4 * np.minimum(step, 8), 0.4 * np.maximum(step - 8, 0)]) + 1
    upwards = np.hstack([0 * step + 2, 0.4 * step])
    recording = make_recording(np.stack([corner, upwards], axis=1))
    results = evaluate([replace(recording, map=OccupancyMap(cells, 0.1, (0, 0, 0)))], MODELS)
    assert results.outcomes["cv"].through_wall.tolist() == [1, 0]
    assert results.cases.through_wall.tolist() == [0, 0]
    assert np.isnan(evaluate([recording], MODELS).cases.through_wall).all()


class OffsetModesModel:
    """Constant velocity, with `count` modes that are offset by 1, 2, ... metres along y."""

    timing = Timing()

    def __init__(self, count):
        self.offsets = np.arange(1, count + 1)[:, None, None] * [0, 1]
        self.had_routes = []

    def __call__(self, window):
        prediction = ConstantVelocity()(window)
        count = len(self.offsets)
        routes = window.surroundings.routes(window.position, window.velocity)
        self.had_routes.append(bool(routes.known.any()))
        weights = np.full((len(window), count), 1 / count)
        return replace(prediction, modes=prediction.modes + self.offsets, mode_probability=weights)


def test_model_keeps_its_mode_count_beside_a_model_with_more(make_recording, straight_paths):
    results = evaluate(
        [make_recording(straight_paths)],
        {"two": OffsetModesModel(2), "five": OffsetModesModel(5), **MODELS},
    )
    assert [outcomes.mode_ade.shape[1] for outcomes in results.outcomes.values()] == [2, 5, 5]
    assert results.outcomes["two"].mode_ade == pytest.approx(np.tile([1, 2], (240, 1)))
    assert results.outcomes["two"].best_of_3_ade == pytest.approx(1)
    assert "<svg" in charts.plot_best_of_k(summarise(results).overall)


@pytest.mark.parametrize(
    "origin_x, learn_routes, is_shared", [(0, True, True), (9, True, False), (0, False, False)]
)
def test_routes_carry_over_to_the_next_recording_of_the_same_map(
    make_recording, origin_x, learn_routes, is_shared
):
    path = np.arange(21)[:, None, None] * np.array([[0.4, 0]])
    first, second = (OccupancyMap(np.zeros((9, 9), np.int8), 1, (x, 0, 0)) for x in (0, origin_x))
    # The first is too short to be scored, but routes are still learned from it.
    recordings = [
        replace(make_recording(path[:20]), map=first),
        replace(make_recording(path), map=second),
    ]
    model = OffsetModesModel(2)
    evaluate(recordings, {"model": model}, calibrate=False, learn_routes=learn_routes)
    assert model.had_routes == [is_shared]


def test_without_ids_people_are_scored_by_position(make_recording, straight_paths):
    separated_paths = straight_paths + 30 * np.arange(straight_paths.shape[1])[:, None]
    results = evaluate([make_recording(separated_paths)], MODELS, Degradation(no_ids=True))
    assert results.lost_window_count == 0 and results.compute_error("cv").max() < 1e-6
    assert results.forecasts_per_person == 1
    cluttered = evaluate(
        [make_recording(separated_paths)], MODELS, Degradation(false_detections=3.0)
    )
    assert cluttered.forecasts_per_person > 1.1


def test_two_sensors_with_conflicting_or_missing_ids_give_one_truth():
    tracks = []
    for stamp in (np.arange(90) / 10).tolist():
        positions = np.array([[stamp, 0], [stamp, 4]])
        tracks.append(Tracks(stamp, ["1", "2"], positions, sensor="front"))
        tracks.append(
            Tracks(stamp + 0.03, ["2", ""], positions + np.array([0.03, 0]), sensor="lidar")
        )
    results = evaluate([Recording("two", tracks)], MODELS)
    assert (
        results.has_tracked_truth and results.people_scored == 2 and results.lost_window_count == 0
    )
    assert results.compute_error("cv").max() < 0.05


def test_noise_is_measured_at_any_rate(make_recording):
    paths = (
        np.random.default_rng(0).normal(0, 0.05, (600, 5, 2)) + np.arange(600)[:, None, None] / 30
    )
    for period in (0.4, 1 / 30):
        assert GroundTruth(make_recording(paths, period)).estimate_noise_std(0.4) == pytest.approx(
            0.05, rel=0.1
        )
    assert GroundTruth(make_recording(paths[:2])).estimate_noise_std(0.4) == 0


def test_error_for_a_short_recording_names_the_required_duration(make_recording, straight_paths):
    with pytest.raises(InputError, match="tracked for 8 s"):
        evaluate([make_recording(straight_paths[:20])], MODELS)


@pytest.mark.parametrize(
    "names, window_count, ade, fde",
    [
        (["biwi_eth"], 364, 1.075, 2.282),
        (["biwi_hotel"], 1197, 0.319, 0.614),
        (["students001", "students003"], 24334, 0.524, 1.165),
        (["crowds_zara01"], 2356, 0.427, 0.952),
        (["crowds_zara02"], 5910, 0.324, 0.724),
    ],
)
def test_constant_velocity_has_its_published_eth_ucy_scores(
    data_directory, names, window_count, ade, fde
):
    scenes = read_recordings([data_directory / f"crowds/whole/{name}.txt" for name in names])
    error = evaluate(scenes, {"cv": ConstantVelocity(Timing(8))}, calibrate=False).compute_error(
        "cv"
    )
    assert len(error) == window_count
    assert (error.mean(), error[:, -1].mean()) == pytest.approx((ade, fde), abs=5e-4)


def test_constant_velocity_has_its_published_trajnet_score(data_directory):
    error = evaluate(
        read_recordings([data_directory / "formats/biwi_hotel.ndjson"]), MODELS
    ).compute_error("cv")
    assert len(error) == 229
    assert (error.mean(), error[:, -1].mean()) == pytest.approx((0.57, 1.12), abs=5e-3)
