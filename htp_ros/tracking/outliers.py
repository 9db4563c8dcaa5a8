"""Removing a track's outliers, and its samples from before an id swap.

This is decided again at every stamp from the samples up to it, so neither the order of arrival nor
later samples affect it. Only the length of a step is gated, so a corner or a stop is never a jump.
"""

from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints, compute_norm, mark_run_ends, mark_run_starts
from htp_ros.tracking.config import MAX_NOISE_STD, OutlierConfig, TrackerConfig
from htp_ros.tracking.track_samples import MIN_DURATION, Steps, TrackSamples

# Row offsets to the neighbours on either side of a sample. With up to three interleaved
# publishers, one of these pairs is usually of the sample's own publisher.
_PREVIOUS_OFFSETS = np.array([1, 1, 2, 2, 3])[:, None]
_NEXT_OFFSETS = np.array([1, 2, 1, 2, 3])[:, None]
# A spike gives its two neighbours smaller residuals. They count only above this fraction of it.
_PEAK_FRACTION = 0.9


class CleanedTracks(NamedTuple):
    """N tracks after `remove_outliers`."""

    samples: TrackSamples
    has_pending_outlier: Bools  # (N,) the newest sample is left out until the next one confirms it
    is_discontinuous: Bools  # (N,) the track jumps repeatedly, so it is not one person's
    is_alternating: Bools  # (N,) it has repeated spikes, as when two publishers use one id


class _StepGate(NamedTuple):
    """For each of N tracks, a step may be `tolerance + speed_limit * duration` long."""

    speed_limits: Floats  # (N,) m/s
    tolerances: Floats  # (N,) m

    def detect_jumps(self, steps: Steps) -> Bools:
        """Return (S,) whether each of `steps` is longer than its track's gate."""
        tracks = steps.track_indices
        return steps.lengths > self.tolerances[tracks] + self.speed_limits[tracks] * steps.durations


def mask_last_segments(track_indices: Ints, is_restart: Bools) -> Bools:
    """Return (M,) true for the rows from each track's last restart, or its first row, onwards.

    Args:
        track_indices: (M,) each row's track, ascending.
        is_restart: (M,) the rows at which a new segment begins.
    """
    is_first_row = mark_run_starts(track_indices)
    segments = np.cumsum(is_first_row | is_restart)
    last_segments = segments[mark_run_ends(track_indices)]
    return segments == last_segments[np.cumsum(is_first_row) - 1]


def remove_outliers(
    tracks: TrackSamples, config: TrackerConfig, confirm_jumps: bool = True
) -> CleanedTracks | None:
    """Drop outliers and all samples before a confirmed jump. Return None if no step is long.

    Args:
        tracks: The samples, with time 0 at the last message.
        config: The gate on steps.
        confirm_jumps: If false, a jump to a track's newest sample restarts the track at once.
    """
    limits = config.outliers
    steps = tracks.steps
    # The cap is needed because even a slow step can go from one person to another with their id.
    walked = np.minimum(limits.min_speed_limit * steps.durations, config.max_position_error)
    if not np.count_nonzero(steps.lengths - walked > limits.min_tolerance):
        return None

    gate = _estimate_gate(tracks, steps, limits)
    is_jump = gate.detect_jumps(steps)
    is_alternating, has_recent_spike = _detect_alternation(tracks, config)
    has_noise_estimate = tracks.sample_counts > 2 * limits.tentative_sample_count
    is_discontinuous = has_noise_estimate & (tracks.noise_stds >= MAX_NOISE_STD)
    is_discontinuous |= is_alternating & has_recent_spike
    ends_suddenly = _detect_sudden_last_steps(tracks, steps, limits)
    if not np.count_nonzero(is_jump):
        none_pending = np.zeros(tracks.track_count, dtype=bool)
        return CleanedTracks(tracks, none_pending, is_discontinuous | ends_suddenly, is_alternating)
    is_discontinuous |= _detect_repeated_jumps(tracks, steps, is_jump, limits)

    is_outlier = _detect_outliers(tracks, steps, is_jump, gate, limits)
    follows_outlier = is_outlier[tracks.last_rows - 1]
    inliers = tracks.select_rows((~is_outlier).nonzero()[0])
    inlier_steps = inliers.steps
    is_restart = gate.detect_jumps(inlier_steps) & ~_detect_running(inlier_steps, limits)
    is_restart = np.append(False, is_restart)  # for the row in which each step ends

    # A single jump waits for the next sample. A track that keeps jumping is at its newest sample.
    ends_with_jump = is_restart[inliers.last_rows]
    is_pending = ends_with_jump & ~follows_outlier & confirm_jumps
    is_discontinuous |= (ends_with_jump | (ends_suddenly & ~follows_outlier)) & ~is_pending
    pending_rows = inliers.last_rows[is_pending]
    is_restart[pending_rows] = False
    is_kept = mask_last_segments(inliers.track_indices, is_restart)
    is_kept[pending_rows] = False

    last_lengths = np.append(0.0, inlier_steps.lengths)[inliers.last_rows]
    return CleanedTracks(
        inliers.select_rows(is_kept.nonzero()[0]),
        is_pending & (last_lengths > config.max_position_error),
        is_discontinuous,
        is_alternating,
    )


