"""The simulated errors of pose estimators."""

import numpy as np
import pytest

from htp_ros.core.skeleton.joints import JOINT_NAMES, REST_POSE
from htp_ros.core.skeleton.layouts import get_layout
from htp_ros.data.synthetic.degradation import Degradation, degrade_recording
from htp_ros.data.synthetic.pose_estimator import simulate_pose_estimator
from htp_ros.data.synthetic.simulate import simulate_crowd

PERSON_COUNT = 400
TIMES = np.arange(15) / 7
POSES = np.broadcast_to(REST_POSE, (PERSON_COUNT, len(TIMES), 22, 3))  # facing +x


def observe_rest_poses(error_level, view_angles):
    view_angles = np.broadcast_to(view_angles, PERSON_COUNT)[:, None]
    error_levels = np.full(PERSON_COUNT, error_level)
    rng = np.random.default_rng(0)
    return simulate_pose_estimator(POSES, TIMES, view_angles, error_levels, rng)


def compute_facing_errors(joints):
    right_to_left = (joints[:, :, [8, 19], :2] - joints[:, :, [4, 16], :2]).sum(axis=2)
    return np.degrees(np.angle(right_to_left @ [-1j, 1]))


def test_error_level_zero_is_exact():
    np.testing.assert_allclose(observe_rest_poses(0.0, 1.0), POSES, atol=1e-6)


def test_error_level_one_has_the_facing_errors_of_mediapipe():
    errors = compute_facing_errors(observe_rest_poses(1.0, np.linspace(0, 6.28, PERSON_COUNT)))
    assert 10 < np.median(abs(errors)) < 17
    assert 0.05 < np.mean(abs(errors) > 90) < 0.12
    errors = errors.clip(-45, 45)
    assert 0.4 < np.corrcoef(errors[:, 0], errors[:, 1])[0, 1] < 0.8
    assert np.corrcoef(errors[:, 0], errors[:, -1])[0, 1] < 0.25


def test_person_who_faces_away_is_reversed_more_often_than_one_who_faces_the_camera():
    away, towards = (
        np.mean(abs(compute_facing_errors(observe_rest_poses(1.0, angle))) > 90)
        for angle in (0.0, np.pi)
    )
    assert away > 4 * towards


def test_far_arm_is_flagged_more_often_than_the_near_arm():
    is_flagged = np.isnan(observe_rest_poses(1.0, np.pi / 2)[..., 0]).mean(axis=(0, 1))
    assert is_flagged[JOINT_NAMES.index("l_wrist")] > 2 * is_flagged[JOINT_NAMES.index("r_wrist")]


@pytest.mark.parametrize(
    ("estimator", "layout", "max_error"),
    [("depth_camera", "body34", 0.08), ("mediapipe", "mediapipe33", 0.2)],
)
def test_degraded_recording_has_the_joints_and_errors_of_its_estimator(
    estimator, layout, max_error
):
    crowd = simulate_crowd(person_count=4, duration=3.0, keep_occluded=True)
    degraded = degrade_recording(crowd, Degradation(estimator=estimator), [0]).recording
    true_joints, joints = (
        np.array([message.joints for message in recording.skeletons])
        for recording in (crowd, degraded)
    )
    is_reported = np.isfinite(joints).any(axis=(0, 1, 3))
    assert np.array_equal(is_reported, get_layout(layout).available_mask)
    assert max_error / 4 < np.nanmean(np.linalg.norm(joints - true_joints, axis=-1)) < max_error


def test_error_level_one_has_frames_in_which_the_body_is_not_upright():
    joints = observe_rest_poses(1.0, np.linspace(0, 6.28, PERSON_COUNT))
    torso_heights = (joints[:, :, [4, 8], 2] - joints[:, :, [16, 19], 2]).mean(axis=2)
    assert 0.005 < np.mean(torso_heights < 0) < 0.04
