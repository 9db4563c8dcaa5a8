"""Bags after a power cut, valid bags with unusual options, and bags that exceed a limit."""

import shutil
import sqlite3
import struct
import tracemalloc
import zlib
from contextlib import closing

import lz4.frame
import numpy as np
import pytest
import yaml
import zstandard
from mcap.opcode import Opcode
from mcap.writer import CompressionType, IndexType, Writer

from htp_ros.core.errors import InputError
from htp_ros.core.recording import Recording, Tracks
from htp_ros.data.bags import reader
from htp_ros.data.bags.message_types import get_builtin_typestore
from htp_ros.data.bags.storage import open_bag
from htp_ros.data.bags.writer import STORAGE_FORMATS, write_bag
from htp_ros.data.read import read_recording, read_recordings

MESSAGE_TYPE = "htp_ros/msg/TrackedPersons"
MESSAGE_COUNT = 400
MCAP_MAGIC = b"\x89MCAP0\r\n"


def make_walk(steps=range(MESSAGE_COUNT), person_id="a"):
    """Return a recording of one person whose x, in centimetres, is the message's step number."""
    tracks = [Tracks(100 + step / 10, [person_id], np.array([[step / 100, 1]])) for step in steps]
    return Recording("", tracks)


def read_steps(path):
    return [round(100 * tracks.positions[0, 0]) for tracks in read_recording(path).tracks]


def write_storage_file(bag_path, storage="sqlite3", recording=None):
    """Write a bag of `recording`, by default of the whole walk, and return its storage file."""
    write_bag(recording or make_walk(), bag_path, storage)
    return next(bag_path.glob(f"{bag_path.name}.*"))


def execute_sql(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    """The time and the CDR data of each message of the walk."""
    with open_bag(write_storage_file(tmp_path_factory.mktemp("walk") / "bag")) as bag:
        entries = bag.read_serialized()
        return [(time, data) for topic, time, data in entries if topic.message_type == MESSAGE_TYPE]


def write_mcap(path, messages, compression="NONE", schema_encoding="ros2msg", **options):
    """Write `messages` in chunks of 50, with options of the format that rosbags does not offer."""
    definition = get_builtin_typestore("htp_ros").generate_msgdef(MESSAGE_TYPE, ros_version=2)[0]
    schema_data = definition.encode() if schema_encoding == "ros2msg" else b""
    with path.open("wb") as file:
        writer = Writer(file, compression=CompressionType[compression], **options)
        writer.start("ros2")
        schema_id = writer.register_schema(MESSAGE_TYPE, schema_encoding, schema_data)
        channel_id = writer.register_channel("/tracked_persons", "cdr", schema_id)
        for count, (time, data) in enumerate(messages, 1):
            writer.add_message(channel_id, time, data, time)
            if count % 50 == 0:
                writer.flush()
        writer.finish()
    return path


NO_SUMMARY = {"repeat_channels": False, "repeat_schemas": False, "use_statistics": False}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"index_types": IndexType.NONE},
        {"index_types": IndexType.CHUNK},
        {"compression": "ZSTD", **NO_SUMMARY},
        {"compression": "LZ4", "index_types": IndexType.NONE, **NO_SUMMARY},
        {"repeat_schemas": False},
        {"repeat_channels": False},
        {"use_chunking": False},
        {"schema_encoding": "unknown"},
        {"schema_encoding": ""},
    ],
    ids=str,
)
def test_valid_mcap_is_read_completely_and_in_time_order(messages, tmp_path, caplog, options):
    order = np.random.default_rng(0).permutation(MESSAGE_COUNT)
    path = write_mcap(tmp_path / "bag.mcap", [messages[index] for index in order], **options)
    assert read_steps(path) == list(range(MESSAGE_COUNT))
    assert not caplog.records


@pytest.mark.parametrize("encoding", ["unknown", "", "ros2idl"])
def test_db3_without_a_usable_definition_is_read_with_the_builtin_one(tmp_path, encoding):
    assignments = f"encoding = '{encoding}', encoded_message_definition = ''"
    path = write_storage_file(tmp_path / "bag")
    execute_sql(path, f"UPDATE message_definitions SET {assignments}")
    assert len(read_steps(tmp_path / "bag")) == MESSAGE_COUNT


@pytest.mark.parametrize("storage", STORAGE_FORMATS)
def test_reindexed_bag_without_a_storage_identifier_is_read(tmp_path, storage):
    metadata_path = write_storage_file(tmp_path / "bag", storage).with_name("metadata.yaml")
    metadata = yaml.safe_load(metadata_path.read_text())
    metadata["rosbag2_bagfile_information"]["storage_identifier"] = ""
    metadata_path.write_text(yaml.safe_dump(metadata))
    assert len(read_steps(tmp_path / "bag")) == MESSAGE_COUNT