def _estimate_gate(tracks: TrackSamples, steps: Steps, limits: OutlierConfig) -> _StepGate:
    """Return a gate that grows with each track's own median speed and noise."""
    speeds = steps.lengths / np.maximum(steps.durations, MIN_DURATION)
    median_speeds = tracks.compute_medians(
        steps.track_indices[steps.is_within_track], speeds[steps.is_within_track]
    )
    speed_limits = np.maximum(limits.speed_limit_factor * median_speeds, limits.min_speed_limit)
    speed_limits = np.minimum(speed_limits, limits.max_speed_limit)
    sample_counts = tracks.sample_counts
    # A noise estimate from few samples is often too small.
    noise_stds = tracks.noise_stds * (1 + limits.small_sample_count / sample_counts)
    tolerances = limits.tolerance_sigmas * np.minimum(noise_stds, MAX_NOISE_STD)
    tolerances = np.maximum(tolerances, limits.min_tolerance)

    is_tentative = sample_counts < limits.tentative_sample_count
    if np.count_nonzero(is_tentative):
        speed_limits[is_tentative] = limits.max_speed_limit
        tolerances[is_tentative] = tolerances[is_tentative].clip(
            limits.tentative_tolerance, 2 * limits.tentative_tolerance
        )
    return _StepGate(speed_limits, tolerances)


def _detect_outliers(
    tracks: TrackSamples, steps: Steps, is_jump: Bools, gate: _StepGate, limits: OutlierConfig
) -> Bools:
    """Return (M,) whether each sample is an outlier. A track's first and last never are."""
    # The step that skips an outlier is shorter than both steps through it, and within the gate.
    skips = Steps(tracks, stride=2)
    is_spike = skips.lengths < np.minimum(steps.lengths[:-1], steps.lengths[1:])
    is_spike &= skips.is_within_track & ~gate.detect_jumps(skips)
    # A sample is also an outlier if not even a sprint leads to it or away from it.
    sprint_lengths = limits.tentative_tolerance + limits.max_speed_limit * steps.durations
    is_impossible = is_jump & (steps.lengths > sprint_lengths)

    is_outlier = np.zeros(len(tracks.times), dtype=bool)
    is_outlier[1:-1] = is_spike & (is_jump[:-1] | is_jump[1:])
    is_outlier[1:-1] |= is_impossible[:-1] & is_impossible[1:]
    return is_outlier


