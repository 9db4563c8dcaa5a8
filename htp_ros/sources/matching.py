"""Giving the skeletons of one message the ids of the tracks at their positions."""

from collections import Counter

import numpy as np

from htp_ros.core.arrays import Floats, Ints
from htp_ros.core.limits import MAX_COORDINATE
from htp_ros.core.recording import Skeletons, Tracks
from htp_ros.core.skeleton.body_root import estimate_body_roots
from htp_ros.tracking.skeleton_matching import match_roots_to_tracks
from htp_ros.tracking.track_samples import TrackSamples


def label_skeletons(skeletons: Skeletons, tracks: Tracks, max_distance: float) -> Skeletons:
    """Return the skeletons that match a track, under that track's id.

    They keep their own stamp, so a late one still goes into the right slot of a history.

    Args:
        skeletons: A message in the fixed frame. Its ids are ignored.
        tracks: A message of about the same stamp, in the same frame.
        max_distance: The limit in metres, on the ground, from a skeleton's root to its track.
    """
    roots = estimate_body_roots(skeletons.joints, skeletons.layout, skeletons.confidence)[:, :2]
    positions = tracks.positions[:, :2]
    root_rows = _find_valid_rows(roots)
    track_rows = _find_valid_rows(positions)
    track_count = len(track_rows)
    matches = match_roots_to_tracks(
        roots[root_rows],
        times=np.zeros(len(root_rows)),
        message_numbers=np.zeros_like(root_rows),
        tracks=TrackSamples(
            np.arange(track_count), np.zeros(track_count), positions[track_rows], track_count
        ),
        max_distance=max_distance,
    )

    # A track without a unique id is matched too, so that its skeleton does not go to a neighbour.
    id_counts = Counter(filter(None, tracks.ids))
    rows = []
    ids = []
    for row, match in zip(root_rows.tolist(), matches.tolist(), strict=True):
        if match >= 0 and id_counts[track_id := tracks.ids[track_rows[match]]] == 1:
            rows.append(row)
            ids.append(track_id)
    confidence = None if skeletons.confidence is None else skeletons.confidence[rows]
    return Skeletons(skeletons.stamp, ids, skeletons.joints[rows], skeletons.layout, confidence)


def _find_valid_rows(positions: Floats) -> Ints:
    """Return the indices of the `positions` (N, 2) that are finite and within range."""
    return np.flatnonzero((np.abs(positions) < MAX_COORDINATE).all(axis=1))
