"""Route segments: short, anonymous sections of observed tracks, and the search among them.

A segment has ROUTE_PAST steps of past, an anchor point, and a horizon of future steps. Each is also
stored reversed, because most paths are walked in both directions. Training extracts and searches
its segments with the same functions as the live forecast.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from htp_ros.core.arrays import Floats, Ints, compute_norm, to_complex, to_points
from htp_ros.core.geometry import Pose, transform_points
from htp_ros.core.surroundings import ROUTE_PAST, ROUTES_PER_PERSON, NearbyRoutes

# A descriptor is a position and a velocity divided by these, so that both weigh equally.
POSITION_SCALE = 0.6  # m
VELOCITY_SCALE = 0.35  # m/s
MAX_DESCRIPTOR_DISTANCE = 4.5  # a segment further from the query is not offered to the model

# The newest 512 to 1,535 segments are searched separately, so that today's traffic is represented
# beside the long-term traffic.
MIN_RECENT_SEGMENTS = 512

MAX_TRACK_SPEED = 8.0  # m/s; a faster step is a tracking fault
MAX_STANDING_EXTENT = 0.6  # m from the anchor, over a whole segment
STANDING_INTERVAL = 4  # steps between standing segments, or one waiting person fills the memory
MAX_SEGMENTS_PER_STEP = 64  # more are redundant in a dense crowd

_DESCRIPTOR_ONES = np.ones(4)  # a product with it is the fastest sum over so short an axis
_MAX_DISTANCE_BLOCK = 50_000  # entries of a distance matrix; a larger one no longer fits the cache

# The search for the latest segments adds this times log(1 + age / _AGE_SCALE) to squared distances.
_AGE_PENALTY = 2.0
_AGE_SCALE = 5.0  # s


class RouteScheme(NamedTuple):
    """How segments are extracted and searched. A network needs the scheme of its training."""

    min_past_steps: int  # observed before the anchor
    min_future_steps: int  # observed after the anchor
    extends_fragments: bool  # whether a partly observed future continues along an earlier segment
    latest_count: int  # of a person's routes are chosen by age as well as by distance


# By a model's `route_version`.
ROUTE_SCHEMES = {
    1: RouteScheme(min_past_steps=2, min_future_steps=3, extends_fragments=False, latest_count=0),
    2: RouteScheme(min_past_steps=1, min_future_steps=2, extends_fragments=True, latest_count=6),
}


class RouteSegments(NamedTuple):
    """M segments in the order of `active_time`. Metres, in the map frame."""

    descriptor: Floats  # (M, 4) position and velocity at the anchor, divided by their scales
    points: Floats  # (M, ROUTE_PAST + 1 + T, 2) float32, relative to the anchor
    observed_fraction: Floats  # (M,) of the future steps; see also `extend_fragments`
    is_reversed: Floats  # (M,) 1 or 0
    active_time: Floats  # (M,) seconds with people in view, at the moment of learning

    @classmethod
    def concatenate(cls, parts: Sequence["RouteSegments"]) -> "RouteSegments":
        """Return the segments of all `parts`, in order."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def make_empty(cls, horizon: int) -> "RouteSegments":
        """Return zero segments with `horizon` future steps."""
        return extract_segments(np.empty((0, ROUTE_PAST + 1 + horizon, 2)), np.empty(0, int), 1.0)

    @property
    def position(self) -> Floats:
        """(M, 2) anchor positions."""
        return self.descriptor[:, :2] * POSITION_SCALE

    def take(self, rows: Any) -> "RouteSegments":
        """Return the segments selected by `rows`: a slice, a mask or indices."""
        return RouteSegments(*(column[rows] for column in self))

    def transform(self, pose: Pose) -> "RouteSegments":
        """Return the segments in another frame, in which their current frame has this `pose`."""
        rotation = (0.0, 0.0, pose[2])
        scaled_position = transform_points(self.position, pose) / POSITION_SCALE
        scaled_velocity = transform_points(self.descriptor[:, 2:], rotation)
        return self._replace(
            descriptor=np.concatenate([scaled_position, scaled_velocity], axis=1),
            points=transform_points(self.points, rotation).astype(np.float32),
        )


def compute_descriptors(position: Floats, velocity: Floats) -> Floats:
    """Return (N, 4) search descriptors for (N, 2) `position` (m) and `velocity` (m/s)."""
    return np.concatenate([position / POSITION_SCALE, velocity / VELOCITY_SCALE], axis=1)


def estimate_anchor_velocity(points: Floats, time_step: float) -> Floats:
    """Return (M, 2) m/s from the last two past steps of segments.

    Args:
        points: (M, ROUTE_PAST + 1 + T, 2) positions relative to the anchor, in metres.
        time_step: Seconds between points.
    """
    return -(points[:, ROUTE_PAST - 1] + points[:, ROUTE_PAST - 2] / 2) / (2 * time_step)


