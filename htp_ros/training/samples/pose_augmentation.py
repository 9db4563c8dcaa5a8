"""Random body shapes and pose estimator faults.

`joints` is (N, H, 22, 3) metres throughout: N people over H history slots, each pose about its own
centre, with NaN for a missing joint.
"""

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints, compute_norm, turned
from htp_ros.core.skeleton.joints import BONES, JOINT_COUNT, MIRRORED_JOINT_INDICES, REST_POSE
from htp_ros.core.skeleton.layouts import LAYOUTS
from htp_ros.core.skeleton.masks import MASK_KINDS, sample_joint_mask
from htp_ros.data.synthetic.pose_estimator import POSE_ESTIMATORS, simulate_pose_estimator

# The fractions of people whose poses are exact but for jitter, from a depth camera, and monocular.
# Only motion capture shows how a turn begins, which a monocular estimator's errors would conceal.
CROWD_ESTIMATOR_PROBABILITIES = (0.3, 0.28, 0.42)
CAPTURE_ESTIMATOR_PROBABILITIES = (0.6, 0.3, 0.1)
_EXACT, _DEPTH_CAMERA, _MONOCULAR = range(3)
# (3, 2) the range of error levels of each.
_ERROR_LEVEL_RANGES = np.array([(0.0, 0.0), (0.1, 0.6), (0.6, 1.4)])

CROWD_CORRUPTION_PROBABILITY = 0.12  # of a person's skeletons
CAPTURE_CORRUPTION_PROBABILITY = 0.36
# Multiplies both for a person with one sample, whose track cannot expose a wrong skeleton.
FIRST_SAMPLE_CORRUPTION_FACTOR = 0.2

_ROTATED, _SIDES_SWAPPED, _FROZEN, _OTHER_PERSON = range(4)
_FAULT_PROBABILITIES = (0.12, 0.12, 0.16, 0.6)


def _build_bone_chain_matrix() -> Floats:
    """Return (22, bones), with 1 for each bone on the chain from the pelvis to a joint."""
    matrix = np.zeros((JOINT_COUNT, len(BONES)), dtype=np.float32)
    for bone, (parent, child) in enumerate(BONES):
        matrix[child] = matrix[parent]
        matrix[child, bone] = 1
    return matrix


_BONE_CHAIN_MATRIX = _build_bone_chain_matrix()
_BONE_PARENTS, _BONE_CHILDREN = np.array(BONES).T
_REST_BONE_LENGTHS = compute_norm(REST_POSE[_BONE_CHILDREN] - REST_POSE[_BONE_PARENTS])
_LAYOUT_MISSING_JOINTS = np.array([~layout.available_mask for layout in LAYOUTS.values()])
_MONOCULAR_LAYOUT = list(LAYOUTS).index(POSE_ESTIMATORS["mediapipe"].layout)


def randomize_body_shapes(joints: Floats, rng: np.random.Generator) -> Floats:
    """Return the poses of `joints` with random bone lengths, body sizes and joint offsets.

    This keeps the model from recognising a motion capture rig by its proportions.
    """
    person_count = len(joints)
    bones = joints[:, :, _BONE_CHILDREN] - joints[:, :, _BONE_PARENTS]
    log_scales = rng.normal(0, 0.12, (person_count, JOINT_COUNT))
    symmetric_log_scales = (log_scales + log_scales[:, MIRRORED_JOINT_INDICES]) / 2
    new_lengths = _REST_BONE_LENGTHS * np.exp(symmetric_log_scales[:, None, _BONE_CHILDREN])
    bone_scales = (new_lengths / np.maximum(compute_norm(bones), 1e-3)).astype(np.float32)
    rebuilt = _BONE_CHAIN_MATRIX @ (bones * bone_scales[..., None])
    # A missing joint makes its pose NaN in that product, so such poses keep their proportions.
    rebuilt = np.where(np.isnan(rebuilt), joints, rebuilt)

    is_child = rng.random(person_count) < 0.15
    child_scales = rng.uniform(0.55, 1.0, person_count)
    body_scales = np.where(is_child, child_scales, rng.normal(1.0, 0.07, person_count))
    offsets = rng.standard_normal((person_count, 1, JOINT_COUNT, 3), np.float32) * np.float32(0.015)
    return (rebuilt + offsets) * body_scales.astype(np.float32)[:, None, None, None]


