"""Bags of the supported trackers, with TF, read without ROS.

A bag entry is (receive time, topic, message type, fields), as `write_test_bag` takes it.
"""

import math

import numpy as np
import pytest

from htp_ros.core.errors import InputError
from htp_ros.data.read import ReadOptions, read_recording, read_recordings
from htp_ros.sources.adapters import SOURCES

TF_TYPE = "tf2_msgs/msg/TFMessage"
PERSON_POSITION = np.array([4.0, 1.0, 0.9])  # in odom
CAMERA_POSITION = np.array([0.2, 0, 0.5])  # in base_link


def get_message_type(source):
    return SOURCES[source][0].message_type


def make_entry(factory, topic, source, stamp=100.0, frame="odom", people=None):
    """Return a bag entry of `source` that is received at `stamp`; by default of one person."""
    people = {3: PERSON_POSITION} if people is None else people
    return stamp, topic, get_message_type(source), factory.make_fields(source, people, stamp, frame)


def make_drive_entries(factory, source, namespace="", reset_stamp=math.inf, tf_clock_offset=0.0):
    """Return a robot that drives and turns past a standing person. TF is at 10 Hz, 20 ms late.

    Args:
        factory: Builds the messages.
        source: The type of the tracker.
        namespace: The prefix of all topics.
        reset_stamp: When the odometry jumps back by 4 m.
        tf_clock_offset: Seconds that are added to the stamps on /tf.
    """

    def compute_robot_pose(stamp):
        drive_time = stamp - 100 - (5 if stamp >= reset_stamp else 0)
        return np.array([0.8 * drive_time, 0, 0]), 0.9 * (stamp - 100)

    mount = factory.make_tf_fields(1, "base_link", "camera", CAMERA_POSITION)
    entries = [(99, f"{namespace}/tf_static", TF_TYPE, mount)]
    for stamp in 100 + np.arange(21) / 10:
        pose = compute_robot_pose(stamp)
        fields = factory.make_tf_fields(stamp + tf_clock_offset, "odom", "base_link", *pose)
        entries.append((stamp + 0.02, f"{namespace}/tf", TF_TYPE, fields))
    topic = SOURCES[source][0]
    for stamp in 100.03 + np.arange(10) / 5:
        robot_position, yaw = compute_robot_pose(stamp)
        x, y, z = PERSON_POSITION - robot_position
        cos = math.cos(yaw)
        sin = math.sin(yaw)
        detection = np.array([cos * x + sin * y, cos * y - sin * x, z]) - CAMERA_POSITION
        fields = factory.make_fields(source, {3: detection}, stamp, "camera")
        entries.append((stamp + 0.01, f"{namespace}/{topic.name}", topic.message_type, fields))
        if source == "hri":
            body_fields = factory.make_tf_fields(stamp, "camera", "body_3", detection)
            entries.append((stamp + 0.02, "/tf", TF_TYPE, body_fields))
    return entries


def get_first_positions(recording):
    return np.array([tracks.positions[0] for tracks in recording.tracks])


@pytest.mark.parametrize("has_definitions", [True, False])
@pytest.mark.parametrize("source", SOURCES)
def test_standing_person_has_a_constant_position_while_the_robot_drives(
    factory, write_test_bag, source, has_definitions
):
    bag_path = write_test_bag(make_drive_entries(factory, source), has_definitions)
    recording = read_recording(bag_path, ReadOptions(robot_frame="base_link"))
    expected_ids = [factory.get_expected_id(source, 3)]
    assert [tracks.ids for tracks in recording.tracks] == [expected_ids] * 10
    for tracks in recording.tracks:
        assert tracks.positions[0, :2] == pytest.approx(PERSON_POSITION[:2], abs=1e-5)
        assert tracks.robot == pytest.approx([0.8 * (tracks.stamp - 100), 0])
        assert tracks.delay == pytest.approx(0.09)  # It waited for the next transform.
    assert bool(recording.skeletons) == (source in ("skeletons", "zed", "yolo", "kinect"))


def test_message_whose_transform_is_too_late_is_dropped(factory, write_test_bag, caplog):
    entries = [
        (time, topic, *message)
        for time, topic, *message in make_drive_entries(factory, "htp")
        if not (topic == "/tf" and 100.5 < time < 101)
    ]
    bag_path = write_test_bag(entries)
    stamps = [round(tracks.stamp, 2) for tracks in read_recording(bag_path).tracks]
    assert stamps[:4] == [100.03, 100.23, 100.83, 101.03]
    assert "2 x no transform" in caplog.text
    assert len(read_recording(bag_path, ReadOptions(transform_wait=1.0)).tracks) == 10


