"""The hidden directory in which an output is written before it is renamed to its destination.

A staging directory is named `.htp-*` and holds at most these entries:

    lock    an empty file, which the writer keeps locked with `flock` for as long as it runs
    new/    the output that is being written
    old/    the previous output, between the two renames that replace a directory

The kernel releases the lock however the writer ends, so a later writer can tell an abandoned
staging directory from one that is in use.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

NEW_OUTPUT_DIRECTORY = "new"
OLD_OUTPUT_DIRECTORY = "old"
_LOCK_FILE_NAME = "lock"
_STAGING_PREFIX = ".htp-"


@contextmanager
def open_staging_directory(parent_directory: Path) -> Iterator[Path]:
    """Yield a new, locked staging directory in `parent_directory`, and remove it afterwards.

    The staging directories that killed writers left in `parent_directory` are removed first.
    """
    _remove_abandoned_directories(parent_directory)
    staging_directory, lock_file = _create_locked_directory(parent_directory)
    try:
        with lock_file:
            try:
                (staging_directory / NEW_OUTPUT_DIRECTORY).mkdir()
                yield staging_directory
            finally:
                _remove_contents(staging_directory)
    finally:
        # After the lock file is closed: NFS keeps a placeholder for a deleted file that is open.
        with suppress(OSError):
            staging_directory.rmdir()


def _create_locked_directory(parent_directory: Path) -> tuple[Path, BinaryIO]:
    """Return a new staging directory in `parent_directory`, and its open, locked lock file.

    Until it is locked, a new directory looks abandoned. If another writer removes it in that
    interval, another one is created.
    """
    while True:
        staging_directory = Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=parent_directory))
        with suppress(FileNotFoundError):
            lock_file = (staging_directory / _LOCK_FILE_NAME).open("ab")
            with suppress(OSError):  # Without lock support, no other writer removes it either.
                fcntl.flock(lock_file, fcntl.LOCK_EX)
            if _is_still_linked(lock_file):
                return staging_directory, lock_file
            lock_file.close()


def _remove_abandoned_directories(parent_directory: Path) -> None:
    """Remove each staging directory in `parent_directory` whose lock no process holds."""
    for candidate in parent_directory.glob(f"{_STAGING_PREFIX}*"):
        with suppress(OSError):  # It is locked, already removed, or another user's.
            if not _has_staging_layout(candidate):
                continue
            # Append mode creates the lock file if the writer was killed before it did so.
            with (candidate / _LOCK_FILE_NAME).open("ab") as lock_file:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if _is_still_linked(lock_file):
                    _remove_contents(candidate)
            candidate.rmdir()


def _is_still_linked(lock_file: BinaryIO) -> bool:
    """Return whether the path of `lock_file` still names it. A lock on a deleted file is void."""
    try:
        return os.path.samestat(os.stat(lock_file.name), os.fstat(lock_file.fileno()))
    except FileNotFoundError:
        return False


def _has_staging_layout(directory: Path) -> bool:
    """Return whether `directory` holds only what a writer puts there, and so no user's files."""
    if directory.is_symlink():
        return False
    for entry in directory.iterdir():
        if entry.name == _LOCK_FILE_NAME:
            is_expected = entry.is_file() and entry.stat().st_size == 0
        else:
            is_expected = entry.name in (NEW_OUTPUT_DIRECTORY, OLD_OUTPUT_DIRECTORY)
            is_expected = is_expected and entry.is_dir()
        if entry.is_symlink() or not is_expected:
            return False
    return True


def _remove_contents(staging_directory: Path) -> None:
    """Empty a locked staging directory, first restoring an old output that was not replaced."""
    for old_output in staging_directory.glob(f"{OLD_OUTPUT_DIRECTORY}/*"):
        destination = staging_directory.parent / old_output.name
        if not os.path.lexists(destination):
            old_output.rename(destination)
    for name in (OLD_OUTPUT_DIRECTORY, NEW_OUTPUT_DIRECTORY):
        shutil.rmtree(staging_directory / name, ignore_errors=True)
    (staging_directory / _LOCK_FILE_NAME).unlink(missing_ok=True)