def observe_poses(
    joints: Floats, times: Floats, is_capture: Bools, rng: np.random.Generator
) -> Floats:
    """Return `joints` as a random pose estimator for each person reports them.

    Args:
        joints: (N, H, 22, 3) true poses.
        times: (H,) seconds of the slots.
        is_capture: (N,) true for a track from motion capture, whose poses are more often exact.
        rng: Source of randomness.
    """
    person_count, slot_count = joints.shape[:2]
    kinds = np.where(
        is_capture,
        rng.choice(3, person_count, p=CAPTURE_ESTIMATOR_PROBABILITIES),
        rng.choice(3, person_count, p=CROWD_ESTIMATOR_PROBABILITIES),
    )
    is_exact = kinds == _EXACT
    min_levels, max_levels = _ERROR_LEVEL_RANGES[kinds[~is_exact]].T
    error_levels = rng.uniform(min_levels, max_levels, len(min_levels))
    # The viewing ray turns as the person and the robot pass each other.
    view_angles = rng.uniform(-np.pi, np.pi, (len(error_levels), 1))
    view_angles = view_angles + rng.normal(0, 0.15, view_angles.shape) * times
    observed = np.empty(joints.shape, np.float32)
    observed[is_exact] = _add_joint_noise(joints[is_exact], rng)
    observed[~is_exact] = simulate_pose_estimator(
        joints[~is_exact], times, view_angles, error_levels, rng
    )
    observed[_sample_missing_joints(kinds, slot_count, rng)] = np.nan
    return observed


def _add_joint_noise(joints: Floats, rng: np.random.Generator) -> Floats:
    """Return `joints` with jitter of up to 6 cm, and for a fifth of the people 0.3 m outliers."""
    per_person = (len(joints), 1, 1)
    outlier_rate = rng.uniform(0, 0.15, per_person) * (rng.random(per_person) < 0.2)
    is_outlier = rng.random(joints.shape[:3]) < outlier_rate
    noise_std = np.where(is_outlier, 0.3, 0.06 * rng.random(per_person) ** 3)
    noise = rng.standard_normal(joints.shape, np.float32)
    noise *= noise_std.astype(np.float32)[..., None]
    return np.add(noise, joints, out=noise)


