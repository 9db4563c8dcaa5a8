"""A multi-Bernoulli filter of the people whose tracks have ended, with particles for each."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints, to_complex, to_points
from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.field_of_view import VisibleRegion
from htp_ros.core.forecast import Prediction
from htp_ros.core.surroundings import Surroundings
from htp_ros.core.window import Window
from htp_ros.unseen.config import OccludedConfig
from htp_ros.unseen.listed_people import ListedPeople
from htp_ros.unseen.particles import sample_particles

_DETECTION_STD = 0.2  # m, between a new track and the particle that it continues
_MAX_NEW_TRACKS = 256  # that are compared with the particles in one update


class Observation(NamedTuple):
    """A sensor's visible region, which stands for the `duration` seconds before `stamp`."""

    region: VisibleRegion
    stamp: float
    duration: float


class RememberedPeople(NamedTuple):
    """M people with P particles each. `paths`, `departures` and `groups` are as in `Particles`."""

    keys: Ints  # (M,)
    ids: np.ndarray  # (M,) of str
    last_stamps: Floats  # (M,) of the last observed position
    start_stamps: Floats  # (M,) from which the departures count
    initial_existence: Floats  # (M,) the probability that the track was of a real person
    standing_positions: Floats  # (M, 2) as in `ListedPeople`
    standing_stamps: Floats  # (M,)
    paths: np.ndarray
    departures: Floats
    groups: Ints
    weights: Floats  # (M, P) before dispersal; a row sums to the probability of existence

    def select(self, rows: Ints | Bools) -> "RememberedPeople":
        """Return the people in `rows`."""
        return RememberedPeople._make(array[rows] for array in self)

    def get_walking_times(self, stamp: float) -> Floats:
        """Return (M, P) seconds since each departure at `stamp`; negative before it."""
        return (stamp - self.start_stamps)[:, None] - self.departures

    def get_weights(self, stamp: float, config: OccludedConfig) -> Floats:
        """Return (M, P) the weights at `stamp`, without the part that has dispersed."""
        dispersal_times = (config.dispersal_start, config.dispersal_end)
        return self.weights * np.interp(self.get_walking_times(stamp), dispersal_times, (1.0, 0.0))

    def locate(self, walking_times: Floats, step: float) -> np.ndarray:
        """Return (M, P, Q) complex positions at (M, P, Q) `walking_times`; `step` is the paths'."""
        person_count, particle_count, point_count = self.paths.shape
        steps = (walking_times / step).clip(0, point_count - 1.001)
        indices = steps.astype(np.intp)
        fractions = steps - indices
        first_indices = np.arange(person_count * particle_count) * point_count
        indices += first_indices.reshape(person_count, particle_count, 1)
        starts = self.paths.take(indices)
        return starts + (self.paths.take(indices + 1) - starts) * fractions


def remember_lost_people(
    previous: ListedPeople,
    current: ListedPeople,
    predict: Callable[[Window], Prediction] | None,
    surroundings: Surroundings | None,
    center: complex,
    config: OccludedConfig,
) -> RememberedPeople | None:
    """Return those of `previous` who are no longer observed, and mark them in `current`.

    Args:
        previous: The people of the previous update.
        current: The people now.
        predict: The motion model. With None, only people who are no longer listed are returned,
            and they keep their velocity.
        surroundings: The map and the routes, for the model and the particles.
        center: The robot's position. Of more than `config.max_people`, the nearest are returned.
        config: The thresholds.
    """
    current_rows = current.find_rows(previous.keys, previous.ids)
    is_lost = current_rows < 0
    if predict is not None:
        is_lost |= current.stamp - previous.last_stamps >= config.min_unobserved_duration
    is_lost &= ~previous.is_remembered & np.isfinite(previous.last_stamps)
    if not is_lost.any():
        return None
    is_lost &= ~current.is_observed_after(current_rows, previous.last_stamps)
    current.is_remembered[current_rows[is_lost & (current_rows >= 0)]] = True
    existence = _estimate_existence(previous, config)
    is_lost &= existence >= config.min_existence
    positions = to_complex(previous.window.position)
    is_lost = _select_nearest(is_lost, positions, existence, center, config.max_people)
    if not is_lost.any():
        return None

    window = previous.window.select_people(is_lost)
    last_stamps = previous.last_stamps[is_lost]
    standing_durations = np.maximum(last_stamps - previous.standing_stamps[is_lost], 0)
    window = replace(window, surroundings=surroundings)
    predict = predict or ConstantVelocity(window.timing)
    particles = sample_particles(window, predict(window), standing_durations, config)
    return RememberedPeople(
        keys=previous.keys[is_lost],
        ids=np.array(previous.ids, dtype=object)[is_lost],
        last_stamps=last_stamps,
        start_stamps=np.full(len(window), previous.stamp),
        initial_existence=existence[is_lost],
        standing_positions=previous.standing_positions[is_lost],
        standing_stamps=previous.standing_stamps[is_lost],
        paths=particles.paths,
        departures=particles.departures,
        groups=particles.groups,
        weights=particles.weights * existence[is_lost, None],
    )


