"""Keeping the learned routes in a file across restarts. This module needs no ROS."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from htp_ros.context.route_file import RouteFile, read_route_file, write_route_file
from htp_ros.core.errors import InputError
from htp_ros.forecast.forecaster import Forecaster


class _Snapshot(NamedTuple):
    """The routes in memory at one moment, with the counters of `SceneContext` at that moment."""

    contents: RouteFile
    revision: int
    discard_count: int


class RouteAutosaver:
    """Loads a route file into a forecaster, and then saves the routes to it periodically.

    The file is written only while the routes in memory include those that it holds. So it is left
    unchanged if it is damaged, is still waiting for a map or a map frame, was written by another
    process, or holds routes that the forecaster has had to discard.

    Attributes:
        path: The route file.
        problem: Why the file is not in use, or why the last save failed; otherwise None.
        save_count: Number of completed saves.
    """

    def __init__(self, forecaster: Forecaster, path: str, period: float, now: float) -> None:
        """Create the autosaver. The first `update` loads the file.

        Args:
            forecaster: Its routes are replaced by the file's.
            path: The route file, which need not exist.
            period: Seconds between saves.
            now: Seconds on a steady clock.
        """
        self.path = Path(path).expanduser().resolve()
        self.problem: str | None = None
        self.save_count = 0
        self._forecaster = forecaster
        self._context = forecaster.context
        self._period = period
        self._save_deadline = now + period
        self._executor = ThreadPoolExecutor(1)  # A flush to an SD card can take seconds.
        self._pending_write: Future[None] | None = None
        self._last_load_conditions: tuple[int, bool] | None = None
        self._snapshot: _Snapshot | None = None  # the newest that belongs in the file
        self._saved_revision: int | None = None
        self._file_mtime: int | None = None  # nanoseconds, as of the last read or write

    @property
    def is_file_in_use(self) -> bool:
        """Whether the file has been loaded, or is new."""
        return self._snapshot is not None

    def update(self, map_change_count: int, now: float) -> None:
        """Load or save the file if that is due. Call it whenever the routes may have changed.

        Args:
            map_change_count: Number of maps that the forecaster has been given.
            now: Seconds on a steady clock.
        """
        self._collect_write_result()
        self._update_snapshot()
        if self.is_file_in_use and now >= self._save_deadline and self._pending_write is None:
            self._save_deadline = now + self._period
            self._start_write()
        load_conditions = (map_change_count, self._context.map_frame is not None)
        if not self.is_file_in_use and load_conditions != self._last_load_conditions:
            self._load_file()
        self._last_load_conditions = load_conditions

    def close(self) -> None:
        """Save once more, and wait until the file is written."""
        self._update_snapshot()
        self._save_and_wait()
        self._executor.shutdown()

    def _create_snapshot(self) -> _Snapshot:
        context = self._context
        return _Snapshot(context.export_routes(), context.revision, context.discard_count)

    def _update_snapshot(self) -> None:
        if self._snapshot is None or self._snapshot.revision == self._context.revision:
            return
        if self._snapshot.discard_count == self._context.discard_count:
            self._snapshot = self._create_snapshot()
        else:
            self._save_and_wait()
            self._disable_saving("the routes in memory were discarded when the fixed frame jumped")

    def _load_file(self) -> None:
        try:
            mtime = _get_mtime(self.path)
            if mtime is not None:
                self._check_load_conditions()
                self._forecaster.load_routes(self.path, allow_other_floors=True)
        except (InputError, OSError) as error:
            self._disable_saving(str(error))
            return
        self._snapshot = self._create_snapshot()
        self._saved_revision = None if mtime is None else self._snapshot.revision
        self._file_mtime = mtime
        self.problem = None

    def _check_load_conditions(self) -> None:
        """Raise InputError while the file's routes cannot yet be located."""
        floors = read_route_file(self.path, self._context.config.timing).floors
        if self._context.corrected_map is None and all(floor.fingerprint for floor in floors):
            raise InputError("waiting for the map on which its routes were learned")
        if self._context.map_frame is None and any(floor.is_in_map_frame for floor in floors):
            raise InputError("waiting for TF to give the map's frame")

    def _disable_saving(self, reason: str) -> None:
        self._snapshot = None
        self.problem = f"{self.path} is not in use, and is left unchanged: {reason}"

    def _start_write(self) -> None:
        """Write the snapshot in the background, unless it is empty or already saved."""
        snapshot = self._snapshot
        if (
            snapshot is not None
            and snapshot.revision != self._saved_revision
            and self._forecaster.settings.learn_routes
            and not all(floor.is_empty for floor in snapshot.contents.floors)
        ):
            self._pending_write = self._executor.submit(self._write_file, snapshot)

    def _save_and_wait(self) -> None:
        self._collect_write_result(block=True)
        self._start_write()
        self._collect_write_result(block=True)

    def _write_file(self, snapshot: _Snapshot) -> None:
        """Run on the executor's thread."""
        if _get_mtime(self.path) not in (None, self._file_mtime):
            raise InputError("another process has written it")
        write_route_file(self.path, snapshot.contents)
        self._saved_revision = snapshot.revision
        self._file_mtime = _get_mtime(self.path)
        self.save_count += 1

    def _collect_write_result(self, block: bool = False) -> None:
        """Update `problem` if the pending write has ended. With `block`, wait for that."""
        if self._pending_write is None or not (block or self._pending_write.done()):
            return
        error = self._pending_write.exception()
        self._pending_write = None
        self.problem = f"cannot save the routes: {error}" if error else None
        if isinstance(error, InputError):
            self._disable_saving(str(error))


def _get_mtime(path: Path) -> int | None:
    """Return the modification time in nanoseconds; None if `path` is missing or empty."""
    return path.stat().st_mtime_ns if path.exists() and path.stat().st_size else None
