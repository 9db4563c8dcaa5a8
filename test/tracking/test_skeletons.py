"""Joint layouts, implausible joints, and the skeleton that each slot gets."""

import numpy as np
import pytest

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.limits import MAX_COORDINATE
from htp_ros.core.recording import Skeletons, Tracks
from htp_ros.core.rejections import Rejection, RejectionReason
from htp_ros.core.skeleton.body_root import center_root_relative_poses, is_root_relative
from htp_ros.core.skeleton.joints import JOINT_COUNT, JOINT_NAMES, PELVIS, REST_POSE
from htp_ros.core.skeleton.layouts import LAYOUTS
from htp_ros.forecast import Forecaster
from htp_ros.tracking.config import SkeletonConfig
from htp_ros.tracking.joint_filter import filter_joints
from htp_ros.tracking.tracker import Tracker

UTM_POSITION = np.array([5e5, 5.4e6, 312.0])
STANDING_JOINTS = REST_POSE + UTM_POSITION
LYING_POSE = REST_POSE[:, [0, 2, 1]]  # also what a sensor with y up gives for a standing person
FLOOR_POSE = REST_POSE - [0, 0, REST_POSE[:, 2].min()]  # with the ankles at z = 0
ROOT_RELATIVE_LAYOUTS = ["mediapipe33", "h36m17", "smpl24"]

# Each estimator's joint names in its own order, with "-" where the model has no such joint.
KINECT = (
    "pelvis - - neck l_clavicle l_shoulder l_elbow l_wrist - - - r_clavicle r_shoulder r_elbow "
    "r_wrist - - - l_hip l_knee l_ankle - r_hip r_knee r_ankle - head_center - - - - -"
)
ARMS = "l_shoulder r_shoulder l_elbow r_elbow l_wrist r_wrist "
LEGS = "l_hip r_hip l_knee r_knee l_ankle r_ankle "
OPENPOSE_UPPER_BODY = "- neck r_shoulder r_elbow r_wrist l_shoulder l_elbow l_wrist "
LEGS_BY_SIDE = "r_hip r_knee r_ankle l_hip l_knee l_ankle "
JOINT_ORDERS = {
    "jta22": " ".join(JOINT_NAMES),
    "coco17": "- " * 5 + ARMS + LEGS,
    "body18": OPENPOSE_UPPER_BODY + LEGS_BY_SIDE + "- " * 4,
    "body25": OPENPOSE_UPPER_BODY + "pelvis " + LEGS_BY_SIDE + "- " * 10,
    "kinect32": KINECT,
    "body34": KINECT + " - -",
    "body38": "pelvis - - - neck - - - - - l_clavicle r_clavicle " + ARMS + LEGS + "- " * 14,
    "mediapipe33": "- " * 11 + ARMS + "- " * 6 + LEGS + "- " * 4,
    "h36m17": "pelvis " + LEGS_BY_SIDE + "- neck - head_center l_shoulder l_elbow l_wrist "
    "r_shoulder r_elbow r_wrist",
    "smpl24": "pelvis l_hip r_hip - l_knee r_knee - l_ankle r_ankle - - - neck l_clavicle "
    "r_clavicle head_center " + ARMS + "- -",
}


def predict_with_skeleton(joints, layout="jta22", confidence=None):
    """Return the forecast and the rejection counts for one person at UTM_POSITION."""
    forecaster = Forecaster(ConstantVelocity())
    forecaster.observe_skeletons(1.0, ["a"], [joints], layout, confidence)
    forecaster.observe_tracks(1.0, ["a"], [UTM_POSITION])
    return forecaster.predict(), forecaster.status.rejected


def add_poses(tracker, stamp, poses, sensor=""):
    """Add a message with these `poses` 3 m apart, and return its rejections."""
    joints = np.array([np.add(pose, (3 * index, 0, 1)) for index, pose in enumerate(poses)])
    ids = [str(index) for index in range(len(poses))]
    return tracker.add_skeletons(Skeletons(stamp, ids, joints, sensor=sensor))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_maps_joints_to_model_indices(layout):
    names = JOINT_ORDERS[layout].split()
    joints = [
        UTM_POSITION if name == "-" else STANDING_JOINTS[JOINT_NAMES.index(name)] for name in names
    ]
    forecast, rejected = predict_with_skeleton(joints, layout)
    is_available = np.isin(JOINT_NAMES, names)
    expected = np.where(is_available[:, None], np.add(REST_POSE, (0, 0, UTM_POSITION[2])), np.nan)
    np.testing.assert_allclose(forecast.window.joints[0, -1], expected, atol=1e-4)
    assert forecast.visible_joint_fraction[0] == pytest.approx(is_available.mean())
    assert not rejected


