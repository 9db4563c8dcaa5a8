"""Reading the intact part of a rosbag2 SQLite file, of any schema version.

The reader of `rosbags` is not used because it raises an exception for a truncated file.
"""

import shutil
import sqlite3
from array import array
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from htp_ros.core.arrays import Ints
from htp_ros.core.errors import InputError
from htp_ros.data.bags.storage_file import Channel


class SqliteFile:
    """A `StorageFile` for `path`. It changes nothing there, but may copy to `scratch_directory`."""

    def __init__(self, path: Path, scratch_directory: Path) -> None:
        self.corruption = ""
        self._uri = f"{path.absolute().as_uri()}?immutable=1"
        wal_path = path.with_name(f"{path.name}-wal")
        if wal_path.is_file() and wal_path.stat().st_size:
            # An interrupted recorder leaves its last messages in the write-ahead log. SQLite
            # writes them into the database when it opens it, so it gets a copy.
            shutil.copyfile(wal_path, scratch_directory / wal_path.name)
            copy_path = shutil.copyfile(path, scratch_directory / path.name)
            self._uri = f"{copy_path.absolute().as_uri()}?mode=rw"
        with closing(self._connect()) as database:
            channels = _read_channels(database)
            self._index = self._read_index(database)
        used_channel_ids = set(np.unique(self._index[:, 1]).tolist())
        self.channels = {
            channel_id: channel
            for channel_id, channel in channels.items()
            if channel_id in used_channel_ids
        }
        self.message_count = len(self._index)
        self.start_time = int(self._index[0, 2]) if self.message_count else 0
        self.end_time = int(self._index[-1, 2]) if self.message_count else 0

    def read_messages(self, channel_ids: Collection[int]) -> Iterator[tuple[int, int, bytes]]:
        """Yield the channel id, time and data of each message on `channel_ids`, in time order."""
        query = "SELECT CAST(data AS BLOB) FROM messages WHERE id = ?"
        with closing(self._connect()) as database:
            for entry in self._index[np.isin(self._index[:, 1], list(channel_ids))]:
                row_id, channel_id, time = entry.tolist()
                try:
                    ((data,),) = database.execute(query, (row_id,))
                except (sqlite3.DatabaseError, ValueError):
                    self.corruption = self.corruption or "some of its messages are corrupt"
                else:
                    yield channel_id, time, data or b""

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._uri, uri=True)
        database.row_factory = sqlite3.Row
        database.execute("PRAGMA writable_schema = ON")  # Without it, a truncated file is rejected.
        return database

    def _read_index(self, database: sqlite3.Connection) -> Ints:
        """Return (M, 3) the row id, channel id and time of each message, in time order.

        The table is scanned by row id, because truncation destroys the file's time index first.
        """
        values = array("q")
        try:
            for row in database.execute("SELECT id, topic_id, timestamp FROM messages ORDER BY id"):
                values += array("q", row)
        except (sqlite3.DatabaseError, TypeError):
            self.corruption = "it is truncated"
        index = np.array(values, np.int64).reshape(-1, 3)
        return index[np.argsort(index[:, 2], kind="stable")]


def _read_channels(database: sqlite3.Connection) -> dict[int, Channel]:
    """Return the topics of `database` by id. Older schemas have no definitions and no QoS."""
    table_rows = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    table_names = {row["name"] for row in table_rows}
    if not {"topics", "messages"} <= table_names:
        raise InputError("it has no table of messages")
    definition_by_type = {}
    if "message_definitions" in table_names:
        for row in database.execute("SELECT * FROM message_definitions"):
            if row["encoding"] == "ros2msg":
                definition_by_type[row["topic_type"]] = row["encoded_message_definition"]
    return {
        topic["id"]: Channel(
            str(topic["name"]),
            str(topic["type"]),
            str(definition_by_type.get(topic["type"], "")),
            str(topic.get("offered_qos_profiles", "")),
        )
        for topic in map(dict, database.execute("SELECT * FROM topics"))
    }
