"""Computing the network's input from a window, in NumPy.

Each person is described in their own frame: they are at its origin, heading along +x. N is the
number of people and H that of history steps. batch.py lists the resulting arrays.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints, compute_norm, to_complex, to_points, turned
from htp_ros.core.skeleton.joints import JOINT_COUNT
from htp_ros.core.surroundings import (
    RAY_ANGLES,
    RAY_REACH,
    ROUTE_EVIDENCE_COUNT,
    ROUTE_PAST,
    ROUTES_PER_PERSON,
    ContextQuery,
    compute_route_evidence,
)
from htp_ros.core.window import Window
from htp_ros.model.config import ModelConfig
from htp_ros.model.motion import (
    SMOOTHING_TIME_CONSTANTS,
    estimate_heading,
    estimate_velocity_confidence,
    fit_smoothed_velocities,
    fuse_reported_velocity,
)
from htp_ros.model.neighbors import (
    EDGE_FEATURE_COUNT,
    compute_edge_features,
    find_nearest_neighbors,
)
from htp_ros.model.poses import (
    CONSISTENCY_FEATURE_COUNT,
    POSE_CHANNEL_COUNT,
    build_encoder_input,
    compute_pose_consistency,
    estimate_body_center,
)

HISTORY_FEATURE_COUNT = 8
WALL_FEATURE_COUNT = 2 * len(RAY_ANGLES) + 1
ROUTE_EVIDENCE_INDEX = 4  # of the first route feature that `route_version` 1 lacks
PASSAGE_COUNT_INDEX = 6  # of the route feature log(1 + the number of passages)
# Indices into `Batch.velocities`, whose entry 0 is the window's own velocity.
SHORT_VELOCITY_INDEX = 1
MEDIUM_VELOCITY_INDEX = 2
REPORTED_VELOCITY_INDEX = 4
FACING_DIRECTION_INDEX = 5
# Seconds of track from which the reported velocity is ignored, so a wrong one cannot affect it.
MAX_REPORTED_VELOCITY_AGE = 1.2

_FITTED_VELOCITY_COUNT = 1 + len(SMOOTHING_TIME_CONSTANTS)
_FITTED_TRACK_FEATURE_COUNT = 14
_REPORTED_VELOCITY_FEATURE_COUNT = 5
_LEFT_TO_FORWARD = np.array([[0, -1], [1, 0]], np.float32)  # rotates row vectors by -90 degrees
_REFERENCE_WALKING_SPEED = 1.5  # m/s
# Inter-slot noise (m), intra-slot noise (m), observed duration (s) and time since seen (s).
_TRACK_STATISTIC_SCALES = np.array([0.003, 0.01, 0.1, 0.1])

NamedArrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Features:
    """The network's input, and the rotation that takes its output back to the fixed frame."""

    arrays: NamedArrays  # the fields of `Batch`
    angle: Floats  # (N,) radians from the fixed frame's x axis to each person's
    rotation: np.ndarray  # (N, 1) exp(-i * angle): takes x + iy from the fixed frame to theirs


def count_velocities(config: ModelConfig) -> int:
    """Return the size of axis 1 of `Batch.velocities` for `config`."""
    return FACING_DIRECTION_INDEX + 1 if config.use_direction_cues else _FITTED_VELOCITY_COUNT


def count_track_features(config: ModelConfig) -> int:
    """Return the size of axis 1 of `Batch.track_features` for `config`."""
    cue_count = _REPORTED_VELOCITY_FEATURE_COUNT * config.use_direction_cues
    return _FITTED_TRACK_FEATURE_COUNT + cue_count


def count_route_features(config: ModelConfig) -> int:
    """Return the size of axis 2 of `Batch.route_features` for `config`."""
    return ROUTE_EVIDENCE_INDEX + ROUTE_EVIDENCE_COUNT * (config.route_version > 1)


