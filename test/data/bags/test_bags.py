"""Writing bags and reading them back."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import yaml
from rosbags.highlevel import AnyReader
from rosbags.rosbag2 import CompressionFormat, CompressionMode, Reader, StoragePlugin, Writer

from htp_ros.core.errors import InputError
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.recording import Recording, Skeletons, Tracks
from htp_ros.data.bags.storage import open_bag
from htp_ros.data.bags.writer import START_TIME_OFFSET, STORAGE_FORMATS, write_bag
from htp_ros.data.formats.map_yaml import write_map
from htp_ros.data.read import ReadOptions, read_recording, read_recordings
from htp_ros.data.synthetic.simulate import simulate_crowd


@pytest.fixture(scope="module")
def crowd():
    """Three people with skeletons, for 1 s at 30 Hz."""
    return simulate_crowd(3, 1)


@pytest.fixture
def bag_path(tmp_path):
    return tmp_path / "bag"


def assert_equal_after_time_offset(actual, expected):
    for kind, field_name in (("tracks", "positions"), ("skeletons", "joints")):
        for message, original in zip(getattr(actual, kind), getattr(expected, kind), strict=True):
            assert message.ids == original.ids
            stamp = message.stamp - START_TIME_OFFSET
            assert stamp == pytest.approx(original.stamp, abs=1e-6, rel=0)
            assert message.delay == pytest.approx(original.delay, abs=1e-6, rel=0)
            values = getattr(message, field_name)
            assert np.array_equal(values, getattr(original, field_name), equal_nan=True)


def copy_bag(source_path, path, storage, compression_mode, time_range):
    """Copy the messages whose time, in nanoseconds, is in `time_range` to a compressed bag."""
    writer = Writer(path, version=9, storage_plugin=StoragePlugin[storage.upper()])
    writer.set_compression(CompressionMode[compression_mode], CompressionFormat.ZSTD)
    with Reader(source_path) as reader, writer:
        connection_by_id = {
            source.id: writer.add_connection(
                source.topic, source.msgtype, msgdef=source.msgdef.data, rihs01=source.digest
            )
            for source in reader.connections
        }
        for connection, time, data in reader.messages():
            if time in time_range:
                writer.write(connection_by_id[connection.id], time, data)


@pytest.mark.parametrize("storage", STORAGE_FORMATS)
@pytest.mark.parametrize("name", ["bag", "run #2 at 50%3F?.v1"])
def test_bag_reads_back_exactly_by_its_directory_or_any_file(crowd, tmp_path, storage, name):
    delayed_skeletons = [replace(skeletons, delay=0.03) for skeletons in crowd.skeletons]
    recording = replace(crowd, skeletons=delayed_skeletons)
    bag_path = tmp_path / name
    write_bag(recording, bag_path, storage)
    assert list(tmp_path.iterdir()) == [bag_path]
    for path in [bag_path, *bag_path.iterdir()]:
        assert_equal_after_time_offset(read_recording(path), recording)
    (bag_path / "metadata.yaml").unlink()
    assert_equal_after_time_offset(read_recording(bag_path), recording)


def test_unix_stamps_coasting_confidence_layout_and_robot_read_back(bag_path):
    stamp = 1_700_000_000.123456
    positions = np.array([[5e5, 5e6], [1, 2]])
    tracks = [
        Tracks(stamp, ["ü", ""], positions, np.array([True, False]), np.array([3.0, 4.0])),
        Tracks(stamp + 1, [], positions[:0]),
    ]
    skeletons = [
        Skeletons(stamp, ["ü"], np.ones((1, 17, 3)), "coco17", np.full((1, 17), 0.25)),
        Skeletons(stamp + 1, [], np.ones((0, 22, 3))),
    ]
    write_bag(Recording("", tracks, skeletons), bag_path)
    recording = read_recording(bag_path)
    first_tracks, empty_tracks = recording.tracks
    first_skeletons, _ = recording.skeletons
    assert first_tracks.stamp == pytest.approx(stamp, abs=1e-6, rel=0)
    assert first_tracks.ids == ["ü", ""]
    assert empty_tracks.ids == []
    assert np.array_equal(first_tracks.positions[:, :2], positions)
    assert first_tracks.observed.tolist() == [True, False]
    assert first_tracks.robot.tolist() == [3, 4]
    assert first_skeletons.layout == "coco17"
    assert (first_skeletons.confidence == 0.25).all()


def test_default_bag_has_humble_metadata_and_embedded_definitions(crowd, bag_path):
    write_bag(crowd, bag_path)
    metadata = yaml.safe_load((bag_path / "metadata.yaml").read_text())
    metadata = metadata["rosbag2_bagfile_information"]
    assert metadata["version"] == 8
    assert metadata["storage_identifier"] == "sqlite3"
    for entry in metadata["topics_with_message_count"]:
        topic = entry["topic_metadata"]
        (qos,) = yaml.safe_load(topic["offered_qos_profiles"])  # nested YAML, with numeric policies
        assert qos["reliability"] == 1
        assert qos["durability"] == (1 if topic["name"] == "/tf_static" else 2)
    with AnyReader([bag_path]) as reader:
        messages = [
            reader.deserialize(data, connection.msgtype)
            for connection, _, data in reader.messages()
        ]
    assert messages[0].transforms[0].child_frame_id == "odom"
    for message in messages[1:3]:
        assert message.header.frame_id == "odom"
        assert message.header.stamp.sec == 1000


@pytest.mark.parametrize("storage", STORAGE_FORMATS)
def test_serialized_messages_are_in_order_and_can_be_read_twice(crowd, bag_path, storage):
    write_bag(crowd, bag_path, storage)
    with open_bag(bag_path) as bag:
        times = [time for _, time, _ in bag.read_serialized()]
        assert times == sorted(times) == [time for _, time, _ in bag.read_serialized()]
        assert (times[0], times[-1], len(times)) == (bag.start_time, bag.end_time, 61)
        assert [topic.name for topic in bag.topics if topic.latched] == ["/tf_static"]


@pytest.mark.parametrize(
    "storage, compression_mode", [("sqlite3", "FILE"), ("sqlite3", "MESSAGE"), ("mcap", "STORAGE")]
)
def test_split_and_compressed_bag_is_one_recording(crowd, tmp_path, storage, compression_mode):
    write_bag(crowd, tmp_path / "source")
    split_time = 1000_500_000_000
    for name, time_range in (("bag_0", range(split_time)), ("bag_1", range(split_time, 2**62))):
        copy_bag(tmp_path / "source", tmp_path / name, storage, compression_mode, time_range)
    (second_file,) = (tmp_path / "bag_1").glob("bag_*")
    shutil.move(second_file, tmp_path / "bag_0")
    metadata_path = tmp_path / "bag_0/metadata.yaml"
    metadata = yaml.safe_load(metadata_path.read_text())
    metadata["rosbag2_bagfile_information"]["relative_file_paths"].append(second_file.name)
    metadata_path.write_text(yaml.safe_dump(metadata))
    (recording,) = read_recordings(sorted((tmp_path / "bag_0").iterdir()))
    assert_equal_after_time_offset(recording, crowd)


def test_undecodable_message_is_reported_and_the_rest_is_read(crowd, bag_path, caplog):
    write_bag(crowd, bag_path)
    with closing(sqlite3.connect(bag_path / "bag.db3")) as database, database:
        database.execute("UPDATE messages SET data = substr(data, 1, 40) WHERE id = 5")
    assert len(read_recording(bag_path).merge_messages()) == 59
    assert "1 x undecodable message" in caplog.text


def test_bag_whose_time_jumps_back_gives_a_recording_for_each_run(bag_path, caplog):
    caplog.set_level("INFO", "htp_ros.reading")
    first_run = simulate_crowd(2, 3)
    second_run = Recording(
        "",
        [replace(tracks, delay=10.0) for tracks in first_run.tracks],
        [replace(skeletons, delay=10.0) for skeletons in first_run.skeletons],
    )
    tracks = first_run.tracks + second_run.tracks
    write_bag(Recording("", tracks, first_run.skeletons + second_run.skeletons), bag_path)
    first, second = read_recordings([bag_path])
    assert (first.name, second.name) == ("bag.1", "bag.2")
    assert "read as 2 recordings" in caplog.text
    assert_equal_after_time_offset(first, first_run)
    assert_equal_after_time_offset(second, second_run)
    with pytest.raises(InputError, match="several recordings"):
        read_recording(bag_path)


def test_error_for_a_real_bag_without_people_lists_its_topics(data_directory):
    with pytest.raises(InputError, match=r"no people topic; it has .*/humans/persons/tracked"):
        read_recording(data_directory / "formats/ros4hri_bag")


def test_faces_of_a_real_ros4hri_bag_are_read_on_request(data_directory):
    options = ReadOptions(topic="/humans/faces/tracked", fixed_frame="camera_link")
    messages = read_recording(data_directory / "formats/ros4hri_bag", options).tracks
    assert len(messages) == 487
    assert {person_id for tracks in messages for person_id in tracks.ids} == {"23ed9"}
    # The first two messages are stamped before the face's first transform.
    messages = sorted(messages, key=lambda tracks: tracks.stamp)[2:]
    x, y, _ = np.concatenate([tracks.positions for tracks in messages]).T
    assert 0.2 < x.min() < x.max() < 3
    assert np.abs(y).max() < 1


@pytest.mark.parametrize("frame", ["odom", "map"])
def test_map_is_latched_and_reads_back(crowd, bag_path, frame):
    cells = np.random.default_rng(0).choice([-1, 0, 100], (30, 50))
    expected = OccupancyMap.from_cells(cells, 0.05, (-3.0, 2.0, 0.7))
    write_bag(replace(crowd, map=expected), bag_path, frame=frame)
    with open_bag(bag_path) as bag:
        assert {topic.name for topic in bag.topics if topic.latched} == {"/tf_static", "/map"}
    actual = read_recording(bag_path, ReadOptions(fixed_frame=frame)).map
    assert np.array_equal(actual.cells, cells)
    assert actual.resolution == 0.05
    assert actual.origin == pytest.approx(expected.origin)


def test_map_topic_overrides_an_adjacent_map_file_but_not_the_map_option(crowd, tmp_path, bag_path):
    topic_map = OccupancyMap.from_cells(np.zeros((4, 4)), 0.05, (0, 0, 0))
    file_map = OccupancyMap.from_cells(np.zeros((6, 6)), 0.05, (0, 0, 0))
    write_bag(replace(crowd, map=topic_map), bag_path)
    write_map(file_map, tmp_path / "map.yaml")
    assert read_recording(bag_path).map == topic_map
    assert read_recording(bag_path, ReadOptions(map=tmp_path / "map.yaml")).map == file_map


def test_each_sensor_reads_back_under_its_name(bag_path):
    sensors = ["front", "rear", "3d lidar"]
    tracks = [
        Tracks(100 + index / 30, ["1"], np.array([[index % 3, 0.0]]), sensor=sensors[index % 3])
        for index in range(9)
    ]
    skeletons = [Skeletons(100.0, ["1"], np.ones((1, 22, 3)), sensor="rear")]
    write_bag(Recording("", tracks, skeletons), bag_path)
    recording = read_recording(bag_path)
    sensors_and_x = {(message.sensor, message.positions[0, 0]) for message in recording.tracks}
    assert sensors_and_x == {("front", 0), ("rear", 1), ("sensor_2", 2)}
    assert [message.sensor for message in recording.skeletons] == ["rear"]
