"""Atomic output of files and directories, which replaces nothing but an earlier output."""

import errno
import os
import sqlite3
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from htp_ros.core.errors import InputError
from htp_ros.core.io.staging import (
    NEW_OUTPUT_DIRECTORY,
    OLD_OUTPUT_DIRECTORY,
    open_staging_directory,
)

_BAG_METADATA_NAME = "metadata.yaml"
_BAG_STORAGE_SUFFIXES = (".db3", ".mcap")
_OUT_OF_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SIGNATURE_SEARCH_SIZE = 4096  # bytes at the start of a file

_FileId = tuple[int, int]  # device and inode, which are equal for every path to one file
_protected_inputs: ContextVar[dict[_FileId, Path] | None] = ContextVar("inputs", default=None)


@contextmanager
def protect_inputs(input_paths: Iterable[Path]) -> Iterator[None]:
    """Within the block, reject any output that would replace one of `input_paths` or a parent."""
    input_by_file_id: dict[_FileId, Path] = {}
    for input_path in input_paths:
        resolved_path = Path(os.path.realpath(input_path))
        for path in {input_path, *input_path.absolute().parents, *resolved_path.parents}:
            with suppress(OSError):
                input_by_file_id.setdefault(_get_file_id(path), input_path)
    token = _protected_inputs.set(input_by_file_id)
    try:
        yield
    finally:
        _protected_inputs.reset(token)


def check_output_path(
    path: Path,
    overwrite: bool,
    *,
    expected_entries: Collection[str] | None = None,
    signature: str = "",
) -> None:
    """Raise InputError if an output may not be written to `path`. Call it before long work.

    Args:
        path: The output file or directory.
        overwrite: Whether an existing output may be replaced.
        expected_entries: For a directory output, the names that an earlier output may hold.
        signature: Text near the start of an earlier output. Pass it for a file that the user did
            not name, so that an unrelated file of that name is never replaced.
    """
    resolved_path = Path(os.path.realpath(path))
    protected_inputs = _protected_inputs.get() or {}
    if resolved_path.exists() and (input_path := protected_inputs.get(_get_file_id(resolved_path))):
        raise InputError(
            f"writing {path} would replace the input {input_path}; choose another --out"
        )
    if not os.path.lexists(path) and not resolved_path.exists():
        return
    if resolved_path.is_symlink():
        raise InputError(f"{path} is a symlink loop; choose another --out")
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is a device or a pipe; choose another --out")
    if not overwrite:
        raise InputError(f"{path} exists; choose another path or pass --force to replace it")
    if expected_entries is not None:
        _check_directory_entries(path, expected_entries)
    if signature and path.is_file():
        with path.open("rb") as file:
            if signature.encode() not in file.read(_SIGNATURE_SEARCH_SIZE):
                raise InputError(f"{path} is not an earlier output; choose another --out")


