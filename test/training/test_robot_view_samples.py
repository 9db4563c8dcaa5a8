"""What augmentation teaches about occlusion, new tracks, junctions and standing people."""

import numpy as np
import pytest

from htp_ros.context.ray_caster import RayCaster
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.recording import Recording, Tracks
from htp_ros.core.window import Timing
from htp_ros.data.synthetic.junctions import simulate_junction
from htp_ros.data.synthetic.map_noise import add_scan_artifacts
from htp_ros.data.synthetic.wayfinding import ClearanceField
from htp_ros.model.config import PRESETS
from htp_ros.training.config import StageConfig
from htp_ros.training.samples import batches, parallel, robot_view
from htp_ros.training.samples.sampler import Sampler
from htp_ros.training.samples.sites import Site

SPEED = 1.2  # m/s


def sample_walker_windows(kind, monkeypatch, jump=0.0):
    """Return the window and the example of 1500 people who walk straight at SPEED."""
    lanes = np.arange(5)[:, None] * [0, 1.0]
    tracks = [
        Tracks(stamp, list("abcde"), lanes + np.array([SPEED * stamp + jump * (stamp > 10), 0]))
        for stamp in np.arange(200) / 10
    ]
    sampler = Sampler([Site.from_recordings([Recording("", tracks)], kind=kind)], Timing())
    windows = []
    featurise = batches.featurise

    def record_window(window, *arguments):
        windows.append(window)
        return featurise(window, *arguments)

    monkeypatch.setattr(batches, "featurise", record_window)
    example = batches.sample_forecast_example(
        sampler, PRESETS["robot"], StageConfig(batch_size=1500), True, np.random.default_rng(0)
    )
    return windows[0], example


def test_batch_has_new_tracks_occluded_people_and_mostly_right_velocities(monkeypatch):
    window, _ = sample_walker_windows("real", monkeypatch)
    sample_counts = window.sample_count.sum(axis=1)
    assert len(window) >= 1500
    assert all(np.mean(sample_counts == count) > 0.015 for count in range(1, 6))
    assert np.mean(window.since_seen > 0.5) > 0.04
    speeds = np.linalg.norm(window.reported_velocity, axis=1)
    assert 0.5 < np.isnan(speeds).mean() < 0.8
    assert np.nanmedian(speeds) == pytest.approx(SPEED, rel=0.1)


def test_new_track_is_alone_more_often_than_an_old_one(monkeypatch):
    window, example = sample_walker_windows("real", monkeypatch)
    is_alone = ~example.batch.neighbor_mask.numpy().any(axis=1)
    is_new = window.observed_duration < batches.NEW_TRACK_DURATION
    assert is_alone[is_new].mean() > 0.45
    assert is_alone[~is_new].mean() < 0.25


def test_small_floor_limits_targets_from_the_last_sample(monkeypatch):
    window, example = sample_walker_windows("capture", monkeypatch)
    target_times = (window.since_seen[:, None] + Timing().future)[example.future_mask.numpy() > 0]
    assert (window.since_seen > 1).any()
    assert 1.6 <= target_times.max() < batches.NO_CONTEXT_HORIZON


def test_false_jump_is_not_a_target(monkeypatch):
    _, example = sample_walker_windows("real", monkeypatch, jump=2.0)
    steps = np.linalg.norm(np.diff(example.future.numpy(), axis=1), axis=-1)
    assert steps[example.future_mask.numpy()[:, 1:] > 0].max() < 1.5 * SPEED * Timing().step


def test_sensor_sees_only_its_sector_up_to_a_wall():
    cells = np.zeros((100, 100), np.int8)
    cells[50:, 70] = 100  # at x = 2, for y from 0
    ray_caster = RayCaster(OccupancyMap(cells, 0.1, (-5.0, -5.0, 0.0)))
    sensors = robot_view.MovingSensors(*np.array([[0, 0, 0, 0, np.pi / 2, 6]]).T)
    positions = np.array([[1 + 0.5j, 4 - 1j, 4 + 1j, 1 + 2j, 7 - 1j, np.nan]])
    is_visible, origins = robot_view.find_people_in_view(
        sensors.select_rows([0]), positions, np.zeros(6)
    )
    robot_view.hide_people_behind_walls(is_visible, origins, positions, ray_caster)
    assert is_visible.tolist() == [[True, True, False, False, False, False]]


@pytest.mark.parametrize("seed", range(8))
def test_junction_walkers_keep_off_the_walls_and_the_scanned_clutter(seed):
    rng = np.random.default_rng(seed)
    tracks, occupancy_map = simulate_junction(30, rng)
    assert ClearanceField(occupancy_map).lookup(tracks.positions)[0].min() > 0.2
    scanned_map = add_scan_artifacts(occupancy_map, tracks.positions, rng)
    assert (scanned_map.get_occupancy(tracks.positions) == 0).all()


def test_set_up_gives_the_same_results_on_any_number_of_cores(monkeypatch):
    def run_jobs(core_count):
        monkeypatch.setattr(parallel, "count_available_cores", lambda: core_count)
        items = range(2 * parallel.MIN_JOBS_PER_PROCESS)
        return parallel.map_with_generators(
            lambda item, rng: item + rng.random(), items, np.random.default_rng(0)
        )

    assert run_jobs(1) == run_jobs(2)
