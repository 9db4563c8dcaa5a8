"""The tracker's thresholds and limits. Metres and seconds; a noise std is that of one axis."""

from dataclasses import dataclass
from functools import cached_property

from htp_ros.core.time_reset import DEFAULT_SENSOR_TIMEOUT, MAX_REORDER_DELAY
from htp_ros.core.window import Timing

# Stamps closer than this are equal. float64 resolves an epoch stamp to about a tenth of it.
STAMP_TOLERANCE = 2e-6  # s
# The cap on noise estimates. A track that reaches it is discontinuous, not noisy.
MAX_NOISE_STD = 0.4  # m
# A track's final velocity is measured over this duration.
VELOCITY_SPAN = 0.6  # s


@dataclass(frozen=True)
class HistoryConfig:
    """How messages are merged and stored."""

    duplicate_id_timeout: float = 2.5  # s for which an id that occurs twice in a message is ignored
    repeat_distance: float = 0.25  # m within which a position of the same stamp and id is a repeat
    max_positions_per_id: int = 4  # at one stamp, so that a frozen clock cannot add people for ever
    max_reorder_messages: int = 256  # for each sensor, before which a late one can be inserted
    max_stamps: int = 100_000  # for each sensor
    max_track_rows: int = 2_000_000  # 82 MB
    max_skeleton_rows: int = 300_000  # 160 MB


@dataclass(frozen=True)
class TrackletConfig:
    """The Kalman filter and the association for detections without ids."""

    acceleration_density: float = 0.5  # m^2/s^3, of a pedestrian's white-noise acceleration
    initial_speed_std: float = 1.2  # m/s
    birth_density: float = 5e-4  # 1/m^2; a detection with a lower likelihood starts a tracklet
    # The likelihood is Student's t, because people and detectors make sudden moves.
    degrees_of_freedom: float = 5.0
    jump_mahalanobis_squared: float = 25.0  # at which half of an innovation counts as a jump
    max_age: float = 0.55  # s without a detection; a tracklet always survives one missed message

    initial_noise_std: float = 0.15
    min_noise_std: float = 0.04
    noise_gain_per_detection: float = 0.03  # step of the log variance
    max_noise_gain_per_message: float = 0.3
    max_noise_mahalanobis_squared: float = 8.0  # limits an outlier's effect on the noise estimate

    # A false detection is seldom repeated, so the time for which an undetected tracklet is still
    # forecast grows with its duration: 1.4 s of detections give the full 2 s.
    min_coast_time: float = 0.25  # s
    coast_time_gain: float = 1.1  # s of coasting for each s^2 of duration
    max_unmatched_messages: int = 4  # consecutive ones with no match, which suggest a wrong unit


@dataclass(frozen=True)
class OutlierConfig:
    """The gate on a track's steps: `tolerance + speed_limit * duration`."""

    min_speed_limit: float = 2.0  # m/s
    max_speed_limit: float = 10.0  # m/s, a sprint
    speed_limit_factor: float = 1.4  # times the track's median speed
    min_tolerance: float = 0.15  # m
    tolerance_sigmas: float = 6.5  # of a sample's noise, which is 4.6 of a step's
    small_sample_count: float = 8.0  # a noise std from n samples is multiplied by 1 + this / n
    tentative_sample_count: int = 6  # a track with fewer samples has no usable noise estimate
    tentative_tolerance: float = 1.0  # m, for such a track
    max_run_velocity_change: float = 0.4  # fraction by which consecutive steps of a run differ

    # What marks a track as discontinuous.
    sudden_step_duration: float = 0.25  # s; a quicker step must fit the tentative walking gate
    min_jump_count: int = 4
    recent_jump_age: float = 0.5  # s; one of those jumps must be this recent
    min_spike_count: int = 3
    recent_spike_age: float = 1.2  # s, longer than any sensor's period
    spike_factor: float = 7.0  # times the median distance from the best line through neighbours


@dataclass(frozen=True)
class CollisionConfig:
    """When a track holds the interleaved samples of several people."""

    max_branches: int = 6  # people and outliers in one track; with more it is not split
    max_speed: float = 5.0  # m/s, of the velocity with which a branch starts
    max_relative_speed: float = 3.0  # m/s between a person and their branch's prediction
    velocity_time_constant: float = 0.5  # s
    separation_sigmas: float = 4.0  # between two branches, in units of their noise std
    # A sample closer in time than this fraction of a publisher's period is another publisher's.
    off_period_fraction: float = 0.75
    short_track_sample_count: int = 8  # with fewer, counting spikes cannot find a collision


@dataclass(frozen=True)
class FusionConfig:
    """When concurrent tracks of different sensors are one person."""

    max_distance: float = 0.45  # m; people who walk side by side are further apart
    gate_sigmas: float = 2.5  # of the two tracks' noise
    max_track_age: float = 2.5  # s since a track's last sample
    search_sigmas: float = 3.0  # the search radius around a track grows with its noise
    search_growth_rate: float = 1.5  # m/s, and with its age
    # Seconds before the end of two tracks' overlap at which they are compared, in three intervals.
    comparison_ages: tuple[tuple[float, ...], ...] = (
        (0.0, 0.1, 0.2, 0.3),
        (0.5, 0.7, 0.9, 1.1),
        (1.6, 2.1, 2.6, 3.1),
    )
    # In gate radii. With three sensors, the outer two can be two radii apart.
    max_group_residual: float = 2.0
    id_switch_residual: float = 1.5  # in gate radii, over the oldest interval
    min_bias_overlap: float = 0.25  # s; an offset from a shorter overlap is mostly noise
    weight_decay_rate: float = 4.0  # 1/s, of a track's weight in the fused position


