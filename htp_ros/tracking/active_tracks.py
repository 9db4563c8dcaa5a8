"""From rows in stamp order to the samples of each track that is still of use."""

from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints, mark_run_ends, mark_run_starts
from htp_ros.tracking.config import STAMP_TOLERANCE, VELOCITY_SPAN, TrackerConfig
from htp_ros.tracking.outliers import mask_last_segments
from htp_ros.tracking.row_buffer import Rows
from htp_ros.tracking.track_samples import TrackSamples


class ActiveTracks(NamedTuple):
    """N tracks that have a position. Times are seconds from the last message."""

    keys: Ints  # (N,) ascending
    samples: TrackSamples
    last_report_times: Floats  # (N,) when each was last in a message, observed or not
    last_report_rows: Ints  # (N,) the history row of that report, which gives the message's order
    # (N,) when a track with only coasted samples was last observed, and NaN for any other track.
    # None if there is no such track.
    coast_start_times: Floats | None


def collect_active_tracks(
    rows: Rows, stamp: float, start_time: float, config: TrackerConfig
) -> ActiveTracks:
    """Group history rows by track.

    Args:
        rows: The rows of `History.tracks` up to `stamp`.
        stamp: The stamp of the last message, which becomes time 0.
        start_time: The time (negative) of the oldest sample that the window uses.
        config: The timeouts after which a track is dropped or restarted.
    """
    if config.track_timeout < -start_time:
        tracks = _collect_observed_tracks(rows, stamp, start_time, config.stitching.max_gap)
        if tracks is not None:
            return tracks
    return _collect_any_tracks(rows, stamp, start_time, config)


def _collect_observed_tracks(
    rows: Rows, stamp: float, start_time: float, max_gap: float
) -> ActiveTracks | None:
    """The fast path. Return None if a track coasts, has a long gap or is leaving the window."""
    first_row = rows["stamp"].searchsorted(stamp + start_time)
    if np.count_nonzero(rows["observed"][first_row:]) < len(rows["key"]) - first_row:
        return None
    order = rows["key"][first_row:].argsort(kind="stable") + first_row
    row_keys = rows["key"][order]
    times = rows["stamp"][order] - stamp
    keys = row_keys[mark_run_starts(row_keys)]
    positions = rows["position"].take(order, axis=0)
    samples = TrackSamples(keys.searchsorted(row_keys), times, positions, len(keys))
    has_long_gap = np.count_nonzero(times[1:] - times[:-1] > max_gap)
    earliest_end_time = min(samples.end_times.tolist(), default=0.0)
    if has_long_gap or earliest_end_time < start_time + VELOCITY_SPAN:
        return None
    return ActiveTracks(keys, samples, samples.end_times, order[samples.last_rows], None)


def _collect_any_tracks(
    rows: Rows, stamp: float, start_time: float, config: TrackerConfig
) -> ActiveTracks:
    """The general case of `collect_active_tracks`."""
    order = rows["key"].argsort(kind="stable")
    row_keys = rows["key"][order]
    times = rows["stamp"][order] - stamp
    positions = rows["position"].take(order, axis=0)
    is_first_row = mark_run_starts(row_keys)
    first_rows = is_first_row.nonzero()[0]
    track_indices = is_first_row.cumsum() - 1

    def get_last_times(mask: Bools) -> Floats:
        """Return the time of each track's last row in `mask`, or -inf."""
        return np.maximum.reduceat(np.where(mask, times, -np.inf), first_rows)

    # An id that returns after it has expired starts a new history.
    expiry_gap = max(config.stitching.max_gap, config.track_timeout) + STAMP_TOLERANCE
    is_current = mask_last_segments(track_indices, np.diff(times, prepend=0.0) > expiry_gap)
    is_observed = is_current & rows["observed"][order]
    has_position = is_current & ~np.isnan(positions[:, 0])
    last_observed_times = get_last_times(is_observed)
    last_position_times = get_last_times(has_position)

    # Coasted positions are used only if no observed one is left: else the person would vanish.
    is_coasting = (last_observed_times < start_time) & (last_position_times > last_observed_times)
    end_times = np.where(is_coasting, last_position_times, last_observed_times)
    is_active = end_times >= min(start_time, -config.track_timeout) - STAMP_TOLERANCE
    # However old a track's last sample is, it keeps the samples that give its velocity.
    min_times = np.minimum(end_times - VELOCITY_SPAN, np.where(is_coasting, 0.0, start_time))
    is_sample = np.where(is_coasting[track_indices], has_position, is_observed)
    is_sample &= (times >= min_times[track_indices]) & is_active[track_indices]

    sample_rows = is_sample.nonzero()[0]
    active_indices = is_active.cumsum() - 1
    samples = TrackSamples(
        active_indices[track_indices[sample_rows]],
        times[sample_rows],
        positions.take(sample_rows, axis=0),
        int(is_active.sum()),
    )
    coast_start_times = None
    if is_coasting[is_active].any():
        unobserved_since = np.maximum(last_observed_times, times[first_rows])
        coast_start_times = np.where(is_coasting, unobserved_since, np.nan)[is_active]
    last_rows = mark_run_ends(row_keys).nonzero()[0][is_active]
    return ActiveTracks(
        row_keys[last_rows], samples, times[last_rows], order[last_rows], coast_start_times
    )
