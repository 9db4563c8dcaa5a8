"""The samples of many tracks in flat arrays, so that no operation loops over tracks."""

from functools import cached_property

import numpy as np

from htp_ros.core.arrays import Floats, Ints, to_complex, to_points
from htp_ros.tracking.config import MAX_NOISE_STD, VELOCITY_SPAN

MIN_DURATION = 1e-6  # s; guards divisions by the time between two samples
# Track n's values are offset by n times this, so that one sort or interpolation serves all tracks.
_TRACK_OFFSET = 1000.0
# Under white noise, the median interpolation residual is this many standard deviations.
_MEDIAN_RESIDUAL_SIGMAS = 1.44


class TrackSamples:
    """M samples of N tracks, sorted by track and then by time. Every track has a sample.

    Attributes:
        track_indices: (M,) each sample's track, 0 to N - 1.
        times: (M,) seconds from a reference stamp.
        positions: (M, 2) metres.
        track_count: N.
        first_rows, last_rows: (N,) the rows of each track's oldest and newest sample.
        start_times, end_times: (N,) the times of those samples.
    """

    def __init__(
        self, track_indices: Ints, times: Floats, positions: Floats, track_count: int
    ) -> None:
        self.track_indices = track_indices
        self.times = times
        self.positions = positions
        self.track_count = track_count
        boundaries = track_indices.searchsorted(np.arange(track_count + 1))
        self.first_rows = boundaries[:-1]
        self.last_rows = boundaries[1:] - 1
        self.start_times = times[self.first_rows]
        self.end_times = times[self.last_rows]

    @cached_property
    def sample_counts(self) -> Ints:
        """(N,) the number of samples in each track."""
        return self.last_rows - self.first_rows + 1

    @property
    def last_positions(self) -> Floats:
        """(N, 2) each track's newest position."""
        return self.positions.take(self.last_rows, axis=0)

    @cached_property
    def steps(self) -> "Steps":
        """The steps from each row to the next."""
        return Steps(self, stride=1)

    @cached_property
    def velocities(self) -> Floats:
        """(N, 2) m/s at each track's end, biased towards 0 if the track is very short."""
        durations = np.minimum(self.end_times - self.start_times, VELOCITY_SPAN)
        earlier_positions = self.interpolate(
            np.arange(self.track_count), self.end_times - durations
        )
        displacements = self.last_positions - earlier_positions
        return displacements / np.maximum(durations, VELOCITY_SPAN / 3)[:, None]

    @cached_property
    def noise_stds(self) -> Floats:
        """(N,) metres an axis, robust to corners and outliers; 0 with under three samples."""
        rows, residuals = self.interior_residuals
        medians = self.compute_medians(self.track_indices[rows], residuals)
        return np.minimum(medians / _MEDIAN_RESIDUAL_SIGMAS, MAX_NOISE_STD)

    @cached_property
    def interior_residuals(self) -> tuple[Ints, Floats]:
        """The rows with a neighbour on each side in their track, and their residuals in metres."""
        previous_rows = (self.track_indices[2:] == self.track_indices[:-2]).nonzero()[0]
        residuals = self.compute_residuals(slice(-2), slice(1, -1), slice(2, None))
        return previous_rows + 1, residuals[previous_rows]

    def compute_residuals(
        self, previous_rows: Ints | slice, rows: Ints | slice, next_rows: Ints | slice
    ) -> Floats:
        """Return the metres from `rows` to the interpolation of `previous_rows` and `next_rows`."""
        times = self.times
        # Indexing and scaling complex numbers is three times as fast as doing so to (M, 2) rows.
        points = to_complex(self.positions)
        durations = np.maximum(times[next_rows] - times[previous_rows], MIN_DURATION)
        fractions = (times[rows] - times[previous_rows]) / durations
        origins = points[previous_rows]
        return np.abs(points[rows] - origins - fractions * (points[next_rows] - origins))

    def compute_medians(self, track_indices: Ints, values: Floats) -> Floats:
        """Return (N,) the lower median of each track's values, or 0 for a track with none.

        Args:
            track_indices: (K,) the track of each value.
            values: (K,) non-negative numbers.
        """
        offset_values = track_indices * _TRACK_OFFSET + np.minimum(values, _TRACK_OFFSET / 2)
        sorted_values = np.append(np.sort(offset_values), 0.0)  # not empty, even with no values
        counts = np.bincount(track_indices, minlength=self.track_count)
        median_rows = np.cumsum(counts) - counts // 2 - 1
        return np.where(counts > 0, sorted_values[median_rows] % _TRACK_OFFSET, 0.0)

    def interpolate(self, track_indices: Ints, times: Floats) -> Floats:
        """Return (..., 2) the positions of `track_indices` at `times`, which broadcast together.

        Before a track's start and after its end, the position is held.
        """
        times = np.maximum(times, self.start_times[track_indices])
        times = np.minimum(times, self.end_times[track_indices])
        # With complex values, one search serves both axes.
        points = np.interp(
            track_indices * _TRACK_OFFSET + times,
            self.track_indices * _TRACK_OFFSET + self.times,
            to_complex(self.positions),
        )
        return to_points(points)

    def select_rows(self, rows: Ints) -> "TrackSamples":
        """Return the samples in `rows`, which ascend and include one of every track."""
        return TrackSamples(
            self.track_indices[rows],
            self.times[rows],
            self.positions.take(rows, axis=0),
            self.track_count,
        )

    def select_tracks(self, track_indices: Ints) -> "TrackSamples":
        """Return the tracks `track_indices`, renumbered from 0 in that order."""
        counts = self.sample_counts[track_indices]
        new_indices = np.arange(len(track_indices)).repeat(counts)
        row_offsets = self.last_rows[track_indices] + 1 - counts.cumsum()
        rows = np.arange(len(new_indices)) + row_offsets[new_indices]
        return TrackSamples(
            new_indices, self.times[rows], self.positions.take(rows, axis=0), len(track_indices)
        )


class Steps:
    """Step i goes from row i to row i + `stride`. One between two tracks has length 0.

    Attributes:
        track_indices: (S,) the track in which each step ends.
        is_within_track: (S,) whether the step starts in the same track.
        displacements: (S, 2) metres; meaningless for a step between two tracks.
        lengths: (S,) metres.
        durations: (S,) seconds.
    """

    def __init__(self, tracks: TrackSamples, stride: int) -> None:
        self.track_indices = tracks.track_indices[stride:]
        self.is_within_track = self.track_indices == tracks.track_indices[:-stride]
        self.displacements = tracks.positions[stride:] - tracks.positions[:-stride]
        # The absolute value of a complex view takes half the time of `compute_norm`.
        self.lengths = np.abs(to_complex(self.displacements)) * self.is_within_track
        self.durations = np.abs(tracks.times[stride:] - tracks.times[:-stride])
