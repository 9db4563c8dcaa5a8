"""Each simulated sensor fault has the stated size, and changes nothing else."""

from dataclasses import replace

import numpy as np
import pytest

from htp_ros.core.errors import InputError
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.recording import Recording, Skeletons, Tracks
from htp_ros.core.skeleton.joints import BODY_PARTS, PELVIS, REST_POSE
from htp_ros.core.skeleton.layouts import LAYOUTS
from htp_ros.data.synthetic.degradation import Degradation, degrade_recording

IDS = [str(person) for person in range(40)]
STAMPS = np.arange(100) / 10
# Person i walks along y = i at 1 m/s, and each has a different body size.
POSITIONS = np.stack(np.broadcast_arrays(STAMPS[:, None], np.arange(40), 1.0), axis=-1)
JOINTS = POSITIONS[:, :, None] + REST_POSE * np.linspace(0.8, 1.2, 40)[:, None, None]
CROWD = Recording(
    "crowd",
    [Tracks(stamp, IDS, POSITIONS[frame]) for frame, stamp in enumerate(STAMPS.tolist())],
    [Skeletons(stamp, IDS, JOINTS[frame]) for frame, stamp in enumerate(STAMPS.tolist())],
)


def degrade_crowd(seed=0, **faults):
    return degrade_recording(CROWD, Degradation(**faults), [seed]).recording


def stack_positions(recording):
    return np.array([message.positions for message in recording.tracks])


def stack_joints(recording):
    return np.array([message.joints for message in recording.skeletons])


def test_default_degradation_returns_the_recording_unchanged():
    assert degrade_crowd() is CROWD


def test_skeletons_none_removes_all_skeletons():
    assert degrade_crowd(skeletons="none").skeletons == []


