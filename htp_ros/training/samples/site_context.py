"""The maps and the routes of a site: complete, and as a robot could have had them."""

import math
from typing import NamedTuple

import numpy as np

from htp_ros.context import routes
from htp_ros.context.corrected_map import select_walking_steps
from htp_ros.context.ray_caster import CELL_SIZE, RayCaster
from htp_ros.context.route_fragments import extend_fragments_in_order
from htp_ros.context.route_learner import LEARNING_DELAY
from htp_ros.context.routes import RouteSegments
from htp_ros.core.arrays import Floats, Ints, mark_run_starts, to_complex
from htp_ros.core.surroundings import (
    ROUTE_PAST,
)
from htp_ros.core.window import Timing
from htp_ros.data.synthetic.map_noise import add_map_noise, add_scan_artifacts
from htp_ros.data.track_rows import TrackRows
from htp_ros.training.samples.robot_view import (
    find_people_in_view,
    hide_people_behind_walls,
    sample_sensors,
)
from htp_ros.training.samples.sites import RecordingRows, Site

_SEGMENTS_PER_NOISY_MAP = 5_000
_MAX_NOISY_MAPS = 8  # per site
_SENSOR_STEPS = 16  # model steps for which one simulated sensor observes route fragments
_FRAGMENT_NOISE_STD = 0.02  # metres an axis


class SiteMap(NamedTuple):
    ray_caster: RayCaster
    wall_crossing_rate: float  # fraction of the site's walking steps that cross this map's walls


class _StepTracks(NamedTuple):
    """One recording's people at every model step, sorted by person and step. M rows."""

    people: Ints  # (M,)
    steps: Ints  # (M,) from `start_stamp`
    positions: Floats  # (M, 2) metres; NaN where not observed
    start_stamp: float


class _SiteRoutes:
    """The route segments of a site's recordings, in the order of learning."""

    def __init__(self, recordings: list[_StepTracks], timing: Timing, route_version: int) -> None:
        # By recording: the stamp at which each segment is learned, and the first one's index.
        self._learned_stamps: list[Floats] = []
        self._first_indices = [0]
        segments_by_recording = []
        tick = 0
        for tracks in recordings:
            segments, learned_stamps, tick = _extract_recording_segments(
                tracks, timing, route_version, tick
            )
            segments_by_recording.append(segments)
            self._learned_stamps.append(learned_stamps)
            self._first_indices.append(self._first_indices[-1] + len(learned_stamps))
        self.segments = RouteSegments.concatenate(segments_by_recording)
        if routes.ROUTE_SCHEMES[route_version].extends_fragments:
            self.segments = extend_fragments_in_order(self.segments, timing.step)

    def count_segments(self, recording_index: int, stamp: float) -> int:
        """Return how many segments are learned by `stamp` of the recording `recording_index`."""
        own_count = int(self._learned_stamps[recording_index].searchsorted(stamp, "right"))
        return self._first_indices[recording_index] + own_count


class SiteContext:
    """The routes and the maps of one site.

    Attributes:
        routes: As a sensor that sees everyone learns them.
        route_fragments: As a robot's own sensor learns them.
        maps: The clean map, its scanned version, and noisy copies; empty for a site without one.
    """

    def __init__(
        self, site: Site, timing: Timing, route_version: int, rng: np.random.Generator
    ) -> None:
        """Extract the routes and generate the noisy maps.

        Args:
            site: The tracks and the map.
            timing: Gives a segment's step and length.
            route_version: The model's scheme of routes.
            rng: Source of the map noise and of the robot's sensors.
        """
        step_tracks = [_resample_to_steps(recording, timing) for recording in site.recordings]
        self.routes = _SiteRoutes(step_tracks, timing, route_version)
        self.maps = _generate_maps(site, self.routes.segments, timing, rng)
        ray_caster = self.maps[0].ray_caster if self.maps else None
        fragments = [
            _observe_fragments(recording.tracks, tracks, ray_caster, timing, rng)
            for recording, tracks in zip(site.recordings, step_tracks, strict=True)
        ]
        self.route_fragments = _SiteRoutes(fragments, timing, route_version)


class ContextAtStamp(NamedTuple):
    """A site's context, and the moment up to which its routes are known."""

    site: SiteContext
    recording_index: int
    stamp: float