@cache
def get_context_shapes(config: ModelConfig) -> dict[str, tuple[int, ...]]:
    """Return the per-person shape of each input that is empty when `config` does not use it."""
    context_count = int(config.use_scene_context)
    return {
        "pose_consistency": (config.history * CONSISTENCY_FEATURE_COUNT * config.has_pose_gate,),
        "is_robot": (context_count,),
        "wall_features": (context_count * WALL_FEATURE_COUNT,),
        "route_points": (context_count * ROUTES_PER_PERSON, ROUTE_PAST + 1 + config.horizon, 2),
        "route_features": (context_count * ROUTES_PER_PERSON, count_route_features(config)),
        "recent_track": (context_count * ROUTE_PAST, 2),
    }


def get_input_shapes(config: ModelConfig, person_count: int) -> dict[str, tuple[int, ...]]:
    """Return the largest shape of each field of `Batch` for `person_count` people."""
    per_person_shapes = get_context_shapes(config) | {
        "history_features": (config.history, HISTORY_FEATURE_COUNT),
        "observed_mask": (config.history,),
        "track_features": (count_track_features(config),),
        "velocities": (count_velocities(config), 2),
        "speed_scale": (),
        "heading_confidence": (),
        "pose_index": (),
        "neighbor_indices": (config.max_neighbors,),
        "neighbor_mask": (config.max_neighbors,),
        "edge_features": (config.max_neighbors, EDGE_FEATURE_COUNT),
    }
    shapes = {name: (person_count, *shape) for name, shape in per_person_shapes.items()}
    shapes["poses"] = (config.pose_frame_count, JOINT_COUNT, person_count, POSE_CHANNEL_COUNT)
    return shapes


def featurise(
    window: Window,
    config: ModelConfig,
    scene_indices: Ints | None = None,
    robot_mask: Bools | None = None,
    context: ContextQuery | None = None,
) -> Features:
    """Compute the network's input for the people in `window`.

    Args:
        window: The histories of at least one person.
        config: The network's hyperparameters.
        scene_indices: (N,) for a batch of several scenes: only people with the same index can be
            neighbours.
        robot_mask: (N,) which people are robots. Default: the one at `window.robot`.
        context: The map and the routes. Default: `window.surroundings`.
    """
    person_count = len(window)
    observed_mask = window.seen
    has_report = np.isfinite(window.reported_velocity[:, 0])
    if np.count_nonzero(has_report):
        has_report &= window.observed_duration < MAX_REPORTED_VELOCITY_AGE
        has_report &= config.use_direction_cues
    (report_indices,) = has_report.nonzero()
    prior_velocity = fuse_reported_velocity(window, report_indices)
    smoothed_velocities = fit_smoothed_velocities(window, observed_mask, prior_velocity)
    velocities = np.concatenate([window.velocity[:, None], smoothed_velocities], axis=1)
    is_joint_missing = np.isnan(window.joints[:, -config.pose_frame_count :, :, 0])
    has_skeleton = ~np.logical_and.reduce(is_joint_missing, axis=(1, 2))
    has_skeleton &= config.skeleton != "none"
    heading = estimate_heading(window, velocities[:, MEDIUM_VELOCITY_INDEX], has_skeleton, config)
    angle = np.arctan2(heading[:, 1], heading[:, 0])
    heading_confidence = compute_norm(heading)
    if np.count_nonzero(has_skeleton) < person_count:
        has_cue = has_skeleton | has_report
        heading_confidence *= np.where(has_cue, 1.0, estimate_velocity_confidence(window))

    # Vectors are complex numbers here, so that a rotation is one multiplication.
    rotation = np.exp(-1j * angle)[:, None]
    arrays: NamedArrays = {
        name: np.zeros((person_count, *shape), np.float32)
        for name, shape in get_context_shapes(config).items()
    }
    neighbor_indices, neighbor_mask = find_nearest_neighbors(
        window.position, scene_indices, config.max_neighbors, config.neighbor_radius
    )
    arrays["neighbor_indices"] = neighbor_indices.copy()  # The copies are contiguous.
    arrays["neighbor_mask"] = neighbor_mask.copy()
    arrays["edge_features"] = compute_edge_features(
        window.position, smoothed_velocities, heading, rotation, neighbor_indices, neighbor_mask
    )

    local_velocities = to_points(to_complex(velocities) * rotation)
    local_track = to_points(to_complex(window.track) * rotation)
    medium_velocity = local_velocities[:, MEDIUM_VELOCITY_INDEX]
    speed_scale = np.hypot(1.0, compute_norm(medium_velocity) / _REFERENCE_WALKING_SPEED)
    history_features, step_velocities = _compute_history_features(
        window, observed_mask, local_track, medium_velocity, speed_scale, config.step
    )
    arrays["history_features"] = history_features
    arrays["observed_mask"] = observed_mask
    arrays["track_features"] = _compute_track_features(
        window, config, local_velocities, speed_scale, has_skeleton
    )
    arrays["velocities"] = np.zeros((person_count, count_velocities(config), 2), np.float32)
    arrays["velocities"][:, :_FITTED_VELOCITY_COUNT] = local_velocities
    if len(report_indices):
        _fill_reported_velocity_inputs(arrays, window, report_indices, angle)
    arrays["speed_scale"] = speed_scale.astype(np.float32)
    arrays["heading_confidence"] = heading_confidence.astype(np.float32)

    _fill_pose_inputs(arrays, window, config, has_skeleton, angle, step_velocities)
    if config.use_scene_context:
        if robot_mask is not None:
            arrays["is_robot"][:, 0] = robot_mask
        elif window.robot >= 0:
            arrays["is_robot"][window.robot] = 1
        arrays["recent_track"][:] = local_track[:, -ROUTE_PAST - 1 : -1]
        if context := context or window.surroundings:
            short_velocity = velocities[:, SHORT_VELOCITY_INDEX]
            _fill_context_inputs(arrays, context, window.position, short_velocity, angle, rotation)
    return Features(arrays, angle, rotation)