def _detect_running(steps: Steps, limits: OutlierConfig) -> Bools:
    """Return (S,) whether each step has about the velocity of an adjacent one.

    Such a step exceeds the gate because the person has started to run, not because of a jump.
    """
    scales = steps.is_within_track / np.maximum(steps.durations, MIN_DURATION)
    velocities = steps.displacements * scales[:, None]
    next_speeds = steps.lengths[1:] * scales[1:]
    velocity_changes = compute_norm(velocities[1:] - velocities[:-1])
    matches_next = velocity_changes < limits.max_run_velocity_change * next_speeds
    matches_next &= next_speeds < limits.max_speed_limit
    return np.append(matches_next, False) | np.append(False, matches_next)


def _detect_sudden_last_steps(tracks: TrackSamples, steps: Steps, limits: OutlierConfig) -> Bools:
    """Return (N,) whether each track's last step is too long for a walker, whatever its noise."""
    lengths = np.concatenate([[0.0], steps.lengths])[tracks.last_rows]
    durations = np.concatenate([[0.0], steps.durations])[tracks.last_rows]
    max_lengths = limits.tentative_tolerance + limits.min_speed_limit * durations
    return (durations < limits.sudden_step_duration) & (lengths > max_lengths)


def _detect_repeated_jumps(
    tracks: TrackSamples, steps: Steps, is_jump: Bools, limits: OutlierConfig
) -> Bools:
    """Return (N,) whether each track has `min_jump_count` long jumps, one of them recent."""
    end_rows = (is_jump & (steps.lengths > limits.tentative_tolerance)).nonzero()[0] + 1
    jump_tracks = tracks.track_indices[end_rows]
    is_recent = tracks.times[end_rows] > -limits.recent_jump_age
    jump_counts = np.bincount(jump_tracks, minlength=tracks.track_count)
    recent_counts = np.bincount(jump_tracks[is_recent], minlength=tracks.track_count)
    return (jump_counts >= limits.min_jump_count) & (recent_counts > 0)


def _detect_alternation(tracks: TrackSamples, config: TrackerConfig) -> tuple[Bools, Bools]:
    """Return (N,) whether each track has repeated spikes, and (N,) whether one is recent.

    A track that alternates between people looks noisy. Unlike with noise, most of its samples are
    in line with some pair of their neighbours, which gives the true noise level.
    """
    limits = config.outliers
    rows, residuals = tracks.interior_residuals
    row_tracks = tracks.track_indices[rows]
    is_large = residuals > config.max_position_error
    large_counts = np.bincount(row_tracks[is_large], minlength=tracks.track_count)
    is_candidate = large_counts >= limits.min_spike_count
    if not np.count_nonzero(is_candidate):
        return is_candidate, is_candidate

    residual_by_row = np.zeros(len(tracks.times))
    residual_by_row[rows] = residuals
    rows = rows[is_candidate[row_tracks]]
    row_tracks = tracks.track_indices[rows]
    residuals = residual_by_row[rows]
    previous_rows = np.maximum(rows - _PREVIOUS_OFFSETS, tracks.first_rows[row_tracks])
    next_rows = np.minimum(rows + _NEXT_OFFSETS, tracks.last_rows[row_tracks])
    best_residuals = tracks.compute_residuals(previous_rows, rows, next_rows).min(axis=0)
    noise_levels = tracks.compute_medians(row_tracks, best_residuals)

    thresholds = np.maximum(config.max_position_error, limits.spike_factor * noise_levels)
    neighbor_residuals = np.maximum(residual_by_row[rows - 1], residual_by_row[rows + 1])
    is_spike = residuals > np.maximum(thresholds[row_tracks], _PEAK_FRACTION * neighbor_residuals)
    is_recent_spike = is_spike & (tracks.times[rows + 1] > -limits.recent_spike_age)
    spike_counts = np.bincount(row_tracks[is_spike], minlength=tracks.track_count)
    recent_counts = np.bincount(row_tracks[is_recent_spike], minlength=tracks.track_count)
    return spike_counts >= limits.min_spike_count, recent_counts > 0
