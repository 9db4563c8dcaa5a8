"""Which person each skeleton belongs to, by id or by position."""

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints, compute_norm
from htp_ros.core.skeleton.body_root import estimate_body_roots
from htp_ros.core.window import Samples
from htp_ros.tracking.assignment import find_nearby_pairs, solve_assignment
from htp_ros.tracking.registry import BRANCH_KEY_STRIDE, ROBOT_KEY, TrackRegistry
from htp_ros.tracking.row_buffer import Rows
from htp_ros.tracking.track_samples import TrackSamples

_TIME_BIN = 0.4  # s; candidate tracks are looked up at the nearest multiple of this
_MAX_TRACK_SPEED = 3.0  # m/s, by which that look-up's radius is widened
_TIME_PENALTY_SPEED = 1.0  # m/s at which time before or after a track counts as distance


def match_roots_to_tracks(
    roots: Floats,
    times: Floats,
    message_numbers: Ints,
    tracks: TrackSamples,
    max_distance: float,
) -> Ints:
    """Return (M,) the index of each skeleton's track, or -1.

    Within a message, the matches are one to one and minimise the sum of squared distances. A
    skeleton without a match costs as much as one at `max_distance`.

    Args:
        roots: (M, 2) the finite ground position of each skeleton, in metres.
        times: (M,) their times, on the axis of `tracks`.
        message_numbers: (M,) equal for the skeletons of one message.
        tracks: The tracks, which are interpolated to each skeleton's time.
        max_distance: Exclusive limit on the metres between a skeleton and its track.
    """
    matches = np.full(len(roots), -1)
    if not len(roots) or not tracks.track_count:
        return matches
    skeleton_indices, track_indices = _find_candidate_tracks(roots, times, tracks, max_distance)
    pair_times = times[skeleton_indices]
    offsets = roots.take(skeleton_indices, axis=0) - tracks.interpolate(track_indices, pair_times)
    time_outside = np.maximum(
        tracks.start_times[track_indices] - pair_times, pair_times - tracks.end_times[track_indices]
    )
    distances = np.hypot(compute_norm(offsets), _TIME_PENALTY_SPEED * np.maximum(time_outside, 0.0))

    is_near = distances < max_distance
    skeleton_indices = skeleton_indices[is_near]
    track_indices = track_indices[is_near]
    # A track can take one skeleton from each message.
    targets = message_numbers[skeleton_indices] * tracks.track_count + track_indices
    target_indices = np.unique(targets, return_inverse=True)[1]
    gains = 1 - (distances[is_near] / max_distance) ** 2
    selected = solve_assignment(skeleton_indices, target_indices, gains)
    matches[skeleton_indices[selected]] = track_indices[selected]
    return matches


def _find_candidate_tracks(
    roots: Floats, times: Floats, tracks: TrackSamples, max_distance: float
) -> tuple[Ints, Ints]:
    """Return the skeleton indices and track indices of the pairs that may be in `max_distance`."""
    bins = np.round(times / _TIME_BIN)
    radius = max_distance + _MAX_TRACK_SPEED * float(np.abs(times - bins * _TIME_BIN).max())
    used_bins = np.unique(bins)
    target_bins = used_bins.repeat(tracks.track_count)
    target_tracks = np.tile(np.arange(tracks.track_count), len(used_bins))
    target_positions = tracks.interpolate(target_tracks, target_bins * _TIME_BIN)
    # A third coordinate keeps the bins apart, so that one search serves all of them.
    bin_spacing = 2 * radius
    skeleton_indices, target_indices, _ = find_nearby_pairs(
        np.column_stack([roots, bins * bin_spacing]),
        np.column_stack([target_positions, target_bins * bin_spacing]),
        radius,
    )
    return skeleton_indices, target_tracks[target_indices]


def assign_skeletons(
    rows: Rows,
    times: Floats,
    track_keys: Ints,
    person_indices: Ints,
    people: TrackSamples,
    registry: TrackRegistry,
    max_distance: float,
) -> Samples:
    """Return the skeletons with their person's index (-1 for none), in the fixed frame.

    Args:
        rows: M rows of `History.skeletons`.
        times: (M,) their times, on the axis of `people`.
        track_keys: (N,) the keys of the active tracks, ascending; N is at least 1.
        person_indices: (N,) each track's index in `people`, or -1.
        people: One track for each person.
        registry: The names behind the keys.
        max_distance: The limit in metres for a skeleton that is matched by position.
    """
    keys = rows["key"]
    joints = rows["joints"]
    is_root_relative = rows["is_root_relative"]
    track_indices = track_keys[:-1].searchsorted(keys)
    owners = person_indices[track_indices]
    is_unresolved = track_keys[track_indices] != keys
    split_keys = []
    if track_keys[-1] >= BRANCH_KEY_STRIDE:
        # The id of a split track does not say which of its people a skeleton belongs to.
        split_keys = (track_keys[track_keys >= BRANCH_KEY_STRIDE] % BRANCH_KEY_STRIDE).tolist()
        is_unresolved |= np.isin(keys, split_keys)

    if np.count_nonzero(is_unresolved):
        owners[is_unresolved] = -1
        positional_keys = split_keys + _find_keys_without_id(
            keys[is_unresolved], track_keys, registry
        )
        if positional_keys:
            selected = (np.isin(keys, positional_keys) & ~is_root_relative).nonzero()[0]
            robot_index = person_indices[0] if track_keys[0] == ROBOT_KEY else -1
            humans = (np.arange(people.track_count) != robot_index).nonzero()[0]
            matches = match_roots_to_tracks(
                estimate_body_roots(joints, "jta22")[selected, :2],
                times[selected],
                rows["message"][selected],
                people if robot_index < 0 else people.select_tracks(humans),
                max_distance,
            )
            owners[selected] = np.append(humans, -1)[matches]
    if np.count_nonzero(is_root_relative):
        joints = _translate_to_tracks(
            joints, is_root_relative & (owners >= 0), owners, times, people
        )
    return Samples(owners, times, joints)


def _find_keys_without_id(
    skeleton_keys: Ints, track_keys: Ints, registry: TrackRegistry
) -> list[int]:
    """Return the distinct `skeleton_keys` whose id is empty, or whose sensor's tracks have none."""
    track_names = [registry.get_name(key) for key in track_keys.tolist() if key != ROBOT_KEY]
    sensors_with_ids = {name.sensor for name in track_names if isinstance(name.label, str)}
    skeleton_names = {key: registry.get_name(key) for key in set(skeleton_keys.tolist())}
    return [
        key
        for key, name in skeleton_names.items()
        if not name.label or name.sensor not in sensors_with_ids
    ]


def _translate_to_tracks(
    joints: Floats, mask: Bools, owners: Ints, times: Floats, people: TrackSamples
) -> Floats:
    """Copy `joints` (M, 22, 3), adding their owner's position to the skeletons in `mask`."""
    rows = mask.nonzero()[0]
    owners = owners[rows]
    times = times[rows]
    time_after_end = np.maximum(times - people.end_times[owners], 0.0)
    positions = people.interpolate(owners, times)
    positions += people.velocities[owners] * time_after_end[:, None]
    translated = joints.copy()
    translated[rows, :, :2] += positions[:, None]
    return translated
