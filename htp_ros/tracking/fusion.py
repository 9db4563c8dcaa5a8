"""Deciding which tracks are one person: concurrent ones of different sensors, and successive ones.

This is decided again at every stamp from the samples up to it. So the order of arrival has no
effect, and when two people who were taken for one part, each has their own history again.
"""

import numpy as np

from htp_ros.tracking.config import TrackerConfig
from htp_ros.tracking.registry import TrackMetadata
from htp_ros.tracking.sensor_association import SensorAssociation
from htp_ros.tracking.stitching import PositionPredictor, find_continuations
from htp_ros.tracking.track_groups import GroupBuilder, TrackGroups
from htp_ros.tracking.track_samples import TrackSamples


def fuse_tracks(
    tracks: TrackSamples,
    metadata: TrackMetadata,
    predict_positions: PositionPredictor | None,
    config: TrackerConfig,
) -> TrackGroups | None:
    """Group the tracks by person. Return None if every track is a different person.

    Args:
        tracks: The tracks without their outliers, with time 0 at the last message.
        metadata: Their sensors, and which are tracklets.
        predict_positions: The motion model for long gaps; None for constant velocity alone.
        config: The thresholds.
    """
    has_several_sensors = len(metadata.sensors) > 1
    latest_start_time = max(tracks.start_times.tolist(), default=0.0)
    if not has_several_sensors and min(tracks.end_times.tolist(), default=0.0) >= latest_start_time:
        return None  # The usual case: one sensor, whose tracks all overlap in time.
    has_ended = (metadata.sensor_indices >= 0) & (tracks.end_times < latest_start_time)
    ended_tracks = has_ended.nonzero()[0]

    valid_from_times = np.full(tracks.track_count, -np.inf)
    is_associated = False
    if has_several_sensors:
        association = SensorAssociation(tracks, metadata.sensor_indices, config.fusion)
        builder = GroupBuilder(tracks, association.can_be_one_person)
        is_associated = builder.join_pairs(association.pairs, association.biases)
        for first, second, switch_time in association.id_switches:
            if builder.is_same_group(first, second):
                valid_from_times[second] = switch_time
    else:
        # Concurrent tracks of one sensor are always different people.
        builder = GroupBuilder(tracks, can_be_one_person=lambda first, second: False)

    is_stitched = False
    if len(ended_tracks):
        pairs = find_continuations(tracks, metadata, ended_tracks, predict_positions, config)
        is_stitched = builder.join_pairs(pairs, biases=np.zeros((pairs.shape[1], 2)))
    if not is_associated and not is_stitched:
        return None
    group_indices, offsets = builder.compute_offsets(config.fusion.weight_decay_rate)
    return TrackGroups(group_indices, offsets, valid_from_times, is_stitched)
