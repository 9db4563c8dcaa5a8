"""Each source's messages after real serialisation, including the quirks of their producers."""

import math

import numpy as np
import pytest

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.limits import MAX_PEOPLE_IN_MESSAGE
from htp_ros.forecast import Forecaster
from htp_ros.sources.adapters import SOURCES
from htp_ros.sources.adapters.zed_cdr import deserialize_objects

PEOPLE = {7: (2.0, 1.0, 1.0), 12: (4.0, -1.5, 1.0)}  # id -> pelvis
POSITIONS = np.array(list(PEOPLE.values()))
LAYOUT_BY_SOURCE = {"skeletons": "jta22", "zed": "body38", "yolo": "coco17", "kinect": "kinect32"}
# The pose of an optical frame (z forward, x right, y down) 1 m above the origin of odom.
OPTICAL_FRAME_POSE = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 1], [0, 0, 0, 1.0]])
JTA22_PELVIS_INDEX = 15

# test_hri.py covers `hri`, whose messages have no positions.
for_each_source = pytest.mark.parametrize("source", [name for name in SOURCES if name != "hri"])


@pytest.mark.parametrize(
    ("source", "expected_hash"),
    [
        ("zed", "0945160ef044aa44b86c8b0e5ae4ed5a8823259eafb37d67e9809efd589d3952"),
        ("yolo", "719290b4e201b2b6f9aa59f01215bc15b774e7b822f7f6d931d68e5ba6354a6a"),
        ("vision_msgs", "793f5eab9595ac1c0da07873cc859db42eae51f0ee76056db8562515d830e018"),
        ("people_msgs", "9ea98a5e58f833a9532957bca23a6b8006a12885d5a16c8ca41dd901d10c33b6"),
        ("hri", "7e0812d1ac945c98fd3e393568d581ad0ab567f37b24eff633eab778c1bfe62d"),
        ("autoware", "3559bd4e62ce8a4d96e32720c02bbe656cc090bb2b3f3f91f52a7c3ab095417a"),
    ],
)
def test_message_definition_has_the_type_hash_of_the_real_package(factory, source, expected_hash):
    assert factory.store.hash_rihs01(SOURCES[source][0].message_type) == f"RIHS01_{expected_hash}"


@for_each_source
def test_people_are_transformed_to_the_fixed_frame_with_their_ids(
    factory, make_transformer, source
):
    pose_by_frame = {"camera": OPTICAL_FRAME_POSE}
    transformer = make_transformer(source, lambda frame, stamp_ns: pose_by_frame.get(frame))
    fields = factory.make_fields(source, PEOPLE, frame="camera")
    *skeleton_events, tracks = factory.send(transformer, fields)
    assert tracks.stamp == 100.0
    assert list(tracks.ids) == [factory.get_expected_id(source, person_id) for person_id in PEOPLE]
    np.testing.assert_allclose(tracks.positions, [[1, -2, 0], [1, -4, 2.5]], atol=1e-6)
    expected_layouts = [LAYOUT_BY_SOURCE[source]] if source in LAYOUT_BY_SOURCE else []
    assert [skeletons.layout for skeletons in skeleton_events] == expected_layouts
    for skeletons in skeleton_events:
        camera_joints = factory.make_body(skeletons.layout, PEOPLE[12])
        expected_joints = camera_joints @ OPTICAL_FRAME_POSE[:3, :3].T + OPTICAL_FRAME_POSE[:3, 3]
        np.testing.assert_allclose(skeletons.joints[1], expected_joints, atol=1e-6)
    assert not transformer.rejections.counts


@pytest.mark.parametrize("source", LAYOUT_BY_SOURCE)
def test_forecaster_accepts_the_skeletons(factory, make_transformer, source):
    transformer = make_transformer(source)
    forecaster = Forecaster(ConstantVelocity())
    for stamp in (100.0, 100.4):
        for event in factory.send(transformer, factory.make_fields(source, PEOPLE, stamp)):
            forecaster.observe(event)
    assert (forecaster.predict().visible_joint_fraction > 0.5).all()
    assert not forecaster.status.rejected


@for_each_source
def test_message_without_people_is_an_empty_scene(factory, make_transformer, source):
    tracks = factory.send(make_transformer(source), factory.make_fields(source, {}), now=100.0)[-1]
    assert (tracks.stamp, tracks.positions.shape) == (100.0, (0, 3))