def test_non_finite_low_confidence_and_distant_joints_are_missing():
    joints = STANDING_JOINTS.copy()
    joints[0, 1] = np.nan
    joints[1, 2] = np.inf
    joints[6] = 0.0
    joints[10, 2] = UTM_POSITION[2] + 5
    confidence = np.ones((1, JOINT_COUNT))
    confidence[0, 17] = 0.1
    confidence[0, 18] = np.nan
    forecast, _ = predict_with_skeleton(joints, confidence=confidence)
    is_missing = np.isnan(forecast.window.joints[0, -1])
    assert np.flatnonzero(is_missing.all(axis=1)).tolist() == [0, 1, 6, 10, 17, 18]
    assert is_missing.sum() == 18


@pytest.mark.parametrize(
    ("pose", "expected_text"),
    [
        (REST_POSE * 1000, "units"),
        (REST_POSE * 3.28, "units"),
        (REST_POSE * 0, "units"),
        (LYING_POSE, "axes"),
        (REST_POSE * (1, 1, -1), "axes"),
        (np.add(REST_POSE, (6, 0, 0)), "far from its track"),
    ],
)
def test_implausible_skeleton_is_rejected(pose, expected_text):
    forecast, rejected = predict_with_skeleton(pose + UTM_POSITION)
    assert forecast.visible_joint_fraction[0] == 0
    assert any(expected_text in reason for reason in rejected)


def test_child_and_bent_over_adult_are_accepted():
    bent_pose = REST_POSE.copy()
    bent_pose[:PELVIS] = bent_pose[:PELVIS, [2, 1, 0]]
    for pose in (REST_POSE * 0.5, bent_pose):
        forecast, _ = predict_with_skeleton(pose + UTM_POSITION)
        assert forecast.visible_joint_fraction[0] == 1


def test_head_and_ankle_alone_are_accepted():
    is_visible = np.isin(JOINT_NAMES, ("head_top", "l_ankle"))
    joints = np.where(is_visible[:, None], STANDING_JOINTS, np.nan)
    forecast, rejected = predict_with_skeleton(joints)
    assert np.isfinite(forecast.window.joints[0, -1, :, 0]).tolist() == is_visible.tolist()
    assert not rejected


def test_coordinate_limit_applies_to_each_axis_separately():
    positions = MAX_COORDINATE * np.array([[[0.9, 0.9, 0.9]], [[1.1, 0, 0]]])
    skeletons = Skeletons(0.0, ["inside", "outside"], REST_POSE + positions)
    joints = filter_joints(skeletons, 0.3, SkeletonConfig()).joints
    assert np.isfinite(joints[0]).all()
    assert np.isnan(joints[1]).all()


@pytest.mark.parametrize(("upright_count", "lying_count"), [(1, 1), (5, 1), (1, 2)])
def test_lying_people_among_upright_ones_lose_skeleton_without_rejection(
    upright_count, lying_count
):
    poses = [REST_POSE] * upright_count + [LYING_POSE] * lying_count
    tracker = Tracker()
    for stamp in np.arange(50):
        assert add_poses(tracker, stamp, poses) == []
    positions = np.array([(3.0 * index, 0) for index in range(len(poses))])
    tracker.add_tracks(Tracks(stamp, [str(index) for index in range(len(poses))], positions))
    has_skeleton = np.isfinite(tracker.get_tracks(stamp).window.joints[:, -1, PELVIS, 0])
    assert has_skeleton.tolist() == [True] * upright_count + [False] * lying_count


def test_lying_person_in_separate_message_is_not_reported():
    tracker = Tracker()
    for stamp in np.arange(100) / 2:
        assert add_poses(tracker, stamp, [REST_POSE]) == []
        assert add_poses(tracker, stamp + 0.01, [LYING_POSE]) == []


def test_only_person_is_reported_only_after_lying_for_several_seconds():
    tracker = Tracker()
    reported_stamps = [
        stamp
        for stamp in np.arange(-100, 100) / 5
        if add_poses(tracker, stamp, [REST_POSE if stamp < 0 else LYING_POSE])
    ]
    assert 5 < min(reported_stamps) < 15


def test_wrong_axes_are_reported_for_each_sensor_separately():
    tracker = Tracker()
    expected = [Rejection(RejectionReason.SKELETON_NOT_UPRIGHT)]
    for stamp in np.arange(10) / 10:
        assert add_poses(tracker, stamp, [REST_POSE] * 5, sensor="front") == []
        assert add_poses(tracker, stamp, [LYING_POSE], sensor="rear") == expected


