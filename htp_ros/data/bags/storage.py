"""Opening a ROS 2 bag without ROS: sqlite3 or mcap, split or compressed, intact or truncated."""

import logging
import re
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from htp_ros.core.errors import InputError
from htp_ros.core.stamps import NANOSECONDS_PER_SECOND
from htp_ros.data.bags.layout import (
    METADATA_FILE_NAME,
    count_missing_splits,
    find_bag,
    list_storage_files,
)
from htp_ros.data.bags.message_types import (
    decode_message,
    get_builtin_typestore,
    parse_embedded_definition,
)
from htp_ros.data.bags.sqlite_file import SqliteFile
from htp_ros.data.bags.storage_file import (
    ZSTD_MAGIC,
    Channel,
    SizeLimitError,
    StorageFile,
    check_compression_ratio,
    decompress,
    iter_decompressed,
)

_MAX_REPORTED_LOSSES = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Topic:
    """A recorded topic that has messages."""

    name: str
    message_type: str  # package/msg/Name
    latched: bool  # whether its publishers were transient local


class Bag:
    """An open bag at `path`, from `open_bag`. Times are the recorder's, in nanoseconds."""

    def __init__(self, path: Path, file_by_name: dict[str, StorageFile]) -> None:
        self.path = path
        self._file_by_name = file_by_name
        self._topic_by_channel: dict[Channel, Topic] = {}
        # The files of a bag may differ in a topic's QoS, so the first description is kept.
        topics: dict[tuple[str, str], Topic] = {}
        for file in file_by_name.values():
            for channel in file.channels.values():
                name = "/" + channel.topic.removeprefix("/")
                message_type = re.sub(r"^(\w+)/(\w+)$", r"\1/msg/\2", channel.message_type)
                topic = Topic(name, message_type, _is_latched(channel))
                self._topic_by_channel[channel] = topics.setdefault((name, message_type), topic)
        self.topics = list(topics.values())
        self.start_time = min(file.start_time for file in file_by_name.values())
        self.end_time = max(file.end_time for file in file_by_name.values())

    def read_serialized(
        self, topics: Collection[Topic] | None = None
    ) -> Iterator[tuple[Topic, int, bytes]]:
        """Yield the topic, time and CDR data of each message of `topics`, by default of all."""
        compressed_size = 0
        decompressed_size = 0
        for file_name, file in self._file_by_name.items():
            topic_by_channel_id = {
                channel_id: self._topic_by_channel[channel]
                for channel_id, channel in file.channels.items()
                if topics is None or self._topic_by_channel[channel] in topics
            }
            known_corruption = file.corruption
            with _prefix_errors(self.path):
                for channel_id, time, data in file.read_messages(topic_by_channel_id):
                    if data.startswith(ZSTD_MAGIC):  # CDR never begins with these bytes.
                        compressed_size += len(data)
                        data = decompress(data, "zstd")
                        decompressed_size += len(data)
                        check_compression_ratio(compressed_size, decompressed_size)
                    yield topic_by_channel_id[channel_id], time, data
            if file.corruption != known_corruption:
                log.warning(f"{self.path}: messages of {file_name} are lost: {file.corruption}")

    def make_decoder(self, topic: Topic) -> Callable[[bytes], Any]:
        """Return a decoder for `topic`, from the bag's definition or else the built-in one."""
        definitions = [
            channel.definition
            for channel, channel_topic in self._topic_by_channel.items()
            if channel_topic == topic and channel.definition
        ]
        with _prefix_errors(self.path):
            typestore = parse_embedded_definition(topic.message_type, next(iter(definitions), ""))
        package = topic.message_type.partition("/")[0]
        typestore = typestore or get_builtin_typestore(package)
        return partial(decode_message, typestore, topic.message_type)


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    """Open the bag whose directory, or any of whose files, is `path`. Lost data is logged."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    bag_path = find_bag(path)
    storage_paths, expected_count = list_storage_files(bag_path or path)
    if not storage_paths or not (bag_path or path.is_dir()):
        raise InputError(
            f"{path} is not a ROS 2 bag, which is a .db3 or .mcap file or a directory of them"
        )
    with TemporaryDirectory() as scratch_directory:
        file_by_name, losses = _open_storage_files(storage_paths, Path(scratch_directory))
        lost_count = expected_count - sum(file.message_count for file in file_by_name.values())
        if lost_count > 0:
            losses.append(
                f"{lost_count} of the {expected_count} messages that {METADATA_FILE_NAME} lists are"
                " lost"
            )
        if not expected_count and (missing_count := count_missing_splits(storage_paths)):
            losses.append(f"{missing_count} of its numbered files are missing")
        report = f"{path}: the bag is corrupt or truncated: "
        report += "; ".join(losses[-_MAX_REPORTED_LOSSES:])
        if not file_by_name:
            raise InputError(report if losses else f"{path} holds no messages")
        if losses:
            log.warning(report)
        elif (bag_path or path).is_dir() and not expected_count:
            log.warning(
                f"{path} has no usable {METADATA_FILE_NAME}, so whatever its recorder had not yet"
                f" written is lost; all that is in its {len(file_by_name)} file(s) is read"
            )
        yield Bag(path, file_by_name)


def _open_storage_files(
    paths: list[Path], scratch_directory: Path
) -> tuple[dict[str, StorageFile], list[str]]:
    """Return those of `paths` that have messages, by name, and a description of each loss."""
    file_by_name = {}
    losses = []
    for path in paths:
        try:
            file = _open_storage_file(path, scratch_directory)
        except SizeLimitError as error:
            raise InputError(f"{path}: {error}") from None
        except (ValueError, LookupError, sqlite3.DatabaseError) as error:
            cause = " ".join(str(error).split())[:200]
            losses.append(f"{path.name} cannot be read: {cause}")
            continue
        if file.channels:
            file_by_name[path.name] = file
        if file.corruption:
            duration = (file.end_time - file.start_time) / NANOSECONDS_PER_SECOND
            losses.append(
                f"{path.name}: {file.corruption}; only its {file.message_count} intact messages, of"
                f" {duration:.1f} s, are read"
            )
    return file_by_name, losses


def _open_storage_file(path: Path, scratch_directory: Path) -> StorageFile:
    """Open `path`. A .zstd file is first decompressed into `scratch_directory`."""
    if not path.is_file():
        raise InputError("it is missing")
    if path.suffix == ".zstd":
        compressed_size = path.stat().st_size
        decompressed_path = scratch_directory / path.stem
        with path.open("rb") as source, decompressed_path.open("wb") as target:
            for block in iter_decompressed(source, "zstd"):
                check_compression_ratio(compressed_size, target.tell() + len(block))
                target.write(block)
        path = decompressed_path
    if path.suffix == ".mcap":
        from htp_ros.data.bags.mcap_file import McapFile  # A sqlite3 bag needs no mcap library.

        return McapFile(path)
    return SqliteFile(path, scratch_directory)


def _is_latched(channel: Channel) -> bool:
    """Return whether every publisher of `channel` was transient local."""
    durabilities = re.findall(r"durability\W+(\w+)", channel.qos_profiles)
    if not durabilities:
        return channel.topic.endswith("/tf_static")
    # Bags up to version 8 store the policy's number, and later ones its name.
    return all(durability in ("1", "transient_local") for durability in durabilities)


@contextmanager
def _prefix_errors(path: Path) -> Iterator[None]:
    """Put `path` in front of the message of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