def test_odometry_reset_starts_a_new_recording(factory, write_test_bag):
    bag_path = write_test_bag(make_drive_entries(factory, "htp", reset_stamp=101))
    assert [len(recording.tracks) for recording in read_recordings([bag_path])] == [5, 5]


def test_looping_bag_keeps_its_static_transforms(factory, write_test_bag):
    entries = make_drive_entries(factory, "htp")
    entries += [(time + 10, *rest) for time, *rest in entries[1:]]
    first, second = read_recordings([write_test_bag(entries)])
    assert len(first.tracks) == 10
    assert len(second.tracks) >= 9
    assert np.allclose(get_first_positions(second), PERSON_POSITION)


def test_unknown_fixed_frame_is_rejected_and_not_guessed(factory, write_test_bag):
    bag_path = write_test_bag(make_drive_entries(factory, "zed"))
    with pytest.raises(InputError, match=r"'camera' to 'map'.*starts at odom.*--fixed-frame"):
        read_recording(bag_path, ReadOptions(fixed_frame="map"))
    recording = read_recording(bag_path, ReadOptions(fixed_frame="camera"))
    assert np.ptp(get_first_positions(recording)[:, 1]) > 1


@pytest.mark.parametrize("fixed_frame", ["odom", "map"])
def test_error_names_the_missing_static_link(factory, write_test_bag, fixed_frame):
    entries = [entry for entry in make_drive_entries(factory, "htp") if entry[1] != "/tf_static"]
    with pytest.raises(InputError, match=r"link to 'camera' .* no /tf_static") as error:
        read_recording(write_test_bag(entries), ReadOptions(fixed_frame=fixed_frame))
    assert "--fixed-frame" not in str(error.value)


def test_error_names_the_missing_link_in_the_middle_of_the_tree(factory, write_test_bag):
    entries = make_drive_entries(factory, "htp")
    entries[0] = (99, "/tf_static", TF_TYPE, factory.make_tf_fields(1, "camera_link", "camera"))
    with pytest.raises(InputError, match="link to 'camera_link' from its parent is missing"):
        read_recording(write_test_bag(entries))


def test_error_without_tf_advises_a_fixed_frame_only_for_a_static_sensor(factory, write_test_bag):
    entries = [entry for entry in make_drive_entries(factory, "htp") if entry[1] != "/tf"]
    with pytest.raises(InputError, match=r"If 'base_link' never moves.*otherwise record /tf"):
        read_recording(write_test_bag(entries))


@pytest.mark.parametrize(
    ("tf_clock_offset", "expected_text"),
    [(-65, "65.0 s ahead of"), (-2.5, "2.5 s ahead of"), (1e6, "1,000,000.0 s behind")],
)
def test_error_gives_the_offset_between_the_clocks_of_tf_and_people(
    factory, write_test_bag, tf_clock_offset, expected_text
):
    entries = make_drive_entries(factory, "htp", tf_clock_offset=tf_clock_offset)
    with pytest.raises(InputError, match=rf"{expected_text} TF's.*use_sim_time") as error:
        read_recording(write_test_bag(entries))
    assert "--fixed-frame" not in str(error.value)


def test_two_robots_need_a_topic_option_and_each_uses_its_own_tf(factory, write_test_bag):
    entries = make_drive_entries(factory, "zed", "/a", reset_stamp=0)
    entries += make_drive_entries(factory, "people_msgs", "/b")
    bag_path = write_test_bag(entries)
    with pytest.raises(InputError, match=r"pass --topic, one of /a/zed.* /b/people \(people_msgs"):
        read_recording(bag_path)
    with pytest.raises(InputError, match="no yolo_msgs/msg/DetectionArray topic; it has"):
        read_recording(bag_path, ReadOptions(source="yolo"))
    for options in (ReadOptions(topic="b/people"), ReadOptions(source="zed")):
        positions = get_first_positions(read_recording(bag_path, options))
        assert np.allclose(positions, PERSON_POSITION, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ({"topic": "/legs"}, "std_msgs/msg/String, which is not supported.*people_msgs/msg/People"),
        ({"topic": "/legs", "source": "zed"}, "std_msgs/msg/String, which is not supported"),
        ({"topic": "/people", "source": "zed"}, "TrackedPersons, but --source zed reads zed_msgs"),
        ({"topic": "/absent"}, "no messages on a topic named /absent; it has /people"),
    ],
)
def test_error_says_why_a_requested_topic_cannot_be_read(
    factory, write_test_bag, options, expected_error
):
    unsupported_entry = (100, "/legs", "std_msgs/msg/String", {"data": "two"})
    bag_path = write_test_bag([unsupported_entry, make_entry(factory, "/people", "htp")])
    with pytest.raises(InputError, match=expected_error):
        read_recording(bag_path, ReadOptions(**options))