def test_seed_determines_the_noise():
    first, repeated, other = (stack_positions(degrade_crowd(seed, noise=0.1)) for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("fault, expected_correlation", [("noise", 0.0), ("drift", np.exp(-0.5))])
def test_noise_has_its_std_and_autocorrelation_and_moves_the_skeleton(fault, expected_correlation):
    noisy = degrade_crowd(**{fault: 0.2})
    noise = stack_positions(noisy) - POSITIONS
    assert noise[..., :2].std() == pytest.approx(0.2, rel=0.1)
    assert not noise[..., 2].any()
    half_second_correlation = np.corrcoef(noise[5:].ravel(), noise[:-5].ravel())[0, 1]
    assert half_second_correlation == pytest.approx(expected_correlation, abs=0.1)
    assert np.allclose(stack_joints(noisy) - JOINTS, noise[:, :, None])


@pytest.mark.parametrize("kind", ["random", "consistent", "body_part"])
def test_mask_has_its_ratio_and_pattern(kind):
    is_masked = np.isnan(stack_joints(degrade_crowd(mask=kind, mask_ratio=0.5))).all(axis=-1)
    assert is_masked.mean() == pytest.approx(0.5, abs=0.05)
    assert (is_masked == is_masked[0]).all() == (kind != "random")
    masks_whole_parts = all(
        (is_masked[..., part] == is_masked[..., part[:1]]).all() for part in BODY_PARTS.values()
    )
    assert masks_whole_parts == (kind == "body_part")


def test_wrong_joints_are_displaced_and_not_masked():
    errors = stack_joints(degrade_crowd(wrong_joints=0.25)) - JOINTS
    is_displaced = errors.any(axis=-1)
    assert is_displaced.mean() == pytest.approx(0.25, abs=0.01)
    assert errors[is_displaced].std() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_layout_conversion_preserves_the_joints_of_the_layout(layout):
    recording = degrade_crowd(layout=layout.name)
    joints = layout.to_model(stack_joints(recording))
    assert recording.skeletons[0].layout == layout.name
    assert np.array_equal(joints[:, :, layout.available_mask], JOINTS[:, :, layout.available_mask])


def test_skeleton_of_another_person_is_positioned_on_the_track():
    joints = stack_joints(degrade_crowd(skeletons="other"))
    assert np.allclose(joints[:, :, PELVIS], POSITIONS)
    head_heights = joints[:, :, 0, 2]
    assert not np.isclose(head_heights, JOINTS[:, :, 0, 2]).any()


def test_missed_detection_also_removes_its_skeleton():
    recording = degrade_crowd(missed=0.3)
    assert np.mean([len(message.ids) for message in recording.tracks]) == pytest.approx(28, abs=1)
    for tracks, skeletons in zip(recording.tracks, recording.skeletons, strict=True):
        assert tracks.ids == skeletons.ids == [f"{y:.0f}" for y in tracks.positions[:, 1]]


def test_id_switches_swap_neighbors_at_the_requested_rate():
    degraded = degrade_recording(CROWD, Degradation(id_switches=0.25), [0])
    assert sum(map(len, degraded.switches.values())) == pytest.approx(2 * 100, rel=0.3)
    last = degraded.recording.tracks[-1]
    assert last.ids == [degraded.get_reported_id(true_id, last.stamp) for true_id in IDS] != IDS
    assert set(last.ids) == set(IDS)
    assert degraded.recording.skeletons[-1].ids == last.ids


def test_no_ids_also_shuffles_the_rows():
    recording = degrade_crowd(no_ids=True)
    messages = recording.merge_messages()
    assert {person_id for message in messages for person_id in message.ids} == {""}
    y = stack_positions(recording)[..., 1]
    assert (np.sort(y) == POSITIONS[..., 1]).all()
    assert (y == POSITIONS[..., 1]).mean() < 0.1


def test_false_detections_have_unique_ids_and_the_requested_rate_near_people():
    tracks = degrade_crowd(false_detections=2.0).tracks
    false_ids = [false_id for message in tracks for false_id in message.ids[40:]]
    false_positions = np.concatenate([message.positions[40:] for message in tracks])
    assert len(set(false_ids) - set(IDS)) == len(false_ids) == pytest.approx(200, rel=0.2)
    assert false_positions.mean(axis=0) == pytest.approx([5, 19.5, 1], rel=0.15)


def test_noise_is_independent_between_sensors_and_between_detections_without_ids():
    messages = []
    for message in CROWD.tracks:
        messages.append(replace(message, sensor="front"))
        messages.append(replace(message, ids=[""] * 40, sensor="lidar"))
    degradation = Degradation(noise=0.1, id_switches=1.0)
    degraded = degrade_recording(Recording("two sensors", messages), degradation, [0]).recording
    assert [message.sensor for message in degraded.tracks] == ["front", "lidar"] * 100
    front_noise = stack_positions(degraded)[0::2] - POSITIONS
    lidar_noise = stack_positions(degraded)[1::2] - POSITIONS
    assert lidar_noise[..., 0].std(axis=1).mean() == pytest.approx(0.1, rel=0.1)
    assert abs(np.corrcoef(front_noise.ravel(), lidar_noise.ravel())[0, 1]) < 0.1
    assert set(degraded.tracks[-1].ids) == {""}


@pytest.mark.parametrize("rate", [5, 30])
def test_faults_preserve_the_map_and_its_frame(rate):
    degradation = Degradation(
        noise=0.1, rate=rate, missed=0.1, id_switches=1, no_ids=True, false_detections=1
    )
    occupancy_map = OccupancyMap(np.zeros((2, 2), np.int8), 1.0, (0, 0, 0))
    map_frame = (1.0, 2.0, 0.5)
    tracks = [replace(message, map_frame=map_frame) for message in CROWD.tracks]
    recording = replace(CROWD, tracks=tracks, map=occupancy_map, map_frame=map_frame)
    degraded = degrade_recording(recording, degradation, [0]).recording
    assert degraded.map is occupancy_map
    assert {degraded.map_frame, *(message.map_frame for message in degraded.tracks)} == {map_frame}


@pytest.mark.parametrize("rate", [2.5, 30])
def test_resampling_gives_the_requested_rate_on_the_same_paths(rate):
    recording = degrade_crowd(rate=rate)
    stamps = [message.stamp for message in recording.tracks]
    assert np.diff(stamps) == pytest.approx(1 / rate)
    assert [message.positions[3, 0] for message in recording.tracks] == pytest.approx(stamps)


@pytest.mark.parametrize("name, value", [("noise", -1.0), ("mask_ratio", 60.0), ("mask", "left")])
def test_error_names_the_invalid_field_and_value(name, value):
    with pytest.raises(InputError, match=f"^{name} must be .*{value}"):
        Degradation(**{name: value})
