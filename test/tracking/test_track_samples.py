"""Statistics of the samples of several tracks."""

import numpy as np

from htp_ros.tracking.track_samples import TrackSamples


def test_noise_estimate_ignores_corners_outliers_and_other_tracks():
    noise_stds = np.array([0.0, 0.02, 0.3])
    track_indices = np.arange(3).repeat(400)
    times = np.tile(np.arange(-400, 0) / 100, 3)
    positions = np.random.default_rng(0).normal(size=(1200, 2)) * noise_stds[track_indices, None]
    positions[:, 0] += np.abs(times + 2)  # a U-turn
    positions[::50, 0] += 5
    tracks = TrackSamples(track_indices, times, positions, track_count=3)
    np.testing.assert_allclose(tracks.noise_stds, noise_stds, rtol=0.2, atol=1e-9)
