"""The density of people who have not been seen, on a window of the floor's presence grid.

It is the learned density of walkers, by cell and heading, times the probability that such a walker
has stayed out of view so far. That probability is carried along free space at walking speed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from htp_ros.context.presence import (
    CELL_SIZE,
    HEADING_COUNT,
    PresenceGrid,
    compute_heading_weights,
    decode_cells,
    encode_cells,
    locate_cells,
)
from htp_ros.core.arrays import Bools, Floats, Ints, compute_norm, to_complex
from htp_ros.core.field_of_view import VisibleRegion
from htp_ros.core.geometry import Pose, compose_poses, invert_pose, transform_points
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.unseen import UndetectedDensity
from htp_ros.core.wall_raster import WallRaster
from htp_ros.core.window import Window
from htp_ros.unseen.config import UndetectedConfig, UnseenConfig
from htp_ros.unseen.listed_people import SAME_SAMPLE_TOLERANCE, estimate_speed_stds

WINDOW_CELLS = 40  # on each side; 10 m from the centre in each direction

_WALL_SUBDIVISION = 5  # wall pixels along one side of a cell
_MAX_SUBSTEP = 0.2  # s; a walker moves at most one cell in it
_MIN_HEADING_WEIGHT = 1e-12  # keeps the sums of weights from an underflow
# (8, 2) column and row of the neighbour in the direction of each heading.
_HEADING_OFFSETS = np.array([(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)])

# The visible regions of all sensors at one stamp.
StampedRegions = tuple[float, Sequence[VisibleRegion]]


def count_presence(
    regions: Sequence[VisibleRegion],
    window: Window,
    delay: float,
    duration: float,
    grid_pose: Pose,
    config: UndetectedConfig,
) -> tuple[Ints, Floats]:
    """Return the keys and the durations that an earlier update adds to a `PresenceGrid`.

    People are counted one update late, because a track's first samples have no velocity.

    Args:
        regions: What the sensors saw `delay` seconds ago.
        window: The listed people now.
        delay: Seconds since the earlier update.
        duration: Seconds that it stands for.
        grid_pose: Of the grid's own frame, in the frame of `regions` and `window`.
        config: The thresholds.
    """
    to_grid = invert_pose(grid_pose)
    visible_cells = []
    for region in regions:
        region = region.transform(to_grid)
        cells = _get_window_cells(np.array(region.field_of_view.pose[:2]))
        visible_cells.append(cells[region.contains((cells + 0.5) * CELL_SIZE)])
    keys = np.unique(encode_cells(np.concatenate(visible_cells)))
    durations = np.zeros((len(keys), 1 + HEADING_COUNT), np.float32)
    durations[:, 0] = duration
    if not len(keys):
        return keys, durations

    velocities = to_complex(window.velocity)
    is_counted = np.abs(velocities) - estimate_speed_stds(window) > config.min_walking_speed
    is_counted &= window.since_seen < delay + SAME_SAMPLE_TOLERANCE
    is_counted &= window.since_seen + window.observed_duration > delay - SAME_SAMPLE_TOLERANCE
    positions = transform_points((window.position - delay * window.velocity)[is_counted], to_grid)
    # At the edge of a region, a person can be visible while the centre of their cell is not.
    centers = to_complex((decode_cells(keys) + 0.5) * CELL_SIZE)
    distances = np.abs(to_complex(positions)[:, None] - centers)
    is_near = distances.min(axis=1) < CELL_SIZE * math.sqrt(2)
    heading_weights = compute_heading_weights(np.angle(velocities[is_counted]) - grid_pose[2])
    np.add.at(
        durations[:, 1:], distances.argmin(axis=1)[is_near], duration * heading_weights[is_near]
    )
    return keys, durations


@dataclass(frozen=True, eq=False)
class DensityField:
    """The undetected people around `center` from `stamp` on. It is computed when first read.

    Attributes:
        stamp: Seconds.
        center: (2,) metres, in the frame of `history`.
        history: The visible regions up to `stamp`, oldest first.
        presence: What the floor has learned.
        occupancy_map: The walls, in the frame of `history`; None without a map.
        map_frame: The pose of the map frame in the frame of `history`.
        config: The model's parameters.
    """

    stamp: float
    center: Floats
    history: Sequence[StampedRegions]
    presence: PresenceGrid
    occupancy_map: OccupancyMap | None
    map_frame: Pose
    config: UnseenConfig

    def is_aligned_with(self, map_frame: Pose) -> bool:
        """Return whether the new pose `map_frame` moves no cell by more than half its size."""
        if map_frame == self.map_frame:
            return True
        corners = (self._cells[:: WINDOW_CELLS - 1, :: WINDOW_CELLS - 1] + 0.5) * CELL_SIZE
        correction = compose_poses(self._to_grid, compose_poses(map_frame, self.presence.origin))
        shifts = compute_norm(transform_points(corners, correction) - corners)
        return bool(shifts.max() < CELL_SIZE / 2)

    def get_density(self, stamp: float, map_frame: Pose) -> UndetectedDensity:
        """Return the layers from `stamp` on, for the present pose `map_frame` of the map frame.

        `stamp` must be at most `config.density_period` after the field's own.
        """
        layers = self._layers
        layer_count = self.config.timing.horizon + 1
        first_layer, fraction = divmod(max(stamp - self.stamp, 0) / self.config.timing.step, 1)
        layers = layers[int(first_layer) :]
        density = (1 - fraction) * layers[:layer_count] + fraction * layers[1 : layer_count + 1]
        corner_x, corner_y = (self._cells[0, 0] * CELL_SIZE).tolist()
        origin = compose_poses(self.presence.origin, (corner_x, corner_y, 0.0))
        return UndetectedDensity(compose_poses(map_frame, origin), CELL_SIZE, density)

    @cached_property
    def _to_grid(self) -> Pose:
        return invert_pose(compose_poses(self.map_frame, self.presence.origin))

    @cached_property
    def _cells(self) -> Ints:
        return _get_window_cells(transform_points(self.center, self._to_grid))

    @cached_property
    def _layers(self) -> Floats:
        """(L, rows, columns) people per m^2, one layer for each step from the stamp on."""
        config = self.config.undetected
        timing = self.config.timing
        is_open = np.ones((HEADING_COUNT, WINDOW_CELLS, WINDOW_CELLS), bool)
        if self.occupancy_map is not None:
            is_open, is_wall = _find_open_moves(
                self.occupancy_map.transform(self._to_grid), self._cells
            )
        walker_density = _estimate_walker_density(self.presence, self._cells, is_open, config)
        if self.occupancy_map is not None:
            walker_density[:, is_wall] *= 1 - self.occupancy_map.wall_trust
        walk = _WalkerModel(walker_density, is_open, timing.step, config)

        grid_pose = compose_poses(self.map_frame, self.presence.origin)
        centers = transform_points((self._cells + 0.5) * CELL_SIZE, grid_pose)
        regions_by_age: dict[int, list[VisibleRegion]] = {}
        for stamp, regions in self.history:
            regions_by_age.setdefault(round((self.stamp - stamp) / timing.step), []).extend(regions)
        # For each heading and cell, the probability that a walker there has been seen.
        seen: Floats = np.zeros(walker_density.shape, np.float32)
        max_age = max(regions_by_age, default=0)
        for age in range(max_age, -1, -1):
            if age < max_age:
                seen = walk.advance(seen)
            for region in regions_by_age.get(age, ()):
                is_visible = region.contains(centers)
                np.maximum(seen, is_visible * np.float32(1 - config.miss_probability), out=seen)

        seen_densities = [np.einsum("hij,hij->ij", walker_density, seen)]
        for _ in range(timing.horizon + 1 + math.floor(self.config.density_period / timing.step)):
            seen = walk.advance(seen)
            seen_densities.append(np.einsum("hij,hij->ij", walker_density, seen))
        return np.maximum(walker_density.sum(axis=0) - np.array(seen_densities), 0)


class _WalkerModel:
    """A Markov chain, backwards in time, on the (HEADING_COUNT, rows, columns) states."""

    def __init__(
        self, density: Floats, is_open: Bools, step: float, config: UndetectedConfig
    ) -> None:
        """Prepare steps of `step` seconds, among walkers of `density`.

        `is_open` is whether a walker of each heading can have come from the cell behind them.
        """
        self._substep_count = math.ceil(step / _MAX_SUBSTEP)
        distance = config.walking_speed * step / self._substep_count
        move_probability = distance / (CELL_SIZE * np.hypot(*_HEADING_OFFSETS.T))
        self._move_probability = (is_open * move_probability[:, None, None]).astype(np.float32)
        self._source_indices = _get_source_indices()

        # A walker has more likely turned from a heading that is common in the cell behind them, and
        # that no wall ends. The square makes up for the blur of the density across a stream.
        differences = np.arange(HEADING_COUNT) - np.arange(HEADING_COUNT)[:, None]
        turn_counts = np.minimum(differences % HEADING_COUNT, -differences % HEADING_COUNT)
        self._turns = ((config.turn_rate * step / 2) ** turn_counts).astype(np.float32)
        source_density = density.take(self._source_indices) / density.max()
        self._weights = np.maximum(source_density**2, _MIN_HEADING_WEIGHT)
        self._weights *= np.where(is_open, np.float32(1), np.float32(0.05))
        decay = math.exp(-step / config.recovery_time)
        self._scales = decay / self._apply_turns(self._weights)

    def advance(self, values: Floats) -> Floats:
        """Return, for each state, the mean of `values` over its states one step earlier."""
        values = self._apply_turns(values * self._weights)
        values *= self._scales
        for _ in range(self._substep_count):
            change = values.take(self._source_indices, mode="wrap")  # The mode skips a check.
            change -= values
            change *= self._move_probability
            values += change
        return values

    def _apply_turns(self, values: Floats) -> Floats:
        return (self._turns @ values.reshape(HEADING_COUNT, -1)).reshape(values.shape)


def _get_window_cells(center: Floats) -> Ints:
    """Return the (rows, columns, 2) cells around (2,) `center`, in metres in the grid's frame."""
    return _get_window_offsets() + (locate_cells(center) - WINDOW_CELLS // 2)


@cache
def _get_window_offsets() -> Ints:
    return np.stack(np.meshgrid(range(WINDOW_CELLS), range(WINDOW_CELLS)), axis=-1)


@cache
def _get_source_indices() -> Ints:
    """Return, for each state, the flat index of the state one cell behind it in the window."""
    cells = (_get_window_offsets() - _HEADING_OFFSETS[:, None, None]).clip(0, WINDOW_CELLS - 1)
    headings = np.arange(HEADING_COUNT)[:, None, None]
    return (headings * WINDOW_CELLS + cells[..., 1]) * WINDOW_CELLS + cells[..., 0]


def _estimate_walker_density(
    presence: PresenceGrid, cells: Ints, is_open: Bools, config: UndetectedConfig
) -> Floats:
    """Return (HEADING_COUNT, rows, columns) float32 walkers per m^2 in the window's `cells`.

    Each estimate is the prior of the next: the floor, the surrounding 3.5 m, the adjacent cells,
    and the cell. So sparse counts are smoothed, and a busy door stays sharp. `is_open` is from
    `_find_open_moves`.
    """
    cell_area = CELL_SIZE**2
    totals = np.ones(len(presence.keys), np.float32) @ presence.durations
    prior_time = config.prior_density * config.prior_area_exposure
    floor_density = (totals[1:].sum() + prior_time) / (
        totals[0] * cell_area + config.prior_area_exposure
    )
    sums = np.ascontiguousarray(presence.get_durations(encode_cells(cells)).transpose(2, 0, 1))
    sums[1:] /= cell_area

    def refine(prior: Floats, prior_exposure: float, blur_radius: int) -> Floats:
        blur = _get_blur_matrix(blur_radius)
        blurred = blur @ sums @ blur
        return (blurred[1:] + prior * prior_exposure) / (blurred[0] + prior_exposure)

    def reverse_headings(values: np.ndarray) -> np.ndarray:
        return np.roll(values, HEADING_COUNT // 2, axis=0)

    floor_prior = np.float32(floor_density / HEADING_COUNT)
    density = refine(floor_prior, config.prior_region_exposure, blur_radius=3)
    # Until the counts say otherwise, routes are walked both ways, and along walls.
    density = (density + reverse_headings(density)) / 2
    density[~(is_open & reverse_headings(is_open))] *= config.blocked_heading_factor
    density = refine(density, config.prior_cell_exposure, blur_radius=1)
    # The cell's own sums count by the walkers' time that is expected in it.
    weight = density.sum(axis=0) * cell_area / config.prior_walker_time
    return (sums[1:] * weight + density) / (sums[0] * weight + 1)


@cache
def _get_blur_matrix(radius: int) -> Floats:
    """Return the matrix that blurs one axis of the window over `radius` cells on each side."""
    distances = np.abs(np.arange(WINDOW_CELLS) - np.arange(WINDOW_CELLS)[:, None])
    return (np.maximum(radius + 1 - distances, 0) / (radius + 1) ** 2).astype(np.float32)


def _find_open_moves(occupancy_map: OccupancyMap, cells: Ints) -> tuple[Bools, Bools]:
    """Return whether each state can be entered from behind, and whether each cell is in a wall.

    The test is on the line between two cells' centres, so that a door one cell wide stays open.
    """
    size = _WALL_SUBDIVISION
    shape = (WINDOW_CELLS * size, WINDOW_CELLS * size)
    corner = cells[0, 0] * CELL_SIZE
    pixels = WallRaster.from_box(occupancy_map, corner, CELL_SIZE / size, shape).is_wall
    # A cell of a coarse map marks only the pixel at its centre.
    for _ in range(math.ceil(occupancy_map.resolution * size / CELL_SIZE - 1e-3) - 1):
        pixels[1:] |= pixels[:-1].copy()
        pixels[:, 1:] |= pixels[:, :-1].copy()
    middle = size // 2
    is_wall = pixels[middle::size, middle::size]
    source_indices = _get_source_indices() % is_wall.size

    is_open = np.ones((HEADING_COUNT, *is_wall.shape), bool)
    for offset in range(middle, middle + size + 1):
        is_open[0, :, 1:] &= ~pixels[middle::size, offset::size][:, : WINDOW_CELLS - 1]
        is_open[2, 1:] &= ~pixels[offset::size, middle::size][: WINDOW_CELLS - 1]
    is_open[4, :, :-1] = is_open[0, :, 1:]
    is_open[6, :-1] = is_open[2, 1:]
    for heading in range(1, HEADING_COUNT, 2):  # A diagonal move is two straight ones.
        first = heading - 1
        second = (heading + 1) % HEADING_COUNT
        is_open[heading] = is_open[first] & is_open[second].take(source_indices[first])
        is_open[heading] |= is_open[second] & is_open[first].take(source_indices[second])
    return is_open, is_wall