@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "ZSTD"}, {"compression": "LZ4"}, {"use_chunking": False}],
    ids=str,
)
@pytest.mark.parametrize("is_zero_filled", [False, True])
def test_truncated_mcap_gives_a_prefix_of_its_messages(
    messages, tmp_path, caplog, options, is_zero_filled
):
    path = write_mcap(tmp_path / "bag.mcap", messages, **options)
    content = path.read_bytes()
    for kept_fraction in np.random.default_rng(0).uniform(0.4, 0.9, 3):
        kept_size = int(kept_fraction * len(content))
        path.write_bytes(content[:kept_size] + bytes(is_zero_filled * (len(content) - kept_size)))
        caplog.clear()
        steps = read_steps(path)
        assert steps == list(range(len(steps)))
        assert len(steps) > (kept_fraction - 0.25) * MESSAGE_COUNT
        assert "it is truncated" in caplog.text


@pytest.mark.parametrize("use_chunking", [True, False])
@pytest.mark.parametrize("missing_size", [0, 1])
def test_truncated_mcap_gives_every_complete_message(
    messages, tmp_path, use_chunking, missing_size
):
    path = write_mcap(tmp_path / "bag.mcap", messages, use_chunking=use_chunking)
    content = path.read_bytes()
    _, last_data = messages[129]
    path.write_bytes(content[: content.index(last_data) + len(last_data) - missing_size])
    assert read_steps(path) == list(range(130 - missing_size))


@pytest.mark.parametrize("storage", STORAGE_FORMATS)
def test_truncated_bag_reports_the_number_of_lost_messages(tmp_path, caplog, storage):
    path = write_storage_file(tmp_path / "bag", storage)
    path.write_bytes(path.read_bytes()[: int(0.75 * path.stat().st_size)])
    steps = read_steps(tmp_path / "bag")
    assert steps == list(range(len(steps)))
    assert MESSAGE_COUNT / 2 < len(steps) < MESSAGE_COUNT
    assert f"{MESSAGE_COUNT - len(steps)} of the {MESSAGE_COUNT + 1} messages" in caplog.text


@pytest.mark.parametrize("storage", STORAGE_FORMATS)
@pytest.mark.parametrize("kept_size", [0, 60])
def test_bag_without_a_complete_message_gives_a_one_line_error(tmp_path, storage, kept_size):
    path = write_storage_file(tmp_path / "bag", storage)
    path.write_bytes(path.read_bytes()[:kept_size])
    with pytest.raises(InputError, match=r"bag: the bag is corrupt or truncated: [^\n]+$"):
        read_recording(tmp_path / "bag")


@pytest.mark.parametrize("options", [{}, NO_SUMMARY], ids=str)
def test_chunk_with_a_wrong_checksum_is_skipped_and_reported(messages, tmp_path, caplog, options):
    path = write_mcap(tmp_path / "bag.mcap", messages, **options)
    content = bytearray(path.read_bytes())
    content[content.index(messages[120][1]) + 40] ^= 1
    path.write_bytes(content)
    assert read_steps(path) == [*range(100), *range(150, MESSAGE_COUNT)]
    assert "fails its checksum" in caplog.text


def write_split_file(tmp_path, destination, index, storage="mcap"):
    """Write the three messages of split `index` to `destination`, which has no suffix yet."""
    recording = make_walk(range(3 * index, 3 * index + 3))
    path = write_storage_file(tmp_path / "source", storage, recording)
    destination.parent.mkdir(exist_ok=True)
    shutil.move(path, f"{destination}{path.suffix}")
    shutil.rmtree(path.parent)
    return path.suffix


@pytest.mark.parametrize("storage", STORAGE_FORMATS)
@pytest.mark.parametrize("metadata", [None, "", "rosbag2_bagfile_information:\n  version: 8\n  ["])
@pytest.mark.parametrize("directory_name", ["run", "renamed"])
@pytest.mark.parametrize("name_format", ["run_{index}", "{index}_run_2026_06_01-09_{index:02}_30"])
def test_split_bag_without_metadata_is_one_recording_in_order(
    tmp_path, caplog, storage, metadata, directory_name, name_format
):
    bag_path = tmp_path / directory_name
    for index in (0, 1, 10):
        destination = bag_path / name_format.format(index=index)
        suffix = write_split_file(tmp_path, destination, index, storage)
    empty_path = bag_path / (name_format.format(index=11) + suffix)
    empty_path.touch()
    if metadata is not None:
        (bag_path / "metadata.yaml").write_text(metadata)
    assert read_steps(bag_path) == [0, 1, 2, 3, 4, 5, 30, 31, 32]
    assert f"{empty_path.name} cannot be read" in caplog.text
    assert "8 of its numbered files are missing" in caplog.text


def test_dated_split_bag_is_read_without_its_first_files_and_beside_other_files(tmp_path):
    bag_path = tmp_path / "rosbag2_2026_06_01-09_00_00"
    for index in (9, 10, 11):
        write_split_file(tmp_path, bag_path / f"{index}_rosbag2_2026_06_01-09_{index:02}_00", index)
    (bag_path / "notes.md").touch()
    assert read_steps(bag_path) == list(range(27, 36))


