"""Training examples for both stages, built by the same window code as a live forecast."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from htp_ros.core.arrays import (
    Bools,
    Floats,
    compute_norm,
    mark_run_starts,
    turned,
)
from htp_ros.core.skeleton.joints import mirror_joints
from htp_ros.core.skeleton.masks import sample_joint_mask
from htp_ros.core.window import Timing, Window
from htp_ros.model.batch import Batch
from htp_ros.model.config import ModelConfig
from htp_ros.model.features import featurise
from htp_ros.model.poses import build_encoder_input, estimate_body_center
from htp_ros.training.config import StageConfig
from htp_ros.training.samples import pose_augmentation
from htp_ros.training.samples.batch_context import BatchContext
from htp_ros.training.samples.sampler import SampledScenes, Sampler
from htp_ros.training.samples.track_observation import (
    SceneTransforms,
    observe_as_recorded,
    observe_with_faults,
    sample_viewed_scenes,
)

# Probabilities that augmentation removes all of a person's skeletons.
CROWD_NO_SKELETON_PROBABILITY = 0.58
NEW_TRACK_NO_SKELETON_PROBABILITY = 0.35  # a skeleton says most where the track says least
CAPTURE_NO_SKELETON_PROBABILITY = 0.15
UNTRACKED_POSE_DROP_PROBABILITY = 0.7  # that a person has no pose in slots without a position
NO_NEIGHBORS_PROBABILITY = 0.12  # per scene; motion capture has no neighbours either
# Per new track. Otherwise most new tracks that are alone and have a skeleton are motion capture,
# and a model expects such a person to slow down at the edge of a small floor.
NEW_TRACK_NO_NEIGHBORS_PROBABILITY = 0.5
NEW_TRACK_DURATION = 0.8  # seconds
# Seconds of target, from the last sample, where the model cannot see the edge of the floor.
NO_CONTEXT_HORIZON = 1.7
_MAX_MANEUVER_OCCLUSION = 0.3  # seconds
# A step is a false jump of the recording's tracker if it exceeds both of these, in m/s.
_JUMP_SPEED = 3.0
_JUMP_SPEED_INCREASE = 1.6


class ForecastExample(NamedTuple):
    """The input and target of stage 2, for N people."""

    batch: Batch
    future: Tensor  # (N, T, 2) metres in each person's own frame; 0 where not known
    future_mask: Tensor  # (N, T) 1 where the future is a target, else 0
    heading: Tensor  # (N,) radians from the scene's x axis to each person's own
    is_pose_corrupted: Tensor  # (N,) 1 where augmentation made the newest pose wrong, else 0


class PoseExample(NamedTuple):
    """The input and target of stage 1. The channels are x, y, z, and 1 for a visible joint."""

    masked_poses: Tensor  # (H, 22, N, 4)
    target_poses: Tensor  # (H, 22, N, 4) before masking, about the same centre


ExampleT = TypeVar("ExampleT", ForecastExample, PoseExample)


def map_arrays(function: Callable[[Any], Any], example: Any) -> Any:
    """Return `example`, a nest of named tuples, with `function` applied to each array in it."""
    if isinstance(example, tuple):
        return type(example)(*(map_arrays(function, field) for field in example))
    return function(example)


def sample_forecast_example(
    sampler: Sampler,
    model_config: ModelConfig,
    stage: StageConfig,
    augment: bool,
    rng: np.random.Generator,
) -> ForecastExample:
    """Sample a batch of scenes for stage 2, each rotated at random.

    Args:
        sampler: The data.
        model_config: Decides the window and the features.
        stage: Gives the batch size, the weight of hard cases, and the joint mask that is used
            without `augment`.
        augment: Also mirror and rescale scenes, and simulate the faults of trackers, pose
            estimators, maps and routes.
        rng: The only source of randomness.
    """
    timing = model_config.timing
    if augment:
        scenes, is_in_view = sample_viewed_scenes(sampler, stage.batch_size, rng)
    else:
        scenes = sampler.sample_scenes(stage.batch_size, rng)
    scene_indices = scenes.scene_indices
    scene_count = len(scenes.contexts)
    person_count = len(scene_indices)
    angles = rng.uniform(-np.pi, np.pi, scene_count)[scene_indices]
    is_mirrored = (rng.random(scene_count) < 0.5 * augment)[scene_indices]
    scales = np.exp(rng.normal(0, 0.08 * augment, scene_count))[scene_indices]
    transforms = SceneTransforms(is_mirrored, scales, angles)

    if augment:
        window = observe_with_faults(sampler, scenes, is_in_view, transforms, stage.rare, rng)
    else:
        window = observe_as_recorded(sampler, scenes, transforms, rng)
    context = BatchContext(
        scenes.contexts,
        scene_indices,
        scales * np.exp(1j * angles),
        is_mirrored,
        timing.horizon,
        sampler.route_version,
        rng if augment else None,
    )

    is_capture = scenes.site_kinds == "capture"
    joints = _sample_slot_joints(sampler, scenes, window, augment, rng)
    if augment:
        # A person in a scene of their own has no neighbours.
        is_isolated = (rng.random(scene_count) < NO_NEIGHBORS_PROBABILITY)[scene_indices]
        is_new_track = window.observed_duration < NEW_TRACK_DURATION
        is_isolated |= is_new_track & (
            rng.random(person_count) < NEW_TRACK_NO_NEIGHBORS_PROBABILITY
        )
        scene_indices = np.where(is_isolated, scene_count + np.arange(person_count), scene_indices)

    pose_rows = np.flatnonzero(~np.isnan(joints[..., 0]).all(axis=(1, 2)))
    poses = turned(_mirror_rows(joints[pose_rows], is_mirrored[pose_rows]), angles[pose_rows])
    is_pose_corrupted = np.zeros(person_count, bool)
    if augment:
        poses = pose_augmentation.randomize_body_shapes(poses, rng)
    if augment and model_config.has_pose_gate:
        is_pose_corrupted[pose_rows] = pose_augmentation.corrupt_poses(
            poses,
            _compute_slot_headings(window)[pose_rows],
            is_capture[pose_rows],
            window.observed_duration[pose_rows] == 0,
            rng,
        )
    joints[pose_rows] = _observe_poses(poses, is_capture[pose_rows], timing, stage, augment, rng)

    window = replace(window, joints=joints)
    features = featurise(window, model_config, scene_indices, scenes.is_robot, context)
    batch = Batch.from_arrays(features.arrays)

    stamps = scenes.stamps[:, None] + np.r_[-timing.step, 0, timing.future]
    path = sampler.truth.interpolate_positions(scenes.person_indices, stamps)
    future = transforms.apply(path[:, 2:]) - window.position[:, None]
    future_mask = np.isfinite(future[..., 0]) & ~scenes.is_robot[:, None]
    # Where the model cannot see the edge of the floor, it must not learn that people turn back.
    lacks_context = context.site_has_map & ~context.is_map_given & ~_has_established_route(batch)
    is_soon = window.since_seen[:, None] + timing.future < NO_CONTEXT_HORIZON
    future_mask &= is_soon | ~(is_capture | (augment & lacks_context))[:, None]
    if augment:
        # Most generated people have just turned or stopped, which an occlusion must not predict.
        is_occluded = window.since_seen > _MAX_MANEUVER_OCCLUSION
        future_mask[is_occluded & (scenes.site_kinds == "maneuvers")] = False
        future_mask &= ~_mark_steps_after_jumps(path, timing)
    local_future = np.nan_to_num(turned(future, -features.angle))
    targets = (local_future, future_mask, features.angle, is_pose_corrupted)
    return ForecastExample(batch, *(torch.tensor(array, dtype=torch.float32) for array in targets))


def sample_pose_example(
    sampler: Sampler, stage: StageConfig, rng: np.random.Generator
) -> PoseExample:
    """Sample a batch of pose sequences for stage 1, each mirrored and rotated at random.

    Args:
        sampler: The data.
        stage: Gives the batch size, and the mask or the augmentation that removes joints.
        rng: The only source of randomness.
    """
    scenes = sampler.sample_scenes(stage.batch_size, rng)
    stamps = scenes.stamps[:, None] + sampler.timing.past
    joints = sampler.get_poses(scenes.person_indices[:, None], stamps)
    joints = _mirror_rows(joints, rng.random(len(joints)) < 0.5)
    joints = turned(joints, rng.uniform(-np.pi, np.pi, len(joints)))
    if stage.degrade:
        joints = pose_augmentation.randomize_body_shapes(joints, rng)
    # These poses become the crowds' too, so the encoder gets the crowds' mixture of estimators.
    is_capture = np.zeros(len(joints), bool)
    masked_joints = _observe_poses(joints, is_capture, sampler.timing, stage, stage.degrade, rng)
    # A slot with no visible joint has no centre about which it could be reconstructed.
    joints[np.isnan(masked_joints).all(axis=(2, 3))] = np.nan
    centers = estimate_body_center(masked_joints)
    return PoseExample(
        masked_poses=torch.from_numpy(build_encoder_input(masked_joints - centers)),
        target_poses=torch.from_numpy(build_encoder_input(joints - centers)),
    )


def _sample_slot_joints(
    sampler: Sampler, scenes: SampledScenes, window: Window, augment: bool, rng: np.random.Generator
) -> Floats:
    """Return (N, H, 22, 3) true poses, each about its own centre; NaN where there is none.

    With `augment`, some people have none, and most have none in slots without a position.
    """
    has_pose = np.logical_or.accumulate(window.seen, axis=1)
    if augment:
        no_skeleton_probability = np.select(
            [scenes.site_kinds == "capture", window.observed_duration < NEW_TRACK_DURATION],
            [CAPTURE_NO_SKELETON_PROBABILITY, NEW_TRACK_NO_SKELETON_PROBABILITY],
            CROWD_NO_SKELETON_PROBABILITY,
        )
        has_pose[rng.random(len(window)) < no_skeleton_probability] = False
        needs_track = rng.random((len(window), 1)) < UNTRACKED_POSE_DROP_PROBABILITY
        # An occluded person has no skeleton either.
        is_after_track = ~np.logical_or.accumulate(window.seen[:, ::-1], axis=1)[:, ::-1]
        has_pose &= window.seen | ~(needs_track | is_after_track)
    # As live, a track's first slot has the pose of its first sample, which can be later.
    first_times = window.samples.time[mark_run_starts(window.samples.person)]
    stamps = scenes.stamps[:, None] + np.maximum(sampler.timing.past, first_times[:, None])
    return sampler.get_poses(np.where(has_pose, scenes.person_indices[:, None], -1), stamps)


def _mark_steps_after_jumps(path: Floats, timing: Timing) -> Bools:
    """Return (N, T) true from a false jump on, for (N, 2 + T, 2) `path` from the previous step."""
    speeds = compute_norm(np.diff(path, axis=1)) / timing.step
    is_jump = (speeds[:, 1:] > _JUMP_SPEED) & (np.diff(speeds, axis=1) > _JUMP_SPEED_INCREASE)
    return np.logical_or.accumulate(is_jump, axis=1)


def _observe_poses(
    joints: Floats,
    is_capture: Bools,
    timing: Timing,
    stage: StageConfig,
    augment: bool,
    rng: np.random.Generator,
) -> Floats:
    """Return a copy of (N, H, 22, 3) `joints` from a random estimator, or with the stage's mask."""
    if augment:
        return pose_augmentation.observe_poses(joints, timing.past, is_capture, rng)
    observed = joints.copy()
    is_missing = sample_joint_mask(stage.mask, stage.mask_ratio, len(joints), timing.history, rng)
    observed[is_missing] = np.nan
    return observed


def _mirror_rows(joints: Floats, is_mirrored: Bools) -> Floats:
    """Mirror the rows `is_mirrored` of `joints` in place, and return `joints`."""
    joints[is_mirrored] = mirror_joints(joints[is_mirrored])
    return joints


def _compute_slot_headings(window: Window) -> Floats:
    """Return (N, H) radians: the direction of the step into each slot, else of the velocity."""
    has_step = np.zeros_like(window.seen)
    has_step[:, 1:] = window.seen[:, 1:] & window.seen[:, :-1]
    steps = np.diff(window.track, axis=1, prepend=0.0)
    directions = np.where(has_step[..., None], steps, window.velocity[:, None])
    return np.arctan2(directions[..., 1], directions[..., 0])


def _has_established_route(batch: Batch) -> Bools:
    """Return (N,) true for people near a route that was walked forwards, over 5 s earlier."""
    observed_fraction, is_reversed, recency = batch.route_features.numpy().transpose(2, 0, 1)[:3]
    return ((observed_fraction > 0) & (is_reversed == 0) & (recency < 0.8)).any(axis=1)
