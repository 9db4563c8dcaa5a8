"""Separating people whom several publishers report under one sensor name and one id.

Their samples are interleaved in one track, which is split into one *branch* for each person.
Timing separates a second publisher from an outlier or an id swap: an outlier takes the place of
one of a publisher's periodic samples, and a second publisher adds samples between them.
"""

import math
from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints, compute_norm, to_complex
from htp_ros.tracking.active_tracks import ActiveTracks
from htp_ros.tracking.config import STAMP_TOLERANCE, TrackerConfig
from htp_ros.tracking.outliers import CleanedTracks
from htp_ros.tracking.registry import BRANCH_KEY_STRIDE, ROBOT_KEY
from htp_ros.tracking.track_samples import MIN_DURATION, TrackSamples

# For each split track's key and each branch number, the (x, y) of that branch's samples.
BranchPositions = dict[int, dict[int, set[tuple[float, ...]]]]

_MIN_MEDIAN_SAMPLES = 3  # the fewest samples whose median ignores one outlier


class SplitTracks(NamedTuple):
    """The result of `split_id_collisions`."""

    tracks: ActiveTracks  # with one track for each branch
    branch_positions: BranchPositions
    has_unconfirmed_branch: bool  # a current branch has one sample, which may yet be an outlier


def split_id_collisions(
    tracks: ActiveTracks,
    cleaned: CleanedTracks,
    previous_branches: BranchPositions,
    config: TrackerConfig,
) -> SplitTracks | None:
    """Split each track that holds several people. Return None if there is none.

    Args:
        tracks: The tracks, with their outliers.
        cleaned: The result of `remove_outliers` for them.
        previous_branches: `branch_positions` of an earlier call. It affects only the branches'
            numbers, so that each person keeps their key.
        config: The thresholds.
    """
    samples = tracks.samples
    is_candidate = cleaned.is_discontinuous | cleaned.is_alternating
    is_candidate |= _detect_suspect_steps(samples, config)
    is_candidate &= tracks.keys != ROBOT_KEY
    if not np.count_nonzero(is_candidate):
        return None

    row_keys = tracks.keys[samples.track_indices]
    branch_positions: BranchPositions = {}
    has_unconfirmed_branch = False
    for track_index in is_candidate.nonzero()[0].tolist():
        rows = np.arange(samples.first_rows[track_index], samples.last_rows[track_index] + 1)
        times = samples.times[rows]
        positions = samples.positions[rows]
        branches = _find_person_branches(times, positions, config)
        if not branches:
            continue
        key = int(tracks.keys[track_index])
        position_sets = [set(map(tuple, positions[branch].tolist())) for branch in branches]
        numbers = _assign_branch_numbers(position_sets, previous_branches.get(key, {}))
        branch_positions[key] = dict(zip(numbers, position_sets, strict=True))
        for number, branch in zip(numbers, branches, strict=True):
            row_keys[rows[branch]] = key + number * BRANCH_KEY_STRIDE
            if len(branch) == 1 and times[branch[0]] > -config.max_extrapolation:
                has_unconfirmed_branch = True
    if not branch_positions:
        return None
    return SplitTracks(
        _group_samples_by_key(tracks, row_keys), branch_positions, has_unconfirmed_branch
    )


def _detect_suspect_steps(tracks: TrackSamples, config: TrackerConfig) -> Bools:
    """Return (N,) whether each track has a step that suggests a second publisher.

    This vectorised test keeps tracks with ordinary noise and outliers out of the loop over tracks.
    """
    limits = config.collisions
    steps = tracks.steps
    long_steps = (steps.lengths > config.max_position_error).nonzero()[0]
    if not len(long_steps):
        return np.zeros(tracks.track_count, dtype=bool)
    step_tracks = steps.track_indices[long_steps]
    lengths = steps.lengths[long_steps]
    durations = steps.durations[long_steps]
    is_suspect = durations < STAMP_TOLERANCE

    all_durations = steps.durations[steps.is_within_track]
    if durations.min() < limits.off_period_fraction * all_durations.max():  # Else none can be.
        periods = tracks.compute_medians(steps.track_indices[steps.is_within_track], all_durations)
        is_off_period = durations < limits.off_period_fraction * periods[step_tracks]
        exceeds_noise = lengths > limits.separation_sigmas * tracks.noise_stds[step_tracks]
        is_suspect |= is_off_period & exceeds_noise

    # A short track has no reliable period or noise estimate, so any implausible sample counts.
    is_short = tracks.sample_counts[step_tracks] < limits.short_track_sample_count
    if np.count_nonzero(is_short):
        interior_rows, residuals = tracks.interior_residuals
        ends_in_spike = np.isin(
            long_steps + 1, interior_rows[residuals > config.max_position_error]
        )
        is_suspect |= is_short & (
            ends_in_spike | (lengths > _get_tentative_gate(durations, config))
        )
    return np.bincount(step_tracks[is_suspect], minlength=tracks.track_count) > 0


