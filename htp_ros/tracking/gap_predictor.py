"""Forecasting where a track went after its last sample, to stitch it to a later track."""

from collections.abc import Callable

import numpy as np

from htp_ros.core.arrays import Floats
from htp_ros.core.window import Samples, Window
from htp_ros.tracking.config import TrackerConfig
from htp_ros.tracking.outliers import remove_outliers
from htp_ros.tracking.row_buffer import RowBuffer
from htp_ros.tracking.track_samples import TrackSamples
from htp_ros.tracking.windows import build_window

# (a window of one person, its stamp) -> (T, 2) that person's path
MotionModel = Callable[[Window, float], Floats]

_MAX_CACHED_PATHS = 256
_STAMP_DECIMALS = 4  # of a cache key, since a stamp is recomputed from different reference stamps


class GapPredictor:
    """Runs a motion model on one track at a time, and caches the paths.

    Args:
        track_rows: The rows of `History.tracks`.
    """

    def __init__(self, track_rows: RowBuffer) -> None:
        self._track_rows = track_rows
        self._paths: dict[tuple[int, float], Floats] = {}  # by track key and end stamp

    def predict_positions(
        self,
        key: int,
        end_stamp: float,
        elapsed: Floats,
        motion_model: MotionModel,
        config: TrackerConfig,
    ) -> Floats:
        """Return (S, 2) a track's forecast positions; NaN if it has no observed sample.

        Args:
            key: The track's key.
            end_stamp: The stamp of its last sample, at which the forecast is made.
            elapsed: (S,) seconds after `end_stamp`.
            motion_model: Called unless this forecast is cached.
            config: The window's timing and the gate on outliers.
        """
        cache_key = (key, round(end_stamp, _STAMP_DECIMALS))
        if cache_key not in self._paths:
            window = self._build_track_window(key, end_stamp, config)
            if window is None:
                return np.full((len(elapsed), 2), np.nan)
            if len(self._paths) > _MAX_CACHED_PATHS:
                self._paths.clear()
            future = motion_model(window, end_stamp)
            self._paths[cache_key] = np.concatenate([window.position, future])
        path_times = np.append(0.0, config.timing.future)
        path = self._paths[cache_key]
        return np.column_stack([np.interp(elapsed, path_times, axis) for axis in path.T])

    def _build_track_window(self, key: int, stamp: float, config: TrackerConfig) -> Window | None:
        """Return the window of the track `key` alone at `stamp`, or None if it has no sample."""
        rows = self._track_rows.get_rows(stamp + config.window_start, stamp)
        own_rows = ((rows["key"] == key) & rows["observed"]).nonzero()[0]
        if not len(own_rows):
            return None
        times = np.minimum(rows["stamp"][own_rows] - stamp, 0.0)
        track = TrackSamples(np.zeros_like(own_rows), times, rows["position"][own_rows], 1)
        cleaned = remove_outliers(track, config)
        if cleaned is not None:
            track = cleaned.samples
        samples = Samples(track.track_indices, track.times, track.positions)
        return build_window(config.timing, samples)