@for_each_source
@pytest.mark.parametrize("invalid_value", [math.nan, math.inf])
@pytest.mark.filterwarnings("error")
def test_non_finite_position_keeps_its_row_and_affects_no_other(
    factory, make_transformer, source, invalid_value
):
    fields = factory.make_fields(source, {3: (invalid_value,) * 3} | PEOPLE, frame="camera")
    tracks = factory.send(make_transformer(source, lambda *_: np.eye(4)), fields)[-1]
    assert not np.isfinite(tracks.positions[0]).any()
    np.testing.assert_allclose(tracks.positions[1:], POSITIONS, atol=1e-6)


@for_each_source
@pytest.mark.parametrize(
    ("header_values", "reason"), [({"stamp": 0}, "zero stamp"), ({"frame": ""}, "empty frame")]
)
def test_message_without_stamp_or_frame_is_rejected(
    factory, make_transformer, source, header_values, reason
):
    transformer = make_transformer(source, lambda *_: np.eye(4))
    fields = factory.make_fields(source, PEOPLE, **header_values)
    assert factory.send(transformer, fields, now=100.0) == []
    assert transformer.rejections.counts == {reason: 1}
    assert transformer.dropped_message_count == 1


@for_each_source
def test_message_over_the_person_limit_is_rejected(factory, make_transformer, source):
    transformer = make_transformer(source)
    topic = SOURCES[source][0]
    message = factory.make_message(topic.message_type, factory.make_fields(source, {1: (1, 1, 1)}))
    (entries,) = (value for value in vars(message).values() if isinstance(value, list))
    entries *= MAX_PEOPLE_IN_MESSAGE + 1
    assert transformer.add_message(topic, message, 0.0) == []
    assert transformer.rejections.counts == {"too many people": 1}


def test_skeleton_with_wrong_joint_count_is_rejected_with_both_counts(factory, make_transformer):
    transformer = make_transformer()
    fields = factory.make_fields("skeletons", PEOPLE)
    fields["skeletons"][0]["xyz"] = np.zeros(17 * 3)
    fields["skeletons"][1]["confidence"] = [0.5] * 22
    (skeletons,) = factory.send(transformer, fields, topic=1)
    assert (skeletons.ids, skeletons.confidence.tolist()) == (["12"], [[0.5] * 22])
    assert "22 joints, but a skeleton has 17" in transformer.rejections.details["wrong joint count"]


def test_unknown_layout_lists_the_supported_layouts_and_drops_no_tracks(factory, make_transformer):
    transformer = make_transformer()
    fields = factory.make_fields("skeletons", PEOPLE) | {"layout": "x"}
    assert factory.send(transformer, fields, topic=1) == []
    assert "coco17" in transformer.rejections.details["unknown layout"]
    assert transformer.dropped_message_count == 0


@pytest.mark.parametrize("hidden_joints", [[15], [15, 16], [2, *range(11, 22)]])
def test_hidden_pelvis_does_not_move_the_track(factory, make_transformer, hidden_joints):
    fields = factory.make_fields("skeletons", PEOPLE)
    fields["skeletons"][0]["xyz"].reshape(-1, 3)[hidden_joints] = np.nan
    _, tracks = factory.send(make_transformer("skeletons"), fields)
    np.testing.assert_allclose(tracks.positions[:, :2], POSITIONS[:, :2])


def test_pelvis_with_zero_confidence_does_not_move_the_track(factory, make_transformer):
    fields = factory.make_fields("skeletons", PEOPLE)
    skeleton = fields["skeletons"][0]
    skeleton["xyz"].reshape(-1, 3)[JTA22_PELVIS_INDEX] = 0.0
    skeleton["confidence"] = [1.0] * 22
    skeleton["confidence"][JTA22_PELVIS_INDEX] = 0.0
    _, tracks = factory.send(make_transformer("skeletons"), fields)
    np.testing.assert_allclose(tracks.positions, POSITIONS)