def test_wrong_axes_are_reported_at_once_when_whole_group_tilts():
    tracker = Tracker()
    for stamp in np.arange(10) / 10:
        add_poses(tracker, stamp, [REST_POSE] * 2)
    expected = [Rejection(RejectionReason.SKELETON_NOT_UPRIGHT, 2)]
    assert add_poses(tracker, 1.0, [LYING_POSE] * 2) == expected


def test_slot_gets_nearest_skeleton_up_to_stamp_in_any_arrival_order():
    forecaster = Forecaster(ConstantVelocity())
    for stamp in (0.0, 0.4, 0.8):
        forecaster.observe_tracks(stamp, ["a"], [UTM_POSITION])
    for stamp in (0.81, 0.7, 0.3, 0.45, 0.55):
        joints = np.add(STANDING_JOINTS, (stamp, 0, 0))  # The x offset identifies the message.
        forecaster.observe_skeletons(stamp, ["a"], [joints], "jta22")
    pelvis_x = forecaster.predict().window.joints[0, -3:, PELVIS, 0]
    np.testing.assert_allclose(pelvis_x, [np.nan, 0.45, 0.7], atol=1e-6)


def test_skeleton_neither_advances_time_nor_creates_person():
    forecaster = Forecaster(ConstantVelocity())
    forecaster.observe_tracks(1.0, ["a"], [UTM_POSITION])
    for stamp in (1.0, 2.0, 900.0, 901.0):
        forecaster.observe_skeletons(stamp, ["b"], [STANDING_JOINTS], "jta22")
    forecast = forecaster.predict()
    assert forecast.stamp == 1.0
    assert forecast.ids == ["a"]


def test_skeletons_without_ids_are_matched_one_to_one_despite_common_offset():
    tracker = Tracker()
    tracker.add_tracks(Tracks(0.0, ["a", "b"], np.array([[0.0, 0.0], [0.5, 0.0]])))
    pelvises = np.array([[0.8, 0, 0.9], [0.3, 0, 0.9]])
    tracker.add_skeletons(Skeletons(0.0, ["", ""], REST_POSE + pelvises[:, None]))
    pelvis_offsets = tracker.get_tracks(0.0).window.joints[:, -1, PELVIS, 0]
    np.testing.assert_allclose(pelvis_offsets, [0.3, 0.3], atol=1e-6)


@pytest.mark.parametrize("layout", ROOT_RELATIVE_LAYOUTS)
@pytest.mark.parametrize("pose", [REST_POSE, FLOOR_POSE], ids=["hip_centered", "on_floor"])
@pytest.mark.parametrize("start_position", [UTM_POSITION, (-2, 0.5, 0)], ids=["far", "near"])
def test_root_relative_pose_is_translated_to_its_track(layout, pose, start_position):
    forecaster = Forecaster(ConstantVelocity())
    for stamp in np.arange(9) * 0.4:
        forecaster.observe_skeletons(stamp, ["a"], [LAYOUTS[layout].from_model(pose)], layout)
        forecaster.observe_tracks(stamp, ["a"], [np.add(start_position, (stamp, 0, 0))])
    window = forecaster.predict().window
    knee = JOINT_NAMES.index("l_knee")
    knee_offsets = window.joints[0, :, knee, :2] - window.track[0]
    np.testing.assert_allclose(knee_offsets, [REST_POSE[knee, :2]] * 9, atol=1e-5)
    assert not forecaster.status.rejected


@pytest.mark.parametrize("layout", ROOT_RELATIVE_LAYOUTS)
@pytest.mark.parametrize("offset", [(0.1, 0, 0), (0, 0, 3)], ids=["near_origin", "on_optical_axis"])
def test_positioned_pose_near_z_axis_is_not_root_relative(layout, offset):
    joints = LAYOUTS[layout].from_model(np.add([FLOOR_POSE], offset))
    assert not is_root_relative(joints, layout).any()


def test_centering_moves_only_root_relative_poses_on_floor():
    positioned_pose = np.add(FLOOR_POSE, (2, 0, 0))
    layout = LAYOUTS["h36m17"]
    joints = layout.from_model(np.array([FLOOR_POSE, REST_POSE, positioned_pose]))
    centered, is_relative = center_root_relative_poses(joints, layout.name)
    expected = layout.from_model(np.array([REST_POSE, REST_POSE, positioned_pose]))
    np.testing.assert_allclose(centered, expected, atol=1e-12)
    assert is_relative.tolist() == [True, True, False]