def test_error_lists_the_supported_types_if_the_bag_has_none(write_test_bag):
    bag_path = write_test_bag([(100, "/legs", "std_msgs/msg/String", {"data": "two"})])
    with pytest.raises(InputError, match=r"it has /legs.*supported types are htp_ros/msg/Tracked"):
        read_recording(bag_path)


@pytest.mark.parametrize("has_definitions", [True, False])
@pytest.mark.parametrize(
    ("source", "package"),
    [
        ("zed", "zed_interfaces"),
        ("yolo", "yolov8_msgs"),
        ("autoware", "autoware_auto_perception_msgs"),
    ],
)
def test_former_package_name_is_read(factory, write_test_bag, source, package, has_definitions):
    message_type = f"{package}/{get_message_type(source).partition('/')[2]}"
    entry = (100, "/objects", message_type, factory.make_fields(source, {3: PERSON_POSITION}))
    recording = read_recording(write_test_bag([entry], has_definitions))
    assert recording.tracks[0].positions == pytest.approx(PERSON_POSITION[None])


@pytest.mark.parametrize(
    ("source_by_topic", "topic_option", "expected_sensors"),
    [
        ({"/r/front/people": "htp", "/r/rear/people": "htp"}, None, {"front", "rear"}),
        ({"/people": "htp", "/lidar/poses": "pose_array"}, None, {"people", "lidar"}),
        ({"/a/x": "htp", "/a/y": "zed", "/b/x": "yolo"}, None, {"a_x", "a_y", "b_x"}),
        ({"/a/x": "htp", "/a/y": "zed", "/b/x": "yolo"}, "a/y, /b/x", {"a", "b"}),
        ({"/a/x": "htp", "/a/y": "zed"}, "/a/y", {""}),
        (
            {"/zed/body_trk/skeletons": "zed", "/camera/skeletons": "skeletons"},
            None,
            {"zed", "camera"},
        ),
        (
            {"/people": "htp", "/skeletons": "skeletons", "/unmatched_skeletons": "skeletons"},
            None,
            {""},
        ),
        ({"/yolo/detections_3d": "yolo", "/yolo/tracking": "yolo"}, None, {""}),
        ({"/zed/body_trk/skeletons": "zed", "/zed/obj_det/objects": "zed"}, None, {""}),
        ({"/people": "htp", "/particlecloud": "pose_array"}, None, {""}),
    ],
)
def test_each_people_topic_is_a_sensor(
    factory, write_test_bag, source_by_topic, topic_option, expected_sensors
):
    entries = [make_entry(factory, topic, source) for topic, source in source_by_topic.items()]
    recording = read_recording(write_test_bag(entries), ReadOptions(topic=topic_option))
    assert sorted(tracks.sensor for tracks in recording.tracks) == sorted(expected_sensors)


def test_markers_are_read_as_kinect_bodies_only_by_name_or_on_request(factory, write_test_bag):
    bag_path = write_test_bag([make_entry(factory, "/markers", "kinect")])
    with pytest.raises(InputError, match="no people topic; it has /markers"):
        read_recording(bag_path)
    assert read_recording(bag_path, ReadOptions(source="kinect")).tracks[0].ids == ["3"]


def test_poses_are_read_as_people_only_by_name_or_on_request(factory, write_test_bag):
    bag_path = write_test_bag([make_entry(factory, "/waypoints", "pose_array")])
    with pytest.raises(InputError, match=r"it has /waypoints.*--topic"):
        read_recording(bag_path)
    assert read_recording(bag_path, ReadOptions(topic="waypoints")).tracks[0].ids == [""]


def test_sensor_whose_clock_is_seconds_behind_does_not_split_the_bag(factory, write_test_bag):
    entries = [make_entry(factory, "/a/people", "htp", 100 + step / 2) for step in range(8)]
    for step in range(9):
        stamp, *message = make_entry(factory, "/b/people", "htp", 97 + step / 10)
        entries.append((stamp + 6, *message))
    assert len(read_recording(write_test_bag(entries)).tracks) == 17


