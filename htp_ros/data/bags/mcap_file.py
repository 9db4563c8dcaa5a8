"""Reading an MCAP file (https://mcap.dev/spec) with the `mcap` library, also a truncated one.

The library parses the summary and every record. Its message iterators are not used, because they
discard a truncated chunk whole, stop at the first checksum error and decompress without a limit.
"""

import heapq
import math
import mmap
import struct
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.stream_reader import MAGIC_SIZE, read_magic

from htp_ros.core.errors import InputError
from htp_ros.data.bags.storage_file import (
    Channel,
    SizeLimitError,
    check_compression_ratio,
    decompress,
)

MAX_CHUNK_SIZE = 2**30  # bytes; recorders close a chunk at about a megabyte

_BLOCK_SIZE = 2**20  # bytes; messages outside chunks are grouped into blocks of about this size
_MAX_TRAILING_ZEROS = 64  # bytes that an intact record may well end with
_PARSE_ERRORS = (McapError, struct.error, ValueError, OverflowError)
_RECORD_CLASS_BY_OPCODE: dict[int, Any] = {
    Opcode.CHUNK: records.Chunk,
    Opcode.CHANNEL: records.Channel,
    Opcode.SCHEMA: records.Schema,
}


@dataclass
class _Block:
    """A byte range of the file that holds one chunk, or consecutive messages outside chunks."""

    start_offset: int
    end_offset: int
    start_time: float = math.inf  # of its earliest message, in nanoseconds
    channel_ids: set[int] = field(default_factory=set)


class _LocatedRecord(NamedTuple):
    opcode: int
    start_offset: int
    end_offset: int
    record: Any  # a Message, Chunk, Channel or Schema; None for every other opcode


