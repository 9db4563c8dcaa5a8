"""Which detections count as people, and which of their coordinates are valid positions."""

import numpy as np
import pytest

from htp_ros.sources.adapters.base import is_person_class

PEOPLE = {7: (2.0, 1.0, 1.0), 12: (4.0, -1.5, 1.0)}
# The pose of an optical frame (z forward, x right, y down) at (5, 6, 1) in odom.
OPTICAL_FRAME_POSE = np.array([[0, 0, 1, 5], [-1, 0, 0, 6], [0, -1, 0, 1], [0, 0, 0, 1.0]])

for_each_detector = pytest.mark.parametrize("source", ["vision_msgs", "yolo", "zed"])


def make_labelled_fields(factory, source, *labels):
    """Return a message of `source` with one detection per label. The ids are the indices."""
    fields = factory.make_fields(source, dict.fromkeys(range(len(labels)), (2.0, 1.0, 1.0)))
    detections = fields["objects" if source == "zed" else "detections"]
    for detection, label in zip(detections, labels, strict=True):
        if source == "vision_msgs":
            detection["results"][0]["hypothesis"]["class_id"] = label
        elif source == "zed":
            detection |= {"label": label, "skeleton_available": False}
        else:
            detection["class_name"] = label
    return fields


@pytest.mark.parametrize(
    ("label", "expected"), [("", True), ("0", True), ("10", False), ("Cyclists", True)]
)
def test_person_classes_accept_numbers_spaces_and_any_case(label, expected):
    assert is_person_class(label, "0, CYCLIST,") == expected


@for_each_detector
def test_label_containing_a_person_class_word_is_a_person(factory, make_transformer, source):
    person_labels = ["human.pedestrian.adult", "Person_sitting", "PEDESTRIANS", "StandingPerson"]
    person_labels.append(" person")
    other_labels = ["vehicle.car", "humanoid", "personal_computer"]
    fields = make_labelled_fields(factory, source, *person_labels, *other_labels)
    tracks = factory.send(make_transformer(source), fields)[-1]
    assert tracks.ids == ["0", "1", "2", "3", "4"]


@for_each_detector
def test_other_classes_are_an_empty_scene_only_after_the_first_person(
    factory, make_transformer, source
):
    transformer = make_transformer(source)
    factory.send(transformer, make_labelled_fields(factory, source, "Ped", "car"))
    assert transformer.dropped_message_count == 1
    assert "'Ped', 'car'" in "".join(transformer.warnings.values())
    factory.send(transformer, make_labelled_fields(factory, source, "person"))
    assert factory.send(transformer, make_labelled_fields(factory, source, "car"))[-1].ids == []
    assert transformer.dropped_message_count == 1
    assert not transformer.warnings


def test_autoware_filters_by_the_most_probable_class(factory, make_transformer):
    fields = factory.make_fields("autoware", PEOPLE)
    bicycle = {"label": 6, "probability": 0.9}
    fields["objects"][0]["classification"].append(bicycle)
    assert factory.send(make_transformer("autoware"), fields)[0].ids == ["0" * 31 + "c"]
    transformer = make_transformer("autoware", person_classes="pedestrian,bicycle")
    assert len(factory.send(transformer, fields)[0].ids) == 2