@pytest.mark.parametrize(("body_format", "layout"), [(0, "body18"), (1, "body34"), (2, "body38")])
def test_zed_layout_follows_body_format_and_zero_keypoints_are_missing(
    factory, make_transformer, body_format, layout
):
    joints = factory.make_body(layout, PEOPLE[7])
    joints[3] = np.nan
    joints[5] = 0.0
    fields = factory.make_fields("zed", {7: PEOPLE[7]})
    skeleton_3d = {"keypoints": [{"kp": joint} for joint in joints]}
    fields["objects"][0] |= {"body_format": body_format, "skeleton_3d": skeleton_3d}
    skeletons, _ = factory.send(make_transformer("zed"), fields)
    joints[5] = np.nan
    assert skeletons.layout == layout
    np.testing.assert_allclose(skeletons.joints, [joints], atol=1e-6)


def test_zed_tracking_state_determines_id_and_observed(factory, make_transformer):
    fields = factory.make_fields("zed", {state + 10: (state + 1.0, 0, 1) for state in range(4)})
    for tracking_state, zed_object in enumerate(fields["objects"]):
        zed_object["tracking_state"] = tracking_state
    skeletons, tracks = factory.send(make_transformer("zed"), fields)
    assert tracks.ids == ["", "11", "12", "13"]
    assert tracks.observed.tolist() == [True, True, False, False]
    assert skeletons.ids == ["", "11"]


def test_zed_object_detection_gives_only_people(factory, make_transformer):
    fields = factory.make_fields("zed", PEOPLE)
    for zed_object, label in zip(fields["objects"], ("Vehicle", "Person"), strict=True):
        zed_object |= {"label": label, "skeleton_available": False}
    skeletons, tracks = factory.send(make_transformer("zed"), fields)
    assert (skeletons.ids, tracks.ids) == ([], ["12"])


def test_zed_body_with_unknown_format_keeps_its_track(factory, make_transformer):
    transformer = make_transformer("zed")
    fields = factory.make_fields("zed", PEOPLE)
    fields["objects"][0]["body_format"] = 3
    skeletons, tracks = factory.send(transformer, fields)
    assert (skeletons.ids, tracks.ids) == (["12"], ["7", "12"])
    assert transformer.rejections.counts == {"unknown layout": 1}


@pytest.mark.parametrize("string_length", range(5))
def test_zed_fast_deserializer_equals_generic_deserializer(
    factory, make_transformer, string_length
):
    fields = factory.make_fields("zed", PEOPLE | {300: (1, 2, 3)}, frame="c" * string_length + "é")
    fields["objects"][0] |= {"label": "x" * string_length, "tracking_state": 2, "action_state": 1}
    fields["objects"][1] |= {"sublabel": "y" * string_length, "body_format": 1}
    fields["objects"][2] |= {"label": "Person", "skeleton_available": False}
    transformer = make_transformer("zed", lambda *_: OPTICAL_FRAME_POSE)
    (topic,) = SOURCES["zed"]
    fast_message = deserialize_objects(factory.serialize(topic.message_type, fields))
    events = transformer.add_message(topic, fast_message, 0.0)
    expected_events = factory.send(transformer, fields)
    np.testing.assert_equal(list(map(vars, events)), list(map(vars, expected_events)))


def test_zed_fast_deserializer_returns_none_for_another_layout(factory):
    data = factory.serialize(SOURCES["zed"][0].message_type, factory.make_fields("zed", PEOPLE))
    truncated = [data[:size] for size in range(0, len(data), 7)]
    extended = data + bytes(4)
    big_endian = b"\0\0" + data[2:]
    for other_data in (*truncated, extended, big_endian):
        assert deserialize_objects(other_data) is None


def test_yolo_omitted_and_zero_depth_keypoints_are_missing(factory, make_transformer):
    fields = factory.make_fields("yolo", PEOPLE)
    first_keypoints = fields["detections"][0]["keypoints3d"]["data"]
    second_keypoints = fields["detections"][1]["keypoints3d"]["data"]
    camera_position = factory.make_point((0.2, 0.0, 1.1))
    first_keypoints[9]["point"] = camera_position
    second_keypoints[16]["point"] = camera_position
    del first_keypoints[5], first_keypoints[0]
    skeletons, _ = factory.send(make_transformer("yolo"), fields)
    missing_indices = np.argwhere(np.isnan(skeletons.joints[..., 0]))
    assert missing_indices.tolist() == [[0, 0], [0, 5], [0, 9], [1, 16]]
    assert skeletons.confidence[0, 1] == 0.9