class McapFile:
    """A `StorageFile` for the MCAP file `path`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = _find_written_size(path)
        self._schemas: dict[int, records.Schema] = {}
        self._channel_records: dict[int, records.Channel] = {}
        self._blocks: list[_Block] = []
        self._message_counts: Counter[int] = Counter()  # by channel id
        self.corruption = ""
        self.start_time = 0
        self.end_time = 0
        try:
            content = self._map_file()
            read_magic(ReadDataStream(content))
        except _PARSE_ERRORS:
            raise InputError("it does not begin as an MCAP file does") from None
        with content:
            if not self._index_from_summary(content):
                self._index_by_scanning(content)
        self._blocks.sort(key=lambda block: block.start_time)
        self.message_count = sum(self._message_counts.values())
        self.channels = {
            channel_id: self._describe_channel(record)
            for channel_id, record in self._channel_records.items()
            if self._message_counts[channel_id]
        }

    def read_messages(self, channel_ids: Collection[int]) -> Iterator[tuple[int, int, bytes]]:
        """Yield the channel id, time and data of each message on `channel_ids`, in time order."""
        # Blocks may overlap in time, so messages pass through a heap. Ties keep the file's order.
        heap: list[tuple[int, int, int, int, bytes]] = []

        def pop_messages_before(time_limit: float) -> Iterator[tuple[int, int, bytes]]:
            while heap and heap[0][0] < time_limit:
                time, _, _, channel_id, data = heapq.heappop(heap)
                yield channel_id, time, data

        with self._map_file() as content:
            for block in self._blocks:
                if block.channel_ids.isdisjoint(channel_ids):
                    continue
                yield from pop_messages_before(block.start_time)
                for index, record in enumerate(self._read_block(content, block)):
                    if isinstance(record, records.Message) and record.channel_id in channel_ids:
                        sort_key = (record.log_time, block.start_offset, index)
                        heapq.heappush(heap, (*sort_key, record.channel_id, record.data))
        yield from pop_messages_before(math.inf)

    def _map_file(self) -> Any:
        """Return the file as a memory map, from which a corrupt length cannot read too much."""
        with self._path.open("rb") as file:
            return mmap.mmap(file.fileno(), self._size, access=mmap.ACCESS_READ)

    def _index_from_summary(self, content: Any) -> bool:
        """Index the file from its summary, reading no chunk. Return False if it is incomplete."""
        try:
            content.seek(0)
            summary = SeekingReader(content).get_summary()
        except _PARSE_ERRORS:
            return False
        if summary is None or summary.statistics is None or not summary.chunk_indexes:
            return False
        message_counts = summary.statistics.channel_message_counts
        schema_ids = {channel.schema_id for channel in summary.channels.values()} - {0}
        has_all_channels = message_counts and message_counts.keys() <= summary.channels.keys()
        if not has_all_channels or not schema_ids <= summary.schemas.keys():
            return False
        total_size = sum(chunk.uncompressed_size for chunk in summary.chunk_indexes)
        check_compression_ratio(self._size, total_size)
        for chunk in summary.chunk_indexes:
            end_offset = chunk.chunk_start_offset + chunk.chunk_length
            # A chunk without message indexes may hold any channel.
            channel_ids = set(chunk.message_index_offsets or summary.channels)
            self._blocks.append(
                _Block(chunk.chunk_start_offset, end_offset, chunk.message_start_time, channel_ids)
            )
        self._schemas = summary.schemas
        self._channel_records = summary.channels
        self._message_counts.update(message_counts)
        self.start_time = summary.statistics.message_start_time
        self.end_time = summary.statistics.message_end_time
        return True

    def _index_by_scanning(self, content: Any) -> None:
        """Index the file from its start, up to the footer or the first incomplete record."""
        has_footer = False
        total_size = 0
        block = None
        for opcode, start_offset, end_offset, record in _iter_records(content, MAGIC_SIZE):
            if has_footer := opcode == Opcode.FOOTER:
                break
            if opcode == Opcode.CHUNK:
                total_size += _validate_chunk_size(record)
                check_compression_ratio(self._size, total_size)
            if opcode == Opcode.CHUNK or not block or end_offset - block.start_offset > _BLOCK_SIZE:
                block = _Block(start_offset, end_offset)
                self._blocks.append(block)
            block.end_offset = end_offset
            for inner_record in self._unpack_record(record):
                self._index_record(inner_record, block)
        self._blocks = [block for block in self._blocks if block.channel_ids]
        self.start_time = int(min((block.start_time for block in self._blocks), default=0))
        if not has_footer:
            self.corruption = "it is truncated"

    def _index_record(self, record: Any, block: _Block) -> None:
        if isinstance(record, records.Message):
            self._message_counts[record.channel_id] += 1
            self.end_time = max(self.end_time, record.log_time)
            block.channel_ids.add(record.channel_id)
            block.start_time = min(block.start_time, record.log_time)
        elif isinstance(record, records.Channel):
            self._channel_records[record.id] = record
        elif isinstance(record, records.Schema):
            self._schemas[record.id] = record

    def _read_block(self, content: Any, block: _Block) -> Iterator[Any]:
        """Yield the intact records of `block`, with a chunk replaced by the records in it."""
        for _, _, end_offset, record in _iter_records(content, block.start_offset):
            yield from self._unpack_record(record)
            if end_offset >= block.end_offset:
                return
        self.corruption = self.corruption or "a chunk of it is corrupt"

    def _unpack_record(self, record: Any) -> Iterator[Any]:
        """Yield `record`, or for a chunk the intact records in it: none if its checksum fails."""
        if not isinstance(record, records.Chunk):
            yield record
            return
        data = record.data
        if record.compression:
            check_compression_ratio(self._size, _validate_chunk_size(record))
            data = decompress(data, record.compression, record.uncompressed_size)
        has_checksum = record.uncompressed_crc and len(data) == record.uncompressed_size
        if has_checksum and zlib.crc32(data) != record.uncompressed_crc:
            self.corruption = self.corruption or "a chunk of it fails its checksum"
            return
        parsed_size = 0
        # No real record compresses to less than one byte, which bounds the work.
        for located in islice(_iter_records(BytesIO(data), 0), len(record.data)):
            parsed_size = located.end_offset
            yield located.record
        if parsed_size < record.uncompressed_size:
            self.corruption = self.corruption or "a chunk of it is corrupt"

    def _describe_channel(self, record: records.Channel) -> Channel:
        qos_profiles = record.metadata.get("offered_qos_profiles", "")
        schema = self._schemas.get(record.schema_id)
        if schema is None:
            return Channel(record.topic, "", "", qos_profiles)
        definition = schema.data.decode(errors="replace") if schema.encoding == "ros2msg" else ""
        return Channel(record.topic, schema.name, definition, qos_profiles)


def _iter_records(content: Any, offset: int) -> Iterator[_LocatedRecord]:
    """Yield the records of the seekable `content` from `offset`, until one is incomplete.

    An incomplete chunk is still yielded, with the part of its data that exists.
    """
    content.seek(0, 2)
    size = content.tell()
    stream = ReadDataStream(content)
    with suppress(*_PARSE_ERRORS):
        while offset < size:
            content.seek(offset)
            opcode = stream.read1()
            body_size = stream.read8()
            end_offset = content.tell() + body_size
            if opcode == 0 or (end_offset > size and opcode != Opcode.CHUNK):
                return
            record = None
            if opcode == Opcode.MESSAGE:
                record = records.Message.read(stream, body_size)
            elif opcode in _RECORD_CLASS_BY_OPCODE:
                record = _RECORD_CLASS_BY_OPCODE[opcode].read(stream)
            if content.tell() > end_offset:
                return
            yield _LocatedRecord(opcode, offset, end_offset, record)
            offset = end_offset


def _validate_chunk_size(chunk: records.Chunk) -> int:
    """Return the decompressed size of `chunk` in bytes, if it is within MAX_CHUNK_SIZE."""
    if chunk.uncompressed_size > MAX_CHUNK_SIZE:
        raise SizeLimitError(
            f"a chunk has {chunk.uncompressed_size:,} bytes; the limit is {MAX_CHUNK_SIZE:,}"
        )
    return int(chunk.uncompressed_size)


def _find_written_size(path: Path) -> int:
    """Return the size of `path` without the zeros that a file system leaves after a power cut.

    Those zeros would otherwise complete a truncated message with wrong values.
    """
    with path.open("rb") as file:
        file_size = file.seek(0, 2)
        end_offset = file_size
        while end_offset:
            start_offset = file.seek(max(end_offset - _BLOCK_SIZE, 0))
            end_offset = start_offset + len(file.read(end_offset - start_offset).rstrip(b"\0"))
            if end_offset > start_offset:
                break
    return end_offset if file_size - end_offset > _MAX_TRAILING_ZEROS else file_size