def _compute_history_features(
    window: Window,
    observed_mask: Bools,
    local_track: Floats,
    medium_velocity: Floats,
    speed_scale: Floats,
    time_step: float,
) -> tuple[Floats, Floats]:
    """Return the (N, H, HISTORY_FEATURE_COUNT) features and the (N, H, 2) step velocities.

    The velocity of a step is the finite difference from the previous step, or `medium_velocity`
    (N, 2) unless both are in `observed_mask` (N, H). `local_track` (N, H, 2) and the velocities
    are in each person's frame.
    """
    has_difference = np.zeros((*observed_mask.shape, 1), bool)
    has_difference[:, 1:, 0] = observed_mask[:, 1:] & observed_mask[:, :-1]
    finite_difference = np.zeros(local_track.shape)
    finite_difference[:, 1:] = (local_track[:, 1:] - local_track[:, :-1]) / time_step
    step_velocities = np.where(has_difference, finite_difference, medium_velocity[:, None])

    features = np.empty((*observed_mask.shape, HISTORY_FEATURE_COUNT), np.float32)
    motion = np.concatenate([local_track / 2, finite_difference * has_difference], axis=2)
    features[..., :4] = motion / speed_scale[:, None, None]
    # arcsinh compresses the range, so a centimetre of deviation and a metre of noise both resolve.
    features[..., 4:6] = np.arcsinh((step_velocities - medium_velocity[:, None]) / 0.05) / 2
    features[..., 6:7] = has_difference
    features[..., 7] = np.log1p(window.sample_count)
    return features, step_velocities


def _compute_track_features(
    window: Window,
    config: ModelConfig,
    local_velocities: Floats,
    speed_scale: Floats,
    has_skeleton: Bools,
) -> Floats:
    """Return `Batch.track_features`: the (N, 4, 2) velocities, and the track's noise and age.

    The features of the reported velocity, which come last, are left at 0.
    """
    statistics = np.array(
        [
            window.inter_slot_noise_std,
            window.intra_slot_noise_std,
            window.observed_duration,
            window.since_seen,
        ]
    ).T
    features = np.zeros((len(window), count_track_features(config)), np.float32)
    features[:, :8] = np.arcsinh(local_velocities / 0.1).reshape(len(window), -1) / 2
    features[:, 8:12] = np.log1p(statistics / _TRACK_STATISTIC_SCALES) / 2
    features[:, 12] = np.log(speed_scale)
    features[:, 13] = has_skeleton
    return features


