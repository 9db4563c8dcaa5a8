"""The track histories of a batch: as recorded, or as a robot's sensor and tracker report them."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import (
    Bools,
    Floats,
    Ints,
    mark_run_ends,
    to_complex,
    to_points,
)
from htp_ros.core.window import Samples, Window
from htp_ros.tracking.windows import build_window, get_slot_indices
from htp_ros.training.samples import robot_view, sensor_augmentation
from htp_ros.training.samples.maneuvers import mark_steady_stamps
from htp_ros.training.samples.sampler import SampledScenes, Sampler

ROBOT_VIEW_PROBABILITY = 0.25  # per scene, that it is seen through a moving field of view
_OVERSAMPLING = 1.25  # makes up for the people who are outside a field of view
_MAX_OCCLUSION_STEPS = 5  # a person who has been out of view for longer is not listed
_ID_TIMEOUT_STEPS = 3  # out of view for this long, a person usually returns as a new track


class SceneTransforms(NamedTuple):
    """How each of N people's scene is augmented: mirrored in y, scaled, and then rotated."""

    is_mirrored: Bools  # (N,)
    scales: Floats  # (N,)
    angles: Floats  # (N,) radians

    def apply(self, vectors: Floats, rows: Ints | slice = slice(None)) -> Floats:
        """Transform (M, ..., 2) `vectors` of the people `rows`, from the recording's frame."""
        shape = (-1, *[1] * (vectors.ndim - 2))
        numbers = to_complex(vectors)
        numbers = np.where(self.is_mirrored[rows].reshape(shape), numbers.conj(), numbers)
        return to_points(numbers * (self.scales * np.exp(1j * self.angles))[rows].reshape(shape))


def sample_viewed_scenes(
    sampler: Sampler, min_person_count: int, rng: np.random.Generator
) -> tuple[SampledScenes, Bools]:
    """Sample scenes, and see some of them through a robot's sensor.

    Args:
        sampler: The data.
        min_person_count: Whole scenes are kept until they list this many people.
        rng: Source of randomness.

    Returns:
        The N people whom the sensors list, and (N, H) the slots in which each is in view.
    """
    timing = sampler.timing
    scenes = sampler.sample_scenes(math.ceil(_OVERSAMPLING * min_person_count), rng)
    scene_indices = scenes.scene_indices
    sizes = np.bincount(scene_indices)
    starts = np.cumsum(sizes) - sizes
    has_sensor = np.isin(scenes.site_kinds[starts], ("real", "generated"))
    has_sensor &= rng.random(len(sizes)) < ROBOT_VIEW_PROBABILITY
    anchor_rows = starts + rng.integers(sizes)
    sensors = robot_view.sample_sensors(
        sampler.truth, scenes.person_indices[anchor_rows], scenes.stamps[anchor_rows], rng
    )
    rows = np.flatnonzero(has_sensor[scene_indices] & ~scenes.is_robot)
    stamps = scenes.stamps[rows, None] + timing.past
    positions = to_complex(sampler.truth.interpolate_positions(scenes.person_indices[rows], stamps))
    is_visible, origins = robot_view.find_people_in_view(
        sensors.select_rows(scene_indices[rows]), positions, timing.past
    )
    bounds = scene_indices[rows].searchsorted(np.arange(len(sizes) + 1)).tolist()
    for scene in np.flatnonzero(has_sensor).tolist():
        context = scenes.contexts[scene]
        if context and context.site.maps:
            part = slice(bounds[scene], bounds[scene + 1])
            robot_view.hide_people_behind_walls(
                is_visible[part], origins[part], positions[part], context.site.maps[0].ray_caster
            )

    # The slots before a long gap in the view belong to a track that has ended.
    slots = np.arange(timing.history)
    last_slots = np.maximum.accumulate(np.where(is_visible, slots, -timing.history), axis=1)
    is_restart = is_visible[:, 1:] & (slots[1:] - last_slots[:, :-1] > _ID_TIMEOUT_STEPS)
    first_slots = (is_restart * slots[1:]).max(axis=1, initial=0) * (rng.random(len(rows)) < 0.7)
    is_in_view = np.ones((len(scene_indices), timing.history), dtype=bool)
    is_in_view[rows] = is_visible & (slots >= first_slots[:, None])
    is_listed = is_in_view[:, -_MAX_OCCLUSION_STEPS - 1 :].any(axis=1)
    if not (is_listed & ~scenes.is_robot).any():
        return scenes, np.ones_like(is_in_view)

    listed_counts = np.cumsum(np.bincount(scene_indices, is_listed))
    is_listed &= scene_indices <= listed_counts.searchsorted(min_person_count)
    return scenes.select_people(is_listed), is_in_view[is_listed]