@pytest.mark.parametrize(
    ("box_center", "box_size", "result_position", "expected_position"),
    [
        ((320, 240, 0), (80, 200, 0.01), (1, 0, 3), (1, 0, 3)),  # an OAK-D
        ((2, 1, 0), (3, 2, 0.01), (1, 0, 3), (1, 0, 3)),  # in the corner of the image
        ((0.5, 0.5, 0), (0.1, 0.4, 0), (1, 0, 3), (1, 0, 3)),  # normalised image coordinates
        ((320, 240, 0), (80, 200, 0.01), (0, 0, 0), [np.nan] * 3),
        ((320, 240, 0), (80, 200, 0), (0, 0, 0), [np.nan] * 3),
        ((320, 240, 0), (0.5, 0.5, 0), (0, 0, 0), (320, 240, 0)),  # a 2D lidar far from the origin
        ((2, 1, 0.9), (0.5, 0.5, 1.8), (2, 1, 0), (2, 1, 0.9)),
    ],
)
def test_box_in_pixels_is_not_read_as_metres(
    factory, make_transformer, box_center, box_size, result_position, expected_position
):
    transformer = make_transformer("vision_msgs")
    fields = factory.make_fields("vision_msgs", {1: box_center})
    (detection,) = fields["detections"]
    detection["bbox"]["size"] = factory.make_point(box_size)
    detection["results"][0]["pose"] = {"pose": {"position": factory.make_point(result_position)}}
    (tracks,) = factory.send(transformer, fields)
    np.testing.assert_equal(tracks.positions[0], expected_position)
    expected_counts = {"zero depth": 1} if np.isnan(expected_position[0]) else {}
    assert transformer.rejections.counts == expected_counts


@pytest.mark.parametrize("source", ["vision_msgs", "yolo", "zed", "pose_array"])
@pytest.mark.parametrize(
    ("frame", "position"), [("camera", (0, 0, 0)), ("rgb_optical", (0.3, 0.1, 0))]
)
def test_detection_with_zero_depth_is_rejected(factory, make_transformer, source, frame, position):
    transformer = make_transformer(source, lambda *_: OPTICAL_FRAME_POSE)
    fields = factory.make_fields(source, {1: position} | PEOPLE, frame=frame)
    tracks = factory.send(transformer, fields)[-1]
    assert np.isnan(tracks.positions).any(axis=1).tolist() == [True, False, False]
    assert transformer.rejections.counts == {"zero depth": 1}


def test_pose_at_the_origin_of_the_fixed_frame_is_valid(factory, make_transformer):
    fields = factory.make_fields("pose_array", {1: (0, 0, 0)})
    (tracks,) = factory.send(make_transformer("pose_array"), fields)
    assert tracks.positions.tolist() == [[0, 0, 0]]


@pytest.mark.parametrize(("scale", "is_kept"), [(0.001, False), (1000, False), (3, True)])
def test_yolo_box_of_implausible_size_is_reported_with_advice(
    factory, make_transformer, scale, is_kept
):
    transformer = make_transformer("yolo")
    fields = factory.make_fields("yolo", PEOPLE)
    for detection, box_scale in zip(fields["detections"], (scale, 1), strict=True):
        detection["bbox3d"]["size"] = factory.make_point(box_scale * np.array([0.3, 0.5, 1.8]))
    tracks = factory.send(transformer, fields)[-1]
    assert np.isfinite(tracks.positions[:, 0]).tolist() == [is_kept, True]
    reason = "person of impossible size"
    assert transformer.rejections.counts == {reason: 1}
    assert "depth_image_units_divisor" in transformer.rejections.details[reason]


def make_mediapipe_fields(factory):
    """Return MediaPipe world landmarks of an upright person: hip-relative, along optical axes."""
    joints = factory.make_body("mediapipe33", 0.0) @ OPTICAL_FRAME_POSE[:3, :3]
    return {
        "header": factory.make_header(frame="camera"),
        "layout": "mediapipe33",
        "skeletons": [{"id": "7", "xyz": joints.ravel()}],
    }


def test_root_relative_skeleton_is_rotated_but_not_translated(factory, make_transformer):
    transformer = make_transformer(lookup=lambda *_: OPTICAL_FRAME_POSE)
    (skeletons,) = factory.send(transformer, make_mediapipe_fields(factory), topic=1)
    expected_joints = factory.make_body("mediapipe33", 0.0)
    np.testing.assert_allclose(skeletons.joints[0], expected_joints, atol=1e-9)


def test_root_relative_skeleton_gives_no_track_position(factory, make_transformer):
    transformer = make_transformer("skeletons", lambda *_: OPTICAL_FRAME_POSE)
    tracks = factory.send(transformer, make_mediapipe_fields(factory))[-1]
    assert np.isnan(tracks.positions).all()
    assert transformer.rejections.counts == {"skeleton with no position": 1}