@contextmanager
def atomic_output(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `path` on success.

    A replaced output keeps its mode and, where permitted, its owner. If `path` is a symlink, its
    target is replaced and the link stays.

    Args:
        path: The output. Missing parent directories are created, and removed again on failure.
        overwrite: Whether an existing output may be replaced.

    Yields:
        A path that does not exist yet, with the same name as `path`.
    """
    check_output_path(path, overwrite)
    destination = Path(os.path.realpath(path))
    # Writers choose the format by the suffix, so a symlink's own name is kept.
    output_name = path.name if path.is_symlink() else destination.name
    missing_parents = [parent for parent in destination.parents if not parent.exists()]
    is_caller_running = False
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with open_staging_directory(destination.parent) as staging_directory:
            temporary_path = staging_directory / NEW_OUTPUT_DIRECTORY / output_name
            is_caller_running = True
            yield temporary_path
            is_caller_running = False
            check_output_path(path, overwrite)  # Again, since the work may have taken hours.
            _check_replaceable(destination, temporary_path)
            _sync_files(temporary_path)
            _copy_permissions(destination, temporary_path)
            _replace_destination(temporary_path, destination, staging_directory)
    except (OSError, sqlite3.OperationalError) as error:
        may_be_read_error = isinstance(error, OSError) and error.errno not in _OUT_OF_SPACE_ERRNOS
        if is_caller_running and may_be_read_error:
            raise
        raise OSError(f"cannot write {path}: {getattr(error, 'strerror', '') or error}") from error
    finally:
        for parent in missing_parents:
            with suppress(OSError):
                parent.rmdir()  # Succeeds only if the directory stayed empty.


def _get_file_id(path: Path) -> _FileId:
    status = path.stat()
    return status.st_dev, status.st_ino


def _replace_destination(temporary_path: Path, destination: Path, staging_directory: Path) -> None:
    """Rename `temporary_path` to `destination`, which may exist."""
    if not destination.is_dir():
        os.replace(temporary_path, destination)
        return
    # A rename cannot replace a directory that has entries, so the old one is moved away first.
    backup_path = staging_directory / OLD_OUTPUT_DIRECTORY / destination.name
    backup_path.parent.mkdir()
    destination.rename(backup_path)
    temporary_path.rename(destination)
    # Moved out of the backup directory, so that a partly deleted copy is never restored.
    backup_path.rename(temporary_path)


def _sync_files(output_path: Path) -> None:
    """Flush every file to disk, or a power cut could replace the old output with empty files."""
    for file_path in filter(Path.is_file, [output_path, *output_path.rglob("*")]):
        with file_path.open("rb") as file:
            os.fsync(file)


def _copy_permissions(old_path: Path, new_path: Path) -> None:
    """Give `new_path` and its entries the group, owner and mode of those that they replace."""
    if not old_path.exists() or old_path.is_dir() != new_path.is_dir():
        return
    if new_path.is_dir():
        for entry in new_path.iterdir():
            _copy_permissions(old_path / entry.name, entry)
    old_status = old_path.stat()
    if new_path.stat().st_mode != old_status.st_mode:
        new_path.chmod(stat.S_IMODE(old_status.st_mode))
    # Separately, because only root may change the owner but any member may change the group.
    with suppress(OSError):
        os.chown(new_path, -1, old_status.st_gid)
    with suppress(OSError):
        os.chown(new_path, old_status.st_uid, -1)


def _check_replaceable(old_path: Path, new_path: Path) -> None:
    """Raise InputError unless every entry under `old_path` has a counterpart under `new_path`."""
    if not new_path.is_dir():
        if old_path.is_dir() and any(old_path.iterdir()):
            raise InputError(
                f"{old_path} is a directory, and the output a file; choose another --out"
            )
        return
    new_entries = list(new_path.iterdir())
    replaceable_names = {entry.name for entry in new_entries}
    old_metadata_path = old_path / _BAG_METADATA_NAME
    if _BAG_METADATA_NAME in replaceable_names and old_metadata_path.is_file():
        # The earlier bag may use the other storage format.
        old_metadata = old_metadata_path.read_bytes()
        stems = [entry.stem for entry in new_entries if entry.suffix in _BAG_STORAGE_SUFFIXES]
        storage_names = {stem + suffix for stem in stems for suffix in _BAG_STORAGE_SUFFIXES}
        replaceable_names |= {name for name in storage_names if os.fsencode(name) in old_metadata}
    _check_directory_entries(old_path, replaceable_names)
    for entry in new_entries:
        _check_replaceable(old_path / entry.name, entry)


def _check_directory_entries(directory: Path, expected_names: Collection[str]) -> None:
    """Raise InputError if `directory` is a file, or holds an entry not in `expected_names`."""
    if directory.is_file():
        raise InputError(f"{directory} is a file, and the output a directory; choose another --out")
    if not directory.exists():
        return
    for entry in sorted(directory.iterdir()):
        if entry.name not in expected_names:
            raise InputError(f"{directory} also holds {entry.name}; choose another --out")