@pytest.mark.parametrize(
    "names",
    [["walk_1", "walk_2"], ["0_rosbag2_2026_06_01-09_00_00", "0_rosbag2_2026_06_02-09_00_01"]],
)
def test_separate_recordings_in_one_directory_are_not_joined(tmp_path, names):
    for name in names:
        write_split_file(tmp_path, tmp_path / "walks" / name, 0)
    assert [recording.name for recording in read_recordings([tmp_path / "walks"])] == names


def test_messages_in_the_write_ahead_log_are_read_and_no_file_changes(tmp_path):
    path = write_storage_file(tmp_path / "bag")
    copy_path = tmp_path / "copy"
    execute_sql(path, "CREATE TABLE late AS SELECT * FROM messages WHERE id > 100")
    execute_sql(path, "DELETE FROM messages WHERE id > 100; PRAGMA journal_mode = WAL")
    with closing(sqlite3.connect(path)) as recorder:
        recorder.executescript("INSERT INTO messages SELECT * FROM late")
        shutil.copytree(path.parent, copy_path)
    expected_contents = {file: file.read_bytes() for file in copy_path.iterdir()}
    assert len(read_steps(copy_path)) == MESSAGE_COUNT
    assert {file: file.read_bytes() for file in copy_path.iterdir()} == expected_contents


@pytest.mark.parametrize("storage", STORAGE_FORMATS)
def test_randomly_corrupted_bag_gives_a_recording_or_a_one_line_error(tmp_path, storage):
    path = write_storage_file(tmp_path / "bag", storage, make_walk(range(5)))
    original = np.fromfile(path, np.uint8)
    rng = np.random.default_rng(0)
    for _ in range(20):
        corrupted = original.copy()
        corrupted[rng.choice(np.flatnonzero(original), 5)] = rng.integers(256, size=5)
        corrupted.tofile(path)
        try:
            assert list(read_recordings([path]))
        except InputError as error:
            assert "\n" not in str(error)


def assert_rejected_within_memory(path, expected_error, max_megabytes=10):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=expected_error):
            read_recording(path)
        _, peak_size = tracemalloc.get_traced_memory()
        assert peak_size < max_megabytes * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("declared_size", "expected_error"), [(2**40, "the limit is"), (2**29, "1000 times")]
)
@pytest.mark.parametrize(
    ("compression", "compress"), [(b"zstd", zstandard.compress), (b"lz4", lz4.frame.compress)]
)
def test_chunk_with_an_excessive_declared_size_is_rejected(
    tmp_path, declared_size, expected_error, compression, compress
):
    data = compress(bytes(100))
    body = struct.pack("<QQQII", 0, 0, declared_size, zlib.crc32(bytes(100)), len(compression))
    body += compression + struct.pack("<Q", len(data)) + data
    chunk_record = struct.pack("<BQ", Opcode.CHUNK, len(body)) + body
    (tmp_path / "bag.mcap").write_bytes(MCAP_MAGIC + chunk_record)
    assert_rejected_within_memory(tmp_path / "bag.mcap", expected_error)


def test_compressed_file_that_would_fill_the_disk_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("htp_ros.data.bags.storage_file.DECOMPRESSION_ALLOWANCE", 2**20)
    (tmp_path / "bag.db3.zstd").write_bytes(zstandard.compress(bytes(2**22)) * 10)
    assert_rejected_within_memory(tmp_path / "bag.db3.zstd", "1000 times")


def test_definition_with_a_huge_array_is_rejected(tmp_path):
    definition = "geometry_msgs/Point[4000000000] persons"
    script = f"UPDATE message_definitions SET encoded_message_definition = '{definition}'"
    execute_sql(write_storage_file(tmp_path / "bag"), script)
    assert_rejected_within_memory(tmp_path / "bag", "over 10,000 characters or array elements")


def test_huge_message_is_rejected_before_it_is_decoded(tmp_path):
    script = f"UPDATE messages SET data = zeroblob({reader.MAX_MESSAGE_SIZE + 1}) WHERE id = 5"
    execute_sql(write_storage_file(tmp_path / "bag"), script)
    assert_rejected_within_memory(tmp_path / "bag", "bytes; the limit is", max_megabytes=50)


def test_bag_with_too_many_time_jumps_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_PART_COUNT", 10)
    stamps = [100 + 50 * (index // 2 % 2) + index % 2 for index in range(80)]
    tracks = [
        Tracks(stamp, [], np.zeros((0, 2)), delay=200 + index - stamp)
        for index, stamp in enumerate(stamps)
    ]
    write_bag(Recording("", tracks), tmp_path / "bag")
    assert_rejected_within_memory(tmp_path / "bag", "jumps over 10 times")


def test_person_with_an_overlong_id_is_kept_without_it(tmp_path, caplog):
    write_bag(make_walk(range(3), "x" * 100_000), tmp_path / "bag")
    assert [tracks.ids for tracks in read_recording(tmp_path / "bag").tracks] == [[""]] * 3
    assert "3 x id over 256 characters" in caplog.text