def extract_segments(
    track_windows: Floats, end_steps: Ints, time_step: float, route_version: int = 1
) -> RouteSegments:
    """Turn windows of tracks into segments, forward and reversed.

    Args:
        track_windows: (S, ROUTE_PAST + 1 + T, 2) positions in metres, NaN where not observed.
        end_steps: (S,) number of steps with people in view up to each window's end; ascending.
        time_step: Seconds between positions.
        route_version: A key of ROUTE_SCHEMES.
    """
    scheme = ROUTE_SCHEMES[route_version]
    both_directions = np.stack([track_windows, track_windows[:, ::-1]], axis=1)
    tracks = both_directions.reshape(-1, *track_windows.shape[1:])
    displacements = np.diff(tracks, axis=1)
    step_count = displacements.shape[1]

    # A segment extends from its anchor to the first missing or implausible step on each side.
    is_valid = compute_norm(displacements) < MAX_TRACK_SPEED * time_step
    past_counts = np.logical_and.accumulate(is_valid[:, ROUTE_PAST - 1 :: -1], axis=1).sum(axis=1)
    future_counts = np.logical_and.accumulate(is_valid[:, ROUTE_PAST:], axis=1).sum(axis=1)
    rows = np.flatnonzero(
        (past_counts >= scheme.min_past_steps) & (future_counts >= scheme.min_future_steps)
    )

    # Beyond that range, the outermost valid step is repeated.
    first_valid = ROUTE_PAST - past_counts[rows, None]
    last_valid = ROUTE_PAST - 1 + future_counts[rows, None]
    step_indices = np.arange(step_count).clip(first_valid, last_valid)
    cumulative = displacements[rows[:, None], step_indices].cumsum(axis=1)
    points = np.concatenate([np.zeros((len(rows), 1, 2)), cumulative], axis=1)
    points -= points[:, ROUTE_PAST, None]

    window_indices, is_reversed = np.divmod(rows, 2)
    segment_steps = end_steps[window_indices]
    velocity = estimate_anchor_velocity(points, time_step)
    segments = RouteSegments(
        descriptor=compute_descriptors(tracks[rows, ROUTE_PAST], velocity),
        points=points.astype(np.float32),
        observed_fraction=(future_counts[rows] / (step_count - ROUTE_PAST)).astype(np.float32),
        is_reversed=is_reversed.astype(np.float32),
        active_time=segment_steps * time_step,
    )
    extents = compute_norm(points).max(axis=1, initial=0)
    return segments.take(_select_segment_rows(extents, segment_steps, is_reversed))


def _select_segment_rows(extents: Floats, steps: Ints, is_reversed: Ints) -> Ints:
    """Return the rows to keep: few standing segments, and at most MAX_SEGMENTS_PER_STEP per step.

    Args:
        extents: (M,) largest distance of each segment from its anchor, in metres.
        steps: (M,) the step at which each segment ends.
        is_reversed: (M,) 1 or 0.
    """
    is_standing_sample = (steps % STANDING_INTERVAL == 0) & (is_reversed == 0)
    rows = np.flatnonzero((extents > MAX_STANDING_EXTENT) | is_standing_sample)
    # Sample evenly in the order of extent, so that the order of people has no effect.
    rows = rows[np.lexsort((extents[rows], steps[rows]))]
    if len(rows) <= MAX_SEGMENTS_PER_STEP:
        return rows
    _, group_starts, group_sizes = np.unique(steps[rows], return_index=True, return_counts=True)
    rank_in_group = np.arange(len(rows)) - group_starts.repeat(group_sizes)
    phase = rank_in_group * MAX_SEGMENTS_PER_STEP % group_sizes.repeat(group_sizes)
    return rows[phase < MAX_SEGMENTS_PER_STEP]


def count_older_segments(segment_count: int) -> int:
    """Return how many of `segment_count` segments are not recent.

    The result grows in large blocks, because each change rebuilds the k-d tree of those segments.
    """
    block_size = 2 * MIN_RECENT_SEGMENTS
    return max(segment_count - MIN_RECENT_SEGMENTS, 0) // block_size * block_size