def _fill_reported_velocity_inputs(
    arrays: NamedArrays, window: Window, person_indices: Ints, angle: Floats
) -> None:
    """Add the reported velocity of `person_indices` to `velocities` and `track_features`.

    `angle` (N,) is each person's heading.
    """
    velocity = turned(window.reported_velocity[person_indices], -angle[person_indices])
    arrays["velocities"][person_indices, REPORTED_VELOCITY_INDEX] = velocity
    disagreement = velocity - arrays["velocities"][person_indices, 0]
    features = arrays["track_features"][:, _FITTED_TRACK_FEATURE_COUNT:]
    features[person_indices, :4] = np.arcsinh(np.hstack([velocity, disagreement]) / 0.3) / 2
    features[person_indices, 4] = 1


def _fill_pose_inputs(
    arrays: NamedArrays,
    window: Window,
    config: ModelConfig,
    has_skeleton: Bools,
    angle: Floats,
    step_velocities: Floats,
) -> None:
    """Set `poses`, `pose_index`, `pose_consistency` and the facing direction in `arrays`.

    `angle` (N,) is each person's heading, and `step_velocities` (N, H, 2) are in their own frame.
    """
    frame_count = config.pose_frame_count
    (person_indices,) = has_skeleton.nonzero()
    pose_count = len(person_indices)
    arrays["pose_index"] = has_skeleton.cumsum(dtype=np.int64) * has_skeleton - 1
    if not pose_count:
        arrays["poses"] = np.zeros((frame_count, JOINT_COUNT, 0, POSE_CHANNEL_COUNT), np.float32)
        return
    # A slice copies nothing, in the usual case that everyone has a skeleton.
    rows = slice(None) if pose_count == len(window) else person_indices
    local_joints = turned(window.joints[rows], -angle[rows])
    newest_joints = local_joints[:, -frame_count:]
    arrays["poses"] = build_encoder_input(newest_joints - estimate_body_center(newest_joints))
    if config.has_pose_gate:
        consistency = compute_pose_consistency(local_joints, step_velocities[rows])
        arrays["pose_consistency"][rows] = consistency.reshape(pose_count, -1)
        if config.use_direction_cues:
            facing_direction = consistency[:, -1, :2] @ _LEFT_TO_FORWARD
            arrays["velocities"][rows, FACING_DIRECTION_INDEX] = facing_direction


def _fill_context_inputs(
    arrays: NamedArrays,
    context: ContextQuery,
    position: Floats,
    velocity: Floats,
    angle: Floats,
    rotation: np.ndarray,
) -> None:
    """Set `wall_features`, `route_points` and `route_features` in `arrays`.

    `position` (N, 2), `velocity` (N, 2) and the heading `angle` (N,) are in the fixed frame.
    `rotation` is as in `Features`.
    """
    ray_count = len(RAY_ANGLES)
    proximity = 1 - context.rays(position, angle) / RAY_REACH
    wall_features = arrays["wall_features"]
    wall_features[:, :ray_count] = proximity
    # The sixth power resolves the last metre before a wall, which affects a path most.
    wall_features[:, ray_count:-1] = 2 * (proximity * proximity * proximity) ** 2
    wall_features[:, -1] = np.log1p(context.map_doubt(len(position)) / 0.005)

    routes = context.routes(position, velocity)
    to_person_frame = rotation.astype(np.complex64)[..., None, None]
    arrays["route_points"] = (routes.points.view(np.complex64) * to_person_frame).view(np.float32)
    route_features = arrays["route_features"]
    route_features[..., 0] = routes.known
    route_features[..., 1] = routes.backwards
    route_features[..., 2] = 20 / (20 + routes.age)  # recency, on scales of 20 s and 200 s
    route_features[..., 3] = 200 / (200 + routes.age)
    if route_features.shape[2] > ROUTE_EVIDENCE_INDEX:
        route_features[..., ROUTE_EVIDENCE_INDEX:] = compute_route_evidence(routes)