def _get_tentative_gate(durations: Floats, config: TrackerConfig) -> Floats:
    """Return the metres that a walker's track of unknown noise can move in `durations`."""
    return config.outliers.tentative_tolerance + config.outliers.min_speed_limit * durations


def _find_person_branches(times: Floats, positions: Floats, config: TrackerConfig) -> list[Ints]:
    """Return the sample indices of each person in one track, or [] if it holds only one.

    Args:
        times: (M,) seconds, ascending.
        positions: (M, 2) metres.
        config: The thresholds.

    Returns:
        The branches in the order of their first samples. Outliers stay in the largest branch.
    """
    branches = sorted(_cluster_samples(times, positions, config), key=len, reverse=True)
    other_people = [
        branch
        for branch in branches[1:]
        if _is_another_person(times, positions, branch, branches[0], config)
    ]
    if not other_people:
        return []
    main_branch = np.setdiff1d(np.arange(len(times)), np.concatenate(other_people))
    return sorted([main_branch, *other_people], key=lambda branch: branch[0])


def _cluster_samples(times: Floats, positions: Floats, config: TrackerConfig) -> list[Ints]:
    """Partition one track's samples into two or more smooth branches; [] if it needs too many.

    The two ends of the longest step start two branches. From there, forwards and then backwards
    in time, each sample joins the branch whose predicted position is nearest, or starts a new one.
    """
    limits = config.collisions
    # This loop is over single samples, for which Python's complex numbers are faster than arrays.
    point_array = to_complex(positions)
    points = point_array.tolist()
    time_list = times.tolist()
    seed = int(np.abs(np.diff(point_array)).argmax())
    initial_velocity = complex(*_estimate_common_velocity(times, positions, limits.max_speed))

    branches = [[seed], [seed + 1]]
    for indices in (range(seed + 2, len(points)), range(seed - 1, -1, -1)):
        end_indices = [min(branch) for branch in branches]
        velocities = [initial_velocity] * len(branches)
        for index in indices:
            candidates = []
            for number, end_index in enumerate(end_indices):
                elapsed = time_list[index] - time_list[end_index]
                error = points[index] - points[end_index] - velocities[number] * elapsed
                gate_radius = config.max_position_error + limits.max_relative_speed * abs(elapsed)
                if abs(error) < gate_radius and abs(elapsed) > STAMP_TOLERANCE:
                    candidates.append((abs(error), number, error, elapsed))
            if candidates:
                _, number, error, elapsed = min(candidates)
                gain = min(abs(elapsed) / limits.velocity_time_constant, 1.0)
                velocities[number] += gain * error / elapsed
                end_indices[number] = index
                branches[number].append(index)
            elif len(branches) < limits.max_branches:
                velocities.append(initial_velocity)
                end_indices.append(index)
                branches.append([index])
            else:
                return []
    return [np.sort(branch) for branch in branches]


def _estimate_common_velocity(times: Floats, positions: Floats, max_speed: float) -> Floats:
    """Return (2,) the median velocity between samples that are up to three rows apart.

    A velocity over `max_speed` is from one person to another, and is left out. Slower ones of that
    kind occur in both directions, so they hardly move the median.
    """
    velocity_arrays = []
    for stride in (1, 2, 3):
        durations = np.maximum(times[stride:] - times[:-stride], MIN_DURATION)
        velocity_arrays.append((positions[stride:] - positions[:-stride]) / durations[:, None])
    velocities = np.concatenate(velocity_arrays)
    velocities = velocities[compute_norm(velocities) < max_speed]
    return np.median(velocities, axis=0) if len(velocities) else np.zeros(2)


def _is_another_person(
    times: Floats, positions: Floats, branch: Ints, main_branch: Ints, config: TrackerConfig
) -> bool:
    """Whether `branch` is of another publisher than `main_branch`, and clearly apart from it.

    Args:
        times: (M,) the times of the whole track.
        positions: (M, 2) its positions.
        branch: Ascending sample indices.
        main_branch: Those of the largest branch.
        config: The thresholds.
    """
    limits = config.outliers
    main_times = times[main_branch]
    if len(main_branch) == 1:
        return _is_single_sample_apart(times, positions, [main_branch[0], branch[0]], config)

    time_offsets = _compute_nearest_time_offsets(times[branch], main_times)
    is_off_period = _detect_off_period_samples(times[branch], time_offsets, main_times, config)
    if not is_off_period.any():
        return False

    both_rows = np.concatenate([main_branch, branch])
    branch_numbers = np.repeat([0, 1], [len(main_branch), len(branch)])
    both = TrackSamples(branch_numbers, times[both_rows], positions[both_rows], 2)
    rows = branch[is_off_period]
    separations = compute_norm(positions[rows] - both.interpolate(np.zeros_like(rows), times[rows]))
    # The newest samples count on their own, so that two people who part are separated promptly.
    separation = max(np.median(separations), np.median(separations[-_MIN_MEDIAN_SAMPLES:]))

    noise_std = float(both.noise_stds.max()) * (1 + limits.small_sample_count / len(times))
    min_separation = max(config.max_position_error, config.collisions.separation_sigmas * noise_std)
    if len(times) < limits.tentative_sample_count and time_offsets.min() > STAMP_TOLERANCE:
        min_separation = max(min_separation, float(_get_tentative_gate(time_offsets, config).min()))
    return bool(separation > min_separation)