def corrupt_poses(
    joints: Floats,
    headings: Floats,
    is_capture: Bools,
    is_first_sample: Bools,
    rng: np.random.Generator,
) -> Bools:
    """Corrupt some people's poses in place: rotated, sides swapped, frozen or another person's.

    Args:
        joints: (N, H, 22, 3), modified in place.
        headings: (N, H) radians. Another person's poses are mostly rotated to this heading.
        is_capture: (N,) true for motion capture, which is corrupted more often, and is more
            often the other person.
        is_first_sample: (N,) true for people with a single position.
        rng: Source of randomness.

    Returns:
        (N,) true for those whose newest pose is now wrong.
    """
    person_count, slot_count = joints.shape[:2]
    probability = np.where(is_capture, CAPTURE_CORRUPTION_PROBABILITY, CROWD_CORRUPTION_PROBABILITY)
    probability[is_first_sample] *= FIRST_SAMPLE_CORRUPTION_FACTOR
    rows = np.flatnonzero(rng.random(person_count) < probability)
    row_count = len(rows)
    is_newest_wrong = np.zeros(person_count, dtype=bool)
    if not row_count:
        return is_newest_wrong
    own_joints = joints[rows]
    faults = rng.choice(4, row_count, p=_FAULT_PROBABILITIES)

    # Another person's poses, aligned with the heading in every slot, in the newest, or not at all.
    donor_weights = 1 + 5.0 * is_capture
    donors = rng.choice(person_count, row_count, p=donor_weights / donor_weights.sum())
    heading_offsets = headings[rows] - headings[donors]
    alignment = rng.choice(3, (row_count, 1), p=(0.65, 0.2, 0.15))
    angles = np.where(alignment == 0, heading_offsets, heading_offsets[:, -1:] * (alignment == 1))
    donor_poses = joints[donors].reshape(-1, JOINT_COUNT, 3)
    donor_joints = turned(donor_poses, angles.ravel()).reshape(own_joints.shape)

    faces_backwards = rng.random(row_count) < 0.7
    rotation_angles = np.where(faces_backwards, np.pi, rng.uniform(0.8, 5.5, row_count))
    freezes_own_pose = rng.random((row_count, 1, 1, 1)) < 0.6
    frozen_joints = np.where(freezes_own_pose, own_joints[:, :1], joints[donors, -1:])
    joints_by_fault = (
        turned(own_joints, rotation_angles),
        own_joints[:, :, MIRRORED_JOINT_INDICES],
        frozen_joints,
        donor_joints,
    )

    # Most faults last the whole history. Some begin within it, and some are intermittent.
    first_slots = rng.integers(slot_count, size=(row_count, 1))
    first_slots *= rng.random((row_count, 1)) < 0.25
    can_flicker = (faults == _ROTATED) | (faults == _SIDES_SWAPPED)
    is_intermittent = can_flicker[:, None] & (rng.random((row_count, 1)) < 0.2)
    is_spared = is_intermittent & (rng.random((row_count, slot_count)) < 0.6)
    is_slot_wrong = (np.arange(slot_count) >= first_slots) & ~is_spared

    wrong_joints = np.choose(faults[:, None, None, None], joints_by_fault)
    joints[rows] = np.where(is_slot_wrong[..., None, None], wrong_joints, own_joints)
    is_own_donor = (faults == _OTHER_PERSON) & (donors == rows)
    is_newest_wrong[rows] = is_slot_wrong[:, -1] & ~is_own_donor
    return is_newest_wrong


def _sample_missing_joints(kinds: Ints, slot_count: int, rng: np.random.Generator) -> Bools:
    """Return an (N, slot_count, 22) mask of joints to remove, for estimators of `kinds` (N,).

    It mixes the paper's three masks, the joints that a sensor's layout lacks, and whole slots
    without a skeleton.
    """
    person_count = len(kinds)
    is_exact = kinds == _EXACT
    has_mask = rng.random(person_count) < np.where(is_exact, 0.6, 0.25)
    mask_indices = np.where(has_mask, rng.integers(len(MASK_KINDS), size=person_count), -1)
    has_other_layout = rng.random(person_count) < np.where(is_exact, 0.3, 0.9)
    layout_indices = rng.integers(len(LAYOUTS), size=person_count)
    # Most monocular estimators report the same twelve of the model's joints.
    layout_indices[(kinds == _MONOCULAR) & (rng.random(person_count) < 0.6)] = _MONOCULAR_LAYOUT
    is_missing = _LAYOUT_MISSING_JOINTS[layout_indices] & has_other_layout[:, None]
    is_missing = np.repeat(is_missing[:, None], slot_count, axis=1)

    for mask_index, mask_kind in enumerate(MASK_KINDS):
        is_selected = mask_indices == mask_index
        selected_count = int(is_selected.sum())
        ratios = rng.uniform(0.2, 0.8, selected_count)
        mask = sample_joint_mask(mask_kind, ratios, selected_count, slot_count, rng)
        is_missing[is_selected] |= mask

    slot_drop_rate = rng.uniform(0, 0.8, (person_count, 1)) * (rng.random((person_count, 1)) < 0.15)
    is_slot_dropped = rng.random((person_count, slot_count)) < slot_drop_rate
    return is_missing | is_slot_dropped[..., None]