def test_error_for_objects_without_a_person_names_their_classes(factory, write_test_bag):
    fields = factory.make_fields("vision_msgs", {1: PERSON_POSITION, 2: PERSON_POSITION})
    for detection, class_id in zip(fields["detections"], ("walker", "car"), strict=True):
        detection["results"][0]["hypothesis"]["class_id"] = class_id
    bag_path = write_test_bag([(100, "/objects", get_message_type("vision_msgs"), fields)])
    with pytest.raises(InputError, match=r"'car', 'walker'.*--person-classes"):
        read_recording(bag_path)
    assert read_recording(bag_path, ReadOptions(person_classes="Walker")).tracks[0].ids == ["1"]


def test_only_the_sensor_with_list_index_ids_loses_its_ids(factory, write_test_bag, caplog):
    rng = np.random.default_rng(0)
    entries = []
    for step in range(30):
        positions = [(0.1 * step, y, 0.9) for y in (1, 3, 5)]
        shuffled_people = dict(enumerate(rng.permutation(positions)))
        stamp = 100 + step / 10
        entries.append(make_entry(factory, "/camera", "skeletons", stamp, people=shuffled_people))
        entries.append(
            make_entry(factory, "/lidar", "zed", stamp, people=dict(enumerate(positions)))
        )
    bag_path = write_test_bag(entries)

    def read_ids(**options):
        messages = read_recording(bag_path, ReadOptions(**options)).merge_messages()
        return {(message.sensor, *message.ids) for message in messages}

    assert read_ids() == {("camera", "", "", ""), ("lidar", "0", "1", "2")}
    assert "the ids of camera are list indices" in caplog.text
    assert "ignore_ids in the node" in caplog.text
    assert read_ids(ignore_ids=True) == {("camera", "", "", ""), ("lidar", "", "", "")}


def make_map_entry(factory, frame="floor", topic="/map", time=99, **info_changes):
    """Return a bag entry of a map with one wall cell, centred at (1.75, 0.25) in `frame`."""
    origin = {"position": factory.make_point((1, 0, 0))}
    info = {"resolution": 0.5, "width": 3, "height": 2, "origin": origin} | info_changes
    fields = {"header": factory.make_header(0, frame), "info": info, "data": [0, 100, 0, -1, 0, 0]}
    return time, topic, "nav_msgs/msg/OccupancyGrid", fields


def test_map_in_any_frame_is_transformed_by_tf(factory, write_test_bag):
    link = factory.make_tf_fields(1, "floor", "odom", (1, 0, 0), math.pi / 2)
    bag_path = write_test_bag(
        [
            (99, "/tf_static", TF_TYPE, link),
            make_entry(factory, "/people", "htp"),
            make_map_entry(factory, time=101),
            make_map_entry(factory, topic="/costmap", time=102, width=9),
        ]
    )
    wall_points = read_recording(bag_path).map.get_wall_points((-9, -9), (9, 9))
    assert wall_points == pytest.approx(np.array([[0.25, -0.75]]))
    assert read_recording(bag_path, ReadOptions(no_map=True)).map is None


@pytest.mark.parametrize(
    ("map_changes", "expected_log"),
    [
        ({"frame": "map"}, "TF does not link 'map' to 'odom'"),
        ({"frame": ""}, "frame_id"),
        ({"width": 2**31}, "has 6 cells"),
        ({"resolution": math.nan}, "resolution"),
        ({"origin": {"orientation": {"x": 1.0}}}, "tilted"),
    ],
)
def test_people_are_read_without_an_unusable_map(
    factory, write_test_bag, caplog, map_changes, expected_log
):
    map_entry = make_map_entry(factory, **{"frame": "odom"} | map_changes)
    recording = read_recording(write_test_bag([map_entry, make_entry(factory, "/people", "htp")]))
    assert recording.map is None
    assert len(recording.tracks) == 1
    assert expected_log in caplog.text


def test_bag_whose_only_people_were_dropped_is_rejected(factory, write_test_bag):
    dropped_entry = make_entry(factory, "/people", "htp", 99, "camera")
    bag_path = write_test_bag([dropped_entry, make_entry(factory, "/people", "htp", people={})])
    with pytest.raises(InputError, match=r"no person can be read.*no transform"):
        read_recording(bag_path)


def test_bag_whose_dropped_messages_were_empty_is_an_empty_scene(factory, write_test_bag):
    dropped_entry = make_entry(factory, "/people", "htp", 99, "camera", people={})
    bag_path = write_test_bag([dropped_entry, make_entry(factory, "/people", "htp", people={})])
    assert [tracks.ids for tracks in read_recording(bag_path).tracks] == [[]]