def find_nearest_neighbors(
    descriptors: Floats,
    queries: Floats,
    neighbor_count: int,
    penalties: Floats | None = None,
    penalized_count: int = 0,
) -> Ints:
    """Find the nearest descriptors by exhaustive search.

    Args:
        descriptors: (M, 4) candidates.
        queries: (N, 4) descriptors to search for.
        neighbor_count: Number of results for each query.
        penalties: (M,) added to the squared distances for the first `penalized_count` results.
        penalized_count: At most `neighbor_count`. The other results are the nearest of the rest.

    Returns:
        (N, neighbor_count) distinct rows of `descriptors`, unordered; -1 where M is too small.
    """
    rows = np.full((len(queries), neighbor_count), -1)
    if len(descriptors) <= neighbor_count:
        rows[:, : len(descriptors)] = np.arange(len(descriptors))
        return rows
    # SciPy takes longer to import than a first forecast takes, and that one has no routes yet.
    from scipy.spatial.distance import cdist

    block_size = max(_MAX_DISTANCE_BLOCK // len(descriptors), 1)
    for start in range(0, len(queries), block_size):
        block = slice(start, start + block_size)
        distances = cdist(queries[block], descriptors, "sqeuclidean").astype(np.float32)
        if penalties is not None:
            columns = _find_smallest_columns(distances + penalties, penalized_count)
            rows[block, :penalized_count] = columns
            distances[np.arange(len(columns))[:, None], columns] = np.inf
        if neighbor_count > penalized_count:
            nearest_count = neighbor_count - penalized_count
            rows[block, penalized_count:] = _find_smallest_columns(distances, nearest_count)
    return rows


def _find_smallest_columns(values: Floats, count: int) -> Ints:
    """Return the (N, count) columns of the smallest entries in each row of (N, M) `values`."""
    # On many rows, `partition` and a comparison take half the time of `argpartition`.
    if len(values) > 2:
        thresholds = np.partition(values, count - 1, axis=1)[:, count - 1, None]
        flat_indices = (values <= thresholds).ravel().nonzero()[0]
        if len(flat_indices) == len(values) * count:  # no ties at any threshold
            return flat_indices.reshape(-1, count) % values.shape[1]
    return values.argpartition(count - 1, axis=1)[:, :count]


def compute_age_penalties(active_time: Floats) -> Floats:
    """Return (M,) float32 additions to squared distances, for (M,) ascending `active_time`."""
    ages = (active_time[-1:] - active_time).astype(np.float32)
    return _AGE_PENALTY * np.log1p(ages / _AGE_SCALE)


def search_segments(
    descriptors: Floats,
    queries: Floats,
    older_tree: Any = None,
    route_version: int = 1,
    active_time: Floats | None = None,
) -> Ints:
    """Find the latest nearby segments, then the nearest recent and older ones, half of each.

    The latest segments show a change of habit from the first person on, however many earlier
    segments are nearer.

    Args:
        descriptors: (M, 4) of the segments, oldest first.
        queries: (N, 4) descriptors of the people.
        older_tree: Optional k-d tree of the first `count_older_segments(M)` descriptors.
        route_version: A key of ROUTE_SCHEMES.
        active_time: (M,) of the segments. Version 1 does not need it.

    Returns:
        (N, ROUTES_PER_PERSON) rows of `descriptors`; -1 where M is too small.
    """
    older_count = count_older_segments(len(descriptors))
    latest_count = ROUTE_SCHEMES[route_version].latest_count
    penalties = None
    if latest_count:
        if active_time is None:
            raise ValueError(f"route_version {route_version} needs active_time")
        penalties = compute_age_penalties(active_time[older_count:])
    half_count = (ROUTES_PER_PERSON - latest_count) // 2 if older_count else 0
    recent_rows = find_nearest_neighbors(
        descriptors[older_count:], queries, ROUTES_PER_PERSON - half_count, penalties, latest_count
    )
    if not older_count:
        return recent_rows
    if older_tree is None:
        older_rows = find_nearest_neighbors(descriptors[:older_count], queries, half_count)
    else:
        _, older_rows = older_tree.query(queries, half_count)
    return np.concatenate([recent_rows + older_count, older_rows], axis=1)


def gather_nearby_routes(
    segments: RouteSegments, rows: Ints, queries: Floats, active_time: float | Floats
) -> NearbyRoutes:
    """Collect the result of `search_segments`, relative to each person, along the map's axes.

    Args:
        segments: The segments that were searched; at least one.
        rows: (N, R) rows of `segments`, or -1.
        queries: (N, 4) descriptors of the people.
        active_time: The current active time, from which ages are measured, in seconds.
    """
    differences = segments.descriptor.take(rows, axis=0) - queries[:, None]
    squared_distances = (differences * differences).dot(_DESCRIPTOR_ONES)
    is_near = (rows >= 0) & (squared_distances < MAX_DESCRIPTOR_DISTANCE**2)
    # Complex numbers, because NumPy broadcasts slowly along an axis of length 2.
    anchor_offsets = to_complex(differences[..., :2]) * (is_near * POSITION_SCALE)
    points = to_complex(segments.points.take(rows, axis=0))
    points += anchor_offsets.astype(np.complex64)[..., None]
    return NearbyRoutes(
        points=to_points(points),
        known=segments.observed_fraction.take(rows) * is_near,
        age=np.maximum(active_time - segments.active_time.take(rows), 0),
        backwards=segments.is_reversed.take(rows),
    )


def make_empty_routes(person_count: int, horizon: int) -> NearbyRoutes:
    """Return the result of a search that found no segment of `horizon` steps for any person."""
    shape = (person_count, ROUTES_PER_PERSON)
    zeros = np.zeros(shape, dtype=np.float32)
    points = np.zeros((*shape, ROUTE_PAST + 1 + horizon, 2), dtype=np.float32)
    return NearbyRoutes(points, known=zeros, age=zeros, backwards=zeros)