def test_yolo_keeps_only_people_and_needs_no_keypoints(factory, make_transformer):
    fields = factory.make_fields("yolo", PEOPLE)
    fields["detections"][0]["class_name"] = "chair"
    del fields["detections"][1]["keypoints3d"]
    skeletons, tracks = factory.send(make_transformer("yolo"), fields)
    assert (skeletons.ids, tracks.ids) == ([], ["12"])


@pytest.mark.parametrize("keypoint_id", [0, 18])
def test_yolo_keypoint_id_outside_coco17_drops_only_the_skeleton(
    factory, make_transformer, keypoint_id
):
    transformer = make_transformer("yolo")
    fields = factory.make_fields("yolo", PEOPLE)
    fields["detections"][0]["keypoints3d"]["data"][0]["id"] = keypoint_id
    skeletons, tracks = factory.send(transformer, fields)
    assert (skeletons.ids, tracks.ids) == (["12"], ["7", "12"])
    assert transformer.rejections.counts == {"wrong joint count": 1}


def test_vision_msgs_uses_the_best_class_and_keeps_unlabelled_detections(factory, make_transformer):
    fields = factory.make_fields("vision_msgs", PEOPLE)
    fields["detections"][0]["results"].append({"hypothesis": {"class_id": "car", "score": 0.9}})
    fields["detections"][1]["results"] = []
    assert factory.send(make_transformer("vision_msgs"), fields)[0].ids == ["12"]


def test_vision_msgs_falls_back_to_result_pose_and_detection_header(factory, make_transformer):
    fields = factory.make_fields("vision_msgs", PEOPLE)
    header = fields.pop("header")
    for detection in fields["detections"]:
        detection["results"][0]["pose"] = {"pose": detection.pop("bbox")["center"]}
        detection["header"] = header
    (tracks,) = factory.send(make_transformer("vision_msgs"), fields)
    assert (tracks.stamp, tracks.positions.tolist()) == (100.0, POSITIONS.tolist())


def test_vision_msgs_numeric_classes_are_rejected_until_configured(factory, make_transformer):
    transformer = make_transformer("vision_msgs")
    fields = factory.make_fields("vision_msgs", PEOPLE)
    for class_number, detection in enumerate(fields["detections"]):
        detection["results"][0]["hypothesis"]["class_id"] = str(class_number)
    assert factory.send(transformer, fields) == []
    assert "person_classes" in transformer.rejections.details["unnamed class"]
    assert factory.send(make_transformer("vision_msgs", person_classes="1"), fields)[0].ids == [
        "12"
    ]


def test_vision_msgs_detection_in_another_frame_becomes_nan(factory, make_transformer):
    fields = factory.make_fields("vision_msgs", PEOPLE | {1: (9, 9, 9)})
    fields["detections"][2]["header"] = factory.make_header(frame="lidar")
    (tracks,) = factory.send(make_transformer("vision_msgs"), fields)
    np.testing.assert_equal(tracks.positions, [*POSITIONS, [np.nan] * 3])


def test_hunavsim_id_comes_from_the_tag_and_z_is_ignored(factory, make_transformer):
    fields = factory.make_fields("people_msgs", {7: (2.0, 1.0, 3.1)})
    fields["people"][0] |= {"name": "", "tagnames": ["group_id", "id"], "tags": ["-1", "5"]}
    (tracks,) = factory.send(make_transformer("people_msgs"), fields)
    assert (tracks.ids, tracks.positions.tolist()) == (["5"], [[2, 1, 0]])


def test_kinect_empty_array_is_stamped_with_the_previous_latency(factory, make_transformer):
    transformer = make_transformer("kinect")
    factory.send(transformer, factory.make_fields("kinect", PEOPLE, 100.0), ros_time=100.25)
    _, tracks = factory.send(transformer, {}, ros_time=100.45)
    assert tracks.stamp == pytest.approx(100.2)


def test_kinect_body_from_an_older_sdk_keeps_its_track(factory, make_transformer):
    transformer = make_transformer("kinect")
    fields = factory.make_fields("kinect", PEOPLE)
    del fields["markers"][26:32]
    skeletons, tracks = factory.send(transformer, fields)
    assert (skeletons.ids, tracks.positions.tolist()) == (["12"], POSITIONS.tolist())
    assert "32 joints, but a body has 26" in transformer.rejections.details["wrong joint count"]