def update_remembered_people(
    remembered: RememberedPeople,
    listed: ListedPeople,
    previous_stamp: float,
    observations: Sequence[Observation],
    center: complex,
    step: float,
    config: OccludedConfig,
) -> RememberedPeople | None:
    """Return `remembered` given what was observed since the previous update; None for nobody.

    Args:
        remembered: Includes those from `remember_lost_people`.
        listed: The people now. Those who continue a remembered person are updated in place.
        previous_stamp: Of the previous update.
        observations: One for each sensor that has published a field of view since then.
        center: The robot's position. Of more than `config.max_people`, the nearest are kept.
        step: Seconds between the points of the particles' paths.
        config: The thresholds.
    """
    stamp = listed.stamp
    walking_times = remembered.get_walking_times(stamp)
    positions = remembered.locate(walking_times[..., None], step)[..., 0]
    prior_weights = remembered.get_weights(stamp, config)

    # Bayes' rule for a person who has not been detected.
    visible_durations = np.zeros(positions.shape)
    for region, view_stamp, duration in observations:
        durations = (view_stamp - remembered.last_stamps).clip(0, duration)[:, None]
        durations = durations * region.contains(to_points(positions))
        np.maximum(visible_durations, durations, out=visible_durations)
    likelihoods = np.exp(-config.miss_rate * visible_durations)
    miss_probabilities = 1 - (prior_weights * (1 - likelihoods)).sum(axis=1, keepdims=True)
    factors = likelihoods / miss_probabilities

    # A track that began after a person was lost may be theirs. Each pair is tested once.
    is_candidate = listed.first_stamps > remembered.last_stamps[:, None]
    is_just_lost = remembered.start_stamps == previous_stamp
    is_candidate &= (listed.first_stamps > previous_stamp) | is_just_lost[:, None]
    own_rows = listed.find_rows(remembered.keys, remembered.ids.tolist())
    is_candidate[:, own_rows[own_rows >= 0]] = False
    listed_positions = to_complex(listed.window.position)
    is_new = _select_nearest(
        is_candidate.any(axis=0), listed_positions, 1.0, center, _MAX_NEW_TRACKS
    )
    columns = is_new.nonzero()[0]
    if len(columns):
        variances = compute_particle_variances(walking_times, config) + _DETECTION_STD**2
        distances = np.abs(positions - listed_positions[columns, None, None])
        densities = np.exp(-0.5 * distances**2 / variances) / (2 * np.pi * variances)
        odds = (densities * prior_weights).sum(axis=-1).T * is_candidate[:, columns]
        odds /= miss_probabilities * config.new_track_density
        # Fitzgerald's approximation of the joint association probabilities.
        association = odds / (1 + odds.sum(axis=0) + odds.sum(axis=1, keepdims=True) - odds)
        factors *= 1 - association.sum(axis=1, keepdims=True)
        rows, pair_columns = (association > 0.5).nonzero()
        _continue_people(listed, columns[pair_columns], remembered, rows, config)
    is_seen_again = listed.is_observed_after(own_rows, remembered.last_stamps)
    if is_seen_again.any():
        rows = is_seen_again.nonzero()[0]
        _continue_people(listed, own_rows[rows], remembered, rows, config)

    existence = (prior_weights * factors).sum(axis=1)
    is_kept = (existence >= config.min_existence) & (
        stamp - remembered.last_stamps < config.max_age
    )
    is_kept &= ~is_seen_again
    is_kept = _select_nearest(is_kept, positions.mean(axis=1), existence, center, config.max_people)
    if not is_kept.any():
        return None
    updated = remembered._replace(weights=remembered.weights * factors)
    return updated if is_kept.all() else updated.select(is_kept)


def _select_nearest(
    mask: Bools, positions: np.ndarray, existence: Floats | float, center: complex, max_count: int
) -> Bools:
    """Return (N,) `mask` with at most `max_count` people: the likeliest and nearest to `center`."""
    if np.count_nonzero(mask) <= max_count:
        return mask
    priorities = mask * existence / (1 + np.abs(positions - center))
    return (-priorities).argsort(kind="stable").argsort() < max_count


def _continue_people(
    listed: ListedPeople,
    listed_rows: Ints,
    remembered: RememberedPeople,
    rows: Ints,
    config: OccludedConfig,
) -> None:
    """Pass what is known of `rows` on to `listed_rows`, so that a short track does not erase it."""
    listed.prior_existence[listed_rows] = remembered.initial_existence[rows]
    listed.continue_standing(
        listed_rows,
        remembered.standing_positions[rows],
        remembered.standing_stamps[rows],
        config.standing_radius,
    )


def _estimate_existence(people: ListedPeople, config: OccludedConfig) -> Floats:
    """Return (N,) the probability that each track of `people` is not a false detection."""
    window = people.window
    # A slow sensor has few samples in a window, but at least one for each second of the track.
    repeat_counts = np.maximum(
        window.sample_count.sum(axis=1) - 1, people.last_stamps - people.first_stamps
    )
    squared_durations = window.observed_duration**2
    duration_factors = squared_durations / (squared_durations + config.false_track_duration**2)
    count_factors = 1 - config.false_sample_probability**repeat_counts
    return np.maximum(
        config.max_existence * duration_factors * count_factors, people.prior_existence
    )


def compute_particle_variances(walking_times: Floats, config: OccludedConfig) -> Floats:
    """Return the variance, in m^2 an axis, around particles that have walked `walking_times`."""
    return (config.particle_std + config.particle_std_rate * np.maximum(walking_times, 0)) ** 2
