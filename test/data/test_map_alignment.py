"""Aligning people with the map while the localiser is briefly wrong, drifts or relocalises."""

import numpy as np
import pytest

from htp_ros.core.geometry import compose_poses, invert_pose, transform_points
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.recording import Recording, Tracks
from htp_ros.data.map_alignment import MapAlignment, align_recording_to_map, estimate_map_frame

STAMPS = 100.3 + np.arange(400) / 10
BASE_POSE = (60.0, -40.0, np.pi - 0.01)  # far from the origin, and near the wrap-around of yaw
EMPTY_MAP = OccupancyMap.from_cells(np.zeros((2, 2)), 1.0, (0, 0, 0))
# One person's path in the map's frame.
MAP_POSITIONS = np.column_stack([50 + 3 * np.cos(STAMPS / 3), 20 + 3 * np.sin(STAMPS / 3)])


def make_localised_recording(true_poses, reported_poses):
    """Return the walk as odometry shows it, with `reported_poses` as the localiser's output."""
    tracks = [
        Tracks(stamp, ["a"], transform_points(position[None], true_pose), map_frame=reported_pose)
        for stamp, position, true_pose, reported_pose in zip(
            STAMPS, MAP_POSITIONS, true_poses, reported_poses, strict=True
        )
    ]
    map_frame = estimate_map_frame(tracks)
    return Recording("", tracks, map=EMPTY_MAP.transform(map_frame), map_frame=map_frame)


def get_positions(recording):
    return np.concatenate([tracks.positions for tracks in recording.tracks])


def compute_map_errors(recording, aligned_positions):
    """Return the distance of each position, as `recording.map` shows it, from the true one."""
    positions = transform_points(aligned_positions, invert_pose(recording.map.origin))
    return np.linalg.norm(positions - MAP_POSITIONS, axis=1)


@pytest.mark.parametrize("first_bad_index", [0, 200, 390])
def test_one_second_of_wrong_localisation_moves_nothing(first_bad_index):
    reported_poses = [BASE_POSE] * len(STAMPS)
    wrong_pose = compose_poses(BASE_POSE, (2.0, 1.0, 0.3))
    reported_poses[first_bad_index : first_bad_index + 10] = [wrong_pose] * 10
    recording = make_localised_recording([BASE_POSE] * len(STAMPS), reported_poses)
    positions = get_positions(recording)
    assert compute_map_errors(recording, positions).max() < 1e-6
    assert MapAlignment(recording).align_points(positions, STAMPS) == pytest.approx(positions)


def test_odometry_drift_is_followed_without_jumps():
    poses = [compose_poses(BASE_POSE, (0.05 * time, 0.0, 0.001 * time)) for time in STAMPS - 100]
    recording = make_localised_recording(poses, poses)
    assert compute_map_errors(recording, get_positions(recording)).max() > 0.5
    (aligned,) = align_recording_to_map(recording)
    errors = compute_map_errors(aligned, get_positions(aligned))
    assert errors.max() < 0.15
    assert np.median(errors) < 0.01
    assert np.linalg.norm(np.diff(get_positions(aligned), axis=0), axis=1).max() < 0.11


def test_relocalisation_splits_the_recording_so_that_no_track_jumps():
    wrong_pose = compose_poses(BASE_POSE, (2.0, 0.0, 0.0))
    reported_poses = [wrong_pose] * 150 + [BASE_POSE] * 250
    recording = make_localised_recording([BASE_POSE] * len(STAMPS), reported_poses)
    parts = align_recording_to_map(recording)
    assert [len(part.tracks) for part in parts] == pytest.approx([150, 250], abs=5)
    for part in parts:
        assert part.map == recording.map
        assert np.linalg.norm(np.diff(get_positions(part), axis=0), axis=1).max() < 0.11


def test_recording_without_a_localiser_is_unchanged():
    recording = Recording("", [Tracks(100.0, ["a"], MAP_POSITIONS[:1])], map=EMPTY_MAP)
    (aligned,) = align_recording_to_map(recording)
    assert aligned is recording
    assert MapAlignment(recording).align_points(MAP_POSITIONS, STAMPS) is MAP_POSITIONS
