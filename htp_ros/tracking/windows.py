"""From raw samples to a `Window`, for live forecasts and for training alike."""

import numpy as np

from htp_ros.core.arrays import Floats, Ints, mark_run_starts
from htp_ros.core.skeleton.joints import JOINT_COUNT
from htp_ros.core.surroundings import Surroundings
from htp_ros.core.window import Samples, Timing, Window

# The floor on the summed squared time deviations in a velocity fit. Samples under about 60 ms
# apart give more noise than velocity, so the floor shrinks their velocity towards 0.
_MIN_TIME_VARIATION = 2e-3  # s^2
# (2, 66): maps (x, y) to (x, y, 0) for every joint, which is faster than broadcasting.
_XY_TO_JOINTS = np.tile(np.eye(2, 3), JOINT_COUNT)
_LATER_SKELETON_BIAS = 1e-4  # s; of two skeletons equally near a slot's time, the later is used

# The rows of the least-squares sums. Each column is one observed slot of one person.
_COUNT = 0
_TIME = 1
_TIME_SQUARED = 2
_POSITION = slice(3, 5)
_TIME_POSITION = slice(5, 7)
_POSITION_SQUARED = 7


def get_slot_indices(times: Floats, timing: Timing) -> Ints:
    """Return the slot nearest to each of `times` (seconds from the stamp); negative if too old."""
    # Not 0.5, so that rounding errors never decide for a periodic sensor's halfway samples.
    return np.floor(times / timing.step + 0.499).astype(np.intp) + (timing.history - 1)


def build_window(
    timing: Timing,
    samples: Samples,
    poses: Samples | None = None,
    robot: int = -1,
    surroundings: Surroundings | None = None,
    reported_velocity: Floats | None = None,
) -> Window:
    """Fit a line to the positions around each slot, and give each slot its nearest skeleton.

    Args:
        timing: The number of slots and their spacing.
        samples: The positions of N people. Any before the oldest slot count towards that slot.
        poses: Their skeletons, in any order. Those of person -1 are ignored.
        robot: The index of the person who is the robot, or -1.
        surroundings: The map and the routes, which are passed on unchanged.
        reported_velocity: (N, 2) the upstream tracker's own estimate, in m/s; NaN if unknown.
    """
    times = samples.time
    person_count = int(samples.person[-1]) + 1 if len(times) else 0
    person_range = np.arange(person_count + 1)
    row_boundaries = samples.person.searchsorted(person_range)
    last_rows = row_boundaries[1:] - 1
    last_times = times[last_rows]
    slot_count = timing.history
    # Sums of squares lose precision with coordinates as large as UTM's.
    origins = samples.values.take(last_rows, axis=0)
    x, y = (samples.values - origins.take(samples.person, axis=0)).T

    # A cell is one slot of one person. Only the C cells with a sample are computed.
    sample_cells = samples.person * slot_count + np.maximum(get_slot_indices(times, timing), 0)
    cell_start_rows = mark_run_starts(sample_cells).nonzero()[0]
    cells = sample_cells[cell_start_rows]
    cell_people = samples.person[cell_start_rows]
    sums = np.array(
        [np.ones(len(times)), times, times * times, x, y, times * x, times * y, x * x + y * y]
    )
    if person_count:
        sums = np.add.reduceat(sums, cell_start_rows, axis=1)

    velocities = _fit_velocities(sums, cell_people)
    # (2, C) where each cell's line, which passes through the mean of its samples, is at time 0.
    intercepts = (sums[_POSITION] - velocities * sums[_TIME]) / sums[_COUNT]
    last_cells = cell_people.searchsorted(person_range[1:]) - 1
    current_positions = intercepts.T.take(last_cells, axis=0)
    slot_times = (cells % slot_count + (1 - slot_count)) * timing.step
    slot_positions = (intercepts + velocities * slot_times).T

    track = np.zeros((person_count * slot_count, 2))
    track[cells] = slot_positions - current_positions.take(cell_people, axis=0)
    sample_counts = np.bincount(sample_cells, minlength=person_count * slot_count)
    positions = origins + current_positions
    if reported_velocity is None:
        reported_velocity = np.full((person_count, 2), np.nan)
    return Window(
        timing=timing,
        samples=samples,
        position=positions,
        velocity=velocities.T.take(last_cells, axis=0),
        reported_velocity=reported_velocity,
        track=track.reshape(person_count, slot_count, 2),
        sample_count=sample_counts.reshape(person_count, slot_count),
        intra_slot_noise_std=_estimate_noise_stds(
            sums, intercepts, velocities, cell_people, person_count
        ),
        observed_duration=last_times - times[row_boundaries[:-1]],
        since_seen=0.0 - last_times,  # not -0.0
        joints=build_slot_joints(timing, poses, positions),
        robot=robot,
        surroundings=surroundings,
    )