def observe_as_recorded(
    sampler: Sampler, scenes: SampledScenes, transforms: SceneTransforms, rng: np.random.Generator
) -> Window:
    """Return the history of `scenes` at the rate of their recordings.

    The arguments are those of `observe_with_faults`.
    """
    timing = sampler.timing
    rates = 1 / scenes.periods
    rows, times = sensor_augmentation.sample_observation_times(rates, 0 * rates, timing, rng)
    is_kept = get_slot_indices(times, timing) >= 0
    samples = _look_up_samples(sampler, scenes, rows, times, is_kept)
    return build_window(
        timing, replace(samples, values=transforms.apply(samples.values, samples.person))
    )


def observe_with_faults(
    sampler: Sampler,
    scenes: SampledScenes,
    is_in_view: Bools,
    transforms: SceneTransforms,
    hard_case_weight: float,
    rng: np.random.Generator,
) -> Window:
    """Return the history of `scenes` as random trackers report it.

    Args:
        sampler: The data.
        scenes: The N people.
        is_in_view: (N, H) the slots in which each can be detected.
        transforms: From each recording's frame to the batch's.
        hard_case_weight: From 1; raises the frequency of slow sensors, heavy noise and new tracks.
        rng: Source of randomness.
    """
    timing = sampler.timing
    scene_indices = scenes.scene_indices
    person_count = len(scene_indices)
    is_steady = (scenes.site_kinds == "maneuvers") & mark_steady_stamps(scenes.stamps)
    rates, jitter = sensor_augmentation.sample_sensor_rates(
        scene_indices, 1 / scenes.periods, is_steady, timing, hard_case_weight, rng
    )
    rows, times = sensor_augmentation.sample_observation_times(rates, jitter, timing, rng)
    # A person enters or leaves the view at a random time between two slots.
    view_slots = np.floor(times / timing.step + rng.random(person_count)[rows]).astype(np.intp)
    is_kept = is_in_view[rows, np.maximum(view_slots + timing.history - 1, 0)]
    is_kept &= get_slot_indices(times, timing) >= 0
    is_kept &= sensor_augmentation.sample_detection_mask(
        scene_indices, rows, times, hard_case_weight, rng
    )
    samples = _look_up_samples(sampler, scenes, rows, times, is_kept)
    is_kept = sensor_augmentation.shorten_to_new_tracks(samples.person, rng)
    rows = samples.person[is_kept]
    times = samples.time[is_kept]
    positions = transforms.apply(samples.values[is_kept], rows)
    positions += sensor_augmentation.sample_position_noise(
        scene_indices, rows, times, rates, hard_case_weight, rng
    )
    positions += sensor_augmentation.sample_tracking_errors(rows, times, rates, rng)

    # A tracker's velocity lags, by half of the interval over which it is measured.
    intervals = rng.uniform(0.2, 0.9, len(scenes.contexts))[scene_indices, None]
    stamps = (scenes.stamps + times[mark_run_ends(rows)])[:, None] + intervals * [-1, 0]
    steps = np.diff(sampler.truth.interpolate_positions(scenes.person_indices, stamps), axis=1)
    velocities = sensor_augmentation.sample_reported_velocities(
        transforms.apply(steps[:, 0] / intervals), scene_indices, np.bincount(rows), rng
    )
    velocities[scenes.is_robot] = np.nan
    return build_window(timing, Samples(rows, times, positions), reported_velocity=velocities)


def _look_up_samples(
    sampler: Sampler, scenes: SampledScenes, rows: Ints, times: Floats, is_kept: Bools
) -> Samples:
    """Return the recorded positions of the people `rows` at `times`, where `is_kept`; all (M,).

    A person who would have no sample keeps their last one, which is at the scene's stamp.
    """
    is_candidate = is_kept | mark_run_ends(rows)
    rows = rows[is_candidate]
    times = times[is_candidate]
    stamps = (scenes.stamps[rows] + times)[:, None]
    positions = sampler.truth.interpolate_positions(scenes.person_indices[rows], stamps)[:, 0]
    is_kept = is_kept[is_candidate] & np.isfinite(positions[:, 0])
    is_kept |= mark_run_ends(rows) & (np.bincount(rows, is_kept) == 0)[rows]
    return Samples(rows[is_kept], times[is_kept], positions[is_kept])