def _is_single_sample_apart(
    times: Floats, positions: Floats, rows: list[int], config: TrackerConfig
) -> bool:
    """Whether the two samples `rows` of a track are two people, when no period is known yet."""
    limits = config.outliers
    duration = abs(times[rows[1]] - times[rows[0]])
    distance = math.dist(positions[rows[0]], positions[rows[1]])
    if duration < STAMP_TOLERANCE:
        return distance > config.max_position_error
    if len(times) > 2:  # No two samples fit together, as with a wrong unit.
        return False
    is_sudden = duration < limits.sudden_step_duration
    max_speed = limits.min_speed_limit if is_sudden else limits.max_speed_limit
    return bool(distance > limits.tentative_tolerance + max_speed * duration)


def _compute_nearest_time_offsets(times: Floats, main_times: Floats) -> Floats:
    """Return the seconds from each of `times` to the nearest of two or more sorted `main_times`."""
    next_indices = main_times.searchsorted(times).clip(1, len(main_times) - 1)
    neighbor_times = main_times[np.array([next_indices - 1, next_indices])]
    return np.abs(times - neighbor_times).min(axis=0)


def _detect_off_period_samples(
    times: Floats, time_offsets: Floats, main_times: Floats, config: TrackerConfig
) -> Bools:
    """Return which of a branch's samples the main branch's publisher cannot have sent.

    All are false unless that holds for at least half of the samples where the branches overlap.

    Args:
        times: (K,) the times of the branch.
        time_offsets: (K,) the seconds from each to the nearest sample of the main branch.
        main_times: The times of the main branch.
        config: The thresholds.
    """
    intervals = np.diff(main_times)
    is_inside = (times >= main_times[0]) & (times <= main_times[-1])
    # Missed detections lengthen intervals, so the period is a low quantile. Jitter can bring one
    # sample close to its neighbour, so a few samples must be nearer than even the shortest.
    has_many_samples = np.count_nonzero(is_inside) >= _MIN_MEDIAN_SAMPLES
    period = np.sort(intervals)[len(intervals) // 4 if has_many_samples else 0]
    is_off_period = time_offsets < config.collisions.off_period_fraction * period
    overlap_count = np.count_nonzero(is_inside | is_off_period)
    return is_off_period & (2 * np.count_nonzero(is_off_period) >= overlap_count)


def _assign_branch_numbers(
    branches: list[set[tuple[float, ...]]], previous_branches: dict[int, set[tuple[float, ...]]]
) -> list[int]:
    """Give each branch the number of the previous one with which it shares the most positions.

    A branch that shares none gets the lowest free number.
    """
    overlaps = [
        (len(positions & previous_positions), index, number)
        for index, positions in enumerate(branches)
        for number, previous_positions in previous_branches.items()
    ]
    number_by_index: dict[int, int] = {}
    for overlap, index, number in sorted(overlaps, reverse=True):
        if overlap and index not in number_by_index and number not in number_by_index.values():
            number_by_index[index] = number
    free_numbers = iter(sorted(set(range(len(branches))) - set(number_by_index.values())))
    return [
        number_by_index[index] if index in number_by_index else next(free_numbers)
        for index in range(len(branches))
    ]


def _group_samples_by_key(tracks: ActiveTracks, row_keys: Ints) -> ActiveTracks:
    """Return one track for each distinct value of `row_keys` (M,), the new key of each sample."""
    old_samples = tracks.samples
    order = row_keys.argsort(kind="stable")
    keys, track_indices = np.unique(row_keys[order], return_inverse=True)
    samples = TrackSamples(
        track_indices, old_samples.times[order], old_samples.positions[order], len(keys)
    )
    parents = old_samples.track_indices[order[samples.first_rows]]
    # A coasted report after the track's last sample could be of any branch, so it counts for all.
    report_times = tracks.last_report_times[parents]
    is_coasted_report = report_times > old_samples.end_times[parents]
    return ActiveTracks(
        keys,
        samples,
        np.where(is_coasted_report, report_times, samples.end_times),
        tracks.last_report_rows[parents],
        None if tracks.coast_start_times is None else tracks.coast_start_times[parents],
    )
