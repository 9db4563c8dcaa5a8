"""The interface of the .db3 and .mcap readers, and decompression with size limits."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import BinaryIO, Protocol

from htp_ros.core.errors import InputError

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# Data may decompress to this multiple of its size, plus an allowance for the largest map.
MAX_COMPRESSION_RATIO = 1000
DECOMPRESSION_ALLOWANCE = 2**28  # bytes
_READ_SIZE = 2**20  # bytes


@dataclass(frozen=True)
class Channel:
    """A topic as one storage file describes it."""

    topic: str
    message_type: str
    definition: str  # the text of its .msg files; empty if the file has none, or has IDL
    qos_profiles: str  # YAML


class StorageFile(Protocol):
    """The intact part of one file of a bag. Times are the recorder's, in nanoseconds."""

    channels: dict[int, Channel]  # by id; only those with messages
    message_count: int
    start_time: int
    end_time: int
    corruption: str  # a description of the first defect, or ""; reading messages may set it

    def read_messages(self, channel_ids: Collection[int]) -> Iterator[tuple[int, int, bytes]]:
        """Yield the channel id, time and data of each message on `channel_ids`, in time order."""


class SizeLimitError(InputError):
    """The input exceeds a size limit, as opposed to being corrupt."""


def check_compression_ratio(compressed_size: int, decompressed_size: int) -> None:
    """Raise SizeLimitError if few bytes would expand to fill the memory or the disk."""
    if decompressed_size > DECOMPRESSION_ALLOWANCE + MAX_COMPRESSION_RATIO * compressed_size:
        raise SizeLimitError(
            f"{compressed_size:,} compressed bytes expand to over {MAX_COMPRESSION_RATIO} times"
            " their size, which no recording does"
        )


def iter_decompressed(source: BinaryIO, compression: str) -> Iterator[bytes]:
    """Yield the content of `source` up to its end or its first corrupt byte.

    Args:
        source: A compressed stream.
        compression: "zstd" or "lz4".
    """
    corruption_errors: tuple[type[Exception], ...]
    if compression == "zstd":
        import zstandard

        reader = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)
        corruption_errors = (zstandard.ZstdError,)
    elif compression == "lz4":
        import lz4.frame

        reader = lz4.frame.open(source)
        corruption_errors = (EOFError, RuntimeError)
    else:
        raise InputError(f"its compression, {compression[:20]!r}, is neither zstd nor lz4")
    try:
        while block := reader.read1(_READ_SIZE):
            yield block
    except corruption_errors:
        return


def decompress(data: bytes, compression: str, max_size: int = DECOMPRESSION_ALLOWANCE) -> bytes:
    """Return the intact prefix of `data`'s content, stopping soon after `max_size` bytes."""
    output = BytesIO()
    for block in iter_decompressed(BytesIO(data), compression):
        output.write(block)
        if output.tell() >= max_size:
            break
    return output.getvalue()
