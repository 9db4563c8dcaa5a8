"""Finding the new track that continues one that has ended, after an occlusion or a new id."""

from collections.abc import Callable

import numpy as np

from htp_ros.core.arrays import Floats, Ints, compute_norm
from htp_ros.tracking.assignment import NEIGHBOR_COUNT, find_nearby_pairs
from htp_ros.tracking.config import StitchingConfig, TrackerConfig
from htp_ros.tracking.registry import TrackMetadata
from htp_ros.tracking.sensor_association import compute_gate_radii
from htp_ros.tracking.track_samples import TrackSamples

# (track indices (P,), times (P, S)) -> (P, S, 2) the positions that were forecast at each track's
# end; NaN if there is no forecast.
PositionPredictor = Callable[[Ints, Floats], Floats]

_GAP_TOLERANCE = 0.01  # s, so that a gap of exactly `max_gap` is not decided by rounding


def find_continuations(
    tracks: TrackSamples,
    metadata: TrackMetadata,
    ended_tracks: Ints,
    predict_positions: PositionPredictor | None,
    config: TrackerConfig,
) -> Ints:
    """Return (2, P) pairs of an ended track and one that began where it was heading, best first.

    Args:
        tracks: N tracks, with time 0 at the last message.
        metadata: Their sensors, and which are tracklets.
        ended_tracks: The indices of the tracks that end before another starts.
        predict_positions: The motion model for long gaps; None for constant velocity alone.
        config: The thresholds.
    """
    limits = config.stitching
    pairs = _find_reachable_pairs(tracks, metadata, ended_tracks, limits)
    if not pairs.size:
        return pairs
    old_tracks, new_tracks = pairs
    old_end_times = tracks.end_times[old_tracks]
    new_start_times = tracks.start_times[new_tracks]
    new_end_times = tracks.end_times[new_tracks]
    gaps = new_start_times - old_end_times

    times = np.minimum(new_start_times[:, None] + limits.comparison_times, new_end_times[:, None])
    positions = tracks.interpolate(new_tracks[:, None], times)
    elapsed = times - old_end_times[:, None]
    gate_radii = compute_gate_radii(tracks, pairs, config.fusion)[:, None]
    gate_radii = gate_radii + limits.gate_growth_rate * elapsed
    if metadata.is_tracklet is not None:
        # A detector that loses a person just as it finds one nearby has probably shifted them.
        # If the next message does not repeat that detection, it was false.
        is_repeated = new_end_times > new_start_times
        is_credible = is_repeated | (new_end_times > -config.current_sample_age)
        is_shifted = metadata.is_tracklet[new_tracks] & is_credible
        gate_radii += limits.detector_shift * is_shifted[:, None]

    displacements = tracks.velocities[old_tracks, None] * elapsed[..., None]
    extrapolated = tracks.last_positions[old_tracks, None] + displacements
    residuals = (compute_norm(positions - extrapolated) / gate_radii).mean(axis=1)

    has_history = old_end_times - tracks.start_times[old_tracks] > limits.min_model_duration
    needs_model = has_history & (gaps > limits.min_model_duration)
    needs_model &= residuals < limits.max_model_residual
    if predict_positions is not None and np.count_nonzero(needs_model):
        indices = needs_model.nonzero()[0]
        indices = indices[np.argsort(residuals[indices], kind="stable")[: limits.max_model_calls]]
        errors = compute_norm(
            positions[indices] - predict_positions(old_tracks[indices], times[indices])
        )
        model_residuals = (errors / gate_radii[indices]).mean(axis=1)
        residuals[indices] = np.fmin(residuals[indices], model_residuals)

    costs = residuals + limits.gap_penalty * gaps + limits.short_track_penalty * ~has_history
    order = np.argsort(costs, kind="stable")
    return pairs[:, order[residuals[order] < 1]]


def _find_reachable_pairs(
    tracks: TrackSamples, metadata: TrackMetadata, ended_tracks: Ints, limits: StitchingConfig
) -> Ints:
    """Return (2, P) pairs of an ended track and a later one whose start a person could reach."""
    starts_later = tracks.start_times > tracks.end_times[ended_tracks].min()
    later_tracks = ((metadata.sensor_indices >= 0) & starts_later).nonzero()[0]
    later_indices, ended_indices, distances = find_nearby_pairs(
        tracks.positions[tracks.first_rows[later_tracks]],
        tracks.last_positions[ended_tracks],
        radius=limits.search_radius + limits.max_speed * limits.max_gap,
        # Every further sensor can have a track at the same position that has not ended earlier.
        neighbor_count=NEIGHBOR_COUNT + len(metadata.sensors) - 1,
    )
    pairs = np.array([ended_tracks[ended_indices], later_tracks[later_indices]])
    gaps = tracks.start_times[pairs[1]] - tracks.end_times[pairs[0]]
    is_reachable = (gaps > 0) & (gaps < limits.max_gap + _GAP_TOLERANCE)
    is_reachable &= distances < limits.search_radius + limits.max_speed * gaps
    return pairs[:, is_reachable]