def _fit_velocities(sums: Floats, cell_people: Ints) -> Floats:
    """Return (2, C) the velocity over each cell and the same person's cell on either side."""
    has_next_cell = cell_people[1:] == cell_people[:-1]
    pooled_sums = sums.copy()
    pooled_sums[:, 1:] += sums[:, :-1] * has_next_cell
    pooled_sums[:, :-1] += sums[:, 1:] * has_next_cell
    mean_times = pooled_sums[_TIME] / pooled_sums[_COUNT]
    time_variations = pooled_sums[_TIME_SQUARED] - pooled_sums[_TIME] * mean_times
    covariations = pooled_sums[_TIME_POSITION] - pooled_sums[_POSITION] * mean_times
    return covariations / np.maximum(time_variations, _MIN_TIME_VARIATION)


def _estimate_noise_stds(
    sums: Floats, intercepts: Floats, velocities: Floats, cell_people: Ints, person_count: int
) -> Floats:
    """Return (N,) the std an axis of the samples around their cells' lines; 0 if too few.

    Each cell's line is `intercepts + velocities * time`; both arrays are (2, C).
    """
    # The sum of |position - intercept - velocity * time|^2, given that the residuals sum to 0.
    line_moments = velocities * sums[_TIME_SQUARED] + intercepts * sums[_TIME]
    slope_terms = velocities * (line_moments - 2 * sums[_TIME_POSITION])
    axis_terms = slope_terms - intercepts * sums[_POSITION]
    cell_residuals = sums[_POSITION_SQUARED] + np.add.reduce(axis_terms)
    squared_residuals = np.maximum(np.bincount(cell_people, cell_residuals, person_count), 0)
    # On each of two axes, one is used by each cell's mean and one by the velocity.
    degrees_of_freedom = 2 * (np.bincount(cell_people, sums[_COUNT] - 1, person_count) - 1)
    return np.sqrt(squared_residuals / np.where(degrees_of_freedom > 0, degrees_of_freedom, np.inf))


def build_slot_joints(timing: Timing, poses: Samples | None, positions: Floats) -> Floats:
    """Return (N, H, 22, 3) float32: the skeleton nearest in time to each slot, or NaN.

    Args:
        timing: The number of slots and their spacing.
        poses: Skeletons in any order. Those of person -1 are ignored.
        positions: (N, 2) subtracted from the x and y of each person's joints.
    """
    person_count = len(positions)
    slot_count = timing.history
    joints = np.empty((person_count * slot_count, JOINT_COUNT, 3), dtype=np.float32)
    joints.fill(np.nan)
    if poses is not None and len(poses.time):
        slots = get_slot_indices(poses.time, timing)
        rows = ((slots >= 0) & (poses.person >= 0)).nonzero()[0]
        slots = slots[rows]
        cells = poses.person[rows] * slot_count + slots
        oldest_slot_time = (1 - slot_count) * timing.step + _LATER_SKELETON_BIAS
        slot_errors = np.abs((poses.time[rows] - oldest_slot_time) / timing.step - slots)
        # An error is under one slot, so this sorts by cell and then by error.
        order = (cells + slot_errors).argsort(kind="stable")
        nearest = order[mark_run_starts(cells[order])]
        rows = rows[nearest]
        origins = (positions @ _XY_TO_JOINTS).take(poses.person[rows], axis=0)
        origins = origins.reshape(-1, JOINT_COUNT, 3)
        joints[cells[nearest]] = np.subtract(poses.values.take(rows, axis=0), origins, out=origins)
    return joints.reshape(person_count, slot_count, JOINT_COUNT, 3)