@dataclass(frozen=True)
class StitchingConfig:
    """When a new track continues one that has ended."""

    max_gap: float = 2.0  # s
    search_radius: float = 1.5  # m, with no gap
    max_speed: float = 3.0  # m/s, of a person who is not observed
    gate_growth_rate: float = 0.6  # m/s at which such a person deviates from their forecast
    detector_shift: float = 0.6  # m added to the gate of a tracklet
    # Seconds after a new track's start. The later two separate people who cross during the gap.
    comparison_times: tuple[float, ...] = (0.0, 0.25, 0.5)
    min_model_duration: float = 0.5  # s of gap and of history; below it constant velocity is used
    max_model_residual: float = 3.5  # gate radii from constant velocity, to try the motion model
    max_model_calls: int = 8  # at one stamp
    # A residual within a wide gate is weak evidence, so such pairs are joined last.
    gap_penalty: float = 0.3  # gate radii for each second of gap
    short_track_penalty: float = 0.5  # gate radii


@dataclass(frozen=True)
class VelocityConfig:
    """When the velocities that a sensor reports agree with its positions."""

    # A sensor's score sums each track's squared error beyond the tolerance. Below 0, it is trusted.
    comparison_duration: float = 2.0  # s over which a track's displacement gives its velocity
    min_track_duration: float = 0.7  # s
    min_speed: float = 0.5  # m/s; a slower track is within the tolerance in any frame or unit
    error_tolerance: float = 0.25  # m/s between that velocity and the mean reported one
    relative_tolerance: float = 0.3  # added to it, as a fraction of the speed
    decay: float = 0.9  # of the score, for each track that is compared
    max_score: float = 1.0  # (m/s)^2 of either sign, so that one wrong track ends any trust
    mismatch_score: float = 0.5  # (m/s)^2, above which the sensor is reported

    # One velocity is ignored if it differs from its own track's by more than max_error, plus, for
    # a trusted sensor, max_standard_errors of the track's velocity.
    max_error: float = 0.1  # m/s
    max_standard_errors: float = 2.0
    min_noise_std: float = 0.03  # m per axis; a short track cannot measure its own noise


@dataclass(frozen=True)
class SkeletonConfig:
    """Which joints are plausible, and which track a skeleton belongs to."""

    min_scale: float = 0.33  # times an adult's size: a toddler
    max_scale: float = 1.7  # more than the tallest person, with noise
    body_radius: float = 1.5  # m from an adult's median joint
    sparse_joint_count: int = 6  # the median of fewer joints can be a foot
    sparse_body_radius: float = 2.1  # m, for such a skeleton
    max_lean_degrees: float = 65.0
    min_height_spread: float = 0.15  # m^2, summed over joints, that shows which direction is up
    wrong_axes_fraction: float = 0.7  # of a sensor's recent skeletons that are not upright
    wrong_axes_time_constant: float = 10.0  # s
    max_joint_distance: float = 2.0  # m on the ground from a joint to its track
    max_match_distance: float = 0.6  # m from a skeleton without an id to its track


@dataclass(frozen=True)
class TrackerConfig:
    """All that a `Tracker` depends on."""

    timing: Timing = Timing()
    track_timeout: float = 2.0  # s for which a person is kept after they were last reported
    min_joint_confidence: float = 0.3
    max_reorder_delay: float = MAX_REORDER_DELAY  # s by which a message can be behind the newest
    max_extrapolation: float = DEFAULT_SENSOR_TIMEOUT  # s beyond the last message
    max_query_age: float = 10.0  # s before the newest stamp at which `get_tracks` still works

    # A sample further than this from its person's estimated position is not represented.
    max_position_error: float = 0.5  # m
    max_noisy_position_error: float = 0.7  # m; the limit rises to this with the track's noise
    position_error_sigmas: float = 4.0
    current_sample_age: float = 0.09  # s; a newer sample is of the current 10 Hz cycle

    history: HistoryConfig = HistoryConfig()
    tracklets: TrackletConfig = TrackletConfig()
    outliers: OutlierConfig = OutlierConfig()
    collisions: CollisionConfig = CollisionConfig()
    fusion: FusionConfig = FusionConfig()
    stitching: StitchingConfig = StitchingConfig()
    velocities: VelocityConfig = VelocityConfig()
    skeletons: SkeletonConfig = SkeletonConfig()

    @cached_property
    def window_start(self) -> float:
        """The time (negative, in seconds from the stamp) of the oldest sample in a slot."""
        # Slightly more than half a step, to match the rounding in `get_slot_indices`.
        return (0.501 - self.timing.history) * self.timing.step

    @cached_property
    def history_duration(self) -> float:
        """Seconds of rows before the last message that a scene depends on."""
        return max(self.timing.lookback, self.track_timeout) + VELOCITY_SPAN
