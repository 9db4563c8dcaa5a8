"""The parameters of the models of unseen people. Metres and seconds."""

from dataclasses import dataclass

from htp_ros.core.time_reset import DEFAULT_SENSOR_TIMEOUT
from htp_ros.core.window import Timing


@dataclass(frozen=True)
class OccludedConfig:
    """How people whose tracks have ended are remembered."""

    max_people: int = 32
    particle_count: int = 64  # for each person
    min_unobserved_duration: float = 0.7  # s, after which particles are drawn for a listed person

    # The probability that a track is of a real person grows with its samples and its duration.
    max_existence: float = 0.95
    false_sample_probability: float = 0.65  # that a false track gets one more sample
    false_track_duration: float = 0.3  # s, at which the duration halves the probability
    min_existence: float = 0.02  # a person is forgotten below it

    miss_rate: float = 4.0  # 1/s; a person in view stays undetected for t s with exp(-rate * t)
    new_track_density: float = 0.01  # 1/m^2, of new tracks that are none of the remembered people

    # Someone who has stood for s seconds stands for t more with (1 + t / (base + gain * s))^-2.
    standing_radius: float = 0.4  # m that a standing person may move
    standing_base_duration: float = 2.0  # s
    standing_duration_gain: float = 8.0
    max_age: float = 120.0  # s since the last observation

    walking_speed: float = 1.0  # m/s, of someone who sets off
    turn_rate_std: float = 0.15  # rad/s, beyond the end of the forecast
    particle_std: float = 0.15  # m
    particle_std_rate: float = 0.06  # m for each second of walking
    # Seconds of walking over which a particle's weight falls to 0: the person has dispersed.
    dispersal_start: float = 5.0
    dispersal_end: float = 10.0


@dataclass(frozen=True)
class UndetectedConfig:
    """How the density of people who have not been seen is estimated."""

    # Before anything is learned, and its weight against the floor's observed mean.
    prior_density: float = 0.02  # 1/m^2
    prior_area_exposure: float = 600.0  # m^2 s
    # The weights of the floor's mean against the sums around a cell, of that against the sums
    # of the adjacent cells, and of that against the cell's own.
    prior_region_exposure: float = 10.0  # s
    prior_cell_exposure: float = 25.0  # s
    prior_walker_time: float = 1.5  # s that walkers have spent in the cell
    blocked_heading_factor: float = 0.25  # of the prior, for a heading into or out of a wall
    min_walking_speed: float = 0.2  # m/s; slower people are not learned

    walking_speed: float = 1.25  # m/s
    turn_rate: float = 0.9  # 1/s, of turns by 45 degrees
    miss_probability: float = 0.02  # that a person in view is not listed
    recovery_time: float = 20.0  # s in which space that was seen empty fills without any inflow


@dataclass(frozen=True)
class UnseenConfig:
    """All that an `UnseenEstimator` depends on."""

    timing: Timing = Timing()
    remember_occluded: bool = True
    expect_undetected: bool = True
    learn_presence: bool = True
    sensor_timeout: float = DEFAULT_SENSOR_TIMEOUT  # s for which a field of view is reported

    update_period: float = 0.4  # s
    density_period: float = 0.8  # s for which a density is reused, shifted in time
    max_view_duration: float = 1.0  # s of observation that one message stands for, at most
    max_query_age: float = 10.0  # s before the newest stamp
    view_history_duration: float = 3.2  # s of earlier visible regions that the density depends on

    occluded: OccludedConfig = OccludedConfig()
    undetected: UndetectedConfig = UndetectedConfig()