def _generate_maps(
    site: Site, segments: RouteSegments, timing: Timing, rng: np.random.Generator
) -> list[SiteMap]:
    """Return `SiteContext.maps` for `site`, where people walked along `segments`."""
    positions = segments.position
    if site.map is None or not len(positions):
        return []
    first_steps = positions[:, None] + segments.points[:, ROUTE_PAST : ROUTE_PAST + 2]
    steps = select_walking_steps(first_steps, timing.step)
    clean_map = site.map.downsample(CELL_SIZE)
    scanned_map = add_scan_artifacts(clean_map, positions, rng)
    noisy_count = min(len(positions) // _SEGMENTS_PER_NOISY_MAP + 1, _MAX_NOISY_MAPS)
    noisy_maps = [add_map_noise(clean_map, positions, rng) for _ in range(noisy_count)]
    return [
        SiteMap(ray_caster, ray_caster.find_wall_crossings(steps).sum() / max(len(steps), 1))
        for ray_caster in map(RayCaster, [clean_map, scanned_map, *noisy_maps])
    ]


def _resample_to_steps(recording: RecordingRows, timing: Timing) -> _StepTracks:
    """Return the people of `recording`, without the robot, at the steps near their samples."""
    tracks = recording.tracks
    is_person = tracks.people != recording.robot_index
    stamps = tracks.stamps[is_person]
    start_stamp = float(stamps.min()) if len(stamps) else 0.0
    # Complex numbers stand for (person index, step) pairs, so that np.unique can merge them.
    keys = tracks.people[is_person] + 1j * np.rint((stamps - start_stamp) / timing.step)
    keys = keys[mark_run_starts(keys)]
    if (step_count := math.ceil(tracks.period / timing.step - 1e-3)) > 1:
        keys = np.unique(keys[:, None] + 1j * np.arange(step_count))
    people = keys.real.astype(np.intp)
    positions = tracks.interpolate_positions(people, start_stamp + keys.imag[:, None] * timing.step)
    return _StepTracks(people, keys.imag.astype(np.intp), positions[:, 0], start_stamp)


def _observe_fragments(
    truth: TrackRows,
    tracks: _StepTracks,
    ray_caster: RayCaster | None,
    timing: Timing,
    rng: np.random.Generator,
) -> _StepTracks:
    """Return the rows of `tracks` that a robot sees, with a new sensor every _SENSOR_STEPS."""
    order = rng.permutation(len(tracks.steps))
    _, first_rows, inverse = np.unique(
        tracks.steps[order] // _SENSOR_STEPS, return_index=True, return_inverse=True
    )
    anchor_rows = order[first_rows]
    sensor_indices = inverse[order.argsort()]
    stamps = tracks.start_stamp + tracks.steps * timing.step
    sensors = sample_sensors(truth, tracks.people[anchor_rows], stamps[anchor_rows], rng)
    times = (stamps - stamps[anchor_rows][sensor_indices])[:, None]
    positions = to_complex(tracks.positions)[:, None]
    is_visible, origins = find_people_in_view(sensors.select_rows(sensor_indices), positions, times)
    if ray_caster:
        hide_people_behind_walls(is_visible, origins, positions, ray_caster)
    rows = np.flatnonzero(is_visible)
    noisy_positions = tracks.positions[rows] + rng.normal(0, _FRAGMENT_NOISE_STD, (len(rows), 2))
    return _StepTracks(tracks.people[rows], tracks.steps[rows], noisy_positions, tracks.start_stamp)


def _extract_recording_segments(
    tracks: _StepTracks, timing: Timing, route_version: int, first_tick: int
) -> tuple[RouteSegments, Floats, int]:
    """Extract the route segments of one recording, as the live forecaster would learn them.

    A tick is a model step in which some segment ends. Ticks continue from recording to recording.

    Returns:
        The segments, the stamp from which each is available, and the next recording's first tick.
    """
    # All tracks are laid end to end in one array, with NaN in their gaps and between them.
    point_count = ROUTE_PAST + 1 + timing.horizon
    increments = np.minimum(np.diff(tracks.steps, prepend=0), point_count)
    increments[mark_run_starts(tracks.people)] = point_count
    cells = np.cumsum(increments)
    positions = np.full((cells.max(initial=0) + point_count, 2), np.nan)
    positions[cells] = tracks.positions

    offsets = np.arange(timing.horizon + 1)
    end_cells, first_indices = np.unique(cells[:, None] + offsets, return_index=True)
    end_steps = (tracks.steps[:, None] + offsets).ravel()[first_indices]
    # A segment's anchor must be observed, whether it is walked forwards or reversed.
    is_observed = np.isfinite(positions[:, 0])
    has_anchor = is_observed[end_cells - timing.horizon] | is_observed[end_cells - ROUTE_PAST]
    step_by_tick, ticks = np.unique(end_steps, return_inverse=True)
    rows = np.flatnonzero(has_anchor)
    rows = rows[np.argsort(ticks[rows], kind="stable")]

    paths = positions.take(end_cells[rows, None] + np.arange(1 - point_count, 1), axis=0)
    segments = routes.extract_segments(paths, first_tick + ticks[rows], timing.step, route_version)
    kept_ticks = np.rint(segments.active_time / timing.step).astype(np.intp) - first_tick
    learned_stamps = tracks.start_stamp + step_by_tick[kept_ticks] * timing.step + LEARNING_DELAY
    return segments, learned_stamps, first_tick + len(step_by_tick)
